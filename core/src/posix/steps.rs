//! Each change and ack of a recording as a step of the program: what it has in common with the calls
//! that the same code makes in any recording. Causes are told apart by their steps.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::durability::FileId;
use super::groups;
use super::labels::{Labels, Step};
use super::recording::CallRecording;
use crate::call::{Action, Call};
use crate::history::{History, Op};
use crate::timeline::{Event, Mark, Position};

fn ack_of(op: &Op) -> &'static str {
    match op.writes.values().any(Option::is_some) {
        true => "the ack of a write",
        false if op.writes.is_empty() => "the ack of a checkpoint",
        false => "the ack of a delete",
    }
}

/// Tells the ways to write a file apart, while the calls are gone through in order.
#[derive(Default)]
struct WriteStyles {
    /// The new files that have yet to be given another name.
    temporary: HashSet<FileId>,
    /// The files that have been emptied, and not synced since.
    emptied: HashSet<FileId>,
}

impl WriteStyles {
    fn of(recording: &CallRecording) -> WriteStyles {
        // A log that is recycled gets another name too, but one that differs only in its number.
        let without_number = |path: String| path.replace(|it: char| it.is_ascii_hexdigit(), "");
        let is_temporary = |call: &&Call| {
            let Action::Create { at, .. } = &call.action else { return false };
            let first = at.as_ref().map(|it| recording.ends()[call.volume].path_of_entry(it));
            first.is_none_or(|it| without_number(it) != without_number(recording.known_path(call)))
        };
        let made = recording.calls().map(|(_, call)| call).filter(is_temporary);
        let temporary = made.map(|call| (call.volume, call.inode)).collect();
        WriteStyles { temporary, emptied: HashSet::new() }
    }

    fn verb(&mut self, call: &Call) -> Option<&'static str> {
        let file = (call.volume, call.inode);
        match call.action {
            Action::Resize { size: 0 } => _ = self.emptied.insert(file),
            Action::Sync { .. } => _ = self.emptied.remove(&file),
            Action::Rename { .. } | Action::Link { .. } => _ = self.temporary.remove(&file),
            _ => {}
        }
        Some(match call.action {
            Action::Create { .. } => "create",
            Action::Link { .. } => "link",
            Action::Unlink { .. } => "remove",
            Action::Rename { .. } => "rename to",
            Action::Fail { .. } => "fail on",
            Action::SetAttributes { .. } => "set the mode or time of",
            Action::SetExtended { .. } => "set an attribute of",
            Action::Sync { .. } | Action::Reserve { .. } => return None,
            _ if self.temporary.contains(&file) => "write the next",
            _ if self.emptied.contains(&file) => "rewrite",
            Action::Write { .. } | Action::Resize { .. } => "write",
        })
    }
}

/// The same recording with its steps. `other` is one of the same scenario with another seed.
pub(crate) fn labelled(
    recording: &CallRecording,
    history: &History,
    other: Option<&CallRecording>,
) -> CallRecording {
    let made_up = other.map(|other| super::names::made_up(recording, other)).unwrap_or_default();
    let mut labelled = recording.clone();
    labelled.labels = Arc::new(Labels { made_up, steps: HashMap::new() });
    let steps = list_steps(&labelled, history);
    Arc::get_mut(&mut labelled.labels).expect("it is not shared yet").steps = steps;
    labelled
}

fn list_steps(recording: &CallRecording, history: &History) -> HashMap<Position, Arc<Step>> {
    let is_one_by_one = history.ops.windows(2).all(|two| two[0].client == two[1].client);
    let mut during = (is_one_by_one && !history.reported_by_guest).then_some("the start");
    let (mut styles, mut shared) = (WriteStyles::of(recording), HashSet::<Arc<Step>>::new());
    let promise = |verb| Step { verb, file: None, by: None, during: None };
    let steps = recording.events().filter_map(|(at, event)| {
        let step = match event {
            Event::Try { op } => {
                let writes = !history.ops.get(*op)?.writes.is_empty();
                during = during.and(Some(if writes { "a write" } else { "a checkpoint" }));
                return None;
            }
            Event::Call(call) => Step {
                verb: styles.verb(call)?,
                file: Some((call.volume, groups::path_pattern(recording, call))),
                by: call.caller.clone(),
                during: during.filter(|_| history.file_rule.is_none()),
            },
            Event::Ack { .. } if history.file_rule.is_some() => promise("the command's exit"),
            Event::Ack { .. } if history.contents.is_some() => promise("an ack"),
            Event::Ack { op } => promise(history.ops.get(*op).map_or("an ack", ack_of)),
            Event::Mark(Mark::PromiseStarts) => promise("the start of the promise"),
            _ => return None,
        };
        let step = shared.get(&step).cloned().unwrap_or_else(|| Arc::new(step));
        shared.insert(step.clone());
        Some((at, step))
    });
    steps.collect()
}

pub(crate) fn step(recording: &CallRecording, at: Position) -> Option<&Step> {
    recording.labels.steps.get(&at).map(|step| &**step)
}

pub(super) fn steps(recording: &CallRecording) -> impl Iterator<Item = (Position, &Step)> {
    recording.events().filter_map(|(at, _)| Some((at, step(recording, at)?)))
}

/// The pairs of a step and a later one before which it has not become durable, of those
/// that `is_wanted`. Each is given once.
pub(crate) fn unsynced_pairs(
    recording: &CallRecording,
    is_wanted: impl Fn(&Step) -> bool,
    is_wanted_before: impl Fn(&Step) -> bool,
) -> Vec<(&Step, Step)> {
    let (mut at_risk, mut pairs) = (HashMap::<&Step, Position>::new(), HashSet::new());
    for (at, step) in steps(recording) {
        if is_wanted_before(step) {
            at_risk.retain(|_, durable_at| *durable_at > at);
            pairs.extend(at_risk.keys().map(|&unsynced| (unsynced, step)));
        }
        if let Some(change) = recording.change(at).filter(|_| is_wanted(step)) {
            let durable_at = at_risk.entry(step).or_default();
            *durable_at = change.durable_at.max(*durable_at);
        }
    }
    pairs.into_iter().map(|(unsynced, before)| (unsynced, before.by_anyone())).collect()
}
