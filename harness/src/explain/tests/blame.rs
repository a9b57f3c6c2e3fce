//! Each rule, with a similar case in which it must not apply.

use super::*;
use super::{PAGE, Script};
use crate::explain::cause::{Cause, CrashFacts, Evidence};
use crate::explain::crashed::CrashedFiles;
use crate::explain::files::ChangeKind;

fn found(evidence: Evidence, paths: &str) -> Option<(Evidence, String)> {
    Some((evidence, paths.to_owned()))
}

fn database() -> Script {
    Script::with(&["1.log", "1.heap", "2.heap", "control", "lock"])
}

#[test]
fn an_ack_before_the_sync_blames_the_log_and_not_a_table_written_meanwhile() {
    let mut script = database();
    script.commits("1.log").op(|script| script.write("1.heap").write("1.log")).cut().sync("1.log");
    assert_eq!(script.blame_for_losing(5), found(Evidence::WrittenForTheOp, "/v/1.log"));
}

#[test]
fn an_operation_that_was_synced_blames_nothing_that_is_unsynced() {
    let mut script = database();
    script.commits("1.log").op(|script| script.write("1.heap").write("1.log").sync("1.log"));
    assert_eq!(script.write("1.log").cut().blame_for_losing(5), None);
}

#[test]
fn a_debug_log_that_is_never_synced_is_not_blamed() {
    let mut script = Script::with(&["store", "debug.txt"]);
    for _ in 0..5 {
        script.op(|script| script.write("store").sync("store").write("debug.txt"));
    }
    assert_eq!(script.cut().blame_for_losing(4), None);
    script.op(|script| script.write("store").write("debug.txt"));
    assert_eq!(script.cut().blame_for_losing(5), None, "either could be the one");
}

#[test]
fn an_operation_that_never_left_the_process_blames_nothing() {
    let mut script = database();
    for _ in 0..5 {
        script.op(|script| script);
    }
    script.op(|script| script.write("1.heap")).cut().write("1.log");
    assert_eq!(script.blame_for_losing(5), None);
}

#[test]
fn a_journal_is_blamed_for_its_unlink() {
    let mut script = Script::with(&["db"]);
    for _ in 0..5 {
        script.op(|script| {
            script.create("db-journal").write("db-journal").sync("db-journal").sync(".");
            script.write("db").sync("db").unlink("db-journal")
        });
    }
    script.create("db-journal").write("db-journal").cut();
    let facts = CrashFacts { lost_op: Some(4), ..CrashFacts::default() };
    let Cause::Found { files, .. } = cause(&script.trace(), &facts) else { panic!("no cause") };
    assert_eq!((files.len(), &*files[0].path), (1, "/v/db-journal"));
    assert!(matches!(files[0].changes[..], [(ChangeKind::Unlinked, _)]), "{files:?}");
}

#[test]
fn a_checkpoint_is_blamed_for_what_it_skipped_and_not_for_what_came_during_it() {
    let mut script = database();
    script.commits("1.log").write("1.heap").write("lock").commits("1.log");
    script.create("2.log").commits("2.log").sync("2.heap").write("2.heap");
    assert_eq!(script.cut().blame_for_losing(0), None, "the log is still there");
    script.unlink("1.log").cut();
    let evidence = Evidence::LogRemoved { log: "/v/1.log".to_owned() };
    assert_eq!(script.blame_for_losing(0), found(evidence, "/v/1.heap"));
    assert_eq!(script.blame_for_losing(7), None, "the write is older than that operation");
}

#[test]
fn a_failed_sync_is_blamed_only_if_the_target_went_on() {
    let mut script = database();
    script.commits("1.log").write("1.heap").sync_ending("1.heap", false);
    assert_eq!(script.cut().blame_for_losing(0), None);
    script.sync("1.heap").cut();
    assert_eq!(script.blame_for_losing(0), found(Evidence::SyncRetried, "/v/1.heap"));
}

#[test]
fn a_lost_rename_is_blamed_rather_than_the_file_that_the_target_misses() {
    let mut script = database();
    let old = script.inodes["control"];
    script.commits("1.log").create("new").write("new").sync("new").rename("new", "control");
    script.unlink("1.log").cut();
    let blame = |control: u64| {
        let crashed = listing(&[("control", control, PAGE)]);
        let error_text = "/v/1.log is missing";
        script.blame(&CrashFacts { error_text, crashed: Some(&crashed), ..CrashFacts::default() })
    };
    let evidence = Evidence::RenameReordered { missing: "/v/1.log".to_owned() };
    assert_eq!(blame(old), found(evidence, "/v/control"));
    assert_eq!(blame(script.inodes["control"]), None, "the rename survived");
}

