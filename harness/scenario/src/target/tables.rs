//! The tables that the built-in workloads write, and how a database is made to show them.
//!
//! Every table has the same columns. `v` names the operation that wrote the row and ends with the
//! length of `pad`, whose text follows from `v`. Rows can so be large while the history stays
//! small, and every byte is still checked.

use anyhow::Result;
use crashfarm_core::{Difference, Dump, Symptom, TargetFailure};
use crashfarm_machine::Session;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::cluster::differences;
use super::server::Running;
use super::sql::{Connection, DATABASE, Querier, Rows, column};

/// The value, in a dump, of the key that stands for a table or a database.
pub const EXISTS: &str = "exists";
pub const PROBE_TABLE: &str = "crashfarm_probe";
/// From this length on, a pad does not compress, and PostgreSQL keeps it out of line.
pub const TOASTED_PAD_BYTES: usize = 4000;

pub fn create(table: &str) -> String {
    format!("CREATE TABLE {table} (id bigint PRIMARY KEY, v text, pad text)")
}

pub fn row_key(table: &str, id: impl std::fmt::Display) -> String {
    format!("{table}/{id}")
}

/// What the keys of a database begin with: nothing, for the usual one.
pub fn database_prefix(database: &str) -> String {
    if database == DATABASE { String::new() } else { format!("{database}:") }
}

pub fn value(tag: impl std::fmt::Display, pad_bytes: usize) -> String {
    format!("{tag}.{pad_bytes}")
}

pub fn pad(value: &str) -> String {
    let length = value.rsplit('.').next().and_then(|length| length.parse::<u16>().ok());
    let length = usize::from(length.unwrap_or(0));
    let piece = |seed: usize| format!("{:016x}", xxh3_64_with_seed(value.as_bytes(), seed as u64));
    let mut pad = match length.div_ceil(16) {
        pieces if length < TOASTED_PAD_BYTES => piece(0).repeat(pieces),
        pieces => (0..pieces).map(piece).collect(),
    };
    pad.truncate(length);
    pad
}

/// What a database needs before `write_and_read_back`.
pub fn probe_schema() -> String {
    format!("{}; INSERT INTO {PROBE_TABLE} VALUES (0, '', '')", create(PROBE_TABLE))
}

/// A recovered database must take a new write, and show it.
pub fn write_and_read_back(querier: &mut Querier<'_>) -> Result<()> {
    let read = format!("SELECT v FROM {PROBE_TABLE} WHERE id = 0");
    let only_value = |answer: Vec<Rows>| Some(column(answer.last()?.first()?, 0).to_owned());
    let before = only_value(querier.ask("reading before a new write", &read)?);
    let written = (before.and_then(|count| count.parse::<u64>().ok()).unwrap_or(0) + 1).to_string();
    querier.ask(
        "writing after recovery",
        &format!("UPDATE {PROBE_TABLE} SET v = '{written}' WHERE id = 0"),
    )?;
    match only_value(querier.ask("reading a new write back", &read)?) {
        Some(found) if found == written => Ok(()),
        found => {
            let row = Difference {
                key: row_key(PROBE_TABLE, 0),
                expected: Some(written),
                found,
                op: None,
            };
            Err(corrupt("a write after recovery does not read back", vec![row]))
        }
    }
}

/// Reads the workload's tables, and only those: `steps` may make others.
#[derive(Clone)]
pub struct TableReader {
    /// What their names begin with.
    pub prefix: &'static str,
    /// The statement that lists tables.
    pub list: &'static str,
    /// Statements that make the server read a table through its heap, and through its index.
    pub by_heap: &'static str,
    pub by_index: &'static str,
}

impl TableReader {
    pub fn dump(&self, session: &Session, running: &mut Running) -> Result<Dump> {
        let mut dump = Dump::new();
        for database in self.dump_database(&mut running.querier(session), DATABASE, &mut dump)? {
            let mut connection: Option<Connection> = None;
            self.dump_database(
                &mut Querier::of(session, &database, &mut connection),
                &database,
                &mut dump,
            )?;
            dump.insert(database, EXISTS.to_owned());
        }
        Ok(dump)
    }

    /// Returns the workload's databases.
    fn dump_database(
        &self,
        querier: &mut Querier<'_>,
        database: &str,
        dump: &mut Dump,
    ) -> Result<Vec<String>> {
        let lists = format!("{} SELECT datname FROM pg_database", self.list);
        let mut lists = querier.ask("listing the tables", &lists)?.into_iter().map(|rows| {
            let names = rows.iter().map(|row| column(row, 0).to_owned());
            names.filter(|name| name.starts_with(self.prefix)).collect::<Vec<_>>()
        });
        let (tables, databases) =
            (lists.next().unwrap_or_default(), lists.next().unwrap_or_default());

        let mut read =
            |doing: &str, settings: &str, select: fn(&String) -> String| -> Result<Vec<Rows>> {
                let mut answer = querier.ask(
                    doing,
                    &format!("{settings}{}", tables.iter().map(select).collect::<String>()),
                )?;
                Ok(answer.split_off(answer.len().saturating_sub(tables.len())))
            };
        let heaps = read("reading the tables", self.by_heap, |table| {
            format!("SELECT id, v, pad FROM {table};")
        })?;
        let indexes = read("reading the indexes", self.by_index, |table| {
            format!("SELECT id, v FROM {table} ORDER BY id;")
        })?;

        let scope = database_prefix(database);
        for ((table, heap), index) in tables.iter().zip(heaps).zip(indexes) {
            let table = format!("{scope}{table}");
            dump.extend(agreed_rows(&table, &texts(&heap), &texts(&index))?);
            dump.insert(table, EXISTS.to_owned());
        }
        Ok(databases)
    }
}

/// The `id`, `v` and `pad` of a row.
pub type Row<'a> = [&'a str; 3];

fn texts(rows: &Rows) -> Vec<Row<'_>> {
    rows.iter().map(|row| [0, 1, 2].map(|index| column(row, index))).collect()
}

/// The rows of a table, if they are whole and its heap and its index agree on them.
pub fn agreed_rows(table: &str, heap: &[Row<'_>], index: &[Row<'_>]) -> Result<Dump> {
    let (by_heap, by_index) = (keyed(table, heap)?, keyed(table, index)?);
    let damaged =
        heap.iter().filter(|[_, v, found]| *found != pad(v)).map(|[id, v, found]| Difference {
            key: row_key(table, id),
            expected: Some(pad(v)),
            found: Some((*found).to_owned()),
            op: None,
        });
    let damaged: Vec<Difference> = damaged.collect();
    if !damaged.is_empty() {
        return Err(corrupt("rows hold bytes that were never written", damaged));
    }
    if by_heap == by_index {
        return Ok(by_heap);
    }
    let rows = differences(&by_heap, &by_index);
    Err(corrupt("the index (found) disagrees with the heap (expected)", rows))
}

fn keyed(table: &str, rows: &[Row<'_>]) -> Result<Dump> {
    let mut dump = Dump::new();
    for &[id, v, _] in rows {
        let (key, value) = (row_key(table, id), v.to_owned());
        if let Some(first) = dump.insert(key.clone(), value.clone()) {
            let row = Difference { key, expected: Some(first), found: Some(value), op: None };
            return Err(corrupt("a primary key is there twice", vec![row]));
        }
    }
    Ok(dump)
}

fn corrupt(summary: &str, rows: Vec<Difference>) -> anyhow::Error {
    TargetFailure { rows, ..TargetFailure::new(Symptom::Inconsistent, summary, "") }.into()
}
