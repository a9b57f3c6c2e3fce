//! Trying a fix without running the workload again: a sync that is added to the recording rules
//! some states out, and the rest can be checked.

use std::collections::BTreeMap;

use super::durability::FileId;
use super::labels::Step;
use super::recording::CallRecording;
use super::{groups, steps};
use crate::call::{Action, Call, SyncScope};
use crate::state::CrashState;
use crate::timeline::{Event, Mark, Position};

/// A sync that a program lacks. It fits any recording of that program.
#[derive(Clone, PartialEq)]
pub struct MissingSync {
    /// The calls that it would make durable.
    pub(crate) of: Step,
    pub(crate) before: Step,
}

impl MissingSync {
    /// The same sync, for whatever file the same code is given.
    pub(crate) fn for_any_file(&self) -> MissingSync {
        MissingSync { of: self.of.on_any_file(), before: self.before.on_any_file() }
    }
}

/// What the crash states showed once the missing syncs had been added.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FixResult {
    /// This many states passed, and none failed.
    Safe {
        states: usize,
    },
    StillFails,
    /// There was no time to check them.
    Untested,
}

/// The event before which a lost call of a shrunk state should have been durable, if any.
pub(super) fn sync_point(
    recording: &CallRecording,
    lost: Position,
    state: &CrashState,
) -> Option<Position> {
    let mut later = (lost.0 + 1..state.cut.0).map(Position);
    let trigger =
        groups::trigger(recording, state).filter(|&at| at > lost && at >= recording.first_cut());
    trigger.or_else(|| later.rfind(|&at| steps::step(recording, at).is_some_and(Step::is_promise)))
}

/// The sync by which the program itself makes a call durable, however late.
pub(super) fn own_sync(recording: &CallRecording, at: Position) -> Option<Position> {
    let sync = recording.change(at)?.durable_at;
    let call = recording.entries().get(sync.0)?.event.as_call()?;
    let syncs_all = |it: &Call| matches!(it.action, Action::Sync { scope: SyncScope::Volume, .. });
    let mut later = recording.entries()[sync.0..].iter().map(|it| &it.event);
    // crashfarm syncs around the workload, and before the restart that follows a full disk.
    let is_ours = syncs_all(call)
        && (!super::syncs::work_of(recording).contains(&sync)
            || later.find(|it| !it.as_call().is_some_and(syncs_all))
                == Some(&Event::Mark(Mark::MustCheck)));
    // That of a later file of the same name only brings it along.
    let is_of_other_file = call.inode != recording.call(at).inode
        && !recording.ends()[call.volume].node(call.inode).is_folder();
    (matches!(call.action, Action::Sync { .. }) && !is_ours && !is_of_other_file).then_some(sync)
}

/// The change of another file's name before which some bytes should have been durable. All
/// files that one such commit depends on are mended in one place.
pub(crate) fn commit_of(
    recording: &CallRecording,
    lost: Position,
    state: &CrashState,
) -> Option<Position> {
    let (at, lost) = (sync_point(recording, lost, state)?, recording.call(lost));
    let commit = recording.entries()[at.0].event.as_call()?;
    let is_other_file = !commit.is_of_same_file(lost);
    (is_other_file && commit.action.changes_name() && !lost.action.changes_name()).then_some(at)
}

/// The sync that would keep a shrunk state from losing this call.
pub(crate) fn missing_sync(
    recording: &CallRecording,
    lost: Position,
    state: &CrashState,
) -> Option<MissingSync> {
    let before = steps::step(recording, sync_point(recording, lost, state)?)?.by_anyone();
    let sync = MissingSync { of: steps::step(recording, lost)?.clone(), before };
    with_syncs(recording, [&sync]).check(state).is_err().then_some(sync)
}

/// What must be synced to make a call durable: its file, or the folder of its name. For a rename, that
/// is the old folder, whose sync saves all of it.
pub(super) fn to_sync_for(recording: &CallRecording, at: Position) -> FileId {
    let call = recording.call(at);
    (call.volume, call.action.entries().next().map_or(call.inode, |entry| entry.folder))
}

/// The same calls, with these syncs added in every place that they fit.
pub(crate) fn with_syncs<'a>(
    recording: &CallRecording,
    syncs: impl IntoIterator<Item = &'a MissingSync>,
) -> CallRecording {
    let mut added = recording.added_syncs.clone();
    added.extend(
        places_for(recording, syncs)
            .into_iter()
            .map(|(at, call)| (at, to_sync_for(recording, call))),
    );
    added.sort_unstable();
    recording.supposing(recording.rules.clone(), added)
}

/// Each event before which one of these syncs has something to save, with a call that it saves.
pub(super) fn places_for<'a>(
    recording: &CallRecording,
    syncs: impl IntoIterator<Item = &'a MissingSync>,
) -> Vec<(Position, Position)> {
    let mut waiting: Vec<_> = syncs.into_iter().map(|sync| (sync, BTreeMap::new())).collect();
    let mut places = BTreeMap::new();
    let durable_at = |call: Position| recording.change(call).map(|it| it.durable_at);
    for (at, step) in steps::steps(recording) {
        for (sync, files) in &mut waiting {
            if sync.before.covers(step) {
                let due = std::mem::take(files).into_iter();
                let unsynced = due.filter(|&(_, call)| durable_at(call) > Some(at));
                places.extend(unsynced.map(|(file, call)| ((at, file), call)));
            }
            if sync.of.covers(step) {
                // A synced write is durable before the others of its file.
                let last = files.entry(to_sync_for(recording, at)).or_insert(at);
                *last = std::cmp::max_by_key(*last, at, |&it| durable_at(it));
            }
        }
    }
    places.into_iter().map(|((at, _), call)| (at, call)).collect()
}
