//! A scenario after `extends`, `matrix` and `--set` have been applied.
//!
//! Defaults are filled in and host paths are absolute. The doc comments are also the
//! descriptions in the JSON Schema, so they address people who write scenarios.

mod crash;
mod fault;
mod guest;
mod target;
mod workload;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{Span, Word, word_enum};
pub use crash::*;
pub use fault::*;
pub use guest::*;
pub use target::*;
pub use workload::*;

/// One crash test: a target, a workload, and what must survive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    /// The name in reports. Default: the file's stem.
    pub name: String,
    /// One line about the scenario.
    #[serde(default)]
    pub description: String,
    /// Environment variables for every command in the guest.
    #[serde(default)]
    pub env: BTreeMap<String, Word>,
    #[serde(default)]
    pub guest: Guest,
    /// The recorded disks, each mounted at /NAME.
    #[serde(default)]
    pub volumes: BTreeMap<String, Volume>,
    pub target: Target,
    pub workload: Workload,
    #[serde(default)]
    pub promise: Promise,
    #[serde(default)]
    pub crash: Crash,
    /// What goes wrong besides the crash.
    #[serde(default)]
    pub faults: Vec<Fault>,
    /// Things to do during the workload, in order.
    #[serde(default)]
    pub steps: Vec<Step>,
    #[serde(default)]
    pub timeouts: Timeouts,
    #[serde(default)]
    pub expect: Expect,
}

word_enum! {
    /// What must hold after a crash.
    #[derive(Default)]
    pub enum Promise {
        /// Every acknowledged operation is there, and nothing is partial or invented.
        #[default]
        Durable = "durable",
        /// As `durable`, but for some prefix of each client's operations.
        Prefix = "prefix",
        /// The target starts, and `dump` and `check` succeed.
        Consistent = "consistent",
    }
}

/// Something to do once the workload has come a certain way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// How many operations, over all clients, come first.
    pub after_ops: u64,
    /// A statement for the database.
    pub sql: Option<String>,
    /// A shell command for the guest.
    pub run: Option<String>,
    /// No crash is placed before the end of this step.
    #[serde(default)]
    pub promise_starts: bool,
}

/// How long to wait for the target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    /// For the target to become ready, recovery included.
    pub start: Span,
    /// For the answer to one operation.
    pub op: Span,
    /// For the dump and the check of one crash state.
    pub check: Span,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { start: Span::seconds(60), op: Span::seconds(30), check: Span::seconds(60) }
    }
}
