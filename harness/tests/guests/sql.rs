//! The sql workload, on a real PostgreSQL.

use crate::folder::{Ran, TestFolder};

const POSIX: &str = "{data: {fs: posix, fsync_saves_name: true}}";

fn kinds(ran: &Ran) -> Vec<String> {
    let entries = ran.entries();
    let findings = entries[0]["findings"].as_array().unwrap().iter();
    findings.map(|finding| finding["kind"].as_str().unwrap().to_owned()).collect()
}

fn with_folder(files: &[(&str, &str)]) -> TestFolder {
    let here = TestFolder::new();
    let scenario =
        format!("extends: postgres-sql\nworkload: {{sql: {{files: [sql]}}}}\nvolumes: {POSIX}");
    here.write("own.yaml", &scenario);
    std::fs::create_dir(here.path().join("sql")).unwrap();
    for (name, text) in files {
        here.write(&format!("sql/{name}"), text);
    }
    here
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn the_built_in_set_survives() {
    TestFolder::new().run(&["postgres-sql", "--set", "crash.states=2"]).exits(0).says("2 states");
}

#[test]
fn the_dump_diff_catches_fsync_off() {
    let here = TestFolder::new();
    let posix = format!("--set=volumes={POSIX}");
    let ran = here.run(&["postgres-sql-fsync-off", &posix, "--fail-fast", "--shrink=0s"]).exits(0);
    assert!(kinds(&ran).contains(&"lost-ack".to_owned()));
    ran.says("1 operation acknowledged and lost");
}

/// The check passes on the live server, and fails once a crash has emptied the unlogged table. So
/// its finding shows that both files ran, in order and past an error, and that nothing else differs.
#[test]
fn own_files_are_held_to_their_check_and_only_to_what_is_promised() {
    let first = "CREATE UNLOGGED TABLE scratch AS SELECT 1 AS n;
        SELECT no_such_function();
        CREATE TABLE kept (id serial, n int);
        CREATE TYPE pg_temp.fleeting AS (n int);
        ALTER TABLE kept ADD doomed pg_temp.fleeting;";
    let second = "INSERT INTO kept (n) SELECT n FROM scratch;
        CREATE FUNCTION crashfarm_check() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
            IF NOT EXISTS (TABLE scratch) THEN RAISE 'only % row is left', (SELECT count(*) FROM kept);
            END IF;
        END $$;
        BEGIN; DELETE FROM kept;";
    let here = with_folder(&[("2.sql", second), ("1.sql", first), ("notes", "DROP TABLE kept")]);
    let ran = here
        .run(&["own.yaml", "--fail-fast", "--shrink", "0s"])
        .exits(1)
        .says("only 1 row is left");
    assert_eq!(kinds(&ran), ["corrupt"]);
}

/// The index is right only while the unlogged table has its row, which the crash takes away.
#[test]
fn amcheck_finds_an_index_that_lacks_a_row() {
    let sql = "CREATE UNLOGGED TABLE scratch AS SELECT 1 AS n;
        CREATE FUNCTION shifted(n int) RETURNS bigint IMMUTABLE LANGUAGE plpgsql
            AS $$ BEGIN RETURN n + (SELECT count(*) FROM public.scratch); END $$;
        CREATE TABLE kept AS SELECT 1 AS n;
        CREATE INDEX lying ON kept (shifted(n));";
    let here = with_folder(&[("index.sql", sql)]);
    let ran = here.run(&["own.yaml", "--fail-fast", "--shrink", "0s"]).exits(1);
    assert_eq!(kinds(&ran), ["corrupt"]);
    ran.says("amcheck: heap tuple").says("lying");
}

#[test]
fn sql_that_leaves_nothing_is_no_pass() {
    let here = with_folder(&[]);
    here.run(&["own.yaml"]).exits(2).says("holds no .sql file");
    here.write("sql/typo.sql", "CRATE TABLE t (n int);");
    here.run(&["own.yaml"]).exits(3).says("left nothing that pg_dump shows");
}

#[test]
fn the_output_is_kept_and_a_file_that_quits_is_named() {
    let quits = "CREATE TABLE t AS SELECT 1;\nSELECT 'it' || ' ran';\n\\quit\nDROP TABLE t;";
    let here = with_folder(&[("early.sql", quits), ("whole.sql", "SELECT 2")]);
    let ran =
        here.run(&["own.yaml", "--set=crash.states=1"]).exits(0).says("early.sql quit before");
    assert!(!ran.said.contains("whole.sql"), "{}", ran.said);
    let detail = ran.out.join(ran.entries()[0]["detail"].as_str().unwrap());
    assert!(std::fs::read_to_string(detail.with_extension("log")).unwrap().contains("it ran"));
}
