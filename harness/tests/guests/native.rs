//! States of real filesystems are recovered in the sandbox, and a guest keeps that honest.

use crate::folder::{Ran, TestFolder};

/// A correct log. `dump` runs `$ALSO` first, in which only a guest has a first disk.
const LOG: &str = r#"
env: {ALSO: 'true'}
volumes: {data: {size: 16MiB}}
target: {command: {setup: touch /data/log, dump: 'eval "$ALSO"; cat /data/log'}}
workload:
  script:
    run: for n in 1 2 3 4; do echo @try k$n v; echo k$n v >> /data/log; sync; echo @ack; done
crash: {states: 10, background: quiet, during_setup: false, write_after: false}
"#;

fn run(here: &TestFolder, machine: &str, also: &str) -> Ran {
    here.write("log.yaml", &LOG.replace("'true'", &format!("'{also}'")));
    here.run(&["log.yaml", "--accel", "tcg", "--machine", machine, "--shrink", "0s"])
}

#[test]
fn a_state_with_the_same_files_is_inferred_unless_all_stays_in_the_guest() {
    let here = TestFolder::new();
    let native = run(&here, "auto", "true").exits(0).entry("log");
    assert_eq!(native["machine"], "sandbox");
    assert!(native["states_inferred"].as_u64() > Some(0), "{native}");
    let in_guest = run(&here, "vm", "true").exits(0).entry("log");
    assert_eq!((&in_guest["machine"], &in_guest["states_inferred"]), (&"tcg".into(), &0.into()));
}

#[test]
fn a_recovery_that_needs_its_guest_stays_there() {
    let here = TestFolder::new();
    let ran = run(&here, "auto", "test -b /dev/vda")
        .exits(0)
        .says("states are checked in a guest, since");
    assert_eq!(ran.entry("log")["machine"], "tcg");
}

#[test]
fn what_only_the_sandbox_shows_is_no_finding() {
    let here = TestFolder::new();
    let ran = run(&here, "auto", "test -b /dev/vda || grep -q k4 /data/log").exits(3);
    assert_eq!(ran.says("only the sandbox shows").entry("log")["findings"], serde_json::json!([]));
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_cross_check_shows_what_only_a_guest_meets() {
    let also = "case $(wc -l < /data/log) in 1 | 3) test ! -b /dev/vda;; esac";
    let here = TestFolder::new();
    here.write(
        "log.yaml",
        &LOG.replace("'true'", &format!("'{also}'")).replace("states: 10", "states: 40"),
    );
    let arguments = ["log.yaml", "--accel=tcg", "--cross-check", "--fail-fast", "--shrink=0s"];
    // The states that follow stay in the guest, where they may be findings.
    assert_ne!(here.run(&arguments).says("only the guest shows").code, Some(0));
}
