//! What a developer is told to do about a finding, and trying a fix with `retest`.

use std::fs;

use crate::check::Watched;
use crate::folder::{Ran, TestFolder};
use crate::posix::assert_finds;

/// Each put renames a new file into place, and keeps the one before as a backup.
const STORE: &str = r#"import json, os, sys

def save(pairs):
    with open("/data/db.new", "w") as new:
        json.dump(pairs, new)
        pass  # flush and sync
    if os.path.exists("/data/db"):
        os.rename("/data/db", "/data/db.bak")
    os.rename("/data/db.new", "/data/db")

name = next((it for it in ["/data/db", "/data/db.bak"] if os.path.exists(it)), None)
print("error: no plugins are installed", file=sys.stderr)
pairs = json.load(open(name)) if name else {}
for verb, key, *value in map(str.split, sys.stdin):
    if verb == "put":
        pairs[key] = value[0]
        save(pairs)
    print("ok" if verb == "put" else pairs.get(key, "nil"), flush=True)
"#;

const SCENARIO: &str = r#"
guest: {rootfs: host, files: {/app/store.py: store.py}}
volumes: {data: {fs: posix}}
target: command
workload:
  requests: {run: /usr/bin/python3 -S /app/store.py, send: "put {key} {value}", ack: ok, get: "get {key}", ops: 5, value_size: 12}
promise: prefix
"#;

#[track_caller]
fn only_finding(ran: &Ran) -> serde_json::Value {
    assert_eq!(ran.entries()[0]["findings"].as_array().unwrap().len(), 1, "{}", ran.said);
    ran.entries()[0]["findings"][0].clone()
}

#[test]
fn a_mode_that_is_set_too_late() {
    let watched = Watched::new("echo 'exit 0' > run; chmod 755 run");
    let late = "echo 'exit 0 #2' > t; sync t; mv t run; sync .; chmod 755 run";
    watched
        .check(&["--verify=./run"], late)
        .says("chmod")
        .says("With that mode, this state passes");
    let early = "echo 'exit 0 #2' > t; chmod 755 t; sync t; mv t run; sync .";
    watched.check(&["--verify=./run"], early).exits(0);
}

#[test]
fn two_transactions_that_must_be_one() {
    let watched = Watched::new("sqlite3 db 'create table t(n); insert into t values(5), (5)'");
    let steps = "update t set n = 4 where rowid = 1; update t set n = 6 where rowid = 2";
    let ran = watched.check(&["--dump=sqlite3 db .dump"], &format!("sqlite3 db '{steps}'"));
    assert!(!ran.says("BEGIN and COMMIT").said.contains("rename it into place"));
}

/// The first state to fail needs the sync only before the ack.
#[test]
fn a_fix_names_the_earliest_moment_at_which_its_sync_is_due() {
    let here = TestFolder::new();
    let put = r#"while read -r key value; do echo $value > /data/new; mv /data/new /data/$key; sync /data; echo ok; done"#;
    let dump = r#"cd /data; for key in $(ls | grep ^k); do echo "$key $(cat $key)"; done"#;
    let scenario = serde_json::json!({
        "volumes": {"data": {"fs": "posix"}},
        "target": {"command": {"dump": dump}},
        "workload": {"requests": {"run": put, "send": "{key} {value}", "ack": "ok", "ops": 10, "value_size": 12}},
    });
    let ran = here.write("s.yaml", &scenario.to_string()).run(&["s.yaml", "--fail-fast"]).exits(1);
    let ran = ran.says("Fix: fsync the new file before call ").says("With that, none of");
    assert!(!ran.said.contains("before the ack"), "{}", ran.said);
}

#[test]
fn a_sync_before_the_flush_names_its_line() {
    let python = r#"python3 -c 'import os
f = open("t1", "w"); f.write("new"); os.fsync(f.fileno())
f.close(); os.rename("t1", "conf2")'"#;
    let watched = Watched::new("echo old > conf2");
    let ran = watched.check(&[], python);
    assert_finds(
        &ran.says("flush the program's own buffer").says("<string>:3"),
        "power-cut",
        "not-synced",
        "conf2",
    );
}

#[test]
fn a_verdict_says_whether_a_full_disk_fails_too() {
    let (watched, flags) = (Watched::new("echo old > conf; echo new > ../new"), ["--disk-full"]);
    watched
        .check(&flags, "echo new > conf")
        .says("it fails with a full disk even if nothing crashes");
    watched.check(&flags, "cp ../new t; mv t conf").says("no state with a full disk has failed");
}

#[test]
fn a_python_store_gets_one_finding_with_its_line_and_its_error_and_is_retested() {
    let here = TestFolder::new();
    here.write("store.py", STORE).write("s.yaml", SCENARIO);
    let ran = here.run(&["s.yaml"]).exits(1);
    let ran = ran.says("in save at /app/store.py:4, called from /app/store.py:17");
    let finding = only_finding(&ran);
    assert_eq!(finding["cause"]["path"], "/data/db");
    assert!(finding["error"].as_str().unwrap().contains("JSONDecodeError"), "{finding}");

    let out = ran.says("crashfarm retest --fs ext4,xfs,btrfs ").out;
    let retest = || here.crashfarm(&["retest", "--jobs=1", out.to_str().unwrap()]);
    retest().exits(1).says("FAILS s (seed 1): 1 state checked");
    let mended = STORE.replace("pass  # flush and sync", "new.flush(); os.fsync(new.fileno())");
    here.write("other.py", &mended).write("s.yaml", &SCENARIO.replace(": store.py", ": other.py"));
    retest().exits(0).says("GONE s");
}

#[test]
fn a_check_is_retested_and_shown_on_a_real_filesystem_but_not_for_a_stranger() {
    let watched = Watched::new("echo old > conf; echo 'echo new > t; mv t fresh' > ../save");
    let (here, ran) = (&watched.around, watched.check(&["--durable"], "sh ../save").exits(1));
    let finding = ran.first_finding();
    here.crashfarm(&["retest", "--fs=ext4", &finding]).exits(1).says("on ext4");
    let mut stranger = here.command(&["retest", &finding]);
    let refusal = stranger.env("CRASHFARM_CACHE", here.path().join("cache")).output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("another user"), "{refusal:?}");
    fs::write(here.path().join("save"), "echo new > t; sync t; mv t fresh; sync .").unwrap();
    here.crashfarm(&["retest", &finding]).exits(0);
}

#[test]
fn a_cause_on_ext4_names_the_file_that_failed_there() {
    let watched = Watched::new("for n in 1 2 3; do echo old > part$n; done");
    let write = "for n in 4 5 6; do echo new > t; mv t part$n; done; touch done; sync done";
    let verify = "--verify=for f in part6; do [ ! -e $f ] || [ -s $f ] || { echo $f is blank; exit 1; }; done";
    let ran =
        watched.check(&["--fs=ext4", "--states=20", verify], write).says("given what it has lost");
    assert_finds(&ran, "power-cut", "not-synced", "part6");
}
