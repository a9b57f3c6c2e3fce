//! The writing that goes on until the crash.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The writing that goes on until the crash: one of these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Workload {
    /// Transfers between accounts, in transactions of several rows. For the databases.
    Bank(Load),
    /// Inserts of new rows. For the databases.
    Append(Load),
    /// Changes to the schema. For the databases.
    Ddl(Load),
    /// Large rows, to fill a disk. For the databases.
    Bulk(Load),
    /// SQL files, judged by comparing dumps. For postgres.
    Sql(SqlFiles),
    /// Made-up keys and values, one line an operation. For a command target.
    Requests(Requests),
    /// Your program writes, and prints @try and @ack lines. For a command target.
    Script(Script),
}

impl Workload {
    /// The key that chooses this workload.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Bank(_) => "bank",
            Self::Append(_) => "append",
            Self::Ddl(_) => "ddl",
            Self::Bulk(_) => "bulk",
            Self::Sql(_) => "sql",
            Self::Requests(_) => "requests",
            Self::Script(_) => "script",
        }
    }

    /// The operations in one round, where that is known before it runs.
    pub fn ops(&self) -> Option<u64> {
        match self {
            Self::Bank(load) | Self::Append(load) => load.ops.or(Some(400)),
            Self::Ddl(load) => load.ops.or(Some(120)),
            Self::Bulk(load) => load.ops,
            Self::Requests(requests) => Some(requests.ops),
            Self::Sql(_) | Self::Script(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Load {
    /// Concurrent connections, 64 at most.
    pub clients: u32,
    /// Operations over all clients, in each round. Default: 400; 120 for ddl; for bulk, until a
    /// fault stops it.
    pub ops: Option<u64>,
    /// Operations between checkpoints; 0 for none. Default: 100; 20 for ddl; 0 for bulk.
    pub checkpoint_every: Option<u64>,
}

impl Default for Load {
    fn default() -> Self {
        Self { clients: 4, ops: None, checkpoint_every: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SqlFiles {
    /// Host files in psql's syntax, or folders of them. Default: the built-in set.
    pub files: Vec<PathBuf>,
}

impl SqlFiles {
    /// The files in the order in which they run. A folder stands for its `*.sql` files, by name.
    pub fn list(&self) -> anyhow::Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for path in &self.files {
            if !path.is_dir() {
                files.push(path.clone());
                continue;
            }
            let entries = path.read_dir().with_context(|| format!("listing {}", path.display()))?;
            let mut inside =
                entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
            inside.retain(|file| file.extension() == Some("sql".as_ref()) && !file.is_dir());
            ensure!(!inside.is_empty(), "{} holds no .sql file", path.display());
            inside.sort();
            files.extend(inside);
        }
        Ok(files)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Requests {
    /// The TCP port in the guest that takes the lines. Give this or `run`.
    pub port: Option<u16>,
    /// A long-lived command that takes the lines on its input. Give this or `port`.
    pub run: Option<String>,
    /// The line to send, with {key} and {value} in it.
    pub send: String,
    /// The whole line that acknowledges the write. It may hold {key} and {value}.
    pub ack: String,
    /// The start of a line that reports an error.
    pub fail: Option<String>,
    /// Operations over all clients, in each round.
    #[serde(default = "Requests::default_ops")]
    pub ops: u64,
    /// Concurrent clients, 64 at most.
    #[serde(default = "Requests::default_clients")]
    pub clients: u32,
}

impl Requests {
    fn default_ops() -> u64 {
        100
    }

    fn default_clients() -> u32 {
        1
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Script {
    /// The shell command that does the writing.
    pub run: String,
}
