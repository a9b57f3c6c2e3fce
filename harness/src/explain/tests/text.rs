//! Paths in a target's words, blocks of a relation, and names on the screen.

use std::collections::BTreeSet;

use crashfarm_core::Sectors;

use crate::explain::cause::CauseFile;
use crate::explain::mention::mentioned;
use crate::explain::places::{postgres_blocks, without};

#[test]
fn a_path_is_mentioned_by_an_ending_of_whole_names_that_is_its_own() {
    let paths = BTreeSet::from(["/v/1/5.heap", "/v/2/5.heap", "/v/2/15.index", "/v/db"]);
    let named = |text: &str| Vec::from_iter(mentioned(text, &paths));
    assert_eq!(named("bad page in \"2/5.heap\", see /v/db."), ["/v/2/5.heap", "/v/db"]);
    assert_eq!(named("5.heap 5.index: the db is malformed"), [""; 0]);
}

#[test]
fn a_torn_relation_names_the_blocks_that_are_half_there() {
    let lost = [4096..3 * 8192, 5 * 8192..5 * 8192 + 512];
    assert_eq!(postgres_blocks("/data/pg/base/5/16384", &lost), Some(vec![0, 5]));
    let whole = [0..8192, 8192..16384];
    assert_eq!(postgres_blocks("/data/pg/global/1262_vm.1", &whole), Some(vec![131_072, 131_073]));
    assert_eq!(postgres_blocks("/data/pg/pg_xact/0000", &lost), None);
    assert_eq!(postgres_blocks("/data/pg/global/pg_control", &lost), None);
}

#[test]
fn the_lost_sectors_are_those_between_the_kept() {
    let run = |first, end| Sectors { first, end };
    assert_eq!(without(&[run(8, 24)], vec![run(16, 20), run(0, 10)]), [run(10, 16), run(20, 24)]);
}

#[test]
fn a_name_cannot_steer_the_terminal_or_forge_a_line() {
    let file = CauseFile { path: "/v/\x1b[2J\nCause: b".to_owned(), changes: Vec::new() };
    assert_eq!(file.to_string(), "Cause: /v/\\u{1b}[2J\\nCause: b\n");
}
