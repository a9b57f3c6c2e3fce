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

impl Engine {
    pub fn checkpoint(&self) -> Result<()> {
        let mut checkpointed = self.checkpointed.lock().unwrap();
        let (redo, unsynced, retired) = {
            let mut state = self.state();
            state.pool.redo = self.wal.end();
            state.pool.write_dirty(Writer::Checkpoint)?;
            (state.pool.redo, state.pool.files.take_unsynced(), state.numbers.retired().to_vec())
        };
        self.sync_files(&unsynced)?;

        // A dropped table's pages were never written, so its drop must not be lost.
        self.wal.flush(redo)?;
        // Before the control file, which may need the space. Recovery does not miss these files:
        // it finds an image of each page that it changes.
        for file in retired.iter().flat_map(|node| node.files()) {
            self.state().pool.files.remove(file)?;
        }

        self.move_redo_point(redo)?;
        *checkpointed = redo;
        self.state().numbers.release(retired.len());
        Ok(())
    }

    pub(super) fn move_redo_point(&self, redo: Lsn) -> Result<()> {
        Control { redo, timeline: self.wal.timeline() }.write(&self.disk)?;
        self.wal.discard_before(redo)
    }

    fn sync_files(&self, files: &[(FileId, Arc<File>)]) -> Result<()> {
        // With all the writes under way, one journal commit can serve every file.
        files.iter().try_for_each(|(_, file)| file.flush(Flush::StartWriteback))?;
        files.iter().try_for_each(|(_, file)| file.sync_pages())?;

        // Any table file may be new, perhaps made by a process that has since been killed.
        let tables = files.iter().map(|(id, _)| id.node).filter(|node| *node != Node::CATALOG);
        let databases: BTreeSet<_> = tables.map(|node| node.database).collect();
        databases
            .into_iter()
            .try_for_each(|id| self.disk.sync_dir(&Files::database_dir(&self.disk, id)))
    }
}
