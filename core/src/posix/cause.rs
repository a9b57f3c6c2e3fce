//! The flaw that a shrunk state shows: it is what is left.

use std::sync::Arc;

use super::durability::VolumeRules;
use super::failures::{self, Experiment};
use super::gap::Gap;
use super::groups::{losing_alike, trigger};
use super::mistimed::is_acked_early;
use super::recording::CallRecording;
use crate::call::Action;
use crate::cause::{CauseKind, Needs};
use crate::minimise::leading_run;
use crate::state::{CrashState, Loss, LostCalls};
use crate::timeline::Position;

/// What is wrong with the calls, each with the position of the call to blame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    /// This call was not durable when something that depends on it was.
    Unsynced(Position),
    /// The files are in no good state after this call.
    BadMoment(Position, Gap),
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
            | Flaw::BadMoment(at, _)
            | Flaw::Torn(at)
            | Flaw::Late(at)
            | Flaw::Unheeded(at)
            | Flaw::FailedSync(at) => Some(at),
            Flaw::Unknown => None,
        }
    }
}

pub(crate) fn kind_of(recording: &CallRecording, state: &CrashState, flaw: Flaw) -> CauseKind {
    match flaw {
        Flaw::Unsynced(at) if is_acked_early(recording, state, at) => CauseKind::AckedEarly,
        Flaw::Unsynced(at) if recording.call(at).action.changes_name() => CauseKind::NameNotSynced,
        Flaw::Unsynced(_) => CauseKind::NotSynced,
        Flaw::Late(_) => CauseKind::AckedEarly,
        Flaw::BadMoment(..) | Flaw::Torn(_) | Flaw::FailedSync(_) => CauseKind::NotAtomic,
        Flaw::Unheeded(_) => CauseKind::ErrorIgnored,
        Flaw::Unknown => CauseKind::Unknown,
    }
}

/// The flaws that a shrunk state shows, earliest first. Mending any one would rule it out.
/// `is_fault_blamed` says that the run's violations have not shown without its faults.
pub(crate) fn flaws(
    recording: &Arc<CallRecording>,
    state: &CrashState,
    is_fault_blamed: bool,
    experiment: Experiment<'_>,
) -> Option<Vec<Flaw>> {
    let roots: Vec<_> = recording.root_losses(state).into_iter().collect();
    if let Some(failure) =
        roots.iter().find_map(|(at, _)| failures::failed_sync_of(recording, *at, state.cut))
    {
        let is_recovery_to_blame =
            failures::fails_if_heeded(recording, failure, state, experiment)?;
        let flaw = if is_recovery_to_blame { Flaw::FailedSync } else { Flaw::Unheeded };
        return Some(vec![flaw(failure)]);
    }
    if failures::depends_on_failure(recording, state, is_fault_blamed)
        && let Some(failure) = failures::hidden_failure(recording, state, experiment)?
    {
        return Some(vec![Flaw::Unheeded(failure)]);
    }
    let trigger = trigger(recording, state);
    let flaw = match (&roots[..], trigger) {
        ([], Some(at)) if failures::is_cut_off(recording, at) => Flaw::BadMoment(at, Gap::Unclear),
        ([], _) if failures::depends_on_failure(recording, state, is_fault_blamed) => {
            failures::unheeded_failure(recording, state, experiment)?
                .map_or(Flaw::Unknown, Flaw::Unheeded)
        }
        // No earlier cut could be tried, so nothing shows that this call matters.
        ([], Some(at)) if at < recording.first_cut() => Flaw::Unknown,
        ([], Some(at)) if recording.change(at).is_some() => Flaw::BadMoment(at, Gap::Unclear),
        ([], Some(at)) if recording.is_ack(at) => {
            first_cure(recording, state.cut, experiment)?.map_or(Flaw::Unknown, Flaw::Late)
        }
        ([], _) => Flaw::Unknown,
        ([(at, Loss::Part { .. })], _) if trigger == Some(*at) => Flaw::Torn(*at),
        _ => return Some(roots.iter().map(|(at, _)| Flaw::Unsynced(*at)).collect()),
    };
    Some(vec![flaw])
}

pub(crate) fn needs(
    recording: &Arc<CallRecording>,
    (state, flaw): (&CrashState, Flaw),
    is_fault_blamed: bool,
    experiment: Experiment<'_>,
) -> Option<Needs> {
    let needs_fault = match flaw {
        Flaw::Unheeded(_) | Flaw::FailedSync(_) => true,
        Flaw::BadMoment(at, _) => {
            failures::is_cut_off(recording, at)
                && matches!(recording.call(at).action, Action::Write { .. })
        }
        _ => is_fault_blamed && failures::depends_on_failure(recording, state, true),
    };
    if needs_fault {
        return Some(Needs::Fault);
    }
    if state.lost_calls().is_empty() {
        return Some(if recording.parts_stores(state.cut) { Needs::PowerCut } else { Needs::Kill });
    }
    let lenient = recording.rules.iter().map(|&it| VolumeRules { fsync_saves_name: true, ..it });
    let lenient = recording.supposing(lenient.collect(), recording.added_syncs.clone());
    let shows_on_linux = lenient.check(state).is_ok()
        || experiment(recording, &losing_alike(&lenient, state, state.cut), None)?;
    Some(if shows_on_linux { Needs::PowerCut } else { Needs::StrictPosix })
}

/// The change after an ack with which a kill no longer loses what was acknowledged, if any.
fn first_cure(
    recording: &Arc<CallRecording>,
    ack: Position,
    experiment: Experiment<'_>,
) -> Option<Option<Position>> {
    let later = recording
        .changes
        .iter()
        .map(|it| it.at)
        .filter(|&at| ack <= at && at < recording.last_cut());
    let later: Vec<Position> = later.collect();
    let still_fails = |at: Position| {
        experiment(recording, &CrashState::of_calls(at.next(), LostCalls::new()), Some(ack))
    };
    Some(later.get(leading_run(&later, 1, still_fails)?).copied())
}
