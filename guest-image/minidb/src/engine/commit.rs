//! Turns a transaction into one WAL record. A commit that fails changes nothing that can be seen.

use std::collections::BTreeMap;

use super::catalog::Update;
use super::table::Table;
use super::transaction::{TableChange, Transaction, conflict};
use super::{State, background};
use crate::error::Result;
use crate::storage::{DatabaseId, Edit, Node};
use crate::wal::Lsn;

impl Transaction<'_> {
    /// Makes the changes visible, or discards them; either way the transaction starts afresh.
    /// Nobody may be told of success before the result is durable.
    pub fn commit(&mut self) -> Result<Lsn> {
        let changes = std::mem::take(&mut self.tables);
        if changes.is_empty() {
            return Ok(self.engine.latest_commit());
        }
        let lsn = self
            .engine
            .state()
            .with_new_nodes(|state, new| state.commit(self.database, changes, new))?;
        background::note_commit(self.engine);
        Ok(lsn)
    }
}

impl State {
    /// Runs `work`, which lists the nodes that it allocates, and retires them if it fails.
    pub(super) fn with_new_nodes(
        &mut self,
        work: impl FnOnce(&mut State, &mut Vec<Node>) -> Result<Lsn>,
    ) -> Result<Lsn> {
        let mut new = Vec::new();
        work(self, &mut new).inspect_err(|_| new.into_iter().for_each(|node| self.retire(node)))
    }

    fn commit(
        &mut self,
        database: DatabaseId,
        changes: BTreeMap<String, TableChange>,
        new: &mut Vec<Node>,
    ) -> Result<Lsn> {
        let mut edit = Edit::new(&mut self.pool);
        let mut update = Update::default();
        let mut dropped = Vec::new();
        for (name, change) in changes {
            let old = self.catalog.table(database, &name);
            if old.map(|table| &table.columns) != change.seen.as_ref() {
                return Err(conflict(&name));
            }
            let mut table = old.cloned();
            if change.emptied {
                dropped.extend(old.map(Table::node));
                table = change
                    .columns
                    .map(|columns| Table::new(self.numbers.allocate(database), columns, 0, 0));
                new.extend(table.as_ref().map(Table::node));
            }
            if let Some(table) = &mut table {
                for (key, change) in change.rows {
                    let (place, current) = table.find(&mut edit, key)?.unzip();
                    if current != change.seen {
                        return Err(conflict(&name));
                    }
                    table.put(&mut edit, key, place, change.row.as_deref())?;
                }
            }
            if table.as_ref() != old {
                update.tables.push(((database, name), table));
            }
        }
        let lsn = self.catalog.commit(edit, update)?;
        dropped.into_iter().for_each(|node| self.retire(node));
        Ok(lsn)
    }
}
