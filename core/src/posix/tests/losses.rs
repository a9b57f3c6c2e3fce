//! Written-out programs, and what a crash at their end may lose.

use super::listings;
use super::program::Program;
use crate::{Action, CrashState, FailedCall, Inode, Loss, LostCalls, Position, SyncScope};

fn at_risk(program: &Program) -> Vec<usize> {
    program.recording().at_risk(program.end()).into_iter().map(|at| at.0).collect()
}

fn losing(program: &Program, lost: &[usize]) -> CrashState {
    CrashState::of_calls(
        program.end(),
        lost.iter().map(|&at| (Position(at), Loss::Whole)).collect(),
    )
}

/// Checks the state that loses these calls and no others, against the oracle too.
fn check(program: &Program, lost: &[usize]) -> Result<(), String> {
    let (recording, state) = (program.recording(), losing(program, lost));
    recording.check(&state).map_err(|error| error.to_string())?;
    program.assert_allows(&recording, &state, 0);
    Ok(())
}

fn durable(at: usize) -> Result<(), String> {
    Err(format!("it loses event {at}, which was not at risk"))
}

fn out_of_order(at: usize) -> Result<(), String> {
    Err(format!("what it keeps of event {at} does not fit what it loses"))
}

fn sync(scope: SyncScope, events_meanwhile: usize) -> Action {
    Action::Sync { scope, events_meanwhile }
}

#[test]
fn the_sync_of_a_file_saves_its_bytes_and_only_on_request_its_name() {
    let mut program = Program::with_files(&["b"], 5);
    program.create("a").write("a", 0..5).write("b", 0..5).fsync("a");
    assert_eq!(at_risk(&program), [0, 2]);
    assert_eq!(check(&program, &[1]), durable(1));
    program.rules[0].fsync_saves_name = true;
    assert_eq!(at_risk(&program), [2]);
    assert_eq!(at_risk(program.act(Inode::ROOT, sync(SyncScope::Volume, 0))), [0; 0]);
}

#[test]
fn a_sync_saves_nothing_that_came_after_it_began_or_lies_outside_its_range() {
    let mut program = Program::with_files(&["a"], 9000);
    let file = program.inode("a");
    program.write("a", 0..5).write("a", 5000..5005).act(file, sync(SyncScope::Inode, 1));
    assert_eq!(at_risk(&program), [1]);
    program.write("a", 8192..8200).act(file, sync(SyncScope::Bytes(8192..8200), 0));
    assert_eq!(at_risk(&program), [1]);
}

#[test]
fn a_sync_of_a_range_saves_only_that_part_of_a_longer_write() {
    let mut program = Program::with_files(&["a"], 0);
    let file = program.inode("a");
    program.write("a", 0..12_288).act(file, sync(SyncScope::Bytes(4096..4100), 0));
    let recording = program.recording();
    let worst = recording.risks(Position(2)).losing_all(|_| true);
    assert_eq!(worst.lost_calls()[&Position(0)].bytes(), [0..4096, 4608..12_288]);
    assert_eq!(listings(&recording, &worst)[0]["a"].1.as_ref().unwrap().len(), 8192);
    program.act(file, sync(SyncScope::Bytes(0..8192), 0));
    assert_eq!(at_risk(&program), [0]);
    assert_eq!(at_risk(program.act(file, sync(SyncScope::Bytes(8192..12_288), 0))), [0; 0]);
}

/// The bytes of the file `a` after a crash at the end in which the first call has this loss.
fn bytes_left(program: &Program, loss: Loss) -> Vec<u8> {
    let recording = program.recording();
    let state = recording.losing(program.end(), &[(Position(0), loss)].into());
    program.assert_allows(&recording, &state, 0);
    listings(&recording, &state)[0]["a"].1.clone().unwrap()
}

fn zeroes_in(bytes: &[u8]) -> (usize, usize) {
    (bytes.iter().filter(|&&it| it == 0).count(), bytes.len())
}

