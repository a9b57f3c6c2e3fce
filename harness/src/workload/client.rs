//! What the SQL workloads share: concurrent clients that turn transactions into history.
//!
//! Each row is written by one client only, because the order of acks is not that of commits.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use anyhow::Result;
use rand_chacha::ChaCha8Rng;

use super::pace::Ticket;
use super::{Length, Stage, Workload};
use crate::judge::{Dump, Outcome};
use crate::scenario::Load;
use crate::target::sql::{self, Connection, DATABASE, SqlError};
use crate::target::tables;

const CHECKPOINT_TRIES: u32 = 4;

/// What one client of a SQL workload does.
pub trait Routine: 'static {
    /// The defaults for `ops` and `checkpoint_every`.
    const LENGTH: Length;
    const CHECKPOINT_EVERY: u64;

    fn schema(clients: u32) -> Vec<(&'static str, String)>;

    fn new(seat: Seat, content: &Dump) -> Self;

    /// Does one operation.
    fn step(
        &mut self,
        client: &mut Client<'_>,
        ticket: &Ticket<'_>,
        rng: &mut ChaCha8Rng,
    ) -> Result<(), Gone>;
}

/// A client's place in the workload.
#[derive(Clone, Copy)]
pub struct Seat {
    pub index: u32,
    pub clients: u32,
    /// How many operations all clients will do, if that is known.
    pub ops: Option<u64>,
}

/// The connection is of no more use.
pub struct Gone;

/// Statements, and what they will have written if they commit.
#[derive(Default)]
pub struct Change {
    statements: Vec<String>,
    writes: BTreeMap<String, Option<String>>,
}

impl Change {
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
    stage: &'a Stage<'a>,
    name: String,
    connection: Connection,
}

impl Client<'_> {
    /// Runs a transaction, and tells whether its commit was acknowledged.
    pub fn commit(&mut self, change: Change) -> Result<bool, Gone> {
        if !self.send(&format!("BEGIN; {}", change.sql()))? {
            return self.abandon(change).map(|()| false);
        }
        self.conclude("COMMIT", change)
    }

    pub fn roll_back(&mut self, change: Change) -> Result<(), Gone> {
        self.send(&format!("BEGIN; {}", change.sql()))?;
        self.abandon(change)
    }

    /// Runs a statement that commits by itself.
    pub fn autocommit(&mut self, change: Change) -> Result<bool, Gone> {
        self.conclude(&change.sql(), change)
    }

    /// A refused checkpoint is asked for again, as an operator would. One that then succeeds
    /// gives up the log, and with it whatever the first had failed to save.
    fn checkpoint(&mut self) -> Result<(), Gone> {
        for _ in 0..CHECKPOINT_TRIES {
            if self.send("CHECKPOINT")? {
                break;
            }
        }
        Ok(())
    }

    /// Only from the moment that `sql` is sent may the change be there.
    fn conclude(&mut self, sql: &str, change: Change) -> Result<bool, Gone> {
        let op = self.stage.ledger.begin(&self.name, change.writes);
        let answer = self.connection.query(sql);
        match &answer {
            Ok(_) => self.stage.ledger.end(op, Outcome::Acked),
            Err(error) if error.is_rollback() => self.stage.ledger.end(op, Outcome::RolledBack),
            Err(SqlError::Refused { .. }) => self.stage.ledger.end(op, Outcome::Failed),
            Err(SqlError::Lost(_) | SqlError::Timeout(_)) => {}
        }
        self.weigh(answer.map(drop))
    }

    fn abandon(&mut self, change: Change) -> Result<(), Gone> {
        let op = self.stage.ledger.begin(&self.name, change.writes);
        self.stage.ledger.end(op, Outcome::RolledBack);
        self.send("ROLLBACK").map(drop)
    }

    fn send(&mut self, sql: &str) -> Result<bool, Gone> {
        let answer = self.connection.query(sql);
        self.weigh(answer.map(drop))
    }

    fn weigh(&self, answer: Result<(), SqlError>) -> Result<bool, Gone> {
        match answer {
            Ok(()) => return Ok(true),
            Err(error) if error.is_rollback() => {}
            Err(error @ SqlError::Refused { .. }) => self.stage.ledger.complain(error),
            Err(error) => {
                self.stage.ledger.give_up(error);
                return Err(Gone);
            }
        }
        Ok(false)
    }
}

/// A routine as a workload.
pub struct Clients<R> {
    count: u32,
    length: Length,
    checkpoint_every: u64,
    routine: PhantomData<fn() -> R>,
}

impl<R: Routine> Clients<R> {
    pub fn new(load: &Load) -> Clients<R> {
        Clients {
            count: load.clients,
            length: load.ops.map_or(R::LENGTH, Length::Ops),
            checkpoint_every: load.checkpoint_every.unwrap_or(R::CHECKPOINT_EVERY),
            routine: PhantomData,
        }
    }

    fn work(&self, client: &mut Client<'_>, index: u32) -> Result<(), Gone> {
        let stage = client.stage;
        let ops = if let Length::Ops(ops) = self.length { Some(ops) } else { None };
        let mut routine = R::new(Seat { index, clients: self.count, ops }, stage.content);
        while let Some(ticket) = stage.pace.ticket() {
            routine.step(client, &ticket, &mut stage.seed.rng(ticket.number))?;
            // The other clients work on through the checkpoint.
            if (ticket.number + 1).is_multiple_of(self.checkpoint_every) {
                client.checkpoint()?;
            }
        }
        Ok(())
    }
}

impl<R: Routine> Workload for Clients<R> {
    fn schema(&self) -> Vec<(&'static str, String)> {
        [R::schema(self.count), vec![(DATABASE, tables::probe_schema())]].concat()
    }

    fn port(&self) -> Option<u16> {
        Some(sql::PORT)
    }

    fn length(&self) -> Length {
        self.length
    }

    fn drive(&self, stage: &Stage<'_>) -> Result<()> {
        stage.with_clients(self.count, |index| {
            match Connection::open(stage.session, DATABASE, stage.session.timeouts.op.0)? {
                Ok(connection) => {
                    let mut client =
                        Client { stage, name: stage.client_name(index + 1), connection };
                    // A client that is gone has said why.
                    let (Ok(()) | Err(Gone)) = self.work(&mut client, index);
                }
                Err(error) => stage.ledger.give_up(format_args!("connecting: {error}")),
            }
            Ok(())
        })
    }
}
