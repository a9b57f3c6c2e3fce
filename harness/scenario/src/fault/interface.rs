//! What the rest of crashfarm asks of a fault, and what a fault is given.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use crashfarm_config::settings::Common;
use crashfarm_config::yaml::{Cursor, Error};
use crashfarm_core::{Event, Reason};
use crashfarm_machine::Session;
use rand_chacha::ChaCha8Rng;

use crate::workload::{HistoryRecorder, Length, OpScheduler};

/// A fault as a scenario describes it.
pub trait FaultConfig: Send + Sync {
    /// The volume that it acts on, which its key `volume` names.
    fn volume(&self) -> Option<&str>;

    /// The system's words for the error that it gives the target. A fault that has such words
    /// excuses the target for refusing work, once it has fired.
    fn error_text(&self) -> Option<&'static str>;

    /// Whether a target that mishandles it can lose data with no crash.
    fn is_harmful(&self) -> bool {
        self.error_text().is_some()
    }

    /// Whether an event of the timeline is this fault at work.
    fn shows_in(&self, _: &Event, _: Common<'_>) -> bool {
        false
    }

    /// Whether it fires only once the target has written much, so that values should be large.
    fn needs_data(&self) -> bool {
        false
    }

    /// Whether it makes its volume larger, which needs room on the disk.
    fn grows_volume(&self) -> bool {
        false
    }

    /// Whether it acts between the target's file calls, which must then be held.
    fn needs_held_calls(&self) -> bool {
        false
    }

    /// Whether work or a crash can follow a check of the target, under this fault.
    fn checks_midway(&self) -> bool;

    /// Whether it kills the target. What that shows after the restart is then promised.
    fn kills_target(&self) -> bool {
        false
    }

    /// For a fault that strikes one member of a cluster.
    fn strikes_member(&self) -> bool {
        false
    }

    /// How many recoveries in a row it crashes.
    fn recovery_depth(&self) -> u32 {
        0
    }

    /// Why a scenario cannot have it twice on one volume, if it cannot.
    fn why_only_once(&self) -> Option<String> {
        None
    }

    /// Checks its keys. Its volume is known to exist.
    fn validate(&self, common: Common<'_>, at: &Cursor) -> Result<(), Error>;

    /// Sets it going, just before the workload starts.
    fn start(&self, context: &FaultContext<'_>, rng: ChaCha8Rng) -> Result<Box<dyn Fault>>;
}

/// What the faults of one recording act on.
pub struct FaultContext<'a> {
    pub common: Common<'a>,
    pub session: &'a Session,
    pub history: Arc<HistoryRecorder>,
    pub scheduler: Arc<OpScheduler>,
    /// About how many operations the workload will do.
    pub expected_ops: u64,
    pub length: Length,
    /// It starts where the seed says, and counts up with each recording. A fault that has several
    /// ways to go takes turns by it, so that a run tries them all.
    pub turn: u64,
}

/// A fault during one recording.
pub trait Fault {
    /// How often it has really happened.
    fn fired(&self) -> u64;

    fn stage(&self) -> FaultStage {
        FaultStage::Over
    }

    /// Whether the workload must go on beyond its length, so that this can fire and heal.
    fn needs_more_work(&self) -> bool {
        false
    }

    /// Does what has fallen due, every few milliseconds. Returns whether it has just healed.
    fn tick(&mut self, _: &FaultContext<'_>) -> Result<bool> {
        Ok(false)
    }

    /// What should follow, now that the clients have stopped. `lost_target` says that one of them
    /// stopped because the target no longer answered.
    fn after_segment(&mut self, _: &FaultContext<'_>, _lost_target: bool) -> AfterSegment {
        AfterSegment::Finish
    }

    /// Takes back what it has done to the machine, so that work can go on.
    fn heal(&mut self, _: &FaultContext<'_>) -> Result<()> {
        Ok(())
    }

    /// Why the recording proves less than it should, now that it is over.
    fn doubt(&self, _: &FaultContext<'_>) -> Option<Reason> {
        None
    }
}

/// A fault that runs in the background is no more than the count of its firings.
impl Fault for Arc<AtomicU64> {
    fn fired(&self) -> u64 {
        self.load(Ordering::SeqCst)
    }
}

/// How far a fault has come. Of several faults, the earliest stage counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultStage {
    /// The crash of a round must wait for it.
    Pending,
    /// The crash of a round should come now, while the fault lasts.
    WantsCrash,
    /// It has fired, and will again.
    Firing,
    /// Nothing need wait for it.
    Over,
}

/// What follows when the clients have stopped. Of several faults' answers, the last here counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AfterSegment {
    /// Nothing more is needed.
    Finish,
    /// The faults heal, and the same target gets more work.
    Continue,
    /// The target has been killed. It starts again with no sync, is checked, and gets more work.
    Recover,
    /// The faults heal while the target is stopped. Then it is checked, and gets more work.
    Restart,
    /// Only a crash would be a fair restart.
    MustCrash,
}
