//! The background writer, which also starts a checkpoint when the WAL has grown enough.
//!
//! Only commits wake it, so an idle engine does no I/O.

use std::sync::{Condvar, Mutex};

use super::{Engine, checkpoint};
use crate::error::Result;
use crate::io::Flush;
use crate::storage::Writer;

#[derive(Default)]
pub struct Activity {
    /// Since the last round.
    commits: Mutex<u64>,
    changed: Condvar,
}

pub(super) fn note_commit(engine: &Engine) {
    let mut commits = engine.activity.commits.lock().unwrap();
    *commits += 1;
    if *commits == 1 || *commits == engine.disk.settings.bgwriter_commits {
        engine.activity.changed.notify_one();
    }
}

/// Waits for a commit, and then for enough further commits or enough time.
pub fn await_work(engine: &Engine) {
    let (Activity { commits, changed }, settings) = (&engine.activity, &engine.disk.settings);
    let commits = changed.wait_while(commits.lock().unwrap(), |count| *count == 0).unwrap();
    let few = |count: &mut u64| *count < settings.bgwriter_commits;
    let (mut commits, _) =
        changed.wait_timeout_while(commits, settings.bgwriter_delay, few).unwrap();
    *commits = 0;
}

pub fn round(engine: &Engine) -> Result<()> {
    let mut state = engine.state();
    let written = state.pool.write_dirty(Writer::Background)?;
    if engine.disk.settings.bgwriter_flush {
        for file in written {
            state.pool.files.open(file)?.flush(Flush::StartWriteback)?;
        }
    }
    drop(state);

    // If the lock is taken, a checkpoint is running already.
    let redo = engine.checkpointed.try_lock().map(|redo| *redo).ok();
    if redo.is_some_and(|redo| engine.wal.end().0 - redo.0 >= engine.disk.settings.max_wal_bytes) {
        checkpoint::make(engine)?;
    }
    Ok(())
}
