//! Programs with one mistake each, and what a user is told of it.

use std::sync::Arc;

use super::oracle::Listing;
use super::program::Program;
use super::{listings, plan};
use crate::posix::{CallRecording, Flaw, Question, Story};
use crate::{
    Action, CauseKind, CrashState, Event, IoKind, LostCalls, Needs, PlanRequest, Position, Seed,
    ShrinkLimits, UnflushedPolicy,
};

const STATES: usize = 100;

struct Diagnosis {
    cause: (CauseKind, Needs),
    text: String,
}

/// Whether a state breaks the promise: the file `a` is new after the ack. Before it, one that
/// existed is old or new.
fn fails(recording: &Arc<CallRecording>, state: &CrashState, question: Question) -> Option<bool> {
    let bytes = |state: &CrashState| {
        let mut files: Listing = listings(recording, state).remove(0);
        files.remove("a").map(|(_, bytes)| bytes)
    };
    let ends = [Position(0), recording.last_cut()];
    let [old, new] = ends.map(|cut| bytes(&CrashState::of_calls(cut, LostCalls::new())));
    let heard = match question {
        Question::SameViolationWithAcksBefore(cut) => cut,
        Question::SameViolation | Question::AnyViolation => state.cut,
    };
    let mut events = recording.events().take(heard.0);
    let is_acked = events.any(|(_, event)| matches!(event, Event::Ack { .. }));
    Some(bytes(state) != new && (is_acked || (old.is_some() && bytes(state) != old)))
}

/// Shrinks the first state that fails, and explains it.
fn diagnose(program: &Program) -> Option<Diagnosis> {
    let (recording, treatments) = (&program.recording(), &UnflushedPolicy::ALL);
    let mut shows = |state: &CrashState| fails(recording, state, Question::SameViolation);
    let mut plan = plan(recording, STATES, &mut Seed(1).rng("plan"));
    let first = plan.find(|state| shows(state) == Some(true))?;
    let state =
        &recording.shrink(ShrinkLimits { may_move_cut: true, treatments }, first, &mut shows);

    let is_due_to_fault =
        recording.calls().any(|(_, call)| matches!(call.action, Action::Fail { .. }));
    let flaw = recording.flaws(state, is_due_to_fault, &mut fails)[0];
    let needs = recording.needs(state, is_due_to_fault, &mut fails);
    let request = PlanRequest::of_workload(treatments, STATES);
    let repair = match flaw {
        Flaw::Unsynced(at) => Some(recording.repair((at, state.clone()), request, &mut fails)),
        _ => None,
    };
    let story = Story { recording, state, roots: &[String::new()], ack: "the ack" };
    let (calls, fix) = (story.calls(flaw), story.fix(flaw, repair.as_ref()));
    Some(Diagnosis { cause: (recording.kind_of(flaw), needs), text: format!("\n{calls}{fix}") })
}

#[track_caller]
fn assert_told(program: &Program, cause: (CauseKind, Needs), text: &str) {
    let found = diagnose(program).expect("no state fails");
    assert!(found.text == text, "{}", found.text);
    assert_eq!(found.cause, cause);
}

fn with_old_file() -> Program {
    Program::with_files(&["a"], 4)
}

#[test]
fn a_careful_replacement_is_safe() {
    let mut program = with_old_file();
    program.create("tmp").write("tmp", 0..9000).fsync("tmp").rename("tmp", "a").fsync("").ack();
    assert!(diagnose(&program).is_none());
}

#[test]
fn a_file_that_is_renamed_before_it_is_synced() {
    assert_told(
        with_old_file().create("tmp").write("tmp", 0..4).rename("tmp", "a"),
        (CauseKind::NotSynced, Needs::PowerCut),
        "
  1  create  tmp
  2  write   tmp, 4 bytes    <- lost: never synced
  3  rename  tmp to a        <- kept
Fix: fsync the new file before call 3. With that, every state is safe.",
    );
}

#[test]
fn a_replacement_that_lacks_both_syncs() {
    assert_told(
        with_old_file().create("tmp").write("tmp", 0..4).rename("tmp", "a").ack(),
        (CauseKind::NameNotSynced, Needs::PowerCut),
        "
  1  create  tmp
  2  write   tmp, 4 bytes
  3  rename  tmp to a        <- lost: its folder was never synced
     the ack
Fix: fsync the folder . after call 3 and before the ack,
     and fsync the new a before call 3.
With that, every state is safe.",
    );
}

#[test]
fn a_file_that_is_overwritten_in_place() {
    assert_told(
        with_old_file().truncate("a", 0).write("a", 0..4).fsync("a"),
        (CauseKind::NotAtomic, Needs::Kill),
        "
  1  truncate  a to 0 bytes    <- the crash comes after this
  2  write     a, 4 bytes      <- not reached
The change is not atomic, so no fsync can help.
Fix: write a new file, fsync it, and rename it into place; or have recovery handle that state.",
    );
}

#[test]
fn a_rename_whose_folder_is_not_synced() {
    assert_told(
        with_old_file().create("tmp").write("tmp", 0..4).fsync("tmp").rename("tmp", "a").ack(),
        (CauseKind::NameNotSynced, Needs::PowerCut),
        "
  2  write   tmp, 4 bytes
  3  fsync   tmp
  4  rename  tmp to a        <- lost: its folder was never synced
     the ack
Fix: fsync the folder . after call 4 and before the ack. With that, every state is safe.",
    );
}

#[test]
fn a_new_file_whose_name_only_linux_saves() {
    let mut program = Program::with_files(&[], 0);
    program.create("a").write("a", 0..4).fsync("a").ack();
    assert_told(
        &program,
        (CauseKind::NameNotSynced, Needs::StrictPosix),
        "
  1  create  a             <- lost: its folder was never synced
  2  write   a, 4 bytes
  3  fsync   a
     the ack
Fix: fsync the folder . after call 1 and before the ack. With that, every state is safe.",
    );
    program.rules[0].fsync_saves_name = true;
    assert!(diagnose(&program).is_none());
}

#[test]
fn a_write_that_can_tear() {
    assert_told(
        Program::with_files(&["a"], 9000).write("a", 0..9000).fsync("a").ack(),
        (CauseKind::NotAtomic, Needs::PowerCut),
        "
  1  write  a, 9000 bytes    <- lost in part
A write of several blocks can survive in part, so no fsync can help.
Fix: write a new file, fsync it, and rename it into place; or have recovery handle that state.",
    );
}

#[test]
fn an_ack_before_the_write() {
    assert_told(
        with_old_file().ack().write("a", 0..4).fsync("a"),
        (CauseKind::NotSynced, Needs::Kill),
        "
     the ack
  1  write  a, 4 bytes    <- not reached
Fix: make call 1, and sync it, before the ack.",
    );
}

#[test]
fn a_failed_sync_that_is_only_tried_again() {
    assert_told(
        with_old_file().write("a", 0..4).fail("a", IoKind::Flush).fsync("a").ack(),
        (CauseKind::ErrorIgnored, Needs::Fault),
        "
  1  write  a, 4 bytes    <- lost
  2  fsync  a             <- failed
  3  fsync  a
     the ack
Fix: when call 2 fails, count the unsynced data as lost. Another fsync does not save it.",
    );
}
