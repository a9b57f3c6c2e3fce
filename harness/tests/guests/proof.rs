//! Every crash state, second crashes, long workloads and the audit of syncs, with real programs on FUSE.

use serde_json::{Value, json};

use crate::folder::{Ran, TestFolder};

const STORE: &str = r#"
guest: {files: {/usr/local/bin/store: store}}
volumes: {data: {fs: posix}}
target: {command: {setup: "cd /data; touch log count; truncate -s 1M spare", dump: store dump}}
workload:
  requests: {run: store, send: "{key} {value}", ack: ok, ops: 12, value_size: 16}
crash: {budget: 10m}
"#;

fn store() -> TestFolder {
    let here = TestFolder::new();
    here.write("store.yaml", STORE).write("store.c", include_str!("programs/needles.c"));
    here.shell("gcc -w -o store store.c");
    here
}

fn run(here: &TestFolder, flaw: &str, more: &[&str]) -> Ran {
    here.run(&[&["store.yaml", "--set", &format!("env.FLAW={flaw}")], more].concat())
}

fn coverage(ran: &Ran) -> Value {
    ran.entries()[0]["coverage"].clone()
}

#[test]
fn a_pass_says_how_much_it_has_checked_and_what_has_ended_it() {
    let here = store();
    let all = run(&here, "none", &[]).exits(0).says("every crash state of 1 recording (");
    let all = coverage(&all.says("not tried: a full disk, I/O errors, bit rot (`faults: all`)"));
    assert_eq!(
        (&all["level"], &all["kinds"], &all["limit"]),
        (&json!("all"), &all["kinds_checked"], &Value::Null)
    );
    assert!(all["second_crashes"].as_u64() > Some(0), "{all}");

    let capped =
        run(&here, "none", &["--set=crash.states=4"]).exits(0).says("`crash.states` buys more");
    assert_eq!(
        (&coverage(&capped)["level"], &capped.entries()[0]["states_checked"]),
        (&json!("sample"), &json!(4))
    );
    run(&here, "none", &["--set=crash.budget=1ms"]).exits(0).says("`crash.budget` buys more");
}

#[test]
fn bytes_that_no_recovery_reads_take_no_recoveries() {
    let all = coverage(&run(&store(), "scratch", &[]).exits(0));
    assert_eq!(all["level"], "all");
    assert!(
        all["states"].as_u64() > Some(12 << 20) && all["recoveries"].as_u64() < Some(300),
        "{all}"
    );
}

#[test]
fn a_recovery_that_reads_at_random_gives_no_proof() {
    let here = store();
    let ran = run(&here, "random-reads", &[]).exits(0).says("have differed in what they read");
    assert_eq!(coverage(&ran)["level"], "sample");
}

#[test]
fn the_order_of_states_does_not_depend_on_the_number_of_workers() {
    let (here, sets) = (
        store(),
        ["--set=env.FLAW=scratch", "--set=crash.states=150", "--set=crash.write_after=false"],
    );
    let checked = |jobs: &str| {
        let run =
            [&["run", "store.yaml", "--seed=1", "--jobs", jobs, "--out", jobs], &sets[..]].concat();
        let ran = Ran { out: here.path().join(jobs), ..here.crashfarm(&run).exits(0) };
        ran.entries()[0]["treatments"].clone()
    };
    assert_eq!(checked("1"), checked("3"));
}

#[test]
fn one_narrow_window_among_hundreds_is_met_at_once() {
    let here = store();
    let ran =
        run(&here, "split-write", &["--set=workload.requests.ops=300", "--fail-fast"]).exits(1);
    assert!(ran.entries()[0]["findings"][0]["first_at"].as_u64() < Some(32), "{}", ran.said);
}

#[test]
fn second_crashes_come_by_default() {
    let here = store();
    for (flaw, words) in [
        ("in-recovery", "this is a second crash, within the recovery from the first"),
        ("after-kill", "this is a second crash, after a kill and a restart"),
    ] {
        let ran = run(&here, flaw, &["--set=crash.write_after=true"]).exits(1).says(words);
        let finding = &ran.entries()[0]["findings"][0];
        assert_eq!(finding["cause"]["type"], "not-synced", "{}", ran.said);
        let folder = ran.out.join(finding["path"].as_str().unwrap());
        here.crashfarm(&["replay", folder.to_str().unwrap()]).exits(1);
    }
    run(&here, "on-start", &["--fail-fast"])
        .exits(1)
        .says("this crash follows a start on existing data");
}

#[test]
fn a_script_that_makes_each_file_once_is_not_crashed_while_it_makes_them_again() {
    let here = TestFolder::new();
    let scenario = r#"
guest: {programs: [sync]}
volumes: {data: {fs: posix}}
target: {command: {setup: "true", dump: 'cd /data; for f in k*; do ! grep -qs v $f || echo $f v; done'}}
workload:
  script:
    run: cd /data; for n in 1 2 3; do echo "@try k$n v"; echo v > k$n; sync k$n .; echo @ack; done
crash: {budget: 10m}
"#;
    let ran = here.write("s.yaml", scenario).run(&["s.yaml", "--set=crash.write_after=true"]);
    ran.exits(0).says("every crash state");
}

