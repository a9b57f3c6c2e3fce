//! The explorer against brute force, with recoveries that read at random.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use rand::RngExt;
use rand::seq::IteratorRandom;
use rand_chacha::ChaCha8Rng;

use super::program::Program;
use super::random::trials;
use crate::plan::key_of;
use crate::posix::explore::{Explorer, Parts, count_states};
use crate::posix::{CallPlan, CallRecording, Look, Tree, build};
use crate::{
    Call, CrashState, Entry, Event, Inode, Loss, PlanRequest, Position, Reach, Seed,
    UnflushedPolicy,
};

/// A recovery whose every step follows from `seed` and from the answers so far. Returns what it has looked
/// at, and a hash of the answers.
fn recover(seed: u64, trees: &[Tree]) -> (Vec<Look>, u64) {
    let (mut looks, mut answers, mut known) = (Vec::new(), seed, vec![(0, Inode::ROOT)]);
    known.extend((trees.len() > 1).then_some((1, Inode::ROOT)));
    for _ in 0..2 + seed % 9 {
        let rng = &mut Seed(answers).rng("step");
        let (volume, inode) = *known.iter().rev().take(3).choose(rng).unwrap();
        let (tree, node) = (&trees[volume], trees[volume].node(inode));
        let answer = if !node.is_folder() && rng.random_bool(0.8) {
            let (start, length) = (rng.random_range(0..10_000), rng.random_range(1..900));
            let start = if rng.random() { start } else { start / 4096 * 4096 };
            looks.push(Look::Bytes(volume, inode, start..start + length));
            key_of(tree.read(inode, start, length as usize).unwrap())
        } else if !node.is_folder() {
            looks.push(Look::Status(volume, inode));
            key_of((node.size(), node.mode))
        } else if rng.random_bool(0.3) {
            looks.push(Look::Listing(volume, inode));
            known.extend(node.children().map(|it| (volume, it.1)));
            key_of(Vec::from_iter(node.children()))
        } else {
            let name = ["a", "b", "c"][rng.random_range(0..3)].as_bytes();
            looks.push(Look::Name(volume, Entry { folder: inode, name: name.into() }));
            known.extend(tree.lookup(inode, name).map(|it| (volume, it)));
            key_of(tree.lookup(inode, name))
        };
        answers = key_of((answers, answer));
    }
    (looks, answers)
}

/// Any state that the model allows, drawn with no help from the explorer.
fn any_state(recording: &CallRecording, rng: &mut ChaCha8Rng) -> CrashState {
    let (cut, share) = (Position(rng.random_range(0..=recording.last_cut().0)), rng.random());
    recording.risks(cut).choose(|risk| {
        let (change, sector) = (risk.change, risk.change.sector_bytes);
        if !risk.call.action.changes_data() || rng.random_bool(0.3) {
            return rng.random_bool(share).then_some(Loss::Whole);
        }
        let size = [change.size_before, change.size_after, rng.random_range(0..16_000)];
        let size = size.into_iter().choose(rng).filter(|_| rng.random());
        let lost = change.bytes.clone().step_by(sector as usize).filter(|_| rng.random_bool(share));
        Some(Loss::Part { bytes: lost.map(|it| it..it + sector).collect(), size })
    })
}

/// What each recovery has shown, with the first and the last cut that it was judged at.
type Shown = HashMap<u64, (Position, Position)>;

/// Runs a plan to its end. `None` if that takes more than `most` recoveries.
fn explore(
    recording: &Arc<CallRecording>,
    most: usize,
    mut recover: impl FnMut(&[Tree]) -> (Vec<Look>, u64),
) -> Option<(Shown, usize, Reach)> {
    let request =
        PlanRequest { may_watch: true, ..PlanRequest::of_workload(&UnflushedPolicy::ALL) };
    let (mut plan, mut shown) =
        (CallPlan::new(recording, request, &mut Seed(1).rng("plan")), Shown::new());
    for recoveries in 0..most {
        let Some(planned) = plan.take().unwrap() else {
            return Some((shown, recoveries, plan.reach()));
        };
        let (cut, (looks, answers)) =
            (planned.state.cut, recover(&build::trees(recording, &planned.state).unwrap()));
        let lesson = planned.lesson(&looks, None);
        let earliest = lesson.earliest.as_ref().map_or(cut, |it| it.cut);
        let cuts = shown.entry(answers).or_insert((earliest, cut));
        *cuts = (cuts.0.min(earliest), cuts.1.max(cut));
        plan.learn(lesson);
    }
    None
}

fn acks_before(program: &Program, cut: Position) -> usize {
    program.events[..cut.0].iter().filter(|event| matches!(event, Event::Ack { .. })).count()
}

