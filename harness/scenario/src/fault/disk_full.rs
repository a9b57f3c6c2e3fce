//! `disk_full`: a volume runs out of space, stays so for a few operations, and gets it back.
//!
//! It has fired only once the target has been refused space. If the workload does not fill the
//! volume by itself, the rest of the space is taken from outside, and the workload goes on.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::Result;
use crashfarm_agent::protocol::Notice;
use crashfarm_config::settings::Common;
use crashfarm_config::yaml::{Cursor, Error, Size, SizeRange};
use crashfarm_core::{Event, Mark, Reason, word_enum};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{AfterSegment, Fault, FaultConfig, FaultContext, FaultStage};
use crate::workload::Length;

/// A target may not admit that it was refused space. Then space returns after this many operations.
const UNNOTICED_OPS_MAX: u64 = 20;
/// A workload that runs until a fault has this many operations to fill the volume by itself.
const UNAIDED_OPS: u64 = 2_000;
/// When space is first taken from outside, this much is left, so that a write can be cut short.
const LEFT_BYTES: std::ops::RangeInclusive<u64> = 8 << 10..=96 << 10;
/// What is still free is taken again after at most this many operations.
const SQUEEZE_EVERY_OPS: u64 = 8;
/// A target that only waits for space gets it after this part of the timeout of an operation.
const STALL_SHARE: u32 = 3;
/// The guest's notice of a full disk may come a moment after the target's reaction.
const NOTICE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DiskFull {
    /// The volume that fills.
    pub volume: String,
    /// The space that is left when the workload starts; the seed picks from the range. Default: 1MiB to 8MiB.
    pub free: SizeRange,
    /// How space returns. Default: `restart` in some recordings, and `free` in the others.
    pub then: Option<SpaceRecovery>,
}

impl Default for DiskFull {
    fn default() -> Self {
        Self {
            volume: "data".into(),
            free: SizeRange { min: Size::mib(1), max: Size::mib(8) },
            then: None,
        }
    }
}

word_enum! {
    /// How a full volume gets space back.
    pub enum SpaceRecovery {
        /// The target is stopped, space returns, and the target starts again.
        Restart = "restart",
        /// Space returns while the target keeps running.
        Free = "free",
        /// The target is stopped, the filesystem is made larger, and the target starts again.
        Grow = "grow",
    }
}

impl FaultConfig for DiskFull {
    fn volume(&self) -> Option<&str> {
        Some(&self.volume)
    }

    fn error_text(&self) -> Option<&'static str> {
        Some("No space left")
    }

    fn shows_in(&self, event: &Event, common: Common<'_>) -> bool {
        *event == Event::Mark(Mark::OutOfSpace { volume: common.volume_index(&self.volume) })
    }

    fn needs_data(&self) -> bool {
        true
    }

    fn grows_volume(&self) -> bool {
        self.then == Some(SpaceRecovery::Grow)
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
            let is_first = count == 0
                && matches!(notice, &Notice::OutOfSpace { volume, .. } if volume == ours);
            is_first
                .then(|| recorder.note(Event::Mark(Mark::OutOfSpace { volume: ours })))
                .is_some()
        });
        let refusals = session.count_notices(move |notice, _| {
            matches!(notice, &Notice::OutOfSpace { volume, is_refusal: true } if volume == ours)
        });
        let then = self.then.unwrap_or(SpaceRecovery::ALL[context.turn as usize % 2]);
        // A store may shut itself off when a small write fails, and go on after a large one has.
        // With mixed sizes, it would never get to show what it does once space returns.
        if then == SpaceRecovery::Free {
            context.scheduler.repeat_refused_sizes();
        }
        let free_bytes = rng.random_range(self.free.min.0..=self.free.max.0);
        session.fill(ours, free_bytes)?;
        // A list of commands cannot be made to go on either, and may write very little.
        let is_list = context.common.dumps_text;
        Ok(Box::new(FullVolume {
            volume: ours,
            then,
            squeeze_at: match context.length {
                Length::Ops(ops) if is_list => ops / 3,
                Length::Ops(ops) => ops,
                Length::UntilFault => UNAIDED_OPS,
                // A script cannot be made to go on.
                Length::SelfPaced => context.expected_ops / 3,
            },
            left_bytes: if is_list { 0 } else { rng.random_range(LEFT_BYTES) },
            lasts_ops: match then {
                SpaceRecovery::Free => rng.random_range(1..=4),
                SpaceRecovery::Restart | SpaceRecovery::Grow => rng.random_range(4..=8),
            },
            crash_while_full: rng.random(),
            ran_out,
            refusals,
            space: Space::Filling,
        }))
    }
}

