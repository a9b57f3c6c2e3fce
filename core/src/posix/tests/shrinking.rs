//! The shrinker, against a checker that objects to a few features of the files.

use super::program::Program;
use rand::RngExt;
use rand::seq::IteratorRandom;

use super::oracle::Listing;
use super::random::trials;
use super::{listings, plan};
use crate::Position;
use crate::posix::shrink;
use crate::{CrashState, ShrinkLimits, UnflushedPolicy};

const LIMITS: ShrinkLimits = ShrinkLimits { may_move_cut: true, treatments: &UnflushedPolicy::ALL };

#[test]
fn a_shrunk_state_is_legal_and_needs_each_of_its_losses() {
    let mut with_losses = 0;
    for (seed, program, mut rng) in trials(5000..5300) {
        let recording = program.recording();
        let harmed =
            plan(&recording, 20, &mut rng).into_iter().filter(|it| !it.lost_calls().is_empty());
        let Some(start) = harmed.choose(&mut rng) else { continue };
        let bad = listings(&recording, &start);
        let paths = Vec::from_iter(bad.iter().flat_map(Listing::keys).filter(|_| rng.random()));
        let shows = |state: &CrashState| {
            let mut volumes = listings(&recording, state).into_iter().zip(&bad);
            volumes.all(|(found, bad)| paths.iter().all(|&path| found.get(path) == bad.get(path)))
        };
        let limits = ShrinkLimits { may_move_cut: rng.random(), ..LIMITS };
        let shrunk = shrink::shrink(&recording, limits, start.clone(), &mut |state| {
            program.assert_allows(&recording, state, seed);
            assert!(limits.may_move_cut || state.cut == start.cut, "seed {seed}");
            Some(shows(state))
        });
        assert!(shows(&shrunk) && shrunk.cut <= start.cut, "seed {seed}");

        let roots = recording.root_losses(&shrunk);
        for at in roots.keys() {
            let mut fewer = roots.clone();
            fewer.remove(at);
            let simpler = recording.risks(shrunk.cut).losing(&fewer);
            assert!(!shows(&simpler), "seed {seed}: {shrunk:?} does not need {at:?}");
        }
        let earlier = recording.telling_cuts(shrunk.cut).pop();
        if let Some(cut) =
            earlier.filter(|cut| limits.may_move_cut && roots.keys().all(|at| at < cut))
        {
            let simpler = recording.risks(cut).losing(&roots);
            assert!(!shows(&simpler), "seed {seed}: {shrunk:?} could end at {cut:?}");
        }
        with_losses += usize::from(!roots.is_empty());
    }
    assert!(with_losses >= 50, "{with_losses}");
}

#[test]
fn a_search_that_runs_out_of_time_returns_a_state_that_showed_the_violation() {
    for (seed, program, mut rng) in trials(6000..6060) {
        let recording = program.recording();
        let mut shown = vec![recording.risks(program.end()).losing_all(|_| true)];
        let mut answers = [false, true, false].into_iter().take(rng.random_range(0..=3));
        let shrunk = shrink::shrink(&recording, LIMITS, shown[0].clone(), &mut |state| {
            answers.next().inspect(|&shows| shown.extend(shows.then(|| state.clone())))
        });
        // An earlier cut counts only once a kill there has been seen to pass.
        let is_open = answers.len() == 0 && shown.last().unwrap().cut < shown[0].cut;
        assert!(shown.last() == Some(&shrunk) || is_open && shown[0] == shrunk, "seed {seed}");
    }
}

#[test]
fn a_long_gap_is_not_shrunk_into_one_of_an_earlier_operation() {
    let mut program = Program::with_files(&["a"], 4);
    for _ in 0..2 {
        (0..100).for_each(|_| _ = program.write("a", 0..4));
        program.ack();
    }
    let start = CrashState::of_calls(Position(200), Default::default());
    let fails = |cut: Position| !matches!(cut.0, 0 | 100 | 101);
    let shrunk =
        shrink::shrink(&program.recording(), LIMITS, start, &mut |state| Some(fails(state.cut)));
    assert_eq!(shrunk.cut, Position(102));
}
