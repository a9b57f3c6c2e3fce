//! `known`, and the `cells` of a matrix.

use super::*;

const MATRIX: &str = "matrix:\n  env.SYNC: [on, off]\n  crash.states: [1, 2]\n  cells:\n";

fn with_cells(items: &str) -> String {
    format!("{SCRIPT}{MATRIX}{items}")
}

#[test]
fn a_wrong_entry_of_known_says_what_to_write() {
    for (entry, parts) in [
        ("{cause: not-syncd, path: /data/db}", &["s.yaml:3:", "did you mean `not-synced`?"][..]),
        ("{cause: unknown, path: /data/db}", &["known.0.cause", "proven", "--fail-on new"]),
        ("{cause: not-synced}", &["path"]),
        ("{path: /data/db}", &["cause"]),
        ("{cause: not-synced, path: /data/db, reason: x}", &["reason", "why"]),
        ("{cause: not-synced, path: ''}", &["`**` matches every path"]),
        ("{cause: not-synced, path: '/data/[a'}", &["known.0.path", "not a valid glob"]),
        ("{cause: not-synced, path: '*.log'}", &["try `**/*.log`"]),
        ("{cause: not-synced, path: /data/kv/}", &["write `/data/kv/**`"]),
        ("{cause: not-synced, path: /dta/db}", &["no volume is mounted at /dta", "`/data`"]),
    ] {
        assert_says(&refusal(format!("{SCRIPT}known: [{entry}]"), &[]), parts);
    }
}

#[test]
fn known_can_be_set_and_is_not_stored_while_empty() {
    let known = one(SCRIPT, &["known.0={cause: not-atomic, path: '**', why: issue 7}"]).known;
    assert_eq!((known[0].to_string(), &*known[0].why), ("not-atomic, **".to_owned(), "issue 7"));
    // Otherwise the digests of earlier results would differ, and those could not be resumed.
    assert!(!serde_json::to_string(&one(SCRIPT, &[])).unwrap().contains("known"));
}

#[test]
fn a_cell_has_its_own_expect_and_known() {
    let file = with_cells(
        "  - {env.SYNC: off, expect: violation}\n\
         \x20 - {env.SYNC: off, crash.states: 2, expect: hang, known: [{cause: not-synced, path: '**'}]}",
    );
    let expects = |sets| cells(&file, sets).into_iter().map(|it| it.expect).collect::<Vec<_>>();
    let (pass, hang) = (Expect::Pass, Expect::Kinds(vec![Kind::Hang]));
    assert_eq!(expects(&[]), [pass.clone(), pass.clone(), Expect::Violation, hang.clone()]);
    assert_eq!(expects(&["env.SYNC=off"]), [Expect::Violation, hang]);
    assert_eq!(expects(&["matrix.\"env.SYNC\"=[on]"]), [pass.clone(), pass.clone()]);
    assert_eq!(expects(&["expect=pass", "crash.states=1"]), [pass.clone(), pass]);
    let all = cells(&file, &[]);
    assert_eq!(all.iter().map(|it| it.known.len()).collect::<Vec<_>>(), [0, 0, 0, 1]);
    assert_eq!(all[3].name, "s[env.SYNC=off,crash.states=2]");
}

#[test]
fn an_item_of_cells_that_could_match_no_cell_is_refused() {
    for (item, part) in [
        ("  - {env.SYNC: of, expect: violation}", "did you mean `off`?"),
        ("  - {env.SYNK: off, expect: violation}", "did you mean `env.SYNC`?"),
        ("  - {env.SYNC: off, expected: violation}", "did you mean `expect`?"),
        ("  - {env.SYNC: off}", "needs the value of an axis, and `expect` or `known`"),
        ("  - {expect: violation}", "needs the value of an axis"),
        ("  - {env.SYNC: off, expect: violaton}", "did you mean `violation`?"),
        ("    env.SYNC: off", "expected a list such as"),
    ] {
        assert_says(&refusal(with_cells(item), &[]), &["s.yaml:7:", part]);
    }
}
