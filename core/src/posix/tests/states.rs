//! Which states pass the check, and what files they give.

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::oracle::Keeping;
use super::random::trials;
use super::{listings, plan};
use crate::posix::build;
use crate::{CrashState, Loss, LostCalls, Position};

fn random_loss(rng: &mut ChaCha8Rng) -> Loss {
    let first = rng.random_range(0..26);
    let bytes = first * 512..(first + rng.random_range(0..12)) * 512;
    let size = rng.random_bool(0.4).then(|| rng.random_range(0..14_000));
    if rng.random_bool(0.4) { Loss::Whole } else { Loss::Part { bytes: Vec::from([bytes]), size } }
}

#[test]
fn keeping_all_gives_the_files_as_the_program_saw_them() {
    for (seed, program, _) in trials(0..150) {
        let recording = program.recording();
        for cut in (0..=program.end().0).map(Position) {
            let keeping = Keeping { names: true, data: true };
            let expected = Vec::from_iter(program.oracles(cut).map(|it| it.listing(keeping)));
            let found = listings(&recording, &CrashState::of_calls(cut, LostCalls::new()));
            assert!(found == expected, "seed {seed}: {cut:?}");
        }
    }
}

/// A plan draws only some kinds of states, and a shrinker may reach any.
#[test]
fn any_losses_with_those_that_follow_from_them_are_legal() {
    for (seed, program, mut rng) in trials(10_000..12_000) {
        let recording = program.recording();
        let risks = recording.risks(program.end());
        for _ in 0..8 {
            let state = risks.choose(|_| rng.random_bool(0.3).then(|| random_loss(&mut rng)));
            program.assert_allows(&recording, &state, seed);
        }
    }
}

/// A stored state may have been edited, so `check` has to stand on its own.
#[test]
fn whatever_passes_the_check_is_legal() {
    let (mut passed, mut refused) = (0, 0);
    for (seed, program, mut rng) in trials(1000..1150) {
        let recording = program.recording();
        for state in plan(&recording, 20, &mut rng) {
            let (mut cut, mut lost) = (state.cut, state.lost_calls().clone());
            let at = Position(rng.random_range(0..=program.end().0));
            match rng.random_range(0..4) {
                0 => cut = at,
                1 => _ = lost.pop_last(),
                _ => _ = lost.insert(at, random_loss(&mut rng)),
            }
            let state = CrashState::of_calls(cut, lost);
            if recording.check(&state).is_ok() {
                program.assert_allows(&recording, &state, seed);
                passed += 1;
            } else {
                assert!(build::trees(&recording, &state).is_err());
                refused += 1;
            }
        }
    }
    assert!(passed >= 300 && refused >= 300, "{passed} passed, {refused} were refused");
}
