//! SQL files, run by psql. What the live server holds afterwards, every crash state must hold.
//!
//! The whole run is one operation, from the starting dump to the live one. It is acknowledged at
//! psql's last answer, and the promise starts there: before the live dump is taken, since during
//! that a server could make up for a flush that it owed.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use crashfarm_agent::protocol::{Request, Stream};

use super::{Length, Stage, Workload};
use crate::disk::{Event, Mark};
use crate::judge::{Dump, Outcome};
use crate::scenario::{Scenario, SqlFiles};
use crate::target::pg_dump::Tools;
use crate::target::sql::{self, DATABASE, Examiner};
use crate::target::{Problem, tables};

const BUILT_IN: [(&str, &str); 4] = [
    ("tables.sql", include_str!("sql/tables.sql")),
    ("toast.sql", include_str!("sql/toast.sql")),
    ("partitions.sql", include_str!("sql/partitions.sql")),
    ("indexes.sql", include_str!("sql/indexes.sql")),
];

/// In memory, so that the files stay off the disks under test.
const GUEST_FOLDER: &str = "/dev/shm";
const FILE_BYTES_MAX: u64 = 32 << 20;

pub struct Sql {
    config: SqlFiles,
    tools: Tools,
}

impl Sql {
    /// The host's files are read only when the workload runs.
    pub fn new(config: &SqlFiles, scenario: &Scenario) -> Sql {
        Sql { config: config.clone(), tools: Tools::new(scenario) }
    }

    /// The name and the text of each file, in order.
    fn scripts(&self) -> Result<Vec<(String, String)>> {
        if self.config.files.is_empty() {
            return Ok(BUILT_IN.map(|(name, text)| (name.to_owned(), text.to_owned())).into());
        }
        let script = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            Ok((name, read(path).with_context(|| format!("reading {}", path.display()))?))
        };
        self.config.list()?.iter().map(|path| script(path)).collect()
    }

    /// Runs a file in a session of its own. Its statements may fail; psql may not.
    fn run(&self, stage: &Stage<'_>, name: &str, text: String) -> Result<Result<(), String>> {
        let (session, path) = (stage.session, format!("{GUEST_FOLDER}/{name}"));
        session.call("copying a SQL file", Request::Write { path: path.clone(), text })?;
        // Left to the session's end, dropping temporary objects and whatever depends on them would
        // come after the last answer.
        let arguments = ["--no-psqlrc", "--file", &path, "--command", "ABORT; DISCARD TEMP"];
        let has_spoken = Arc::new(AtomicBool::new(false));
        let (heard, log) = (has_spoken.clone(), session.log().clone());
        let command = self.tools.command("psql", DATABASE, &arguments);
        let psql = session.spawn(command, move |stream, bytes| {
            heard.store(true, Ordering::SeqCst);
            if stream == Stream::Stderr {
                log.push(bytes);
            }
        })?;
        let patience = session.timeouts.op;
        let failure = loop {
            match psql.wait(patience.0)? {
                Some(exit) if exit.is_success() => break None,
                Some(exit) => break Some(format!("psql {exit} in {name}")),
                None if has_spoken.swap(false, Ordering::SeqCst) => {}
                None => {
                    let patience = humantime::format_duration(patience.0);
                    break Some(format!("a statement of {name} had no answer within {patience}"));
                }
            }
        };
        session.call("removing a SQL file", Request::Remove { path })?;
        Ok(failure.map_or(Ok(()), Err))
    }
}

fn read(path: &Path) -> Result<String> {
    let advice = "copy it in with guest.files, and run it with \\i";
    ensure!(fs::metadata(path)?.len() <= FILE_BYTES_MAX, "it is larger than 32 MiB; {advice}");
    String::from_utf8(fs::read(path)?).ok().with_context(|| format!("it is not UTF-8; {advice}"))
}

/// The writes that turn one dump into the other.
fn changes(before: &Dump, after: Dump) -> BTreeMap<String, Option<String>> {
    let gone = before.keys().filter(|key| !after.contains_key(*key));
    let mut writes: BTreeMap<_, _> = gone.map(|key| (key.clone(), None)).collect();
    let new = after.into_iter().filter(|(key, value)| before.get(key) != Some(value));
    writes.extend(new.map(|(key, value)| (key, Some(value))));
    writes
}

impl Workload for Sql {
    fn schema(&self) -> Vec<(&'static str, String)> {
        vec![(DATABASE, tables::probe_schema())]
    }

    fn port(&self) -> Option<u16> {
        Some(sql::PORT)
    }

    /// The pace counts files, so that early writeback covers only some of them.
    fn length(&self) -> Length {
        // `drive` reports a folder that cannot be listed.
        let files = self.config.list().map_or(0, |files| files.len());
        Length::Ops(if files == 0 { BUILT_IN.len() } else { files } as u64)
    }

    fn drive(&self, stage: &Stage<'_>) -> Result<()> {
        let (session, scripts) = (stage.session, self.scripts()?);
        let op = stage.ledger.begin("psql", BTreeMap::new());
        for (name, text) in scripts {
            let _ticket =
                stage.pace.ticket().context("the run was stopped before its last file")?;
            if let Err(failure) = self.run(stage, &name, text)? {
                stage.ledger.give_up(failure);
                return Ok(());
            }
        }
        // In this order, because a plan starts from the last ack that lies within the promise.
        session.recorder().note(Event::Mark(Mark::PromiseStarts));
        stage.ledger.end(op, Outcome::Acked);

        let mut connection = None;
        let mut examiner = Examiner::of(session, DATABASE, &mut connection);
        let live = self.tools.dump(session, &mut examiner).map_err(Problem::into_error);
        let writes = changes(stage.content, live.context("dumping the live server")?);
        ensure!(
            !writes.is_empty(),
            "the SQL files left nothing that pg_dump shows, so a crash could lose nothing"
        );
        stage.ledger.fill_in(op, writes);
        // Later cuts then meet pages on their way to disk, and a recovery with no WAL to lean on.
        examiner.ask("the closing checkpoint", "CHECKPOINT").map_err(Problem::into_error)?;
        Ok(())
    }
}
