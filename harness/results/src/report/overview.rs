//! A summary in the order that a reader wants: by scenario and by signature, the worst first.
//!
//! All three reports take their words from here, so that they cannot disagree.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crashfarm_core::{Cause, Expect, Verdict};

use super::units::{count, number};
use crate::results::{CatchRate, FindingEntry, Novelty, RunEntry, Summary};

/// A verdict set against what the scenario expects, from the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RunStatus {
    Violation,
    Missed,
    Inconclusive,
    /// Its only findings are known ones, which do not fail it.
    Known,
    Caught,
    /// Missed on this seed, and caught on another.
    MissedOnce,
    Pass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Bad,
    Unsure,
    Good,
}

pub struct Overview<'a> {
    pub summary: &'a Summary,
    pub groups: Vec<ScenarioRuns<'a>>,
    /// The findings by signature: unexpected violations first, and among those the new ones.
    pub finding_groups: Vec<FindingGroup<'a>>,
}

/// An entry, and its index in the summary.
#[derive(Clone, Copy)]
pub struct IndexedRun<'a> {
    pub index: usize,
    pub entry: &'a RunEntry,
}

/// The runs of one scenario, the worst first. Never empty.
pub struct ScenarioRuns<'a> {
    pub runs: Vec<IndexedRun<'a>>,
    catch_rate: Option<&'a CatchRate>,
}

/// The findings that have one signature. That of the first run serves as their example.
pub struct FindingGroup<'a> {
    pub run: IndexedRun<'a>,
    pub finding: &'a FindingEntry,
    pub runs: u64,
    pub states: u64,
}

impl RunStatus {
    pub fn of(entry: &RunEntry) -> RunStatus {
        match (entry.verdict, entry.as_expected) {
            _ if entry.caught_on_other_seed => RunStatus::MissedOnce,
            (Verdict::Violation, false) => RunStatus::Violation,
            (Verdict::Violation, true) if entry.expect == Expect::Pass => RunStatus::Known,
            (Verdict::Violation, true) => RunStatus::Caught,
            (Verdict::Pass, false) => RunStatus::Missed,
            (Verdict::Pass, true) => RunStatus::Pass,
            (Verdict::Inconclusive, _) => RunStatus::Inconclusive,
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            RunStatus::Violation => "violation",
            RunStatus::Missed => "missed",
            RunStatus::Inconclusive => "inconclusive",
            RunStatus::Known => "known",
            RunStatus::Caught => "caught",
            RunStatus::MissedOnce => "tolerated",
            RunStatus::Pass => "pass",
        }
    }

    pub fn severity(self) -> Severity {
        match self {
            RunStatus::Violation | RunStatus::Missed => Severity::Bad,
            RunStatus::Inconclusive => Severity::Unsure,
            RunStatus::Known | RunStatus::Caught | RunStatus::MissedOnce | RunStatus::Pass => {
                Severity::Good
            }
        }
    }
}

