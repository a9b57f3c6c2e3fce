//! Each rule of advice, on a program that has its flaw.

use super::causes::{SEARCH, bytes, causes_by};
use super::oracle::Listing;
use super::program::Program;
use crate::posix::states_like;
use crate::{CauseKind, CrashState, Loss, Position};

/// The kind and the text of the one cause.
#[track_caller]
fn told(program: &Program, breaks: &dyn Fn(&Listing, u64) -> bool) -> (CauseKind, String) {
    let found = causes_by(program, breaks, SEARCH);
    let texts = Vec::from_iter(found.iter().map(|it| &it.diagnosis.text));
    assert_eq!(found.len(), 1, "{texts:#?}");
    (found[0].diagnosis.cause.kind, texts[0].clone())
}

fn replace(program: &mut Program, name: &str, size: u64) {
    program.create("t").write("t", 0..size).fsync("t").rename("t", name).fsync("");
}

fn size(files: &Listing, path: &str) -> usize {
    bytes(files, path).map_or(0, Vec::len)
}

#[test]
fn a_pointer_that_comes_before_its_data_is_in_the_wrong_order() {
    let mut program = Program::with_files(&["head"], 4);
    replace(&mut program, "head", 5);
    replace(&mut program, "blob", 9);
    let (_, text) =
        told(&program, &|files, _| size(files, "head") == 5 && size(files, "blob") == 0);
    assert!(text.contains("wrong order: call 4 needs call 9"), "{text}");
}

#[test]
fn two_files_that_need_each_other_are_two_commits() {
    let mut program = Program::with_files(&["a", "b"], 4);
    replace(&mut program, "a", 5);
    replace(&mut program, "b", 5);
    let (_, text) = told(&program, &|files, _| size(files, "a") != size(files, "b"));
    assert!(text.contains("committed in two steps, call 4 and call 9"), "{text}");
}

#[test]
fn a_file_that_is_removed_before_its_successor_comes_leaves_no_name() {
    let mut program = Program::with_files(&["a"], 4);
    replace(program.unlink("a").fsync(""), "a", 5);
    let (_, text) = told(&program, &|files, _| size(files, "a") == 0);
    assert!(text.contains("There is no a from call 1 until call 6"), "{text}");
}

#[test]
fn a_lock_that_stays_is_for_recovery_to_remove() {
    let mut program = Program::with_files(&["a"], 4);
    replace(program.create("lock"), "a", 5);
    program.unlink("lock").fsync("");
    let (_, text) = told(&program, &|files, _| files.contains_key("lock"));
    assert!(text.contains("have recovery pass over it or remove it"), "{text}");
}

#[test]
fn a_plan_that_cannot_be_carried_out_twice_is_for_recovery_to_mend() {
    let mut program = Program::with_files(&["a", "b"], 4);
    replace(&mut program, "plan", 1);
    replace(&mut program, "a", 5);
    replace(&mut program, "b", 5);
    program.unlink("plan").fsync("");
    let (_, text) = told(&program, &|files, _| {
        size(files, "a") != size(files, "b") || size(files, "plan") > 0 && size(files, "a") == 5
    });
    assert!(text.contains("pass over the steps that are done"), "{text}");
}

#[test]
fn a_gap_that_no_rule_fits_gets_no_advice() {
    let mut program = Program::with_files(&["a"], 4);
    program.truncate("a", 2).fsync("a");
    let (_, text) = told(&program, &|files, _| size(files, "a") == 2);
    assert!(text.contains("truncate") && !text.contains("Fix"), "{text}");
}

#[test]
fn a_sync_is_too_late_only_if_it_is_the_writes_own() {
    let log = |is_synced: fn(u64) -> (bool, bool)| {
        let mut program = Program::with_files(&["a"], 0);
        program.rules[0].ordered_appends = true;
        for n in 0..8 {
            let (before, after) = is_synced(n);
            program.write("a", 4 * n..4 * n + 4);
            before.then(|| program.fsync("a"));
            program.ack();
            after.then(|| program.fsync("a"));
        }
        told(&program, &|files, acks| (size(files, "a") as u64) < 4 * acks)
    };
    let (kind, text) = log(|_| (false, true));
    assert!(kind == CauseKind::AckedEarly && text.contains("The sync is there"), "{text}");
    assert_eq!(log(|n| (n != 3, false)).0, CauseKind::NotSynced);
    assert_eq!(log(|n| (false, n == 7)).0, CauseKind::NotSynced);
}

#[test]
fn the_sync_of_the_next_temporary_file_is_no_late_sync_of_a_folder() {
    let mut program = Program::with_files(&["a"], 0);
    program.rules[0].fsync_saves_name = true;
    for n in 1..8 {
        program.create("t").write("t", 0..n).fsync("t").rename("t", "a").ack();
    }
    let (kind, text) = told(&program, &|files, acks| (size(files, "a") as u64) < acks);
    assert!(kind == CauseKind::NameNotSynced && text.contains("fsync the folder"), "{text}");
}

#[test]
fn the_folder_sync_of_the_next_put_is_no_late_sync_of_a_delete() {
    let names = ["k1", "k2", "k3", "k4"];
    let mut program = Program::with_files(&names, 4);
    for name in names {
        replace(program.unlink(name).ack(), "other", 4);
        program.ack();
    }
    let (kind, text) = told(&program, &|files, acks| {
        names.iter().take(acks.div_ceil(2) as usize).any(|it| files.contains_key(*it))
    });
    assert!(kind == CauseKind::NameNotSynced && text.contains("fsync the folder"), "{text}");
}

#[test]
fn a_log_that_syncs_before_each_write_is_told_to_flush() {
    let mut program = Program::with_files(&["a"], 0);
    program.rules[0].ordered_appends = true;
    for n in 0..8 {
        program.fsync("a").write("a", 4 * n..4 * n + 4).ack();
    }
    let (kind, text) = told(&program, &|files, acks| (size(files, "a") as u64) < 4 * acks);
    assert!(kind == CauseKind::NotSynced && text.contains("flush the program's own"), "{text}");
}

#[test]
fn the_sync_of_an_opening_is_not_that_of_the_first_write() {
    let mut program = Program::with_files(&["a"], 0);
    program.rules[0].ordered_appends = true;
    program.write("a", 0..4).fsync("a").ack().ack().ack().write("a", 4..16).fsync("a");
    let (_, text) = told(&program, &|files, acks| acks > 0 && size(files, "a") < 16);
    assert!(text.contains("and sync it, before the ack"), "{text}");
}

#[test]
fn a_failing_state_is_found_again_though_the_calls_have_moved() {
    let save = |noise: bool| {
        let mut program = Program::with_files(&["a", "log"], 4);
        noise.then(|| program.write("log", 4..8).fsync("log"));
        program.create("t").write("t", 0..4).rename("t", "a");
        program.recording()
    };
    let lose =
        |at: usize| CrashState::of_calls(Position(at + 2), [(Position(at), Loss::Whole)].into());
    assert_eq!(states_like(&save(true), &save(false), &lose(1)), [lose(3)]);
}