#[test]
fn whatever_any_state_shows_is_shown_by_an_explored_one_and_judged_as_strictly() {
    let (mut proven, mut outcomes) = (0, 0);
    for (seed, program, mut rng) in trials(30_000..31_700) {
        let recording = program.recording();
        let Some((shown, _, reach)) = explore(&recording, 1500, |it| recover(seed, it)) else {
            continue;
        };
        let oracle = || String::from_iter(program.oracles(program.end()).map(|it| it.to_string()));
        for _ in 0..150 {
            let state = any_state(&recording, &mut rng);
            let (_, answers) = recover(seed, &build::trees(&recording, &state).unwrap());
            let Some(&(first, last)) = shown.get(&answers) else {
                panic!("seed {seed}: no recovery stands for {state:?} after {}", oracle())
            };
            let [first, own, last] = [first, state.cut, last].map(|it| acks_before(&program, it));
            assert!(first <= own && own <= last, "seed {seed}: {state:?} after {}", oracle());
        }
        assert!(reach.is_all, "seed {seed}: {reach:?} after {}", oracle());
        (proven, outcomes) = (proven + 1, outcomes + shown.len());
    }
    assert!(
        proven >= 1500 && outcomes >= 3 * proven,
        "{proven} programs showed {outcomes} outcomes"
    );
}

#[test]
fn the_classes_of_a_window_add_up_to_its_states() {
    let mut largest = 0;
    let truncates = |it: &Program| {
        let mut calls = it.events.iter().filter_map(Event::as_call);
        calls.any(|Call { action, .. }| matches!(action, crate::Action::Resize { .. }))
    };
    // After a truncation, some choices of parts are no state, and belong to no class.
    for (seed, program, mut rng) in trials(31_000..31_900).filter(|it| !truncates(&it.1)) {
        let recording = program.recording();
        let parts = Arc::new(Parts::new(&recording, program.end()).unwrap().unwrap());
        let Some(all) = count_states(&parts, None) else { continue };
        let (mut explorer, mut sum, mut classes) =
            (Explorer::new(&parts, None), 0, BTreeSet::new());
        while let Some(probe) = explorer.take(&parts, &mut rng).filter(|_| classes.len() < 2000) {
            program.assert_allows(&recording, &probe.state(), seed);
            let class =
                probe.class(&recover(seed, &build::trees(&recording, &probe.state()).unwrap()).0);
            sum += u128::from(count_states(&parts, Some(&class.decided)).unwrap());
            assert!(classes.insert(class.decided.clone()), "seed {seed}");
            explorer.enter(class);
        }
        assert!(
            !explorer.is_done() || all == u64::MAX || sum == all.into(),
            "seed {seed}: {sum} of {all}"
        );
        largest = largest.max(if explorer.is_done() { all / classes.len() as u64 } else { 0 });
    }
    assert!(largest > 1_000_000, "at best, one class stood for {largest} states");
}

/// A log of records of one block each, which is synced only at its end.
fn unsynced_log(records: u64) -> Arc<CallRecording> {
    let mut program = Program::with_files(&["log"], records * 4096);
    program.rules[0].sector_bytes = 4096;
    (0..records).for_each(|it| _ = program.write("log", it * 4096..(it + 1) * 4096));
    program.fsync("log").recording()
}

#[test]
fn a_recovery_that_stops_at_the_first_gap_needs_few_runs_for_many_states() {
    let recording = unsynced_log(40);
    let read = |tree: &Tree, record: u64| tree.read(Inode(1), record * 4096, 4096).unwrap();
    let until_gap = |trees: &[Tree]| {
        let whole = (0..40)
            .take_while(|&it| read(&trees[0], it) == read(&recording.ends()[0], it))
            .count() as u64;
        (vec![Look::Bytes(0, Inode(1), 0..(whole + 1) * 4096)], whole)
    };
    let (shown, recoveries, reach) = explore(&recording, 200, until_gap).unwrap();
    assert_eq!(
        (shown.len(), reach.is_all, reach.states),
        (41, true, Some((1 << 40) + 1)),
        "{recoveries}"
    );
}

#[test]
fn a_recovery_that_does_not_repeat_itself_gives_no_proof() {
    let mut rng = Seed(1).rng("reads");
    let at_random = |_: &[Tree]| {
        let start = rng.random_range(0..40) * 4096;
        (vec![Look::Bytes(0, Inode(1), start..start + 1)], 0)
    };
    let reach = explore(&unsynced_log(40), 100_000, at_random).unwrap().2;
    assert!(reach.is_unrepeatable && !reach.is_all);
}

#[test]
fn a_file_that_is_too_large_to_take_apart_spoils_the_proof_only_if_it_is_read() {
    let mut program = Program::with_files(&["big", "small"], 10);
    let recording = program.write("big", 0..9 << 20).write("small", 0..10).recording();
    for (inode, is_all) in [(Inode(2), true), (Inode(1), false)] {
        let looks = |_: &[Tree]| (vec![Look::Bytes(0, inode, 0..10)], 0);
        assert_eq!(explore(&recording, 1000, looks).unwrap().2.is_all, is_all);
    }
}
