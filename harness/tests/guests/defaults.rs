//! Common bugs are caught by scenarios that do not aim at them, and a mistake is not blamed on the target.

use serde_json::Value;

use crate::folder::{Ran, TestFolder};

const STORE: &str = "
guest: {programs: [./store]}
volumes: {data: {size: 32MiB}}
target: {command: {setup: store setup, dump: store dump}}
workload: {requests: {run: store serve, send: '{key} {value}', ack: ok, ops: 12, value_size: 16}}
crash: {states: 24}
";

/// A log that a shell keeps, correctly.
const SHELL_LOG: &str = r#"
volumes: {data: {fs: posix, size: 16MiB}}
target:
  command:
    setup: touch /data/log
    dump: awk '{ last[$1] = $0 } END { for (key in last) print last[key] }' /data/log
workload:
  requests:
    run: while read line; do echo $line >> /data/log; sync; echo ok; done
    send: '{key} {value}'
    ack: ok
    ops: 8
    value_size: 16
crash: {states: 6, background: quiet}
"#;

/// Runs each named change to a base scenario until its first finding. They share warm guests.
fn run(here: &TestFolder, base: &str, cases: &[(&str, &str)]) -> Ran {
    here.write("base.yaml", base).shell("mkdir cases");
    for (name, change) in cases {
        here.write(&format!("cases/{name}.yaml"), &format!("extends: ../base.yaml\n{change}"));
    }
    here.run(&["cases", "--fail-fast", "--shrink", "0s"])
}

fn with_store() -> TestFolder {
    let here = TestFolder::new();
    here.compile("store", include_str!("programs/store.rs"));
    here
}

