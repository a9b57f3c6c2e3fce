//! Scenarios on posix volumes: planted bugs, faults, and what can be done with a finding.

use std::fs;

use serde_json::Value;

use crate::folder::{Ran, TestFolder};

const POSIX: &str = "--set=volumes.data.fs=posix";

const WAL: &str = "/wal/minidb-wal/*.wal";
const DATA: &str = "/data/minidb/{base/*/*.heap,base/*/*.index,catalog}";
const CONTROL: &str = "/data/minidb/control";
/// The databases 1 and 2 are those that `minidb init` makes.
const COPY: &str = "/data/minidb/base/{[3-9],??*}/*";

/// Each new file is synced, and its folder only if `$ALSO` names it.
const FILE_FOR_EACH_KEY: &str = r#"
guest: {programs: [sync]}
env: {ALSO: ''}
volumes: {data: {fs: posix}}
target:
  command:
    setup: mkdir /data/kv
    dump: cd /data/kv; for f in k*; do ! grep -qs v $f || echo "$f $(cat $f)"; done
workload:
  script:
    run: |
      for n in $(seq 8); do
        echo "@try k$n v$n"; echo v$n > /data/kv/k$n; sync /data/kv/k$n $ALSO; echo @ack
      done
crash: {states: 20}
"#;

/// A log to which `$APPEND` adds each line of input. A line counts once it has its full stop.
const LOG: &str = r#"
guest: {programs: [sync]}
volumes: {data: {fs: posix, size: 16MiB}}
target:
  command:
    setup: touch /data/log
    dump: tac /data/log | awk '/^k[^ ]* v[^ ]*\.$/ && !seen[$1]++' | tr -d .
workload:
  requests:
    run: while read line; do eval "$APPEND"; done
    send: '{key} {value}.'
    ack: ok
    fail: 'no'
    ops: 12
    value_size: 16
crash: {states: 20}
"#;

fn findings(entry: &Value) -> &[Value] {
    entry["findings"].as_array().unwrap()
}

fn blames(finding: &Value, glob: &str) -> bool {
    let glob = globset::Glob::new(glob).unwrap().compile_matcher();
    finding["cause"]["path"].as_str().is_some_and(|path| glob.is_match(path))
}

/// Asserts that a run has failed, and that one of its findings has this cause.
#[track_caller]
pub fn assert_finds(ran: &Ran, needs: &str, cause: &str, path: &str) {
    assert_eq!(ran.code, Some(1), "{}", ran.said);
    let fits =
        |it: &Value| it["needs"] == needs && it["cause"]["type"] == cause && blames(it, path);
    let all: Vec<Value> = ran.entries().iter().flat_map(|it| findings(it).to_vec()).collect();
    assert!(all.iter().any(fits), "no {needs}, {cause}, {path} in {all:#?}\n{}", ran.said);
}

fn run(scenario: &str, sets: &[&str]) -> (Ran, TestFolder) {
    let here = TestFolder::new();
    (here.write("store.yaml", scenario).run_with(&["store.yaml"], sets), here)
}

/// One test for each planted bug: it is caught, and each file that is blamed is the right one.
macro_rules! catches {
    ($($bug:ident: $($to_blame:ident)|+,)*) => {$(
        #[test]
        fn $bug() {
            let name = format!("minidb-bug-{}", stringify!($bug).replace('_', "-"));
            let here = TestFolder::new();
            // It stops at the first finding, so spare states cost nothing.
            let flags = [POSIX, "--set=crash.states=480", "--fail-fast", "--shrink=10m"];
            let ran = here.run(&[&[&*name], &flags[..]].concat()).exits(0);
            let entry = ran.entry(&name);
            let is_right = |it: &Value| [$($to_blame),+].iter().any(|glob| blames(it, glob));
            assert!(findings(&entry).iter().any(is_right), "{entry:#}");
            assert!(findings(&entry).iter().all(|it| is_right(it) || !blames(it, "*")), "{entry:#}");
        }
    )*};
}

mod planted {
    use super::*;

    catches! {
        ack_before_fsync: WAL,
        bgwriter_drops_fsync_request: DATA,
        control_file_no_dir_fsync: CONTROL,
        copy_skips_fsync: COPY,
        forget_cancels_new_fsync: DATA,
        ignore_short_write: WAL,
        no_full_page_writes: DATA,
        no_wal_checksum: WAL,
        page_before_wal: WAL,
        recovery_drops_wal_early: DATA | CONTROL,
        retry_failed_fsync: DATA,
        skip_wal_fsync: WAL,
        wal_sync_file_range: WAL,
    }
}

#[test]
fn correct_minidb_survives_every_fault() {
    let here = TestFolder::new();
    let bugs = ["ignore-short-write", "retry-failed-fsync", "recovery-drops-wal-early"];
    let names = bugs.map(|bug| format!("minidb-bug-{bug}"));
    let mended = ["--set=target.minidb.bug=none", "--set=expect=pass", "--set=crash.states=20"];
    here.write("restart.yaml", "{extends: minidb-safe, faults: [restart]}");
    let names = names.iter().map(|it| &**it).chain(["restart.yaml", POSIX]).chain(mended);
    let entries = here.run(&Vec::from_iter(names)).exits(0).entries();
    assert_eq!(entries.len(), 4);
    for entry in entries {
        assert!(entry["faults"][0]["fired"].as_u64() > Some(0), "{entry}");
    }
}

