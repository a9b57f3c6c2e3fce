//! Transfers between accounts: a hot table, a ledger that grows, and tables that go cold.
//!
//! Any later fsync of a file repairs a lost one. So each cold table is written for a while and
//! then never again, and what the engine failed to sync in it stays exposed.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::Length;
use super::client::{Change, Client, Gone, Routine, Seat};
use super::pace::Ticket;
use crate::judge::Dump;
use crate::target::sql::DATABASE;
use crate::target::tables::{row_key, value};

const ACCOUNTS: &str = "bank_accounts";
const LEDGER: &str = "bank_ledger";
const ACCOUNT_COUNT: u64 = 192;
const ACCOUNT_PAD_BYTES: usize = 120;
const OPENING_BALANCE: i64 = 1000;
const COLD_TABLES: u64 = 6;
const ROLLBACK_SHARE: f64 = 0.1;

pub struct Bank {
    /// This client's own accounts, with their balances.
    accounts: Vec<(u64, i64)>,
    ops: u64,
}

fn cold_table(index: u64) -> String {
    format!("bank_cold_{index}")
}

fn account(balance: i64, serial: u64) -> String {
    value(format_args!("{balance}@t{serial}"), ACCOUNT_PAD_BYTES)
}

impl Routine for Bank {
    const LENGTH: Length = Length::Ops(400);
    const CHECKPOINT_EVERY: u64 = 100;

    fn schema(_: u32) -> Vec<(&'static str, String)> {
        let mut change = Change::default();
        change.create(ACCOUNTS);
        change.create(LEDGER);
        (0..COLD_TABLES).for_each(|index| change.create(&cold_table(index)));
        change.insert(ACCOUNTS, (0..ACCOUNT_COUNT).map(|id| (id, account(OPENING_BALANCE, 0))));
        vec![(DATABASE, change.sql())]
    }

    fn new(seat: Seat, content: &Dump) -> Bank {
        let balance =
            |id: u64| content.get(&row_key(ACCOUNTS, id))?.split('@').next()?.parse().ok();
        // Neighbours on a page belong to different clients.
        let own = (u64::from(seat.index)..ACCOUNT_COUNT).step_by(seat.clients as usize);
        Bank {
            accounts: own.map(|id| (id, balance(id).unwrap_or(0))).collect(),
            ops: seat.ops.unwrap_or(1),
        }
    }

    fn step(
        &mut self,
        client: &mut Client<'_>,
        ticket: &Ticket<'_>,
        rng: &mut ChaCha8Rng,
    ) -> Result<(), Gone> {
        let (serial, amount) = (ticket.serial, rng.random_range(1..100));
        let pair = self.accounts.sample(rng, 2).zip([-amount, amount]);
        let moved: Vec<(u64, i64)> =
            pair.map(|(&(id, balance), change)| (id, balance + change)).collect();

        let mut change = Change::default();
        for &(id, balance) in &moved {
            change.update(ACCOUNTS, id, account(balance, serial));
        }
        change.insert(LEDGER, [(serial, value(format_args!("{amount}@t{serial}"), 40))]);
        let cold = cold_table((ticket.number * COLD_TABLES / self.ops).min(COLD_TABLES - 1));
        change.insert(
            &cold,
            [(serial, value(format_args!("t{serial}"), rng.random_range(150..600)))],
        );

        if rng.random_bool(ROLLBACK_SHARE) {
            client.roll_back(change)?;
        } else if client.commit(change)? {
            self.accounts.retain(|(id, _)| moved.iter().all(|(changed, _)| changed != id));
            self.accounts.extend(moved);
        }
        Ok(())
    }
}
