//! Telling people and programs what the runs found.

pub mod close_up;
pub mod detail;
mod digest;
pub mod folder;
mod html;
pub mod journal;
mod junit;
mod markdown;
mod markup;
mod quota;
mod stored;
pub mod summary;
pub mod terminal;
mod units;

use std::path::Path;

use anyhow::Result;

use summary::Summary;

/// Writes report.html, junit.xml and summary.md from nothing but the summary and the folder.
pub fn write_all(folder: &Path, summary: &Summary) -> Result<()> {
    let (digest, stored) = (digest::Digest::new(summary), stored::Stored::new(folder)?);
    let write = |name, text: String| folder::replace_file(&folder.join(name), text.as_bytes());
    // The smallest first, in case the disk is nearly full.
    write("summary.md", markdown::render(&digest))?;
    write("junit.xml", junit::render(&digest, &stored))?;
    write("report.html", html::render(&digest, &stored))
}
