//! `disk_full`: a volume runs out of space, stays so for a few operations, and gets it back.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::Result;
use crashfarm_agent::protocol::{Notice, Request};
use crashfarm_core::{Event, Mark, Reason, word_enum};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{Fault, FaultConfig, FaultContext, FaultStage, Next};
use crate::settings::Common;
use crate::yaml::{Cursor, Error, Size, SizeRange};

/// A volume can be full well before the target needs a new block, or admits that it got none. So
/// space returns only after a refusal, or after this many operations without one.
const UNNOTICED_OPS_MAX: u64 = 20;
/// A target that only waits for space gets it after this part of the timeout of an operation.
const STALL_SHARE: u32 = 3;
/// The guest's notice of a full disk may come a moment after the target's reaction.
const NOTICE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DiskFull {
    /// The volume that fills.
    pub volume: String,
    /// The space that is left when the workload starts; the seed picks from the range.
    pub free: SizeRange,
    pub then: SpaceRecovery,
}

impl Default for DiskFull {
    fn default() -> Self {
        Self {
            volume: "data".into(),
            free: SizeRange { min: Size::mib(1), max: Size::mib(8) },
            then: SpaceRecovery::Restart,
        }
    }
}

word_enum! {
    /// How a full volume gets space back.
    pub enum SpaceRecovery {
        /// The target is stopped, space returns, and the target starts again.
        #[serde(alias = "grow")]
        Restart = "restart",
        /// Space returns while the target keeps running.
        Free = "free",
    }
}

impl FaultConfig for DiskFull {
    fn volume(&self) -> Option<&str> {
        Some(&self.volume)
    }

    fn error_text(&self) -> Option<&'static str> {
        Some("No space left")
    }

    fn why_only_once(&self) -> Option<String> {
        Some(format!("an earlier fault already fills `{}`", self.volume))
    }

    fn checks_midway(&self) -> bool {
        true
    }

    fn validate(&self, common: Common<'_>, at: &Cursor) -> Result<(), Error> {
        let (name, SizeRange { min, max }, at) = (&self.volume, self.free, at.at("free"));
        let size = common.volumes[name].size;
        at.ensure(min <= max, format_args!("`min` is {min}, more than `max`, {max}"))?;
        at.ensure(
            max < size,
            format_args!("{max} cannot be free on `{name}`, which is {size} in all"),
        )
    }

    fn start(&self, context: &FaultContext<'_>, mut rng: ChaCha8Rng) -> Result<Box<dyn Fault>> {
        let (session, ours) = (context.session, context.common.volume_index(&self.volume));
        let recorder = session.recorder().clone();
        let ran_out = session.count_notices(move |notice, count| {
            let is_first =
                count == 0 && matches!(notice, &Notice::OutOfSpace { volume } if volume == ours);
            is_first
                .then(|| recorder.note(Event::Mark(Mark::OutOfSpace { volume: ours })))
                .is_some()
        });
        let free_bytes = rng.random_range(self.free.min.0..=self.free.max.0);
        session.call("filling a volume", Request::Fill { volume: ours, free_bytes })?;
        Ok(Box::new(FullVolume {
            volume: ours,
            then: self.then,
            lasts_ops: match self.then {
                SpaceRecovery::Free => rng.random_range(1..=4),
                SpaceRecovery::Restart => rng.random_range(4..=8),
            },
            crash_while_full: rng.random(),
            ran_out,
            space: Space::Filling,
        }))
    }
}

struct FullVolume {
    volume: usize,
    then: SpaceRecovery,
    /// For how many operations the volume stays full.
    lasts_ops: u64,
    /// Whether the crash of a round comes while the volume is full, or after.
    crash_while_full: bool,
    /// 1 once the guest has reported that the volume is full.
    ran_out: Arc<AtomicU64>,
    space: Space,
}

#[derive(Clone, Copy, PartialEq)]
enum Space {
    Filling,
    Full { ops_before: u64 },
    Back { acks_before: u64 },
}

impl FullVolume {
    fn note_if_full(&mut self, context: &FaultContext<'_>) {
        if self.space == Space::Filling && self.fired() > 0 {
            self.space = Space::Full { ops_before: context.scheduler.done() };
        }
    }
}

impl Fault for FullVolume {
    fn fired(&self) -> u64 {
        self.ran_out.fired()
    }

    fn stage(&self) -> FaultStage {
        match self.space {
            Space::Full { .. } if self.crash_while_full => FaultStage::WantsCrash,
            Space::Filling | Space::Full { .. } => FaultStage::Pending,
            Space::Back { .. } => FaultStage::Over,
        }
    }

    fn tick(&mut self, context: &FaultContext<'_>) -> Result<bool> {
        self.note_if_full(context);
        let Space::Full { ops_before } = self.space else { return Ok(false) };
        let FaultContext { session, history, scheduler, .. } = context;
        let lasts_ops = if history.has_refusals() { self.lasts_ops } else { UNNOTICED_OPS_MAX };
        let is_due = scheduler.done() >= ops_before + lasts_ops
            || scheduler.stalled_for() > session.timeouts.op.0 / STALL_SHARE;
        match self.then {
            SpaceRecovery::Free if is_due => return self.heal(context).map(|()| true),
            SpaceRecovery::Restart if is_due => scheduler.set_halted(true),
            _ => {}
        }
        Ok(false)
    }

    fn after_segment(&mut self, context: &FaultContext<'_>, lost_target: bool) -> Next {
        let deadline = context.session.deadline(NOTICE_TIMEOUT);
        while context.history.has_refusals() && self.fired() == 0 && !deadline.has_passed() {
            std::thread::sleep(Duration::from_millis(10));
        }
        self.note_if_full(context);
        match self.space {
            Space::Filling => Next::Finish,
            Space::Full { .. } if self.then == SpaceRecovery::Free && !lost_target => {
                Next::Continue
            }
            Space::Back { .. } if !lost_target && self.doubt(context).is_none() => Next::Finish,
            Space::Full { .. } | Space::Back { .. } => Next::Restart,
        }
    }

    fn heal(&mut self, context: &FaultContext<'_>) -> Result<()> {
        if let Space::Full { .. } = self.space {
            context.session.call("giving space back", Request::Unfill { volume: self.volume })?;
            self.space = Space::Back { acks_before: context.history.ack_count() };
        }
        Ok(())
    }

    fn doubt(&self, context: &FaultContext<'_>) -> Option<Reason> {
        let is_stuck = self.space == Space::Back { acks_before: context.history.ack_count() };
        is_stuck.then_some(Reason::NoAckAfterFault)
    }
}
