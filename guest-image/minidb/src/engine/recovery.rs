//! Making a new data directory, and opening one. Every start is a crash recovery.
//!
//! Recovery gives up nothing until its closing checkpoint is durable, so it can itself be crashed
//! at any point and run again.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use super::catalog::{Catalog, FIRST_DATABASES};
use super::control::Control;
use super::numbers::Numbers;
use super::{Engine, State, checkpoint};
use crate::Bug;
use crate::error::{Code, Error, Result};
use crate::io::Disk;
use crate::storage::{Change, Edit, Files, Fork, Node, Pool, Writer};
use crate::wal::{Log, Lsn, Wal};

impl Engine {
    pub fn init(disk: &Arc<Disk>) -> Result<()> {
        if disk.open_if_exists(Control::path(disk))?.is_some() {
            let dir = disk.data_dir.display();
            return Err(Code::Io
                .because(format!("{dir} already holds a database; choose another directory")));
        }
        Wal::create(disk)?;
        for (database, _) in FIRST_DATABASES {
            disk.create_dir(&Files::database_dir(disk, database))?;
        }
        let first = Node::CATALOG.file(Fork::Heap).page(0);
        Files::new(disk.clone()).write(first, &Catalog::first_page()?, Writer::Checkpoint)?;
        // This covers the parents of the two directories as well.
        disk.sync_everything()?;
        Control { redo: Lsn::FIRST, timeline: 0 }.write(disk)
    }

    pub fn recover(disk: Arc<Disk>) -> Result<Engine> {
        let control = Control::read(&disk)?;
        let log = Log::read(&disk, control.redo, control.timeline)?;
        let wal = Arc::new(Wal::resume(&disk, &log, control.timeline.wrapping_add(1))?);
        let mut pool = Pool::new(&disk, wal.clone(), control.redo);
        replay(&log, &mut pool)?;

        let catalog = Catalog::load(&mut Edit::new(&mut pool))?;
        let mut state = State { numbers: Numbers::new(catalog.nodes()), pool, catalog };
        retire_orphans(&mut state, &disk)?;
        let engine = Engine {
            disk,
            wal,
            state: Mutex::new(state),
            checkpointed: Mutex::new(control.redo),
            activity: Default::default(),
        };

        if engine.disk.bug == Bug::RecoveryDropsWalEarly {
            checkpoint::move_redo_point(&engine, engine.wal.end())?;
        }
        // Needed even if nothing was replayed: it records the new timeline.
        checkpoint::make(&engine)?;
        // An orphan whose removal a crash undid can share its number with a table in another
        // database, and the checkpoint has just released that number.
        let mut state = engine.state();
        state.numbers = Numbers::new(state.catalog.nodes());
        drop(state);
        Ok(engine)
    }
}

fn replay(log: &Log, pool: &mut Pool) -> Result<()> {
    for (lsn, mut payload) in log.records() {
        while !payload.is_empty() {
            let malformed = || {
                Error::corrupt("the WAL", format!("the record that ends at {} is malformed", lsn.0))
            };
            pool.replay(&Change::decode(&mut payload).ok_or_else(malformed)?, lsn)?;
        }
    }
    Ok(())
}

/// Files that the catalog does not name belong to dropped tables or to unfinished commits.
fn retire_orphans(state: &mut State, disk: &Disk) -> Result<()> {
    let live: BTreeSet<Node> = state.catalog.nodes().chain([Node::CATALOG]).collect();
    let found: BTreeSet<Node> =
        Files::list(disk)?.into_iter().chain(state.pool.cached_nodes()).collect();
    found.difference(&live).for_each(|node| state.retire(*node));
    Ok(())
}
