//! Many small tables that are made, filled, emptied and dropped, and copies of a database.
//!
//! A client touches only tables that it made, and leaves a table alone for good once it no longer
//! knows what is in it. It also leaves some alone on purpose, so that they stay as they were synced.

mod postgres;

use crashfarm_core::Dump;
use postgres::{Extras, MILESTONES};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::client::{Client, ConnectionLost, Transaction};
use super::load::{ClientSlot, Load, SqlWorkload};
use crate::target::tables;
use crate::target::tables::{EXISTS, row_key};
use crate::workload::interface::Length;
use crate::workload::scheduler::OpPermit;

const TEMPLATE: &str = "template1";
const TEMPLATE_TABLE: &str = "ddl_seed";
/// Copying a database is slow, so a recording has just one such copy, this far into it.
const COPY_AT_PERCENT: u64 = 60;
const TABLES_IN_USE_MAX: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Ddl(Load);

pub struct OwnTables {
    tables: Vec<Table>,
    ops: u64,
    postgres: Option<Extras>,
}

struct Table {
    name: String,
    ids: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Create,
    Fill,
    Truncate,
    Delete,
    Drop,
    /// A last filling, after which the table is left alone.
    Retire,
}

const ACTIONS: [(Action, u32); 6] = [
    (Action::Create, 5),
    (Action::Fill, 4),
    (Action::Truncate, 4),
    (Action::Delete, 1),
    (Action::Drop, 3),
    (Action::Retire, 2),
];

fn template() -> Transaction {
    let mut change = Transaction::default();
    change.create(TEMPLATE_TABLE);
    change.insert(
        TEMPLATE_TABLE,
        (0..40).map(|id| (id, tables::value(format_args!("seed{id}"), 400))),
    );
    change
}

fn copy_database(serial: u64, options: &str) -> Transaction {
    let database = format!("ddl_copy_{serial}");
    let scope = tables::database_prefix(&database);
    let copied =
        template().into_writes().into_iter().map(|(key, value)| (format!("{scope}{key}"), value));
    let mut change = Transaction::default();
    let statement = format!("CREATE DATABASE {database} TEMPLATE {TEMPLATE}{options}");
    change.push(statement, copied.chain([(database, Some(EXISTS.to_owned()))]));
    change
}

impl Table {
    fn fill(&mut self, change: &mut Transaction, serial: u64, rng: &mut ChaCha8Rng) {
        let ids: Vec<u64> = (0..rng.random_range(4..24)).map(|row| serial * 100 + row).collect();
        let row =
            |&id: &u64| (id, tables::value(format_args!("t{serial}"), rng.random_range(100..700)));
        change.insert(&self.name, ids.iter().map(row));
        self.ids.extend(ids);
    }

    fn empty(&mut self, change: &mut Transaction, verb: &str) {
        let rows = self.ids.drain(..).map(|id| (row_key(&self.name, id), None));
        change.push(format!("{verb} {}", self.name), rows);
    }
}

impl SqlWorkload for Ddl {
    type State = OwnTables;

    const PREFIX: &'static str = "ddl_";
    const CHANGES_CATALOGS: bool = true;
    const LENGTH: Length = Length::Ops(120);
    const CHECKPOINT_EVERY: u64 = 20;

    fn load(&self) -> &Load {
        &self.0
    }

    fn load_mut(&mut self) -> &mut Load {
        &mut self.0
    }

    fn tables(_: u32) -> Vec<(&'static str, String)> {
        vec![(TEMPLATE, template().sql())]
    }

    fn begin(slot: ClientSlot, _: &Dump) -> OwnTables {
        let postgres =
            slot.postgres.map(|major_version| Extras { major_version, tablespace: None });
        OwnTables { tables: Vec::new(), ops: slot.ops.unwrap_or(0), postgres }
    }

    fn step(
        own: &mut OwnTables,
        client: &mut Client<'_>,
        permit: &OpPermit<'_>,
        rng: &mut ChaCha8Rng,
    ) -> Result<(), ConnectionLost> {
        let is_at = |percent: u64| permit.number == own.ops * percent / 100;
        if is_at(COPY_AT_PERCENT) {
            return client.autocommit(copy_database(permit.serial, "")).map(drop);
        }
        let milestone = MILESTONES.iter().find(|(percent, _)| is_at(*percent));
        if let Some((extras, (_, milestone))) = own.postgres.as_mut().zip(milestone) {
            return extras.reach(*milestone, client, permit.serial);
        }
        let mut action = ACTIONS
            .choose_weighted(rng, |(_, weight)| *weight)
            .map_or(Action::Fill, |chosen| chosen.0);
        if own.tables.is_empty() {
            action = Action::Create;
        } else if action == Action::Create && own.tables.len() >= TABLES_IN_USE_MAX {
            action = Action::Drop;
        }
        let mut table = match action {
            Action::Create => Table { name: format!("ddl_{}", permit.serial), ids: Vec::new() },
            _ => own.tables.swap_remove(rng.random_range(0..own.tables.len())),
        };
        if table.ids.is_empty() && matches!(action, Action::Truncate | Action::Delete) {
            action = Action::Fill;
        }

        let mut change = Transaction::default();
        match action {
            Action::Create => {
                change.create(&table.name);
                table.fill(&mut change, permit.serial, rng);
            }
            Action::Fill | Action::Retire => table.fill(&mut change, permit.serial, rng),
            Action::Truncate => table.empty(&mut change, "TRUNCATE"),
            Action::Delete => table.empty(&mut change, "DELETE FROM"),
            Action::Drop => {
                let rows = table.ids.iter().map(|id| row_key(&table.name, id));
                let gone = rows.chain([table.name.clone()]).map(|key| (key, None));
                change.push(format!("DROP TABLE {}", table.name), gone);
            }
        }
        match (client.commit(change)?, action, &own.postgres) {
            (true, Action::Retire, Some(extras)) => extras.rewrite(client, &table.name, rng)?,
            (false, ..) | (_, Action::Drop | Action::Retire, _) => {}
            _ => own.tables.push(table),
        }
        Ok(())
    }
}
