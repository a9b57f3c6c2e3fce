//! Leaving out the files that no call touches.

use super::oracle::Listing;
use super::program::Program;
use super::random::trials;
use super::{listing, listings, plan};
use crate::posix::CallRecording;

fn paths_at_start(recording: &CallRecording) -> Vec<String> {
    listing(&recording.bases()[0]).into_keys().collect()
}

fn program() -> Program {
    Program::with_files(&["d/", "d/a", "d/b", "e/", "e/f/", "e/f/a", "g", "h"], 5)
}

#[test]
fn what_is_touched_stays_with_the_folders_above_it() {
    let recording = program().write("d/a", 0..1).rename("g", "h").recording();
    assert_eq!(paths_at_start(&recording.without_untouched(None)), ["d", "d/a", "g", "h"]);
}

#[test]
fn all_in_a_folder_that_moves_stays() {
    let recording = program().rename("e", "i").recording();
    assert_eq!(paths_at_start(&recording.without_untouched(None)), ["e", "e/f", "e/f/a"]);
}

#[test]
fn what_another_recording_touches_stays_too() {
    let (one, other) = (program().unlink("g").recording(), program().unlink("d/b").recording());
    assert_eq!(paths_at_start(&one.without_untouched(Some(&other))), ["d", "d/b", "g"]);
}

#[test]
fn every_state_lacks_the_same_files_and_no_others() {
    let mut with_fewer = 0;
    for (seed, program, mut rng) in trials(7000..7100) {
        let recording = program.recording();
        let smaller = recording.without_untouched(None);
        let mut left_out = listing(&recording.bases()[0]);
        let kept = listing(&smaller.bases()[0]);
        left_out.retain(|path, _| !kept.contains_key(path));
        for state in plan(&recording, 20, &mut rng) {
            let mut found: Listing = listings(&smaller, &state).remove(0);
            assert!(found.keys().all(|path| !left_out.contains_key(path)), "seed {seed}");
            found.extend(left_out.clone());
            assert!(found == listings(&recording, &state)[0], "seed {seed}: {state:?}");
        }
        with_fewer += usize::from(!left_out.is_empty());
    }
    assert!(with_fewer >= 20, "{with_fewer}");
}
