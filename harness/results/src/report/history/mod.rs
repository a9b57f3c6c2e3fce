//! Many nights side by side: when each finding came and went, and how each scenario has fared.

mod page;
mod summary;
mod trail;

use std::collections::{BTreeMap, BTreeSet};

use crashfarm_core::{Expect, Level, Verdict};
use trail::{Course, Trail};

use super::overview::{RunStatus, Severity};
use super::units::{count, seconds};
use crate::results::{FindingEntry, RunEntry, Summary};

/// The length to which a commit's hash is shortened.
const COMMIT_LETTERS: usize = 10;

/// What the history needs of one results folder.
pub struct Night {
    name: String,
    began_ms: Option<u64>,
    labels: BTreeMap<String, String>,
    is_complete: bool,
    scenarios: BTreeMap<String, Runs>,
}

/// The runs of one scenario in one night.
struct Runs {
    /// The worst.
    status: RunStatus,
    expects_violation: bool,
    /// How many came to a verdict.
    judged: u64,
    /// Whether any went on to its end, and did not stop at its first violation.
    is_thorough: bool,
    states: u64,
    /// The best.
    level: Option<Level>,
    /// The median, in seconds.
    recovery: Option<f64>,
    /// Each finding, with the seeds that showed it.
    findings: Vec<(FindingEntry, BTreeSet<u64>)>,
    /// What was tested: the scenario's digest, and the hash of its programs.
    build: Option<(String, String)>,
}

struct History {
    nights: Vec<Night>,
    /// Those that need attention first.
    trails: Vec<Trail>,
}

/// Makes history.md and history.html. Nights go by when they began. Those of a release that did not
/// record that come first, in the order given. A commit that is run again keeps its first place.
pub fn render_history(mut nights: Vec<Night>) -> [String; 2] {
    nights.sort_by_key(|night| night.began_ms);
    let commits = Vec::from_iter(nights.iter().map(|it| it.commit().map(str::to_owned)));
    let place = |(index, own): (usize, &Option<String>)| {
        commits.iter().position(|it| own.is_some() && it == own).unwrap_or(index)
    };
    let mut placed = Vec::from_iter(commits.iter().enumerate().map(place).zip(nights));
    placed.sort_by_key(|it| it.0);
    let nights = Vec::from_iter(placed.into_iter().map(|it| it.1));
    let history = History { trails: Trail::all(&nights), nights };
    [summary::render(&history), page::render(&history)]
}

impl Night {
    pub fn new(name: String, summary: Summary) -> Night {
        let mut by_name: BTreeMap<&String, Vec<&RunEntry>> = BTreeMap::new();
        summary.scenarios.iter().for_each(|it| by_name.entry(&it.name).or_default().push(it));
        let build = |name: &String| {
            let planned = summary.plan.as_ref()?.scenarios.iter().find(|it| it.name == *name)?;
            Some((planned.digest.clone(), planned.build.clone()?.hash))
        };
        let scenarios =
            by_name.iter().map(|(&name, it)| (name.clone(), Runs::new(it, build(name))));
        let (scenarios, is_complete) =
            (scenarios.collect(), summary.finished && summary.gaps.is_empty());
        let (began_ms, labels) =
            summary.plan.map(|it| (it.began_ms, it.labels)).unwrap_or_default();
        Night { name, began_ms, labels, is_complete, scenarios }
    }

    fn commit(&self) -> Option<&str> {
        let commit = self.labels.get("commit")?;
        let is_hash = commit.len() >= 40 && commit.bytes().all(|it| it.is_ascii_hexdigit());
        Some(if is_hash { &commit[..COMMIT_LETTERS] } else { commit })
    }

    /// Its commit, or else its name.
    fn title(&self) -> &str {
        self.commit().unwrap_or(&self.name)
    }

    fn severity(&self) -> Severity {
        let worst = self.scenarios.values().map(|it| it.status).min().map(RunStatus::severity);
        worst.filter(|&it| self.is_complete || it == Severity::Bad).unwrap_or(Severity::Unsure)
    }
}

impl Runs {
    fn new(entries: &[&RunEntry], build: Option<(String, String)>) -> Runs {
        let mut findings: Vec<(FindingEntry, BTreeSet<u64>)> = Vec::new();
        for (entry, new) in
            entries.iter().flat_map(|it| it.findings.iter().map(move |own| (it, own)))
        {
            match findings.iter_mut().find(|(old, _)| trail::is_same(old, new)) {
                Some((_, seeds)) => _ = seeds.insert(entry.seed),
                None => findings.push((new.clone(), [entry.seed].into())),
            }
        }
        let mut recoveries = Vec::from_iter(entries.iter().filter_map(|it| it.seconds.recovery));
        recoveries.sort_by(f64::total_cmp);
        let levels = entries.iter().filter_map(|it| Some(it.coverage?.level));
        let is_thorough = |entry: &&RunEntry| match (entry.verdict, entry.coverage) {
            (Verdict::Inconclusive, _) => false,
            (Verdict::Violation, Some(it)) if it.level == Level::Sample && it.limit.is_none() => {
                it.kinds > 0 && it.kinds_checked == it.kinds
            }
            _ => !entry.cut_short,
        };
        Runs {
            is_thorough: entries.iter().any(is_thorough),
            status: entries.iter().map(|it| RunStatus::of(it)).min().unwrap_or(RunStatus::Pass),
            expects_violation: entries.iter().any(|it| it.expect != Expect::Pass),
            judged: entries.iter().filter(|it| it.verdict != Verdict::Inconclusive).count() as u64,
            states: entries.iter().fold(0, |sum, it| it.states_checked.saturating_add(sum)),
            level: levels.max(),
            recovery: recoveries.get(recoveries.len() / 2).copied(),
            findings,
            build,
        }
    }

    fn coverage(&self) -> String {
        let level = self.level.map(|it| format!("{it}, ")).unwrap_or_default();
        level + &count(self.states, "state")
    }
}

impl History {
    fn headline(&self) -> (Severity, String) {
        let nights = count(self.nights.len() as u64, "night");
        let counts = [Course::New, Course::Open, Course::Flaky, Course::Gone].map(|course| {
            let number = self.trails.iter().filter(|it| it.course == course).count();
            format!("{number} {}", course.word())
        });
        let is_live = |it: &Trail| it.course <= Course::Open && !it.finding.excused;
        let severity = match self.trails.iter().any(is_live) {
            true => Severity::Bad,
            false => self.nights.last().map_or(Severity::Unsure, Night::severity),
        };
        (severity, format!("{nights}; findings: {}", counts.join(", ")))
    }

    /// Each scenario, with its runs in each night.
    fn scenarios(&self) -> impl Iterator<Item = (&String, Vec<Option<&Runs>>)> {
        let names = BTreeSet::from_iter(self.nights.iter().flat_map(|it| it.scenarios.keys()));
        let runs = |name| self.nights.iter().map(|it| it.scenarios.get(name)).collect();
        names.into_iter().map(move |name| (name, runs(name)))
    }
}

fn latest_coverage(nights: &[Option<&Runs>]) -> String {
    nights.iter().flatten().last().map(|it| it.coverage()).unwrap_or_default()
}

/// The latest time to recover, and the first if that differs.
fn recovery_trend(nights: &[Option<&Runs>]) -> String {
    let mut times = nights.iter().flatten().filter_map(|it| it.recovery);
    match [times.next(), times.next_back()].map(|it| it.map(seconds)) {
        [Some(first), Some(last)] if first != last => format!("{last}; at first {first}"),
        [first, _] => first.unwrap_or_default(),
    }
}
