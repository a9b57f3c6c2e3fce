//! Checkpoints: make the data files durable up to a point, and only then give up the WAL before it.
//!
//! Pages are handed to the kernel under the engine's lock. Commits go on during the syncs.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Engine;
use super::control::Control;
use crate::error::Result;
use crate::io::{File, Flush};
use crate::storage::{FileId, Files, Node, Writer};
use crate::wal::Lsn;

pub fn make(engine: &Engine) -> Result<()> {
    let mut checkpointed = engine.checkpointed.lock().unwrap();
    let (redo, unsynced, retired) = {
        let mut state = engine.state();
        state.pool.redo = engine.wal.end();
        state.pool.write_dirty(Writer::Checkpoint)?;
        (state.pool.redo, state.pool.files.take_unsynced(), state.numbers.retired().to_vec())
    };
    sync_files(engine, &unsynced)?;

    // A dropped table's pages were never written, so its drop must not be lost.
    engine.wal.flush(redo)?;
    // Before the control file, which may need the space. Recovery does not miss these files:
    // it finds an image of each page that it changes.
    for file in retired.iter().flat_map(|node| node.files()) {
        engine.state().pool.files.remove(file)?;
    }

    move_redo_point(engine, redo)?;
    *checkpointed = redo;
    engine.state().numbers.release(retired.len());
    Ok(())
}

pub(super) fn move_redo_point(engine: &Engine, redo: Lsn) -> Result<()> {
    Control { redo, timeline: engine.wal.timeline() }.write(&engine.disk)?;
    engine.wal.discard_before(redo)
}

fn sync_files(engine: &Engine, files: &[(FileId, Arc<File>)]) -> Result<()> {
    // With all the writes under way, one journal commit can serve every file.
    files.iter().try_for_each(|(_, file)| file.flush(Flush::StartWriteback))?;
    files.iter().try_for_each(|(_, file)| file.sync_pages())?;

    // Any table file may be new, perhaps made by a process that has since been killed.
    let tables = files.iter().map(|(id, _)| id.node).filter(|node| *node != Node::CATALOG);
    let databases: BTreeSet<_> = tables.map(|node| node.database).collect();
    databases
        .into_iter()
        .try_for_each(|id| engine.disk.sync_dir(&Files::database_dir(&engine.disk, id)))
}
