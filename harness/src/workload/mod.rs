//! What is asked of a target while its disks are recorded.

mod append;
mod bank;
mod bulk;
mod client;
mod ddl;
mod ledger;
mod pace;
mod requests;
mod script;
mod sql;

use std::sync::Arc;

use anyhow::Result;

pub use ledger::Ledger;
pub use pace::Pace;

use crate::judge::Dump;
use crate::scenario::{self, Scenario};
use crate::seed::Seed;
use crate::target::Shell;
use crate::vm::Session;

pub trait Workload: Send + Sync {
    /// SQL that makes the starting state, each with the database to run it in.
    fn schema(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// The guest's port that the workload connects to.
    fn port(&self) -> Option<u16>;

    fn length(&self) -> Length;

    /// Works until the pace says to stop, or no client can go on. It may be called again after
    /// the target has been restarted. An error is trouble in the harness; what the target does
    /// wrong goes to the ledger as a complaint.
    fn drive(&self, stage: &Stage<'_>) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Ops(u64),
    /// Until every fault has fired, and a little longer.
    UntilFault,
    /// The workload decides, and announces its operations from within the guest.
    OwnChoice,
}

/// One spell of work on a running target.
pub struct Stage<'a> {
    pub session: &'a Session,
    pub ledger: &'a Arc<Ledger>,
    pub pace: &'a Arc<Pace>,
    /// What the target held when the spell began.
    pub content: &'a Dump,
    /// Differs from spell to spell.
    pub seed: Seed,
    /// Counts the spells of a recording.
    pub spell: u32,
}

impl Stage<'_> {
    fn client_name(&self, client: impl std::fmt::Display) -> String {
        match self.spell {
            0 => client.to_string(),
            spell => format!("{client}#{spell}"),
        }
    }

    /// Runs `work` for each of `count` clients at once.
    fn with_clients(&self, count: u32, work: impl Fn(u32) -> Result<()> + Sync) -> Result<()> {
        let work = &work;
        std::thread::scope(|scope| {
            let clients: Vec<_> =
                (0..count).map(|client| scope.spawn(move || work(client))).collect();
            clients.into_iter().try_for_each(|client| {
                client.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })
    }
}

pub fn of(scenario: &Scenario) -> Box<dyn Workload> {
    let shell = Shell::new(scenario);
    match &scenario.workload {
        scenario::Workload::Bank(load) => Box::new(client::Clients::<bank::Bank>::new(load)),
        scenario::Workload::Append(load) => Box::new(client::Clients::<append::Append>::new(load)),
        scenario::Workload::Ddl(load) => Box::new(client::Clients::<ddl::Ddl>::new(load)),
        scenario::Workload::Bulk(load) => Box::new(client::Clients::<bulk::Bulk>::new(load)),
        scenario::Workload::Sql(config) => Box::new(sql::Sql::new(config, scenario)),
        scenario::Workload::Requests(config) => {
            Box::new(requests::Requests { config: config.clone(), shell })
        }
        scenario::Workload::Script(config) => {
            Box::new(script::Script { run: shell.command(&config.run) })
        }
    }
}
