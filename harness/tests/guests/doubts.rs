//! A run that proves nothing exits with 3 and says why; a target that misbehaves gets a verdict.

use crate::folder::TestFolder;

const BASE: &str = r#"
target:
  command:
    setup: echo 0 > /data/n
    dump: echo "n $(cat /data/n)"
workload:
  script:
    run: for n in 1 2; do echo "@try n $n"; echo $n 1<> /data/n; sync; echo @ack; done
volumes: {data: {fs: posix}}
crash: {states: 4}
timeouts: {op: 10m, check: 10m}
"#;

const ONE_WRITE: &str = "echo @try n 1; echo 1 1<> /data/n; sync; echo @ack";

/// Runs each change to the base scenario, and checks its verdict and what is said of it.
fn check(code: i32, verdict: &str, cases: &[(&str, &str)]) {
    let here = TestFolder::new();
    here.write("base.yaml", BASE).shell("mkdir cases");
    for (index, (change, _)) in cases.iter().enumerate() {
        here.write(
            &format!("cases/case-{index:02}.yaml"),
            &format!("extends: ../base.yaml\n{change}"),
        );
    }
    let ran = here.run(&["cases", "--fail-fast", "--shrink", "0s"]);
    assert_ne!(ran.code, Some(2), "{}", ran.said);
    for (index, (change, reason)) in cases.iter().enumerate() {
        let entry = ran.entry(&format!("case-{index:02}"));
        assert_eq!(entry["verdict"], verdict, "{change}\n{entry}");
        assert!(entry.to_string().contains(reason), "{change}\n{entry}");
    }
    ran.exits(code);
}

fn script(run: &str) -> String {
    format!("workload: {{script: {{run: {run:?}}}}}\n")
}

fn command(key: &str, text: &str) -> String {
    format!("target: {{command: {{{key}: {text:?}}}}}\n")
}

