//! What the SQL workloads share: concurrent clients that turn transactions into history.
//!
//! Each row is written by one client only, because the order of acks is not that of commits.

use std::collections::BTreeMap;

use anyhow::Result;
use crashfarm_core::{Dump, OpOutcome};
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{CLIENTS_MAX, Length, OPS_MAX, Workload, WorkloadContext};
use super::scheduler::OpPermit;
use crate::target::sql::{Connection, DATABASE, SqlError};
use crate::target::{Access, tables};
use crate::yaml::{Cursor, Error};

const CHECKPOINT_TRIES: u32 = 4;
/// These workloads are our own, so a dry run need only show that the target takes their statements.
const DRY_RUN_OPS: u64 = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Load {
    /// Concurrent connections, 64 at most.
    pub clients: u32,
    /// Operations over all clients, in each round. Default: 400; 120 for ddl; for bulk, until a
    /// fault stops it.
    pub ops: Option<u64>,
    /// Operations between checkpoints; 0 for none. Default: 100; 20 for ddl; 0 for bulk.
    pub checkpoint_every: Option<u64>,
}

impl Default for Load {
    fn default() -> Self {
        Self { clients: 4, ops: None, checkpoint_every: None }
    }
}

/// A workload of SQL clients that write tables of the usual shape.
pub trait SqlWorkload: Send + Sync {
    /// What one client remembers between its operations.
    type State;

    /// What the names of its tables and databases begin with.
    const PREFIX: &'static str;
    /// Whether it makes and drops tables, so that the catalogs are worth checking.
    const CHANGES_CATALOGS: bool = false;
    /// The defaults for `ops` and `checkpoint_every`.
    const LENGTH: Length;
    const CHECKPOINT_EVERY: u64;

    fn load(&self) -> &Load;

    fn tables(clients: u32) -> Vec<(&'static str, String)>;

    fn begin(slot: ClientSlot, content: &Dump) -> Self::State;

    /// Does one operation.
    fn step(
        state: &mut Self::State,
        client: &mut Client<'_>,
        permit: &OpPermit<'_>,
        rng: &mut ChaCha8Rng,
    ) -> Result<(), ConnectionLost>;
}

/// A client's place in the workload.
#[derive(Clone, Copy)]
pub struct ClientSlot {
    pub index: u32,
    pub clients: u32,
    /// How many operations all clients will do, if that is known.
    pub ops: Option<u64>,
}

/// The connection is of no more use.
pub struct ConnectionLost;

/// Statements, and what they will have written if they commit.
#[derive(Default)]
pub struct Transaction {
    statements: Vec<String>,
    writes: BTreeMap<String, Option<String>>,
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

    pub fn into_writes(self) -> BTreeMap<String, Option<String>> {
        self.writes
    }
}

pub struct Client<'a> {
    context: &'a WorkloadContext<'a>,
    name: String,
    connection: Connection,
}

