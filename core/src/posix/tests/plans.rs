//! The order of a plan.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::program::Program;
use super::random::trials;
use super::{listings, plan};
use crate::posix::{CallRecording, Tree, build};
use crate::{
    CrashState, Event, Loss, PlanRequest, Position, Recording, Seed, StatePlan, UnflushedPolicy,
};

fn whole_plan(recording: &Arc<CallRecording>, allowed: &[UnflushedPolicy]) -> StatePlan {
    let request = PlanRequest::of_workload(allowed);
    Recording::Posix(recording.clone()).plan(request, &mut Seed(1).rng("plan")).unwrap()
}

fn acks_before(program: &Program, cut: Position) -> usize {
    program.events[..cut.0].iter().filter(|event| matches!(event, Event::Ack { .. })).count()
}

#[test]
fn planned_states_are_legal_of_the_allowed_treatments_and_hardly_repeated() {
    let (mut treatments, mut repeats) = (BTreeMap::<UnflushedPolicy, usize>::new(), 0);
    for (seed, program, mut rng) in trials(2000..2300) {
        let (recording, kinds) = (program.recording(), rng.random_range(1..=4));
        let allowed = Vec::from_iter(UnflushedPolicy::ALL.sample(&mut rng, kinds).copied());
        let mut acks_by_files = HashMap::new();
        for state in whole_plan(&recording, &allowed).take(60).map(Result::unwrap) {
            program.assert_allows(&recording, &state, seed);
            if let Some(treatment) = recording.treatment(&state) {
                assert!(allowed.contains(&treatment), "seed {seed}: {state:?}");
                *treatments.entry(treatment).or_default() += 1;
            }
            let trees = build::trees(&recording, &state).unwrap();
            let (files, acks) = (
                Vec::from_iter(trees.iter().map(Tree::fingerprint)),
                acks_before(&program, state.cut),
            );
            repeats += usize::from(acks_by_files.insert(files, acks) == Some(acks));
        }
    }
    // A planner that never lost anything would pass all of the above.
    assert!(treatments.len() == 4 && treatments.values().all(|&it| it >= 50), "{treatments:?}");
    assert!(repeats * 50 < treatments.values().sum(), "{repeats}");
}

#[test]
fn a_plan_claims_only_what_it_has_given() {
    let recording = Program::with_files(&[], 0).create("a").create("b").create("c").recording();
    let mut plan = whole_plan(&recording, &UnflushedPolicy::ALL);
    let mut sets = Vec::new();
    while let Some(state) = plan.next() {
        sets.push(listings(&recording, &state.unwrap())[0].len());
        assert!(sets.len() == 8 || !plan.reach().is_all);
    }
    sets.sort_unstable();
    assert_eq!(sets, [0, 1, 1, 1, 2, 2, 2, 3]);
    assert_eq!((plan.reach().is_all, plan.reach().states), (true, Some(8)));

    let mut kills = whole_plan(&recording, &[UnflushedPolicy::Keep]);
    assert_eq!(kills.by_ref().count(), 4);
    assert_eq!((kills.reach().is_all, kills.reach().losses), (false, None));
}

#[test]
fn a_bound_is_claimed_once_every_cut_has_lost_each_call() {
    let names = Vec::from_iter(('a'..='l').map(String::from));
    let mut program = Program::with_files(&[], 0);
    names.iter().for_each(|name| _ = program.create(name));
    let recording = program.recording();
    let (mut plan, mut given) = (whole_plan(&recording, &UnflushedPolicy::ALL), Vec::new());
    while plan.reach().losses < Some(1) {
        let state = plan.next().unwrap().unwrap();
        given.push(Vec::from_iter(listings(&recording, &state).remove(0).into_keys()));
    }
    assert!(!plan.reach().is_all && given.len() < 400, "{}", given.len());
    for (made, lost) in (1..=names.len()).flat_map(|made| (0..made).map(move |lost| (made, lost))) {
        assert!(
            given.contains(&[&names[..lost], &names[lost + 1..made]].concat()),
            "{made}, {lost}"
        );
    }
}

#[test]
fn a_long_write_is_soon_torn_behind_its_first_block() {
    let bytes = 256 * 4096;
    let recording = Program::with_files(&["db"], bytes).write("db", 0..bytes).recording();
    let parts_first_block =
        |loss: Loss| loss.bytes().iter().any(|it| it.end <= 4096 || (1..=4096).contains(&it.start));
    for seed in 0..20 {
        let states = plan(&recording, 10, &mut Seed(seed).rng("plan")).into_iter();
        let mut losses = states.flat_map(|state| state.lost_calls().clone().into_values());
        assert!(losses.any(parts_first_block), "seed {seed}");
    }
}

#[test]
fn the_seed_fixes_the_plan() {
    let plans = |planner: u64| -> Vec<Vec<CrashState>> {
        let states = |(_, program, _): (_, Program, _)| {
            plan(&program.recording(), 8, &mut Seed(planner).rng("plan"))
        };
        trials(4000..4030).map(states).collect()
    };
    assert_eq!(plans(1), plans(1));
    assert_ne!(plans(1), plans(2));
}

#[test]
fn one_window_among_hundreds_whose_calls_differ_comes_soon() {
    let mut program = Program::with_files(&["log"], 0);
    let append = |program: &mut Program, records: std::ops::Range<u64>| {
        records.for_each(|it| _ = program.write("log", it * 9..it * 9 + 9).fsync("log").ack());
    };
    append(&mut program, 0..200);
    program.create("new").write("new", 0..9);
    let write = Position(program.end().0 - 1);
    let cut = program.rename("new", "state").end();
    program.fsync("state").fsync("");
    append(&mut program, 200..300);
    let unsynced = program.end();
    program.write("log", 2700..2709).ack();
    append(&mut program, 301..400);
    for seed in 0..20 {
        let states = plan(&program.recording(), 12, &mut Seed(seed).rng("plan"));
        let loses = |call: Position, after: Position| {
            states.iter().any(|it| it.cut >= after && it.lost_calls().keys().eq([&call]))
        };
        assert!(loses(write, cut) && loses(unsynced, Position(unsynced.0 + 2)), "seed {seed}");
    }
}
