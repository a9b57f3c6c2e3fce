//! A summary in the order that a reader wants: by scenario and by cause, the worst first.
//!
//! All three reports take their words from here, so that they cannot disagree.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::summary::{CatchRate, Entry, FindingEntry, Novelty, Summary};
use super::units::{count, number};
use crate::run::Verdict;
use crate::scenario::Expect;

/// A verdict set against what the scenario expects, from the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Violation,
    Missed,
    Inconclusive,
    Caught,
    /// Missed on this seed, and caught on another.
    MissedOnce,
    Pass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Bad,
    Unsure,
    Good,
}

pub struct Digest<'a> {
    pub summary: &'a Summary,
    pub groups: Vec<Group<'a>>,
    /// Those of unexpected violations first, and among them the new ones.
    pub causes: Vec<Cause<'a>>,
}

/// An entry, and its index in the summary.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub index: usize,
    pub entry: &'a Entry,
}

/// The runs of one scenario, the worst first. Never empty.
pub struct Group<'a> {
    pub runs: Vec<Run<'a>>,
    catch_rate: Option<&'a CatchRate>,
}

/// The findings that have one signature, shown by that of the first run in its group.
pub struct Cause<'a> {
    pub run: Run<'a>,
    pub finding: &'a FindingEntry,
    pub runs: u64,
    pub states: u64,
}

impl Standing {
    pub fn of(entry: &Entry) -> Standing {
        match (entry.verdict, entry.as_expected) {
            _ if entry.caught_on_other_seed => Standing::MissedOnce,
            (Verdict::Violation, false) => Standing::Violation,
            (Verdict::Violation, true) => Standing::Caught,
            (Verdict::Pass, false) => Standing::Missed,
            (Verdict::Pass, true) => Standing::Pass,
            (Verdict::Inconclusive, _) => Standing::Inconclusive,
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Standing::Violation => "violation",
            Standing::Missed => "missed",
            Standing::Inconclusive => "inconclusive",
            Standing::Caught => "caught",
            Standing::MissedOnce => "tolerated",
            Standing::Pass => "pass",
        }
    }

    pub fn tone(self) -> Tone {
        match self {
            Standing::Violation | Standing::Missed => Tone::Bad,
            Standing::Inconclusive => Tone::Unsure,
            Standing::Caught | Standing::MissedOnce | Standing::Pass => Tone::Good,
        }
    }
}

impl<'a> Digest<'a> {
    pub fn new(summary: &'a Summary) -> Digest<'a> {
        let mut by_name: BTreeMap<&str, Vec<Run<'a>>> = BTreeMap::new();
        for (index, entry) in summary.scenarios.iter().enumerate() {
            by_name.entry(&entry.name).or_default().push(Run { index, entry });
        }
        let rate_of = |name: &str| summary.catch_rates.iter().find(|rate| rate.name == name);
        let group = |(name, runs)| Group { runs, catch_rate: rate_of(name) };
        let mut groups: Vec<Group<'a>> = by_name.into_iter().map(group).collect();
        groups.iter_mut().for_each(|group| group.runs.sort_by_key(|run| run.standing()));
        groups.sort_by_key(Group::standing);

        let mut causes: BTreeMap<&str, Cause<'a>> = BTreeMap::new();
        for &run in groups.iter().flat_map(|group| &group.runs) {
            for finding in &run.entry.findings {
                let first = Cause { run, finding, runs: 0, states: 0 };
                let cause = causes.entry(&finding.signature).or_insert(first);
                cause.runs += 1;
                cause.states = cause.states.saturating_add(finding.count);
            }
        }
        let mut causes: Vec<Cause<'a>> = causes.into_values().collect();
        causes.sort_by_key(|&Cause { run, finding, states, .. }| {
            let is_new = finding.novelty == Some(Novelty::New);
            (run.standing(), !is_new, &run.entry.name, finding.kind, Reverse(states))
        });
        Digest { summary, groups, causes }
    }

    /// The whole result in a sentence. It is good only if all that was asked for has run.
    pub fn headline(&self) -> (Tone, String) {
        let entries = &self.summary.scenarios;
        let with = |tone| entries.iter().filter(|entry| Standing::of(entry).tone() == tone).count();
        let (bad, unsure) = (with(Tone::Bad) as u64, with(Tone::Unsure) as u64);
        let runs = count(entries.len() as u64, "run");
        let verb = if unsure == 1 { "was" } else { "were" };
        let tolerated = entries.iter().filter(|entry| entry.caught_on_other_seed).count() as u64;
        let good = number(entries.len() as u64 - tolerated);
        let others = match tolerated {
            0 => String::new(),
            _ => format!(", and {} missed what other seeds caught", number(tolerated)),
        };
        if bad > 0 && unsure > 0 {
            let (all, bad, unsure) = (number(bad + unsure), number(bad), number(unsure));
            let parts = format!("{bad} failed, and {unsure} {verb} inconclusive");
            (Tone::Bad, format!("{all} of {runs} did not end as expected: {parts}"))
        } else if bad > 0 {
            (Tone::Bad, format!("{} of {runs} did not end as expected", number(bad)))
        } else if unsure > 0 {
            (Tone::Unsure, format!("{} of {runs} {verb} inconclusive", number(unsure)))
        } else if entries.is_empty() {
            (Tone::Unsure, "No run has finished".to_owned())
        } else if self.gaps().is_empty() {
            (Tone::Good, format!("{good} of {runs} ended as expected{others}"))
        } else {
            (Tone::Unsure, format!("Incomplete: none of {runs} failed, and others are missing"))
        }
    }

    /// Why the results are not all that was asked for.
    pub fn gaps(&self) -> Vec<&'a str> {
        let unfinished = "These results are unfinished: the runs were interrupted, or still go on.";
        let gaps = self.summary.gaps.iter().map(String::as_str);
        (!self.summary.finished).then_some(unfinished).into_iter().chain(gaps).collect()
    }

