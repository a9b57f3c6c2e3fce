//! The simplest workload: each operation adds one row to one table.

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

const TABLE: &str = "append_log";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Append(Load);

impl SqlWorkload for Append {
    type State = ();

    const PREFIX: &'static str = "append_";
    const LENGTH: Length = Length::Ops(400);
    const CHECKPOINT_EVERY: u64 = 100;

    fn load(&self) -> &Load {
        &self.0
    }

    fn load_mut(&mut self) -> &mut Load {
        &mut self.0
    }

    fn tables(_: u32) -> Vec<(&'static str, String)> {
        vec![(DATABASE, tables::create(TABLE))]
    }

    fn portable_tables() -> Option<Vec<String>> {
        Some(vec![TABLE.to_owned()])
    }

    fn begin(_: ClientSlot, _: &Dump) {}

    fn step(
        (): &mut (),
        client: &mut Client<'_>,
        permit: &OpPermit<'_>,
        rng: &mut ChaCha8Rng,
    ) -> Result<(), ConnectionLost> {
        let value = tables::value(format_args!("t{}", permit.serial), rng.random_range(20..1200));
        let mut change = Transaction::default();
        change.insert(TABLE, [(permit.serial, value)]);
        client.autocommit(change).map(drop)
    }
}
