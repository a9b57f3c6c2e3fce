//! Whatever the rules allow, some state leaves.

use rand::seq::IteratorRandom;

use super::listing;
use super::program::Program;
use super::random::trials;
use crate::posix::{Tree, VolumeRules, find_state};
use crate::{Action, Event, SyncScope};

fn without_extra_rules(program: &mut Program) {
    for rules in &mut program.rules {
        *rules = VolumeRules { sector_bytes: rules.sector_bytes, ..VolumeRules::default() };
    }
}

#[test]
fn each_mix_of_versions_that_the_rules_allow_is_left_by_a_state_and_no_other() {
    let (mut allowed, mut refused) = (0, 0);
    for (seed, mut program, mut rng) in trials(20_000..21_500).filter(|it| it.0 % 3 != 1) {
        without_extra_rules(&mut program);
        let (recording, oracle) =
            (program.recording(), program.oracles(program.end()).next().unwrap());
        // The rules leave open how much of a size the sync of a range saves.
        let mut calls = program.events.iter().filter_map(Event::as_call);
        let has_last_size =
            calls.any(|it| matches!(it.action, Action::Sync { scope: SyncScope::Bytes(_), .. }));
        let written = oracle.calls.iter().filter(|it| it.1.action.changes_data());
        let Some(inode) = written.map(|it| it.1.inode).choose(&mut rng) else { continue };
        // The oracle knows only that such a truncation may be undone in its last block, and not when.
        let is_loose = oracle.has_hole_after_synced_truncation(inode);
        for _ in 0..6 {
            let bytes = oracle.mix_bytes(inode, has_last_size, &mut rng);
            let wanted = |_: &[Tree]| Some([((0, inode), &bytes[..])].into());
            let is_reached = find_state(&recording, program.end(), wanted).unwrap().is_some();
            let size = bytes.len();
            let is_allowed = oracle.allows_bytes(inode, &bytes);
            assert!(
                is_reached == is_allowed || is_allowed && is_loose,
                "seed {seed}: {size} bytes of {inode:?} after {oracle}"
            );
            *if is_reached { &mut allowed } else { &mut refused } += 1;
        }
    }
    assert!(allowed >= 1500 && refused >= 500, "{allowed} were allowed, {refused} refused");
}

#[test]
fn each_set_of_names_that_the_rules_allow_is_left_by_a_state() {
    let mut tried = 0;
    for (seed, mut program, mut rng) in trials(22_000..23_000).filter(|it| it.0 % 3 != 2) {
        without_extra_rules(&mut program);
        let (recording, oracle) =
            (program.recording(), program.oracles(program.end()).next().unwrap());
        // The model keeps moves of folders in order, and counts one that replaces a folder as its removal.
        let moves_folder = oracle.calls.iter().any(|(_, call)| match call.action {
            Action::Rename { swapped, .. } => {
                swapped.iter().chain([&call.inode]).any(|&it| !oracle.is_file(it))
            }
            _ => false,
        });
        for names in oracle.possible_names().filter(|_| !moves_folder).sample(&mut rng, 4) {
            let wanted = |trees: &[Tree]| {
                let paths = listing(&trees[0]).into_iter().map(|(path, it)| (path, it.0));
                paths.eq(names.paths()).then(Default::default)
            };
            let state = find_state(&recording, program.end(), wanted).unwrap();
            assert!(state.is_some(), "seed {seed}: {:?} after {oracle}", names.paths());
            tried += 1;
        }
    }
    assert!(tried >= 500, "{tried}");
}
