//! `crash_in_recovery`: the recovery from a crash is recorded, and crashed in its turn.
//!
//! It does nothing during the workload. The engine does it while states are checked, and counts
//! each such state as a firing.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::Result;
use crashfarm_config::settings::{Common, CrashBy};
use crashfarm_config::yaml::{Cursor, Error};
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{Fault, FaultConfig, FaultContext};

const DEPTH_MAX: u32 = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CrashInRecovery {
    /// How many recoveries in a row are crashed, 4 at most.
    pub depth: u32,
}

impl Default for CrashInRecovery {
    fn default() -> Self {
        Self { depth: 1 }
    }
}

impl FaultConfig for CrashInRecovery {
    fn volume(&self) -> Option<&str> {
        None
    }

    fn error_text(&self) -> Option<&'static str> {
        None
    }

    fn recovery_depth(&self) -> u32 {
        self.depth
    }

    fn why_only_once(&self) -> Option<String> {
        Some("is given twice; use `depth` to crash more than one recovery".to_owned())
    }

    fn checks_midway(&self) -> bool {
        true
    }

    fn validate(&self, common: Common<'_>, at: &Cursor) -> Result<(), Error> {
        at.at("depth").ensure_within(self.depth, 1, DEPTH_MAX)?;
        at.ensure(common.crash.by != CrashBy::Process, "cannot be used with `crash.by: process`")
    }

    fn start(&self, _: &FaultContext<'_>, _: ChaCha8Rng) -> Result<Box<dyn Fault>> {
        Ok(Box::new(Arc::<AtomicU64>::default()))
    }
}