#[test]
fn what_a_restart_has_shown_is_promised_only_under_that_fault() {
    let (here, restart) = (store(), "--set=faults=[restart]");
    run(&here, "shows-unsynced", &[]).exits(0);
    run(&here, "shows-unsynced", &[restart, "--fail-fast"]).exits(1).says("lost-ack");
    run(&here, "none", &[restart]).exits(0);
}

#[test]
fn a_dump_that_changes_the_data_ends_second_crashes_and_not_the_run() {
    let dump = "--set=target.command.dump=store dump; truncate -s 0 /data/log";
    let here = store();
    let ran = run(&here, "none", &[dump, "--set=crash.write_after=false"]);
    assert_eq!(coverage(&ran.exits(0).says("no second crash was tried"))["second_crashes"], 0);
}

#[test]
fn with_no_ops_the_workload_goes_on_to_its_first_compaction() {
    let here = store();
    let ran = run(&here, "late-compaction", &["--set=workload.requests.ops=null", "--fail-fast"]);
    ran.exits(1).says("one more recording went on for");
    run(&here, "late-compaction", &["--set=workload.requests.ops=20"]).exits(0);
}

#[test]
fn all_faults_are_tried_each_in_a_run_of_its_own() {
    let here = store();
    let ran = run(&here, "none", &["--set=faults=all", "--set=crash.states=40", "--shrink=0s"]);
    let names =
        Vec::from_iter(ran.entries().iter().map(|it| it["name"].as_str().unwrap().to_owned()));
    let faults = ["", "[disk_full]", "[io_error]", "[bit_rot]", "[restart]", "[crash_in_recovery]"];
    assert_eq!(names, faults.map(|fault| format!("store{fault}")));
    // The store heeds no error, and its recovery writes nothing.
    assert_eq!(ran.entry("io_error")["verdict"], "violation", "{}", ran.said);
    assert_eq!(ran.entry("crash_in_recovery")["verdict"], "pass", "{}", ran.said);
    assert!(
        !ran.exits(1).says("`crash_in_recovery` could not fire here").said.contains("not tried")
    );
}

fn audited(ran: &Ran) -> Vec<(String, Option<bool>)> {
    let entry = ran.entries().remove(0);
    let row = |it: &Value| (it["path"].as_str().unwrap().to_owned(), it["needed"].as_bool());
    entry["syncs"].as_array().unwrap_or_else(|| panic!("{}", ran.said)).iter().map(row).collect()
}

#[test]
fn the_audit_says_which_syncs_are_needed() {
    let here = store();
    let ran = run(&here, "scratch", &["--audit-syncs"]).exits(0).says("protected nothing here");
    let syncs = audited(&ran.says("needed: without it, "));
    assert!(syncs.contains(&("/data/log".into(), Some(true))), "{syncs:?}");
    assert!(syncs.contains(&("/data/spare".into(), Some(false))), "{syncs:?}");
}

#[test]
fn of_two_syncs_that_each_would_do_the_audit_lets_only_one_go() {
    let here = TestFolder::new();
    here.shell("mkdir work; echo old > work/conf");
    let command =
        "cd work; echo new > t; sync t; dd if=/dev/null of=t conv=notrunc,fsync; mv t conf";
    let ran = here.crashfarm(&[
        "check",
        "--dir=work",
        "--out=out",
        "--audit-syncs",
        "--",
        "sh",
        "-ec",
        command,
    ]);
    let mut syncs = audited(&Ran { out: here.path().join("out"), ..ran.exits(0) });
    syncs.sort();
    assert_eq!(syncs, [("conf".into(), Some(false)), ("conf".into(), Some(true))]);
}

#[test]
fn the_audit_names_a_program_that_has_a_digit_in_its_name() {
    let here = TestFolder::new();
    here.shell("mkdir work; echo old > work/conf; cp /bin/sync sync2");
    let command = "cd work; echo new > t; ../sync2 t; mv t conf";
    let check = ["check", "--dir=work", "--audit-syncs", "--", "sh", "-ec", command];
    here.crashfarm(&check).exits(0).says("sync2");
}

#[test]
fn a_careful_copy_of_a_large_file_is_proven_without_trying_its_sectors() {
    let here = TestFolder::new();
    here.shell("echo old > conf");
    let command = "head -c 20M /dev/urandom > t; sync t; mv t conf";
    here.crashfarm(&["check", "--budget=10m", "--", "sh", "-ec", command])
        .exits(0)
        .says("every crash state");
}

#[test]
fn the_disk_fills_at_every_write_that_the_budget_allows() {
    let here = TestFolder::new();
    here.shell("for n in $(seq 30); do echo old > f$n; done");
    let command = "for n in $(seq 30); do echo new > t || [ $n = 21 ]; sync t; mv t f$n; done";
    let check = ["check", "--disk-full", "--budget=10m", "--", "sh", "-ec", command];
    here.crashfarm(&check).exits(1).says("a full disk can leave f21 empty");
}

#[test]
fn the_notice_of_a_recovery_is_no_error_of_a_dump() {
    let here = TestFolder::new();
    here.shell("echo old > conf");
    let check = |dump: &str| {
        let command = "touch lock; echo new > t; sync t; mv t conf; rm lock";
        here.crashfarm(&["check", "--dump", dump, "--", "sh", "-ec", command])
    };
    check("if [ -e lock ]; then echo recovered >&2; rm lock; fi; cat conf").exits(0);
    check("if [ -e lock ]; then echo broken >&2; fi; cat conf").exits(1);
}
