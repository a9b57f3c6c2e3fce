//! The catalog: one heap that lists every database and table, and its copy in memory.
//!
//! Its first row holds its own length. It changes in the same WAL record as the tables that it
//! describes, and the copy in memory changes only after that record is written.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::row::{self, Column, Type, Value};
use super::table::Table;
use crate::error::{Code, Result};
use crate::storage::heap::{self, RowId};
use crate::storage::{DatabaseId, Edit, Fork, Node, Page, Relation};
use crate::wal::Lsn;

pub const FIRST_DATABASES: [(DatabaseId, &str); 2] =
    [(DatabaseId(1), "template1"), (DatabaseId(2), "postgres")];
const LENGTH_ROW: RowId = RowId { block: 0, slot: 0 };

type TableName = (DatabaseId, String);

pub struct Catalog {
    heap: Relation,
    pub databases: BTreeMap<String, DatabaseId>,
    tables: BTreeMap<TableName, (RowId, Table)>,
}

/// What one commit does to the catalog.
#[derive(Default)]
pub struct Update {
    pub new_database: Option<(String, DatabaseId)>,
    /// `None` drops the table.
    pub tables: Vec<(TableName, Option<Table>)>,
}

impl Catalog {
    pub fn first_page() -> Result<Page> {
        let mut rows = vec![length_row(1)?];
        for (id, name) in FIRST_DATABASES {
            rows.push(database_row(id, name)?);
        }
        Ok(heap::page_of(&rows))
    }

    pub fn load(edit: &mut Edit) -> Result<Catalog> {
        let file = Node::CATALOG.file(Fork::Heap);
        let first = heap::get(edit, Relation { file, blocks: 1 }, LENGTH_ROW)?;
        let blocks = row::key(&first).and_then(|blocks| blocks.try_into().ok());
        let heap = Relation { file, blocks: blocks.ok_or_else(|| row::malformed(file))? };
        let mut catalog = Catalog { heap, databases: BTreeMap::new(), tables: BTreeMap::new() };
        for (place, row) in heap::scan(edit, heap)?.into_iter().skip(1) {
            catalog.load_row(place, &row).ok_or_else(|| row::malformed(file))?;
        }
        Ok(catalog)
    }

    fn load_row(&mut self, place: RowId, row: &[u8]) -> Option<()> {
        let values = row::decode(row)?;
        let [database, Value::Text(name), rest @ ..] = values.as_slice() else {
            return None;
        };
        let (database, name) = (DatabaseId(count(database)?), name.to_string());
        let [number, heap_blocks, index_blocks, columns @ ..] = rest else {
            self.databases.insert(name, database);
            return rest.is_empty().then_some(());
        };
        let columns = columns.chunks(2).map(|pair| match pair {
            [Value::Text(name), Value::Int(oid)] => {
                Some(Column { name: name.to_string(), kind: Type::from_oid(*oid)? })
            }
            _ => None,
        });
        let node = Node { database, number: count(number)? };
        let table = Table::new(
            node,
            columns.collect::<Option<_>>()?,
            count(heap_blocks)?,
            count(index_blocks)?,
        );
        let has_key = !table.columns.is_empty();
        self.tables.insert((database, name), (place, table));
        has_key.then_some(())
    }

    pub fn database(&self, name: &str) -> Result<DatabaseId> {
        let unknown =
            || Code::UnknownDatabase.because(format!("database \"{name}\" does not exist"));
        self.databases.get(name).copied().ok_or_else(unknown)
    }

    pub fn table(&self, database: DatabaseId, name: &str) -> Option<&Table> {
        self.tables.get(&(database, name.to_owned())).map(|(_, table)| table)
    }

    pub fn tables(&self, database: DatabaseId) -> impl Iterator<Item = (&str, &Table)> {
        let own = self.tables.iter().filter(move |((owner, _), _)| *owner == database);
        own.map(|((_, name), (_, table))| (name.as_str(), table))
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        self.tables.values().map(|(_, table)| table.node())
    }

    /// Adds `update` to `edit`, and commits them together.
    pub fn commit(&mut self, mut edit: Edit, update: Update) -> Result<Lsn> {
        let mut heap = self.heap;
        if let Some((name, id)) = &update.new_database {
            heap::insert(&mut edit, &mut heap, &database_row(*id, name)?)?;
        }
        let mut placed = Vec::new();
        for (name, table) in update.tables {
            let old = self.tables.get(&name).map(|(place, _)| *place);
            let place = match (old, &table) {
                (None, None) => None,
                (Some(old), None) => heap::delete(&mut edit, heap, old).map(|()| None)?,
                (None, Some(table)) => {
                    Some(heap::insert(&mut edit, &mut heap, &table_row(&name, table)?)?)
                }
                (Some(old), Some(table)) => {
                    Some(heap::update(&mut edit, &mut heap, old, &table_row(&name, table)?)?)
                }
            };
            placed.push((name, place.zip(table)));
        }
        if heap != self.heap {
            let row = length_row(heap.blocks)?;
            heap::update(&mut edit, &mut heap, LENGTH_ROW, &row)?;
        }
        let lsn = edit.commit()?;

        self.heap = heap;
        self.databases.extend(update.new_database);
        for (name, entry) in placed {
            match entry {
                Some(entry) => self.tables.insert(name, entry),
                None => self.tables.remove(&name),
            };
        }
        Ok(lsn)
    }
}

fn int(count: u32) -> Value<'static> {
    Value::Int(count.into())
}

fn count(value: &Value) -> Option<u32> {
    match value {
        Value::Int(number) => (*number).try_into().ok(),
        _ => None,
    }
}

fn length_row(blocks: u32) -> Result<Bytes> {
    row::encode(&[int(blocks)])
}

fn database_row(id: DatabaseId, name: &str) -> Result<Bytes> {
    row::encode(&[int(id.0), Value::Text(name.into())])
}

fn table_row((database, name): &TableName, table: &Table) -> Result<Bytes> {
    let mut values = vec![int(database.0), Value::Text(name.into())];
    values.extend([table.node().number, table.heap.blocks, table.index.blocks].map(int));
    for column in table.columns.iter() {
        values.extend([Value::Text(column.name.as_str().into()), Value::Int(column.kind as i64)]);
    }
    row::encode(&values)
}
