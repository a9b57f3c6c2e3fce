//! Deciding whether some legal set of operations leaves exactly what was found.
//!
//! An operation *fits* if each key that it wrote now has its value, or that of another fitting
//! operation that may have come later. Fitting operations never exclude each other, so it is
//! enough to look at the largest set of them: start with all, and strike out until none changes.

use std::collections::{BTreeMap, BTreeSet};

use crate::history::{Dump, History, Op};
use crate::timeline::Position;
use crate::words::Promise;

/// A history and a dump, side by side for each key.
pub struct Comparison<'a> {
    pub ops: &'a [Op],
    pub promise: Promise,
    pub keys: Vec<KeyHistory<'a>>,
}

pub struct KeyHistory<'a> {
    pub name: &'a str,
    pub start: Option<&'a str>,
    pub found: Option<&'a str>,
    /// The operations that wrote it, by index, with their values.
    pub writers: Vec<(usize, Option<&'a str>)>,
}

impl KeyHistory<'_> {
    /// The writers whose value is the one found.
    pub fn sources(&self) -> impl Iterator<Item = usize> {
        self.writers.iter().filter(|(_, value)| *value == self.found).map(|&(op, _)| op)
    }

    /// Whether the value found comes from the start, or from one of the chosen operations.
    pub fn is_explained(&self, chosen: &[bool]) -> bool {
        self.found == self.start || self.sources().any(|op| chosen[op])
    }
}

impl<'a> Comparison<'a> {
    pub fn new(history: &'a History, promise: Promise, found: &'a Dump) -> Comparison<'a> {
        let mut writers: BTreeMap<&str, Vec<(usize, Option<&str>)>> = BTreeMap::new();
        for (index, op) in history.ops.iter().enumerate() {
            for (key, value) in &op.writes {
                writers.entry(key).or_default().push((index, value.as_deref()));
            }
        }
        for (key, _) in history.start.iter().filter(|(key, value)| found.get(*key) != Some(value)) {
            writers.entry(key).or_default();
        }
        for key in found.keys().filter(|key| !history.start.contains_key(*key)) {
            writers.entry(key).or_default();
        }
        let keys = writers.into_iter().map(|(name, writers)| KeyHistory {
            name,
            start: history.start.get(name).map(String::as_str),
            found: found.get(name).map(String::as_str),
            writers,
        });
        Comparison { ops: &history.ops, promise, keys: keys.collect() }
    }

    pub fn is_legal(&self, cut: Position) -> bool {
        let fitting = self.fitting(self.existing(cut), cut);
        let mut lost =
            self.ops.iter().zip(&fitting).filter(|(op, fits)| op.is_acked_at(cut) && !**fits);
        (self.promise == Promise::Prefix || lost.next().is_none())
            && self.keys.iter().all(|key| key.is_explained(&fitting))
    }

    /// Before this position, some value found had not been tried yet.
    pub fn earliest_explaining(&self) -> Position {
        let changed = self.keys.iter().filter(|key| key.found != key.start);
        let first_tries = changed.filter_map(|key| key.sources().next());
        first_tries.map(|op| self.ops[op].tried.next()).max().unwrap_or_default()
    }

    /// The last cut that could explain the dump: after it, an operation has been acknowledged that
    /// the dump contradicts.
    pub fn latest_explaining(&self) -> Position {
        if self.promise == Promise::Prefix {
            return Position::END;
        }
        let fitting = self.fitting(vec![true; self.ops.len()], Position::END);
        let misfits = self
            .ops
            .iter()
            .zip(fitting)
            .filter(|(op, fits)| !fits && op.is_acked_at(Position::END));
        misfits.filter_map(|(op, _)| op.end).map(|end| end.at).min().unwrap_or(Position::END)
    }

    pub fn existing(&self, cut: Position) -> Vec<bool> {
        self.ops.iter().map(|op| op.may_exist_at(cut)).collect()
    }

    /// The writers of a key, among the chosen, that no chosen source can have overwritten.
    pub fn contradicted<'k>(&'k self, key: &'k KeyHistory<'_>, chosen: &[bool]) -> Vec<usize> {
        let sources = key.sources().filter(|&op| chosen[op]).map(|op| &self.ops[op]);
        let last_source = sources.max_by_key(|op| op.end.map_or(Position::END, |end| end.at));
        let others = key.writers.iter().filter(|&&(op, value)| chosen[op] && value != key.found);
        let ops = others.map(|&(op, _)| op);
        ops.filter(|&op| last_source.is_none_or(|source| source.precedes(&self.ops[op]))).collect()
    }

    fn fitting(&self, mut chosen: Vec<bool>, cut: Position) -> Vec<bool> {
        loop {
            let misfits: Vec<usize> =
                self.keys.iter().flat_map(|key| self.contradicted(key, &chosen)).collect();
            if misfits.is_empty() {
                return chosen;
            }
            for op in misfits {
                chosen[op] = false;
            }
            if self.promise == Promise::Prefix {
                self.strike_tails(&mut chosen, cut);
            }
        }
    }

    /// Once a client has lost an acknowledged operation, none of its later ones may be there.
    fn strike_tails(&self, chosen: &mut [bool], cut: Position) {
        let mut ended: BTreeSet<&str> = BTreeSet::new();
        for (op, chosen) in self.ops.iter().zip(chosen) {
            if ended.contains(op.client.as_str()) {
                *chosen = false;
            } else if !*chosen && op.is_acked_at(cut) {
                ended.insert(&op.client);
            }
        }
    }
}
