//! A client of a SQL database, which turns its transactions into history.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use crashfarm_core::OpOutcome;

use super::command_line::SqlCommand;
use crate::target::sql::{Connection, DATABASE, Rows, SqlError};
use crate::target::tables;
use crate::workload::interface::WorkloadContext;

const CHECKPOINT_TRIES: u32 = 4;

type Writes = BTreeMap<String, Option<String>>;

/// The connection is of no more use.
pub struct ConnectionLost;

/// Statements, and what they will have written if they commit.
#[derive(Default)]
pub struct Transaction {
    statements: Vec<String>,
    writes: Writes,
}

impl Transaction {
    /// Any statement, with the keys that it sets or deletes.
    pub fn push(
        &mut self,
        statement: String,
        writes: impl IntoIterator<Item = (String, Option<String>)>,
    ) {
        self.statements.push(statement);
        self.writes.extend(writes);
    }

    pub fn create(&mut self, table: &str) {
        self.push(tables::create(table), [(table.to_owned(), Some(tables::EXISTS.to_owned()))]);
    }

    pub fn insert(&mut self, table: &str, rows: impl IntoIterator<Item = (u64, String)>) {
        let mut tuples = Vec::new();
        for (id, value) in rows {
            tuples.push(format!("({id}, '{value}', '{}')", tables::pad(&value)));
            self.writes.insert(tables::row_key(table, id), Some(value));
        }
        self.statements.push(format!("INSERT INTO {table} VALUES {}", tuples.join(", ")));
    }

    pub fn update(&mut self, table: &str, id: u64, value: String) {
        let statement = format!(
            "UPDATE {table} SET v = '{value}', pad = '{}' WHERE id = {id}",
            tables::pad(&value)
        );
        self.push(statement, [(tables::row_key(table, id), Some(value))]);
    }

    pub fn sql(&self) -> String {
        self.statements.join("; ")
    }

    pub fn into_writes(self) -> Writes {
        self.writes
    }
}

pub struct Client<'a> {
    context: &'a WorkloadContext<'a>,
    name: String,
    connection: Link<'a>,
}

/// The way to a database.
enum Link<'a> {
    /// PostgreSQL's protocol.
    Wire(Box<Connection>),
    Command(SqlCommand<'a>),
}

