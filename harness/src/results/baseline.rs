//! Comparing findings with an earlier night's, by their signatures.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::journal;
use super::layout::{JOURNAL, SUMMARY, folder_of, top_files};
use super::summary::{GoneFinding, Novelty, RunEntry, Summary};

pub struct Baseline {
    by_signature: BTreeMap<String, GoneFinding>,
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Baseline> {
        let entries = read_entries(path).context("reading the baseline")?;
        Ok(Baseline::new(entries))
    }

    fn new(entries: Vec<RunEntry>) -> Baseline {
        let mut by_signature = BTreeMap::new();
        for entry in entries {
            for finding in entry.findings {
                by_signature.entry(finding.signature.clone()).or_insert_with(|| GoneFinding {
                    name: entry.name.clone(),
                    kind: finding.kind,
                    signature: finding.signature,
                    summary: finding.summary,
                });
            }
        }
        Baseline { by_signature }
    }

    /// Marks findings as new, known or gone. One is gone only if it could have shown again: the
    /// results are finished, and its scenario ran to a verdict.
    pub fn mark(&self, summary: &mut Summary) {
        let mut seen = BTreeSet::new();
        for finding in summary.scenarios.iter_mut().flat_map(|entry| &mut entry.findings) {
            let is_known = self.by_signature.contains_key(&finding.signature);
            finding.novelty = Some(if is_known { Novelty::Known } else { Novelty::New });
            seen.insert(finding.signature.clone());
        }
        let settled = summary.scenarios.iter().filter(|entry| entry.is_settled());
        let judged: BTreeSet<&String> = settled.map(|entry| &entry.name).collect();
        let is_gone = |old: &&GoneFinding| {
            summary.finished && judged.contains(&old.name) && !seen.contains(&old.signature)
        };
        summary.gone = self.by_signature.values().filter(is_gone).cloned().collect();
    }
}

/// Reads the runs from a folder's journal, or from a summary file of any name.
fn read_entries(path: &Path) -> Result<Vec<RunEntry>> {
    let path =
        if path.extension() == Some("json".as_ref()) { path } else { folder_of(path, top_files()) };
    let summary = if path.is_file() { path.to_owned() } else { path.join(SUMMARY) };
    if path.join(JOURNAL).exists() || !summary.exists() {
        return Ok(journal::read(path)?.entries);
    }
    let read = || anyhow::Ok(serde_json::from_slice::<Summary>(&fs::read(&summary)?)?.scenarios);
    read().with_context(|| format!("{} is not the summary.json of any results", summary.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::summary::tests::entry;
    use crashfarm_core::Verdict;

    #[test]
    fn findings_are_new_known_or_gone() {
        let baseline = Baseline::new(vec![
            entry("a", 1, Verdict::Violation, &["stays", "mended"]),
            entry("broken", 1, Verdict::Violation, &["unknown"]),
            entry("not run", 1, Verdict::Violation, &["unknown too"]),
        ]);
        let scenarios = vec![
            entry("a", 2, Verdict::Violation, &["stays", "fresh"]),
            entry("broken", 2, Verdict::Inconclusive, &[]),
        ];
        let mut summary = Summary { scenarios, ..Summary::default() };
        baseline.mark(&mut summary);
        let marks: Vec<_> = summary.scenarios[0].findings.iter().map(|f| f.novelty).collect();
        assert_eq!(marks, [Some(Novelty::Known), Some(Novelty::New)]);
        assert!(summary.gone.is_empty());

        summary.finished = true;
        baseline.mark(&mut summary);
        assert_eq!(summary.gone.iter().map(|old| &old.signature).collect::<Vec<_>>(), ["mended"]);
    }
}
