//! The reports of a results folder. This only turns results into text, and writes nothing.

mod bug_report;
pub mod check;
mod coverage;
mod describe;
mod history;
mod html;
mod junit;
mod markdown;
mod markup;
mod overview;
mod rerun;
mod rot_table;
pub mod terminal;
mod units;

pub use bug_report::bug_report;
pub use describe::{describe_state, title};
pub use history::{Night, render_history};
use overview::Overview;
pub use rerun::{names_host_paths, run_command};

use crate::results::{Attachments, Summary};

/// Makes summary.md, junit.xml and report.html from nothing but the summary and the folder.
pub fn render(summary: &Summary, attachments: &Attachments) -> [String; 3] {
    let overview = Overview::new(summary);
    [
        markdown::render(&overview),
        junit::render(&overview, attachments),
        html::render(&overview, attachments),
    ]
}
