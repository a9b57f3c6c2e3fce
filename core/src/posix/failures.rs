//! The calls that a fault refused, and whether a violation is their doing or only comes later.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::groups;
use super::groups::Moment;
use super::recording::CallRecording;
use crate::call::FailedCall;
use crate::call::{Action, Call, SyncScope};
use crate::state::{CrashState, LostCalls};
use crate::text::pattern;
use crate::timeline::Position;

/// Says whether a state of a recording fails. With a position, it is judged as if no operation had
/// been answered after that. `None` means that no more states can be checked.
pub type Experiment<'a> =
    &'a mut dyn FnMut(&Arc<CallRecording>, &CrashState, Option<Position>) -> Option<bool>;

/// A violation is looked for at this many like moments from before the first failure.
const EARLIER_MOMENTS: usize = 3;
/// An ack at which like calls were at risk is looked for among this many.
const CONTROL_ACKS_MAX: usize = 100;

pub(super) fn failures(recording: &CallRecording, cut: Position) -> impl Iterator<Item = Position> {
    let calls = recording.calls().take_while(move |(at, _)| *at < cut);
    calls.filter(|(_, call)| matches!(call.action, Action::Fail { .. })).map(|(at, _)| at)
}

/// The last cut that the first failure has not touched, if that came before `cut`.
pub(crate) fn last_sound_cut(recording: &CallRecording, cut: Position) -> Option<Position> {
    let failure = failures(recording, cut).next()?;
    let previous = recording.changes.iter().map(|change| change.at).rfind(|&at| at < failure);
    Some(previous.filter(|&at| is_cut_off(recording, at)).unwrap_or(failure))
}

/// Whether the very next call is a refused write of the same file, as after a short write.
pub(super) fn is_cut_off(recording: &CallRecording, at: Position) -> bool {
    let mut calls = recording.entries()[at.0..].iter().filter_map(|entry| entry.event.as_call());
    matches!((recording.change(at), calls.next(), calls.next()), (Some(_), Some(call), Some(next))
            if call.is_of_same_file(next)
                && next.action == Action::Fail { kind: FailedCall::Write })
}

/// States like this one from before the first failure, the latest first.
pub(crate) fn alike_before_failure(
    recording: &CallRecording,
    state: &CrashState,
) -> Vec<CrashState> {
    let Some((end, trigger)) =
        last_sound_cut(recording, state.cut).zip(groups::trigger(recording, state))
    else {
        return Vec::new();
    };
    let moment = |at: Position| groups::moment(recording, &recording.entries()[at.0].event);
    let wanted = moment(trigger).unwrap_or(Moment::Promise);
    let earlier = (recording.first_cut().0..end.0).rev().map(Position);
    let alike = earlier.filter(|&at| moment(at).as_ref() == Some(&wanted));
    alike
        .take(EARLIER_MOMENTS)
        .map(|at| groups::losing_alike(recording, state, at.next()))
        .collect()
}

/// Whether a shrunk state fails because of a failed call, given that no like state from before
/// that fails. Unless the run has blamed its faults, the two must be closely related.
pub(super) fn depends_on_failure(
    recording: &CallRecording,
    state: &CrashState,
    is_fault_blamed: bool,
) -> bool {
    let Some((last, trigger)) =
        failures(recording, state.cut).last().zip(groups::trigger(recording, state))
    else {
        return false;
    };
    let is_same_operation = !recording.has_ack_between(last, trigger);
    let has_control = || !alike_before_failure(recording, state).is_empty();
    is_fault_blamed
        || (is_same_operation || failure_of_trigger(recording, state).is_some()) && has_control()
}

/// The ignored failure in another file that the lost calls of a shrunk state would only have hidden,
/// as a page can hold what a log has missed. At an ack before any failure, losing like calls must do
/// no harm, and that must be thanks to the writes of such a file.
pub(super) fn hidden_failure(
    recording: &Arc<CallRecording>,
    state: &CrashState,
    experiment: Experiment<'_>,
) -> Option<Option<Position>> {
    let has_loss =
        |call: &Call| state.lost_calls().keys().any(|&at| recording.call(at).is_of_same_file(call));
    let ignored = failures(recording, state.cut)
        .filter(|&at| !has_loss(recording.call(at)) && is_synced_next(recording, at));
    let is_at_ack = groups::trigger(recording, state).is_some_and(|at| recording.is_ack(at));
    let end = last_sound_cut(recording, state.cut).filter(|_| is_at_ack);
    let control = groups::cuts_after_acks(recording)
        .into_iter()
        .rev()
        .filter(|&cut| Some(cut) <= end)
        .take(CONTROL_ACKS_MAX)
        .map(|cut| groups::losing_alike(recording, state, cut))
        .find(|it| !it.lost_calls().is_empty());
    let (Some(control), suspects) = (control, first_of_each_kind(recording, ignored)) else {
        return Some(None);
    };
    for (kind, failure) in suspects {
        let without = Arc::new(
            recording.without(|_, call| is_write_to(recording, &kind, call) && !has_loss(call)),
        );
        if experiment(&without, &without.losing(control.cut, control.lost_calls()), None)? {
            return Some((!experiment(recording, &control, None)?).then_some(failure));
        }
    }
    Some(None)
}

