//! The program under test.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::scenario::values::Word;

/// The program under test: one of these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// The small storage engine that comes with crashfarm.
    Minidb(Minidb),
    /// The host's PostgreSQL, unmodified.
    Postgres(Postgres),
    /// Any program, driven by shell commands.
    Command(Command),
}

impl Target {
    /// The key that chooses this target.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Minidb(_) => "minidb",
            Self::Postgres(_) => "postgres",
            Self::Command(_) => "command",
        }
    }

    /// The volume that holds a database's WAL.
    pub fn wal_volume(&self) -> Option<&str> {
        match self {
            Self::Minidb(minidb) => Some(&minidb.wal_volume),
            Self::Postgres(postgres) => Some(&postgres.wal_volume),
            Self::Command(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Minidb {
    /// A planted bug to switch on.
    pub bug: String,
    /// The engine's settings.
    pub settings: BTreeMap<String, Word>,
    /// The volume that holds the WAL.
    pub wal_volume: String,
}

impl Default for Minidb {
    fn default() -> Self {
        Self { bug: "none".into(), settings: BTreeMap::new(), wal_volume: "wal".into() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Postgres {
    /// The host folder that holds `postgres` and `initdb`. Default: the newest installation.
    pub bindir: Option<PathBuf>,
    /// As in postgresql.conf.
    pub settings: BTreeMap<String, Word>,
    /// The volume that holds the WAL.
    pub wal_volume: String,
}

impl Default for Postgres {
    fn default() -> Self {
        Self { bindir: None, settings: BTreeMap::new(), wal_volume: "wal".into() }
    }
}

/// Shell commands, each run in the guest by `sh -e`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Command {
    /// Runs once; the volumes are then synced.
    pub setup: Option<String>,
    /// Runs a server in the foreground, and again after each crash.
    pub start: Option<String>,
    /// Polled after `start` until it exits 0.
    pub ready: Option<String>,
    /// Prints KEY VALUE lines. An exit other than 0 is a finding.
    pub dump: Option<String>,
    /// An exit other than 0 is a finding.
    pub check: Option<String>,
}
