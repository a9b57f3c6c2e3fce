//! The judge against brute force: every dump, at every cut of small random histories with
//! reads, deletes and overlapping writes of several keys.

use std::collections::BTreeSet;

use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand_chacha::ChaCha8Rng;

use super::note_read;
use crate::history::{Dump, History, KeyRead, Op, OpEnd, OpOutcome};
use crate::judge::judge_dump;
use crate::seed::Seed;
use crate::timeline::Position;
use crate::words::Promise;

const KEYS: [&str; 3] = ["a", "b", "c"];
/// So few that values repeat, and that writes restore the start.
const VALUES: [Option<&str>; 3] = [None, Some("1"), Some("2")];
const OPS_MAX: usize = 5;

/// A value for each key.
type Row<'a> = [Option<&'a str>; 3];

fn dump(row: Row<'_>) -> Dump {
    KEYS.iter().zip(row).filter_map(|(key, value)| Some((key.to_string(), value?.into()))).collect()
}

fn product<'a>([a, b, c]: [Vec<Option<&'a str>>; 3]) -> Vec<Row<'a>> {
    let mut rows = Vec::new();
    for &a in &a {
        for &b in &b {
            rows.extend(c.iter().map(|&c| [a, b, c]));
        }
    }
    rows
}

/// A history, and what its clients have read.
struct Trial {
    history: History,
    /// For each operation, where a read first returned a write that can only be its own.
    read_at: Vec<Option<usize>>,
    length: usize,
}

fn random_trial(rng: &mut ChaCha8Rng) -> Trial {
    use OpOutcome::{Acked, Failed, InDoubt, RolledBack};
    let start = dump(KEYS.map(|_| *VALUES.choose(rng).unwrap()));
    let history = History { start, ..History::default() };
    let mut trial =
        Trial { history, read_at: Vec::new(), length: rng.random_range(4..=3 * OPS_MAX) };
    let mut open = vec![None::<usize>; rng.random_range(1..=3)];
    for at in (0..trial.length).map(Position) {
        let (client, ops) = (rng.random_range(0..open.len()), &mut trial.history.ops);
        if let Some(op) = ops.choose(rng).filter(|_| rng.random_bool(0.3)) {
            let (key, value) = op.writes.clone().into_iter().choose(rng).unwrap();
            let asked = Position(at.0 - rng.random_range(0..=at.0.min(2)));
            trial.read(KeyRead { key: &key, value: value.as_deref(), asked }, at);
        } else if let Some(op) = open[client].take() {
            let outcome = *[Acked, Acked, Acked, Failed, InDoubt, RolledBack].choose(rng).unwrap();
            ops[op].end = Some(OpEnd { at, outcome });
        } else if ops.len() < OPS_MAX {
            let count = rng.random_range(1..=KEYS.len());
            let keys: Vec<&str> = KEYS.sample(rng, count).copied().collect();
            let write = |key: &str| (key.to_owned(), VALUES.choose(rng).unwrap().map(String::from));
            open[client] = Some(ops.len());
            ops.push(Op::new(&client.to_string(), keys.into_iter().map(write).collect(), at));
            trial.read_at.push(None);
        }
    }
    trial
}

impl Trial {
    /// Enters a read in the history, and checks by brute force that it promises only what it must.
    fn read(&mut self, read: KeyRead<'_>, at: Position) {
        note_read(&mut self.history, read, at);
        let Some(promised) = self.history.ops.iter().position(|op| op.read_at == Some(at)) else {
            return;
        };
        // The read takes in all that was promised before it was sent, and perhaps more.
        let ops = self.history.ops.iter().enumerate();
        let writers = ops.filter(|(_, op)| op.writes.contains_key(read.key)).map(|(op, _)| op);
        for order in self.orders(&writers.collect::<Vec<_>>()) {
            let is_possible = (0..self.history.ops.len()).all(|op| match order.contains(&op) {
                true => self.outcome(op, at.0) != Some(OpOutcome::RolledBack),
                false => {
                    !self.history.ops[op].writes.contains_key(read.key)
                        || !self.is_promised(op, read.asked.0)
                }
            });
            let key = KEYS.iter().position(|&key| key == read.key).unwrap();
            if is_possible && self.result(&order)[key] == read.value {
                assert_eq!(order.last(), Some(&promised), "{read:?} in {:#?}", self.history);
            }
        }
        self.read_at[promised] = Some(at.0);
    }

    fn outcome(&self, op: usize, cut: usize) -> Option<OpOutcome> {
        self.history.ops[op].end.filter(|end| end.at.0 < cut).map(|end| end.outcome)
    }

