//! How the crash comes.

use crashfarm_core::{UnflushedPolicy, word_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How to crash, and how often.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Crash {
    pub by: CrashBy,
    /// Crash states to check; other than for power-cut, rounds of work, crash and check.
    /// Default: 100 for power-cut, else 5.
    pub states: u64,
    /// What becomes of writes that were not flushed. Default: all four for power-cut, else keep.
    pub unflushed: Vec<UnflushedPolicy>,
    /// Crash during a command target's `setup` too.
    pub during_setup: bool,
}

impl Crash {
    /// The defaults that go with a way to crash.
    pub fn defaults(by: CrashBy) -> Self {
        let (states, unflushed) = match by {
            CrashBy::PowerCut => (100, UnflushedPolicy::ALL.to_vec()),
            _ => (5, vec![UnflushedPolicy::Keep]),
        };
        Self { by, states, unflushed, during_setup: false }
    }
}

impl Default for Crash {
    fn default() -> Self {
        Self::defaults(CrashBy::PowerCut)
    }
}

word_enum! {
    /// The way to crash.
    pub enum CrashBy {
        /// Record one run, and cut the recording in many places.
        #[serde(alias = "snapshot")]
        PowerCut = "power-cut",
        /// Kill the virtual machine.
        Kill = "kill",
        /// The guest resets itself without syncing.
        Sysrq = "sysrq",
        /// Kill the target alone.
        Process = "process",
    }
}
