//! Bringing results up to date with one of their findings, after it has been shrunk or explained.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::folder::{Renderer, write_reports, write_summary};
use super::journal::{Journal, JournalEvent};
use super::layout::{JOURNAL, SUMMARY};
use super::summary::{FindingEntry, RunEntry, Summary};
use crate::stored::FINDINGS;

/// Applies `change` to the entry of the finding in `dir`, and writes the reports again. No verdict
/// changes. A finding that lies in no results folder is left alone.
pub fn revise_finding(
    dir: &Path,
    change: impl Fn(&mut FindingEntry),
    render: Renderer,
) -> Result<()> {
    let Some((folder, listed)) = place_in_results(dir) else { return Ok(()) };
    let revise = |run: &mut RunEntry| {
        let own = run.findings.iter_mut().find(|it| !it.capped && Path::new(&it.path) == listed);
        own.map(&change).is_some()
    };
    let (mut journal, Some(past)) = Journal::open(&folder)? else { return Ok(()) };
    for mut run in past.latest() {
        if revise(&mut run) {
            journal.append(past.time_spent, &JournalEvent::Run(run.into()))?;
        }
    }
    let mut summary = Summary::read(&folder.join(SUMMARY))?;
    for run in &mut summary.scenarios {
        revise(run);
    }
    write_reports(&folder, &summary, render).and_then(|()| write_summary(&folder, &summary))
}

/// Returns the results folder, as the user named it if they did, and the finding's path in it.
fn place_in_results(dir: &Path) -> Option<(PathBuf, PathBuf)> {
    let split = |dir: &Path| {
        let folder = dir.parent().filter(|parent| parent.ends_with(FINDINGS))?.parent()?;
        let folder = if folder == Path::new("") { Path::new(".") } else { folder };
        let listed = Path::new(FINDINGS).join(dir.file_name()?);
        let has_journal = folder.join(JOURNAL).symlink_metadata().is_ok_and(|it| it.is_file());
        has_journal.then(|| (folder.to_owned(), listed))
    };
    split(dir).or_else(|| split(&dir.canonicalize().ok()?))
}
