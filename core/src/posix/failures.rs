//! The calls that a fault refused, and whether a violation is their doing or only comes later.

use std::sync::Arc;

use super::cause::Experiment;
use super::groups::Moment;
use super::recording::CallRecording;
use crate::call::{Action, Call, SyncScope};
use crate::state::{CrashState, LostCalls};
use crate::text::pattern;
use crate::timeline::{Event, Position};
use crate::words::IoKind;

/// A violation is looked for at this many like moments from before the first failure.
const EARLIER_MOMENTS: usize = 3;

impl CallRecording {
    pub(super) fn failures(&self, cut: Position) -> impl Iterator<Item = Position> {
        let calls = self.calls().take_while(move |(at, _)| *at < cut);
        calls.filter(|(_, call)| matches!(call.action, Action::Fail { .. })).map(|(at, _)| at)
    }

    /// The last cut that the first failure has not touched, if that came before `cut`.
    pub(crate) fn last_sound_cut(&self, cut: Position) -> Option<Position> {
        let failure = self.failures(cut).next()?;
        let previous = self.changes.iter().map(|change| change.at).rfind(|&at| at < failure);
        Some(previous.filter(|&at| self.is_cut_off(at)).unwrap_or(failure))
    }

    /// Whether the very next call is a refused write of the same file, as after a short write.
    pub(super) fn is_cut_off(&self, at: Position) -> bool {
        let mut calls = self.entries()[at.0..].iter().filter_map(|entry| entry.event.as_call());
        matches!((self.change(at), calls.next(), calls.next()), (Some(_), Some(call), Some(next))
            if (call.volume, call.inode) == (next.volume, next.inode)
                && next.action == Action::Fail { kind: IoKind::Write })
    }

    /// States like this one from before the first failure, the latest first.
    pub(crate) fn alike_before_failure(&self, state: &CrashState) -> Vec<CrashState> {
        let Some((end, trigger)) = self.last_sound_cut(state.cut).zip(self.trigger(state)) else {
            return Vec::new();
        };
        let moment = |at: Position| self.moment(&self.entries()[at.0].event);
        let wanted = moment(trigger).unwrap_or(Moment::Promise);
        let earlier = (self.first_cut().0..end.0).rev().map(Position);
        let alike = earlier.filter(|&at| moment(at).as_ref() == Some(&wanted));
        alike.take(EARLIER_MOMENTS).map(|at| self.losing_alike(state, at.next())).collect()
    }

    /// Whether a shrunk state fails because of a failed call, given that no like state from before
    /// that fails. Unless the run has blamed its faults, the two must be closely tied.
    pub(super) fn depends_on_failure(&self, state: &CrashState, is_fault_blamed: bool) -> bool {
        let Some((last, trigger)) = self.failures(state.cut).last().zip(self.trigger(state)) else {
            return false;
        };
        let mut between = self.entries()[last.0..trigger.0.max(last.0)].iter();
        let is_same_operation = !between.any(|entry| matches!(entry.event, Event::Ack { .. }));
        let has_control = || !self.alike_before_failure(state).is_empty();
        is_fault_blamed
            || (is_same_operation || self.failure_of_trigger(state).is_some()) && has_control()
    }

    /// The sync that gave up on a write, if one did before the cut.
    pub(super) fn failed_sync_of(&self, write: Position, cut: Position) -> Option<Position> {
        let written = self.call(write);
        let mut failures =
            self.failures(cut).filter(|&at| at > write && written.action.changes_data());
        failures.find(|&at| {
            let call = self.call(at);
            (call.volume, call.inode, &call.action)
                == (written.volume, written.inode, &Action::Fail { kind: IoKind::Flush })
        })
    }

    /// Whether a state would fail even if the program had stopped at a failed sync, with no further
    /// change or ack. Later syncs stay, since they may save the file's size without its bytes.
    pub(super) fn fails_if_heeded(
        &self,
        failure: Position,
        state: &CrashState,
        experiment: Experiment<'_>,
    ) -> Option<bool> {
        let file = |call: &Call| (call.volume, call.inode);
        let saves_size = |call: &Call| match call.action {
            Action::Sync { scope: SyncScope::Volume, .. } => true,
            Action::Sync { .. } => file(call) == file(self.call(failure)),
            _ => false,
        };
        let stopped = Arc::new(self.without(|at, call| at > failure && !saves_size(call)));
        let state = stopped.risks(state.cut).losing(state.lost_calls());
        experiment(&stopped, &state, Some(failure))
    }

    /// The first failure of the file whose change completes the violation.
    fn failure_of_trigger(&self, state: &CrashState) -> Option<Position> {
        let file = |at| (self.call(at).volume, self.call(at).inode);
        let trigger = self.trigger(state).filter(|&at| self.change(at).is_some())?;
        self.failures(state.cut).find(|&at| file(at) == file(trigger))
    }

    /// The failed call to blame for a shrunk state. There is none unless only one kind of file has
    /// both failed and been shown to matter to recovery.
    pub(super) fn unheeded_failure(
        self: &Arc<Self>,
        state: &CrashState,
        experiment: Experiment<'_>,
    ) -> Option<Option<Position>> {
        if let Some(failure) = self.failure_of_trigger(state) {
            return Some(Some(failure));
        }
        let kind_of_file = |call: &Call| (call.volume, pattern(&self.known_path(call)));
        let mut suspects: Vec<(_, Position)> = Vec::new();
        for at in self.failures(state.cut) {
            let kind = kind_of_file(self.call(at));
            if suspects.iter().all(|(known, _)| *known != kind) {
                suspects.push((kind, at));
            }
        }
        if let [(_, only)] = suspects[..] {
            return Some(Some(only));
        }
        // The state before the trigger passes. If it does without a file's writes too, recovery
        // has no need of that file.
        let passing = self.trigger(state).filter(|&at| self.may_cut(at));
        let Some(passing) = passing.map(|at| CrashState::of_calls(at, LostCalls::new())) else {
            return Some(None);
        };
        let mut needed = Vec::new();
        for (kind, at) in suspects {
            let without = self.without(|_, call| {
                matches!(call.action, Action::Write { .. }) && kind_of_file(call) == kind
            });
            needed.extend(experiment(&Arc::new(without), &passing, None)?.then_some(at));
        }
        Some(if let [only] = needed[..] { Some(only) } else { None })
    }
}
