//! The simplest workload: each operation adds one row to one table.

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::Length;
use super::client::{Change, Client, Gone, Routine, Seat};
use super::pace::Ticket;
use crate::judge::Dump;
use crate::target::sql::DATABASE;
use crate::target::tables;

const TABLE: &str = "append_log";

pub struct Append;

impl Routine for Append {
    const LENGTH: Length = Length::Ops(400);
    const CHECKPOINT_EVERY: u64 = 100;

    fn schema(_: u32) -> Vec<(&'static str, String)> {
        vec![(DATABASE, tables::create(TABLE))]
    }

    fn new(_: Seat, _: &Dump) -> Append {
        Append
    }

    fn step(
        &mut self,
        client: &mut Client<'_>,
        ticket: &Ticket<'_>,
        rng: &mut ChaCha8Rng,
    ) -> Result<(), Gone> {
        let value = tables::value(format_args!("t{}", ticket.serial), rng.random_range(20..1200));
        let mut change = Change::default();
        change.insert(TABLE, [(ticket.serial, value)]);
        client.autocommit(change).map(drop)
    }
}
