//! The built-in scenarios end as they expect. One invocation runs several, to share warm guests.

use crate::folder::{Ran, TestFolder};

/// A scenario that passes checks all its states; one that is caught stops there.
fn accept(scenarios: &[&str]) -> Ran {
    accept_with(scenarios, &[])
}

fn accept_with(scenarios: &[&str], sets: &[&str]) -> Ran {
    let ran = TestFolder::new()
        .run_with(&[scenarios, &["--fail-fast", "--shrink", "0s"]].concat(), sets)
        .exits(0);
    let verdicts =
        ran.said.lines().filter(|line| line.starts_with("PASS") || line.starts_with("CAUGHT"));
    assert!(verdicts.count() >= scenarios.len(), "{}", ran.said);
    ran
}

#[test]
fn the_demo_passes_and_then_catches() {
    let here = TestFolder::new();
    let ran = here.run(&[]).exits(0).says("PASS minidb-safe").says("CAUGHT minidb-lost-fsync");
    let entries = ran.entries();
    assert_eq!(entries[0]["states_checked"], 100);
    assert!(entries[0]["acks_checked"].as_u64().unwrap() > 300);
    for treatment in ["drop", "reorder", "tear"] {
        assert!(entries[0]["treatments"][treatment].as_u64() > Some(0), "{}", entries[0]);
    }
    assert_eq!(entries[1]["verdict"], "violation");
    let [finding] = &entries[1]["findings"].as_array().unwrap()[..] else { panic!("{}", ran.said) };
    assert_eq!(finding["cause"]["type"], "not-synced");
    assert!(ran.out.join(finding["path"].as_str().unwrap()).is_dir());
    ran.says("Fix: fsync /data/minidb/");
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn minidb_survives_real_crashes() {
    let sets = ["crash.states=3", "workload.bank.ops=150"];
    accept_with(&["minidb-kill", "minidb-sysrq", "minidb-process"], &sets);
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn minidb_survives_full_disks() {
    accept_with(&["minidb-data-full", "minidb-wal-full"], &["crash.states=12"])
        .says("disk_full on data fired")
        .says("disk_full on wal fired");
}

#[test]
fn postgres_keeps_its_promises() {
    let sets = ["crash.states=12", "workload.bank.ops=150", "volumes.data.fs=posix"];
    accept_with(&["postgres-safe", "postgres-async-commit"], &sets).says("12 states");
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn postgres_keeps_its_promises_on_ext4() {
    accept_with(&["postgres-safe"], &["crash.states=12", "workload.bank.ops=150"])
        .says("12 states");
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn postgres_is_caught_with_unsafe_settings() {
    accept(&["postgres-fsync-off", "postgres-async-commit-loses", "postgres-torn-page"]);
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn postgres_under_faults() {
    let few = ["postgres-data-full", "postgres-crash-in-recovery", "--set", "crash.states=4"];
    TestFolder::new()
        .run(&few)
        .exits(0)
        .says("No space left on device")
        .says("crash_in_recovery fired");
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn sqlite() {
    accept_with(&["sqlite-wal-sync"], &["crash.states=16", "workload.requests.ops=30"]);
    let small = ["crash.states=12", "workload.requests={ops: 20, value_size: 16}"];
    accept_with(&["sqlite-default", "sqlite-extra"], &small).says("fs=xfs").says("fs=btrfs");
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn redis_git_and_a_shell_script() {
    let small = ["crash.states=12", "workload.requests.value_size=16"];
    accept_with(&["redis-always", "redis-everysec"], &small);
    accept(&["git-default", "script-replace-file"]);
}

#[test]
fn a_lying_disk_turns_a_pass_into_a_violation() {
    let lie = ["script-replace-file", "--set", "volumes.data.cache=ignores-flush", "--fail-fast"];
    TestFolder::new().run(&[&lie[..], &["--shrink", "0s"]].concat()).exits(1).says("VIOLATION");
}
