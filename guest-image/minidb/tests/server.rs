//! The real program, on real files, driven by tokio-postgres.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use minidb::{Bug, Settings};
use tempfile::TempDir;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Error, NoTls, SimpleQueryMessage};

fn minidb(command: &str, dir: &Path) -> Command {
    let mut program = Command::new(env!("CARGO_BIN_EXE_minidb"));
    program.current_dir(dir).args([command, "--data", "data", "--wal", "wal"]);
    if command == "serve" {
        program.args(["--listen", "127.0.0.1:0"]);
    }
    program
}

fn initialized() -> TempDir {
    let dir = TempDir::new().unwrap();
    assert!(minidb("init", dir.path()).status().unwrap().success());
    dir
}

#[track_caller]
fn assert_fails(command: &mut Command, code: i32, words: &str) {
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(code) && log.contains(words), "{}: {log}", output.status);
}

/// Killed with SIGKILL when dropped.
struct Server {
    child: Child,
    port: u16,
}

impl Server {
    fn start(dir: &Path, args: &[&str]) -> Server {
        let mut child = minidb("serve", dir).args(args).stderr(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        let (_, port) = line.split_once("ready to accept connections on 127.0.0.1:").expect(&line);
        Server { child, port: port.trim().parse().unwrap() }
    }

    async fn connect(&self, database: &str) -> Result<Client, Error> {
        let config = format!("host=127.0.0.1 port={} user=anyone dbname={database}", self.port);
        let (client, connection) = tokio_postgres::connect(&config, NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

async fn column(client: &Client, sql: &str) -> Vec<Option<String>> {
    let messages = client.simple_query(sql).await.unwrap().into_iter();
    let values = messages.filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some(row.get(0).map(String::from)),
        _ => None,
    });
    values.collect()
}

#[tokio::test]
async fn concurrent_commits_and_checkpoints_survive_sigkill() {
    for (sync, extend) in
        [("fdatasync", "write"), ("open_datasync", "fallocate"), ("fsync", "ftruncate")]
    {
        let dir = initialized();
        let (sync, extend) = (format!("wal_sync_method={sync}"), format!("extend={extend}"));
        let args = [
            "--set",
            &sync,
            "--set",
            &extend,
            "--set",
            "shared_buffers=64K",
            "--set",
            "bgwriter_flush=on",
        ];
        let server = Server::start(dir.path(), &args);
        let admin = server.connect("template1").await.unwrap();
        admin.batch_execute("CREATE TABLE t (id bigint PRIMARY KEY, v text)").await.unwrap();
        let mut clients = Vec::new();
        for first in [0, 30, 60, 90] {
            let client = server.connect("template1").await.unwrap();
            clients.push(tokio::spawn(async move {
                for id in first..first + 30 {
                    let then = if id % 25 == 0 { "CHECKPOINT" } else { "" };
                    let sql =
                        format!("BEGIN; INSERT INTO t VALUES ({id}, '{id:01800}'); COMMIT; {then}");
                    client.batch_execute(&sql).await.unwrap();
                }
            }));
        }
        for client in clients {
            client.await.unwrap();
        }
        admin.batch_execute("CREATE DATABASE d TEMPLATE template1").await.unwrap();
        drop(server);

        let server = Server::start(dir.path(), &args);
        let expected: Vec<_> = (0..120).map(|id| Some(format!("{id:01800}"))).collect();
        for database in ["template1", "d"] {
            let client = server.connect(database).await.unwrap();
            assert!(column(&client, "SELECT v FROM t ORDER BY id").await == expected);
        }
    }
}

#[tokio::test]
async fn errors_reach_the_client_and_leave_the_connection_usable() {
    let dir = initialized();
    let server = Server::start(dir.path(), &[]);
    let error = server.connect("nowhere").await.unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::INVALID_CATALOG_NAME));

    let client = server.connect("postgres").await.unwrap();
    let error = client.query("SELECT 1", &[]).await.unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::FEATURE_NOT_SUPPORTED));
    let error = client.batch_execute("SELECT * FROM nowhere").await.unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::UNDEFINED_TABLE));
    assert_eq!(column(&client, "").await, []);
    assert_eq!(column(&client, "SELECT 1; SELECT NULL").await, [Some("1".to_owned()), None]);
}

#[test]
fn the_command_says_why_it_cannot_start() {
    let dir = initialized();
    let serve = || minidb("serve", dir.path());
    assert_fails(serve().args(["--bug", "nothing"]), 2, "skip-wal-fsync");
    assert_fails(serve().args(["--set", "fsync=maybe"]), 2, "on or off");
    assert_fails(&mut minidb("init", dir.path()), 1, "already holds a database");

    let server = Server::start(dir.path(), &[]);
    assert_fails(&mut serve(), 1, "another minidb");
    drop(server);

    std::fs::write(dir.path().join("data/control"), "damage").unwrap();
    assert_fails(&mut serve(), 1, "data/control is corrupt");
}

#[test]
fn names_and_values_are_validated() {
    assert!(Bug::ALL.iter().all(|bug| bug.name().parse() == Ok(*bug)));
    let mut settings = Settings::default();
    for name in Settings::NAMES {
        assert!(settings.set(name, "-1").unwrap_err().contains("takes"));
    }
    for size in ["65536", "64KiB", "64K", "64 kB"] {
        assert_eq!(settings.set("extend_chunk", size), Ok(()));
    }
    for size in ["0", "64 parsecs", "99999999999G"] {
        assert!(settings.set("extend_chunk", size).is_err());
    }
}
