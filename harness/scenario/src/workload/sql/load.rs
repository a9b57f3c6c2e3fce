//! What the built-in SQL workloads share: their keys, and concurrent clients that take steps.
//!
//! Each row is written by one client only, because the order of acks is not that of commits.

use anyhow::{Context, Result};
use crashfarm_config::settings::check_not_blank;
use crashfarm_config::yaml::{Cursor, Error};
use crashfarm_core::Dump;
use crashfarm_machine::Session;
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::client::{Client, ConnectionLost};
use super::command_line::SqlCommand;
use crate::target::sql::{DATABASE, run_schema};
use crate::target::{Access, tables};
use crate::workload::interface::{Length, OPS_MAX, Workload, WorkloadContext};
use crate::workload::recorder::CLIENTS_MAX;
use crate::workload::scheduler::OpPermit;
use crate::workload::visit::Visit;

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
    /// Operations over all clients, in each round. Default: 400; 120 for ddl and two_phase; for bulk, until a
    /// fault stops it.
    pub ops: Option<u64>,
    /// Operations between checkpoints; 0 for none. Default: 100; 20 for ddl and two_phase; 0 for bulk.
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
    const NEEDS_POSTGRES: bool = false;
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
    /// The major version, if the server is a PostgreSQL.
    pub postgres: Option<u32>,
}

fn work<W: SqlWorkload>(
    workload: &W,
    client: &mut Client<'_>,
    slot: ClientSlot,
) -> Result<(), ConnectionLost> {
    let (context, load) = (client.context(), workload.load());
    let mut state = W::begin(slot, context.content);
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

    fn needs_postgres(&self) -> bool {
        W::NEEDS_POSTGRES
    }

    fn length(&self) -> Length {
        self.load().ops.map_or(W::LENGTH, Length::Ops)
    }

    fn is_open_ended(&self) -> bool {
        self.load().ops.is_none() && W::LENGTH != Length::UntilFault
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

    fn read_back(
        &self,
        visit: &Visit<'_>,
        _: crate::workload::interface::Sent<'_>,
    ) -> Result<Dump> {
        let way = self.load().client.as_ref().zip(W::portable_tables());
        let (client, tables) = way.context("the workload has no `client`")?;
        SqlCommand::visit(visit, client, |client| client.dump(&tables))
    }

    fn drive(&self, context: &WorkloadContext<'_>) -> Result<()> {
        let clients = self.load().clients();
        let ops = if let Length::Ops(ops) = self.length() { Some(ops) } else { None };
        let postgres = context.target.as_postgres().map(|it| it.major_version(context.session));
        let postgres = postgres.transpose()?;
        context.with_clients(clients, |index| {
            let client = match &self.load().client {
                Some(command) => Client::start(context, index, command)?,
                None => Client::connect(context, index)?,
            };
            // A client that is gone has said why.
            let Some(mut client) = client else { return Ok(()) };
            let is_sound =
                work(self, &mut client, ClientSlot { index, clients, ops, postgres }).is_ok();
            client.end(is_sound && !context.ends_by_kill && !context.scheduler.is_halted())
        })
    }
}