impl<'a> Overview<'a> {
    pub fn new(summary: &'a Summary) -> Overview<'a> {
        let mut by_name: BTreeMap<&str, Vec<IndexedRun<'a>>> = BTreeMap::new();
        for (index, entry) in summary.scenarios.iter().enumerate() {
            by_name.entry(&entry.name).or_default().push(IndexedRun { index, entry });
        }
        let rate_of = |name: &str| summary.catch_rates.iter().find(|rate| rate.name == name);
        let group = |(name, runs)| ScenarioRuns { runs, catch_rate: rate_of(name) };
        let mut groups: Vec<ScenarioRuns<'a>> = by_name.into_iter().map(group).collect();
        groups.iter_mut().for_each(|group| group.runs.sort_by_key(|run| run.status()));
        groups.sort_by_key(ScenarioRuns::status);

        let mut finding_groups: BTreeMap<(&str, &str), FindingGroup<'a>> = BTreeMap::new();
        for &run in groups.iter().flat_map(|group| &group.runs) {
            for finding in &run.entry.findings {
                let first = FindingGroup { run, finding, runs: 0, states: 0 };
                let group =
                    finding_groups.entry((&run.entry.name, &finding.signature)).or_insert(first);
                group.runs += 1;
                group.states = group.states.saturating_add(finding.count);
            }
        }
        let mut finding_groups: Vec<FindingGroup<'a>> = finding_groups.into_values().collect();
        finding_groups.sort_by_key(|&FindingGroup { run, finding, states, .. }| {
            let is_new = finding.novelty == Some(Novelty::New);
            (run.status(), !is_new, &run.entry.name, finding.kind, Reverse(states))
        });
        Overview { summary, groups, finding_groups }
    }

    /// The whole result in a sentence. It is good only if all that was asked for has run.
    pub fn headline(&self) -> (Severity, String) {
        let entries = &self.summary.scenarios;
        let with = |severity| {
            entries.iter().filter(|entry| RunStatus::of(entry).severity() == severity).count()
        };
        let (bad, unsure) = (with(Severity::Bad) as u64, with(Severity::Unsure) as u64);
        let runs = count(entries.len() as u64, "run");
        let verb = if unsure == 1 { "was" } else { "were" };
        let tolerated = entries.iter().filter(|entry| entry.caught_on_other_seed).count() as u64;
        let good = number(entries.len() as u64 - tolerated);
        let exceptions = exceptions(entries);
        if bad > 0 && unsure > 0 {
            let (all, bad, unsure) = (number(bad + unsure), number(bad), number(unsure));
            let parts = format!("{bad} failed, and {unsure} {verb} inconclusive");
            (Severity::Bad, format!("{all} of {runs} did not end as expected: {parts}"))
        } else if bad > 0 {
            (Severity::Bad, format!("{} of {runs} did not end as expected", number(bad)))
        } else if unsure > 0 {
            (Severity::Unsure, format!("{} of {runs} {verb} inconclusive", number(unsure)))
        } else if entries.is_empty() {
            (Severity::Unsure, "No run has finished".to_owned())
        } else if self.gaps().is_empty() {
            (Severity::Good, format!("{good} of {runs} ended as expected{exceptions}"))
        } else {
            (Severity::Unsure, format!("Incomplete: none of {runs} failed, and others are missing"))
        }
    }

    /// Returns the indexes of the runs whose findings serve as the examples of their signatures.
    pub fn example_runs(&self) -> BTreeSet<usize> {
        self.finding_groups.iter().map(|group| group.run.index).collect()
    }

    /// Returns the reasons why the results are incomplete.
    pub fn gaps(&self) -> Vec<&'a str> {
        let unfinished =
            "These results are unfinished: the runs were interrupted, or are still running.";
        let gaps = self.summary.gaps.iter().map(String::as_str);
        (!self.summary.finished).then_some(unfinished).into_iter().chain(gaps).collect()
    }

    /// Returns a text such as "1 new, 2 known, 0 gone", if there was a baseline or a `known`.
    pub fn novelty_counts(&self) -> Option<String> {
        let with = |novelty| {
            self.finding_groups
                .iter()
                .filter(|group| group.finding.novelty == Some(novelty))
                .count()
        };
        let (new, known, gone) = (
            with(Novelty::New),
            with(Novelty::Known),
            self.summary.gone.len() + self.summary.known_gone.len(),
        );
        (new + known + gone > 0).then(|| format!("{new} new, {known} known, {gone} gone"))
    }
}

impl IndexedRun<'_> {
    pub fn status(self) -> RunStatus {
        RunStatus::of(self.entry)
    }

    /// Returns the reason for the run's status, in a line. It is empty for a plain pass.
    pub fn remark(self) -> String {
        let RunEntry { expect, findings, reasons, .. } = self.entry;
        // Beside a finding that fails the run, the excused ones are not the reason.
        let counts = |it: &&FindingEntry| {
            !it.excused || self.status() != RunStatus::Violation || *expect != Expect::Pass
        };
        let mut found: Vec<_> =
            findings.iter().filter(counts).map(|finding| finding.kind).collect();
        found.sort();
        found.dedup();
        let found = joined(&found, ", ");
        match (self.status(), expect) {
            (RunStatus::Pass, _) => self
                .entry
                .coverage
                .map(|it| super::coverage::words(&it, "crash."))
                .unwrap_or_default(),
            (RunStatus::MissedOnce, _) => "missed on this seed, and caught on another".to_owned(),
            (RunStatus::Known, _) => format!("{found}, known already"),
            (RunStatus::Caught, _) => format!("{found}, as expected"),
            (RunStatus::Violation, Expect::Kinds(kinds)) => {
                format!("{found}, but not the expected {}", joined(kinds, " or "))
            }
            (RunStatus::Violation, _) => found,
            (RunStatus::Missed, Expect::Kinds(kinds)) => {
                format!("{} was expected, and not found", joined(kinds, " or "))
            }
            (RunStatus::Missed, _) => "a violation was expected, and not found".to_owned(),
            (RunStatus::Inconclusive, _) => {
                let first = reasons.first().and_then(|reason| reason.lines().next());
                crashfarm_core::text::excerpt(first.unwrap_or_default())
            }
        }
    }
}

