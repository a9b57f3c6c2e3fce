//! Servers and libraries that are driven with no script: `http`, `requests`, SQL clients and clusters.

use std::io::Write;
use std::process::Stdio;

use crate::folder::{Ran, TestFolder};

/// What keeps these runs short.
const QUICK: &str = "
volumes: {data: {fs: posix, ordered_appends: true}}
crash: {states: 6, during_setup: false, write_after: false}
";

const HTTP: &str = r#"
guest: {rootfs: host, files: {/store.py: store.py}}
env: {BUG: none}
target: {command: {start: python3 -S /store.py}}
workload:
  http: {port: 8080, put: "PUT /{key}", get: "GET /{key}", delete: "DELETE /{key}", ops: 40, value_size: 20}
"#;

const REDIS: &str = r#"
guest: {rootfs: host}
env: {FSYNC: always}
target:
  command:
    start: redis-server --dir /data --appendonly yes --appendfsync $FSYNC
workload:
  requests:
    port: 6379
    send: SET {key} {value}
    ack: +OK
    delete: DEL {key}
    get: GET {key}
    batch:
      send: "MULTI\nSET {key} {value}\nSET {key2} {value2}\nEXEC"
      ack: {matches: "\\*2\n.OK\n.OK"}
    checkpoint: SAVE
    clients: 3
    ops: 40
    value_size: 20
"#;

/// Each member has a file for each value, and the first says which value each key has.
const CLUSTER: &str = r#"
guest: {rootfs: host}
env: {SYNCED: 1 2 3}
target:
  command:
    members: 3
    start: exec sleep 1000
    ready: 'true'
    dump: cd /data1; for key in $(ls | grep ^k); do echo $key $(cat /data$MEMBER/$(cat $key)); done
workload:
  requests:
    run: |
      while read key value; do
        for member in 1 2 3; do echo $value > /data$member/$value; done
        for member in $SYNCED; do sync /data$member/$value /data$member; done
        cd /data1; echo $value > new; sync new; mv new $key; sync .
        echo ok
      done
    send: '{key} {value}'
    ack: ok
    ops: 4
    value_size: 12
timeouts: {check: 3s}
"#;

fn folder(scenario: &str) -> TestFolder {
    let here = TestFolder::new();
    here.write("s.yaml", &format!("{scenario}{QUICK}"));
    here.write("store.py", include_str!("programs/http_store.py"));
    here
}

fn run(here: &TestFolder, sets: &[&str]) -> Ran {
    here.run_with(&["s.yaml", "--fail-fast", "--shrink", "0s"], sets)
}

#[test]
fn http_passes_a_sound_store_and_catches_a_lost_delete() {
    let here = folder(HTTP);
    run(&here, &["crash.write_after=true"]).exits(0);
    run(&here, &["env.BUG=delete", "crash.states=40"])
        .exits(1)
        .says("expected to be absent, found");
}

#[test]
fn a_value_that_was_read_is_promised_unless_the_scenario_says_otherwise() {
    let (here, sets) = (folder(HTTP), ["env.BUG=read", "crash.states=20", "workload.http.ops=12"]);
    run(&here, &sets).exits(1).says("1 operation returned by a read and then lost");
    run(&here, &[&sets[..], &["workload.http.promise_reads=false"]].concat()).exits(0);
}

#[test]
fn a_read_that_comes_before_the_sync_is_named_in_the_cause() {
    let sets = ["--set=env.BUG=read", "--set=crash.states=20", "--set=workload.http.ops=12"];
    folder(HTTP)
        .run(&[&["s.yaml"][..], &sets].concat())
        .exits(1)
        .says("before the read that shows it")
        .says("set `promise_reads: false`");
}

#[test]
fn a_store_that_never_syncs_is_told_so_though_a_kill_harms_it_too() {
    let scenario = r#"
guest: {rootfs: host}
target: command
workload:
  requests:
    run: >-
      while read key value; do if [ -z "$value" ]; then cat /data/$key 2>/dev/null || printf nil; echo;
      else printf $value > /data/$key; sync /data; echo ok; fi; done
    send: "{key} {value}"
    ack: ok
    get: {send: "{key}", absent: nil}
    ops: 6
    value_size: 20
"#;
    folder(scenario)
        .run(&["s.yaml", "--set=crash.states=40"])
        .exits(1)
        .says("is not synced in time")
        .says("is changed in a way that is not atomic");
}

#[test]
fn a_checkpoint_after_recovery_meets_what_an_earlier_one_has_left() {
    let here = folder(
        r#"
guest: {rootfs: host, files: {/log_store.py: log_store.py}}
env: {BUG: none}
target: {command: {setup: touch /data/log}}
workload:
  requests:
    run: python3 -S /log_store.py
    send: put {key} {value}
    ack: ok
    delete: put {key} nil
    get: get {key}
    checkpoint: compact
    ops: 16
    value_size: 20
"#,
    );
    here.write("log_store.py", include_str!("programs/log_store.py"));
    let sets = ["crash.write_after=true", "crash.states=60"];
    run(&here, &sets).exits(0);
    here.run(&["s.yaml", "--set", sets[0], "--set", sets[1], "--set=env.BUG=stale"])
        .exits(1)
        .says("when written to after recovery")
        .says("Fix: have recovery remove or repair it");
}

