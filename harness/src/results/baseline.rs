//! Comparing findings with an earlier night's, by cause where both sides have proven one, and
//! otherwise by symptoms.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::journal;
use super::layout::{JOURNAL, SUMMARY, folder_of, top_files};
use super::summary::{FindingEntry, RunEntry, Summary};

pub struct Baseline {
    /// The findings of each scenario that had any, one for each signature.
    by_scenario: BTreeMap<String, Vec<FindingEntry>>,
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Baseline> {
        let entries = read_entries(path).context("reading the baseline")?;
        Ok(Baseline::new(entries))
    }

    pub(super) fn new(entries: Vec<RunEntry>) -> Baseline {
        let mut by_scenario: BTreeMap<String, Vec<FindingEntry>> = BTreeMap::new();
        for entry in entries {
            for finding in entry.findings {
                let kept = by_scenario.entry(entry.name.clone()).or_default();
                match kept.iter_mut().find(|old| old.signature == finding.signature) {
                    Some(old) => {
                        old.symptoms = [old.symptoms(), finding.symptoms()].concat();
                        old.symptoms.sort();
                        old.symptoms.dedup();
                    }
                    None => kept.push(finding),
                }
            }
        }
        Baseline { by_scenario }
    }

    pub fn findings_of(&self, name: &str) -> &[FindingEntry] {
        self.by_scenario.get(name).map_or(&[], Vec::as_slice)
    }

    /// Whether it has this finding of the scenario `name`: its proven cause, or else each of its
    /// symptoms. The symptoms of another proven cause do not count.
    pub fn has(&self, name: &str, finding: &FindingEntry) -> bool {
        let alike = || self.findings_of(name).iter().filter(|old| old.may_be(finding));
        let has_symptom = |symptom| alike().any(|old| old.symptoms().contains(symptom));
        finding.has_signature_of_cause() && alike().any(|old| old.signature == finding.signature)
            || finding.symptoms().iter().all(has_symptom)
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
