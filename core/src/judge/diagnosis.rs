//! Saying what is wrong with a dump that is known to be illegal.

use std::collections::{BTreeMap, BTreeSet};

use super::comparison::{Comparison, KeyHistory};
use super::violation::{Difference, Violation};
use crate::text;
use crate::timeline::Position;
use crate::words::{Kind, Promise};

const WHOLE_VALUE_BYTES_MAX: usize = 200;
/// Up to this many keys are named in a summary, if each is this short. Others are counted.
const NAMED_KEYS_MAX: usize = 2;
const NAMED_KEY_BYTES_MAX: usize = 60;

/// What is wrong with one key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Damage {
    Missing,
    Older,
    Empty,
    Zeroes,
    CutShort,
    /// It is a value that was written, but for some bytes that are zeroes.
    Holed,
    /// Its value is that of an operation that was rolled back, or not yet sent.
    Uncommitted,
    Invented,
}

impl Damage {
    fn of(kind: Kind, key: &KeyHistory<'_>) -> Damage {
        let Some(found) = key.found else { return Damage::Missing };
        let mut written = key.writers.iter().filter_map(|(_, value)| *value).chain(key.start);
        let was_written = written.clone().any(|value| value == found);
        let is_holed = |value: &str| {
            let mut pairs = value.bytes().zip(found.bytes());
            value.len() == found.len() && pairs.all(|(wrote, has)| has == wrote || has == 0)
        };
        match kind {
            Kind::Phantom if key.sources().next().is_some() => Damage::Uncommitted,
            _ if was_written => Damage::Older,
            _ if found.is_empty() => Damage::Empty,
            _ if found.bytes().all(|byte| byte == 0) => Damage::Zeroes,
            _ if written.clone().any(|value| value.starts_with(found)) => Damage::CutShort,
            _ if written.any(is_holed) => Damage::Holed,
            _ => Damage::Invented,
        }
    }

    /// Says it of these keys, as in "a and b are empty" or "7 keys are empty".
    fn said_of(self, keys: &[&str]) -> String {
        let (of_one, of_many) = match self {
            Damage::Missing => ("is missing", "are missing"),
            Damage::Older => ("has an older value", "have older values"),
            Damage::Empty => ("is empty", "are empty"),
            Damage::Zeroes => ("holds only zeroes", "hold only zeroes"),
            Damage::CutShort => ("is cut short", "are cut short"),
            Damage::Holed => {
                ("has a hole of zeroes in its value", "have holes of zeroes in their values")
            }
            Damage::Uncommitted => {
                ("has a value that was never committed", "have values that were never committed")
            }
            Damage::Invented => ("has a value that nobody wrote", "have values that nobody wrote"),
        };
        let are_named =
            keys.len() <= NAMED_KEYS_MAX && keys.iter().all(|key| key.len() <= NAMED_KEY_BYTES_MAX);
        let subject = if are_named { text::list(keys) } else { text::count(keys.len(), "key") };
        format!("{subject} {}", if keys.len() == 1 { of_one } else { of_many })
    }
}

/// Sorts an illegal dump into lost, partial and phantom rows. It returns at least one violation.
pub fn diagnose(comparison: &Comparison<'_>, cut: Position) -> Vec<Violation> {
    let existing = comparison.existing(cut);
    let seen = seen_ops(comparison, &existing);
    let required = required_ops(comparison, cut, &seen);
    let mut rows: BTreeMap<Kind, Vec<(Damage, Difference)>> = BTreeMap::new();
    for key in &comparison.keys {
        let mut report = |kind: Kind, expected: Option<&str>, op: Option<usize>| {
            let (expected, found) = (expected.map(abridge), key.found.map(abridge));
            let row = Difference { key: key.name.to_owned(), expected, found, op };
            rows.entry(kind).or_default().push((Damage::of(kind, key), row));
        };
        let missing = comparison.contradicted(key, &existing);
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
        let summary = "each value is possible, but no set of whole operations gives them all";
        let rows = mixed_rows(comparison, existing, &seen);
        return vec![Violation::new(Kind::Partial, summary, "").with_differences(rows)];
    }
    rows.into_iter().map(|(kind, rows)| summarize(comparison, cut, kind, rows)).collect()
}

