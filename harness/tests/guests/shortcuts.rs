//! Forks, `close` and `open`, and learnt timeouts, with a real driver that can make each of them wrong.

use crate::folder::{Ran, TestFolder};
use crate::sandbox::finish;

const STORE: &str = r#"
guest: {rootfs: host, files: {/app: .}}
volumes: {data: {fs: posix}}
target: {command: {setup: touch /data/log; sync}}
workload:
  requests:
    run: /usr/bin/python3 -S /app/store.py
    send: put {key} {value}
    ack: ok
    get: get {key}
    close: close
    open: open
    ops: 12
    value_size: 16
crash: {states: 80, during_setup: false}
"#;
const UNMODIFIED: [&str; 2] = ["workload.requests.close=null", "workload.requests.open=null"];

fn run(flaw: &str, sets: &[&str], flags: &[&str]) -> Ran {
    run_in(&TestFolder::new(), flaw, sets, flags)
}

fn run_in(here: &TestFolder, flaw: &str, sets: &[&str], flags: &[&str]) -> Ran {
    here.write("store.yaml", STORE).write("store.py", include_str!("programs/reopening_store.py"));
    let mut command = here.command(&["run", "store.yaml", "--seed=1", "--jobs=1", "--out=out"]);
    command.arg(format!("--set=env.FLAW={flaw}")).args(sets.iter().map(|it| format!("--set={it}")));
    finish(command.args(flags).env("CRASHFARM_LOG", "debug"), here.path())
}

#[test]
fn a_driver_that_forgets_its_store_on_close_serves_many_states() {
    let ran = run("none", &[], &[]).exits(0).says("forks: true, hurries: true, reopens: true");
    assert_eq!(ran.says("one driver served many states").said.matches("note:").count(), 1);
    run("no-sync", &[], &[]).exits(1).says("reopens: true").says("Fix: fsync");
}

#[test]
fn a_cache_that_outlives_close_ends_the_shortcut_and_hides_no_loss() {
    let note = "each state got a new driver, since after `close` it shows other data";
    run("cache", &[], &[]).exits(0).says(note).says("forks: true, hurries: true, reopens: false");
    run("cache+no-sync", &[], &[]).exits(1).says(note).says("lost-ack");
}

#[test]
fn a_cache_that_the_trial_misses_makes_the_run_begin_again() {
    run("late-cache", &[], &[]).exits(0).says("reopens: true").says("the run began again");
}

#[test]
fn a_driver_that_holds_a_file_after_close_is_not_kept() {
    run("keeps-file", &[], &[]).exits(0).says("after `close` it still has a file of a volume open");
}

#[test]
fn a_program_is_forked_unless_it_then_does_otherwise() {
    run("none", &UNMODIFIED, &[]).exits(0).says("forks: true");
    run("fails-in-fork", &UNMODIFIED, &[]).exits(0).says("forks: false, hurries: true");
    run("no-sync", &UNMODIFIED, &[]).exits(1).says("forks: true").says("lost-ack");
}

#[test]
fn a_trap_in_the_memory_of_the_driver_that_has_recovered_is_found_and_replays() {
    let here = TestFolder::new();
    let sets = ["crash.unflushed=[tear]", "workload.requests.ops=40", "crash.states=30"];
    run_in(&here, "stale-offset", &sets, &[])
        .exits(1)
        .says("found lost-ack: when written to after");
    here.crashfarm(&["replay", "out/findings/store-1"]).exits(1);
}

#[test]
fn what_a_process_writes_is_read_by_one_with_another_hash_seed() {
    let sets = ["crash.unflushed=[tear]", "workload.requests.ops=40", "crash.states=30"];
    for sets in [sets.to_vec(), [&sets[..], &UNMODIFIED].concat()] {
        let ran = run("own-hash", &sets, &["--shrink=0s"]).exits(1).says("forks: true");
        assert!(!ran.said.contains("quick way"), "{}", ran.said);
    }
}

#[test]
fn a_driver_that_takes_one_request_at_a_time_is_sent_none_ahead() {
    run("one-per-read", &UNMODIFIED, &[]).exits(0).says("forks: true, hurries: false");
}

#[test]
fn with_a_job_for_each_core_quick_recoveries_keep_to_one_and_are_compared_with_others() {
    let (here, cores) =
        (TestFolder::new(), rustix::thread::sched_getaffinity(None).unwrap().count());
    assert!(cores > 1, "this test needs two cores");
    here.write("store.yaml", STORE).write("store.py", include_str!("programs/reopening_store.py"));
    let (jobs, check) =
        (format!("--jobs={cores}"), "--set=target.command.check=test $(nproc) -gt 1");
    let ran =
        here.crashfarm(&["run", "store.yaml", "--seed=1", "--set=env.FLAW=none", &jobs, check]);
    ran.exits(0).says("the run began again").says("only it shows this: `check` exited");
}

#[test]
fn fresh_takes_no_shortcut() {
    let ran = run("fails-in-fork+cache", &["crash.states=20"], &["--fresh"]).exits(0);
    assert!(!ran.said.contains("shortcuts"), "{}", ran.said);
}

#[test]
fn a_hang_has_had_the_whole_timeout_of_its_scenario() {
    let sets = ["timeouts.start=9s", "crash.write_after=false"];
    run("hangs", &sets, &[]).exits(1).says("found hang: `get` has no answer");
}

#[test]
#[ignore = "it waits for several slow recoveries"]
fn a_recovery_that_is_only_slower_than_all_before_it_is_no_hang() {
    let sets = ["crash.write_after=false", "workload.requests.ops=3", "crash.states=30"];
    let ran = run("slow", &sets, &[]).exits(0).says("dump: 8.");
    assert!(!ran.said.contains("began again"), "{}", ran.said);
}

#[test]
fn close_needs_open_and_a_command() {
    run("none", &UNMODIFIED[1..], &[]).exits(2).says("needs `open` too");
    let sets = ["workload.requests.run=null", "workload.requests.port=7", "target.command.start=x"];
    run("none", &sets, &[]).exits(2).says("is only for a command");
}
