//! Which calls, files and moments of a recording are alike.

use std::collections::HashMap;
use std::mem::Discriminant;

use super::recording::CallRecording;
use crate::call::{Action, Call, Inode};
use crate::state::CrashState;
use crate::text::pattern;
use crate::timeline::{Event, Mark, Position};

/// What calls have in common that the same code would have made.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CallPattern {
    volume: usize,
    action: Discriminant<Action>,
    pattern: String,
}

/// What events have in common that a sync may have to come before.
#[derive(Clone, PartialEq)]
pub enum Moment {
    /// An ack, or the start of the promise.
    Promise,
    Call(CallPattern),
}

/// A path up to the end of the number that its last part begins with, if that has one.
fn numbered_stem(path: &str) -> Option<&str> {
    let name = path.rfind('/').map_or(0, |slash| slash + 1);
    let length = path[name..].find(['.', '_']).unwrap_or(path.len() - name);
    path[name..][..length].contains(|it: char| it.is_ascii_digit()).then(|| &path[..name + length])
}

pub(super) fn likeness(recording: &CallRecording, call: &Call) -> CallPattern {
    let (volume, action) = (call.volume, std::mem::discriminant(&call.action));
    CallPattern { volume, action, pattern: pattern(&recording.known_path(call)) }
}

pub(super) fn moment(recording: &CallRecording, event: &Event) -> Option<Moment> {
    match event {
        Event::Call(call) => Some(Moment::Call(likeness(recording, call))),
        Event::Ack { .. } | Event::Mark(Mark::PromiseStarts) => Some(Moment::Promise),
        _ => None,
    }
}

/// The path of a call's file, with `#` for numbers and made-up names.
pub(super) fn path_pattern(recording: &CallRecording, call: &Call) -> String {
    let is_folder = recording.ends()[call.volume].node(call.inode).is_folder();
    recording.labels.made_up.pattern(call.volume, &recording.known_path(call), is_folder)
}

/// What stands for a call's file in a signature: the pattern of its path. Files that share a
/// number, such as `7.heap` and `7.index`, are parts of one thing, and lose their endings.
pub(crate) fn family(recording: &CallRecording, call: &Call) -> String {
    let (path, tree) = (recording.known_path(call), &recording.ends()[call.volume]);
    let own = path_pattern(recording, call);
    let Some(family) = numbered_stem(&path).map(pattern).filter(|_| own == pattern(&path)) else {
        return own;
    };
    let mut endings: HashMap<String, Vec<String>> = HashMap::new();
    let files = (0..tree.next_inode().0).map(Inode).filter(|&it| !tree.node(it).is_folder());
    for other in files.map(|inode| tree.path(inode)) {
        if let Some(stem) = numbered_stem(&other).filter(|stem| pattern(stem) == family) {
            endings.entry(stem.to_owned()).or_default().push(pattern(&other));
        }
    }
    let has_sibling = |all: &Vec<String>| all.contains(&own) && all.iter().any(|it| *it != own);
    if endings.values().any(has_sibling) { family } else { own }
}

/// The cut just after each ack.
pub(super) fn cuts_after_acks(recording: &CallRecording) -> Vec<Position> {
    let acks = recording.events().filter(|(_, event)| matches!(event, Event::Ack { .. }));
    acks.map(|(at, _)| at.next()).filter(|&cut| recording.may_cut(cut)).collect()
}

/// The state at `cut` that loses every call which is like one that `state` loses.
pub(super) fn losing_alike(
    recording: &CallRecording,
    state: &CrashState,
    cut: Position,
) -> CrashState {
    let lost: Vec<_> =
        state.lost_calls().keys().map(|&at| likeness(recording, recording.call(at))).collect();
    recording.risks(cut).losing_all(|risk| lost.contains(&likeness(recording, risk.call)))
}

/// The last change or answer before a state's cut. In a shrunk state, it completes the violation.
pub(crate) fn trigger(recording: &CallRecording, state: &CrashState) -> Option<Position> {
    let is_answer = |at: Position| {
        matches!(recording.entries()[at.0].event, Event::Ack { .. } | Event::Nack { .. })
    };
    (0..state.cut.0).map(Position).rfind(|&at| is_answer(at) || recording.change(at).is_some())
}