    fn was_read(&self, op: usize, cut: usize) -> bool {
        self.read_at[op].is_some_and(|at| at < cut)
            && self.outcome(op, usize::MAX) != Some(OpOutcome::RolledBack)
    }

    fn is_promised(&self, op: usize, cut: usize) -> bool {
        self.outcome(op, cut) == Some(OpOutcome::Acked) || self.was_read(op, cut)
    }

    /// Every order of every subset of `ops` in which none comes before one that was over by its try.
    fn orders(&self, ops: &[usize]) -> Vec<Vec<usize>> {
        let is_over = |op: usize, cut: usize| {
            self.outcome(op, cut).is_some_and(|it| it != OpOutcome::InDoubt)
                || self.was_read(op, cut)
        };
        let (mut orders, mut done) = (vec![Vec::<usize>::new()], 0);
        while let Some(order) = orders.get(done).cloned() {
            let may_follow = |&&op: &&usize| {
                order.iter().all(|&it| it != op && !is_over(op, self.history.ops[it].tried.0))
            };
            orders.extend(ops.iter().filter(may_follow).map(|&op| [&order[..], &[op]].concat()));
            done += 1;
        }
        orders
    }

    /// What these operations leave, done one after the other.
    fn result(&self, order: &[usize]) -> Row<'_> {
        KEYS.map(|key| {
            match order.iter().rev().find_map(|&op| self.history.ops[op].writes.get(key)) {
                Some(written) => written.as_deref(),
                None => self.history.start.get(key).map(String::as_str),
            }
        })
    }

    /// Whether exactly the operations in `there` may have taken effect.
    fn may_survive(&self, promise: Promise, cut: usize, there: &[usize]) -> bool {
        let ops = &self.history.ops;
        ops.iter().enumerate().all(|(index, op)| {
            let is_in_lost_tail =
                || there.iter().all(|&other| other < index || ops[other].client != op.client);
            if there.contains(&index) {
                op.tried.0 < cut && self.outcome(index, cut) != Some(OpOutcome::RolledBack)
            } else {
                !self.is_promised(index, cut) || promise == Promise::Prefix && is_in_lost_tail()
            }
        })
    }

    /// For each cut, everything that a crash there may leave.
    fn outcomes(&self, promise: Promise) -> Vec<BTreeSet<Row<'_>>> {
        let orders = self.orders(&Vec::from_iter(0..self.history.ops.len()));
        let at_cut = |cut| {
            let surviving = orders.iter().filter(|order| self.may_survive(promise, cut, order));
            surviving.map(|order| self.result(order)).collect()
        };
        (0..=self.length).map(at_cut).collect()
    }
}

fn compare(promise: Promise, reported_by_guest: bool) {
    let rows = product(KEYS.map(|_| VALUES.to_vec()));
    let (mut accepted, mut rejected, mut mixed, mut reads) = (0, 0, 0, 0);
    for seed in 0..300 {
        let trial =
            random_trial(&mut Seed(seed).rng(format_args!("{promise} {reported_by_guest}")));
        let history = History { reported_by_guest, ..trial.history.clone() };
        let by_key = History { is_ordered_by_key: true, ..history.clone() };
        let exact = trial.outcomes(promise);
        reads += trial.read_at.iter().flatten().count();
        for cut in 0..=trial.length {
            let positions = if reported_by_guest { &exact[cut..] } else { &exact[cut..=cut] };
            for &row in &rows {
                let is_legal = positions.iter().any(|legal| legal.contains(&row));
                let violations = judge_dump(&history, promise, Position(cut), &dump(row));
                assert_eq!(
                    violations.is_empty(),
                    is_legal,
                    "seed {seed}, cut {cut}, found {row:?}: {violations:?} in {history:#?}"
                );
                *if is_legal { &mut accepted } else { &mut rejected } += 1;
                let passes_by_key =
                    judge_dump(&by_key, promise, Position(cut), &dump(row)).is_empty();
                assert!(passes_by_key || !is_legal, "seed {seed}, cut {cut}, found {row:?}");
                mixed += usize::from(passes_by_key && !is_legal);
            }
        }
    }
    assert!(accepted > 1000 && rejected > 1000, "{accepted} accepted, {rejected} rejected");
    assert!(mixed > 50 && reads > 50, "{mixed} mixed results, {reads} reads that promise");
}

#[test]
fn durable() {
    compare(Promise::Durable, false);
}

#[test]
fn durable_with_lagging_lines() {
    compare(Promise::Durable, true);
}

#[test]
fn prefix() {
    compare(Promise::Prefix, false);
}

#[test]
fn prefix_with_lagging_lines() {
    compare(Promise::Prefix, true);
}
