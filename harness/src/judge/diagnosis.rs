//! Saying what is wrong with a dump that is known to be illegal.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::outcome::{Key, Trial};
use crate::disk::Position;
use crate::scenario::{Kind, Promise};
use crate::text;

/// A violation lists this many rows, and counts the rest.
const DIFFERENCES_MAX: usize = 200;
/// How many are displayed, unless the format has a precision.
const DIFFERENCES_SHOWN: usize = 4;

/// One way in which a state breaks the promise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Violation {
    pub kind: Kind,
    /// One line.
    pub summary: String,
    /// What the target printed, when that is the evidence.
    pub detail: String,
    pub differences: Vec<Difference>,
    /// How many rows differ, listed or not.
    pub difference_count: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    pub key: String,
    /// `None` means absent.
    pub expected: Option<String>,
    pub found: Option<String>,
    /// The operation in question, as an index into the history.
    pub op: Option<usize>,
}

impl Violation {
    pub fn new(kind: Kind, summary: impl Into<String>, detail: impl Into<String>) -> Violation {
        Violation {
            kind,
            summary: summary.into(),
            detail: detail.into(),
            differences: Vec::new(),
            difference_count: 0,
        }
    }

    pub fn with_differences(mut self, mut differences: Vec<Difference>) -> Violation {
        self.difference_count = differences.len();
        differences.truncate(DIFFERENCES_MAX);
        self.differences = differences;
        self
    }
}

/// The summary, the evidence, and the first rows that differ.
impl std::fmt::Display for Violation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let most = f.precision().unwrap_or(DIFFERENCES_SHOWN);
        writeln!(f, "{}", self.summary)?;
        write!(f, "{}", text::indent(&self.detail, 2))?;
        let show = |value: &Option<String>| {
            value
                .as_deref()
                .map_or("nothing".to_owned(), |value| format!("{:?}", text::excerpt(value)))
        };
        for row in self.differences.iter().take(most) {
            writeln!(
                f,
                "  {}: expected {}, found {}",
                text::excerpt(&row.key),
                show(&row.expected),
                show(&row.found)
            )?;
        }
        match self.difference_count.saturating_sub(self.differences.len().min(most)) {
            0 => Ok(()),
            more => writeln!(f, "  and {more} more"),
        }
    }
}

/// Never empty.
pub fn diagnose(trial: &Trial<'_>, cut: Position) -> Vec<Violation> {
    let existing = trial.existing(cut);
    let seen = seen_ops(trial, &existing);
    let required = required_ops(trial, cut, &seen);
    let mut rows: BTreeMap<Kind, Vec<Difference>> = BTreeMap::new();
    for key in &trial.keys {
        let mut report = |kind: Kind, expected: Option<&str>, op: Option<usize>| {
            let (expected, found) = (expected.map(str::to_owned), key.found.map(str::to_owned));
            rows.entry(kind).or_default().push(Difference {
                key: key.name.to_owned(),
                expected,
                found,
                op,
            });
        };
        let missing = trial.contradicted(key, &existing);
        if key.found.is_some() && !key.is_explained(&existing) {
            let promised = key.writers.iter().rfind(|(op, _)| required[*op]);
            report(
                Kind::Phantom,
                promised.map_or(key.start, |(_, value)| *value),
                key.sources().next(),
            );
        } else if let Some(&op) = missing.iter().rfind(|&&op| required[op]) {
            report(Kind::LostAck, value_of(key, op), Some(op));
        } else if !key.is_explained(&existing) {
            report(Kind::LostAck, key.start, None);
        }
        if let Some(&op) = missing.iter().rfind(|&&op| seen[op]) {
            report(Kind::Partial, value_of(key, op), Some(op));
        }
    }
    if rows.is_empty() {
        let summary = "each row is possible, but no set of whole operations gives them all";
        return vec![Violation::new(Kind::Partial, summary, "")];
    }
    rows.into_iter().map(|(kind, rows)| summarize(trial.promise, kind, rows)).collect()
}

/// The operations that must have happened, since they alone explain some value.
fn seen_ops(trial: &Trial<'_>, existing: &[bool]) -> Vec<bool> {
    let mut seen = vec![false; existing.len()];
    for key in trial.keys.iter().filter(|key| key.found != key.start) {
        if let [op] = key.sources().filter(|&op| existing[op]).collect::<Vec<_>>()[..] {
            seen[op] = true;
        }
    }
    seen
}

/// The operations that the promise covers. Under `prefix`, those that a later one vouches for.
fn required_ops(trial: &Trial<'_>, cut: Position, seen: &[bool]) -> Vec<bool> {
    let mut required = vec![false; seen.len()];
    let mut vouched: BTreeSet<&str> = BTreeSet::new();
    for (index, op) in trial.ops.iter().enumerate().rev() {
        required[index] = op.is_acked_at(cut)
            && (trial.promise == Promise::Durable || vouched.contains(&*op.client));
        if seen[index] {
            vouched.insert(&op.client);
        }
    }
    required
}

fn value_of<'a>(key: &Key<'a>, op: usize) -> Option<&'a str> {
    key.writers.iter().find(|(writer, _)| *writer == op).and_then(|(_, value)| *value)
}

fn summarize(promise: Promise, kind: Kind, mut rows: Vec<Difference>) -> Violation {
    rows.sort_by_key(|row| row.op);
    let ops = rows.iter().filter_map(|row| row.op).collect::<BTreeSet<_>>().len();
    let (ops, count) = (text::count(ops, "operation"), text::count(rows.len(), "row"));
    let summary = match kind {
        Kind::Phantom => format!("{count} that no operation may have written"),
        Kind::Partial => format!("{ops} only partly there, lacking {count}"),
        _ if rows.iter().all(|row| row.op.is_none()) => {
            format!("{count} of the starting state lost")
        }
        _ if promise == Promise::Prefix => {
            format!("{ops} acknowledged and lost, though later ones are there")
        }
        _ => format!("{ops} acknowledged and lost, in {count}"),
    };
    Violation::new(kind, summary, "").with_differences(rows)
}
