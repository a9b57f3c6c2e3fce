//! A fix in words. Only one that has been tried on the recording is said to work.

use std::collections::BTreeSet;

use super::cause::Flaw;
use super::change::Change;
use super::repair;
use super::repair::{FixResult, MissingSync};
use super::story::Story;
use crate::call::Entry;
use crate::text;
use crate::text::{count, one_line};
use crate::timeline::{Event, Position};

const REPLACE: &str = "Fix: write a new file, fsync it, and rename it into place; or have recovery handle that state.";

const SET_FIRST: &str =
    "Fix: set the attributes once, on a new file, and then rename that into place.";

const CUT_OFF: &str = "Fix: give each record a checksum, and have recovery cut off a damaged last one before it appends.";

/// Whether a write only adds to the end of a file that had something in it.
fn is_append(write: &Change) -> bool {
    write.size_before > 0 && write.appended() == write.bytes
}

impl Story<'_> {
    /// What to do about a flaw. `trial` is that of `syncs` together with those of `others` causes.
    pub(crate) fn fix(
        &self,
        flaw: Flaw,
        syncs: &[MissingSync],
        trial: FixResult,
        others: usize,
    ) -> String {
        let Some(at) = flaw.culprit() else { return String::new() };
        let shown = self.shown(flaw);
        // A reader can look up only the calls that are shown.
        let name = |at: Position| match (self.told(at), &self.recording.entries()[at.0].event) {
            (Some(call), _) if shown.contains(&at) => format!("call {}", call.number),
            (Some(call), _) => format!("call {} ({} {})", call.number, call.verb, call.object),
            (None, Event::Ack { .. }) => self.ack.to_owned(),
            (None, _) if at == self.recording.workload_start() => "the workload begins".to_owned(),
            (None, _) => "the promise starts".to_owned(),
        };
        let (call, action) = (name(at), &self.recording.call(at).action);
        match (flaw, repair::sync_point(self.recording, at, self.state)) {
            (Flaw::Unsynced(_), Some(before)) => {
                let (what, outcome) = (self.to_sync(at, &call), outcome(trial, others));
                let elsewhere = self.other_places(syncs, (before, at));
                format!("Fix: fsync {what} before {}{elsewhere}. {outcome}", name(before))
            }
            (Flaw::BadMoment(_), _) if action.changes_attributes() => {
                format!("The change is not atomic, so no fsync can help.\n{SET_FIRST}")
            }
            (Flaw::BadMoment(_), _) => {
                format!("The change is not atomic, so no fsync can help.\n{REPLACE}")
            }
            (Flaw::Torn(_), _) => format!(
                "A write can survive in part, or as zeroes, so no fsync can help.\n{}",
                if self.recording.change(at).is_some_and(is_append) { CUT_OFF } else { REPLACE }
            ),
            (Flaw::FailedSync(_), _) => format!(
                "This happens even if the program stops when {call} fails.\nFix: have recovery \
                 handle a file whose unsynced bytes are old, or zeroes where it has grown."
            ),
            (Flaw::Late(_), _) => format!("Fix: make {call}, and sync it, before {}.", self.ack),
            (Flaw::Unheeded(_), _) if action.abandons_writes() => format!(
                "Fix: when {call} fails, count the unsynced data as lost. Another fsync does not \
                 save it."
            ),
            (Flaw::Unheeded(_), _) => format!(
                "Fix: when {call} fails or comes up short, do not go on as if it had worked."
            ),
            (Flaw::Unsynced(_) | Flaw::Unknown, _) => {
                format!("Fix, not tested: sync {call} in time.")
            }
        }
    }

    /// Says where else the syncs were tried than for this call, before this event.
    fn other_places(&self, syncs: &[MissingSync], (before, call): (Position, Position)) -> String {
        let (recording, mut places) = (self.recording, repair::places_for(self.recording, syncs));
        places.retain(|&(at, other)| {
            (at, repair::to_sync_for(recording, other))
                != (before, repair::to_sync_for(recording, call))
        });
        let mut seen = BTreeSet::from([self.known_path(call)]);
        let paths = places.iter().map(|&(_, other)| recording.call(other));
        let paths = paths.map(|it| self.path(it.volume, &recording.known_path(it)));
        let paths: Vec<String> = paths.filter(|it| seen.insert(it.clone())).collect();
        let files =
            if paths.is_empty() { String::new() } else { format!(", for {}", text::list(&paths)) };
        match places.len() {
            0 => String::new(),
            more => format!(", and do the same in {}{files}", count(more, "other place")),
        }
    }

    /// What must be synced to make the call at this position durable. `call` is its name.
    fn to_sync(&self, at: Position, call: &str) -> String {
        let (made, known) = (self.recording.call(at), self.known_path(at));
        let (volume, end) = (made.volume, &self.recording.ends()[made.volume]);
        let folder = |entry: &Entry| one_line(&self.path(volume, &end.path(entry.folder)));
        let folders = Vec::from_iter(made.action.entries().map(folder));
        if let [old, new] = &folders[..]
            && old != new
        {
            format!("the folders {new} and {old} after {call} and")
        } else if let Some(folder) = folders.first() {
            format!("the folder {folder} after {call} and")
        } else if self.path(volume, &self.recording.path_then(at)) == known {
            one_line(&known)
        } else {
            "the new file".to_owned()
        }
    }
}

fn outcome(trial: FixResult, others: usize) -> String {
    let with = match others {
        0 => "With that".to_owned(),
        1 => "With that and the other fix".to_owned(),
        _ => "With that and the other fixes".to_owned(),
    };
    match trial {
        FixResult::Safe { states } => format!("{with}, none of {} failed.", count(states, "crash state")),
        FixResult::StillFails => "That rules this state out, but others still fail. Mend all that is listed, and run again.".to_owned(),
        FixResult::Untested => {
            "That rules this state out; there was no time to try others.".to_owned()
        }
    }
}
