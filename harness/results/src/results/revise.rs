//! Bringing results up to date with one of their findings, after it has been shrunk or explained.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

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
    let latest: BTreeMap<_, _> =
        past.entries.into_iter().map(|run| ((run.name.clone(), run.seed), run)).collect();
    for mut run in latest.into_values() {
        if revise(&mut run) {
            journal.append(past.time_spent, &JournalEvent::Run(run.into()))?;
        }
    }
    let path = folder.join(SUMMARY);
    let read = || anyhow::Ok(serde_json::from_slice::<Summary>(&fs::read(&path)?)?);
    let mut summary = read().with_context(|| format!("reading {}", path.display()))?;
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
