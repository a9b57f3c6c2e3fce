//! What only PostgreSQL does, on a real one. Most of it runs on posix volumes, which need no guest.

use crate::folder::{Ran, TestFolder};

const POSIX: &str = "{fs: posix, fsync_saves_name: true}";

/// `volumes` are those besides `data` and `wal`.
fn on_posix(here: &TestFolder, arguments: &[&str], volumes: &[&str], states: u32) -> Ran {
    let volumes =
        volumes.iter().chain(&["data"]).map(|name| format!("--set=volumes.{name}={POSIX}"));
    let sets = Vec::from_iter(volumes.chain([format!("--set=crash.states={states}")]));
    let sets = Vec::from_iter(sets.iter().map(|it| &**it));
    // A scenario's `known` is matched by cause.
    let shrink = if arguments.contains(&"postgres-ddl") { "--shrink=1s" } else { "--shrink=0s" };
    here.run(&[arguments, &sets, &["--fail-fast", shrink]].concat())
}

#[test]
fn each_scenario_reaches_what_it_is_for_and_passes() {
    let all =
        ["postgres-pressure", "postgres-2pc", "postgres-minimal", "postgres-ddl", "postgres-bulk"];
    assert_eq!(on_posix(&TestFolder::new(), &all, &[], 4).exits(0).entries().len(), 5);
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn scenarios_of_scripts_pass_and_notice_a_server_that_does_not_sync() {
    let all = "bgwriter rebuild backlog wal-first freeze logical restore copy basebackup-server";
    for name in all.split(' ').map(|name| format!("postgres-{name}")) {
        let cell =
            [&*name, "--set=env.SIGNAL=standby", "--set=env.CHANGE=size", "--set=env.SAVED=slot"];
        on_posix(&TestFolder::new(), &cell, &[], 3).exits(0);
        let careless = [&cell[..], &["--set=target.postgres.settings.fsync=off"]].concat();
        on_posix(&TestFolder::new(), &careless, &[], 8).exits(1);
    }
}

#[test]
fn a_scenario_that_does_not_reach_it_is_no_pass() {
    let logged = ["postgres-minimal", "--set=target.postgres.settings.wal_skip_threshold=1GB"];
    let logged = [&logged[..], &["--set=target.postgres.settings.wal_level=replica"]].concat();
    on_posix(&TestFolder::new(), &logged, &[], 1).exits(3).says("went to the WAL");
}

#[test]
fn lost_prepared_transactions_are_found() {
    let unsafe_2pc = ["postgres-2pc", "--set=target.postgres.settings.fsync=off"];
    on_posix(&TestFolder::new(), &unsafe_2pc, &[], 6).exits(1);
}

#[test]
fn copies_of_a_cluster_are_judged() {
    for (name, other, states) in
        [("standby", "async", 6), ("basebackup", "no-sync", 3), ("archive", "cp", 6)]
    {
        let (safe, broken) = (format!("postgres-{name}"), format!("postgres-{name}-{other}"));
        let volume = name.trim_start_matches("base");
        let ran = on_posix(&TestFolder::new(), &[&safe, &broken], &[volume], states);
        ran.exits(0).says(&format!("PASS {safe}")).says(&format!("CAUGHT {broken}"));
    }
}

const MIGRATION: &str = "\u{feff}SET datestyle = 'German';\r
    CREATE TABLE t (id serial PRIMARY KEY, at timestamptz DEFAULT now(), v float8);
    BEGIN; INSERT INTO t (v) SELECT random() FROM generate_series(1, 20); SAVEPOINT s;
        DELETE FROM t; ROLLBACK TO s; COMMIT;
    BEGIN; TRUNCATE t; ROLLBACK;
    VACUUM FULL t;
    ALTER TABLE t ADD note text DEFAULT 'a;b';
    BEGIN READ ONLY; TABLE t; COMMIT;
    DELETE FROM t WHERE id % 2 = 0";

#[test]
fn sql_files_are_cut_between_and_within_their_transactions() {
    let here = TestFolder::new();
    here.write("m.sql", MIGRATION);
    here.write("own.yaml", "target: postgres\nworkload: {transactions: {files: m.sql}}");
    on_posix(&here, &["own.yaml"], &[], 10).exits(0);
    on_posix(&here, &["own.yaml", "--set=crash.by=process"], &[], 2).exits(0);
    let careless = ["own.yaml", "--set=target.postgres.settings.synchronous_commit=off"];
    on_posix(&here, &careless, &[], 10).exits(1).says("lost");
    here.write("m.sql", "CREATE TABLE t ();\nCRATE TABLE u ();");
    on_posix(&here, &["own.yaml"], &[], 1).exits(3).says("m.sql:2: syntax error");
}

#[test]
fn a_pgbench_script_is_held_to_its_commits_and_its_check() {
    let here = TestFolder::new();
    let script = "\\set id random(1, 10 * :scale)\n\\set amount random(-9, 9)\nBEGIN;
        UPDATE a SET n = n + :amount WHERE id = :id RETURNING id AS hit \\gset
        INSERT INTO log VALUES (:hit, :amount);\nEND;";
    let scenario = r#"
target:
  postgres:
    setup: psql -c 'CREATE TABLE a AS SELECT generate_series(1, 10) id, 0 n; CREATE TABLE log (id int, n int)'
    check: test $(psql -Atc 'SELECT sum(n) FROM a') = $(psql -Atc 'SELECT coalesce(sum(n), 0) FROM log')
workload: {pgbench: {files: pay.sql, ops: 40, checkpoint_every: 15}}"#;
    here.write("pay.sql", script).write("own.yaml", scenario);
    on_posix(&here, &["own.yaml"], &[], 6).exits(0);
    let unlogged = scenario.replace("CREATE TABLE log", "CREATE UNLOGGED TABLE log");
    here.write("own.yaml", &unlogged);
    on_posix(&here, &["own.yaml"], &[], 6).exits(1).says("`check` exited");
}

#[test]
fn the_target_takes_requests() {
    let here = TestFolder::new();
    let scenario = "
target:
  postgres:
    setup: psql -c 'CREATE TABLE t (k text PRIMARY KEY, v text)'
    dump: psql -AtF ' ' -c 'TABLE t'
workload:
  requests:
    run: psql -Atq
    send: INSERT INTO t VALUES ('{key}', '{value}') ON CONFLICT (k) DO UPDATE SET v = excluded.v RETURNING 'ok';
    ack: ok
    ops: 20
    value_size: 16";
    here.write("own.yaml", scenario);
    on_posix(&here, &["own.yaml"], &[], 4).exits(0);
    let careless = ["own.yaml", "--set=target.postgres.settings.synchronous_commit=off"];
    on_posix(&here, &careless, &[], 4).exits(1).says("lost");
}
