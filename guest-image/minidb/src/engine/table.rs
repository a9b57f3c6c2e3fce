//! A table: a heap and an index, kept in step. An empty table needs no files.

use std::sync::Arc;

use bytes::Bytes;

use super::row::{self, Column};
use crate::error::{Error, Result};
use crate::storage::heap::{self, RowId};
use crate::storage::{Edit, Fork, Node, Relation, index};

/// Which rows to read, and by which path.
#[derive(Clone, Copy)]
pub enum Access {
    Heap,
    Index,
    Key(i64),
}

#[derive(Clone, PartialEq)]
pub struct Table {
    pub columns: Arc<[Column]>,
    pub heap: Relation,
    pub index: Relation,
}

impl Table {
    pub fn new(node: Node, columns: Arc<[Column]>, heap_blocks: u32, index_blocks: u32) -> Table {
        Table {
            columns,
            heap: Relation { file: node.file(Fork::Heap), blocks: heap_blocks },
            index: Relation { file: node.file(Fork::Index), blocks: index_blocks },
        }
    }

    pub fn node(&self) -> Node {
        self.heap.file.node
    }

    /// The rows, each with its key.
    pub fn read(&self, edit: &mut Edit, access: Access) -> Result<Vec<(i64, Bytes)>> {
        match access {
            Access::Heap => heap::scan(edit, self.heap)?
                .into_iter()
                .map(|(_, row)| {
                    Ok((row::key(&row).ok_or_else(|| row::malformed(self.heap.file))?, row))
                })
                .collect(),
            Access::Index => index::scan(edit, self.index)?
                .into_iter()
                .map(|entry| Ok((entry.key, self.follow(edit, entry.key, entry.target)?)))
                .collect(),
            Access::Key(key) => {
                Ok(self.find(edit, key)?.map(|(_, row)| (key, row)).into_iter().collect())
            }
        }
    }

    pub fn find(&self, edit: &mut Edit, key: i64) -> Result<Option<(RowId, Bytes)>> {
        let id = index::get(edit, self.index, key)?;
        id.map(|id| Ok((id, self.follow(edit, key, id)?))).transpose()
    }

    /// Inserts, updates or deletes. `old` is where [`Table::find`] found the key.
    pub fn put(
        &mut self,
        edit: &mut Edit,
        key: i64,
        old: Option<RowId>,
        row: Option<&[u8]>,
    ) -> Result<()> {
        let new = match (old, row) {
            (None, None) => return Ok(()),
            (Some(old), None) => {
                heap::delete(edit, self.heap, old)?;
                return index::remove(edit, self.index, key);
            }
            (None, Some(row)) => heap::insert(edit, &mut self.heap, row)?,
            (Some(old), Some(row)) => heap::update(edit, &mut self.heap, old, row)?,
        };
        if old != Some(new) {
            index::set(edit, &mut self.index, key, new)?;
        }
        Ok(())
    }

    fn follow(&self, edit: &mut Edit, key: i64, id: RowId) -> Result<Bytes> {
        let row = heap::get(edit, self.heap, id)?;
        if row::key(&row) != Some(key) {
            return Err(Error::corrupt(self.index.file, format!("key {key} leads to another row")));
        }
        Ok(row)
    }
}