    /// "1 new, 2 known, 0 gone", if the findings were compared with a baseline.
    pub fn against_baseline(&self) -> Option<String> {
        let with = |novelty| {
            self.causes.iter().filter(|cause| cause.finding.novelty == Some(novelty)).count()
        };
        let (new, known, gone) =
            (with(Novelty::New), with(Novelty::Known), self.summary.gone.len());
        (new + known + gone > 0).then(|| format!("{new} new, {known} known, {gone} gone"))
    }
}

impl Run<'_> {
    pub fn standing(self) -> Standing {
        Standing::of(self.entry)
    }

    /// Why it stands as it does, in a line. Empty for a plain pass.
    pub fn remark(self) -> String {
        let Entry { expect, findings, reasons, .. } = self.entry;
        let mut found: Vec<_> = findings.iter().map(|finding| finding.kind).collect();
        found.sort();
        found.dedup();
        let found = joined(&found, ", ");
        match (self.standing(), expect) {
            (Standing::Pass, _) => String::new(),
            (Standing::MissedOnce, _) => "missed on this seed, and caught on another".to_owned(),
            (Standing::Caught, _) => format!("{found}, as expected"),
            (Standing::Violation, Expect::Kinds(kinds)) => {
                format!("{found}, but not the expected {}", joined(kinds, " or "))
            }
            (Standing::Violation, _) => found,
            (Standing::Missed, Expect::Kinds(kinds)) => {
                format!("{} was expected, and not found", joined(kinds, " or "))
            }
            (Standing::Missed, _) => "a violation was expected, and not found".to_owned(),
            (Standing::Inconclusive, _) => {
                let first = reasons.first().and_then(|reason| reason.lines().next());
                crate::text::excerpt(first.unwrap_or_default())
            }
        }
    }
}

impl<'a> Group<'a> {
    pub fn name(&self) -> &'a str {
        &self.runs[0].entry.name
    }

    pub fn standing(&self) -> Standing {
        self.runs[0].standing()
    }

    pub fn entries(&self) -> impl Iterator<Item = &'a Entry> + Clone {
        self.runs.iter().map(|run| run.entry)
    }

    /// That of the worst run, and how many are like it if not all are.
    pub fn remark(&self) -> String {
        let alike = self.runs.iter().filter(|run| run.standing() == self.standing()).count();
        let remark = match self.runs[0].remark() {
            remark if alike == self.runs.len() || self.standing() == Standing::Caught => remark,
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
    pub acks: u64,
    pub retries: u64,
    pub seconds: f64,
}

impl Totals {
    pub fn of<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Totals {
        entries.into_iter().fold(Totals::default(), |totals, entry| Totals {
            runs: totals.runs + 1,
            states: totals.states.saturating_add(entry.states_checked),
            acks: totals.acks.saturating_add(entry.acks_checked),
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

fn joined(items: &[impl ToString], separator: &str) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator)
}
