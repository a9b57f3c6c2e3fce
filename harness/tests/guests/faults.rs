//! Faults fire, combine, and are counted; a correct target survives them.

use crate::folder::TestFolder;

const SMALL: &str = "
target: {minidb: {}}
workload: {append: {clients: 2, ops: 90, checkpoint_every: 20}}
crash: {states: 8}
";

#[test]
#[ignore = "slow: `make test-slow` runs it"]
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
    let here = TestFolder::new();
    here.write("small.yaml", SMALL).shell("mkdir cases");
    for (name, change) in &cases {
        here.write(&format!("cases/{name}.yaml"), &format!("extends: ../small.yaml\n{change}"));
    }
    let ran = here.run(&["cases"]).exits(0);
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
    let here = TestFolder::new();
    let ran = here.write("read.yaml", scenario).run(&["read.yaml"]).exits(0);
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
volumes: {data: {fs: posix}}
promise: consistent
crash: {states: 30}
";
    let here = TestFolder::new();
    here.write("setup.yaml", scenario).run(&["setup.yaml"]).exits(0);
    here.run(&["setup.yaml", "--set", "crash.during_setup=true", "--fail-fast", "--shrink", "0s"])
        .exits(1)
        .says("corrupt");
}

#[test]
fn no_cut_lies_before_the_step_that_starts_the_promise() {
    // Switching fsync on makes minidb sync all that it wrote before.
    let scenario = "
target: {minidb: {settings: {fsync: off}}}
workload: {append: {ops: 24}}
volumes: {data: {fs: posix}}
steps: [{after_ops: 20, sql: alter system set fsync = on}]
matrix: {steps.0.promise_starts: [true, false]}
crash: {states: 20}
";
    let here = TestFolder::new();
    let ran = here
        .write("switch.yaml", scenario)
        .run(&["switch.yaml", "--fail-fast", "--shrink", "0s"])
        .exits(1);
    assert_eq!(ran.entry("true")["verdict"], "pass");
    assert_eq!(ran.entry("false")["verdict"], "violation");
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_full_disk_is_noticed_however_the_program_writes_and_only_then() {
    let scenario = "
guest: {programs: [./indirect]}
volumes: {data: {fs: xfs}}
target: {command: {check: ls /data}}
workload: {script: {run: indirect $WAY}}
promise: consistent
faults: [{disk_full: {free: 3584KiB, then: free}}]
crash: {states: 2}
";
    let here = TestFolder::new();
    here.write("indirect.c", include_str!("programs/indirect.c"));
    here.write("full.yaml", scenario).shell("gcc -o indirect indirect.c");
    here.write("ways.yaml", "{extends: full.yaml, matrix: {env.WAY: [io_uring, aio, mmap]}}");
    let ran = here.run(&["ways.yaml"]).exits(0);
    for way in ["io_uring", "aio", "mmap"] {
        assert_eq!(ran.entry(way)["faults"][0]["effect"], "refused-cleanly", "{way}");
    }

    let elsewhere = "workload.script.run=echo @try a 1; echo > /dev/full || sleep 1; \
                     echo 1 1<> /data/a; sync; echo @ack";
    // It overwrites a block that it already has, so the volume never refuses it anything.
    let setup = "target.command.setup=echo 0 > /data/a";
    here.run(&["full.yaml", "--set", elsewhere, "--set", setup])
        .exits(3)
        .says("disk_full never fired");
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_full_volume_really_grows() {
    let scenario = r#"
matrix: {volumes.data.fs: [ext4, xfs, btrfs]}
target: {minidb: {}}
workload: {bulk: {clients: 1, ops: 25}}
volumes: {data: {size: 320MiB}}
steps: [{after_ops: 25, run: "test $(($(stat -f -c '%b * %S' /data) >> 20)) -gt 500"}]
faults: [{disk_full: {free: 256KiB, then: grow}}]
crash: {states: 3}
"#;
    let here = TestFolder::new();
    let ran = here.write("grow.yaml", scenario).run(&["grow.yaml"]).exits(0);
    assert!(ran.entries().iter().all(|entry| entry["faults"][0]["fired"] == 1), "{}", ran.said);
}

/// The step falls due just as the client ends. Many runs at once let either of the two come first.
#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_step_after_the_last_operation_runs_though_a_fault_has_made_others_fail() {
    let scenario = "
target: {minidb: {}}
workload: {bulk: {clients: 1, ops: 25}}
volumes: {data: {fs: posix}}
steps: [{after_ops: 25, run: sync}]
faults: [{disk_full: {free: 256KiB}}]
crash: {states: 1}
";
    let args = ["run", "last.yaml", "--seed", "1", "--seeds", "100", "--jobs", "8"];
    TestFolder::new()
        .write("last.yaml", scenario)
        .crashfarm(&args)
        .exits(0)
        .says("100 of 100 runs");
}

/// All clients have sent an operation before the first of them is written.
#[test]
fn an_io_error_waits_for_an_ack() {
    let scenario = r#"
guest: {rootfs: host}
volumes: {data: {fs: posix, ordered_appends: true}}
target:
  command:
    setup: touch /data/log
    dump: tac /data/log | sort --stable --unique --key 1,1
workload:
  requests:
    run: |
      while read line; do
        touch /tmp/sent-$$; until [ $(ls /tmp/sent-* | wc -l) -ge 6 ]; do :; done
        flock /tmp sh -c "! [ -e /tmp/failed ] && echo $line >> /data/log && sync /data/log ||
          ! touch /tmp/failed" || exit
        echo ok
      done
    send: "{key} {value}"
    ack: ok
    clients: 6
    ops: 12
    value_size: 16
faults: [io_error]
crash: {states: 2, during_setup: false, write_after: false}
"#;
    TestFolder::new().write("s.yaml", scenario).run(&["s.yaml"]).exits(0).says("fired 1 time");
}
