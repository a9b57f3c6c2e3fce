//! Transactions that are prepared, wait through other work and checkpoints, and are then committed
//! or rolled back. A prepared one is a key of its own, and its rows follow from its number.

use crashfarm_core::Dump;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::client::{Client, ConnectionLost, Transaction};
use super::load::{ClientSlot, Load, SqlWorkload};
use crate::target::sql::DATABASE;
use crate::target::tables;
use crate::target::tables::EXISTS;
use crate::workload::interface::Length;
use crate::workload::recorder::CLIENTS_MAX;
use crate::workload::scheduler::OpPermit;

const TABLE: &str = "twophase_rows";
const NAME_START: &str = "twophase_prepared_";
const WAITING_MAX: u32 = 6;
const PREPARE_SHARE: f64 = 0.6;
const ROLLBACK_SHARE: f64 = 0.25;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct TwoPhase(Load);

/// The numbers of one client's prepared transactions.
pub struct Waiting {
    serials: Vec<u64>,
    room: usize,
}

fn rows(serial: u64) -> Transaction {
    let mut change = Transaction::default();
    let row = |row| (serial * 10 + row, tables::value(format_args!("t{serial}"), 300));
    change.insert(TABLE, (0..3).map(row));
    change
}

impl SqlWorkload for TwoPhase {
    type State = Waiting;

    const PREFIX: &'static str = "twophase_";
    const CHANGES_CATALOGS: bool = true;
    const NEEDS_POSTGRES: bool = true;
    const LENGTH: Length = Length::Ops(120);
    const CHECKPOINT_EVERY: u64 = 20;

    fn load(&self) -> &Load {
        &self.0
    }

    fn load_mut(&mut self) -> &mut Load {
        &mut self.0
    }

    fn tables(_: u32) -> Vec<(&'static str, String)> {
        vec![(DATABASE, tables::create(TABLE))]
    }

    fn begin(slot: ClientSlot, content: &Dump) -> Waiting {
        let all = content.keys().filter_map(|key| key.strip_prefix(NAME_START)?.parse().ok());
        Waiting {
            serials: all.skip(slot.index as usize).step_by(slot.clients as usize).collect(),
            // The server takes as many as there can be clients.
            room: (CLIENTS_MAX / slot.clients).min(WAITING_MAX) as usize,
        }
    }

    fn step(
        Waiting { serials, room }: &mut Waiting,
        client: &mut Client<'_>,
        permit: &OpPermit<'_>,
        rng: &mut ChaCha8Rng,
    ) -> Result<(), ConnectionLost> {
        let mut change = Transaction::default();
        if serials.is_empty() || serials.len() < *room && rng.random_bool(PREPARE_SHARE) {
            let name = format!("{NAME_START}{}", permit.serial);
            change.push(rows(permit.serial).sql(), [(name.clone(), Some(EXISTS.to_owned()))]);
            if client.end_with(&format!("PREPARE TRANSACTION '{name}'"), change)? {
                serials.push(permit.serial);
            }
            return Ok(());
        }
        let serial = serials.swap_remove(rng.random_range(0..serials.len()));
        let (verb, mut writes) = match rng.random_bool(ROLLBACK_SHARE) {
            true => ("ROLLBACK", Default::default()),
            false => ("COMMIT", rows(serial).into_writes()),
        };
        writes.insert(format!("{NAME_START}{serial}"), None);
        change.push(format!("{verb} PREPARED '{NAME_START}{serial}'"), writes);
        client.autocommit(change).map(drop)
    }
}
