//! CREATE DATABASE. The copied pages bypass the WAL and the checkpointer, so they must be durable
//! before the record that names them is written.

use std::sync::Arc;

use super::catalog::Update;
use super::table::Table;
use super::{Engine, State, background};
use crate::Bug;
use crate::error::{Code, Result};
use crate::io::{Disk, File, Flush, Open};
use crate::storage::{DatabaseId, Edit, FileId, Files, Node, Pool, Relation};
use crate::wal::Lsn;

/// Holds the engine's lock throughout, which keeps the template still.
pub fn create(engine: &Engine, name: &str, template: &str) -> Result<Lsn> {
    let lsn = engine
        .state()
        .with_new_nodes(|state, new| copy_template(state, &engine.disk, name, template, new))?;
    background::note_commit(engine);
    Ok(lsn)
}

fn copy_template(
    state: &mut State,
    disk: &Arc<Disk>,
    name: &str,
    template: &str,
    new: &mut Vec<Node>,
) -> Result<Lsn> {
    let template = state.catalog.database(template)?;
    if state.catalog.databases.contains_key(name) {
        return Err(Code::DuplicateDatabase.because(format!("database \"{name}\" already exists")));
    }
    // Databases are never dropped, so their ids have no gaps.
    let database = DatabaseId(state.catalog.databases.len() as u32 + 1);
    let dir = Files::database_dir(disk, database);
    disk.create_dir(&dir)?;

    let mut update = Update { new_database: Some((name.to_owned(), database)), tables: Vec::new() };
    let mut files = Vec::new();
    for (name, source) in state.catalog.tables(template) {
        let node = state.numbers.allocate(database);
        new.push(node);
        let table =
            Table::new(node, source.columns.clone(), source.heap.blocks, source.index.blocks);
        for (from, to) in [(source.heap, table.heap), (source.index, table.index)] {
            files.push(copy(disk, &mut state.pool, from, to.file)?);
        }
        update.tables.push(((database, name.to_owned()), Some(table)));
    }
    if disk.bug != Bug::CopySkipsFsync {
        // With all the writes under way, the syncs wait for them together.
        files.iter().try_for_each(|file| file.flush(Flush::StartWriteback))?;
        files.iter().try_for_each(File::sync_pages)?;
    }
    disk.sync_dir(&dir)?;
    disk.sync_dir(&Files::base_dir(disk))?;
    state.catalog.commit(Edit::new(&mut state.pool), update)
}

fn copy(disk: &Arc<Disk>, pool: &mut Pool, from: Relation, to: FileId) -> Result<File> {
    let file = disk.open(Files::path(disk, to), Open::Create)?;
    for block in 0..from.blocks {
        let mut page = Arc::unwrap_or_clone(pool.read(from.file.page(block))?);
        // The WAL has no image of the copy, so its first change must log one.
        page.set_lsn(Lsn(0));
        file.write(&page.sealed(block).0, to.page(block).offset())?;
    }
    Ok(file)
}
