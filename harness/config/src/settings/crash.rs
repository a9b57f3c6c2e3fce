//! How the crash comes.

use crashfarm_core::{Background, UnflushedPolicy, word_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::yaml::Span;

/// How to crash, and how often.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Crash {
    pub by: CrashBy,
    /// Check at most this many crash states. Other than for power-cut, these are rounds of work, crash
    /// and check, by default 5.
    pub states: Option<u64>,
    /// The time for checking states; a run ends sooner if it has covered them all. Default: 30s and at
    /// least 100 states, or none if `states` is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Span>,
    /// What becomes of writes that were not flushed. Default: all four for power-cut, else keep.
    pub unflushed: Vec<UnflushedPolicy>,
    /// Crash a command target during its `setup` and its first start too. Default: the first start,
    /// and `setup` unless it runs only standard tools such as `mkdir` and `cp`, or a step starts the promise.
    ///
    /// These states need only be `consistent`. `setup` runs again on them, with its exit status ignored
    /// and `mkdir` acting as `mkdir -p`. Unless this is true, a state is excused if `setup` fails on it
    /// and also on finished files, since an operator would then start from empty volumes.
    pub during_setup: Option<bool>,
    /// Whether crashfarm always syncs what `setup` wrote. If not, one recording leaves that to `setup`,
    /// since a program that creates its own files must make them safe. Default: it does, unless only
    /// the target's own program has written them: one from `guest` that is also used after `setup`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sync_setup: Option<bool>,
    /// What the rest of the machine does, each in recordings of its own. Default: all three.
    pub background: Vec<Background>,
    /// In some states, write more after the recovery, kill the target, and check it again.
    pub write_after: bool,
}

impl Crash {
    /// The defaults that go with a way to crash.
    pub fn defaults(by: CrashBy) -> Self {
        let unflushed = match by {
            CrashBy::PowerCut => UnflushedPolicy::ALL.to_vec(),
            _ => vec![UnflushedPolicy::Keep],
        };
        let background = Background::ALL.to_vec();
        Self {
            by,
            states: None,
            budget: None,
            unflushed,
            during_setup: None,
            sync_setup: None,
            background,
            write_after: true,
        }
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
        /// Record a few runs, and cut the recordings in many places.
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
