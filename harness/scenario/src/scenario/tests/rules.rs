//! A well-formed scenario is refused if it cannot run or cannot be judged.

use super::*;
use crate::target::command::CommandConfig;

const REQUESTS: &str = "target: {command: {start: s, dump: d}}
workload: {requests: {port: 1, send: '{key} {value}', ack: ok}}";

/// Asserts that `base` is valid, and that each change alone makes it wrong for the given reason.
#[track_caller]
pub fn assert_refused(base: &str, changes: &[(&str, &str)]) {
    one(base, &[]);
    for (set, cause) in changes {
        assert_says(&refusal(base, &[set]), &[cause]);
    }
}

#[test]
fn a_rule_points_at_the_value() {
    let message = refusal(format!("{MINIDB}faults:\n  - io_error: {{volume: dta}}"), &[]);
    assert_says(&message, &["s.yaml:4:24: faults.0.io_error.volume: there is no", "mean `data`"]);
}

#[test]
fn guest_and_volumes() {
    assert_refused(
        SCRIPT,
        &[
            ("name=''", "one line of text"),
            ("env.A-B=1", "a variable's name"),
            ("guest.memory=64M", "from 128MiB"),
            ("guest.user=a b", "a user's name"),
            ("guest.files.a=Cargo.toml", "starts with `/`"),
            ("guest.files./=Cargo.toml", "guest.rootfs"),
            ("guest.files.'/a/../b'=Cargo.toml", "`..`"),
            ("guest.files./data/a=Cargo.toml", "would hide"),
            ("volumes.data=null", "needs a volume"),
            ("volumes={a: {}, b: {}, c: {}, d: {}, e: {}, f: {}, g: {}, h: {}}", "at most 8"),
            ("volumes.usr={}", "of its own"),
            ("volumes.a/b={}", "a volume's name"),
            ("volumes.data.size=8M", "ext4 needs at least 16MiB"),
            ("volumes.data={fs: xfs, size: 256M}", "xfs needs at least 300MiB"),
            ("volumes.data={fs: btrfs, size: 64M}", "btrfs needs at least 128MiB"),
            ("volumes.data.size=2T", "at most 1TiB"),
            ("volumes.data.size=20001K", "multiple of 4KiB"),
            ("volumes.data.sector_size=1000", "power of two"),
            ("volumes.data.mount_options=a, b", "without spaces"),
            ("volumes.data.mkfs_options=-L 'a", "quote is not closed"),
        ],
    );
}

#[test]
fn posix_volumes() {
    assert_refused(
        &format!("{SCRIPT}volumes: {{data: {{fs: posix}}}}"),
        &[
            ("volumes.log={fs: xfs}", "all volumes are posix, or none, and `log` is xfs"),
            ("volumes.data.mount_options=sync", "has no disk"),
            ("volumes.data.mkfs_options=-q", "has no disk"),
            ("volumes.data.cache=write-through", "has no disk"),
            ("volumes.data.cache=write-through", "has no disk"),
            ("volumes.data.size=512K", "posix needs at least 1MiB"),
            ("volumes.data.copy_of=/usr", "needs `guest.rootfs: host`"),
            ("crash.by=kill", "no machine to kill"),
            ("crash.by=sysrq", "no machine to kill"),
            ("faults=[neighbour_fsync]", "no journal"),
        ],
    );
    let database = one(MINIDB, &["volumes.data={fs: posix, fsync_saves_name: true}"]);
    assert_eq!(database.volumes["wal"], database.volumes["data"]);
}

#[test]
fn the_files_of_one_command() {
    assert_refused(
        "target: {files: {atomic: true}}\nworkload: {command: {run: [touch, a]}}",
        &[
            ("workload.command.run=[]", "needs a program"),
            ("workload.command.disk_full=true", "needs `fs: posix`"),
            ("workload.script.run=x", "cannot run this workload"),
            ("target.files.dump=cat a", "replace this rule"),
            ("target.files.verify=' '", "cannot be empty"),
            ("target.files.ignore=['a[']", "unclosed character class"),
            ("volumes.log={}", "exactly one volume"),
            ("promise=consistent", "`prefix` or `durable`"),
            ("faults=[restart]", "takes no faults"),
            ("crash.by=kill", "needs `crash.by: power-cut`"),
        ],
    );
}

