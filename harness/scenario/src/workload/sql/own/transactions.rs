//! SQL files, run one transaction at a time, so that a crash may come anywhere in them.
//!
//! Just before each commit, the tables are read from within the transaction. What has changed is
//! the operation's writes, and so they are known even if the answer never comes. A row of our own
//! counts the transactions, and after a crash the files go on from there.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use crashfarm_config::yaml::{Cursor, Error};
use crashfarm_core::Dump;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_postgres::error::SqlState;

use super::files;
use super::files::SqlFile;
use super::statements::{Control, split};
use crate::target::postgres::user_tables;
use crate::target::sql::{DATABASE, SqlError, column};
use crate::target::{Access, tables};
use crate::workload::interface::{Length, Workload, WorkloadContext};
use crate::workload::sql::client::{Client, ConnectionLost};

const PROGRESS: &str = "public.crashfarm_progress";
/// Every transaction reads them all.
const ROWS_MAX: usize = 100_000;
const CHECKPOINTS: usize = 3;
/// The file's role and settings would change what is seen, and how values are spelt.
const AS_OURSELVES: &str = "SET LOCAL SESSION AUTHORIZATION DEFAULT; SET LOCAL ROLE NONE";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Transactions {
    /// Host files of plain SQL, or folders of them.
    pub files: Vec<PathBuf>,
}

/// One transaction of a file.
#[derive(Debug, Default, PartialEq)]
struct Block {
    /// Its file and line.
    place: String,
    /// From its `BEGIN`, if it has one, to just before its end.
    statements: Vec<String>,
    /// `None` for a statement that stands alone.
    end: Option<Control>,
    /// Whether it is a lone `SET` or `RESET`, which a new session must repeat.
    is_setting: bool,
}

fn blocks_of(file: &SqlFile) -> Result<Vec<Block>> {
    let (mut all, mut open) = (Vec::new(), None::<Block>);
    for statement in split(&file.text)? {
        let (line, words) = (statement.line, Vec::from_iter(statement.words()));
        let needs_psql =
            words[0] == "COPY" && words.iter().any(|it| it == "STDIN" || it == "STDOUT");
        ensure!(
            !needs_psql && !words[0].starts_with('\\'),
            "line {line}: this needs psql, which only the `sql` workload runs"
        );
        let new = || Block {
            place: format!("{}:{line}", file.name),
            statements: vec![statement.text()],
            ..Block::default()
        };
        match (statement.control()?, &mut open) {
            (Some(Control::Begin), None) => open = Some(new()),
            (None, None) => {
                all.push(Block { is_setting: words[0] == "SET" || words[0] == "RESET", ..new() })
            }
            (None, Some(block)) => block.statements.push(statement.text()),
            (Some(Control::Begin), Some(_)) => bail!("line {line}: a transaction is open already"),
            (end, Some(_)) => all.extend(open.take().map(|block| Block { end, ..block })),
            (Some(_), None) => bail!("line {line}: no transaction is open"),
        }
    }
    open.map_or(Ok(all), |block| bail!("the transaction at {} never ends", block.place))
}

impl Transactions {
    fn blocks(&self) -> Result<Vec<Block>> {
        let mut all = Vec::new();
        for file in files::read_all(&self.files)? {
            all.extend(blocks_of(&file).with_context(|| file.name.clone())?);
        }
        ensure!(
            all.iter().any(|it| !it.is_setting),
            "the files hold no statement that could write"
        );
        Ok(all)
    }
}

/// The one client, and where it stands in the files.
struct Runner<'a> {
    client: Client<'a>,
    blocks: &'a [Block],
    /// What is committed, and how many blocks are done. `None` after a failure.
    known: Option<(Dump, usize)>,
}

