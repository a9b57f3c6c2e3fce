//! What a recoverer is given, and what it returns.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use crashfarm_core::posix::Look;
use crashfarm_core::{CrashCase, Observation};
use crashfarm_machine::disk::ReadLog;
use crashfarm_machine::{MachineSpec, Session};

use crate::models::StateFiles;
use crate::observe::Started;
use crate::prepared::{Boot, PreparedScenario};

pub trait Recoverer: Send + Sync {
    /// Does for a task what needs a machine like the one that recorded it. That may run ahead, while
    /// another task is recovered.
    fn stage(&self, _: &PreparedScenario<'_>, _: &mut Task) -> Result<()> {
        Ok(())
    }

    /// Recovers a task that has been staged.
    fn recover(&self, prepared: &PreparedScenario<'_>, task: &Task) -> Result<Recovery>;
}

/// A crash state that is to be recovered, and how.
pub struct Task {
    pub case: CrashCase,
    pub boot: Boot,
    /// Whether to note what the recovery looks at.
    pub is_watched: bool,
    /// It is told of every read from the volumes.
    pub reads: Option<Arc<ReadLog>>,
    /// The spec of a sandbox that may recover a copy of its files.
    pub sandbox: Option<MachineSpec>,
    /// Whether an earlier recovery of the same files may stand for it.
    pub may_reuse: bool,
    /// Whether it may be one of the sample that both machines recover.
    pub may_cross_check: bool,
    /// Its number among those that may be, once it has been staged. A retry keeps it.
    pub turn: Option<u64>,
    /// Its files, once it has been staged for the sandbox.
    pub files: Option<StateFiles>,
    /// What a guest saw, once it has been staged as one of the sample.
    pub seen_in_guest: Option<Observation>,
}

impl Task {
    /// A task that is recovered on its own volumes.
    pub fn new(case: CrashCase, boot: Boot) -> Task {
        Task {
            case,
            boot,
            is_watched: false,
            reads: None,
            sandbox: None,
            may_reuse: false,
            may_cross_check: false,
            turn: None,
            files: None,
            seen_in_guest: None,
        }
    }

    /// A task that is recovered in the fastest way that a run of the scenario has shown to work.
    pub fn quick(prepared: &PreparedScenario<'_>, case: CrashCase) -> Task {
        let sandbox = prepared.machines.engine.sandbox_for(prepared.scenario);
        Task { sandbox, may_reuse: true, ..Task::new(case, Boot::Quick(None)) }
    }

    /// The same recovery once more, of a task that has been staged.
    pub fn again(&self, boot: Boot) -> Task {
        let (sandbox, files) = (self.sandbox.clone(), self.files.clone());
        Task { is_watched: self.is_watched, sandbox, files, ..Task::new(self.case.clone(), boot) }
    }
}

/// What has come of recovering a state.
#[derive(Default)]
pub struct Recovery {
    /// The session, which is still open. `None` if an earlier recovery stands for this one.
    pub session: Option<Session>,
    pub started: Started,
    /// What it has looked at, if it was watched.
    pub looks: Vec<Look>,
    /// Whether `setup` was run again after the crash, and failed.
    pub has_setup_failed: bool,
    /// It is set when the session has closed with no trouble. Until then, nothing may rest on this.
    pub is_sound: Arc<AtomicBool>,
}
