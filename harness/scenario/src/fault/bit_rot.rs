//! `bit_rot`: once all is synced, one block of one file is damaged. No power is cut.
//!
//! It does nothing during the workload. The engine makes the damaged states, and counts each as a
//! firing.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::Result;
use crashfarm_config::settings::{Common, CrashBy, Filesystem};
use crashfarm_config::yaml::{Cursor, Error};
use crashfarm_core::{Promise, RotKind};
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{Fault, FaultConfig, FaultContext};
use super::paths;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BitRot {
    /// The volume whose files rot.
    pub volume: String,
    /// A glob over guest paths: only these files rot.
    pub path: String,
    /// The ways in which a block is damaged. Default: all.
    pub how: Vec<RotKind>,
}

impl Default for BitRot {
    fn default() -> Self {
        Self { volume: "data".into(), path: "**".into(), how: RotKind::ALL.into() }
    }
}

impl BitRot {
    pub fn covers(&self) -> Result<impl Fn(&str) -> bool> {
        let glob = paths::matcher(&self.path)?;
        Ok(move |path: &str| glob.is_match(path))
    }
}

impl FaultConfig for BitRot {
    fn volume(&self) -> Option<&str> {
        Some(&self.volume)
    }

    fn error_text(&self) -> Option<&'static str> {
        None
    }

    fn why_only_once(&self) -> Option<String> {
        Some("is given twice for one volume; a `path` such as `{/a/*,/b}` names several".to_owned())
    }

    fn checks_midway(&self) -> bool {
        false
    }

    fn validate(&self, common: Common<'_>, at: &Cursor) -> Result<(), Error> {
        paths::validate(&self.path, &at.at("path"))?;
        let kinds = RotKind::ALL.map(RotKind::name).join(", ");
        at.at("how").ensure(!self.how.is_empty(), format_args!("needs at least one of {kinds}"))?;
        at.ensure(
            common.volumes[&self.volume].fs != Filesystem::Btrfs,
            "btrfs turns all damage into a read error; use `how: read-error` on ext4, xfs or posix",
        )?;
        at.ensure(
            common.crash.by == CrashBy::PowerCut && common.crash.during_setup != Some(true),
            "damages synced volumes and crashes nothing; take out `crash.by` and `during_setup`",
        )?;
        at.ensure(
            common.promise != Promise::Consistent,
            "cannot be judged under `promise: consistent`, since an error passes and the data is \
             not compared",
        )
    }

    fn start(&self, _: &FaultContext<'_>, _: ChaCha8Rng) -> Result<Box<dyn Fault>> {
        Ok(Box::new(Arc::<AtomicU64>::default()))
    }
}
