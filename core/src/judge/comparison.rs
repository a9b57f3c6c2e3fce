//! Deciding whether some legal set of operations leaves exactly what was found.
//!
//! A set of operations *fits* if, in some order that the history allows, it leaves each of its keys
//! as it was found. Two fitting sets together fit too, so it is enough to look at the largest:
//! start with all operations, and strike out until none changes.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use crate::history::{Dump, History, Op};
use crate::timeline::Position;
use crate::words::Promise;

/// A history and a dump, side by side for each key.
pub struct Comparison<'a> {
    pub ops: &'a [Op],
    pub promise: Promise,
    pub keys: Vec<KeyHistory<'a>>,
    /// For each operation, whether it had survived the harshest crash by the time of this one.
    pub saved: Vec<bool>,
    /// For each operation, the indexes of its keys.
    keys_of: Vec<Vec<usize>>,
    is_ordered_by_key: bool,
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

    /// The writers of any other value.
    pub fn others(&self) -> impl Iterator<Item = usize> {
        self.writers.iter().filter(|(_, value)| *value != self.found).map(|&(op, _)| op)
    }

    /// Whether the value found comes from the start, or from one of the chosen operations.
    pub fn is_explained(&self, chosen: &[bool]) -> bool {
        self.found == self.start || self.sources().any(|op| chosen[op])
    }
}

impl<'a> Comparison<'a> {
    pub fn new(
        history: &'a History,
        promise: Promise,
        cut: Position,
        found: &'a Dump,
    ) -> Comparison<'a> {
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
        let keys: Vec<KeyHistory<'_>> = keys.collect();
        let mut keys_of = vec![Vec::new(); history.ops.len()];
        for (index, key) in keys.iter().enumerate() {
            key.writers.iter().for_each(|&(op, _)| keys_of[op].push(index));
        }
        let is_ordered_by_key = history.is_ordered_by_key;
        let saved = history.ops.iter().map(|op| op.saved_at.is_some_and(|at| at <= cut)).collect();
        Comparison { ops: &history.ops, promise, saved, keys, keys_of, is_ordered_by_key }
    }

    pub fn is_legal(&self, cut: Position) -> bool {
        let fitting = self.fitting(self.existing(cut), cut);
        let is_due = |op: usize| {
            self.saved[op] || self.promise != Promise::Prefix && self.ops[op].is_promised_at(cut)
        };
        (0..fitting.len()).all(|op| fitting[op] || !is_due(op))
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
        let misfits = self.ops.iter().zip(fitting).filter(|(_, fits)| !fits);
        misfits.filter_map(|(op, _)| op.promised_at()).min().unwrap_or(Position::END)
    }

    pub fn existing(&self, cut: Position) -> Vec<bool> {
        self.ops.iter().map(|op| op.may_exist_at(cut)).collect()
    }

    /// The writers of a key, among the chosen, that no chosen source can have overwritten.
    pub fn contradicted<'k>(&'k self, key: &'k KeyHistory<'_>, chosen: &[bool]) -> Vec<usize> {
        let sources = key.sources().filter(|&op| chosen[op]).map(|op| &self.ops[op]);
        let last_source = sources.max_by_key(|op| op.settled_at());
        let ops = key.others().filter(|&op| chosen[op]);
        ops.filter(|&op| last_source.is_none_or(|source| source.precedes(&self.ops[op]))).collect()
    }

    /// The chosen operations that fit on each key alone, and yet in no one order of all keys.
    pub fn mixed(&self, mut chosen: Vec<bool>) -> Vec<usize> {
        while let misfits @ [_, ..] = &self.misfits_by_key(&chosen)[..] {
            misfits.iter().for_each(|&op| chosen[op] = false);
        }
        self.misfits(&chosen)
    }

    fn misfits(&self, chosen: &[bool]) -> Vec<usize> {
        if self.is_ordered_by_key { self.misfits_by_key(chosen) } else { self.unplaced(chosen) }
    }

    fn misfits_by_key(&self, chosen: &[bool]) -> Vec<usize> {
        self.keys.iter().flat_map(|key| self.contradicted(key, chosen)).collect()
    }

    /// Orders the chosen operations from the last to the first, and returns those that get no place.
    ///
    /// One can be placed once each of its keys has its value, or is written by one that is placed
    /// already. Placing it rules out the unplaced ones that began after it was over. So the one that
    /// was over last goes first: any other would rule out at least as many.
    fn unplaced(&self, chosen: &[bool]) -> Vec<usize> {
        let mut wrong_keys = vec![0_usize; chosen.len()];
        self.keys.iter().flat_map(KeyHistory::others).for_each(|op| wrong_keys[op] += 1);
        let entry = |op: usize| (self.ops[op].settled_at(), op);
        let all = || (0..chosen.len()).filter(|&op| chosen[op]);
        let mut ready: BinaryHeap<_> = all().filter(|&op| wrong_keys[op] == 0).map(entry).collect();
        let (mut is_placed, mut is_written) =
            (vec![false; chosen.len()], vec![false; self.keys.len()]);
        let mut first_settled = Position::END;
        while let Some((settled, op)) = ready.pop() {
            if first_settled < self.ops[op].tried {
                continue;
            }
            (is_placed[op], first_settled) = (true, first_settled.min(settled));
            for &key in &self.keys_of[op] {
                if std::mem::replace(&mut is_written[key], true) {
                    continue;
                }
                for other in self.keys[key].others().filter(|&other| chosen[other]) {
                    wrong_keys[other] -= 1;
                    ready.extend((wrong_keys[other] == 0).then(|| entry(other)));
                }
            }
        }
        all().filter(|&op| !is_placed[op]).collect()
    }

    fn fitting(&self, mut chosen: Vec<bool>, cut: Position) -> Vec<bool> {
        loop {
            let misfits = self.misfits(&chosen);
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
            } else if !*chosen && op.is_promised_at(cut) {
                ended.insert(&op.client);
            }
        }
    }
}