/// Whether the program syncs a file after a failure, with no new try or repair between the two.
fn is_synced_next(recording: &CallRecording, failure: Position) -> bool {
    let later = recording.entries()[failure.0..].iter().filter_map(|entry| entry.event.as_call());
    let mut own = later.filter(|call| call.is_of_same_file(recording.call(failure)));
    own.find(|call| !matches!(call.action, Action::Fail { .. }))
        .is_some_and(|call| matches!(call.action, Action::Sync { .. }))
}

/// A volume, and the pattern of some paths on it.
type KindOfFile = (usize, String);

fn first_of_each_kind(
    recording: &CallRecording,
    calls: impl Iterator<Item = Position>,
) -> Vec<(KindOfFile, Position)> {
    let mut seen = BTreeSet::new();
    let kinds = calls.map(|at| (kind_of_file(recording, recording.call(at)), at));
    kinds.filter(|(kind, _)| seen.insert(kind.clone())).collect()
}

fn is_write_to(recording: &CallRecording, kind: &KindOfFile, call: &Call) -> bool {
    matches!(call.action, Action::Write { .. }) && kind_of_file(recording, call) == *kind
}

fn kind_of_file(recording: &CallRecording, call: &Call) -> KindOfFile {
    (call.volume, pattern(&recording.known_path(call)))
}

/// The sync or close that gave up on a write, if one did before the cut.
pub(super) fn failed_sync_of(
    recording: &CallRecording,
    write: Position,
    cut: Position,
) -> Option<Position> {
    let written = recording.call(write);
    let mut failures =
        failures(recording, cut).filter(|&at| at > write && written.action.changes_data());
    failures.find(|&at| {
        let call = recording.call(at);
        call.is_of_same_file(written) && call.action.abandons_writes()
    })
}

/// Whether a state would fail even if the program had stopped at a failed sync, with no further
/// change or ack. Later syncs stay, since they may save the file's size without its bytes.
pub(super) fn fails_if_heeded(
    recording: &CallRecording,
    failure: Position,
    state: &CrashState,
    experiment: Experiment<'_>,
) -> Option<bool> {
    let saves_size = |call: &Call| match call.action {
        Action::Sync { scope: SyncScope::Volume, .. } => true,
        Action::Sync { .. } => call.is_of_same_file(recording.call(failure)),
        _ => false,
    };
    let stopped = Arc::new(recording.without(|at, call| at > failure && !saves_size(call)));
    let state = stopped.losing(state.cut, state.lost_calls());
    experiment(&stopped, &state, Some(failure))
}

/// The first failure of the file whose change completes the violation.
fn failure_of_trigger(recording: &CallRecording, state: &CrashState) -> Option<Position> {
    let trigger = groups::trigger(recording, state).filter(|&at| recording.change(at).is_some())?;
    failures(recording, state.cut)
        .find(|&at| recording.call(at).is_of_same_file(recording.call(trigger)))
}

/// The failed call to blame for a shrunk state. There is none unless only one kind of file has
/// both failed and been shown to matter to recovery.
pub(super) fn unheeded_failure(
    recording: &Arc<CallRecording>,
    state: &CrashState,
    experiment: Experiment<'_>,
) -> Option<Option<Position>> {
    if let Some(failure) = failure_of_trigger(recording, state) {
        return Some(Some(failure));
    }
    let suspects = first_of_each_kind(recording, failures(recording, state.cut));
    if let [(_, only)] = suspects[..] {
        return Some(Some(only));
    }
    // The state before the trigger passes. If it does without a file's writes too, recovery
    // has no need of that file.
    let passing = groups::trigger(recording, state).filter(|&at| recording.may_cut(at));
    let Some(passing) = passing.map(|at| CrashState::of_calls(at, LostCalls::new())) else {
        return Some(None);
    };
    let mut needed = Vec::new();
    for (kind, at) in suspects {
        let without = recording.without(|_, call| is_write_to(recording, &kind, call));
        needed.extend(experiment(&Arc::new(without), &passing, None)?.then_some(at));
    }
    Some(if let [only] = needed[..] { Some(only) } else { None })
}
