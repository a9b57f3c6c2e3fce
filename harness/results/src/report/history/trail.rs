//! One finding, followed through the nights.

use super::{Night, Runs};
use crate::report::overview::cause_words;
use crate::report::units::count;
use crate::results::FindingEntry;

/// What has become of a finding, from the most urgent to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Course {
    /// It showed for the first time in its scenario's latest night.
    New,
    Open,
    /// It has gone and come back, or the same code has had a night with it and one without.
    Flaky,
    Gone,
    /// Its scenario expects a violation.
    Expected,
}

pub struct Trail {
    pub scenario: String,
    /// The latest example.
    pub finding: FindingEntry,
    /// For each night, how many runs showed it. `None` if that night says nothing of it.
    pub shown: Vec<Option<u64>>,
    pub course: Course,
}

/// As with a baseline, a proven cause is compared only with proven ones.
pub fn is_same(one: &FindingEntry, other: &FindingEntry) -> bool {
    one.is_proven() == other.is_proven() && one.may_be(other)
}

impl Course {
    pub fn word(self) -> &'static str {
        match self {
            Course::New => "new",
            Course::Open => "open",
            Course::Flaky => "flaky",
            Course::Gone => "gone",
            Course::Expected => "expected",
        }
    }
}

impl Trail {
    pub fn all(nights: &[Night]) -> Vec<Trail> {
        let mut latest: Vec<(&String, &FindingEntry)> = Vec::new();
        for (name, runs) in nights.iter().rev().flat_map(|it| &it.scenarios) {
            for (finding, _) in &runs.findings {
                if !latest.iter().any(|it| it.0 == name && is_same(it.1, finding)) {
                    latest.push((name, finding));
                }
            }
        }
        let mut trails = Vec::from_iter(latest.into_iter().map(|it| Trail::new(nights, it)));
        trails.sort_by_key(|it| it.course);
        trails
    }

    fn new(nights: &[Night], (scenario, finding): (&String, &FindingEntry)) -> Trail {
        let showings = |runs: &Runs| {
            let own = runs.findings.iter().filter(|it| is_same(&it.0, finding));
            // What only looks like it, and has no proven cause, may be it or not.
            let is_absent =
                runs.is_thorough && !runs.findings.iter().any(|it| it.0.may_be(finding));
            own.map(|it| it.1.len() as u64).max().or(is_absent.then_some(0))
        };
        let shown = nights.iter().map(|it| it.scenarios.get(scenario).and_then(showings)).collect();
        let (scenario, finding) = (scenario.clone(), finding.clone());
        let trail = Trail { scenario, finding, shown, course: Course::Open };
        Trail { course: trail.course_in(nights), ..trail }
    }

    /// The nights that say something of it, and whether each showed it.
    fn telling<'a>(&self, nights: &'a [Night]) -> Vec<(&'a Night, bool)> {
        nights.iter().zip(&self.shown).filter_map(|(night, &it)| Some((night, it? > 0))).collect()
    }

    fn course_in(&self, nights: &[Night]) -> Course {
        let telling = self.telling(nights);
        let runs = |night: &'_ Night| -> (bool, Option<(String, String)>) {
            let runs = &night.scenarios[&self.scenario];
            (runs.expects_violation, runs.build.clone())
        };
        // A build leaves out what a host's root holds, and a commit what was not committed.
        let is_same_code = |one: &Night, next: &Night| {
            one.commit().is_some() && (one.commit(), runs(one).1) == (next.commit(), runs(next).1)
        };
        let changes = Vec::from_iter(telling.windows(2).filter(|it| it[0].1 != it[1].1));
        let is_back = changes.iter().skip(1).any(|it| it[1].1);
        match telling[..] {
            [.., (last, _)] if runs(last).0 => Course::Expected,
            _ if is_back || changes.iter().any(|it| is_same_code(it[0].0, it[1].0)) => {
                Course::Flaky
            }
            [.., (_, false)] => Course::Gone,
            [_] | [.., (_, false), (_, true)] => Course::New,
            _ => Course::Open,
        }
    }

    /// Its proven cause, or else what it looks like.
    pub fn what(&self) -> String {
        let cause = self.finding.cause.as_ref().filter(|it| it.proven).map(cause_words);
        format!("{}: {}", self.finding.kind, cause.unwrap_or_else(|| self.finding.summary.clone()))
    }

    /// The last night without it before it came, its first, its last, and the first since.
    pub fn landmarks<'a>(&self, nights: &'a [Night]) -> [&'a str; 4] {
        let telling = self.telling(nights);
        let (first, last) =
            (telling.iter().position(|it| it.1), telling.iter().rposition(|it| it.1));
        let places = [first.and_then(|it| it.checked_sub(1)), first, last, last.map(|it| it + 1)];
        places.map(|place| place.and_then(|it| telling.get(it)).map_or("", |it| it.0.title()))
    }

    /// How often it shows, from its first night to its last.
    pub fn rate(&self, nights: &[Night]) -> String {
        let all = nights.iter().zip(&self.shown);
        let judged = |night: &Night| night.scenarios[&self.scenario].judged;
        let all = Vec::from_iter(all.filter_map(|(night, &it)| it.map(|it| (it, judged(night)))));
        let first = all.iter().position(|it| it.0 > 0).unwrap_or(0);
        let end = all.iter().rposition(|it| it.0 > 0).filter(|_| self.course == Course::Gone);
        let span = &all[first..end.map_or(all.len(), |it| it + 1)];
        let (shown, runs) = span.iter().fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        let with_it = span.iter().filter(|it| it.0 > 0).count();
        format!(
            "{with_it} of {}, {shown} of {}",
            count(span.len() as u64, "night"),
            count(runs, "run")
        )
    }
}
