//! Tests that run the whole engine on a filesystem in memory, and what they share.

mod crash;
mod damage;
mod memory_fs;
mod simulation;
mod sql;
mod workload;

use std::collections::BTreeMap;
use std::sync::Arc;

use memory_fs::{Chances, MemoryFs};

use crate::engine::Engine;
use crate::engine::row::{Column, Value};
use crate::error::{Error, Result};
use crate::io::Disk;
use crate::sql::{Output, Session, Status};
use crate::{Bug, Settings};

/// Databases, their tables, and the one text value of each row.
type Contents = BTreeMap<String, BTreeMap<String, BTreeMap<i64, String>>>;

fn settings(pairs: &[(&str, &str)]) -> Settings {
    let mut settings = Settings::default();
    pairs.iter().for_each(|(key, value)| settings.set(key, value).unwrap());
    settings
}

fn disk(fs: &MemoryFs, settings: &Settings, bug: Bug) -> Arc<Disk> {
    Disk::new(Arc::new(fs.clone()), "/data".into(), "/wal".into(), settings.clone(), bug)
}

fn initialized() -> MemoryFs {
    let fs = MemoryFs::new(Default::default(), Chances::default(), 0);
    Engine::init(&disk(&fs, &Settings::default(), Bug::None)).unwrap();
    fs
}

fn start(fs: &MemoryFs, pairs: &[(&str, &str)]) -> Result<Engine> {
    Engine::recover(disk(fs, &settings(pairs), Bug::None))
}

#[derive(Default)]
struct Answer<'a> {
    rows: Vec<Vec<String>>,
    tags: Vec<String>,
    error: Option<Error>,
    /// Runs when a commit is visible and not yet durable, as another thread might.
    before_sync: Option<&'a dyn Fn()>,
    on_send: Option<&'a dyn Fn()>,
}

impl Output for Answer<'_> {
    fn columns(&mut self, _: &[&Column]) -> Result<()> {
        Ok(())
    }

    fn row(&mut self, values: &[&Value]) -> Result<()> {
        self.rows.push(values.iter().map(ToString::to_string).collect());
        Ok(())
    }

    fn complete(&mut self, tag: &str) -> Result<()> {
        self.tags.push(tag.to_owned());
        Ok(())
    }

    fn error(&mut self, error: &Error) -> Result<()> {
        self.error = Some(error.clone());
        Ok(())
    }

    fn ready(&mut self, _: Status) -> Result<()> {
        self.before_sync.take().inspect(|hook| hook());
        Ok(())
    }

    fn send(&mut self) -> Result<()> {
        self.on_send.take().inspect(|hook| hook());
        Ok(())
    }
}

fn query(session: &mut Session, sql: &str) -> Result<Answer<'static>> {
    let mut answer = Answer::default();
    session.query(sql, &mut answer)?;
    answer.error.take().map_or(Ok(answer), Err)
}

/// Reads everything, through the heaps and through the indexes, which must agree.
fn dump(engine: &Engine) -> Result<Contents> {
    let mut contents = Contents::new();
    for database in engine.database_names() {
        let session = &mut Session::new(engine, &database)?;
        let tables = contents.entry(database).or_default();
        for table in query(session, "SELECT tablename FROM pg_tables")?.rows.concat() {
            let mut read = |order| -> Result<Vec<(i64, String)>> {
                let rows = query(session, &format!("SELECT id, v FROM {table} {order}"))?.rows;
                Ok(rows
                    .into_iter()
                    .map(|mut row| (row[0].parse().unwrap(), row.remove(1)))
                    .collect())
            };
            let (mut by_heap, by_index) = (read("")?, read("ORDER BY id")?);
            by_heap.sort();
            if by_heap != by_index {
                return Err(crate::error::Code::Conflict
                    .because(format!("heap and index of {table} differ")));
            }
            tables.insert(table, by_index.into_iter().collect());
        }
    }
    Ok(contents)
}