#[test]
fn a_script_announces_its_reads() {
    let here = folder(
        "guest: {rootfs: host}
env: {READ: '@read:b'}
target: {command: {setup: echo 0 > /data/n, dump: echo n $(cat /data/n)}}
workload:
  script:
    run: echo @try:a n 1; echo 1 1<> /data/n; echo $READ n $(cat /data/n); sync /data/n; echo @ack:a",
    );
    run(&here, &[]).exits(1).says("returned by a read and then lost");
    run(&here, &["env.READ=saw"]).exits(0);
}

#[test]
fn only_a_whole_2xx_is_an_ack() {
    let sets = ["env.BUG=misleads", "workload.http.clients=1", "workload.http.ops=100"];
    run(&folder(HTTP), &sets).exits(0);
}

#[test]
fn a_wrong_path_is_named_with_no_crash() {
    let sets = ["workload.http.put=POST /{key}"];
    run(&folder(HTTP), &sets).exits(3).says("501 Not Implemented for `POST /{key}`");
}

#[test]
fn redis_takes_deletes_reads_batches_and_checkpoints_in_a_guest() {
    run(
        &folder(REDIS),
        &[
            "volumes.data={fs: ext4, ordered_appends: null}",
            "guest={rootfs: null, programs: redis-server}",
            "crash.states=3",
        ],
    )
    .exits(0);
}

#[test]
fn redis_is_caught_with_no_dump() {
    run(&folder(REDIS), &["env.FSYNC=no"]).exits(1).says("lost-ack");
}

#[test]
fn bank_runs_through_the_client_of_sqlite() {
    let here = folder(
        "guest: {rootfs: host}
env: {SYNC: extra, MODE: -list}
target: command
workload:
  bank: {client: 'sqlite3 $MODE -cmd \"pragma synchronous=$SYNC\" /data/db', ops: 12}",
    );
    run(&here, &["crash.write_after=true"]).exits(0);
    run(&here, &["env={SYNC: 'off', MODE: -box}"]).exits(1);
    run(&here, &["env.MODE=-readonly"]).exits(3).says("making the workload's tables");
}

#[test]
fn every_member_of_a_cluster_is_read_back() {
    let here = folder(CLUSTER);
    run(&here, &[]).exits(0);
    run(&here, &["env.SYNCED=1 2"]).exits(1).says("member 3 (found) disagrees with member 1");
}

#[test]
fn each_member_of_a_cluster_has_its_port() {
    let start =
        "target.command.start=redis-server --port $PORT --dir /data$MEMBER --appendonly yes";
    let sets = ["target.command.members=2", start, "timeouts.check=3s", "workload.requests.ops=4"];
    // Nothing copies the writes from the first to the second.
    run(&folder(REDIS), &sets).exits(3).says("member 2 (found) disagrees with member 1");
}

#[test]
fn what_the_guest_lacks_is_named_at_once() {
    let here = folder(HTTP);
    // Polled until its timeout, this would take an hour.
    run(&here, &["target.command.ready=kurl localhost | grep up", "timeouts.start=1h"])
        .exits(3)
        .says("the guest has no `kurl`");
    run(&here, &["target.command.start=python3 /app.py"])
        .exits(3)
        .says("add `/app.py: HOST_PATH` to `guest.files`");
    run(&here, &["guest.rootfs=null", "target.command.setup=cat /etc/os-release"])
        .exits(3)
        .says("add `/etc/os-release: /etc/os-release` to `guest.files`");
}

#[test]
fn what_ready_prints_is_shown_only_if_it_never_succeeds() {
    let here = folder(REDIS);
    let complain = "echo 'FATAL cannot connect' >&2; false";
    let ready = format!(
        "target.command.ready=test -e /tmp/asked && redis-cli ping || (touch /tmp/asked; {complain})"
    );
    let ran = run(&here, &[&ready, "env.FSYNC=no", "crash.states=2"]).exits(1);
    assert!(!ran.said.contains("cannot connect"), "{}", ran.said);
    let never = format!("target.command.ready={complain}");
    run(&here, &[&never, "timeouts.start=3s"]).exits(3).says("cannot connect");
}

#[test]
fn a_scenario_opens_a_shell_where_its_setup_would_run() {
    let here = folder(CLUSTER);
    let mut command =
        here.command(&["shell", "s.yaml", "--set", "target.command.setup=touch /data$MEMBER/made"]);
    let mut shell = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let script = b"ls /data1; echo $SYNCED; sh -ec \"$CRASHFARM_SETUP\"; ls /data1\n";
    shell.stdin.take().unwrap().write_all(script).unwrap();
    assert_eq!(
        String::from_utf8(shell.wait_with_output().unwrap().stdout).unwrap(),
        "1 2 3\nmade\n"
    );
}

#[test]
fn each_template_passes_and_fails_as_its_comment_says() {
    for template in ["library", "server", "http"] {
        let here = TestFolder::new();
        here.crashfarm(&["init", "s.yaml", "--template", template]).exits(0);
        run(&here, &["crash.states=3"]).exits(0);
        here.shell("sed -i 's/= EXTRA/= OFF/' s.yaml");
        run(&here, &["crash.states=3"]).exits(1);
    }
}
