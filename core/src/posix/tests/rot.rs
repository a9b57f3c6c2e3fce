//! The states of bit rot: each differs from the sound one in just the block that it names.

use std::collections::BTreeSet;

use super::listing;
use super::program::Program;
use crate::{
    BlockHome, CrashState, FileBlock, Harm, Inode, Position, Recording, Rot, RotKind, RotPlan,
    RotTargets, Seed, Volumes,
};

/// `log` is written and rewritten, `old` is left alone, and the last block of `log` is a hole.
fn program() -> Program {
    let mut program = Program::with_files(&["old"], 5000);
    program.create("log").write("log", 0..8192).write("log", 100..200).truncate("log", 12_288);
    program.fsync("log");
    program
}

fn block(program: &Program, path: &str, offset: u64) -> FileBlock {
    FileBlock { volume: 0, path: path.into(), offset, home: BlockHome::File(program.inode(path)) }
}

fn plan(program: &Program, kinds: &[RotKind]) -> RotPlan {
    let targets = ["log", "old"].map(|path| RotTargets {
        blocks: [0, 4096, 8192].map(|offset| block(program, path, offset)).into(),
        kinds: kinds.into(),
    });
    RotPlan::new(&Recording::Posix(program.recording()), targets.into(), Seed(1).rng("")).unwrap()
}

fn bytes(recording: &Recording, state: &CrashState, path: &str) -> Vec<u8> {
    let Volumes::Trees(trees) = recording.volumes_in(state).unwrap() else { panic!() };
    listing(&trees[0])[path].1.clone().unwrap()
}

#[test]
fn each_state_damages_its_block_and_nothing_else() {
    let program = program();
    let recording = Recording::Posix(program.recording());
    let sound = recording.last_state();
    let (mut harms, mut in_log) = (BTreeSet::new(), 0);
    for state in plan(&program, &RotKind::ALL).take(100).map(Result::unwrap) {
        let rot = state.rot.as_ref().unwrap();
        for path in ["log", "old"] {
            let (before, after) =
                (bytes(&recording, &sound, path), bytes(&recording, &state, path));
            assert_eq!(before.len(), after.len());
            let differing = (0..before.len()).filter(|&at| before[at] != after[at]);
            let blocks = BTreeSet::from_iter(differing.map(|at| at as u64 / 4096 * 4096));
            let is_hit = path == rot.block.path && rot.harm != Harm::ReadError;
            assert_eq!(blocks, BTreeSet::from_iter(is_hit.then_some(rot.block.offset)), "{rot}");
            if is_hit && matches!(rot.harm, Harm::Flip { .. }) {
                assert_eq!(
                    before.iter().zip(&after).map(|(a, b)| (a ^ b).count_ones()).sum::<u32>(),
                    1
                );
            }
        }
        assert!(rot.block.offset < 8192, "{rot}");
        harms.insert(format!("{:.4}", format!("{:?}", rot.harm)));
        in_log += usize::from(rot.block.path == "log");
    }
    assert_eq!(harms.len(), RotKind::ALL.len(), "{harms:?}");
    assert!((60..100).contains(&in_log), "{in_log}");
}

#[test]
fn a_plan_ends_when_it_has_nothing_new() {
    assert_eq!(plan(&program(), &[RotKind::Zero, RotKind::ReadError]).count(), 8);
}

#[test]
fn damage_that_the_volumes_cannot_have_is_refused() {
    let program = program();
    let (recording, sound) = (Recording::Posix(program.recording()), block(&program, "old", 4096));
    let check = |block, harm| {
        let rot = Some(Rot { block, harm }.into());
        recording.check(&recording.last_state().with_rot(rot))
    };
    assert!(check(sound.clone(), Harm::Zero).is_ok());
    assert!(check(sound.clone(), Harm::Flip { bit: 904 * 8 }).is_err());
    assert!(check(sound.clone(), Harm::Stale { cut: Position(99) }).is_err());
    assert!(check(FileBlock { volume: 1, ..sound.clone() }, Harm::Zero).is_err());
    assert!(check(FileBlock { offset: u64::MAX, ..sound.clone() }, Harm::Zero).is_err());
    for inode in [Inode::ROOT, Inode(99)] {
        assert!(
            check(FileBlock { home: BlockHome::File(inode), ..sound.clone() }, Harm::Zero).is_err()
        );
    }
}
