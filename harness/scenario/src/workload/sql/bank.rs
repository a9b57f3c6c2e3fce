//! Transfers between accounts: a hot table, a ledger that grows, and tables that go cold.
//!
//! Any later fsync of a file repairs a lost one. So each cold table is written for a while and
//! then never again, and what the engine failed to sync in it stays exposed.

use crashfarm_core::Dump;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::client::{Client, ConnectionLost, Transaction};
use super::load::{ClientSlot, Load, SqlWorkload};
use crate::target::sql::DATABASE;
use crate::target::tables::{row_key, value};
use crate::workload::interface::Length;
use crate::workload::scheduler::OpPermit;

const ACCOUNTS: &str = "bank_accounts";
const LEDGER: &str = "bank_ledger";
const ACCOUNT_COUNT: u64 = 192;
const ACCOUNT_PAD_BYTES: usize = 120;
const OPENING_BALANCE: i64 = 1000;
const COLD_TABLES: u64 = 6;
const ROLLBACK_SHARE: f64 = 0.1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Bank(Load);

pub struct OwnAccounts {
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

impl SqlWorkload for Bank {
    type State = OwnAccounts;

    const PREFIX: &'static str = "bank_";
    const LENGTH: Length = Length::Ops(400);
    const CHECKPOINT_EVERY: u64 = 100;

    fn load(&self) -> &Load {
        &self.0
    }

    fn load_mut(&mut self) -> &mut Load {
        &mut self.0
    }

    fn tables(_: u32) -> Vec<(&'static str, String)> {
        let mut change = Transaction::default();
        change.create(ACCOUNTS);
        change.create(LEDGER);
        (0..COLD_TABLES).for_each(|index| change.create(&cold_table(index)));
        change.insert(ACCOUNTS, (0..ACCOUNT_COUNT).map(|id| (id, account(OPENING_BALANCE, 0))));
        vec![(DATABASE, change.sql())]
    }

    fn portable_tables() -> Option<Vec<String>> {
        let cold = (0..COLD_TABLES).map(cold_table);
        Some([ACCOUNTS, LEDGER].map(str::to_owned).into_iter().chain(cold).collect())
    }

    fn begin(slot: ClientSlot, content: &Dump) -> OwnAccounts {
        let balance =
            |id: u64| content.get(&row_key(ACCOUNTS, id))?.split('@').next()?.parse().ok();
        // Neighbours on a page belong to different clients.
        let own = (u64::from(slot.index)..ACCOUNT_COUNT).step_by(slot.clients as usize);
        OwnAccounts {
            accounts: own.map(|id| (id, balance(id).unwrap_or(0))).collect(),
            ops: slot.ops.unwrap_or(1),
        }
    }

    fn step(
        own: &mut OwnAccounts,
        client: &mut Client<'_>,
        permit: &OpPermit<'_>,
        rng: &mut ChaCha8Rng,
    ) -> Result<(), ConnectionLost> {
        let (serial, amount) = (permit.serial, rng.random_range(1..100));
        let pair = own.accounts.sample(rng, 2).zip([-amount, amount]);
        let moved: Vec<(u64, i64)> =
            pair.map(|(&(id, balance), change)| (id, balance + change)).collect();

        let mut change = Transaction::default();
        for &(id, balance) in &moved {
            change.update(ACCOUNTS, id, account(balance, serial));
        }
        change.insert(LEDGER, [(serial, value(format_args!("{amount}@t{serial}"), 40))]);
        let cold = cold_table((permit.number * COLD_TABLES / own.ops).min(COLD_TABLES - 1));
        change.insert(
            &cold,
            [(serial, value(format_args!("t{serial}"), rng.random_range(150..600)))],
        );

        if rng.random_bool(ROLLBACK_SHARE) {
            client.roll_back(change)?;
        } else if client.commit(change)? {
            own.accounts.retain(|(id, _)| moved.iter().all(|(changed, _)| changed != id));
            own.accounts.extend(moved);
        }
        Ok(())
    }
}
