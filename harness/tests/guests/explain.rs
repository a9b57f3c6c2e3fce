//! `explain` names the file, for unmodified programs on real filesystems.

use crate::sandbox::{Ran, Sandbox};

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
crash: {states: 30, unflushed: [drop]}
expect: violation
"#;

/// Overwrites the second half of a file with one synchronous write, and counts on it being whole.
const OVERWRITE: &str = r#"
guest: {programs: [dd]}
target:
  command:
    setup: head -c 65536 /dev/zero | tr '\0' a | tee /data/other > /data/page
    check: test $(tail -c 32768 /data/page | tr -s abc | wc -c) = 1
workload:
  script:
    run: |
      for letter in b c; do
        echo "@try page $letter"
        head -c 32768 /dev/zero | tr '\0' $letter |
          dd of=/data/page bs=32k seek=1 iflag=fullblock oflag=direct,dsync conv=notrunc status=none
        echo @ack
      done
promise: consistent
crash: {states: 30, unflushed: [tear]}
expect: [corrupt]
"#;

/// Runs a scenario until its first finding, and explains that.
fn explain(sandbox: &Sandbox, run: &[&str], how: &[&str]) -> Ran {
    let ran = sandbox.run(&[run, &["--fail-fast", "--shrink", "0s"]].concat()).exits(0);
    let finding = ran.out.join(ran.entries()[0]["findings"][0]["path"].as_str().unwrap());
    sandbox.crashfarm(&[&["explain", finding.to_str().unwrap()], how].concat()).exits(0)
}

fn replace_a_file(filesystem: &str, synced: &str) -> Ran {
    let sandbox = Sandbox::new();
    let sets = [format!("volumes.data.fs={filesystem}"), format!("env.SYNCED={synced}")];
    let run = ["replace.yaml", "--set", &sets[0], "--set", &sets[1]];
    let explained = explain(sandbox.write("replace.yaml", REPLACE), &run, &["--no-guest"]);
    assert_eq!(explained.said.matches("Cause: ").count(), 1, "{}", explained.said);
    explained.says("Cause: /data/current\n")
}

#[test]
fn a_rename_with_no_directory_fsync_on_btrfs() {
    let explained = replace_a_file("btrfs", "file")
        .says("renamed from /data/next")
        .says("with no fsync of the directory /data after it")
        .says("every operation writes such a file");
    assert!(!explained.said.contains("and not synced"), "{}", explained.said);
}

#[test]
fn a_write_with_no_fsync_on_xfs() {
    replace_a_file("xfs", "dir").says("bytes 0..2 written").says("and not synced");
}

#[test]
fn sqlite_does_not_sync_the_unlink_of_its_journal() {
    let run = ["sqlite-default", "--set", "workload.requests.ops=12"];
    let explained = explain(&Sandbox::new(), &run, &["--no-guest"])
        .says("after its ack")
        .says("Cause: /data/db-journal\n  unlinked ")
        .says("with no fsync of the directory /data after it")
        .says("/data: last flushed ");
    assert_eq!(explained.said.matches("Cause: ").count(), 1, "{}", explained.said);
    assert!(!explained.said.contains("and not synced"), "{}", explained.said);
}

#[test]
fn a_torn_write_is_placed_in_its_file_and_convicted_by_trial() {
    let sandbox = Sandbox::new();
    sandbox.write("overwrite.yaml", OVERWRITE);
    let explained = explain(&sandbox, &["overwrite.yaml"], &["--shrink", "0s"])
        .says("Cause: /data/page\n")
        .says("passes with them")
        .says("torn: /data/page within bytes ");
    let range = explained.said.split("/data/page within bytes ").nth(1).unwrap();
    let (start, end) = range.lines().next().unwrap().split_once("..").unwrap();
    let (start, end): (u64, u64) = (start.parse().unwrap(), end.parse().unwrap());
    assert!(32768 <= start && start < end && end <= 65536, "{}", explained.said);
    assert!(!explained.said.contains("/data/other"), "{}", explained.said);
}
