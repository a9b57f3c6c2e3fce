//! Parallel loads of large rows, each into its own table, so that files keep growing.

use crashfarm_core::Dump;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::client::{Client, ClientSlot, ConnectionLost, Load, SqlWorkload, Transaction};
use super::interface::Length;
use super::scheduler::OpPermit;
use crate::target::sql::DATABASE;
use crate::target::tables;

const ROWS_PER_LOAD_MAX: u64 = 40;
/// Just short of the size at which PostgreSQL would compress a row.
const PAD_BYTES: usize = 1800;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Bulk(Load);

fn table(client: u32) -> String {
    format!("bulk_{}", client + 1)
}

impl SqlWorkload for Bulk {
    type State = String;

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

    fn begin(slot: ClientSlot, _: &Dump) -> String {
        table(slot.index)
    }

    fn step(
        own_table: &mut String,
        client: &mut Client<'_>,
        permit: &OpPermit<'_>,
        rng: &mut ChaCha8Rng,
    ) -> Result<(), ConnectionLost> {
        let serial = permit.serial;
        let rows = (0..rng.random_range(ROWS_PER_LOAD_MAX / 2..=ROWS_PER_LOAD_MAX)).map(|row| {
            (serial * 100 + row, tables::value(format_args!("t{serial}r{row}"), PAD_BYTES))
        });
        let mut change = Transaction::default();
        change.insert(own_table, rows);
        client.commit(change).map(drop)
    }
}