/// Checks the verdict of a run, and that its entry or its first finding holds some evidence.
#[track_caller]
fn assert_ends(ran: &Ran, name: &str, verdict: &str, evidence: &str) -> Value {
    let entry = ran.entry(name);
    assert_eq!(entry["verdict"], verdict, "{name}\n{}", ran.said);
    let mut text = entry.to_string();
    if let Some(finding) = entry["findings"][0]["path"].as_str() {
        text += &std::fs::read_to_string(ran.out.join(finding).join("finding.json")).unwrap();
    }
    assert!(text.contains(evidence), "no {evidence:?} for {name} in:\n{}\n{entry}", ran.said);
    entry
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_file_that_is_overwritten_in_place_is_caught_on_every_filesystem() {
    let overwrite = "
env: {BUG: overwrite}
volumes: {data: {size: 320MiB}}
crash: {states: 12}
matrix: {volumes.data.fs: [ext4, xfs, btrfs]}";
    let here = with_store();
    let ran = run(&here, STORE, &[("overwrite", overwrite)]);
    for fs in ["ext4", "xfs", "btrfs"] {
        assert_ends(&ran, fs, "violation", "lost-ack");
    }
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn sed_in_place_is_caught_on_xfs() {
    let sed = r#"
volumes: {data: {fs: xfs}}
target: {command: {setup: echo n 0 > /data/n, dump: cat /data/n}}
workload:
  script:
    run: for n in 1 2 3; do echo "@try n $n"; sed -i "s/ .*/ $n/" /data/n; sync; echo @ack; done
crash: {states: 24}
"#;
    let here = TestFolder::new();
    assert_ends(&run(&here, sed, &[("sed", "")]), "sed", "violation", "lost-ack");
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn the_bugs_of_a_store_are_caught_and_the_correct_one_passes() {
    let any_size = "workload: {requests: {value_size: null}}";
    let here = with_store();
    let ran = run(
        &here,
        STORE,
        &[
            ("correct", any_size),
            ("large", &format!("env: {{BUG: large-not-synced}}\n{any_size}")),
            (
                "skipped",
                "env: {BUG: one-skipped-fsync}\nworkload: {requests: {ops: 200}}\ncrash: {states: 4}",
            ),
            ("reboot", "env: {BUG: boot-id}\ncrash: {states: 4}"),
            ("creation", "env: {BUG: header-in-place}"),
            ("unsynced", "env: {BUG: header-not-synced}"),
        ],
    );
    assert_ends(&ran, "correct", "pass", r#""states_checked":24"#);
    for name in ["large", "skipped", "reboot"] {
        assert_ends(&ran, name, "violation", "lost-ack");
    }
    for name in ["creation", "unsynced"] {
        assert_ends(&ran, name, "violation", "bad header");
    }
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_trap_that_recovery_leaves_is_caught_by_more_writes_and_replays() {
    let here = with_store();
    let ran = run(
        &here,
        STORE,
        &[
            ("lock", "env: {BUG: stale-lock}\ncrash: {background: quiet}"),
            ("tail", "env: {BUG: torn-tail}\ncrash: {background: quiet}"),
            ("sequence", "env: {BUG: old-wins}\ncrash: {states: 4}"),
            ("unwritten", "env: {BUG: stale-lock}\ncrash: {states: 4, write_after: false}"),
        ],
    );
    assert_ends(&ran, "unwritten", "pass", r#""states_checked":4"#);
    assert_ends(&ran, "lock", "violation", "the store is locked");
    assert_ends(&ran, "sequence", "violation", "written to after recovery");
    let entry = assert_ends(&ran, "tail", "violation", "written to after recovery");
    let finding = ran.out.join(entry["findings"][0]["path"].as_str().unwrap());
    here.crashfarm(&["replay", finding.to_str().unwrap()])
        .exits(1)
        .says("written to after recovery");
}

#[test]
fn a_server_that_dies_after_its_dump_is_caught() {
    // It dies of a marker that only a crash leaves, and `dump` waits until it has.
    let dies = r#"
target:
  command:
    start: |
      test ! -e /data/busy || touch /tmp/doomed
      echo $$ > /tmp/pid
      until test -e /tmp/doomed -a -e /tmp/dumped; do sleep 0.1; done
      echo bad record; kill -SEGV $$
    ready: test -s /tmp/pid
    dump: |
      cat /data/log; touch /tmp/dumped
      while test -e /tmp/doomed && kill -0 $(cat /tmp/pid); do sleep 0.1; done
workload:
  script:
    run: touch /data/busy; echo @try n 1; echo n 1 > /data/log; sync; echo @ack; rm /data/busy
"#;
    let here = TestFolder::new();
    let ran = run(&here, SHELL_LOG, &[("dies", dies)]);
    assert_ends(&ran, "dies", "violation", "bad record");
}

#[test]
fn restart_catches_a_recovery_that_trusts_the_page_cache() {
    // A pair is synced in the log, and only written to the table. If the table shows all of the
    // log, recovery empties the log without a sync of the table.
    let base = r#"
guest: {programs: [sync]}
env:
  RECOVER: |
    cd /data
    while read line; do grep -qxF "$line" table || { cat log >> table; sync table; }; done < log
    true > log; sync log
volumes: {data: {fs: posix, ordered_appends: true}}
target:
  command:
    setup: touch /data/log /data/table
    dump: |
      eval "$RECOVER"
      awk '{ last[$1] = $0 } END { for (key in last) print last[key] }' table
workload:
  requests:
    run: |
      eval "$RECOVER"
      while read line; do echo $line >> table; echo $line >> log; sync log; echo ok; done
    send: '{key} {value}'
    ack: ok
    ops: 12
    value_size: 16
crash: {states: 6, background: quiet}
"#;
    let here = TestFolder::new();
    let ran = run(&here, base, &[("killed", "faults: [restart]"), ("control", "")]);
    let entry = assert_ends(&ran, "killed", "violation", "lost-ack");
    assert_eq!(entry["faults"][0]["effect"], "lost-data");
    assert_eq!(ran.entry("control")["verdict"], "pass", "{}", ran.said);
}

#[test]
fn a_mistake_in_the_scenario_is_named_and_gives_neither_a_pass_nor_a_finding() {
    let piped = r#"
workload:
  script:
    run: for n in 1 2 3 4; do echo "@try k$n v"; echo k$n v >> /data/log; sync; echo @ack; done | tac | tac"#;
    let greeting = "
workload:
  requests:
    run: echo ok; while read line; do echo $line >> /data/log; sync; echo ok; done";
    let separator = r#"
target:
  command:
    dump: awk '{ last[$1] = $2 } END { for (key in last) print key "|" last[key] }' /data/log"#;
    let cases = [("piped", piped), ("greeting", greeting), ("separator", separator)];
    let here = TestFolder::new();
    let ran = run(&here, SHELL_LOG, &cases);
    assert_ends(&ran, "piped", "inconclusive", "arrived in bursts");
    assert_ends(&ran, "greeting", "inconclusive", "1 surplus line");
    assert_ends(&ran, "separator", "inconclusive", "puts `|` between key and value");
}

#[test]
fn a_full_disk_is_not_blamed_for_a_loss_that_needs_none() {
    let careless = "
workload:
  requests:
    run: while read line; do { seq 9000 >> /data/pad && echo $line >> /data/log; } && echo ok || echo no; done
    fail: 'no'
faults: [{disk_full: {free: 128KiB, then: free}}]";
    let here = TestFolder::new();
    let ran = run(&here, SHELL_LOG, &[("careless", careless)]);
    let entry = assert_ends(&ran, "careless", "violation", "lost-ack");
    assert_eq!(entry["faults"][0]["effect"], "refused-cleanly");
}

#[test]
fn enospc_from_a_call_that_needs_no_disk_is_not_a_full_disk() {
    let limited = r#"
guest: {programs: [ipcmk]}
volumes: {data: {fs: ext4}}
workload:
  script:
    run: |
      echo 0 > /proc/sys/kernel/shmmni
      echo @try n 1; ipcmk -M 4096 2>&1 | grep 'No space left'; echo n 1 1<> /data/log; sync; echo @ack
target: {command: {setup: echo n 0 > /data/log}}
faults: [{disk_full: {free: 4MiB}}]
crash: {states: 2}"#;
    let here = TestFolder::new();
    let ran = run(&here, SHELL_LOG, &[("limited", limited)]);
    assert_ends(&ran, "limited", "inconclusive", "disk_full never fired");
}

#[test]
fn a_large_value_that_sets_off_endless_writing_is_given_up() {
    let here = TestFolder::new();
    let scenario = r#"
volumes: {data: {fs: posix}}
target: {command: {setup: touch /data/log, dump: cat /data/log}}
workload:
  requests:
    run: |
      while read -r line; do
        while [ ${#line} -gt 3000 ]; do echo "$line" > /data/junk; echo busy; done
        echo "$line" >> /data/log; sync /data/log; echo ok
      done
    send: "{key} {value}"
    ack: ok
    overwrite: false
    ops: 5
crash: {states: 12, unflushed: drop}
"#;
    here.write("store.yaml", scenario);
    here.run(&["store.yaml"])
        .exits(0)
        .says("with 4000 bytes and no crash, a few operations wrote over 4 MiB");
}
