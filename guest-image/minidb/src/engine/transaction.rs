//! A transaction before it commits: private changes, laid over the latest committed state.
//!
//! It touches no page and holds no lock between statements. It remembers what it saw of everything
//! that it changes, so that the commit can tell whether another transaction got there first.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::row::Column;
use super::{Access, Engine};
use crate::error::{Code, Error, Result};
use crate::storage::{DatabaseId, Edit};

pub struct Transaction<'a> {
    pub(super) engine: &'a Engine,
    pub(super) database: DatabaseId,
    pub(super) tables: BTreeMap<String, TableChange>,
}

/// In `seen` and `columns`, `None` means that there is no such table.
pub(super) struct TableChange {
    pub seen: Option<Arc<[Column]>>,
    pub columns: Option<Arc<[Column]>>,
    /// The committed rows are gone: the table was created, truncated or dropped.
    pub emptied: bool,
    pub rows: BTreeMap<i64, RowChange>,
}

/// `None` means that there is no such row.
pub(super) struct RowChange {
    pub seen: Option<Bytes>,
    pub row: Option<Bytes>,
}

impl<'a> Transaction<'a> {
    pub fn new(engine: &'a Engine, database: DatabaseId) -> Transaction<'a> {
        Transaction { engine, database, tables: BTreeMap::new() }
    }

    pub fn has_changes(&self) -> bool {
        !self.tables.is_empty()
    }

    pub fn rollback(&mut self) {
        self.tables.clear();
    }

    pub fn table_names(&self) -> Vec<String> {
        let state = self.engine.state();
        let committed = state.catalog.tables(self.database).map(|(name, _)| name);
        let untouched = committed.filter(|name| !self.tables.contains_key(*name));
        let own = self.tables.iter().filter(|(_, change)| change.columns.is_some());
        let mut names: Vec<_> =
            untouched.chain(own.map(|(name, _)| name.as_str())).map(String::from).collect();
        names.sort();
        names
    }

    pub fn columns(&self, name: &str) -> Option<Arc<[Column]>> {
        match self.tables.get(name) {
            Some(change) => change.columns.clone(),
            None => Some(self.engine.state().catalog.table(self.database, name)?.columns.clone()),
        }
    }

    /// Reads a table that [`Transaction::columns`] found to have `columns`.
    pub fn read(
        &self,
        name: &str,
        columns: &Arc<[Column]>,
        access: Access,
    ) -> Result<Vec<(i64, Bytes)>> {
        let change = self.tables.get(name);
        let mut rows = Vec::new();
        if change.is_none_or(|change| !change.emptied) {
            let state = &mut *self.engine.state();
            let table = state.catalog.table(self.database, name);
            let table =
                table.filter(|table| table.columns == *columns).ok_or_else(|| conflict(name))?;
            rows = table.read(&mut Edit::new(&mut state.pool), access)?;
        }
        if let Some(change) = change {
            rows.retain(|(key, _)| !change.rows.contains_key(key));
            let own = match access {
                Access::Key(key) => change.rows.range(key..=key),
                Access::Heap | Access::Index => change.rows.range(..),
            };
            rows.extend(own.filter_map(|(key, change)| Some((*key, change.row.clone()?))));
            rows.sort_by_key(|(key, _)| *key);
        }
        Ok(rows)
    }

    /// Replaces the row that was read as `seen`.
    pub fn put(
        &mut self,
        name: &str,
        columns: &Arc<[Column]>,
        key: i64,
        seen: Option<Bytes>,
        row: Option<Bytes>,
    ) {
        let rows = &mut self.change(name, Some(columns.clone())).rows;
        rows.entry(key).or_insert(RowChange { seen, row: None }).row = row;
    }

    /// Replaces the table that was `seen` by an empty one, or by none.
    pub fn reset(
        &mut self,
        name: &str,
        seen: Option<Arc<[Column]>>,
        columns: Option<Arc<[Column]>>,
    ) {
        let change = self.change(name, seen);
        change.columns = columns;
        change.emptied = true;
        change.rows.clear();
    }

    fn change(&mut self, name: &str, seen: Option<Arc<[Column]>>) -> &mut TableChange {
        let unchanged =
            TableChange { columns: seen.clone(), seen, emptied: false, rows: BTreeMap::new() };
        self.tables.entry(name.to_owned()).or_insert(unchanged)
    }
}

pub(super) fn conflict(table: &str) -> Error {
    Code::Conflict
        .because(format!("could not serialize access to \"{table}\" due to a concurrent update"))
}
