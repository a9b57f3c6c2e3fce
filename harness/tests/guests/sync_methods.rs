//! Small programs, each right or wrong in one way, and which kind of crash shows it.

use crate::folder::TestFolder;

const SCENARIO: &str = "
guest: {files: {/usr/local/bin/writer: writer}}
target:
  command:
    setup: yes '' | head -c 49152 > /data/log
    dump: grep -a . /data/log || true
workload: {script: {run: writer}}
crash: {states: 16}
";

/// Runs the writer in each of the ways, and returns the ways that were caught.
fn caught(ways: &[&str], sets: &[&str]) -> Vec<String> {
    let here = TestFolder::new();
    here.compile("writer", include_str!("programs/writer.rs"));
    let runs: Vec<String> = ways.iter().map(|way| format!("writer {way}")).collect();
    here.write(
        "ways.yaml",
        &format!("{SCENARIO}matrix: {{workload.script.run: [{}]}}", runs.join(", ")),
    );
    let ran = here.run_with(&["ways.yaml", "--fail-fast", "--shrink", "0s"], sets);
    let is_caught = |way: &&&str| match ran.entry(&format!("writer {way}]"))["verdict"].as_str() {
        Some("violation") => true,
        Some("pass") => false,
        _ => panic!("{}", ran.said),
    };
    ways.iter().filter(is_caught).map(|way| way.to_string()).collect()
}

const WRONG: [&str; 6] = [
    "no-fsync",
    "sync-file-range",
    "o-direct",
    "ack-then-fdatasync",
    "rename-no-dir-fsync",
    "rename-no-file-fsync",
];
const RIGHT: [&str; 4] = ["fsync", "fdatasync", "o-dsync", "rename"];

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn snapshots_catch_every_wrong_way_and_no_right_one() {
    // ext4 covers for a missing fsync before a rename, unless it is told not to.
    let sets = ["volumes.data.mount_options=noauto_da_alloc"];
    assert_eq!(caught(&[&WRONG[..], &RIGHT].concat(), &sets), WRONG);
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn keeping_every_write_misses_a_missing_flush() {
    let ways = ["no-fsync", "sync-file-range", "o-direct", "fdatasync"];
    assert_eq!(caught(&ways, &["crash.unflushed=[keep]"]), ["no-fsync"]);
}

#[test]
fn a_write_through_disk_needs_no_flush() {
    assert_eq!(caught(&["o-direct"], &["volumes.data.cache=write-through"]), [""; 0]);
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn killing_the_process_misses_them_all() {
    assert_eq!(caught(&WRONG, &["crash.by=process", "crash.states=2"]), [""; 0]);
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn killing_the_guest_loses_its_page_cache() {
    assert_eq!(caught(&["no-fsync", "fsync"], &["crash.by=kill", "crash.states=1"]), ["no-fsync"]);
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn an_ignored_short_write_is_caught_when_space_returns() {
    let fault = "faults=[{disk_full: {free: {min: 300KiB, max: 700KiB}, then: free}}]";
    assert_eq!(caught(&["ignore-short-write"], &[fault]), ["ignore-short-write"]);
}
