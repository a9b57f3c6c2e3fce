//! Comparing findings with an earlier night's. A proven cause is compared only with proven ones, and
//! by the calls that have its flaw.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use crashfarm_core::Site;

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
                match kept.iter_mut().find(|old| {
                    (&old.signature, old.is_proven()) == (&finding.signature, finding.is_proven())
                }) {
                    Some(old) => {
                        old.symptoms = merged(old.symptoms(), finding.symptoms());
                        old.sites = merged(&old.sites, &finding.sites);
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

    /// Whether it has this finding of the scenario `name`. One with no proven cause can only look
    /// like others that have none.
    pub fn has(&self, name: &str, finding: &FindingEntry) -> bool {
        let earlier = || self.findings_of(name).iter();
        if !finding.is_proven() {
            let has_symptom =
                |it| earlier().any(|old| !old.is_proven() && old.symptoms().contains(it));
            return finding.symptoms().iter().all(has_symptom);
        }
        let lacks_sites = |old: &&FindingEntry| old.sites.is_empty() || finding.sites.is_empty();
        earlier().filter(lacks_sites).any(|old| old.has_cause_of(finding))
            || !finding.sites.is_empty() && self.new_sites(name, finding).is_empty()
    }

    /// The sites at which a finding has failed, and at which no earlier one has the same flaw.
    pub fn new_sites(&self, name: &str, finding: &FindingEntry) -> Vec<Site> {
        let alike = || self.findings_of(name).iter().filter(|old| old.has_type_of(finding));
        let is_new = |site: &&Site| !alike().flat_map(|old| &old.sites).any(|old| old.is(site));
        finding.failed_sites().filter(is_new).cloned().collect()
    }
}

fn merged<T: Clone + Ord>(one: &[T], other: &[T]) -> Vec<T> {
    BTreeSet::from_iter(one.iter().chain(other)).into_iter().cloned().collect()
}

/// Reads the runs from a folder's journal, or from a summary file of any name.
fn read_entries(path: &Path) -> Result<Vec<RunEntry>> {
    let path =
        if path.extension() == Some("json".as_ref()) { path } else { folder_of(path, top_files()) };
    let summary = if path.is_file() { path.to_owned() } else { path.join(SUMMARY) };
    if path.join(JOURNAL).exists() || !summary.exists() {
        Summary::check_format(&summary, &fs::read(&summary).unwrap_or_default())?;
        return Ok(journal::read(path)?.latest());
    }
    Ok(Summary::read(&summary)?.scenarios)
}
