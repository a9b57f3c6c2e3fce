//! Programs with a mistake or two, and what a user is told of each.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::oracle::Listing;
use super::program::Program;
use super::{listings, plan};
use crate::call::{Caller, Inode, SyncScope};
use crate::posix::{ForcedSync, NameChange};
use crate::timeline::Mark;
use crate::{
    Action, CauseKind, CauseSearch, CrashCase, CrashState, Event, FailedCall, FailingCase,
    FoundCause, History, Kind, Needs, Op, OpEnd, OpOutcome, Position, Recording, Seed,
    UnflushedPolicy, Violation,
};

const STATES: usize = 100;

/// Says whether these files break the promise, after this many acks.
type Rule<'a> = &'a dyn Fn(&Listing, u64) -> bool;

pub fn bytes<'a>(files: &'a Listing, path: &str) -> Option<&'a Vec<u8>> {
    files.get(path)?.1.as_ref()
}

pub const SEARCH: CauseSearch<'static> = CauseSearch {
    batch: 3,
    treatments: &UnflushedPolicy::ALL,
    trial_states: STATES,
    is_fault_blamed: false,
    are_names_given: false,
    roots: &[String::new()],
    ack: "the ack",
    other_recording: None,
    complaint: "",
    has_time: &|| true,
};
const AFTER_FAULT: CauseSearch<'static> = CauseSearch { is_fault_blamed: true, ..SEARCH };

pub fn causes_by(program: &Program, breaks: Rule<'_>, search: CauseSearch<'_>) -> Vec<FoundCause> {
    let recording = program.recording();
    let acks = recording.events().filter(|(_, event)| matches!(event, Event::Ack { .. }));
    let op = |(at, _)| {
        let end = Some(OpEnd { at, outcome: OpOutcome::Acked });
        Op {
            client: String::new(),
            writes: Default::default(),
            tried: Position(0),
            end,
            read_at: None,
            saved_at: None,
        }
    };
    let history = Arc::new(History { ops: acks.map(op).collect(), ..History::default() });
    let violations = |case: &CrashCase| {
        let files = listings(case.recording.as_posix().unwrap(), &case.state).remove(0);
        let is_broken = breaks(&files, case.history.acks_before(case.state.cut));
        Vec::from_iter(is_broken.then(|| Violation::new(Kind::LostAck, "", "")))
    };
    let failing =
        plan(&recording, STATES, &mut Seed(1).rng("plan")).into_iter().filter_map(|state| {
            let case = CrashCase::new(Recording::Posix(recording.clone()), history.clone(), state);
            violations(&case).pop().map(|violation| FailingCase { case, violation })
        });
    let failing: Vec<FailingCase> = failing.collect();
    let causes = search.run(&Vec::from_iter(&failing), 1, &mut |cases| {
        Some(cases.iter().map(violations).collect())
    });
    let traced: BTreeSet<usize> = causes.iter().flat_map(|it| it.examples.clone()).collect();
    assert_eq!(traced.len(), failing.len());
    causes
}

/// The causes under the promise that the file `a` is new after the ack. Before it, one that existed
/// is old or new.
fn causes(program: &Program) -> Vec<FoundCause> {
    let recording = program.recording();
    let [old, new] = [Position(0), recording.last_cut()]
        .map(|cut| listings(&recording, &CrashState::of_calls(cut, Default::default())).remove(0));
    let (old, new) = (bytes(&old, "a"), bytes(&new, "a"));
    let breaks = |files: &Listing, acks| {
        bytes(files, "a") != new && (acks > 0 || (old.is_some() && bytes(files, "a") != old))
    };
    causes_by(program, &breaks, SEARCH)
}

fn named(causes: &[FoundCause]) -> Vec<(CauseKind, &str, Needs)> {
    let named = causes.iter().map(|found| {
        let cause = &found.diagnosis.cause;
        assert!(cause.proven, "{}", found.diagnosis.text);
        (cause.kind, cause.path.as_deref().unwrap(), found.diagnosis.needs.unwrap())
    });
    named.collect()
}

