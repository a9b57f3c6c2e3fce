//! SQL files, run by psql. What the live server holds afterwards, every crash state must hold.
//!
//! The whole run is one operation, from the starting dump to the live one. It is acknowledged at
//! psql's last answer, and the promise starts there: before the live dump is taken, since during
//! that a server could make up for a flush that it owed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use crashfarm_agent::protocol::{Request, Stream};
use crashfarm_core::{Dump, Event, Mark, OpOutcome};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{Length, Workload, WorkloadContext};
use crate::settings::check_path;
use crate::target::pg_dump::PostgresTools;
use crate::target::sql::{DATABASE, Querier};
use crate::target::{Access, tables};
use crate::yaml::{Cursor, Error};

const BUILT_IN: [(&str, &str); 4] = [
    ("tables.sql", include_str!("sql/tables.sql")),
    ("toast.sql", include_str!("sql/toast.sql")),
    ("partitions.sql", include_str!("sql/partitions.sql")),
    ("indexes.sql", include_str!("sql/indexes.sql")),
];

/// In memory, so that the files stay off the disks under test.
const GUEST_FOLDER: &str = "/dev/shm";
const FILE_BYTES_MAX: u64 = 32 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SqlFiles {
    /// Host files in psql's syntax, or folders of them. Default: the built-in set.
    pub files: Vec<PathBuf>,
}

impl SqlFiles {
    /// The files in the order in which they run. A folder stands for its `*.sql` files, by name.
    fn list(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for path in &self.files {
            if !path.is_dir() {
                files.push(path.clone());
                continue;
            }
            let entries = path.read_dir().with_context(|| format!("listing {}", path.display()))?;
            let mut inside =
                entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
            inside.retain(|file| file.extension() == Some("sql".as_ref()) && !file.is_dir());
            ensure!(!inside.is_empty(), "{} holds no .sql file", path.display());
            inside.sort();
            files.extend(inside);
        }
        Ok(files)
    }

    /// The name and the text of each file, in order.
    fn scripts(&self) -> Result<Vec<(String, String)>> {
        if self.files.is_empty() {
            return Ok(BUILT_IN.map(|(name, text)| (name.to_owned(), text.to_owned())).into());
        }
        let script = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            Ok((name, read(path).with_context(|| format!("reading {}", path.display()))?))
        };
        self.list()?.iter().map(|path| script(path)).collect()
    }

    /// Runs a file in a session of its own. Its statements may fail; psql may not.
    fn run(
        &self,
        context: &WorkloadContext<'_>,
        name: &str,
        text: String,
    ) -> Result<Result<(), String>> {
        let (session, path) = (context.session, format!("{GUEST_FOLDER}/{name}"));
        session.call("copying a SQL file", Request::Write { path: path.clone(), text })?;
        // Left to the session's end, dropping temporary objects and whatever depends on them would
        // come after the last answer.
        let arguments = ["--no-psqlrc", "--file", &path, "--command", "ABORT; DISCARD TEMP"];
        let has_spoken = Arc::new(AtomicBool::new(false));
        let (heard, log) = (has_spoken.clone(), session.log().clone());
        let command = tools(context)?.command("psql", DATABASE, &arguments);
        let psql = session.spawn(command, move |stream, bytes| {
            heard.store(true, Ordering::SeqCst);
            if stream == Stream::Stderr {
                log.push(bytes);
            }
        })?;
        let timeout = session.timeouts.op;
        let failure = loop {
            match psql.wait(timeout.0)? {
                Some(exit) if exit.is_success() => break None,
                Some(exit) => break Some(format!("psql {exit} in {name}")),
                None if has_spoken.swap(false, Ordering::SeqCst) => {}
                None => {
                    let timeout = humantime::format_duration(timeout.0);
                    break Some(format!("a statement of {name} had no answer within {timeout}"));
                }
            }
        };
        session.call("removing a SQL file", Request::Remove { path })?;
        Ok(failure.map_or(Ok(()), Err))
    }
}

fn tools<'a>(context: &WorkloadContext<'a>) -> Result<&'a PostgresTools> {
    context.target.postgres_tools().context("the target has no psql")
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
        let at = at.at("files");
        for (index, file) in self.files.iter().enumerate() {
            at.at(index).look_up(|| check_path(file))?;
        }
        at.look_up(|| self.list().map_err(|error| Error::new(format_args!("{error:#}")))).map(drop)
    }

    fn host_files(&self) -> Result<Vec<PathBuf>> {
        self.list()
    }

    /// The scheduler counts files.
    fn length(&self) -> Length {
        // `drive` reports a folder that cannot be listed.
        let files = self.list().map_or(0, |files| files.len());
        Length::Ops(if files == 0 { BUILT_IN.len() } else { files } as u64)
    }

    fn drive(&self, context: &WorkloadContext<'_>) -> Result<()> {
        let (session, scripts) = (context.session, self.scripts()?);
        let op = context.history.begin("psql", BTreeMap::new());
        for (name, text) in scripts {
            let _permit =
                context.scheduler.permit().context("the run was stopped before its last file")?;
            if let Err(failure) = self.run(context, &name, text)? {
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
        let writes = changes(context.content, live.context("dumping the live server")?);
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
