//! Saying what is wrong with a dump that is known to be illegal.

use std::collections::{BTreeMap, BTreeSet};

use super::comparison::{Comparison, KeyHistory};
use super::violation::{Difference, Violation};
use crate::text;
use crate::timeline::Position;
use crate::words::{Kind, Promise};

const WHOLE_VALUE_BYTES_MAX: usize = 200;

/// Sorts an illegal dump into lost, partial and phantom rows. It returns at least one violation.
pub fn diagnose(comparison: &Comparison<'_>, cut: Position) -> Vec<Violation> {
    let existing = comparison.existing(cut);
    let seen = seen_ops(comparison, &existing);
    let required = required_ops(comparison, cut, &seen);
    let mut rows: BTreeMap<Kind, Vec<Difference>> = BTreeMap::new();
    for key in &comparison.keys {
        let mut report = |kind: Kind, expected: Option<&str>, op: Option<usize>| {
            let (expected, found) = (expected.map(abridge), key.found.map(abridge));
            rows.entry(kind).or_default().push(Difference {
                key: key.name.to_owned(),
                expected,
                found,
                op,
            });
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
        let summary = "each row is possible, but no set of whole operations gives them all";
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

/// The operations that the promise covers. Under `prefix`, those that a later one vouches for.
fn required_ops(comparison: &Comparison<'_>, cut: Position, seen: &[bool]) -> Vec<bool> {
    let mut required = vec![false; seen.len()];
    let mut vouched: BTreeSet<&str> = BTreeSet::new();
    for (index, op) in comparison.ops.iter().enumerate().rev() {
        required[index] = op.is_promised_at(cut)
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
    mut rows: Vec<Difference>,
) -> Violation {
    rows.sort_by_key(|row| row.op);
    let ops = rows.iter().filter_map(|row| row.op).collect::<BTreeSet<_>>().len();
    let is_acked = |op: usize| comparison.ops[op].is_acked_at(cut);
    let was_only_read = !rows.iter().filter_map(|row| row.op).any(is_acked);
    let (ops, count) = (text::count(ops, "operation"), text::count(rows.len(), "row"));
    let summary = match kind {
        Kind::Phantom => format!("{count} that no operation may have written"),
        Kind::Partial => format!("{ops} only partly there, lacking {count}"),
        _ if rows.iter().all(|row| row.op.is_none()) => {
            format!("{count} of the starting state lost")
        }
        _ if was_only_read => format!("{ops} returned by a read and then lost, in {count}"),
        _ if comparison.promise == Promise::Prefix => {
            format!("{ops} acknowledged and lost, though later ones are there")
        }
        _ => format!("{ops} acknowledged and lost, in {count}"),
    };
    Violation::new(kind, summary, "").with_differences(rows)
}