/// The rows in which overlapping operations have each overwritten a part of the other.
fn mixed_rows(comparison: &Comparison<'_>, existing: Vec<bool>, seen: &[bool]) -> Vec<Difference> {
    let mixed = BTreeSet::from_iter(comparison.mixed(existing));
    let rows = comparison.keys.iter().filter_map(|key| {
        let op = key.others().filter(|&op| seen[op] && mixed.contains(&op)).last()?;
        let (expected, found) = (value_of(key, op).map(abridge), key.found.map(abridge));
        Some(Difference { key: key.name.to_owned(), expected, found, op: Some(op) })
    });
    rows.collect()
}

/// A value as a violation keeps it. Two long ones that begin alike must still look different.
fn abridge(value: &str) -> String {
    if value.len() <= WHOLE_VALUE_BYTES_MAX {
        return value.to_owned();
    }
    let (start, hash) = (value.floor_char_boundary(40), blake3::hash(value.as_bytes()).to_hex());
    format!("{}… ({} bytes, hash {})", &value[..start], value.len(), &hash[..8])
}

/// The operations that must have happened, since they alone explain some value.
fn seen_ops(comparison: &Comparison<'_>, existing: &[bool]) -> Vec<bool> {
    let mut seen = vec![false; existing.len()];
    for key in comparison.keys.iter().filter(|key| key.found != key.start) {
        if let [op] = key.sources().filter(|&op| existing[op]).collect::<Vec<_>>()[..] {
            seen[op] = true;
        }
    }
    seen
}

/// The operations without which no prefix explains a legal dump.
pub fn surviving_ops(comparison: &Comparison<'_>, cut: Position) -> Vec<usize> {
    let seen = seen_ops(comparison, &comparison.existing(cut));
    let required = required_ops(comparison, cut, &seen);
    (0..seen.len()).filter(|&op| seen[op] || required[op]).collect()
}

/// The operations that the promise covers. Under `prefix`, those that a later one vouches for.
fn required_ops(comparison: &Comparison<'_>, cut: Position, seen: &[bool]) -> Vec<bool> {
    let mut required = vec![false; seen.len()];
    let mut vouched: BTreeSet<&str> = BTreeSet::new();
    for (index, op) in comparison.ops.iter().enumerate().rev() {
        required[index] = comparison.saved[index]
            || op.is_promised_at(cut)
                && (comparison.promise == Promise::Durable || vouched.contains(&*op.client));
        if seen[index] {
            vouched.insert(&op.client);
        }
    }
    required
}

fn value_of<'a>(key: &KeyHistory<'a>, op: usize) -> Option<&'a str> {
    key.writers.iter().find(|(writer, _)| *writer == op).and_then(|(_, value)| *value)
}

fn summarize(
    comparison: &Comparison<'_>,
    cut: Position,
    kind: Kind,
    mut rows: Vec<(Damage, Difference)>,
) -> Violation {
    rows.sort_by_key(|(_, row)| row.op);
    let mut keys: BTreeMap<Damage, Vec<&str>> = BTreeMap::new();
    rows.iter().for_each(|(damage, row)| keys.entry(*damage).or_default().push(&row.key));
    let clauses: Vec<String> = keys.iter().map(|(damage, keys)| damage.said_of(keys)).collect();
    let damage = clauses.join(", and ");
    let ops = rows.iter().filter_map(|(_, row)| row.op).collect::<BTreeSet<_>>().len();
    let is_acked = |op: usize| comparison.ops[op].is_acked_at(cut);
    let was_only_read = !rows.iter().filter_map(|(_, row)| row.op).any(is_acked);
    let was_saved = rows.iter().filter_map(|(_, row)| row.op).any(|op| comparison.saved[op]);
    let (is_of_start, ops) = (ops == 0, text::count(ops, "operation"));
    let summary = match kind {
        Kind::Phantom => damage,
        Kind::Partial => format!("{ops} only partly there: {damage}"),
        _ if is_of_start => format!("data from before the workload lost: {damage}"),
        _ if was_saved => format!("{ops} lost that had survived an earlier crash: {damage}"),
        _ if was_only_read => format!("{ops} returned by a read and then lost: {damage}"),
        _ if comparison.promise == Promise::Prefix => {
            format!("{ops} acknowledged and lost, though later ones are there: {damage}")
        }
        _ => format!("{ops} acknowledged and lost: {damage}"),
    };
    Violation::new(kind, summary, "").with_differences(rows.into_iter().map(|(_, row)| row))
}
