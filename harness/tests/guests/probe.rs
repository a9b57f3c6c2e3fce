//! `crashfarm probe` tells the durable ways to write from the others, by real crashes.

use crate::folder::{Ran, TestFolder};

const DURABLE: [&str; 4] = ["fdatasync", "fsync", "O_DSYNC", "O_SYNC"];
const NOT_DURABLE: [&str; 3] = ["sync_file_range", "O_DIRECT", "none"];

struct Row {
    ops_a_second: f64,
    flushes_an_op: f64,
    /// The columns after the figures.
    rest: String,
}

fn probe(arguments: &[&str]) -> Ran {
    let ran = TestFolder::new().crashfarm(&[&["probe", "--seconds", "0.05"], arguments].concat());
    ran.exits(0).says("rates are those of the virtual disk")
}

#[track_caller]
fn row(ran: &Ran, method: &str, pattern: &str) -> Row {
    let mut rows = ran.said.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let words = rows.find(|words| words.starts_with(&[method, pattern])).expect(&ran.said);
    Row {
        ops_a_second: words[2].parse().unwrap(),
        flushes_an_op: words[3].parse().unwrap(),
        rest: words[4..].join(" "),
    }
}

#[test]
fn four_methods_are_durable_and_three_are_not() {
    let ran = probe(&["--pattern", "4x4k"]);
    for method in DURABLE {
        let row = row(&ran, method, "4x4k");
        // A file that is opened for it is synced at every write.
        let flushes = if method.starts_with("O_") { 4.0 } else { 1.0 };
        assert!(row.rest.starts_with("survived"), "{}", ran.said);
        assert!(row.flushes_an_op >= flushes && row.ops_a_second > 0.0, "{}", ran.said);
    }
    for method in NOT_DURABLE {
        assert_eq!(row(&ran, method, "4x4k").rest, "LOST", "{}", ran.said);
    }
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn nothing_is_durable_on_a_lying_disk_however_often_it_is_flushed() {
    let ran = probe(&["--pattern", "1x8k", "--cache", "ignores-flush"]);
    for method in DURABLE.into_iter().chain(NOT_DURABLE) {
        assert!(row(&ran, method, "1x8k").rest.starts_with("LOST"), "{}", ran.said);
    }
    assert!(row(&ran, "fsync", "1x8k").flushes_an_op >= 1.0, "{}", ran.said);
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn only_ftruncate_leaves_a_file_without_its_space() {
    let ran = probe(&["--method", "fdatasync", "--pattern", "write,fallocate,ftruncate"]);
    for (growth, later) in
        [("write", "succeeds"), ("fallocate", "succeeds"), ("ftruncate", "fails")]
    {
        let rest = row(&ran, "fdatasync", growth).rest;
        assert!(rest.starts_with("survived") && rest.ends_with(later), "{}", ran.said);
    }
}

#[test]
fn wrong_arguments_are_named() {
    for (option, value, hint) in [
        ("--seconds", "0", "from 0.01 to 30"),
        ("--seconds", "NaN", "from 0.01 to 30"),
        ("--fs", "zfs", "btrfs"),
        ("--cache", "none", "ignores-flush"),
        ("--method", "msync", "sync_file_range"),
    ] {
        TestFolder::new().crashfarm(&["probe", option, value]).exits(2).says(option).says(hint);
    }
}
