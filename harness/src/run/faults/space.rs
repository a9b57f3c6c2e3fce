//! `disk_full`: a volume runs out, stays so for a few operations, and gets its space back.

use std::time::Duration;

use anyhow::Result;
use crashfarm_agent::protocol::Request;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::{Faults, Next, OPS_AFTER_FAULTS};
use crate::scenario::{DiskFull, Relief};
use crate::vm::Session;
use crate::workload::Length;

/// A volume can be full well before the target needs a new block, or admits that it got none. So
/// space returns only after a refusal, or after this many operations without one.
const UNNOTICED_OPS_MAX: u64 = 20;
/// A target that only waits for space gets it after this part of the timeout of an operation.
const STALL_SHARE: u32 = 3;
/// The guest's notice of a full disk may come a moment after the target's reaction.
const NOTICE_PATIENCE: Duration = Duration::from_secs(2);
/// A script that writes until something stops it is stopped this long after the shortage.
const SCRIPT_OPS_AFTER: u64 = 200;
const SPELLS_MAX: u32 = 4;

pub struct Shortage {
    pub volume: usize,
    then: Relief,
    /// For how many operations the volume stays full.
    lasts_ops: u64,
    /// In a round: whether the crash comes while the volume is full, or after.
    crash_while_full: bool,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Filling,
    /// With the number of operations done before.
    Full {
        done: u64,
    },
    /// With the number of acks before.
    Over {
        acks: u64,
    },
}

impl Shortage {
    pub fn begin(
        session: &Session,
        volume: usize,
        config: &DiskFull,
        mut rng: ChaCha8Rng,
    ) -> Result<Shortage> {
        let free_bytes = rng.random_range(config.free.min.0..=config.free.max.0);
        session.call("filling a volume", Request::Fill { volume, free_bytes })?;
        let lasts_ops = match config.then {
            Relief::Free => rng.random_range(1..=4),
            Relief::Grow => rng.random_range(4..=8),
        };
        Ok(Shortage {
            volume,
            then: config.then,
            lasts_ops,
            crash_while_full: rng.random(),
            stage: Stage::Filling,
        })
    }

    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Over { .. })
    }

    pub fn allows_crash(&self) -> bool {
        self.is_over() || self.is_full() && self.crash_while_full
    }

    fn is_full(&self) -> bool {
        matches!(self.stage, Stage::Full { .. })
    }
}

impl Faults<'_> {
    pub(super) fn tick_shortages(&mut self) -> Result<()> {
        self.note_full_volumes();
        for index in 0..self.shortages.len() {
            let shortage = &self.shortages[index];
            let lasts_ops =
                if self.ledger.has_refusals() { shortage.lasts_ops } else { UNNOTICED_OPS_MAX };
            if let Stage::Full { done } = shortage.stage
                && (self.pace.done() >= done + lasts_ops
                    || self.pace.stalled_for() > self.session.timeouts.op.0 / STALL_SHARE)
            {
                match shortage.then {
                    Relief::Free => self.relieve(index)?,
                    Relief::Grow => self.pace.set_halted(true),
                }
            }
        }
        Ok(())
    }

    /// `will_crash` says that a round's crash is due, so that nothing else is.
    pub fn after_spell(&mut self, spell: u32, will_crash: bool) -> Result<Next> {
        let deadline = self.session.deadline(NOTICE_PATIENCE);
        let was_refused = self.ledger.has_refusals();
        while was_refused
            && !self.shortages.is_empty()
            && !self.has_hurt()
            && !deadline.has_passed()
        {
            std::thread::sleep(Duration::from_millis(10));
        }
        self.note_full_volumes();
        let has_stopped = self.ledger.take_lost_client();
        self.has_stopped_target |= has_stopped;

        // After a failed write, the page cache and the disk differ: only a crash is a fair restart.
        if will_crash || self.has_failed_io() || !self.has_hurt() || spell + 1 >= SPELLS_MAX {
            return Ok(Next::Finish);
        }
        let full = || self.shortages.iter().filter(|shortage| shortage.is_full());
        Ok(if has_stopped || full().any(|shortage| shortage.then == Relief::Grow) {
            Next::Restart
        } else if full().next().is_some() {
            Next::GoOn
        } else if self.still_refuses().is_some() {
            Next::Restart
        } else {
            Next::Finish
        })
    }

    /// Ends every shortage that has begun to hurt, and allows the clients more work.
    pub fn give_space_back(&mut self) -> Result<()> {
        for index in 0..self.shortages.len() {
            if self.shortages[index].is_full() {
                self.relieve(index)?;
            }
        }
        self.allow_more_work();
        Ok(())
    }

    /// A reason for doubt, if space has come back and nothing was acknowledged since.
    pub fn still_refuses(&self) -> Option<String> {
        let acks = self.ledger.ack_count();
        let is_stuck = self.shortages.iter().any(|shortage| shortage.stage == Stage::Over { acks });
        (is_stuck && !self.has_failed_io())
            .then(|| "the target acknowledged nothing after space came back".to_owned())
    }

    fn note_full_volumes(&mut self) {
        for index in 0..self.shortages.len() {
            if self.shortages[index].stage == Stage::Filling && self.ran_out(&self.shortages[index])
            {
                self.shortages[index].stage = Stage::Full { done: self.pace.done() };
            }
        }
    }

    fn relieve(&mut self, index: usize) -> Result<()> {
        let volume = self.shortages[index].volume;
        self.session.call("giving space back", Request::Unfill { volume })?;
        self.shortages[index].stage = Stage::Over { acks: self.ledger.ack_count() };
        self.allow_more_work();
        Ok(())
    }

    fn allow_more_work(&self) {
        self.pace.set_remaining(match self.rig.workload.length() {
            Length::OwnChoice if self.shortages.iter().all(Shortage::is_over) => SCRIPT_OPS_AFTER,
            _ => self.pace.remaining().max(OPS_AFTER_FAULTS),
        });
    }
}