struct FullVolume {
    volume: usize,
    then: SpaceRecovery,
    /// After how many operations space is next taken from outside, and how much is left then.
    squeeze_at: u64,
    left_bytes: u64,
    /// For how many operations the volume stays full.
    lasts_ops: u64,
    /// Whether the crash of a round comes while the volume is full, or after.
    crash_while_full: bool,
    /// 1 once the guest has reported that the volume is full.
    ran_out: Arc<AtomicU64>,
    /// How often the guest has reported that the volume refused space to a call.
    refusals: Arc<AtomicU64>,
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
        // A target may look at the free space, and then refuse work or wait without trying.
        let has_noticed = || context.history.has_refusals() || is_stalled(context);
        let is_met = self.refusals.fired() > 0 || self.ran_out.fired() > 0 && has_noticed();
        if self.space == Space::Filling && is_met {
            self.space = Space::Full { ops_before: context.scheduler.done() };
        }
    }

    fn squeeze_if_due(&mut self, context: &FaultContext<'_>) -> Result<()> {
        let FaultContext { session, scheduler, expected_ops, .. } = context;
        if self.space == Space::Filling && scheduler.done() >= self.squeeze_at {
            let (volume, free_bytes) = (self.volume, std::mem::take(&mut self.left_bytes));
            session.fill_further(volume, free_bytes)?;
            scheduler.set_filling(true);
            self.squeeze_at = scheduler.done() + (expected_ops / 8).clamp(1, SQUEEZE_EVERY_OPS);
        }
        Ok(())
    }
}

fn is_stalled(context: &FaultContext<'_>) -> bool {
    context.scheduler.stalled_for() > context.session.timeouts.op.0 / STALL_SHARE
}

impl Fault for FullVolume {
    fn fired(&self) -> u64 {
        u64::from(self.space != Space::Filling)
    }

    fn needs_more_work(&self) -> bool {
        !matches!(self.space, Space::Back { .. })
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
        self.squeeze_if_due(context)?;
        let Space::Full { ops_before } = self.space else { return Ok(false) };
        let FaultContext { history, scheduler, .. } = context;
        let lasts_ops = if history.has_refusals() { self.lasts_ops } else { UNNOTICED_OPS_MAX };
        let is_due = scheduler.done() >= ops_before + lasts_ops || is_stalled(context);
        match self.then {
            SpaceRecovery::Free if is_due => return self.heal(context).map(|()| true),
            SpaceRecovery::Restart | SpaceRecovery::Grow if is_due => scheduler.set_halted(true),
            _ => {}
        }
        Ok(false)
    }

    fn after_segment(&mut self, context: &FaultContext<'_>, lost_target: bool) -> AfterSegment {
        let deadline = context.session.deadline(NOTICE_TIMEOUT);
        while context.history.has_refusals() && self.ran_out.fired() == 0 && !deadline.has_passed()
        {
            std::thread::sleep(Duration::from_millis(10));
        }
        self.note_if_full(context);
        match self.space {
            Space::Filling => AfterSegment::Finish,
            Space::Full { .. } if self.then == SpaceRecovery::Free && !lost_target => {
                AfterSegment::Continue
            }
            Space::Back { .. } if !lost_target && self.doubt(context).is_none() => {
                AfterSegment::Finish
            }
            Space::Full { .. } | Space::Back { .. } => AfterSegment::Restart,
        }
    }

    fn heal(&mut self, context: &FaultContext<'_>) -> Result<()> {
        if let Space::Full { .. } = self.space {
            match self.then {
                SpaceRecovery::Grow => context.session.grow(self.volume)?,
                _ => context.session.unfill(self.volume)?,
            }
            context.scheduler.set_filling(false);
            self.space = Space::Back { acks_before: context.history.ack_count() };
        }
        Ok(())
    }

    fn doubt(&self, context: &FaultContext<'_>) -> Option<Reason> {
        let is_stuck = self.space == Space::Back { acks_before: context.history.ack_count() };
        is_stuck.then_some(Reason::NoAckAfterFault("space came back"))
    }
}
