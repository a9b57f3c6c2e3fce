//! Parallel loads of large rows, each into its own table, so that files keep growing.
//!
//! On PostgreSQL the clients also `COPY` into the first table, some rows so large that they go to
//! its TOAST table.

use crashfarm_core::Dump;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::client::{Client, ConnectionLost, Transaction};
use super::load::{ClientSlot, Load, SqlWorkload};
use crate::target::sql::DATABASE;
use crate::target::tables;
use crate::workload::interface::Length;
use crate::workload::scheduler::OpPermit;

const ROWS_PER_LOAD_MAX: u64 = 40;
/// Just short of the size at which PostgreSQL would compress a row.
const PAD_BYTES: usize = 1800;
const COPY_SHARE: f64 = 0.4;
const TOASTED_EVERY_ROWS: u64 = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Bulk(Load);

pub struct Loader {
    table: String,
    can_copy: bool,
}

fn table(client: u32) -> String {
    format!("bulk_{}", client + 1)
}

impl SqlWorkload for Bulk {
    type State = Loader;

    const PREFIX: &'static str = "bulk_";
    const LENGTH: Length = Length::UntilFault;
    const CHECKPOINT_EVERY: u64 = 0;

    fn load(&self) -> &Load {
        &self.0
    }

    fn load_mut(&mut self) -> &mut Load {
        &mut self.0
    }

    fn tables(clients: u32) -> Vec<(&'static str, String)> {
        (0..clients).map(|client| (DATABASE, tables::create(&table(client)))).collect()
    }

    fn begin(slot: ClientSlot, _: &Dump) -> Loader {
        Loader { table: table(slot.index), can_copy: slot.postgres.is_some() }
    }

    fn step(
        own: &mut Loader,
        client: &mut Client<'_>,
        permit: &OpPermit<'_>,
        rng: &mut ChaCha8Rng,
    ) -> Result<(), ConnectionLost> {
        let (serial, copies) = (permit.serial, own.can_copy && rng.random_bool(COPY_SHARE));
        let rows = (0..rng.random_range(ROWS_PER_LOAD_MAX / 2..=ROWS_PER_LOAD_MAX)).map(|row| {
            let is_toasted = copies && row.is_multiple_of(TOASTED_EVERY_ROWS);
            let bytes = if is_toasted { tables::TOASTED_PAD_BYTES } else { PAD_BYTES };
            (serial * 100 + row, tables::value(format_args!("t{serial}r{row}"), bytes))
        });
        if copies {
            return client.copy_in(&table(0), rows.collect()).map(drop);
        }
        let mut change = Transaction::default();
        change.insert(&own.table, rows);
        client.commit(change).map(drop)
    }
}