#[track_caller]
fn assert_told(program: &Program, (kind, needs): (CauseKind, Needs), text: &str) {
    let found = causes(program);
    assert_eq!(named(&found), [(kind, "a", needs)]);
    let told = found[0].diagnosis.text.split(" none of ").next().unwrap();
    assert!(told == &text[1..], "{}", found[0].diagnosis.text);
}

fn with_old_file() -> Program {
    Program::with_files(&["a"], 4)
}

#[test]
fn a_careful_replacement_is_safe() {
    let mut program = with_old_file();
    program.create("tmp").write("tmp", 0..9000).fsync("tmp").rename("tmp", "a").fsync("").ack();
    assert!(causes(&program).is_empty());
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
Fix: fsync the new file before call 3. With that,",
    );
}

#[test]
fn a_replacement_that_lacks_both_syncs_has_two_causes() {
    let mut found =
        causes(with_old_file().create("tmp").write("tmp", 0..4).rename("tmp", "a").ack());
    found.sort_by_key(|cause| cause.diagnosis.cause.kind);
    let kinds = [CauseKind::NotSynced, CauseKind::NameNotSynced];
    assert_eq!(named(&found), kinds.map(|kind| (kind, "a", Needs::PowerCut)));
    for cause in &found {
        assert!(cause.diagnosis.text.contains("With that and the other fix, none of "));
    }
    assert!(found[0].forced_syncs[0].covers(0, "tmp"));
    assert_eq!(
        found[1].forced_syncs,
        [ForcedSync::Names { volume: 0, change: NameChange::Rename }]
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
a is written in place, and is sound again only after call 2, so no fsync can help.
Fix: write a new file, fsync it, and rename it into place.",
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
Fix: fsync the folder . after call 4 and before the ack. With that,",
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
Fix: fsync the folder . after call 1 and before the ack. With that,",
    );
    program.rules[0].fsync_saves_name = true;
    assert!(causes(&program).is_empty());
}

#[test]
fn a_write_that_can_tear() {
    assert_told(
        Program::with_files(&["a"], 9000).write("a", 0..9000).fsync("a").ack(),
        (CauseKind::NotAtomic, Needs::PowerCut),
        "
  1  write  a, 9000 bytes    <- lost in part
A write can survive in part, or as zeroes, so no fsync can help.
Fix: write the new bytes to another place first, such as a new file or a log with checksums, and sync that.",
    );
}

#[test]
fn a_log_whose_append_can_tear_is_not_told_to_replace_itself() {
    let found = causes(with_old_file().write("a", 4..9000).fsync("a").ack());
    let text = &found[0].diagnosis.text;
    assert!(text.contains("have recovery cut off a damaged last one"), "{text}");
}

#[test]
fn nor_is_a_log_that_has_its_size_from_the_start() {
    let mut program = Program::with_files(&["a"], 9000);
    program.write("a", 0..512).fsync("a").write("a", 512..520).write("a", 520..4096).fsync("a");
    let recording = program.recording();
    let file_at = |cut| listings(&recording, &CrashState::of_calls(cut, Default::default()));
    let cuts = recording.calls().map(|(at, _)| at.next()).enumerate().filter(|it| it.0 != 2);
    let sound = Vec::from_iter(cuts.map(|it| it.1).chain([Position(0)]).flat_map(file_at));
    let breaks = |files: &Listing, _| sound.iter().all(|it| bytes(it, "a") != bytes(files, "a"));
    let found = causes_by(&program, &breaks, SEARCH);
    let of_kill = found.iter().find(|it| it.diagnosis.needs == Some(Needs::Kill)).unwrap();
    let text = &of_kill.diagnosis.text;
    assert!(text.contains("A record of this log is whole only after call 4"), "{text}");
}

