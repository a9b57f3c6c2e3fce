//! The flaw that a shrunk state shows: it is what is left.

use std::sync::Arc;

use super::durability::VolumeRules;
use super::recording::CallRecording;
use crate::call::Action;
use crate::cause::{CauseKind, Needs};
use crate::minimise::leading_run;
use crate::state::{CrashState, Loss, LostCalls};
use crate::timeline::{Event, Position};

/// Says whether a state of a recording fails. With a position, it is judged as if no operation had
/// been answered after that. `None` means that no more states can be checked.
pub type Experiment<'a> =
    &'a mut dyn FnMut(&Arc<CallRecording>, &CrashState, Option<Position>) -> Option<bool>;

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
    /// Recovery cannot handle what this failed sync leaves, whatever the program does next.
    FailedSync(Position),
    Unknown,
}

impl Flaw {
    pub fn culprit(self) -> Option<Position> {
        match self {
            Flaw::Unsynced(at)
            | Flaw::BadMoment(at)
            | Flaw::Torn(at)
            | Flaw::Late(at)
            | Flaw::Unheeded(at)
            | Flaw::FailedSync(at) => Some(at),
            Flaw::Unknown => None,
        }
    }
}

impl CallRecording {
    pub(crate) fn kind_of(&self, flaw: Flaw) -> CauseKind {
        match flaw {
            Flaw::Unsynced(at) if self.call(at).action.changes_name() => CauseKind::NameNotSynced,
            Flaw::Unsynced(_) => CauseKind::NotSynced,
            Flaw::Late(_) => CauseKind::AckedEarly,
            Flaw::BadMoment(_) | Flaw::Torn(_) | Flaw::FailedSync(_) => CauseKind::NotAtomic,
            Flaw::Unheeded(_) => CauseKind::ErrorIgnored,
            Flaw::Unknown => CauseKind::Unknown,
        }
    }

    /// The flaws that a shrunk state shows, earliest first. Mending any one would rule it out.
    /// `is_fault_blamed` says that the run's violations have not shown without its faults.
    pub(crate) fn flaws(
        self: &Arc<Self>,
        state: &CrashState,
        is_fault_blamed: bool,
        experiment: Experiment<'_>,
    ) -> Option<Vec<Flaw>> {
        let roots: Vec<_> = self.root_losses(state).into_iter().collect();
        if let Some(failure) = roots.iter().find_map(|(at, _)| self.failed_sync_of(*at, state.cut))
        {
            let is_recovery_to_blame = self.fails_if_heeded(failure, state, experiment)?;
            let flaw = if is_recovery_to_blame { Flaw::FailedSync } else { Flaw::Unheeded };
            return Some(vec![flaw(failure)]);
        }
        let trigger = self.trigger(state);
        let flaw = match (&roots[..], trigger) {
            ([], Some(at)) if self.is_cut_off(at) => Flaw::BadMoment(at),
            ([], _) if self.depends_on_failure(state, is_fault_blamed) => {
                self.unheeded_failure(state, experiment)?.map_or(Flaw::Unknown, Flaw::Unheeded)
            }
            // No earlier cut could be tried, so nothing shows that this call matters.
            ([], Some(at)) if at < self.first_cut() => Flaw::Unknown,
            ([], Some(at)) if self.change(at).is_some() => Flaw::BadMoment(at),
            ([], Some(at)) if matches!(self.entries()[at.0].event, Event::Ack { .. }) => {
                self.first_cure(state.cut, experiment)?.map_or(Flaw::Unknown, Flaw::Late)
            }
            ([], _) => Flaw::Unknown,
            ([(at, Loss::Blocks(_))], _) if trigger == Some(*at) => Flaw::Torn(*at),
            _ => return Some(roots.iter().map(|(at, _)| Flaw::Unsynced(*at)).collect()),
        };
        Some(vec![flaw])
    }

    pub(crate) fn needs(
        self: &Arc<Self>,
        (state, flaw): (&CrashState, Flaw),
        is_fault_blamed: bool,
        experiment: Experiment<'_>,
    ) -> Option<Needs> {
        let needs_fault = match flaw {
            Flaw::Unheeded(_) | Flaw::FailedSync(_) => true,
            Flaw::BadMoment(at) => {
                self.is_cut_off(at) && matches!(self.call(at).action, Action::Write { .. })
            }
            _ => is_fault_blamed && self.depends_on_failure(state, true),
        };
        if needs_fault {
            return Some(Needs::Fault);
        }
        if state.lost_calls().is_empty() {
            return Some(if self.is_exactly_a_kill(state) { Needs::Kill } else { Needs::PowerCut });
        }
        let lenient = self.rules.iter().map(|&it| VolumeRules { fsync_saves_name: true, ..it });
        let lenient = self.supposing(lenient.collect(), self.added_syncs.clone());
        let shows_on_linux = lenient.check(state).is_ok()
            || experiment(self, &lenient.losing_alike(state, state.cut), None)?;
        Some(if shows_on_linux { Needs::PowerCut } else { Needs::StrictPosix })
    }

    /// The state at `cut` that loses every call which is like one that `state` loses.
    pub(super) fn losing_alike(&self, state: &CrashState, cut: Position) -> CrashState {
        let lost: Vec<_> =
            state.lost_calls().keys().map(|&at| self.likeness(self.call(at))).collect();
        self.risks(cut).losing_all(|risk| lost.contains(&self.likeness(risk.call)))
    }

    /// The last change or answer before a state's cut. In a shrunk state, it completes the violation.
    pub(crate) fn trigger(&self, state: &CrashState) -> Option<Position> {
        let is_answer = |at: Position| {
            matches!(self.entries()[at.0].event, Event::Ack { .. } | Event::Nack { .. })
        };
        (0..state.cut.0).map(Position).rfind(|&at| is_answer(at) || self.change(at).is_some())
    }

    /// A kill keeps the stores to a mapping, which are on the timeline only as of each ack.
    fn is_exactly_a_kill(&self, state: &CrashState) -> bool {
        let is_at_ack = self.trigger(state).is_some_and(|at| self.change(at).is_none());
        is_at_ack
            || !self
                .calls()
                .any(|(_, call)| matches!(call.action, Action::Write { mapped: true, .. }))
    }

    /// The change after an ack with which a kill no longer loses what was acknowledged, if any.
    fn first_cure(
        self: &Arc<Self>,
        ack: Position,
        experiment: Experiment<'_>,
    ) -> Option<Option<Position>> {
        let later =
            self.changes.iter().map(|it| it.at).filter(|&at| ack <= at && at < self.last_cut());
        let later: Vec<Position> = later.collect();
        let still_fails = |at: Position| {
            experiment(self, &CrashState::of_calls(at.next(), LostCalls::new()), Some(ack))
        };
        Some(later.get(leading_run(&later, 1, still_fails)?).copied())
    }
}