impl<'a> ScenarioRuns<'a> {
    pub fn name(&self) -> &'a str {
        &self.runs[0].entry.name
    }

    pub fn status(&self) -> RunStatus {
        self.runs[0].status()
    }

    pub fn entries(&self) -> impl Iterator<Item = &'a RunEntry> + Clone {
        self.runs.iter().map(|run| run.entry)
    }

    /// Returns the remark of the worst run, and how many runs are like it if not all are.
    pub fn remark(&self) -> String {
        let alike = self.runs.iter().filter(|run| run.status() == self.status()).count();
        // Of runs that all pass, the one that has checked least speaks.
        let level = |run: &&IndexedRun<'_>| run.entry.coverage.map(|it| (it.level, it.losses));
        let least = self.runs.iter().min_by_key(level).filter(|_| self.status() == RunStatus::Pass);
        let remark = match least.unwrap_or(&self.runs[0]).remark() {
            remark if alike == self.runs.len() || self.status() == RunStatus::Caught => remark,
            remark => format!("{alike} of {} runs: {remark}", self.runs.len()),
        };
        match self.catch_rate.filter(|rate| rate.runs > 1) {
            Some(rate) => format!("{remark}; {rate}"),
            None => remark,
        }
    }
}

/// Sums over runs.
#[derive(Default)]
pub struct Totals {
    pub runs: u64,
    pub states: u64,
    /// `None` if no run's promise says anything of acks.
    pub acks: Option<u64>,
    pub retries: u64,
    pub seconds: f64,
}

impl Totals {
    pub fn of<'a>(entries: impl IntoIterator<Item = &'a RunEntry>) -> Totals {
        entries.into_iter().fold(Totals::default(), |totals, entry| Totals {
            runs: totals.runs + 1,
            states: totals.states.saturating_add(entry.states_checked),
            acks: totals.acks.into_iter().chain(entry.acks()).reduce(u64::saturating_add),
            retries: totals.retries.saturating_add(entry.retries),
            seconds: totals.seconds + entry.seconds.total,
        })
    }
}

pub fn novelty_word(finding: &FindingEntry) -> Option<&'static str> {
    finding.novelty.map(|novelty| match novelty {
        Novelty::New => "new",
        Novelty::Known => "known",
    })
}

/// A cause in the words of a scenario's `known`, as in "not-synced, /data/db".
pub fn cause_words(cause: &Cause) -> String {
    match &cause.path {
        Some(path) if cause.proven => format!("{}, {path}", cause.kind),
        Some(path) => format!("{}, {path}, not proven", cause.kind),
        None => cause.kind.to_string(),
    }
}

/// The cause of a finding and what it needs, if it has a cause.
pub fn cause_line(finding: &FindingEntry) -> Option<String> {
    let needs = finding.needs.map(|needs| format!(" (needs: {needs})")).unwrap_or_default();
    Some(format!("cause: {}{needs}", cause_words(finding.cause.as_ref()?)))
}

/// Why a finding is known, and whether it fails its run all the same.
pub fn known_line(entry: &RunEntry, finding: &FindingEntry) -> Option<String> {
    match &finding.known {
        Some(bug) if bug.why.trim().is_empty() => Some("known to the scenario".to_owned()),
        Some(bug) => Some(format!("known to the scenario: {}", bug.why.trim())),
        None if finding.novelty != Some(Novelty::Known) => {
            let sites: Vec<String> = finding.new_sites.iter().map(ToString::to_string).collect();
            (!sites.is_empty()).then(|| format!("new to the baseline: {}", sites.join("; ")))
        }
        None if !finding.is_proven() && entry.expect == Expect::Pass => Some(
            "it looks like a finding of the baseline, but only a proven cause is excused"
                .to_owned(),
        ),
        None if finding.excused || entry.expect != Expect::Pass => {
            Some("known to the baseline".to_owned())
        }
        None => Some("known to the baseline; with `--fail-on new` it would not fail".to_owned()),
    }
}

/// The acks of a table's row.
pub fn acks_cell(acks: Option<u64>) -> String {
    acks.map_or("–".to_owned(), number)
}

fn joined(items: &[impl ToString], separator: &str) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator)
}

/// What follows the count of the runs that ended as expected.
pub fn exceptions(entries: &[RunEntry]) -> String {
    let known = entries.iter().filter(|it| RunStatus::of(it) == RunStatus::Known).count();
    let tolerated = entries.iter().filter(|it| it.caught_on_other_seed).count();
    let mut text = String::new();
    if known > 0 {
        text += &format!(", {} with only known findings", number(known as u64));
    }
    if tolerated > 0 {
        text += &format!(", and {} missed what other seeds caught", number(tolerated as u64));
    }
    text
}
