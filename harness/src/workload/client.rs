//! What the SQL workloads share: concurrent clients that turn transactions into history.
//!
//! Each row is written by one client only, because the order of acks is not that of commits.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use crashfarm_core::{Dump, OpOutcome};
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{Length, OPS_MAX, Workload, WorkloadContext};
use super::recorder::CLIENTS_MAX;
use super::scheduler::OpPermit;
use super::sql_command::SqlCommand;
use super::visit::Visit;
use crate::machine::Session;
use crate::settings::check_not_blank;
use crate::target::sql::{Connection, DATABASE, SqlError, run_schema};
use crate::target::{Access, tables};
use crate::yaml::{Cursor, Error};

const CHECKPOINT_TRIES: u32 = 4;
/// These workloads are our own, so a dry run need only show that the target takes their statements.
const DRY_RUN_OPS: u64 = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Load {
    /// For bank and append on a command target: the database's command-line client, which reads SQL
    /// from its input, such as `sqlite3 /data/db`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
    /// Concurrent connections, 64 at most. Default: 4, or 1 with `client`.
    pub clients: Option<u32>,
    /// The statement that asks for a checkpoint. Default: CHECKPOINT, or none with `client`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
    /// Operations over all clients, in each round. Default: 400; 120 for ddl; for bulk, until a
    /// fault stops it.
    pub ops: Option<u64>,
    /// Operations between checkpoints; 0 for none. Default: 100; 20 for ddl; 0 for bulk.
    pub checkpoint_every: Option<u64>,
}

impl Load {
    /// Some databases, such as SQLite and DuckDB, take only one writer at a time.
    fn clients(&self) -> u32 {
        self.clients.unwrap_or(if self.client.is_some() { 1 } else { 4 })
    }

