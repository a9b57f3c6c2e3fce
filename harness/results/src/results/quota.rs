//! Which findings and details a results folder keeps, and under which names. Its size then grows
//! with the number of scenarios, and with the length of the night only by the entries.

use std::collections::{BTreeMap, HashMap};

use crashfarm_core::{Kind, Verdict};

use super::layout::{DETAILS, file_name};
use super::summary::{FindingEntry, RunEntry};
use crate::stored::FINDINGS;

const FINDINGS_PER_SIGNATURE_MAX: usize = 3;
/// For each scenario. It bounds a target whose messages give every finding a new signature.
const FINDINGS_PER_KIND_MAX: usize = 12;
/// For each scenario and way to end. A run that has stored a finding keeps its details anyway.
const DETAILS_MAX: usize = 10;

/// How many findings and timelines a results folder has stored, against its caps.
#[derive(Default)]
pub struct Quota {
    /// For each scenario and kind, the signatures and paths of what is stored.
    findings: BTreeMap<(String, Kind), Vec<(String, String)>>,
    details: HashMap<(String, Verdict, bool), usize>,
    /// The last number in a path with this stem.
    numbers: HashMap<String, u64>,
}

impl Quota {
    /// Counts the files of an entry that is in the journal.
    pub fn count(&mut self, entry: &RunEntry) {
        for finding in entry.findings.iter().filter(|finding| finding.is_stored()) {
            let stored = self.findings.entry((entry.name.clone(), finding.kind)).or_default();
            if !stored.iter().any(|(_, path)| *path == finding.path) {
                stored.push((finding.signature.clone(), finding.path.clone()));
            }
        }
        *self.details.entry(ending(entry)).or_default() += usize::from(entry.detail.is_some());
    }

    /// Returns the path of a similar finding, if enough of those are stored already.
    pub fn similar_stored(&self, name: &str, finding: &FindingEntry) -> Option<String> {
        let stored = self.findings.get(&(name.to_owned(), finding.kind))?;
        let same = || stored.iter().filter(|(signature, _)| *signature == finding.signature);
        let is_full =
            same().count() >= FINDINGS_PER_SIGNATURE_MAX || stored.len() >= FINDINGS_PER_KIND_MAX;
        let (_, path) = same().next().or(stored.last()).filter(|_| is_full)?;
        Some(path.clone())
    }

    pub fn has_room_for_detail(&self, entry: &RunEntry) -> bool {
        self.details.get(&ending(entry)).is_none_or(|count| *count < DETAILS_MAX)
    }

    /// Returns a path for a finding, never the same one twice.
    pub fn next_finding_path(&mut self, name: &str) -> String {
        self.next_path(format!("{FINDINGS}/{}", file_name(name)))
    }

    pub fn next_detail_path(&mut self, name: &str) -> String {
        self.next_path(format!("{DETAILS}/{}", file_name(name))) + ".json"
    }

    fn next_path(&mut self, stem: String) -> String {
        let number = self.numbers.entry(stem.clone()).or_default();
        *number += 1;
        format!("{stem}-{number}")
    }
}

fn ending(entry: &RunEntry) -> (String, Verdict, bool) {
    (entry.name.clone(), entry.verdict, entry.as_expected)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::summary::tests::entry;

    /// The path of each finding, when runs find these signatures one after the other.
    fn paths(signatures: &[String]) -> Vec<String> {
        let mut quota = Quota::default();
        let store = |signature: &String| {
            let mut run = entry("a", 1, Verdict::Violation, &[signature]);
            let similar_stored = quota.similar_stored("a", &run.findings[0]);
            run.findings[0].path = similar_stored.unwrap_or_else(|| quota.next_finding_path("a"));
            quota.count(&run);
            run.findings[0].path.replace("findings/a-", "")
        };
        signatures.iter().map(store).collect()
    }

    #[test]
    fn a_signature_that_recurs_is_capped_and_a_new_one_is_not() {
        let signatures = ["x", "x", "x", "x", "y", "x"].map(String::from);
        assert_eq!(paths(&signatures), ["1", "2", "3", "1", "4", "1"]);
    }

    #[test]
    fn endless_new_signatures_are_capped_too() {
        let signatures: Vec<String> = (0..14).map(|number| number.to_string()).collect();
        assert_eq!(paths(&signatures)[10..], ["11", "12", "12", "12"]);
    }

    #[test]
    fn passes_do_not_use_up_the_details_of_other_runs() {
        let mut quota = Quota::default();
        let pass = RunEntry { detail: Some(String::new()), ..entry("a", 1, Verdict::Pass, &[]) };
        (0..DETAILS_MAX).for_each(|_| quota.count(&pass));
        assert!(!quota.has_room_for_detail(&pass));
        assert!(quota.has_room_for_detail(&entry("a", 2, Verdict::Inconclusive, &[])));
    }
}
