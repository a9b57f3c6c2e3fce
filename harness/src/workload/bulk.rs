//! Parallel loads of large rows, each into its own table, so that files keep growing.

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::Length;
use super::client::{Change, Client, Gone, Routine, Seat};
use super::pace::Ticket;
use crate::judge::Dump;
use crate::target::sql::DATABASE;
use crate::target::tables;

const ROWS_A_LOAD_MAX: u64 = 40;
/// Just short of the size at which PostgreSQL would compress a row.
const PAD_BYTES: usize = 1800;

pub struct Bulk {
    table: String,
}

fn table(client: u32) -> String {
    format!("bulk_{}", client + 1)
}

impl Routine for Bulk {
    const LENGTH: Length = Length::UntilFault;
    const CHECKPOINT_EVERY: u64 = 0;

    fn schema(clients: u32) -> Vec<(&'static str, String)> {
        (0..clients).map(|client| (DATABASE, tables::create(&table(client)))).collect()
    }

    fn new(seat: Seat, _: &Dump) -> Bulk {
        Bulk { table: table(seat.index) }
    }

    fn step(
        &mut self,
        client: &mut Client<'_>,
        ticket: &Ticket<'_>,
        rng: &mut ChaCha8Rng,
    ) -> Result<(), Gone> {
        let serial = ticket.serial;
        let rows = (0..rng.random_range(ROWS_A_LOAD_MAX / 2..=ROWS_A_LOAD_MAX)).map(|row| {
            (serial * 100 + row, tables::value(format_args!("t{serial}r{row}"), PAD_BYTES))
        });
        let mut change = Change::default();
        change.insert(&self.table, rows);
        client.commit(change).map(drop)
    }
}
