//! Times N and 10N TRUNCATEs within one checkpoint, to show that the cost of one does not grow.
//!
//! A row is committed before each, so that it has files to drop and syncs to cancel. `fsync` is
//! off, since waiting for the disk would hide the cost of the queue.

use std::error::Error;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

const N: usize = 1000;
const PER_QUERY: usize = 100;
const ROUNDS: usize = 5;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<ExitCode> {
    // With arguments, this program is the server under test.
    let args: Vec<String> = std::env::args().skip(1).collect();
    if !args.is_empty() {
        return Ok(minidb::main(args));
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut best = [Duration::MAX; 2];
    for _ in 0..ROUNDS {
        for (best, count) in best.iter_mut().zip([N, 10 * N]) {
            *best = runtime.block_on(measure(count))?.min(*best);
        }
    }
    let [few, many] = best;
    println!("{N} TRUNCATEs: {few:.1?}\n{} TRUNCATEs: {many:.1?}", 10 * N);
    println!("ratio: {:.1} (goal: at most 13)", many.div_duration_f64(few));
    Ok(ExitCode::SUCCESS)
}

async fn measure(count: usize) -> Result<Duration> {
    let dir = tempfile::tempdir()?;
    let minidb = |args: &str| -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.current_dir(&dir).args(args.split(' ')).args(["--data", "data", "--wal", "wal"]);
        Ok(command)
    };
    minidb("init")?.status()?;
    let serve = "serve --listen 127.0.0.1:0 --set fsync=off --set max_wal_size=1GiB --set bgwriter_commits=1";
    let mut server = minidb(serve)?.stderr(Stdio::piped()).spawn()?;
    let elapsed = truncate(&mut server, count).await;
    server.kill()?;
    server.wait()?;
    elapsed
}

async fn truncate(server: &mut Child, count: usize) -> Result<Duration> {
    let mut line = String::new();
    BufReader::new(server.stderr.as_mut().ok_or("no log")?).read_line(&mut line)?;
    let (_, port) = line.split_once("127.0.0.1:").ok_or(line.as_str())?;
    let config = format!("host=127.0.0.1 port={} user=postgres", port.trim());
    let (client, connection) = tokio_postgres::connect(&config, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    client.batch_execute("CREATE TABLE t (id bigint PRIMARY KEY)").await?;

    let batch =
        "BEGIN; INSERT INTO t VALUES (1); COMMIT; BEGIN; TRUNCATE t; COMMIT;".repeat(PER_QUERY);
    let start = Instant::now();
    for _ in 0..count / PER_QUERY {
        client.batch_execute(&batch).await?;
    }
    Ok(start.elapsed())
}
