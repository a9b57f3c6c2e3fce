//! What statements answer, alone and next to other sessions.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

/// Rows then tags, or the SQLSTATE.
fn ask(session: &mut Session, sql: &str) -> String {
    match query(session, sql) {
        Ok(answer) => answer
            .rows
            .iter()
            .map(|row| row.join("|"))
            .chain(answer.tags)
            .collect::<Vec<_>>()
            .join(", "),
        Err(error) => error.code.sqlstate().to_owned(),
    }
}

/// Each line is `SESSION> SQL => ANSWER`, with sessions `a` and `b`, and a table `t` of one row.
#[track_caller]
fn play(script: &str) {
    let engine = start(&initialized(), &[]).unwrap();
    let mut sessions = [(); 2].map(|()| Session::new(&engine, "postgres").unwrap());
    let setup = "CREATE TABLE t (id bigint PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')";
    assert_eq!(ask(&mut sessions[0], setup), "CREATE TABLE, INSERT 0 1");
    for line in script.lines().map(str::trim) {
        let (sql, expected) = line[3..].split_once(" => ").unwrap();
        assert_eq!(
            ask(&mut sessions[usize::from(line.starts_with('b'))], sql),
            expected,
            "{line:.100}"
        );
    }
}

#[test]
fn statements_give_postgresqls_tags() {
    play("a> INSERT INTO t (v, id) VALUES ('it''s', 3), (NULL, -2) => INSERT 0 2
          a> SELECT * FROM t ORDER BY id => -2|NULL, 1|a, 3|it's, SELECT 3
          a> UPDATE t SET v = 'b' WHERE id = 1; UPDATE t SET v = 'c' WHERE id = 9 => UPDATE 1, UPDATE 0
          a> UPDATE T SET ID = 7 WHERE v = 'b'; SELECT v FROM t WHERE id = '7' => b, UPDATE 1, SELECT 1
          a> DELETE FROM t WHERE id = 3; DELETE FROM t => DELETE 1, DELETE 2
          a> SELECT tablename FROM pg_tables WHERE schemaname = 'public' => t, SELECT 1
          a> SELECT tablename FROM pg_tables WHERE schemaname = 'other' => SELECT 0
          a> CREATE DATABASE d TEMPLATE postgres => CREATE DATABASE
          a> SELECT datname FROM pg_database => d, postgres, template1, SELECT 3
          a> TRUNCATE t; DROP TABLE t; DROP TABLE IF EXISTS t => TRUNCATE TABLE, DROP TABLE, DROP TABLE
          a> SELECT 1; SELECT pg_reload_conf(); -- done => 1, t, SELECT 1, SELECT 1");
}

#[test]
fn mistakes_get_their_sqlstate_and_change_nothing() {
    play(&format!(
        "a> INSERT INTO t VALUES (2, 'b'), (1, 'b') => 23505
         a> INSERT INTO t VALUES (2, 'b'); SELECT * FROM nowhere => 42P01
         a> INSERT INTO t VALUES (NULL, 'b') => 23502
         a> INSERT INTO t VALUES ('two', 'b') => 22P02
         a> INSERT INTO t VALUES (9223372036854775808, 'b') => 22003
         a> INSERT INTO t VALUES (2, 'b', 'c') => 42601
         a> INSERT INTO t VALUES (2, '{}') => 54000
         a> DELETE FROM t WHERE id = 1 AND v = 'z' => 42601
         a> SELECT 'open => 42601
         a> SELECT w FROM t => 42703
         a> VACUUM => 0A000
         a> CREATE TABLE u (v text PRIMARY KEY) => 0A000
         a> CREATE TABLE u (id int PRIMARY KEY, id text) => 42701
         a> CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (3000000000) => 22003
         a> CREATE TABLE t (id int PRIMARY KEY) => 42P07
         a> CREATE DATABASE postgres => 42P04
         a> CREATE DATABASE d TEMPLATE nowhere => 3D000
         a> SELECT * FROM t; SELECT tablename FROM pg_tables => 1|a, t, SELECT 1, SELECT 1",
        "x".repeat(70_000)
    ));
}

#[test]
fn an_error_aborts_the_block() {
    play(
        "a> BEGIN; TRUNCATE t => BEGIN, TRUNCATE TABLE
          a> CREATE DATABASE d => 25001
          a> SELECT 1 => 25P02
          a> COMMIT => ROLLBACK
          a> SELECT * FROM t => 1|a, SELECT 1",
    );
}

#[test]
fn changes_are_private_until_the_commit() {
    play("a> BEGIN; INSERT INTO t VALUES (0, 'z'); UPDATE t SET v = 'b' WHERE id = 1 => BEGIN, INSERT 0 1, UPDATE 1
          b> INSERT INTO t VALUES (2, 'c'); SELECT * FROM t => 1|a, 2|c, INSERT 0 1, SELECT 2
          a> SELECT * FROM t ORDER BY id; COMMIT => 0|z, 1|b, 2|c, SELECT 3, COMMIT
          a> BEGIN; DROP TABLE t; SELECT tablename FROM pg_tables => BEGIN, DROP TABLE, SELECT 0
          b> SELECT id FROM t ORDER BY id => 0, 1, 2, SELECT 3");
}

#[test]
fn the_first_of_two_conflicting_commits_wins() {
    play("a> BEGIN; INSERT INTO t VALUES (0, 'z'); UPDATE t SET v = 'b' WHERE id = 1 => BEGIN, INSERT 0 1, UPDATE 1
          b> UPDATE t SET v = 'c' => UPDATE 1
          a> COMMIT => 40001
          a> SELECT * FROM t => 1|c, SELECT 1
          a> BEGIN; INSERT INTO t VALUES (2, 'a') => BEGIN, INSERT 0 1
          b> INSERT INTO t VALUES (2, 'b') => INSERT 0 1
          a> COMMIT => 40001
          a> BEGIN; INSERT INTO t VALUES (3, 'a') => BEGIN, INSERT 0 1
          b> DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY) => DROP TABLE, CREATE TABLE
          a> COMMIT => 40001");
}

#[test]
fn an_index_and_a_catalog_of_many_pages_survive_a_restart() {
    let (fs, mut rng) = (initialized(), ChaCha8Rng::seed_from_u64(0));
    let engine = start(&fs, &[("shared_buffers", "32K")]).unwrap();
    let session = &mut Session::new(&engine, "postgres").unwrap();
    for n in 0..60 {
        query(
            session,
            &format!("CREATE TABLE t{n} (id bigint PRIMARY KEY, v text, {} text)", "c".repeat(200)),
        )
        .unwrap();
    }
    let mut model: BTreeMap<i64, String> = BTreeMap::new();
    for _ in 0..8 {
        let keys: Vec<i64> = (0..150).map(|_| rng.random()).collect();
        let rows: Vec<_> = keys.iter().map(|key| format!("({key}, 'v')")).collect();
        query(session, &format!("INSERT INTO t59 VALUES {}", rows.join(","))).unwrap();
        query(session, &format!("DELETE FROM t59 WHERE id = {}", keys[0])).unwrap();
        model.extend(keys[1..].iter().map(|key| (*key, "v".to_owned())));
    }
    let engine = start(&fs, &[]).unwrap();
    let tables = &dump(&engine).unwrap()["postgres"];
    assert_eq!((tables.len(), &tables["t59"]), (60, &model));
    let session = &mut Session::new(&engine, "postgres").unwrap();
    for key in model.keys().step_by(7) {
        assert_eq!(ask(session, &format!("SELECT v FROM t59 WHERE id = {key}")), "v, SELECT 1");
    }
}

#[test]
fn a_file_number_comes_back_only_after_a_checkpoint() {
    let fs = initialized();
    let engine = start(&fs, &[]).unwrap();
    let session = &mut Session::new(&engine, "postgres").unwrap();
    let mut heaps_after = |sql| {
        query(session, &format!("{sql}; INSERT INTO t VALUES (1)")).unwrap();
        let files = fs.world().machine.files();
        let names =
            files.iter().filter_map(|path| path.file_name()?.to_str()?.strip_suffix(".heap"));
        names.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(heaps_after("CREATE TABLE t (id int PRIMARY KEY)"), "1");
    assert_eq!(heaps_after("TRUNCATE t"), "1 2");
    assert_eq!(heaps_after("TRUNCATE t"), "1 2 3");
    assert_eq!(heaps_after("CHECKPOINT; TRUNCATE t"), "1 3");
}
