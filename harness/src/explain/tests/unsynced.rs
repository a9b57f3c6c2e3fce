//! What counts as unsynced at a cut.

use crashfarm_core::activity::{Activity, FileCall, Name};
use crashfarm_core::{Event, Position};

use super::{AHEAD, PAGE, Script};
use crate::explain::aligned::AlignedTrace;
use crate::explain::cause::CrashFacts;
use crate::explain::files::ChangeKind;

fn only(path: &str, kind: ChangeKind) -> Vec<(String, ChangeKind)> {
    vec![(path.to_owned(), kind)]
}

fn first_page() -> Vec<(String, ChangeKind)> {
    only("/v/a", ChangeKind::Written { bytes: 0..PAGE })
}

#[test]
fn a_sync_covers_the_earlier_writes_of_its_own_file() {
    let script = || Script::with(&["a", "b"]);
    assert_eq!(script().write("a").sync("a").cut().unsynced(), []);
    assert_eq!(script().write("a").call(Activity::SyncVolume).cut().unsynced(), []);
    assert_eq!(script().sync("a").write("a").cut().unsynced(), first_page());
    assert_eq!(script().write("a").sync("b").sync(".").cut().unsynced(), first_page());
    assert_eq!(script().write("a").cut().sync("a").write("b").unsynced(), first_page());
}

#[test]
fn a_synchronous_write_covers_only_itself() {
    let mut script = Script::with(&["a"]);
    script.write("a").write_at("a", PAGE, PAGE, PAGE);
    script.call(Activity::Sync { inode: 10, bytes: PAGE..2 * PAGE, is_ok: true });
    assert_eq!(script.cut().unsynced(), first_page());
}

#[test]
fn sync_file_range_is_no_sync() {
    let unsynced =
        Script::with(&["a"]).write("a").call(Activity::WriteBack { inode: 10 }).cut().unsynced();
    assert_eq!(unsynced, only("/v/a", ChangeKind::WrittenBack { bytes: 0..PAGE }));
}

#[test]
fn only_writing_again_repairs_a_failed_sync() {
    let mut script = Script::with(&["a"]);
    script.write_at("a", 0, 2 * PAGE, 2 * PAGE).sync_ending("a", false).write("a").sync("a");
    assert_eq!(
        script.cut().unsynced(),
        only("/v/a", ChangeKind::SyncFailed { bytes: PAGE..2 * PAGE })
    );
}

#[test]
fn a_short_write_counts_until_the_program_asks_for_the_rest() {
    let mut script = Script::with(&["a"]);
    script.write_at("a", 0, 100, 60).write_at("a", 100, 50, 0).sync("a");
    assert_eq!(script.cut().unsynced(), only("/v/a", ChangeKind::ShortWrite { bytes: 60..100 }));
    assert_eq!(script.write_at("a", 60, 40, 0).cut().unsynced(), []);
}

#[test]
fn a_name_needs_a_sync_after_it() {
    let mut script = Script::with(&["a"]);
    script.create("b").sync("b").sync(".").rename("b", "a");
    assert_eq!(
        script.cut().unsynced(),
        only("/v/a", ChangeKind::Renamed { from: "/v/b".to_owned() })
    );
    assert_eq!(script.sync(".").unlink("a").cut().unsynced(), only("/v/a", ChangeKind::Unlinked));
}

#[test]
fn a_file_is_followed_through_links_and_renamed_directories() {
    let mut script = Script::with(&["dir"]);
    let inside = |file: &str| Name(10, file.to_owned());
    script.inodes.insert("file".to_owned(), 50);
    script.call(Activity::Create { name: inside("draft"), inode: 50 });
    script.call(Activity::Create { name: inside("file"), inode: 50 });
    script.call(Activity::Unlink { name: inside("draft") }).rename("dir", "new");
    let unsynced = script.call(Activity::SyncVolume).write("file").cut().unsynced();
    assert_eq!(unsynced, only("/v/new/file", ChangeKind::Written { bytes: 0..PAGE }));
}

#[test]
fn what_the_clocks_cannot_place_is_not_claimed() {
    for (latency, expected) in [(100, first_page()), (1500, Vec::new())] {
        let mut written_just_before = Script { latency, ..Script::with(&["a"]) };
        written_just_before.now += 5000;
        assert_eq!(written_just_before.write("a").cut().unsynced(), expected);

        let mut synced_just_after = Script { latency, ..Script::with(&["a"]) };
        synced_just_after.now += 5000;
        synced_just_after.write("a").now += 5000;
        assert_eq!(synced_just_after.cut().sync("a").unsynced(), expected);
    }
}

#[test]
fn a_sync_that_waits_for_the_flush_at_the_cut_is_too_late_however_slow_the_line() {
    let mut script = Script { latency: 1500, ..Script::with(&["a"]) };
    script.now += 5000;
    script.write("a").now += 5000;
    script.cut = Some(script.event(Event::Flush { volume: 0, arrived: Position(0) }));
    let answered = AHEAD + script.now;
    let sync = Activity::Sync { inode: 10, bytes: 0..u64::MAX, is_ok: true };
    script.calls.push(FileCall { during: answered - 900..answered + 60, volume: 0, what: sync });
    assert_eq!(script.unsynced(), []);
    let during = answered - 800..answered + 50;
    script.calls.push(FileCall { during, volume: 0, what: Activity::Flush });
    assert_eq!(script.unsynced(), first_page());
}

#[test]
fn a_trace_that_is_missing_holed_or_out_of_time_is_not_used() {
    let why = |trace: Result<AlignedTrace, String>| trace.err().unwrap();
    assert!(why(AlignedTrace::new(&[], &[], None, Position(0))).contains("no trace"));

    let mut holed = Script::with(&["a"]);
    holed.write("a").cut().call(Activity::Incomplete("no kprobes".to_owned()));
    assert!(why(holed.trace()).ends_with("incomplete: no kprobes"));
    assert_eq!(holed.blame(&CrashFacts::default()), None);

    // The guest claims to have seen the flush end long before the host answered it.
    let mut skewed = Script::with(&["a"]);
    skewed.call(Activity::Flush).now += 5000;
    skewed.event(Event::Flush { volume: 0, arrived: Position(0) });
    assert!(why(skewed.cut().trace()).contains("clock"));
}
