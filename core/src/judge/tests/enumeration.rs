//! The judge against brute force: every dump, at every cut of small random histories.

use std::collections::BTreeSet;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use crate::history::{Dump, History, Op, OpEnd, OpOutcome};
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

/// Returns the length of its timeline too.
fn random_history(rng: &mut ChaCha8Rng) -> (History, usize) {
    use OpOutcome::{Acked, Failed, RolledBack};
    let start = dump(KEYS.map(|_| *VALUES.choose(rng).unwrap()));
    let (mut ops, mut open) = (Vec::<Op>::new(), vec![None::<usize>; rng.random_range(1..=3)]);
    let mut length = 0;
    for at in (0..rng.random_range(4..=2 * OPS_MAX)).map(Position) {
        let client = rng.random_range(0..open.len());
        if let Some(op) = open[client].take() {
            let outcome = *[Acked, Acked, Acked, Failed, RolledBack].choose(rng).unwrap();
            ops[op].end = Some(OpEnd { at, outcome });
        } else if ops.len() < OPS_MAX {
            let count = rng.random_range(1..=KEYS.len());
            let keys: Vec<&str> = KEYS.sample(rng, count).copied().collect();
            let write = |key: &str| (key.to_owned(), VALUES.choose(rng).unwrap().map(String::from));
            let writes = keys.into_iter().map(write).collect();
            open[client] = Some(ops.len());
            ops.push(Op { client: client.to_string(), writes, tried: at, end: None });
        }
        length = at.0 + 1;
    }
    (History { start, ops, ..History::default() }, length)
}

/// Whether exactly the operations in `there` may have taken effect.
fn may_survive(ops: &[Op], promise: Promise, cut: usize, there: impl Fn(usize) -> bool) -> bool {
    ops.iter().enumerate().all(|(index, op)| {
        let outcome = op.end.filter(|end| end.at.0 < cut).map(|end| end.outcome);
        let is_in_lost_tail =
            || (index..ops.len()).all(|later| ops[later].client != op.client || !there(later));
        if there(index) {
            op.tried.0 < cut && outcome != Some(OpOutcome::RolledBack)
        } else {
            outcome != Some(OpOutcome::Acked) || promise == Promise::Prefix && is_in_lost_tail()
        }
    })
}

/// Everything that a crash at the cut may leave, by trying each set of operations.
fn outcomes(history: &History, promise: Promise, cut: usize) -> BTreeSet<Row<'_>> {
    let mut rows = BTreeSet::new();
    for set in 0..1_u32 << history.ops.len() {
        let there = |index: usize| set >> index & 1 == 1;
        if !may_survive(&history.ops, promise, cut, there) {
            continue;
        }
        rows.extend(product(KEYS.map(|key| {
            let ops = history.ops.iter().enumerate().filter(|(index, _)| there(*index));
            let writers: Vec<&Op> =
                ops.map(|(_, op)| op).filter(|op| op.writes.contains_key(key)).collect();
            if writers.is_empty() {
                return vec![history.start.get(key).map(String::as_str)];
            }
            let last_try = writers.iter().map(|op| op.tried).max().unwrap();
            let may_be_last =
                writers.iter().filter(|op| op.end.is_none_or(|end| end.at > last_try));
            may_be_last.map(|op| op.writes[key].as_deref()).collect()
        })));
    }
    rows
}

fn compare(promise: Promise, reported_by_guest: bool) {
    let rows = product(KEYS.map(|_| VALUES.to_vec()));
    let (mut accepted, mut rejected) = (0, 0);
    for seed in 0..150 {
        let (history, length) =
            random_history(&mut Seed(seed).rng(format_args!("{promise} {reported_by_guest}")));
        let history = History { reported_by_guest, ..history };
        let exact: Vec<_> = (0..=length).map(|cut| outcomes(&history, promise, cut)).collect();
        for cut in 0..=length {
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
            }
        }
    }
    assert!(accepted > 1000 && rejected > 1000, "{accepted} accepted, {rejected} rejected");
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