#[test]
fn a_run_that_proves_nothing_is_inconclusive() {
    let impatient = |change: String| change + "timeouts: {op: 2s}";
    let requests = |run: &str| {
        format!("workload: {{requests: {{run: {run:?}, send: '{{key}} {{value}}', ack: ok}}}}\n")
    };
    let in_memory = script("echo @try n 1; echo @ack") + "promise: consistent";
    check(
        3,
        "inconclusive",
        &[
            (&script("echo @try n 1; echo 1 > /data/n"), "no operation was acknowledged"),
            (&script("echo @try n 1; (sleep 600; echo @ack) &"), "no operation was acknowledged"),
            (&impatient(requests("cat > /dev/null")), "no line equal to"),
            (&requests("exit 4"), "exited with status 4"),
            (&script(&format!("{ONE_WRITE}; exit 7")), "exited with status 7"),
            (&impatient(script("sleep 600")), "neither ended nor printed"),
            (&impatient(script("yes")), "neither ended nor printed"),
            (&script("echo @ack"), "no @try is open"),
            (&script("head -c 17000000 /dev/zero"), "longer than the limit"),
            (&command("dump", "echo n 0"), "the dump does not match what was written"),
            (&command("dump", "echo n 0; echo n 0"), "repeats a key"),
            (&command("dump", "cat /dev/zero"), "printed more than the limit"),
            (&command("check", "echo unwell; false"), "fails without any crash"),
            (&command("start", "echo no such option; exit 2"), "no such option"),
            (&command("setup", "false"), "`setup` exited with status 1"),
            (
                &(command("check", "echo 9 > /data/n")
                    + "crash: {by: process}\nvolumes: {data: {fs: ext4}}"),
                "changes what `dump` shows",
            ),
            (&in_memory, "changed no file"),
            ("faults: [{disk_full: {free: 64MiB}}]", "disk_full never fired"),
            ("faults: [{io_error: {path: /data/other}}]", "io_error never fired"),
            ("steps: [{after_ops: 9, run: sync}]", "ended before the step"),
        ],
    );
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_target_that_fails_only_after_a_crash_is_a_finding() {
    // Between the two syncs, the marker is durable and the work unfinished.
    let marked = script(&format!("touch /data/busy; sync; {ONE_WRITE}; rm /data/busy"))
        + "crash: {states: 12}\n";
    let when_marked = |key: &str, text: &str| {
        marked.clone() + &command(key, &format!("if [ -e /data/busy ]; then {text}; fi"))
    };
    let hang = when_marked("check", "sleep 600") + "timeouts: {check: 5s}";
    let half =
        script("echo @try a 1 b 1; echo a 1 > /data/a; sync; echo b 1 > /data/b; sync; echo @ack")
            + &command("dump", "cat /data/a /data/b 2> /dev/null || true")
            + "crash: {states: 12}";
    check(
        1,
        "violation",
        &[
            (&when_marked("start", "exit 1"), "no-start"),
            (&hang, "\"hang\""),
            (&half, "\"partial\""),
        ],
    );
}

#[test]
fn odd_but_legal_output_passes() {
    let not_utf8 = r#"v=$(printf 'a\377'); echo "@try n $v"; printf '\376\033[2J\n'; echo $v > /data/t; sync; mv /data/t /data/n; sync; echo @ack"#;
    let deletes = "echo @try:a n -; echo @try:b n 5; echo @abort:b; rm /data/n; sync; echo @ack:a";
    let dump = command("dump", "if [ -e /data/n ]; then echo n $(cat /data/n); fi");
    check(0, "pass", &[(&script(not_utf8), "pass"), (&(script(deletes) + &dump), "pass")]);
}

/// Runs a scenario on posix volumes.
fn run_on_posix(scenario: &str, sets: &[&str]) -> crate::folder::Ran {
    let here = TestFolder::new();
    here.write("s.yaml", scenario).run_with(&["s.yaml", "--set=volumes.data.fs=posix"], sets)
}

const THREE_WRITES: &str = r#"
workload: {script: {run: 'for n in 1 2 3; do echo "@try k$n v"; echo "k$n v" >> /data/log; sync; echo @ack; done'}}
crash: {states: 12, write_after: false}
"#;

#[test]
fn a_server_that_leaves_nothing_to_judge_gets_no_pass() {
    let scenario =
        format!("promise: consistent\ntarget: {{command: {{start: 'true'}}}}{THREE_WRITES}");
    run_on_posix(&scenario, &[]).exits(3).says("nothing was judged");
    let daemon = "target.command.start=([ -s /data/log ] || exec sleep 999) &";
    run_on_posix(&scenario, &[daemon]).exits(1).says("went to the background, and is gone");
}

#[test]
fn what_ready_prints_does_not_turn_a_hang_into_an_error() {
    let scenario = r#"
target:
  command:
    start: "[ ! -e /data/log ] || ! grep -qv '^k. v$' /data/log && touch /tmp/up; exec sleep 999"
    ready: test -e /tmp/up || { echo error >&2; exit 1; }
    dump: cat /data/log || true
faults: [{bit_rot: {how: [junk]}}]
timeouts: {start: 1s}"#;
    run_on_posix(&format!("{scenario}{THREE_WRITES}"), &[]).exits(1).says("(hang in");
}

#[test]
fn a_state_is_not_inferred_from_one_with_other_times() {
    let scenario = r#"
guest: {programs: [ls]}
target:
  command:
    setup: printf 00 | tee /data/a > /data/b; touch -t 200001010000 /data/b
    dump: cd /data; echo "k $(cat $(ls -t a b | head -1))"
workload:
  script:
    run: |
      for it in b1 a2 b3 a4; do
        n=${it#?}; echo "@try k $n$n"
        for at in 0 1; do printf $n | dd of=/data/${it%?} bs=1 seek=$at conv=notrunc 2> /dev/null; done
        sync; echo @ack
      done
crash: {write_after: false}"#;
    run_on_posix(scenario, &[]).exits(1).says("nobody wrote");
}

#[test]
fn under_prefix_what_was_once_safe_stays_so() {
    let scenario = r#"
promise: prefix
target: {command: {dump: cat /data/log 2> /dev/null || true}}
workload:
  script:
    run: |
      for n in 1 2 3 4; do
        echo "@try k$n v"; { cat /data/log 2> /dev/null || true; echo "k$n v"; } > /data/next; sync
        [ -z "$ASIDE" ] || [ $n = 1 ] || mv /data/log /data/old
        mv /data/next /data/log; echo @ack
      done
crash: {write_after: false}"#;
    run_on_posix(scenario, &[]).exits(0);
    run_on_posix(scenario, &["env.ASIDE=1"]).exits(1).says("had survived an earlier crash");
}

#[test]
fn a_compaction_passes_though_its_dump_never_changes() {
    let scenario = r#"
env: {SYNC: sync}
target: {command: {setup: echo k v > /data/db, dump: cat /data/db}}
workload: {script: {run: 'echo "@try k v"; cp /data/db /data/t; $SYNC; mv /data/t /data/db; sync; echo @ack'}}"#;
    run_on_posix(scenario, &[]).exits(0);
    run_on_posix(scenario, &["env.SYNC=true"]).exits(1);
}

#[test]
fn a_setup_that_runs_a_program_is_crashed_however_it_is_written() {
    let target = r#"
target:
  command:
    setup: sh -c '[ -e /data/conf ] || echo 1 > /data/conf; touch /data/log' > /dev/null
    dump: grep -q 1 /data/conf; cat /data/log"#;
    let ran = run_on_posix(&format!("{target}{THREE_WRITES}"), &["crash.states=30"]);
    ran.exits(1).says("/data/conf").says("`crash.sync_setup: false` tests that");
}