#[test]
fn a_truncation_that_can_tear_is_not_called_a_write() {
    let mut program = Program::with_files(&["a"], 2048);
    let found = causes(program.truncate("a", 700).fsync("a").ack());
    let text = &found[0].diagnosis.text;
    assert!(text.contains("A truncation can survive in part"), "{text}");
}

#[test]
fn a_file_that_is_linked_under_a_temporary_name_goes_by_its_final_one() {
    let mut program = with_old_file();
    let (file, at) = (program.make(None, 0o100644), program.entry("tmp"));
    program.write_to(file, 0..4).act(file, Action::Link { at }).fsync("tmp").rename("tmp", "a");
    let found = causes_by(&program, &|files, _| files.contains_key("tmp"), SEARCH);
    assert_eq!(named(&found), [(CauseKind::NotAtomic, "a", Needs::Kill)]);
    assert!(found[0].diagnosis.text.contains("only a crash leaves behind"));
}

#[test]
fn a_long_name_does_not_move_the_remarks_on_other_calls() {
    let (mut program, long) = (with_old_file(), "n".repeat(200));
    program.create("b").write("b", 0..4).rename("b", &long).rename(&long, "a").fsync("").ack();
    let text = causes(&program).remove(0).diagnosis.text;
    assert!(text.contains("write   b, 4 bytes    <- lost: never synced"), "{text}");
}

#[test]
fn a_creation_in_place_does_not_hide_a_flaw_of_later_writes() {
    let mut program = with_old_file();
    program.create("b").write("b", 0..2048).fsync("b").fsync("").ack();
    program.write("b", 512..1024).write("b", 0..512).fsync("b").ack();
    let recording = program.recording();
    let made = CrashState::of_calls(Position(3), Default::default());
    let made = listings(&recording, &made).remove(0);
    let is_new =
        |file: &[u8], at: usize| file[at..][..512] != bytes(&made, "b").unwrap()[at..][..512];
    // The first sector points to the second.
    let breaks = |files: &Listing, acks| {
        bytes(files, "b")
            .is_some_and(|it| it.is_empty() || acks > 0 && is_new(it, 0) && !is_new(it, 512))
    };
    let found = causes_by(&program, &breaks, SEARCH);
    let expected =
        [(CauseKind::NotAtomic, "b", Needs::Kill), (CauseKind::NotSynced, "b", Needs::PowerCut)];
    assert!(expected.iter().all(|it| named(&found).contains(it)), "{:?}", named(&found));
}

#[test]
fn a_call_of_no_known_function_does_not_join_the_flaws_of_two() {
    let mut program = with_old_file();
    for (turn, function) in (1..).zip([Some("open"), None, Some("commit")]) {
        let by = Caller { function: function.map(str::to_owned), ..Caller::default() };
        for end in [8 * turn, 8 * turn + 4] {
            program.write("a", end - 4..end);
            let Some(Event::Call(call)) = program.events.last_mut() else { unreachable!() };
            call.caller = Some(Arc::new(by.clone()));
        }
        program.fsync("a").ack();
    }
    let breaks = |files: &Listing, _| bytes(files, "a").unwrap().len().is_multiple_of(8);
    let found = causes_by(&program, &breaks, SEARCH);
    let of_kills = found.iter().filter(|it| it.diagnosis.needs == Some(Needs::Kill));
    assert_eq!(of_kills.count(), 2);
}

#[test]
fn a_log_that_is_renamed_later_is_no_leftover() {
    let mut program = with_old_file();
    program.create("log").write("log", 0..4).fsync("log").fsync("").ack();
    program.write("log", 4..6).write("log", 6..8).fsync("log").ack().rename("log", "old");
    let breaks = |files: &Listing, _| bytes(files, "log").is_some_and(|it| it.len() == 6);
    let text = causes_by(&program, &breaks, SEARCH).remove(0).diagnosis.text;
    assert!(text.contains("have recovery drop a change that has no end yet"), "{text}");
}

