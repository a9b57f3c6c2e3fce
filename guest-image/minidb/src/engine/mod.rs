//! The engine: transactions over tables, checkpoints and recovery.
//!
//! One lock guards the pool and the catalog. A commit is logged and made visible under it, and
//! waits for the disk outside it. Locks are taken in the order checkpoint, state, WAL.

pub mod background;
mod catalog;
pub mod checkpoint;
mod commit;
mod control;
pub mod database;
mod numbers;
mod recovery;
pub mod row;
mod table;
mod transaction;

use std::sync::{Arc, Mutex, MutexGuard};

use background::Activity;
use catalog::Catalog;
use numbers::Numbers;
pub use table::Access;
pub use transaction::Transaction;

use crate::Bug;
use crate::error::Result;
use crate::io::Disk;
use crate::storage::{DatabaseId, Node, Pool};
use crate::wal::{Lsn, Wal};

pub struct Engine {
    pub disk: Arc<Disk>,
    wal: Arc<Wal>,
    state: Mutex<State>,
    /// The redo point in the control file. Held for the whole of a checkpoint.
    checkpointed: Mutex<Lsn>,
    activity: Activity,
}

struct State {
    pool: Pool,
    catalog: Catalog,
    numbers: Numbers,
}

impl State {
    /// Gives up a table's files. They stay on the disk until the next checkpoint, since the commit
    /// that dropped them may not be durable yet.
    fn retire(&mut self, node: Node) {
        node.files().into_iter().for_each(|file| self.pool.forget(file));
        self.numbers.retire(node);
    }
}

impl Engine {
    pub fn database(&self, name: &str) -> Result<DatabaseId> {
        self.state().catalog.database(name)
    }

    pub fn database_names(&self) -> Vec<String> {
        self.state().catalog.databases.keys().cloned().collect()
    }

    /// The point that covers every commit visible so far.
    pub fn latest_commit(&self) -> Lsn {
        self.wal.end()
    }

    /// Returns once the commits up to `lsn` would survive a crash.
    pub fn await_durable(&self, lsn: Lsn) -> Result<()> {
        if self.disk.bug == Bug::SkipWalFsync {
            return Ok(());
        }
        self.wal.flush(lsn)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}