impl Client<'_> {
    /// Runs a transaction, and tells whether its commit was acknowledged.
    pub fn commit(&mut self, change: Transaction) -> Result<bool, ConnectionLost> {
        if !self.send(&format!("BEGIN; {}", change.sql()))? {
            return self.abandon(change).map(|()| false);
        }
        self.send_commit("COMMIT", change)
    }

    pub fn roll_back(&mut self, change: Transaction) -> Result<(), ConnectionLost> {
        self.send(&format!("BEGIN; {}", change.sql()))?;
        self.abandon(change)
    }

    /// Runs a statement that commits by itself.
    pub fn autocommit(&mut self, change: Transaction) -> Result<bool, ConnectionLost> {
        self.send_commit(&change.sql(), change)
    }

    /// A refused checkpoint is asked for again, as an operator would. One that then succeeds
    /// gives up the log, and with it whatever the first had failed to save.
    fn checkpoint(&mut self) -> Result<(), ConnectionLost> {
        for _ in 0..CHECKPOINT_TRIES {
            if self.send("CHECKPOINT")? {
                break;
            }
        }
        Ok(())
    }

    /// Only from the moment that `sql` is sent may the change be there.
    fn send_commit(&mut self, sql: &str, change: Transaction) -> Result<bool, ConnectionLost> {
        let op = self.context.history.begin(&self.name, change.writes);
        let answer = self.connection.query(sql);
        match &answer {
            Ok(_) => self.context.history.end(op, OpOutcome::Acked),
            Err(error) if error.is_rollback() => {
                self.context.history.end(op, OpOutcome::RolledBack)
            }
            Err(SqlError::Refused { .. }) => self.context.history.end(op, OpOutcome::Failed),
            Err(SqlError::Lost(_) | SqlError::Timeout(_)) => {}
        }
        self.note_answer(answer.map(drop))
    }

    fn abandon(&mut self, change: Transaction) -> Result<(), ConnectionLost> {
        let op = self.context.history.begin(&self.name, change.writes);
        self.context.history.end(op, OpOutcome::RolledBack);
        self.send("ROLLBACK").map(drop)
    }

    fn send(&mut self, sql: &str) -> Result<bool, ConnectionLost> {
        let answer = self.connection.query(sql);
        self.note_answer(answer.map(drop))
    }

    fn note_answer(&self, answer: Result<(), SqlError>) -> Result<bool, ConnectionLost> {
        match answer {
            Ok(()) => return Ok(true),
            Err(error) if error.is_rollback() => {}
            Err(error @ SqlError::Refused { .. }) => self.context.history.record_error(error),
            Err(error) => {
                self.context.history.give_up(error);
                return Err(ConnectionLost);
            }
        }
        Ok(false)
    }
}

fn work<W: SqlWorkload>(
    workload: &W,
    client: &mut Client<'_>,
    index: u32,
) -> Result<(), ConnectionLost> {
    let (context, load) = (client.context, workload.load());
    let ops = if let Length::Ops(ops) = workload.length() { Some(ops) } else { None };
    let mut state = W::begin(ClientSlot { index, clients: load.clients, ops }, context.content);
    while let Some(permit) = context.scheduler.permit() {
        W::step(&mut state, client, &permit, &mut context.seed.rng(permit.number))?;
        // The other clients work on through the checkpoint.
        if (permit.number + 1).is_multiple_of(load.checkpoint_every.unwrap_or(W::CHECKPOINT_EVERY))
        {
            client.checkpoint()?;
        }
    }
    Ok(())
}

impl<W: SqlWorkload> Workload for W {
    fn access(&self) -> Access {
        Access::Tables { prefix: W::PREFIX, changes_catalogs: W::CHANGES_CATALOGS }
    }

    fn length(&self) -> Length {
        self.load().ops.map_or(W::LENGTH, Length::Ops)
    }

    fn dry_run_ops(&self) -> u64 {
        DRY_RUN_OPS
    }

    fn validate(&self, at: &Cursor) -> Result<(), Error> {
        at.at("ops").ensure_within(self.load().ops.unwrap_or(1), 1, OPS_MAX)?;
        at.at("clients").ensure_within(self.load().clients, 1, CLIENTS_MAX)
    }

    fn schema(&self) -> Vec<(&'static str, String)> {
        [W::tables(self.load().clients), vec![(DATABASE, tables::probe_schema())]].concat()
    }

    fn drive(&self, context: &WorkloadContext<'_>) -> Result<()> {
        context.with_clients(self.load().clients, |index| {
            match Connection::open(context.session, DATABASE, context.session.timeouts.op.0)? {
                Ok(connection) => {
                    let mut client =
                        Client { context, name: context.client_name(index + 1), connection };
                    // A client that is gone has said why.
                    let (Ok(()) | Err(ConnectionLost)) = work(self, &mut client, index);
                }
                Err(error) => context.history.give_up(format_args!("connecting: {error}")),
            }
            Ok(())
        })
    }
}
