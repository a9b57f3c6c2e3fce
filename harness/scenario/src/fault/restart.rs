//! `restart`: the target is killed in the middle of its work and started again, with no sync.
//!
//! Its recovery then reads data that is only in the page cache. One that takes such data to be on
//! the disk loses it in a later power cut.

use std::collections::VecDeque;

use anyhow::Result;
use crashfarm_config::settings::Common;
use crashfarm_config::yaml::{Cursor, Error};
use crashfarm_core::{Event, Mark, Reason};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{AfterSegment, Fault, FaultConfig, FaultContext, FaultStage};

const TIMES_MAX: u32 = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Restart {
    /// How often the target is killed in each recording, 16 times at most.
    pub times: u32,
}

impl Default for Restart {
    fn default() -> Self {
        Self { times: 1 }
    }
}

impl FaultConfig for Restart {
    fn volume(&self) -> Option<&str> {
        None
    }

    fn error_text(&self) -> Option<&'static str> {
        None
    }

    fn is_harmful(&self) -> bool {
        true
    }

    fn shows_in(&self, event: &Event, _: Common<'_>) -> bool {
        *event == Event::Mark(Mark::Killed)
    }

    fn kills_target(&self) -> bool {
        true
    }

    fn checks_midway(&self) -> bool {
        true
    }

    fn why_only_once(&self) -> Option<String> {
        Some("is given twice; use `times` to kill the target more than once".to_owned())
    }

    fn validate(&self, _: Common<'_>, at: &Cursor) -> Result<(), Error> {
        at.at("times").ensure_within(self.times, 1, TIMES_MAX)
    }

    fn start(&self, context: &FaultContext<'_>, mut rng: ChaCha8Rng) -> Result<Box<dyn Fault>> {
        // The kills cut the workload into parts, and the last part is never the shortest.
        let part = (context.expected_ops / u64::from(self.times + 1)).max(1);
        let gaps = (0..self.times).map(|_| rng.random_range(part.div_ceil(2)..=part)).collect();
        Ok(Box::new(Kills { gaps, started_at: 0, acks_at_start: 0, fired: 0, is_down: false }))
    }
}

struct Kills {
    /// For each kill to come, how many operations the target does first.
    gaps: VecDeque<u64>,
    /// How many operations were done, and how many acknowledged, when the target last started.
    started_at: u64,
    acks_at_start: u64,
    fired: u64,
    is_down: bool,
}

impl Kills {
    fn kill(&mut self, context: &FaultContext<'_>) -> Result<()> {
        context.history.set_target_killed(true);
        // The kill comes first, so that no client gets to end its program in good order.
        context.session.kill_all()?;
        context.scheduler.set_halted(true);
        context.session.recorder().note(Event::Mark(Mark::Killed));
        self.gaps.pop_front();
        (self.fired, self.is_down) = (self.fired + 1, true);
        Ok(())
    }
}

impl Fault for Kills {
    fn fired(&self) -> u64 {
        self.fired
    }

    fn stage(&self) -> FaultStage {
        if self.is_down || !self.gaps.is_empty() { FaultStage::Pending } else { FaultStage::Over }
    }

    fn needs_more_work(&self) -> bool {
        !self.gaps.is_empty()
    }

    fn tick(&mut self, context: &FaultContext<'_>) -> Result<bool> {
        let is_due = |gap: &u64| context.scheduler.done() >= self.started_at + gap;
        if !self.is_down && self.gaps.front().is_some_and(is_due) {
            self.kill(context)?;
        }
        Ok(false)
    }

    fn after_segment(&mut self, _: &FaultContext<'_>, _: bool) -> AfterSegment {
        if self.is_down { AfterSegment::Recover } else { AfterSegment::Finish }
    }

    fn heal(&mut self, context: &FaultContext<'_>) -> Result<()> {
        context.history.set_target_killed(false);
        (self.started_at, self.acks_at_start) =
            (context.scheduler.done(), context.history.ack_count());
        self.is_down = false;
        Ok(())
    }

    fn doubt(&self, context: &FaultContext<'_>) -> Option<Reason> {
        let is_stuck = self.fired > 0 && self.acks_at_start == context.history.ack_count();
        is_stuck.then_some(Reason::NoAckAfterFault("it was killed and started again"))
    }
}