#[test]
fn the_sync_at_the_exit_is_not_that_of_the_last_operation() {
    let mut program = with_old_file();
    program.write("a", 4..8).ack().write("a", 8..12).ack().write("a", 12..16).ack().fsync("a");
    let breaks = |files: &Listing, acks| acks == 3 && bytes(files, "a").unwrap().len() < 16;
    let text = causes_by(&program, &breaks, SEARCH).remove(0).diagnosis.text;
    assert!(text.contains("Fix: fsync a before the ack"), "{text}");
}

#[test]
fn nor_is_the_sync_that_crashfarm_makes_before_a_restart() {
    let (mut program, scope) = (with_old_file(), SyncScope::Volume);
    program.write("a", 0..4).ack().act(Inode::ROOT, Action::Sync { scope, events_meanwhile: 0 });
    program.events.push(Event::Mark(Mark::MustCheck));
    assert_eq!(named(&causes(&program)), [(CauseKind::NotSynced, "a", Needs::PowerCut)]);
}

#[test]
fn a_later_checkpoint_may_only_hide_that_recovery_ignores_the_log() {
    let mut program = Program::with_files(&["a", "log"], 4);
    program.write("log", 4..8).fsync("log").ack().write("a", 0..4).fsync("a");
    let text = causes(&program).remove(0).diagnosis.text;
    assert!(text.contains("The operation has synced log. If that should be enough"), "{text}");
}

#[test]
fn an_ack_before_the_write() {
    assert_told(
        with_old_file().ack().write("a", 0..4).fsync("a"),
        (CauseKind::AckedEarly, Needs::Kill),
        "
     the ack
  1  write  a, 4 bytes    <- not reached
Fix: make call 1, and sync it, before the ack.",
    );
}

#[test]
fn a_failed_sync_that_is_only_tried_again() {
    assert_told(
        with_old_file().write("a", 0..4).fail("a", FailedCall::Flush).fsync("a").ack(),
        (CauseKind::ErrorIgnored, Needs::Fault),
        "
  1  write  a, 4 bytes    <- lost
  2  fsync  a             <- failed
  3  fsync  a
     the ack
Fix: when call 2 fails, count the unsynced data as lost. Another fsync does not save it.",
    );
}

#[test]
fn a_failed_sync_that_is_heeded_is_not_called_ignored() {
    let mut program = with_old_file();
    // Otherwise a power cut leaves the same zeroes, with no fault.
    program.rules[0].ordered_appends = true;
    program.write("a", 4..8).fail("a", FailedCall::Flush).fsync("a").create("index").fsync("");
    let ends_in_zeroes = |files: &Listing, _| bytes(files, "a").unwrap().ends_with(&[0; 4]);
    let found = causes_by(&program, &ends_in_zeroes, AFTER_FAULT);
    assert_eq!(named(&found), [(CauseKind::NotAtomic, "a", Needs::Fault)]);
    assert!(found[0].diagnosis.text.contains("even if the program stops when call 2 fails"));
}

/// Each ack promises four more bytes of the file `a`.
fn lacks_records(files: &Listing, acks: u64) -> bool {
    let written = bytes(files, "a").into_iter().flatten().take_while(|&&byte| byte != 0).count();
    (written as u64) < 4 * acks
}

#[test]
fn a_log_that_recovery_never_reads_is_not_blamed() {
    let mut program = Program::with_files(&["a", "debug.log"], 0);
    for start in [0, 4, 8] {
        program.write("debug.log", start..start + 4).write("a", start..start + 4).ack();
    }
    let found = causes_by(&program, &lacks_records, SEARCH);
    assert_eq!(named(&found), [(CauseKind::NotSynced, "a", Needs::PowerCut)]);
}

#[test]
fn of_two_files_on_a_full_disk_the_one_that_recovery_needs_is_blamed() {
    let mut program = Program::with_files(&["a", "debug.log"], 0);
    program.write("debug.log", 0..4).write("a", 0..4).fsync("a").ack();
    program.fail("a", FailedCall::Write).fail("debug.log", FailedCall::Write).fsync("a").ack();
    let found = causes_by(&program, &lacks_records, SEARCH);
    assert_eq!(named(&found), [(CauseKind::ErrorIgnored, "a", Needs::Fault)]);
}

