//! The gate for CI, with a real store on posix volumes: baselines, `known`, and what is shown.

use std::fs;

use serde_json::{Value, json};

use crate::folder::{Ran, TestFolder};
use crate::nightly::crashfarm;

/// One file a key. `BUG=dir` forgets the directory's fsync, and `BUG=all` syncs nothing.
const STORE: &str = r#"
env: {BUG: dir}
volumes: {data: {fs: posix}}
target:
  command:
    setup: mkdir /data/kv
    dump: cd /data/kv; for f in k*; do [ ! -e $f ] || echo "$f $(cat $f)"; done
workload:
  requests:
    run: |
      while read k v; do
        echo $v > /data/kv/.tmp
        [ $BUG = all ] || sync /data/kv/.tmp
        mv /data/kv/.tmp /data/kv/$k
        [ $BUG != none ] || sync /data/kv
        echo ok
      done
    send: '{key} {value}'
    ack: ok
    ops: 8
    value_size: 12
crash: {states: 10, write_after: false}
"#;
const KNOWN: &str = "known.0={cause: name-not-synced, path: /data/kv/*, why: see issue <7>}";

fn store() -> TestFolder {
    let here = TestFolder::new();
    here.write("store.yaml", STORE);
    here
}

fn read(ran: &Ran, name: &str) -> String {
    fs::read_to_string(ran.out.join(name)).unwrap()
}

/// Checks the exit code, and that all four reports agree with it.
#[track_caller]
fn ends(ran: Ran, code: i32) -> Ran {
    let ran = ran.exits(code);
    let (sign, class) = match code {
        0 => ('✅', "good"),
        1 => ('❌', "bad"),
        _ => ('❔', "unsure"),
    };
    assert!(read(&ran, "summary.md").starts_with(&format!("## {sign}")));
    assert!(read(&ran, "report.html").contains(&format!("<header class=\"{class}\">")));
    let xml = read(&ran, "junit.xml");
    assert_eq!((xml.contains("<failure "), xml.contains("<error ")), (code == 1, code == 3));
    assert_eq!(ran.entries().iter().all(|run| run["as_expected"] == true), code == 0);
    ran
}

#[test]
fn a_second_cause_is_new_to_a_baseline_and_the_first_is_known_on_another_seed() {
    let here = store();
    let run = |arguments: &str, out| {
        crashfarm(&here, &format!("run store.yaml --jobs 1 {arguments}"), out)
    };
    let first = ends(run("--seed 1 --fail-on new", "first"), 1).says("there is no --baseline");
    assert_eq!(first.entry("store")["findings"].as_array().unwrap().len(), 1);

    let gate = "--baseline first/summary.json --fail-on new";
    let again = ends(run(&format!("--seed 2 {gate} --fail-fast"), "again"), 0);
    let again =
        again.says("KNOWN store (seed 2)").says("\n  known: ").says("\nknown: lost-ack in store");
    assert_eq!(again.entry("store")["states_checked"], 10);

    let worse = ends(run(&format!("--seed 3 {gate} --set env.BUG=all"), "worse"), 1);
    worse.says("VIOLATION store").says("\n  new: ").says("(seed 3): not-synced, /data/kv/");

    // The journal knows nothing of the gate, so each later command applies its own.
    ends(crashfarm(&here, "merge again --baseline first", "strict"), 1);
    ends(crashfarm(&here, &format!("merge first {gate}"), "lenient"), 0);
    ends(crashfarm(&here, &format!("merge worse {gate}"), "still-worse"), 1);
    let resumed = ends(run(&format!("--resume {gate}"), "first"), 0);
    assert!(!resumed.said.contains("checked in"), "{}", resumed.said);
    run("--baseline no-such-night --fail-on new", "none").exits(2).says("no-such-night");

    ends(run("--seed 1 --fail-fast", "hasty"), 1);
    let hasty = ends(crashfarm(&here, &format!("merge hasty {gate}"), "hasty-merged"), 3);
    assert!(read(&hasty, "summary.md").contains("--fail-fast ended the run"));
}

#[test]
fn a_known_cause_passes_and_every_report_shows_it() {
    let here = store();
    let ran = ends(here.run(&["store.yaml", "--set", KNOWN, "--fail-fast"]), 0);
    let ran = ran.says("known to the scenario: see issue <7>").says("Fix: ").says("and lost: k");
    let entry = ran.entry("store");
    let finding = &entry["findings"][0];
    assert_eq!((&entry["verdict"], &entry["states_checked"]), (&json!("violation"), &json!(10)));
    assert_eq!((&finding["novelty"], &finding["excused"]), (&json!("known"), &json!(true)));
    assert_ne!(finding["symptoms"][0], Value::Null);
    for name in ["summary.md", "junit.xml", "report.html"] {
        let report = read(&ran, name);
        for part in ["name-not-synced, /data/kv/k", finding["needs"].as_str().unwrap(), "see issue"]
        {
            assert!(report.contains(part), "no {part} in {report}");
        }
    }
    let html = read(&ran, "report.html");
    assert!(html.contains("<dt>setup</dt><dd><pre>mkdir /data/kv</pre>") && !html.contains("<7>"));
    assert!(html.contains("<dt>workload</dt><dd><pre>while read k v; do"));

    let report = here.crashfarm(&["explain", "--markdown", "--no-guest", "out-1"]).exits(0);
    report.says("```text\nmkdir /data/kv\n```").says("## What was promised").says("Fix: ");
}

