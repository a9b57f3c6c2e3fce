//! The cause of a violation, read from a state that has been shrunk: it is what is left.

use std::sync::Arc;

use super::durability::VolumeRules;
use super::recording::CallRecording;
use crate::call::Action;
use crate::cause::{CauseKind, Needs};
use crate::state::{CrashState, Loss, LostCalls};
use crate::timeline::{Event, Position};
use crate::words::IoKind;

/// What an experiment asks about a state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Question {
    SameViolation,
    /// The same, if no operation had been answered after this cut.
    SameViolationWithAcksBefore(Position),
    AnyViolation,
}

/// Checks a state of a recording. `None` means that there is no time for more.
pub type Experiment<'a> =
    &'a mut dyn FnMut(&Arc<CallRecording>, &CrashState, Question) -> Option<bool>;

/// What is wrong with the calls, each with the position of the call to blame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    /// This call was not durable when something that depends on it was.
    Unsynced(Position),
    /// The files are in no good state after this call.
    BadMoment(Position),
    /// Recovery cannot handle a part of this write.
    Torn(Position),
    /// This call, which came after the ack, is the first that makes the ack true.
    Late(Position),
    /// This call failed, and the program went on.
    Unheeded(Position),
    Unknown,
}

impl Flaw {
    pub fn culprit(self) -> Option<Position> {
        match self {
            Flaw::Unsynced(at)
            | Flaw::BadMoment(at)
            | Flaw::Torn(at)
            | Flaw::Late(at)
            | Flaw::Unheeded(at) => Some(at),
            Flaw::Unknown => None,
        }
    }
}

impl CallRecording {
    pub fn kind_of(&self, flaw: Flaw) -> CauseKind {
        match flaw {
            Flaw::Unsynced(at) | Flaw::Late(at) if self.call(at).action.changes_name() => {
                CauseKind::NameNotSynced
            }
            Flaw::Unsynced(_) | Flaw::Late(_) => CauseKind::NotSynced,
            Flaw::BadMoment(_) | Flaw::Torn(_) => CauseKind::NotAtomic,
            Flaw::Unheeded(_) => CauseKind::ErrorIgnored,
            Flaw::Unknown => CauseKind::Unknown,
        }
    }

    /// The flaws that a shrunk state shows, earliest first. Mending any one would rule it out.
    /// `is_due_to_fault` says that the violation has not shown without a fault.
    pub fn flaws(
        self: &Arc<Self>,
        state: &CrashState,
        is_due_to_fault: bool,
        experiment: Experiment<'_>,
    ) -> Vec<Flaw> {
        let roots: Vec<_> = self.root_losses(state).into_iter().collect();
        let abandoned = roots.iter().find_map(|(at, _)| self.failed_sync_of(*at, state.cut));
        let failure =
            self.failure_before(state.cut).filter(|_| is_due_to_fault && roots.is_empty());
        if let Some(failure) = abandoned.or(failure) {
            return vec![Flaw::Unheeded(failure)];
        }
        match (&roots[..], self.trigger(state)) {
            ([], Some(at)) if self.change(at).is_some() => vec![Flaw::BadMoment(at)],
            ([], Some(_)) => {
                vec![self.first_cure(state.cut, experiment).map_or(Flaw::Unknown, Flaw::Late)]
            }
            ([], None) => vec![Flaw::Unknown],
            ([(at, Loss::Blocks(_))], trigger) if trigger == Some(*at) => vec![Flaw::Torn(*at)],
            _ => roots.iter().map(|(at, _)| Flaw::Unsynced(*at)).collect(),
        }
    }

    pub fn needs(
        self: &Arc<Self>,
        state: &CrashState,
        is_due_to_fault: bool,
        experiment: Experiment<'_>,
    ) -> Needs {
        if is_due_to_fault && self.failures(state.cut).next().is_some() {
            return Needs::Fault;
        }
        if state.lost_calls.is_empty() {
            return if self.is_exactly_a_kill(state) { Needs::Kill } else { Needs::PowerCut };
        }
        let lenient = self.rules.iter().map(|&it| VolumeRules { fsync_saves_name: true, ..it });
        let lenient = self.supposing(lenient.collect(), self.added_syncs.clone());
        let harshest = lenient.risks(state.cut).losing_all(|_| true);
        let shows_on_linux = lenient.check(state).is_ok()
            || experiment(self, &harshest, Question::SameViolation) == Some(true);
        if shows_on_linux { Needs::PowerCut } else { Needs::StrictPosix }
    }

    /// The last change or ack before a state's cut. In a shrunk state, it completes the violation.
    pub(super) fn trigger(&self, state: &CrashState) -> Option<Position> {
        let is_ack = |at: Position| matches!(self.entries()[at.0].event, Event::Ack { .. });
        let mut before = (self.first_cut().0..state.cut.0).map(Position);
        before.rfind(|&at| is_ack(at) || self.change(at).is_some())
    }

    /// A kill keeps the stores to a mapping, which are on the timeline only as of each ack.
    fn is_exactly_a_kill(&self, state: &CrashState) -> bool {
        let is_at_ack = self.trigger(state).is_some_and(|at| self.change(at).is_none());
        is_at_ack
            || !self
                .calls()
                .any(|(_, call)| matches!(call.action, Action::Write { mapped: true, .. }))
    }

    /// The sync that gave up on a write, if one did before the cut.
    fn failed_sync_of(&self, write: Position, cut: Position) -> Option<Position> {
        let written = self.call(write);
        let mut failures =
            self.failures(cut).filter(|&at| at > write && written.action.changes_data());
        failures.find(|&at| {
            let call = self.call(at);
            (call.volume, call.inode, &call.action)
                == (written.volume, written.inode, &Action::Fail { kind: IoKind::Flush })
        })
    }

    /// The first failure of the file that was last changed, or else the last failure of any.
    fn failure_before(&self, cut: Position) -> Option<Position> {
        let file = |at| (self.call(at).volume, self.call(at).inode);
        let last_change = self.changes.iter().rfind(|change| change.at < cut).map(|it| file(it.at));
        let of_that_file = self.failures(cut).find(|&at| Some(file(at)) == last_change);
        of_that_file.or_else(|| self.failures(cut).last())
    }

    fn failures(&self, cut: Position) -> impl Iterator<Item = Position> {
        let calls = self.calls().take_while(move |(at, _)| *at < cut);
        calls.filter(|(_, call)| matches!(call.action, Action::Fail { .. })).map(|(at, _)| at)
    }

    /// The change after an ack with which a kill no longer loses what was acknowledged.
    fn first_cure(self: &Arc<Self>, ack: Position, experiment: Experiment<'_>) -> Option<Position> {
        let later =
            self.changes.iter().map(|it| it.at).filter(|&at| ack <= at && at < self.last_cut());
        let later: Vec<Position> = later.collect();
        let (mut candidates, mut cure) = (&later[..], None);
        while !candidates.is_empty() {
            let middle = candidates.len() / 2;
            let state = CrashState::of_calls(candidates[middle].next(), LostCalls::new());
            if experiment(self, &state, Question::SameViolationWithAcksBefore(ack))? {
                candidates = &candidates[middle + 1..];
            } else {
                (cure, candidates) = (Some(candidates[middle]), &candidates[..middle]);
            }
        }
        cure
    }
}