#[test]
fn only_the_strict_rule_loses_the_name_of_a_synced_file() {
    let strict = run(FILE_FOR_EACH_KEY, &[]);
    assert_finds(&strict.0, "strict-posix", "name-not-synced", "/data/kv/k*");
    run(FILE_FOR_EACH_KEY, &["volumes.data.fsync_saves_name=true"]).0.exits(0);
    run(FILE_FOR_EACH_KEY, &["env.ALSO=/data/kv"]).0.exits(0);
}

#[test]
fn a_rewrite_in_place_needs_only_a_kill() {
    let rewrite = r#"env.APPEND=all=$(cat /data/log); printf '%s\n' "$all" "$line" > /data/log; sync /data/log; echo ok"#;
    assert_finds(&run(LOG, &[rewrite]).0, "kill", "not-atomic", "/data/log");
}

#[test]
fn a_store_to_a_mapping_is_blamed_and_a_harmless_log_is_not() {
    let here = TestFolder::new();
    here.write("mapped.c", include_str!("programs/mapped.c")).shell("gcc -o mapped mapped.c");
    let scenario = r#"
guest: {programs: [./mapped]}
volumes: {data: {fs: posix}}
target:
  command:
    setup: head -c 4096 /dev/zero > /data/db
    dump: tr -d '\0' < /data/db | tac | awk '!seen[$1]++'
workload: {requests: {run: mapped $FLAG, send: '{key} {value}', ack: ok, ops: 12, value_size: 16}}
crash: {states: 12}
"#;
    let ran = here.write("mapped.yaml", scenario).run(&["mapped.yaml"]);
    assert_finds(&ran, "power-cut", "not-synced", "/data/db");
    assert!(!findings(&ran.entry("mapped")).iter().any(|it| blames(it, "*debug.log")));
    for machine in ["--machine=sandbox", "--machine=vm"] {
        here.run(&["mapped.yaml", "--set=env.FLAG=msync", machine]).exits(0);
    }
}

#[test]
fn io_error_catches_a_failed_sync_that_is_ignored() {
    let fault = "faults=[{io_error: {path: /data/log}}]";
    let careless = "env.APPEND=echo $line >> /data/log; sync /data/log || true; echo ok";
    assert_finds(&run(LOG, &[careless, fault]).0, "fault", "error-ignored", "/data/log");
    let careful = "env.APPEND=echo $line >> /data/log; sync /data/log || exit; echo ok";
    run(LOG, &[careful, fault]).0.exits(0).says("io_error on data fired");
}

#[test]
fn disk_full_catches_a_failed_write_that_is_ignored() {
    let fault = "faults=[{disk_full: {free: 0}}]";
    let careless =
        r#"env.APPEND=printf '\n%s\n' "$line" >> /data/log || true; sync /data/log; echo ok"#;
    assert_finds(&run(LOG, &[careless, fault]).0, "fault", "error-ignored", "/data/log");
    let careful = r#"env.APPEND=printf '\n%s\n' "$line" >> /data/log && sync /data/log && echo ok || echo no"#;
    run(LOG, &[careful, fault]).0.exits(0).says("disk_full on data fired");
}

#[test]
fn restart_catches_a_start_that_trusts_what_was_never_synced() {
    // Each start replaces the log with a copy, which only `$SYNC` syncs.
    let moves = "workload.requests.run=if [ -s /data/log ]; then cp /data/log /data/next; $SYNC; \
                 mv /data/next /data/log; sync /data; fi; \
                 while read line; do echo $line >> /data/log; sync /data/log; echo ok; done";
    let sets = |more| [moves, "faults=[restart]", "crash.write_after=false", more];
    assert_finds(&run(LOG, &sets("env.SYNC=':'")).0, "power-cut", "not-synced", "/data/log");
    run(LOG, &sets("env.SYNC=sync /data/next")).0.exits(0).says("restart");
}

#[test]
fn a_finding_is_shown_shrunk_exported_and_replayed() {
    let here = TestFolder::new();
    let ran = here.write("store.yaml", FILE_FOR_EACH_KEY).run(&["store.yaml", "--shrink=0s"]);
    let (page, finding) = (fs::read_to_string(ran.out.join("report.html")), ran.first_finding());
    assert!(page.unwrap().contains("create /data/kv/k"), "the timeline names no file");

    here.crashfarm(&["shrink", &finding]).exits(0).says("with 1 lost call");
    here.crashfarm(&["export", &finding, "store.finding"]).exits(0);
    fs::remove_dir_all(&ran.out).unwrap();
    here.crashfarm(&["explain", "--no-guest", "store.finding"]).exits(0).says("/data/kv/k");
    here.crashfarm(&["replay", "store.finding"]).exits(1).says("REPRODUCED");
}

#[test]
fn a_lost_ack_is_not_blamed_on_the_moment_at_which_its_file_is_still_empty() {
    let scenario = r#"
volumes: {data: {fs: posix}}
target: {command: {dump: 'test ! -e /data/k || echo k $(cat /data/k)'}}
workload: {script: {run: 'echo @try k v; echo v > /data/k; echo @ack'}}
crash: {write_after: false}
"#;
    let ran = TestFolder::new().write("two.yaml", scenario).run(&["two.yaml"]).exits(1);
    let findings = ran.said.lines().filter(|line| line.contains("Cause: /data/k"));
    let causes = findings.collect::<String>();
    assert!(causes.contains("not synced") && causes.contains("not atomic"), "{}", ran.said);
}