#[test]
fn a_write_tears_at_a_sector_and_a_lost_tail_can_read_as_zeroes() {
    let mut program = Program::with_files(&["a"], 100);
    program.write("a", 100..2000);
    let second_sector = || Loss::of_bytes(std::iter::once(512..1024));
    let tail = || Loss::Part { bytes: Loss::Whole.bytes(), size: Some(2000) };
    assert_eq!(zeroes_in(&bytes_left(&program, second_sector())), (512, 2000));
    assert_eq!(zeroes_in(&bytes_left(&program, tail())), (1900, 2000));
    program.rules[0].sector_bytes = 4096;
    assert_eq!(zeroes_in(&bytes_left(&program, second_sector())), (0, 100));
    program.rules[0].ordered_appends = true;
    assert_eq!(zeroes_in(&bytes_left(&program, tail())), (0, 100));
}

#[test]
fn a_truncation_can_zero_its_last_block_and_leave_the_size() {
    let mut program = Program::with_files(&["a"], 9000);
    program.truncate("a", 4000);
    let size_only = Loss::Part { bytes: Vec::new(), size: Some(9000) };
    assert_eq!(zeroes_in(&bytes_left(&program, size_only)), (96, 9000));
}

#[test]
fn what_a_synced_truncation_cut_off_can_come_back_when_the_file_grows_by_a_hole() {
    let left = |then: fn(&mut Program) -> &mut Program| {
        let mut program = Program::with_files(&["a"], 5000);
        then(program.truncate("a", 700).fsync("a"));
        let recording = program.recording();
        let state = recording.losing(program.end(), losing(&program, &[0]).lost_calls());
        program.assert_allows(&recording, &state, 0);
        let bytes = listings(&recording, &state)[0]["a"].1.clone().unwrap();
        (bytes.len(), bytes[700..].iter().filter(|&&it| it != 0).count())
    };
    assert_eq!(left(|it| it), (700, 0));
    assert_eq!(left(|it| it.truncate("a", 8192)), (8192, 4096 - 700));
    assert_eq!(left(|it| it.truncate("a", 8192).fsync("a")), (8192, 0));
    assert_eq!(left(|it| it.write("a", 700..800)), (800, 100));
    assert_eq!(left(|it| it.write("a", 700..800).fsync("a").truncate("a", 8192)), (8192, 100));
}

#[test]
fn a_synced_write_can_be_cut_off_in_a_block_that_an_unsynced_one_has_jumped_over() {
    let mut program = Program::with_files(&["a"], 100);
    let file = program.inode("a");
    program
        .write("a", 9000..9100)
        .write("a", 700..800)
        .act(file, sync(SyncScope::Bytes(700..800), 0));
    assert_eq!(bytes_left(&program, Loss::Whole).len(), 100);
}

#[test]
fn a_synced_write_saves_no_size_beyond_its_own_block() {
    let mut program = Program::with_files(&["a"], 4096);
    let file = program.inode("a");
    program.write("a", 4096..9000).write("a", 0..4).act(file, sync(SyncScope::Bytes(0..4), 0));
    assert_eq!(bytes_left(&program, Loss::Whole).len(), 4096);
}

#[test]
fn only_fsync_saves_a_mode_and_modes_keep_their_order() {
    let mut program = Program::with_files(&["a"], 5);
    let (file, chmod) =
        (program.inode("a"), |mode| Action::SetAttributes { mode, modified_nanos: 0 });
    program.act(file, chmod(0o600)).act(file, chmod(0o400)).write("a", 0..5);
    assert_eq!(at_risk(program.act(file, sync(SyncScope::Data, 0))), [0, 1]);
    assert_eq!((check(&program, &[1]), check(&program, &[0])), (Ok(()), out_of_order(1)));
    assert_eq!(at_risk(program.fsync("a")), [0; 0]);
}

#[test]
fn a_move_needs_a_sync_of_the_old_folder_and_one_of_the_new_saves_only_the_new_name() {
    for (synced, left) in
        [("d", &["e/a"][..]), ("e", &["d/a", "e/a"]), ("", &["d/a"]), ("e/a", &["d/a"])]
    {
        let mut program = Program::with_files(&["d/", "e/", "d/a"], 5);
        let recording = program.rename("d/a", "e/a").fsync(synced).recording();
        let worst = recording.risks(program.end()).losing_all(|_| true);
        program.assert_allows(&recording, &worst, 0);
        let paths = listings(&recording, &worst).remove(0).into_keys();
        assert_eq!(Vec::from_iter(paths.filter(|it| it.ends_with('a'))), left, "{synced}");
    }
}

