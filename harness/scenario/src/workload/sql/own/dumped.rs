//! SQL files, run by psql. What the live server holds afterwards, every crash state must hold.
//!
//! The whole run is one operation, from the starting dump to the live one. It is acknowledged at
//! psql's last answer, and the promise starts there: before the live dump is taken, since during
//! that a server could make up for a flush that it owed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use crashfarm_agent::protocol::Stream;
use crashfarm_config::output::Log;
use crashfarm_config::yaml::{Cursor, Error};
use crashfarm_core::{Event, Mark, OpOutcome};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::files::SqlFile;
use super::{changes, files};
use crate::target::postgres::pg_dump::PostgresTools;
use crate::target::sql::{DATABASE, Querier};
use crate::target::{Access, tables};
use crate::workload::interface::{Length, Workload, WorkloadContext};

const BUILT_IN: [(&str, &str); 5] = [
    ("tables.sql", include_str!("built_in/tables.sql")),
    ("toast.sql", include_str!("built_in/toast.sql")),
    ("partitions.sql", include_str!("built_in/partitions.sql")),
    ("storage.sql", include_str!("built_in/storage.sql")),
    ("indexes.sql", include_str!("built_in/indexes.sql")),
];

/// In memory, so that the files stay off the disks under test.
const GUEST_FOLDER: &str = "/dev/shm";
/// What psql is made to print around each file. A file that quits early never gets to the second.
const HEADING: &str = "crashfarm: start of";
const FOOTER: &str = "crashfarm: end of file";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SqlFiles {
    /// Host files in psql's syntax, or folders of them. Default: the built-in set.
    pub files: Vec<PathBuf>,
}

impl SqlFiles {
    fn scripts(&self) -> Result<Vec<SqlFile>> {
        let built_in =
            |(name, text): (&str, &str)| SqlFile { name: name.into(), text: text.into() };
        if self.files.is_empty() {
            Ok(BUILT_IN.map(built_in).into())
        } else {
            files::read_all(&self.files)
        }
    }

    /// Runs a file in a session of its own. Its statements may fail; psql may not.
    fn run(
        &self,
        context: &WorkloadContext<'_>,
        SqlFile { name, text }: SqlFile,
    ) -> Result<Result<(), String>> {
        let (session, path) = (context.session, format!("{GUEST_FOLDER}/{name}"));
        let (text, history) = (format!("{text}\n\\warn {FOOTER}\n"), context.history.clone());
        history.add_output(format!("{HEADING} {name}\n").as_bytes());
        session.write_file(&path, text)?;
        // Left to the session's end, dropping temporary objects and whatever depends on them would
        // come after the last answer.
        let arguments = ["--no-psqlrc", "--file", &path, "--command", "ABORT; DISCARD TEMP"];
        let has_spoken = Arc::new(AtomicBool::new(false));
        let errors = Log::default();
        let (heard, logs) = (has_spoken.clone(), [session.log().clone(), errors.clone()]);
        let command = tools(context)?.command("psql", DATABASE, &arguments);
        let psql = session.spawn(command, move |stream, bytes| {
            heard.store(true, Ordering::SeqCst);
            history.add_output(bytes);
            if stream == Stream::Stderr {
                logs.iter().for_each(|log| log.push(bytes));
            }
        })?;
        let timeout = session.timeouts.op;
        let failure = loop {
            match psql.wait(timeout.0)? {
                Some(exit) if exit.is_success() => break None,
                Some(exit) => break Some(format!("psql {exit} in {name}")),
                None if has_spoken.swap(false, Ordering::SeqCst) => {}
                None => {
                    break Some(format!("a statement of {name} had no answer within {timeout}"));
                }
            }
        };
        session.remove_file(&path)?;
        if failure.is_none() && !errors.text().contains(FOOTER) {
            context.history.add_note(format!("{name} quit before its end"));
        }
        Ok(failure.map_or(Ok(()), Err))
    }
}

fn tools<'a>(context: &WorkloadContext<'a>) -> Result<&'a PostgresTools> {
    Ok(context.target.as_postgres().context("the target has no psql")?.tools())
}

impl Workload for SqlFiles {
    fn schema(&self) -> Vec<(&'static str, String)> {
        vec![(DATABASE, tables::probe_schema())]
    }

    fn access(&self) -> Access {
        Access::PgDump
    }

    fn dry_run_ops(&self) -> u64 {
        u64::MAX
    }

    fn validate(&self, _: &Cursor) -> Result<(), Error> {
        Ok(())
    }

    fn host_key(&self) -> Option<&'static str> {
        Some("files")
    }

    fn check_host(&self, at: &Cursor) -> Result<(), Error> {
        files::check_host(&self.files, at, || files::list(&self.files))
    }

    fn host_files(&self) -> Result<Vec<PathBuf>> {
        files::list(&self.files)
    }

    /// The scheduler counts files.
    fn length(&self) -> Length {
        // `drive` reports a folder that cannot be listed.
        let files = files::list(&self.files).map_or(0, |files| files.len());
        Length::Ops(if files == 0 { BUILT_IN.len() } else { files } as u64)
    }

    fn drive(&self, context: &WorkloadContext<'_>) -> Result<()> {
        let (session, scripts) = (context.session, self.scripts()?);
        let op = context.history.begin("psql", BTreeMap::new());
        for file in scripts {
            let _permit =
                context.scheduler.permit().context("the run was stopped before its last file")?;
            if let Err(failure) = self.run(context, file)? {
                context.history.give_up(failure);
                return Ok(());
            }
        }
        // In this order, because a plan starts from the last ack that lies within the promise.
        session.recorder().note(Event::Mark(Mark::PromiseStarts));
        context.history.end(op, OpOutcome::Acked);

        let mut connection = None;
        let mut querier = Querier::of(session, DATABASE, &mut connection);
        let live = tools(context)?.dump(session, &mut querier);
        let writes = changes(context.content, &live.context("dumping the live server")?);
        ensure!(
            !writes.is_empty(),
            "the SQL files left nothing that pg_dump shows, so a crash could lose nothing"
        );
        context.history.fill_in(op, writes);
        // Later cuts then meet pages on their way to disk, and a recovery with no WAL to lean on.
        querier.ask("the closing checkpoint", "CHECKPOINT")?;
        Ok(())
    }
}
