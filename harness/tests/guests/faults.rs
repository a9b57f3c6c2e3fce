//! Faults fire, combine, and are counted; a correct target survives them.

use crate::sandbox::Sandbox;

const SMALL: &str = "
target: {minidb: {}}
workload: {append: {clients: 2, ops: 90, checkpoint_every: 20}}
crash: {states: 8}
";

#[test]
fn minidb_survives_each_fault_and_their_combinations() {
    let full = "{disk_full: {volume: wal, free: 64KiB, then: free}}";
    let bulk = "workload: {bulk: {clients: 2}}";
    let cases = [
        (
            "write",
            "faults: [{io_error: {volume: data, on: write, path: '**/*.heap', times: 2}}]"
                .to_owned(),
        ),
        ("flush", "faults: [{io_error: {volume: wal, on: flush}}]".to_owned()),
        (
            "deep",
            "faults: [{crash_in_recovery: {depth: 2}}, {neighbour_fsync: {volume: data}}]"
                .to_owned(),
        ),
        ("free", format!("{bulk}\nfaults: [{full}, {{crash_in_recovery: {{}}}}]")),
        (
            "killed",
            format!("{bulk}\nfaults: [{full}]\ncrash: {{by: kill, states: 2, unflushed: [drop]}}"),
        ),
    ];
    let sandbox = Sandbox::new();
    sandbox.write("small.yaml", SMALL).shell("mkdir cases");
    for (name, change) in &cases {
        sandbox.write(&format!("cases/{name}.yaml"), &format!("extends: ../small.yaml\n{change}"));
    }
    let ran = sandbox.run(&["cases"]).exits(0);
    for (name, _) in cases {
        let entry = ran.entry(name);
        let faults = entry["faults"].as_array().unwrap();
        assert!(
            !faults.is_empty() && faults.iter().all(|fault| fault["fired"].as_u64() > Some(0)),
            "{entry}"
        );
    }
    assert_eq!(ran.entry("flush")["faults"][0]["effect"], "stopped");
}

#[test]
fn a_failed_read_reaches_the_program() {
    let scenario = r#"
target:
  command:
    setup: echo old > /data/source; echo 0 > /data/n
    dump: echo n $(cat /data/n)
workload:
  script:
    run: for n in 1 2; do echo "@try n $n"; if cat /data/source; then echo $n 1<> /data/n; sync; echo @ack; else echo @fail; fi; done
faults: [{io_error: {on: read, path: /data/source, times: 2}}]
crash: {states: 4}
"#;
    let sandbox = Sandbox::new();
    let ran = sandbox.write("read.yaml", scenario).run(&["read.yaml"]).exits(0);
    assert_eq!(ran.entry("read")["faults"][0]["fired"], 2);
}

#[test]
fn a_setup_that_a_crash_can_break_is_caught_only_when_asked() {
    let scenario = "
target:
  command:
    setup: if mkdir /data/store; then sync; echo 1 > /data/store/version; fi
    check: test -s /data/store/version
workload: {script: {run: echo @try n 1; echo 1 > /data/n; sync; echo @ack}}
promise: consistent
crash: {states: 30}
";
    let sandbox = Sandbox::new();
    sandbox.write("setup.yaml", scenario).run(&["setup.yaml"]).exits(0);
    sandbox
        .run(&["setup.yaml", "--set", "crash.during_setup=true", "--fail-fast", "--shrink", "0s"])
        .exits(1)
        .says("corrupt");
}

#[test]
fn no_cut_lies_before_the_step_that_starts_the_promise() {
    let unsynced =
        ["minidb-bug-skip-wal-fsync", "--set", "workload.bank.ops=20", "--set", "crash.states=6"];
    let steps = [
        "--set",
        "steps=[{after_ops: 20, run: sync, promise_starts: true}]",
        "--set",
        "expect=pass",
    ];
    let ran = Sandbox::new().run(&[&unsynced[..], &steps].concat());
    // After the sync nothing is left to lose, or even to write.
    ran.exits(3).says("no crash state differs from the starting one");
}