impl<'a> Client<'a> {
    /// Connects the client with this index. If the server refuses, the history has the reason.
    pub fn connect(context: &'a WorkloadContext<'a>, index: u32) -> Result<Option<Client<'a>>> {
        let opened = Connection::open(context.session, DATABASE, context.session.timeouts.op.0)?;
        Ok(Client::over(context, index, opened.map(|connection| Link::Wire(connection.into()))))
    }

    /// The same, through the database's own command-line client.
    pub fn start(
        context: &'a WorkloadContext<'a>,
        index: u32,
        command: &'a str,
    ) -> Result<Option<Client<'a>>> {
        let member = context.target.members().first().context("the target runs no commands")?;
        let started = SqlCommand::start(context.session, member, command)?;
        Ok(Client::over(context, index, started.map(Link::Command)))
    }

    fn over(
        context: &'a WorkloadContext<'a>,
        index: u32,
        link: Result<Link<'a>, SqlError>,
    ) -> Option<Client<'a>> {
        let link =
            link.map_err(|error| context.history.give_up(format_args!("connecting: {error}")));
        Some(Client { context, name: context.client_name(index + 1), connection: link.ok()? })
    }

    pub fn context(&self) -> &'a WorkloadContext<'a> {
        self.context
    }

    /// With `may_exit`, a command-line client is given the time to end by itself.
    pub fn end(self, may_exit: bool) -> Result<()> {
        if let Link::Command(client) = self.connection { client.end(may_exit) } else { Ok(()) }
    }

    /// Sends SQL of which the history is told nothing. A command-line client returns no rows.
    pub fn query(&mut self, sql: &str) -> Result<Vec<Rows>, SqlError> {
        match &mut self.connection {
            Link::Wire(connection) => connection.query(sql),
            Link::Command(client) => client.execute(sql).map(|()| Vec::new()),
        }
    }

    /// Runs a transaction, and tells whether its commit was acknowledged.
    pub fn commit(&mut self, change: Transaction) -> Result<bool, ConnectionLost> {
        self.end_with("COMMIT", change)
    }

    /// The same, with another last statement.
    pub fn end_with(&mut self, last: &str, change: Transaction) -> Result<bool, ConnectionLost> {
        if !self.send(&format!("BEGIN; {}", change.sql()))? {
            return self.abandon(change).map(|()| false);
        }
        let is_acked = self.send_commit(last, change.writes)?;
        // SQLite keeps a transaction open whose commit has failed. Others may refuse this.
        if !is_acked && matches!(self.connection, Link::Command(_)) {
            self.send("ROLLBACK")?;
        }
        Ok(is_acked)
    }

    /// Commits a transaction that has been run through `query`.
    pub fn commit_open(&mut self, writes: Writes) -> Result<bool, ConnectionLost> {
        self.send_commit("COMMIT", writes)
    }

    /// Ends such a transaction after an error.
    pub fn fail(&mut self, error: SqlError) -> Result<(), ConnectionLost> {
        self.note_answer(Err(error))?;
        self.send("ROLLBACK").map(drop)
    }

    pub fn give_up(&self, cause: impl std::fmt::Display) -> Result<(), ConnectionLost> {
        self.context.history.give_up(cause);
        Err(ConnectionLost)
    }

    /// Adds rows by `COPY`, in a transaction of their own.
    pub fn copy_in(
        &mut self,
        table: &str,
        rows: Vec<(u64, String)>,
    ) -> Result<bool, ConnectionLost> {
        let lines =
            rows.iter().map(|(id, value)| format!("{id}\t{value}\t{}\n", tables::pad(value)));
        let (lines, mut change) = (lines.collect::<String>(), Transaction::default());
        change.insert(table, rows);
        let Link::Wire(connection) = &mut self.connection else { return self.commit(change) };
        let copy = format!("COPY {table} FROM STDIN");
        let copied = connection.query("BEGIN").and_then(|_| connection.copy_in(&copy, &lines));
        match self.note_answer(copied)? {
            true => self.commit_open(change.writes),
            false => self.abandon(change).map(|()| false),
        }
    }

    /// Whether a query succeeds, and returns a row.
    pub fn has_rows(&mut self, sql: &str) -> Result<bool, ConnectionLost> {
        match self.query(sql) {
            Ok(answer) => Ok(answer.iter().any(|rows| !rows.is_empty())),
            Err(error) => self.note_answer(Err(error)),
        }
    }

    pub fn roll_back(&mut self, change: Transaction) -> Result<(), ConnectionLost> {
        self.send(&format!("BEGIN; {}", change.sql()))?;
        self.abandon(change)
    }

    /// Runs a statement that commits by itself.
    pub fn autocommit(&mut self, change: Transaction) -> Result<bool, ConnectionLost> {
        self.send_commit(&change.sql(), change.writes)
    }

    /// A refused checkpoint is asked for again, as an operator would. One that then succeeds
    /// gives up the log, and with it whatever the first had failed to save.
    pub fn checkpoint(&mut self, sql: &str) -> Result<(), ConnectionLost> {
        for _ in 0..CHECKPOINT_TRIES {
            let answer = match &mut self.connection {
                Link::Command(client) => client.execute_any(sql),
                Link::Wire(connection) => connection.query(sql).map(drop),
            };
            if self.note_answer(answer)? {
                break;
            }
        }
        Ok(())
    }

    /// Only from the moment that `sql` is sent may the change be there.
    fn send_commit(&mut self, sql: &str, writes: Writes) -> Result<bool, ConnectionLost> {
        let op = self.context.history.begin(&self.name, writes);
        let answer = self.query(sql).map(drop);
        match &answer {
            Ok(()) => self.context.history.end(op, OpOutcome::Acked),
            Err(error) if error.is_rollback() => {
                self.context.history.end(op, OpOutcome::RolledBack)
            }
            Err(SqlError::Refused { .. }) => self.context.history.end(op, OpOutcome::Failed),
            // The message may say that the client has lost a server which is still at work.
            Err(SqlError::Printed(_)) => self.context.history.end(op, OpOutcome::InDoubt),
            Err(SqlError::Lost(_) | SqlError::Timeout(_)) => {}
        }
        self.note_answer(answer)
    }

    fn abandon(&mut self, change: Transaction) -> Result<(), ConnectionLost> {
        let op = self.context.history.begin(&self.name, change.writes);
        self.context.history.end(op, OpOutcome::RolledBack);
        self.send("ROLLBACK").map(drop)
    }

    /// Runs SQL that changes nothing in a dump, and tells whether it succeeded.
    pub fn send(&mut self, sql: &str) -> Result<bool, ConnectionLost> {
        let answer = self.query(sql).map(drop);
        self.note_answer(answer)
    }

    fn note_answer(&self, answer: Result<(), SqlError>) -> Result<bool, ConnectionLost> {
        match answer {
            Ok(()) => return Ok(true),
            Err(error) if error.is_rollback() => {}
            Err(error @ (SqlError::Refused { .. } | SqlError::Printed(_))) => {
                self.context.history.record_error(error)
            }
            Err(error) => self.give_up(error)?,
        }
        Ok(false)
    }
}
