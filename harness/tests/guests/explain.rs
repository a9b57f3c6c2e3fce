//! A run names the cause, for unmodified programs on real filesystems.

use serde_json::Value;

use crate::folder::{Ran, TestFolder};

/// Replaces a file, with one of the two syncs that this needs.
const REPLACE: &str = r#"
guest: {programs: [sync]}
target:
  command:
    setup: echo 0 > /data/current
    dump: echo "current $(cat /data/current)x"
workload:
  script:
    run: |
      for n in $(seq 8); do
        echo "@try current ${n}x"
        echo $n > /data/next
        if [ $SYNCED = file ]; then sync /data/next; fi
        mv /data/next /data/current
        if [ $SYNCED = dir ]; then sync /data; fi
        echo @ack
      done
crash: {states: 12, unflushed: [drop], during_setup: false, write_after: false}
expect: violation
"#;

/// Overwrites the second half of a file with one synchronous write, and counts on it being whole.
/// On a posix volume it writes what is there already, so only trials on the disk can find the cause.
const OVERWRITE: &str = r#"
guest: {programs: [dd]}
target:
  command:
    setup: head -c 8192 /dev/zero | tr '\0' a | tee /data/other > /data/page
    check: test $(tail -c 4096 /data/page | tr -s abc | wc -c) = 1
workload:
  script:
    run: |
      for letter in b c; do
        if grep -q '/data fuse' /proc/mounts; then letter=a; fi
        echo "@try page $letter"
        head -c 4096 /dev/zero | tr '\0' $letter |
          dd of=/data/page bs=4k seek=1 iflag=fullblock oflag=direct,dsync conv=notrunc status=none
        echo @ack
      done
promise: consistent
crash: {states: 30, unflushed: [tear]}
expect: [corrupt]
"#;

/// Runs a scenario that expects a violation, and returns the proven cause of each finding.
fn causes(here: &TestFolder, run: &[&str]) -> (Ran, Vec<String>) {
    let ran = here.run(run).exits(0);
    let cause = |finding: &Value| {
        let cause = &finding["cause"];
        assert_eq!(cause["proven"], true, "{}", ran.said);
        format!("{} {}", cause["type"].as_str().unwrap(), cause["path"].as_str().unwrap())
    };
    let mut causes =
        Vec::from_iter(ran.entries()[0]["findings"].as_array().unwrap().iter().map(cause));
    causes.sort();
    (ran, causes)
}

fn replace_a_file(filesystem: &str, synced: &str) -> Vec<String> {
    let here = TestFolder::new();
    let sets = [format!("volumes.data.fs={filesystem}"), format!("env.SYNCED={synced}")];
    here.write("replace.yaml", REPLACE);
    causes(&here, &["replace.yaml", "--set", &sets[0], "--set", &sets[1]]).1
}

#[test]
fn a_rename_with_no_directory_fsync_on_btrfs() {
    assert_eq!(replace_a_file("btrfs", "file"), ["name-not-synced /data/current"]);
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn two_missing_syncs_on_xfs_are_told_apart() {
    let both = ["name-not-synced /data/current", "not-synced /data/current"];
    assert_eq!(replace_a_file("xfs", "none"), both);
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn sqlite_does_not_sync_the_unlink_of_its_journal() {
    let small = "workload.requests={ops: 12, value_size: 16}";
    let (ran, causes) =
        causes(&TestFolder::new(), &["sqlite-default", "--fail-fast", "--set", small]);
    assert_eq!(causes, ["name-not-synced /data/db-journal"]);
    ran.says("Fix: fsync the folder /data after call ");
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_torn_write_is_placed_in_its_file_and_proven_by_trial() {
    let here = TestFolder::new();
    here.write("overwrite.yaml", OVERWRITE);
    let (ran, causes) = causes(&here, &["overwrite.yaml", "--fail-fast"]);
    assert_eq!(causes, ["not-atomic /data/page"]);
    let explained = here
        .crashfarm(&["explain", ran.out.to_str().unwrap(), "--disk", "--shrink", "0s"])
        .says("The state passes with that write whole")
        .says("torn: /data/page within bytes ");
    let range = explained.said.split("/data/page within bytes ").nth(1).unwrap();
    let (start, end) = range.lines().next().unwrap().split_once("..").unwrap();
    let (start, end): (u64, u64) = (start.parse().unwrap(), end.parse().unwrap());
    assert!(4096 <= start && start < end && end <= 8192, "{}", explained.said);
    assert!(!explained.said.contains("/data/other"), "{}", explained.said);
}
