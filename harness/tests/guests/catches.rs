//! Every fault and every way to crash catches a bug, and passes a control that lacks one of the two.

use crate::folder::TestFolder;

/// Runs a scenario, which must be caught, and its control, which must pass.
fn catches(scenario: &str, kind: &str, control: &str) {
    let here = TestFolder::new();
    here.write("bug.yaml", &format!("{scenario}\nexpect: [{kind}]"));
    here.write("control.yaml", &format!("extends: bug.yaml\nexpect: pass\n{control}"));
    let ran = here.run(&["bug.yaml", "control.yaml", "--fail-fast", "--shrink", "0s"]).exits(0);
    assert_eq!(ran.entry("bug")["verdict"], "violation");
    assert_eq!(ran.entry("control")["verdict"], "pass");
}

/// A log to which each line of input is appended by the shell text `append`.
fn log_store(append: &str) -> String {
    format!(
        "guest: {{programs: [sync]}}
volumes: {{data: {{size: 16MiB}}}}
target: {{command: {{setup: touch /data/log, dump: 'grep ^k /data/log | tac | awk \"/^k.* v.*\\.$/ && !seen[\\$1]++\" | tr -d .'}}}}
workload:
  requests:
    run: while read line; do {append}; done
    send: '{{key}} {{value}}.'
    ack: ok
    fail: 'no'
    ops: 12
    value_size: 16
"
    )
}

#[test]
fn kill_and_sysrq_catch_a_write_that_only_the_page_cache_has() {
    for by in ["kill", "sysrq"] {
        let store = log_store("echo $line >> /data/log; echo ok");
        catches(
            &format!("{store}crash: {{by: {by}, states: 2}}"),
            "lost-ack",
            "crash: {by: process}",
        );
    }
}

#[test]
fn process_catches_a_write_that_only_the_program_has() {
    // It writes when its input ends, which a dry run waits for and a kill does not.
    let store = log_store(
        "all=\"$all$line\\n\"; echo ok; done; for _ in 1; do printf \"$all\" >> /data/log",
    );
    let control =
        "workload: {requests: {run: 'while read line; do echo $line >> /data/log; echo ok; done'}}";
    catches(&format!("{store}crash: {{by: process, states: 3}}"), "lost-ack", control);
}

#[test]
fn io_error_catches_a_failed_sync_that_is_ignored() {
    let store = log_store("echo $line >> /data/log; sync /data/log || true; echo ok");
    let fault = "crash: {states: 8}\nfaults: [{io_error: {path: /data/log, times: 99}}]";
    catches(&format!("{store}{fault}"), "lost-ack", "faults: []");
}

#[test]
fn disk_full_catches_a_failed_write_that_is_ignored() {
    let store = log_store(
        "printf \"%44000s\\n%s\\n\" x \"$line\" >> /data/log || true; sync /data/log; echo ok",
    );
    let fault = "crash: {states: 8}\nfaults: [{disk_full: {free: 128KiB}}]";
    catches(&format!("{store}{fault}"), "lost-ack", "faults: []");
}

#[test]
fn crash_in_recovery_catches_a_recovery_that_rewrites_its_log_in_place() {
    let store = log_store("echo $line >> /data/log; sync /data/log; echo ok").replace(
        "dump: '",
        "dump: 'cp /data/log /tmp/log; true > /data/log; sync; cat /tmp/log > /data/log; sync; ",
    );
    catches(
        &format!("{store}crash: {{states: 24}}\nfaults: [crash_in_recovery]"),
        "lost-ack",
        "faults: []\ncrash: {states: 4}",
    );
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn neighbour_fsync_catches_a_rename_that_reaches_the_disk_before_its_data() {
    let scenario = r#"
target: {command: {check: 'test ! -e /data/new || test -s /data/new'}}
workload:
  script:
    run: |
      commits() { head -1 /proc/fs/jbd2/*/info; }
      echo @try a 1; echo 1 > /data/t; $SYNC; mv /data/t /data/new
      before=$(commits); until [ "$(commits)" != "$before" ]; do touch /data/other; done
      echo @ack
promise: consistent
faults: [neighbour_fsync]
crash: {states: 12}"#;
    catches(scenario, "corrupt", "env: {SYNC: sync}");
}