#[test]
fn known_hides_neither_another_cause_nor_a_doubt_nor_that_it_is_fixed() {
    let here = store();
    let run = |set| here.run(&["store.yaml", "--set", KNOWN, "--set", set]);
    ends(run("env.BUG=all"), 1).says("\n  new: ");
    let never_fires = "faults=[{io_error: {path: '**/nothing'}}]";
    ends(run(never_fires), 3).says("INCONCLUSIVE store").says("\n  known: ").says("never fired");
    let fixed = ends(run("env.BUG=none"), 0).says("gone: name-not-synced, /data/kv/* in store");
    assert!(read(&fixed, "summary.md").contains("see issue <7>"));
    assert!(read(&fixed, "report.html").contains("id=\"known-gone\""));
}

#[test]
fn a_promise_that_ignores_acks_counts_none_and_the_targets_error_is_quoted() {
    let here = store();
    let check = r#"target.command.check=for f in /data/kv/k*; do [ ! -e $f ] || [ -s $f ] || { echo "fatal:$f is blank"; exit 1; }; done"#;
    let sets =
        ["promise=consistent", "env.BUG=all", "expect=corrupt", "crash.write_after=true", check];
    let ran = ends(here.run_with(&["store.yaml"], &sets), 0);
    let ran = ran.says(": 10 states checked in").says("is blank").says("Fix: ");
    let (markdown, html) = (read(&ran, "summary.md"), read(&ran, "report.html"));
    assert!(
        markdown.contains("10 crash states checked") && markdown.contains("is blank`"),
        "{markdown}"
    );
    assert!(!html.contains("0 acks") && html.contains("<td>write after recovery</td>"));
}

/// A log with a compaction. `$BUGS` names the syncs that it lacks.
const LOG: &str = r#"
guest: {rootfs: host}
env: {BUGS: compact}
volumes: {data: {fs: posix, ordered_appends: true}}
target: {command: {setup: touch /data/log, dump: "awk '{v[$1]=$2} END {for (k in v) print k, v[k]}' /data/log"}}
workload:
  requests:
    run: |
      sync_in() { case $BUGS in *$1*) ;; *) sync $2;; esac; }
      while read verb line; do
        if [ $verb = put ]; then echo $line >> /data/log; sync_in put /data/log
        else cat /data/log > /data/next; sync_in compact /data/next; mv /data/next /data/log; sync /data; fi
        echo ok
      done
    send: put {key} {value}
    ack: ok
    checkpoint: compact
    checkpoint_every: 4
    ops: 12
    value_size: 12
crash: {states: 30, write_after: false}
"#;

#[test]
fn a_sync_that_another_call_lacks_for_the_same_file_is_new() {
    let here = TestFolder::new();
    here.write("log.yaml", LOG);
    let run =
        |arguments: &str, out| crashfarm(&here, &format!("run log.yaml --jobs 1 {arguments}"), out);
    run("--seed 1", "main").exits(1);
    run("--seed 2 --baseline main --fail-on new", "same").exits(0);
    let worse = run("--seed 3 --baseline main --fail-on new --set env.BUGS=compact+put", "worse");
    worse.exits(1).says(
        "new to the baseline: write /data/log, during a write, unsynced before the ack of a write",
    );
}

#[test]
fn a_rare_bug_among_many_known_states_is_new() {
    let here = TestFolder::new();
    let scenario = r#"
volumes: {data: {fs: posix}}
target:
  command:
    setup: mkdir /data/kv; echo 0 > /data/meta
    check: for f in /data/meta /data/kv/*; do [ ! -e $f ] || [ -s $f ] || exit 1; done
workload:
  script:
    run: |
      for n in $(seq 30); do
        echo "@try a $n"; echo $n > /data/kv/k$n; sync
        [ $n != "$RARE" ] || { echo $n > /data/meta; sync; }
        echo @ack
      done
promise: consistent
crash: {states: 200, write_after: false}
known: [{cause: not-atomic, path: /data/kv/*}]
"#;
    here.write("rare.yaml", scenario).run(&["rare.yaml"]).exits(0).says("KNOWN");
    here.run(&["rare.yaml", "--set=env.RARE=25"]).exits(1).says("not-atomic, /data/meta");
}

#[test]
fn a_baseline_of_an_unknown_format_is_refused() {
    let here = store();
    here.write("later.json", r#"{"format": 2, "scenarios": []}"#);
    here.run(&["store.yaml", "--baseline", "later.json"]).exits(2).says("is in format 2");
}