#[test]
fn a_lost_page_that_would_only_have_hidden_an_ignored_error_is_not_blamed() {
    // Either file is enough for recovery.
    let lacks_both = |files: &Listing, acks| {
        ["log", "pages"].iter().all(|it| (bytes(files, it).unwrap().len() as u64) < 4 * acks)
    };
    let mut program = Program::with_files(&["log", "pages"], 0);
    program.write("log", 0..4).fsync("log").write("pages", 0..4).ack();
    program.fail("log", FailedCall::Write).fsync("log").write("pages", 4..8).ack();
    let found = causes_by(&program, &lacks_both, SEARCH);
    assert_eq!(named(&found), [(CauseKind::ErrorIgnored, "log", Needs::Fault)]);

    // This one heeds the error, and forgets a sync on its other way.
    let mut program = Program::with_files(&["log", "pages"], 0);
    program.write("log", 0..4).fsync("log").write("pages", 0..4).ack();
    program.fail("log", FailedCall::Write).write("pages", 4..8).ack();
    let found = causes_by(&program, &lacks_both, AFTER_FAULT);
    assert_eq!(named(&found), [(CauseKind::NotSynced, "pages", Needs::Fault)]);

    // This one skips its log once, while a file that recovery never reads fails.
    let mut program = Program::with_files(&["log", "pages", "debug"], 0);
    program.write("debug", 0..4).write("log", 0..4).fsync("log").write("pages", 0..4).ack();
    program.fail("debug", FailedCall::Write).fsync("debug").write("pages", 4..8).ack();
    let found = causes_by(&program, &lacks_both, SEARCH);
    assert_eq!(named(&found), [(CauseKind::NotSynced, "pages", Needs::PowerCut)]);
}

#[test]
fn a_bug_that_needs_no_fault_does_not_hide_one_that_does() {
    let mut program = Program::with_files(&["a"], 0);
    program.write("a", 0..4).ack().write("a", 4..6).fail("a", FailedCall::Write).ack();
    let found = causes_by(&program, &lacks_records, SEARCH);
    let found = named(&found);
    assert!(found.contains(&(CauseKind::NotSynced, "a", Needs::PowerCut)), "{found:?}");
    assert!(found.contains(&(CauseKind::ErrorIgnored, "a", Needs::Fault)), "{found:?}");
    assert_eq!(found.len(), 2);
}

#[test]
fn a_failure_that_only_came_earlier_is_not_blamed() {
    let mut program = Program::with_files(&["a", "debug.log"], 4);
    program.truncate("a", 0).write("a", 0..4).fsync("a").fail("debug.log", FailedCall::Write);
    program.truncate("a", 0).write("a", 0..4).fsync("a");
    let found = causes_by(&program, &|files, _| bytes(files, "a").unwrap().is_empty(), AFTER_FAULT);
    assert_eq!(named(&found), [(CauseKind::NotAtomic, "a", Needs::Kill)]);
}

#[test]
fn a_short_write_in_place_needs_the_fault() {
    let mut program = with_old_file();
    program.write("a", 0..2).fail("a", FailedCall::Write);
    let old =
        listings(&program.recording(), &CrashState::of_calls(Position(0), Default::default()));
    let found = causes_by(&program, &|files, _| *files != old[0], SEARCH);
    assert_eq!(named(&found), [(CauseKind::NotAtomic, "a", Needs::Fault)]);
}

