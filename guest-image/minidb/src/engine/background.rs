//! The background writer, which also starts a checkpoint when the WAL has grown enough.
//!
//! Only commits wake it, so an idle engine does no I/O.

use std::sync::{Condvar, Mutex};

use super::Engine;
use crate::error::Result;
use crate::io::Flush;
use crate::storage::Writer;

#[derive(Default)]
pub struct Activity {
    /// Since the last round.
    commits: Mutex<u64>,
    changed: Condvar,
}

impl Engine {
    pub(super) fn note_commit(&self) {
        let mut commits = self.activity.commits.lock().unwrap();
        *commits += 1;
        if *commits == 1 || *commits == self.disk.settings.bgwriter_commits {
            self.activity.changed.notify_one();
        }
    }

    /// Waits for a commit, and then for enough further commits or enough time.
    pub fn await_background_work(&self) {
        let (Activity { commits, changed }, settings) = (&self.activity, &self.disk.settings);
        let commits = changed.wait_while(commits.lock().unwrap(), |count| *count == 0).unwrap();
        let few = |count: &mut u64| *count < settings.bgwriter_commits;
        let (mut commits, _) =
            changed.wait_timeout_while(commits, settings.bgwriter_delay, few).unwrap();
        *commits = 0;
    }

    pub fn background_round(&self) -> Result<()> {
        let mut state = self.state();
        let written = state.pool.write_dirty(Writer::Background)?;
        if self.disk.settings.bgwriter_flush {
            for file in written {
                state.pool.files.open(file)?.flush(Flush::StartWriteback)?;
            }
        }
        drop(state);

        // If the lock is taken, a checkpoint is running already.
        let redo = self.checkpointed.try_lock().map(|redo| *redo).ok();
        if redo.is_some_and(|redo| self.wal.end().0 - redo.0 >= self.disk.settings.max_wal_bytes) {
            self.checkpoint()?;
        }
        Ok(())
    }
}