    fn checkpoint(&self) -> Option<&str> {
        self.checkpoint.as_deref().or(self.client.is_none().then_some("CHECKPOINT"))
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

    fn load_mut(&mut self) -> &mut Load;

    fn tables(clients: u32) -> Vec<(&'static str, String)>;

    /// The names of its tables, if they never change and any database takes its SQL.
    fn portable_tables() -> Option<Vec<String>> {
        None
    }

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
    connection: Link<'a>,
}

/// The way to a database.
enum Link<'a> {
    /// PostgreSQL's protocol.
    Wire(Box<Connection>),
    Command(SqlCommand<'a>),
}

impl Link<'_> {
    fn query(&mut self, sql: &str) -> Result<(), SqlError> {
        match self {
            Link::Wire(connection) => connection.query(sql).map(drop),
            Link::Command(client) => client.execute(sql),
        }
    }
}

impl Client<'_> {
    /// Runs a transaction, and tells whether its commit was acknowledged.
    pub fn commit(&mut self, change: Transaction) -> Result<bool, ConnectionLost> {
        if !self.send(&format!("BEGIN; {}", change.sql()))? {
            return self.abandon(change).map(|()| false);
        }
        let is_acked = self.send_commit("COMMIT", change)?;
        // SQLite keeps a transaction open whose commit has failed. Others may refuse this.
        if !is_acked && matches!(self.connection, Link::Command(_)) {
            self.send("ROLLBACK")?;
        }
        Ok(is_acked)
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
    fn checkpoint(&mut self, sql: &str) -> Result<(), ConnectionLost> {
        for _ in 0..CHECKPOINT_TRIES {
            let answer = match &mut self.connection {
                Link::Command(client) => client.execute_any(sql),
                wire => wire.query(sql),
            };
            if self.note_answer(answer)? {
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

    fn send(&mut self, sql: &str) -> Result<bool, ConnectionLost> {
        let answer = self.connection.query(sql);
        self.note_answer(answer)
    }

    fn note_answer(&self, answer: Result<(), SqlError>) -> Result<bool, ConnectionLost> {
        match answer {
            Ok(()) => return Ok(true),
            Err(error) if error.is_rollback() => {}
            Err(error @ (SqlError::Refused { .. } | SqlError::Printed(_))) => {
                self.context.history.record_error(error)
            }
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
    let mut state = W::begin(ClientSlot { index, clients: load.clients(), ops }, context.content);
    while let Some(permit) = context.scheduler.permit() {
        W::step(&mut state, client, &permit, &mut context.seed.rng(permit.number))?;
        // The other clients work on through the checkpoint.
        if (permit.number + 1).is_multiple_of(load.checkpoint_every.unwrap_or(W::CHECKPOINT_EVERY))
            && let Some(sql) = load.checkpoint()
        {
            client.checkpoint(sql)?;
        }
    }
    Ok(())
}

impl<W: SqlWorkload> Workload for W {
    fn access(&self) -> Access {
        match self.load().client {
            Some(_) => Access::Commands { port: None },
            None => Access::Tables { prefix: W::PREFIX, changes_catalogs: W::CHANGES_CATALOGS },
        }
    }

    fn length(&self) -> Length {
        self.load().ops.map_or(W::LENGTH, Length::Ops)
    }

    fn dry_run_ops(&self) -> u64 {
        DRY_RUN_OPS
    }

    fn shell_texts(&self) -> Vec<(&'static str, &str)> {
        self.load().client.iter().map(|client| ("client", &**client)).collect()
    }

    fn normalize(&mut self) {
        self.load_mut().clients = Some(self.load().clients());
    }

    fn validate(&self, at: &Cursor) -> Result<(), Error> {
        let load = self.load();
        at.at("ops").ensure_within(load.ops.unwrap_or(1), 1, OPS_MAX)?;
        at.at("clients").ensure_within(load.clients(), 1, CLIENTS_MAX)?;
        check_not_blank(load.client.as_deref(), &at.at("client"))?;
        check_not_blank(load.checkpoint.as_deref(), &at.at("checkpoint"))?;
        at.at("checkpoint_every").key().ensure(
            load.checkpoint_every.unwrap_or(0) == 0 || load.checkpoint().is_some(),
            "there is no `checkpoint` to send",
        )?;
        at.at("client").key().ensure(
            load.client.is_none() || W::portable_tables().is_some(),
            "only `bank` and `append` run through a client",
        )
    }

    fn schema(&self) -> Vec<(&'static str, String)> {
        let probe = self.load().client.is_none().then(|| (DATABASE, tables::probe_schema()));
        W::tables(self.load().clients()).into_iter().chain(probe).collect()
    }

    fn make_tables(&self, session: &Session, visit: Option<Visit<'_>>) -> Result<()> {
        let Some((client, visit)) = self.load().client.as_ref().zip(visit) else {
            return run_schema(session, &self.schema());
        };
        SqlCommand::visit(&visit, client, |client| {
            self.schema().iter().try_for_each(|(_, sql)| Ok(client.execute(sql)?))
        })
    }

    fn reads_back(&self) -> bool {
        self.load().client.is_some()
    }

    fn read_back(&self, visit: &Visit<'_>, _: &BTreeSet<&str>) -> Result<Dump> {
        let way = self.load().client.as_ref().zip(W::portable_tables());
        let (client, tables) = way.context("the workload has no `client`")?;
        SqlCommand::visit(visit, client, |client| client.dump(&tables))
    }

    fn drive(&self, context: &WorkloadContext<'_>) -> Result<()> {
        let session = context.session;
        context.with_clients(self.load().clients(), |index| {
            let link = match self.load().client.as_ref().zip(context.target.members().first()) {
                Some((text, member)) => {
                    SqlCommand::start(session, member, text)?.map(Link::Command)
                }
                None => Connection::open(session, DATABASE, session.timeouts.op.0)?
                    .map(|connection| Link::Wire(connection.into())),
            };
            let mut client = match link {
                Ok(connection) => {
                    Client { context, name: context.client_name(index + 1), connection }
                }
                Err(error) => {
                    context.history.give_up(format_args!("connecting: {error}"));
                    return Ok(());
                }
            };
            // A client that is gone has said why.
            let is_sound = work(self, &mut client, index).is_ok();
            let may_exit = is_sound && !context.ends_by_kill && !context.scheduler.is_halted();
            if let Link::Command(client) = client.connection {
                client.end(may_exit)
            } else {
                Ok(())
            }
        })
    }
}