impl Runner<'_> {
    fn read_tables(&mut self) -> Result<Dump, SqlError> {
        self.client.query(&format!("SAVEPOINT crashfarm; {AS_OURSELVES}; RESET ALL"))?;
        let dump = user_tables::dump(|sql| self.client.query(sql))?;
        self.client.query("ROLLBACK TO crashfarm").map(|_| dump)
    }

    /// Asks the server how far the files have come, and repeats their settings up to there.
    fn catch_up(&mut self) -> Result<(Dump, usize), SqlError> {
        let answer = self.client.query(&format!("BEGIN; {AS_OURSELVES}; TABLE {PROGRESS}"))?;
        let row = answer.iter().flatten().next();
        let done = row.and_then(|row| column(row, 0).parse().ok()).unwrap_or(0);
        let content = self.read_tables()?;
        self.client.query("ROLLBACK")?;
        for block in self.blocks.iter().take(done).filter(|it| it.is_setting) {
            self.client.query(&block.statements[0])?;
        }
        Ok((content, done))
    }

    /// Runs a block up to its commit, and returns what the tables will then hold.
    fn run(&mut self, done: usize) -> Result<Dump, SqlError> {
        // When the files are done, the count alone goes on.
        let nothing = Block::default();
        let block = self.blocks.get(done).unwrap_or(&nothing);
        if block.end.is_none() {
            self.client.query("BEGIN")?;
        }
        match block.statements.iter().try_for_each(|it| self.client.query(it).map(drop)) {
            // Such as VACUUM, which takes no transaction and changes no row.
            Err(SqlError::Refused { code: SqlState::ACTIVE_SQL_TRANSACTION, .. })
                if block.end.is_none() =>
            {
                for sql in ["ROLLBACK", &block.statements[0], "BEGIN"] {
                    self.client.query(sql)?;
                }
            }
            other => other?,
        }
        if block.end == Some(Control::Rollback) {
            self.client.query("ROLLBACK; BEGIN")?;
        }
        let count = format!("UPDATE {PROGRESS} SET done = {}", done + 1);
        match self.client.query(&format!(
            "SET CONSTRAINTS ALL IMMEDIATE; SAVEPOINT crashfarm; {AS_OURSELVES}; {count}"
        )) {
            Err(SqlError::Refused { code: SqlState::READ_ONLY_SQL_TRANSACTION, .. }) => self
                .client
                .query(&format!("ROLLBACK; BEGIN READ WRITE; {AS_OURSELVES}; {count}"))?,
            other => other?,
        };
        self.read_tables()
    }

    fn step(&mut self) -> Result<(), ConnectionLost> {
        let mut place = "";
        let ran =
            self.known.take().map_or_else(|| self.catch_up(), Ok).and_then(|(before, done)| {
                place = self.blocks.get(done).map_or("", |it| &it.place);
                Ok((before, self.run(done)?, done + 1))
            });
        let (before, after, done) = match ran {
            Ok(ran) => ran,
            Err(error) => return self.client.fail(error.at(place)),
        };
        if after.len() > ROWS_MAX {
            return self.client.give_up(format!(
                "{place}: the tables hold more than {ROWS_MAX} rows; the `sql` workload takes any number"
            ));
        }
        if self.client.commit_open(super::changes(&before, &after))? {
            self.known = Some((after, done));
        }
        if done.is_multiple_of(self.blocks.len().div_ceil(CHECKPOINTS)) {
            // A file may have taken a role that is not allowed to.
            self.client.checkpoint(&format!("{AS_OURSELVES}; CHECKPOINT"))?;
        }
        Ok(())
    }
}

impl Workload for Transactions {
    fn access(&self) -> Access {
        Access::UserTables
    }

    fn schema(&self) -> Vec<(&'static str, String)> {
        let progress = format!("CREATE TABLE {PROGRESS} AS SELECT 0 AS done");
        vec![(DATABASE, tables::probe_schema()), (DATABASE, progress)]
    }

    fn length(&self) -> Length {
        // `drive` reports files that cannot be read.
        Length::Ops(self.blocks().map_or(1, |all| all.len() as u64))
    }

    fn dry_run_ops(&self) -> u64 {
        u64::MAX
    }

    fn validate(&self, at: &Cursor) -> Result<(), Error> {
        at.at("files").ensure(!self.files.is_empty(), "needs at least one file")
    }

    fn host_key(&self) -> Option<&'static str> {
        Some("files")
    }

    fn check_host(&self, at: &Cursor) -> Result<(), Error> {
        files::check_host(&self.files, at, || self.blocks())
    }

    fn host_files(&self) -> Result<Vec<PathBuf>> {
        files::list(&self.files)
    }

    fn drive(&self, context: &WorkloadContext<'_>) -> Result<()> {
        // A finding is replayed without the files, and its further writes are then only the count.
        let blocks = if context.ends_by_kill { vec![Block::default()] } else { self.blocks()? };
        let Some(client) = Client::connect(context, 0)? else { return Ok(()) };
        let mut runner = Runner { client, blocks: &blocks, known: None };
        while context.scheduler.permit().is_some_and(|_permit| runner.step().is_ok()) {}
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocks(text: &str) -> Result<Vec<Block>> {
        blocks_of(&SqlFile { name: "a.sql".into(), text: text.into() })
    }

    #[test]
    fn a_statement_outside_a_transaction_is_one() {
        let all = blocks("set a = 1;\nbegin; b; rollback to c; commit;\nd").unwrap();
        let shapes = Vec::from_iter(
            all.iter().map(|it| (&*it.place, it.statements.len(), it.end, it.is_setting)),
        );
        let commit = Some(Control::Commit);
        assert_eq!(
            shapes,
            [
                ("a.sql:1", 1, None, true),
                ("a.sql:2", 3, commit, false),
                ("a.sql:3", 1, None, false)
            ]
        );
    }

    #[test]
    fn what_cannot_be_run_so_is_refused() {
        for (text, why) in [
            ("begin; a", "never ends"),
            ("commit", "no transaction is open"),
            ("\\c other", "needs psql"),
            ("copy t from stdin;\n1\n\\.", "needs psql"),
        ] {
            assert!(blocks(text).unwrap_err().to_string().contains(why), "{text}");
        }
    }
}