#[test]
fn files_that_share_a_number_are_one_family_and_others_are_not() {
    let families = |paths: [&str; 2]| {
        let mut program = Program::with_files(&paths, 0);
        program.write(paths[0], 0..4).write(paths[1], 0..4).ack();
        let is_empty = |files: &Listing, path| bytes(files, path).unwrap().is_empty();
        let breaks = |files: &Listing, acks| acks > 0 && paths.iter().any(|it| is_empty(files, it));
        let mut all: Vec<_> = causes_by(&program, &breaks, SEARCH)
            .into_iter()
            .map(|it| it.family.replace("write ", ""))
            .collect();
        all.sort();
        all
    };
    assert_eq!(families(["7.heap", "7.index"]), ["#"]);
    assert_eq!(families(["7.log", "8.table"]), ["#.log", "#.table"]);
    assert_eq!(families(["db", "db.wal"]), ["db", "db.wal"]);
}

#[test]
fn a_log_that_is_later_recycled_has_the_same_flaw_as_one_that_is_not() {
    let mut program = Program::with_files(&["1.wal"], 0);
    program.write("1.wal", 0..4).ack().create("2.wal").fsync("").write("2.wal", 0..4).ack();
    program.fsync("2.wal").rename("2.wal", "3.wal").fsync("");
    let breaks = |files: &Listing, acks| {
        let is_whole =
            |path: &&str| bytes(files, path).is_some_and(|it| it.len() == 4 && it[0] != 0);
        let promised = [&["1.wal"][..], &["2.wal", "3.wal"]].into_iter().take(acks as usize);
        !{ promised }.all(|names| names.iter().any(is_whole))
    };
    let found = causes_by(&program, &breaks, SEARCH);
    assert_eq!(Vec::from_iter(found.iter().map(|it| &*it.family)), ["write #.wal"]);
}

#[test]
fn a_temporary_file_is_one_whether_or_not_its_name_has_a_digit() {
    for name in ["tmpXq", "tmp3q"] {
        let mut program = Program::with_files(&["conf2"], 4);
        program.create(name).write(name, 0..8).rename(name, "conf2");
        let found =
            causes_by(&program, &|files, _| bytes(files, "conf2").unwrap().is_empty(), SEARCH);
        assert_eq!(Vec::from_iter(found.iter().map(|it| &*it.family)), ["write the next #"]);
    }
}

#[test]
fn files_that_one_commit_depends_on_are_one_cause() {
    let families = |written: &[&str]| {
        let mut program = Program::with_files(&["heap", "catalog"], 0);
        written.iter().for_each(|path| _ = program.write(path, 0..4));
        program.create("tmp").write("tmp", 0..4).fsync("tmp").rename("tmp", "control");
        let is_empty = |files: &Listing, path| bytes(files, path).is_some_and(Vec::is_empty);
        let breaks = |files: &Listing, _| {
            files.contains_key("control") && written.iter().any(|path| is_empty(files, path))
        };
        let found = causes_by(&program, &breaks, SEARCH);
        assert!(written.iter().all(|path| found[0].diagnosis.text.contains(path)));
        Vec::from_iter(found.into_iter().map(|cause| cause.family))
    };
    for written in [&["heap", "catalog"][..], &["heap"], &["catalog"]] {
        assert_eq!(families(written), ["before control"]);
    }
}

/// The first cause is the only one that a search is sure to have time for.
#[test]
fn the_tear_of_the_file_that_a_complaint_names_comes_first() {
    let mut program = Program::with_files(&["a", "b"], 8192);
    program.write("a", 0..8192).write("b", 0..8192).ack();
    let recording = program.recording();
    let ends = [Position(0), recording.last_cut()]
        .map(|cut| listings(&recording, &CrashState::of_calls(cut, Default::default())).remove(0));
    let is_torn = |files: &Listing, _| {
        ["a", "b"].iter().any(|path| ends.iter().all(|it| bytes(it, path) != bytes(files, path)))
    };
    for (complaint, path) in [("block 0 of a is corrupt", "a"), ("block 0 of b is corrupt", "b")] {
        let found = causes_by(&program, &is_torn, CauseSearch { complaint, ..SEARCH });
        assert!(found[0].is_tear());
        assert_eq!(named(&found)[0].1, path);
    }
}
