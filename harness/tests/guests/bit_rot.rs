//! `bit_rot` on ext4 and on posix volumes: an error passes, and wrong or missing data does not.

use serde_json::{Value, json};

use crate::folder::{Ran, TestFolder};

/// Each line has a checksum. `$ON_DAMAGE` runs for a wrong one, and `$ON_ERROR` for a failed read.
/// Nothing reads the file `unread`.
const LOG: &str = r#"
env: {ON_DAMAGE: exit 1, ON_ERROR: exit 1}
volumes: {data: {size: 16MiB}}
target:
  command:
    setup: touch /data/log
    dump: |
      cat /data/log > /tmp/log || $ON_ERROR
      while read sum key value || [ -n "$sum" ]; do
        [ "$sum" = "$(echo "$key $value" | md5sum | cut -c -6)" ] || $ON_DAMAGE
        echo "$key $value"
      done < /tmp/log
workload:
  script:
    run: |
      for n in 1 2 3 4; do
        echo "@try k$n the-value-of-the-key"
        echo "$(echo "k$n the-value-of-the-key" | md5sum | cut -c -6) k$n the-value-of-the-key" | tee -a /data/unread >> /data/log
        sync; echo @ack
      done
faults: [bit_rot: {how: [flip, junk, read-error]}]
crash: {states: 12}
"#;

fn run(here: &TestFolder, sets: &[&str]) -> Ran {
    here.write("log.yaml", LOG).run_with(&["log.yaml"], sets)
}

fn table(entry: &Value) -> &Value {
    &entry["faults"][0]["files"]
}

#[test]
fn an_error_passes_and_only_what_is_read_is_damaged() {
    for fs in ["volumes.data.fs=posix", "volumes.data.fs=ext4"] {
        let here = TestFolder::new();
        let entry = run(&here, &[fs]).exits(0).says("right  detected  silently wrong").entry("log");
        assert_eq!(Vec::from_iter(table(&entry).as_object().unwrap().keys()), ["/data/log"]);
        assert!(table(&entry)["/data/log"]["detected"].as_u64() >= Some(10), "{entry}");
    }
}

#[test]
fn wrong_and_missing_rows_are_told_apart() {
    let here = TestFolder::new();
    for (on_damage, outcome) in [("true", "silently-wrong"), ("continue", "silently-lost")] {
        let sets = ["volumes.data.fs=posix", &format!("env.ON_DAMAGE={on_damage}")];
        let entry = run(&here, &sets).exits(1).entry("log");
        assert!(table(&entry)["/data/log"][outcome].as_u64() > Some(0), "{entry}");
        let [finding] = &entry["findings"].as_array().unwrap()[..] else { panic!("{entry}") };
        let cause = json!({"type": "damage-unnoticed", "path": "/data/log", "proven": true});
        assert_eq!((&finding["cause"], &finding["needs"]), (&cause, &"fault".into()));
    }
}

#[test]
fn an_ignored_read_error_is_caught_and_replays() {
    for fs in ["volumes.data.fs=posix", "volumes.data.fs=ext4"] {
        let here = TestFolder::new();
        let sets = [fs, "env.ON_ERROR=true", "faults=[bit_rot: {how: read-error}]"];
        let ran = run(&here, &sets).exits(1).says("of /data/log cannot be read");
        here.crashfarm(&["replay", &ran.first_finding()]).exits(1);
    }
}

#[test]
fn a_read_that_is_tried_without_end_is_a_hang() {
    let sets = [
        "volumes.data.fs=posix",
        "target.command.dump=until cat /data/log > /tmp/log; do :; done 2>&-; cut -c 8- /tmp/log",
        "faults=[bit_rot: {how: read-error}]",
        "crash.states=1",
        "timeouts.check=2s",
    ];
    run(&TestFolder::new(), &sets)
        .exits(1)
        .says("Fix: stop with an error when a read keeps failing");
}

#[test]
fn a_path_that_nothing_reads_is_no_pass() {
    let sets = ["volumes.data.fs=posix", "faults=[bit_rot: {path: /data/unread}]"];
    run(&TestFolder::new(), &sets).exits(3).says("found nothing to damage");
}

#[test]
fn checksums_make_the_difference_in_minidb_and_in_postgresql() {
    let names =
        ["minidb-rot", "minidb-rot-no-page-checksum", "postgres-rot", "postgres-rot-no-checksums"];
    let here = TestFolder::new();
    let sets = ["--set", "volumes.data.fs=posix", "--set", "volumes.wal.fs=posix"];
    let entries = here.run(&[&names[..], &sets].concat()).exits(0).entries();
    let count = |entry: &Value, outcome: &str| -> u64 {
        table(entry).as_object().unwrap().values().filter_map(|it| it[outcome].as_u64()).sum()
    };
    for pair in entries.chunks(2) {
        assert!(
            count(&pair[0], "detected") > 0 && count(&pair[1], "silently-wrong") > 0,
            "{pair:?}"
        );
    }
}
