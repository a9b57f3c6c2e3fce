//! A sync that is there, and comes before its write or after its ack.

use std::collections::{BTreeMap, BTreeSet};

use super::recording::CallRecording;
use super::repair::{own_sync, sync_point};
use super::steps;
use crate::call::{Action, Call};
use crate::state::CrashState;
use crate::timeline::Position;

/// The sync that a write's own operation makes just before `end`, with the data still held back.
pub(super) fn early_sync(
    recording: &CallRecording,
    write: Position,
    end: Position,
) -> Option<Position> {
    let (own, sync) = (recording.call(write), sync_before(recording, write, end)?);
    let changes = recording.changes.iter().filter(|it| it.at >= recording.first_cut());
    let writes = Vec::from_iter(
        changes.filter(|it| it.is_write() && own.is_of_same_file(recording.call(it.at))),
    );
    // In a log, a sync between an ack and the next write may be meant for either. The two ends of the
    // log tell which.
    let is_in_doubt = writes.iter().any(|it| it.durable_at == sync);
    let leads = || {
        let (first, last) = (writes[0].at, writes[writes.len() - 1].at);
        sync_before(recording, first, first).is_some() && own_sync(recording, last).is_none()
    };
    let is_own = match end == write {
        true => !is_in_doubt || leads() || !follows_ack(recording, sync),
        // Otherwise it is that of an opening, a growth or a checkpoint.
        false => most_operations_sync(recording),
    };
    is_own.then_some(sync)
}

fn most_operations_sync(recording: &CallRecording) -> bool {
    let acks = acks(recording);
    let syncs = recording.calls().filter(|(_, it)| matches!(it.action, Action::Sync { .. }));
    let operations = syncs.map(|(at, _)| acks.partition_point(|&it| it < at));
    2 * BTreeSet::from_iter(operations.filter(|&it| it < acks.len())).len() > acks.len()
}

fn acks(recording: &CallRecording) -> Vec<Position> {
    recording.events().map(|it| it.0).filter(|&at| recording.is_ack(at)).collect()
}

/// Whether no other call comes between the last ack and this one.
fn follows_ack(recording: &CallRecording, call: Position) -> bool {
    let earlier = (0..call.0).rev().map(Position);
    let mut since = earlier.take_while(|at| recording.entries()[at.0].event.as_call().is_none());
    since.any(|at| recording.is_ack(at))
}

/// The sync of a write's file by the same thread, if only writes to that file come between it and `end`.
fn sync_before(recording: &CallRecording, write: Position, end: Position) -> Option<Position> {
    let own = recording.call(write);
    let earlier = (0..end.0).rev().map(Position).take_while(|&at| !recording.is_ack(at));
    let mut calls = earlier.filter_map(|at| Some((at, recording.entries()[at.0].event.as_call()?)));
    let (at, call) =
        calls.find(|(_, it)| !(own.is_of_same_file(it) && it.action.changes_data()))?;
    let thread = |it: &Call| it.caller.as_ref().map(|by| (by.process.clone(), by.thread.clone()));
    let is_sync = matches!(call.action, Action::Sync { .. }) && own.is_of_same_file(call);
    (is_sync && own.action.changes_data() && thread(own) == thread(call)).then_some(at)
}

/// Whether a lost call has a sync of its own, which comes after its ack. One that only the next write,
/// an operation of another kind or a checkpoint brings along is not its own.
pub(super) fn is_acked_early(
    recording: &CallRecording,
    state: &CrashState,
    lost: Position,
) -> bool {
    let (Some(ack), Some(sync), Some(step), None) = (
        sync_point(recording, lost, state).filter(|&at| recording.is_ack(at)),
        own_sync(recording, lost),
        steps::step(recording, lost),
        early_sync(recording, lost, lost),
    ) else {
        return false;
    };
    let acks = acks(recording);
    let acks_before = |at: Position| acks.partition_point(|&it| it < at);
    let alike = steps::steps(recording).filter(|(_, it)| step.covers(it)).map(|(at, _)| at);
    let (alike, mut syncs, mut late) = (Vec::from_iter(alike), BTreeSet::new(), 0);
    // For each sync, the last call of another kind that it saves.
    let unlike = steps::steps(recording).filter(|(_, it)| !step.covers(it));
    let last_unlike: BTreeMap<Position, Position> =
        unlike.filter_map(|(at, _)| Some((recording.change(at)?.durable_at, at))).collect();
    let is_own = |&(&at, sync): &(&Position, Position)| {
        last_unlike.get(&sync).is_none_or(|&other| acks_before(other) <= acks_before(at))
    };
    let synced = alike.iter().filter_map(|at| Some((at, own_sync(recording, *at)?)));
    for (&at, sync) in synced.filter(is_own) {
        syncs.insert(sync);
        late += usize::from(acks_before(at) < acks_before(sync));
    }
    let mut operations = Vec::from_iter(alike.iter().map(|&at| acks_before(at)));
    operations.dedup();
    let is_next = !alike.iter().any(|&at| ack < at && at < sync);
    2 * syncs.len() > operations.len() && (is_next || 2 * late > alike.len())
}
