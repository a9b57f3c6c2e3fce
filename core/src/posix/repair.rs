//! Trying a fix without running the workload again: add the supposed syncs to the recording, which
//! rules some states out, and check that the rest pass.

use std::collections::HashSet;
use std::sync::Arc;

use super::cause::{Experiment, Flaw, Question};
use super::durability::{AddedSyncs, FileId};
use super::plan::CallPlan;
use super::recording::CallRecording;
use crate::seed::Seed;
use crate::state::{CrashState, PlanRequest, ShrinkLimits};
use crate::timeline::{Event, Position};

/// A program that lacks more syncs than this gets no list of them all.
const SYNCS_MAX: usize = 3;

/// Syncs that would rule a violation out, and what the other states showed with them.
#[derive(Clone, Debug, PartialEq)]
pub struct Repair {
    pub syncs: Vec<MissingSync>,
    pub outcome: RepairOutcome,
}

/// A sync that would make one call durable before a later event. It stands for all that are alike.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MissingSync {
    pub of: Position,
    pub before: Position,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RepairOutcome {
    /// This many states passed, and none failed.
    Safe { states: usize, is_exhaustive: bool },
    /// Another state still fails, for this reason.
    NotEnough(Flaw),
    /// There was no machine, or no time, to check the states.
    Untested,
}

impl CallRecording {
    /// Adds the sync that the call at `unsynced` lacks in a shrunk state, and then any that other
    /// states turn out to need.
    pub fn repair(
        self: &Arc<Self>,
        (mut unsynced, mut state): (Position, CrashState),
        request: PlanRequest<'_>,
        experiment: Experiment<'_>,
    ) -> Repair {
        let (mut syncs, mut added) = (Vec::new(), AddedSyncs::new());
        let outcome = loop {
            let before = self.trigger(&state).filter(|&at| at > unsynced);
            let sync =
                MissingSync { of: unsynced, before: before.unwrap_or(Position(state.cut.0 - 1)) };
            syncs.push(sync);
            added.extend(self.wherever_alike(sync));
            added.sort_unstable();
            let mended = Arc::new(self.supposing(self.rules.clone(), added.clone()));
            let failing = match mended.first_failing(request, experiment) {
                Ok(failing) => failing,
                Err(outcome) => break outcome,
            };
            let limits = ShrinkLimits { may_move_cut: true, treatments: request.allowed };
            let mut is_spent = false;
            state = mended.shrink(limits, failing, &mut |state| {
                let fails = experiment(&mended, state, Question::AnyViolation);
                is_spent |= fails.is_none();
                fails
            });
            match mended.flaws(&state, false, &mut |_, _, _| None)[0] {
                _ if is_spent => break RepairOutcome::NotEnough(Flaw::Unknown),
                Flaw::Unsynced(next) if syncs.len() < SYNCS_MAX => unsynced = next,
                other => break RepairOutcome::NotEnough(other),
            }
        };
        Repair { syncs, outcome }
    }

    fn first_failing(
        self: &Arc<Self>,
        request: PlanRequest<'_>,
        experiment: Experiment<'_>,
    ) -> Result<CrashState, RepairOutcome> {
        let (mut plan, mut states) = (CallPlan::new(self, request, &mut Seed(0).rng("repair")), 0);
        for state in plan.by_ref() {
            match experiment(self, &state, Question::AnyViolation) {
                Some(true) => return Ok(state),
                Some(false) => states += 1,
                None => return Err(RepairOutcome::Untested),
            }
        }
        Err(RepairOutcome::Safe { states, is_exhaustive: plan.is_exhaustive() })
    }

    /// What must be synced to make a call durable: its file, or the folder of its name.
    pub(super) fn to_sync_for(&self, at: Position) -> FileId {
        let call = self.call(at);
        (call.volume, call.action.entries().next_back().map_or(call.inode, |entry| entry.folder))
    }

    /// The same sync for every call like its own, each before the next event like its own.
    fn wherever_alike(&self, MissingSync { of, before }: MissingSync) -> AddedSyncs {
        let likeness = |event: &Event| event.as_call().map(|call| self.likeness(call));
        let (unsynced, trigger) =
            (likeness(&self.entries()[of.0].event), likeness(&self.entries()[before.0].event));
        let (mut added, mut waiting) = (vec![(before, self.to_sync_for(of))], HashSet::new());
        for (at, event) in self.events() {
            let like = likeness(event);
            if like == trigger && matches!(event, Event::Call(_) | Event::Ack { .. }) {
                added.extend(waiting.drain().map(|file| (at, file)));
            }
            if like == unsynced {
                waiting.insert(self.to_sync_for(at));
            }
        }
        added
    }
}