#[test]
fn a_write_can_stop_at_the_size_that_a_later_fallocate_asks_for() {
    let mut program = Program::with_files(&["a"], 0);
    let file = program.inode("a");
    program.write("a", 0..9000).act(file, Action::Reserve { size: 5000 });
    let recording = program.recording();
    for (wanted, size) in [(5000, 5000), (5001, 4096)] {
        let loss = Loss::Part { bytes: Vec::new(), size: Some(wanted) };
        let state = recording.losing(program.end(), &[(Position(0), loss)].into());
        assert_eq!(listings(&recording, &state)[0]["a"].1.as_ref().unwrap().len(), size);
    }
}

#[test]
fn after_a_failed_sync_only_what_is_written_again_is_saved() {
    let mut program = Program::with_files(&["a"], 9000);
    program.write("a", 0..5).write("a", 5000..5005).fail("a", FailedCall::Flush).fsync("a");
    assert_eq!(at_risk(&program), [0, 1]);
    assert_eq!(at_risk(program.write("a", 0..5).fsync("a")), [1]);
}

#[test]
fn changes_of_one_name_and_versions_of_one_block_keep_their_order() {
    let mut program = Program::with_files(&["a"], 5);
    program.rename("a", "b").create("a").write("b", 0..2).write("b", 3..4);
    assert_eq!(check(&program, &[0]), out_of_order(1));
    assert_eq!(check(&program, &[2]), out_of_order(3));
    assert_eq!(check(&program, &[1, 3]), Ok(()));
}

#[test]
fn a_removed_folder_takes_nothing_along_that_was_moved_out_of_it() {
    let mut program = Program::with_files(&["d/", "e/", "d/a"], 5);
    program.rename("d/a", "e/a").unlink("d");
    assert_eq!(check(&program, &[0]), out_of_order(1));
    assert_eq!(at_risk(program.fsync("")), [0; 0]);
}

#[test]
fn growing_after_a_lost_truncation_leaves_the_old_bytes() {
    let mut program = Program::with_files(&["a"], 4000);
    program.truncate("a", 10).truncate("a", 20).truncate("a", 4000);
    assert_eq!(check(&program, &[0]), Ok(()));
}

#[test]
fn ordered_appends_leave_no_gap() {
    let mut program = Program::with_files(&[], 0);
    program.create("a").write("a", 0..4096).write("a", 4096..5000).truncate("a", 9000);
    assert_eq!(check(&program, &[1]), Ok(()));
    program.rules[0].ordered_appends = true;
    assert_eq!(check(&program, &[1]), out_of_order(2));
    assert_eq!(check(&program, &[1, 2]), out_of_order(3));
    program.act(program.inode("a"), sync(SyncScope::Bytes(4096..5000), 0));
    assert_eq!(at_risk(&program), [0]);
}

#[test]
fn the_oracle_refuses_what_no_filesystem_could_hold() {
    let mut program = Program::with_files(&["a"], 5000);
    program.write("a", 0..9000).rename("a", "b").fsync("b").fsync("");
    let recording = program.recording();
    let files_at =
        |cut| listings(&recording, &CrashState::of_calls(Position(cut), LostCalls::new()));
    let bytes_at = |cut| files_at(cut)[0]["a"].1.clone().unwrap();
    let (old, new) = (bytes_at(0), bytes_at(1));
    let allows = |cut, paths: &[&str], parts: &[&[u8]]| {
        let file = |path: &&str| (path.to_string(), (Inode(1), Some(parts.concat())));
        program.oracles(Position(cut)).all(|it| it.allows(&paths.iter().map(file).collect()))
    };
    assert!(allows(2, &["a"], &[&old[..4096], &new[4096..8192]]));
    assert!(!allows(2, &["a"], &[&old[..100], &new[100..]]), "a torn sector");
    assert!(!allows(2, &["a"], &[&new[..6000]]), "a size that it never had");
    assert!(!allows(2, &["a"], &[&new[..4096]]), "less than its synced size");
    assert!(!allows(2, &["a"], &[&[0; 4096], &new[4096..]]), "zeroes for synced bytes");
    assert!(!allows(2, &["a", "b"], &[&new]) && !allows(2, &[], &[]), "half a rename");
    assert!(!allows(1, &["b"], &[&new]), "a rename from after the cut");
    assert!(!allows(3, &["b"], &[&old]), "a synced write");
    assert!(!allows(4, &["a"], &[&new]), "a synced rename");
}
