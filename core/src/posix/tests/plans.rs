//! What a plan holds.

use std::collections::{BTreeMap, HashMap};

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::oracle::{Keeping, Listing};
use super::program::Program;
use super::random::{self, DATA_STEPS, NAME_STEPS, SYNC_STEPS, trials};
use super::{listings, plan};
use crate::posix::{CallPlan, Tree, VolumeRules, build};
use crate::{Action, CrashState, Event, Loss, PlanRequest, Position, Seed, UnflushedPolicy};

fn acks_before(program: &Program, cut: Position) -> usize {
    program.events[..cut.0].iter().filter(|event| matches!(event, Event::Ack { .. })).count()
}

#[test]
fn planned_states_are_legal_distinct_and_of_the_allowed_treatments() {
    let mut treatments = BTreeMap::<UnflushedPolicy, usize>::new();
    for (seed, program, mut rng) in trials(2000..2300) {
        let (recording, kinds) = (program.recording(), rng.random_range(1..=4));
        let allowed = Vec::from_iter(UnflushedPolicy::ALL.sample(&mut rng, kinds).copied());
        let count = *[5, 30, 100].choose(&mut rng).unwrap();
        let plan = CallPlan::new(&recording, PlanRequest::of_workload(&allowed, count), &mut rng);
        let mut acks_by_files = HashMap::new();
        for (index, state) in plan.enumerate() {
            assert!(index < count, "seed {seed}");
            program.assert_allows(&recording, &state, seed);
            if let Some(treatment) = recording.treatment(&state) {
                assert!(allowed.contains(&treatment), "seed {seed}: {state:?}");
                *treatments.entry(treatment).or_default() += 1;
            }
            let files = Vec::from_iter(
                build::trees(&recording, &state).unwrap().iter().map(Tree::fingerprint),
            );
            let acks = acks_before(&program, state.cut);
            assert!(acks_by_files.insert(files, acks) < Some(acks), "seed {seed}: {state:?}");
        }
    }
    // A planner that never lost anything would pass all of the above.
    assert!(treatments.len() == 4 && treatments.values().all(|&it| it >= 50), "{treatments:?}");
}

/// Whether the model knowingly saves more of this program than the rules demand.
fn meets_a_leniency(program: &Program) -> bool {
    let mut calls = program.events.iter().filter_map(Event::as_call);
    let oracles = Vec::from_iter(program.oracles(program.end()));
    calls.any(|call| match &call.action {
        Action::Rename { from, to, swapped } if from.folder != to.folder => {
            let mut moved = swapped.iter().chain([&call.inode]);
            moved.any(|&inode| !oracles[call.volume].is_file(inode))
        }
        _ => false,
    })
}

fn without_inodes(volumes: Vec<Listing>) -> Vec<BTreeMap<String, Option<Vec<u8>>>> {
    let plain = |listing: Listing| listing.into_iter().map(|(path, it)| (path, it.1)).collect();
    volumes.into_iter().map(plain).collect()
}

#[test]
fn a_short_plan_holds_every_plain_state_and_says_so() {
    let (steps, mut tried) = ([NAME_STEPS, DATA_STEPS, SYNC_STEPS].concat(), 0);
    for seed in 3000..3150 {
        let mut rng = Seed(seed).rng("test");
        let mut program = random::program(&steps, &mut rng);
        program.rules.fill(VolumeRules::default());
        if meets_a_leniency(&program) {
            continue;
        }
        let recording = program.recording();
        let mut plan = plan(&recording, 500, &mut rng);
        let describe = |state: CrashState| {
            (without_inodes(listings(&recording, &state)), acks_before(&program, state.cut))
        };
        let planned = Vec::from_iter(plan.by_ref().map(describe));
        assert!(plan.is_exhaustive(), "seed {seed}");
        for cut in (0..=program.end().0).map(Position) {
            for (names, data) in [(true, true), (false, false), (true, false), (false, true)] {
                let (keeping, acks) = (Keeping { names, data }, acks_before(&program, cut));
                let files =
                    without_inodes(program.oracles(cut).map(|it| it.listing(keeping)).collect());
                let is_planned = planned.iter().any(|it| it.0 == files && it.1 >= acks);
                assert!(is_planned, "seed {seed}: no state is {keeping:?} at {cut:?}");
            }
        }
        tried += 1;
    }
    assert!(tried >= 100, "{tried}");
}

#[test]
fn a_plan_is_not_exhaustive_while_plain_states_are_left() {
    let recording = Program::with_files(&[], 0).create("a").create("b").create("c").recording();
    let is_exhaustive_after = |count, taken| {
        let mut plan = plan(&recording, count, &mut Seed(1).rng("plan"));
        assert_eq!(plan.by_ref().take(taken).count(), taken);
        plan.is_exhaustive()
    };
    assert!(is_exhaustive_after(7, 7));
    assert!(!is_exhaustive_after(7, 6));
    assert!(!is_exhaustive_after(6, 6));
}

#[test]
fn a_plan_is_not_exhaustive_if_it_may_not_lose_calls() {
    let recording = Program::with_files(&[], 0).create("a").create("b").recording();
    let request = PlanRequest::of_workload(&[UnflushedPolicy::Keep], 100);
    let mut plan = CallPlan::new(&recording, request, &mut Seed(1).rng("plan"));
    assert!(plan.by_ref().count() > 0);
    assert!(!plan.is_exhaustive());
}

#[test]
fn a_long_write_is_soon_torn_behind_its_first_block() {
    let bytes = 256 * 4096;
    let recording = Program::with_files(&["db"], bytes).write("db", 0..bytes).recording();
    let parts_first_block =
        |loss: Loss| loss.bytes().iter().any(|it| it.end <= 4096 || (1..=4096).contains(&it.start));
    for seed in 0..20 {
        let states = plan(&recording, 20, &mut Seed(seed).rng("plan"));
        let mut losses = states.flat_map(|state| state.lost_calls().clone().into_values());
        assert!(losses.any(parts_first_block), "seed {seed}");
    }
}

#[test]
fn the_seed_fixes_the_plan() {
    let plans = |planner: u64| -> Vec<Vec<CrashState>> {
        let states = |(_, program, _): (_, Program, _)| {
            plan(&program.recording(), 8, &mut Seed(planner).rng("plan")).collect()
        };
        trials(4000..4030).map(states).collect()
    };
    assert_eq!(plans(1), plans(1));
    assert_ne!(plans(1), plans(2));
}

#[test]
fn a_long_plan_soon_loses_the_data_of_a_file_that_is_synced_only_after_its_rename() {
    let mut program = Program::with_files(&["log"], 0);
    let append = |program: &mut Program, records: std::ops::Range<u64>| {
        records.for_each(|it| _ = program.write("log", it * 9..it * 9 + 9).fsync("log").ack());
    };
    append(&mut program, 0..50);
    program.create("new").write("new", 0..9);
    let write = Position(program.end().0 - 1);
    let cut = program.rename("new", "state").end();
    program.fsync("state").fsync("");
    append(&mut program, 50..100);
    for seed in 0..20 {
        let mut states = plan(&program.recording(), 4, &mut Seed(seed).rng("plan"));
        assert!(
            states.any(|it| it.cut == cut && it.lost_calls().keys().eq([&write])),
            "seed {seed}"
        );
    }
}