#[test]
fn databases() {
    assert_refused(
        MINIDB,
        &[
            ("volumes.data=null", "cannot be deleted"),
            ("volumes.wal=null", "no volume `wal`"),
            ("target.minidb.wal_volume=log", "no volume `log`"),
            ("target.minidb.bug=skip-wal-sync", "mean `skip-wal-fsync`"),
            ("target.minidb.settings.fsnyc=on", "mean `fsync`"),
            ("target.minidb.settings.fsync=maybe", "on or off"),
            ("target.postgres.settings.fsync=\"a\\nb\"", "one line"),
            ("workload=sql", "cannot run this workload"),
            ("workload.script.run=x", "cannot run this workload"),
            ("workload=bulk", "never end"),
            ("workload.bank.clients=0", "from 1 to 64"),
            ("workload.bank.clients=65", "from 1 to 64"),
            ("workload.bank.ops=0", "from 1 to"),
        ],
    );
    let folder = Folder::new();
    assert_refused(
        &format!("{}workload: sql", folder.fake_postgres()),
        &[
            ("crash.by=kill", "needs `power-cut`"),
            ("promise=prefix", "needs `durable`"),
            ("steps=[{after_ops: 1, run: x}]", "no steps"),
            ("faults=disk_full", "under this fault"),
            ("workload.sql.files=missing.sql", "does not exist"),
        ],
    );
}

#[test]
fn commands() {
    assert_refused(
        SCRIPT,
        &[
            ("workload=bank", "cannot run this workload"),
            ("workload.script.run=' '", "cannot be empty"),
            ("target.command.dump=null", "without `dump`"),
            ("target.command.ready=true", "no `start`"),
            ("crash.during_setup=true", "with `setup`"),
            ("steps=[{after_ops: 1, sql: x}]", "takes no SQL"),
        ],
    );
    let consistent = "target: {command: {setup: s, check: c}}\nworkload: {script: {run: r}}
promise: consistent\ncrash: {during_setup: on}";
    assert_refused(
        consistent,
        &[
            ("target.command.check=null", "nothing would be tested"),
            ("promise=prefix", "without `dump`"),
            ("crash.by=kill", "needs `crash.by: power-cut`"),
        ],
    );
    assert_refused(
        REQUESTS,
        &[
            ("workload.requests.run=r", "not both"),
            ("workload.requests.port=null", "needs `port` or `run`"),
            ("workload.requests.port=70000", "too large"),
            ("target.command.start=null", "nothing would listen"),
            ("workload.requests.send=a {key}", "must hold {value}"),
            ("workload.requests.send=a {key} {val}", "mean `{value}`"),
            ("workload.requests.ack=ok {Key}", "mean `{key}`"),
            ("workload.requests.fail=o", "also be a failure"),
        ],
    );
}

#[test]
fn crashes_faults_and_steps() {
    assert_refused(
        MINIDB,
        &[
            ("crash.states=0", "from 1 to"),
            ("crash.unflushed=[]", "at least one"),
            ("crash.unflushed=[drop, drop]", "twice"),
            ("timeouts.op=0s", "from 1ms"),
            ("timeouts.op=900years", "from 1ms"),
            ("expect=[]", "never be met"),
            ("faults=[disk_full, disk_full]", "already fills"),
            ("faults=[crash_in_recovery, crash_in_recovery]", "twice"),
            ("faults.0.crash_in_recovery.depth=5", "from 1 to 4"),
            ("faults.0.disk_full.free={min: 2M, max: 1M}", "more than `max`"),
            ("faults.0.disk_full.free=512M", "cannot be free"),
            ("faults.0.neighbour_fsync.volume=x", "no volume `x`"),
            ("faults.0.io_error.times=0", "at least 1"),
            ("faults.0.io_error={on: flush, path: /a}", "no path"),
            ("faults.0.io_error.path=/a[", "not a valid glob"),
            ("faults.0.io_error.path=base/*", "try `**/base/*`"),
            ("steps=[{after_ops: 1}]", "nothing to do"),
            ("steps=[{after_ops: 1, sql: a, run: b}]", "not both"),
            ("steps=[{after_ops: 2, run: a}, {after_ops: 1, run: b}]", "in order"),
            ("steps=[{after_ops: 401, run: a}]", "after 400 operations"),
            ("steps=[&s {after_ops: 1, promise_starts: yes}, *s]", "earlier step"),
        ],
    );
    assert_refused(
        &format!("{MINIDB}crash: {{by: process}}"),
        &[("crash.unflushed=tear", "only `keep`"), ("faults=crash_in_recovery", "by: process")],
    );
}

#[test]
fn a_scenario_that_is_built_in_code_meets_the_same_rules() {
    use crate::target::TargetChoice;
    use crate::workload::{Requests, WorkloadChoice};

    let target = CommandConfig { dump: Some("cat /data/db".to_owned()), ..Default::default() };
    let requests = Requests::to_command("store".to_owned(), "{key} {value}", "ok");
    let built = crate::Scenario::new(
        "s",
        TargetChoice::Command(target),
        WorkloadChoice::Requests(requests),
    );
    let mut scenario = built.validated().unwrap();
    scenario.crash.states = Some(0);
    let refusal = scenario.validated().unwrap_err().to_string();
    assert!(refusal.starts_with("the scenario: crash.states: "), "{refusal}");
}
