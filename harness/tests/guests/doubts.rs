//! A run that proves nothing exits with 3 and says why; a target that misbehaves gets a verdict.

use crate::sandbox::Sandbox;

const BASE: &str = r#"
target:
  command:
    setup: echo 0 > /data/n
    dump: echo "n $(cat /data/n)"
workload:
  script:
    run: for n in 1 2; do echo "@try n $n"; echo $n 1<> /data/n; sync; echo @ack; done
crash: {states: 4}
timeouts: {op: 10m, check: 10m}
"#;

const ONE_WRITE: &str = "echo @try n 1; echo 1 1<> /data/n; sync; echo @ack";

/// Runs each change to the base scenario, and checks its verdict and what is said of it.
fn check(code: i32, verdict: &str, cases: &[(&str, &str)]) {
    let sandbox = Sandbox::new();
    sandbox.write("base.yaml", BASE).shell("mkdir cases");
    for (index, (change, _)) in cases.iter().enumerate() {
        sandbox.write(
            &format!("cases/case-{index:02}.yaml"),
            &format!("extends: ../base.yaml\n{change}"),
        );
    }
    let ran = sandbox.run(&["cases", "--fail-fast", "--shrink", "0s"]);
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
                &(command("check", "echo 9 > /data/n") + "crash: {by: process}"),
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