fn blame_for_heap(
    script: &Script,
    crashed: &CrashedFiles,
    is_torn: bool,
) -> Option<(Evidence, String)> {
    let (error_text, crashed) = ("block 0 of \"1.heap\" is bad", Some(crashed));
    script.blame(&CrashFacts {
        error_text,
        crashed,
        has_torn_write: is_torn,
        ..CrashFacts::default()
    })
}

#[test]
fn a_file_named_in_the_error_is_blamed_unless_the_log_may_have_damaged_it() {
    let crashed = |heap_bytes| listing(&[("1.heap", 0, heap_bytes), ("1.log", 0, PAGE)]);
    let blamed = found(Evidence::NamedInError, "/v/1.heap");
    let mut script = database();
    script.commits("1.log").write("1.heap").write("2.heap").cut();
    assert_eq!(blame_for_heap(&script, &crashed(PAGE), false), blamed);
    let mut half_sent = crashed(PAGE);
    script.send(&mut half_sent, "1.heap", 0..512);

    script.write("1.log").cut();
    assert_eq!(blame_for_heap(&script, &crashed(0), false), blamed);
    assert_eq!(blame_for_heap(&script, &half_sent, false), blamed);
    assert_eq!(blame_for_heap(&script, &crashed(PAGE), false), None, "it may lack nothing");
    assert_eq!(blame_for_heap(&script, &crashed(0), true), None, "the log may be torn");
    script.send(&mut half_sent, "1.log", 0..512);
    assert_eq!(blame_for_heap(&script, &half_sent, false), None, "the log is half sent");
}

#[test]
fn a_page_that_reaches_the_disk_before_its_log_blames_the_log() {
    let mut crashed = listing(&[("1.heap", 0, PAGE), ("1.log", 0, PAGE)]);
    let mut script = database();
    script.commits("1.log").write("1.log").write("1.heap").cut();
    assert_eq!(blame_for_heap(&script, &crashed, false), None, "the page is not on the disk");
    script.send(&mut crashed, "1.heap", 0..PAGE);
    let evidence = Evidence::DataBeforeLog { by: "/v/1.heap".to_owned() };
    assert_eq!(blame_for_heap(script.cut(), &crashed, false), found(evidence, "/v/1.log"));
    script.send(&mut crashed, "1.log", 0..PAGE);
    assert_eq!(blame_for_heap(script.cut(), &crashed, false), None, "so is the log");
}

#[test]
fn a_file_named_in_the_error_is_blamed_for_its_short_write() {
    let mut script = database();
    script.commits("1.log").write_at("1.heap", 0, PAGE, 512).sync("1.heap").write("1.log").cut();
    let blamed = found(Evidence::NamedInError, "/v/1.heap");
    assert_eq!(blame_for_heap(&script, &CrashedFiles::default(), true), blamed);
}

#[test]
fn a_hole_in_a_log_is_blamed_though_the_target_names_the_segment_before() {
    let facts = CrashFacts { error_text: "1.log: a record is not whole", ..CrashFacts::default() };
    let mut script = database();
    script.write("1.heap").commits("1.log").create("2.log").write_at("2.log", 0, PAGE, 512).cut();
    assert_eq!(script.blame(&facts), None, "it may be about to write the rest");
    assert_eq!(
        script.sync("2.log").cut().blame(&facts),
        found(Evidence::ShortLogWrite, "/v/2.log")
    );
}

#[test]
fn the_only_file_is_blamed_under_its_final_name() {
    let mut script = Script::with(&["state", "other"]);
    script.create("next").write("next").rename("next", "state").sync(".");
    script.create("next").write("next").cut();
    assert_eq!(script.blame(&CrashFacts::default()), found(Evidence::OnlyFile, "/v/state"));
    assert_eq!(script.write("other").blame(&CrashFacts::default()), None);
}

#[test]
fn restoring_a_file_needs_no_trace() {
    let facts = CrashFacts { fixed_by_restoring: Some("/v/a"), ..CrashFacts::default() };
    let found = cause(&Err("no trace".to_owned()), &facts);
    assert!(found.to_string().starts_with("Cause: /v/a\nEvidence: a guest fails"), "{found}");
}
