//! The reports of a results folder. This only turns results into text, and writes nothing.

mod bug_report;
pub mod check;
mod html;
mod junit;
mod markdown;
mod markup;
mod overview;
mod rot_table;
pub mod terminal;
mod units;

pub use bug_report::bug_report;
use overview::Overview;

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
