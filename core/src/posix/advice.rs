//! A fix in words, by the evidence. Only one that has been tried on the recording is said to work, and
//! where no rule fits there is none.

use std::collections::BTreeSet;
use std::ops::Range;

use super::cause::Flaw;
use super::gap::Gap;
use super::mistimed::early_sync;
use super::repair;
use super::repair::{FixResult, MissingSync};
use super::story::Story;
use crate::call::{Action, Entry};
use crate::text;
use crate::text::{count, one_line};
use crate::timeline::{Event, Position};

const CUT_OFF: &str = "Fix: give each record a checksum, and have recovery cut off a damaged last one before it appends.";
const LOG_FIRST: &str = "Fix: write the new bytes to another place first, such as a new file or a log with checksums, and sync that.";
const LEFTOVER: &str = "Recovery stumbles over a file that only a crash leaves behind.\n\
    Fix: have recovery pass over it or remove it. For a lock, use flock(2), which ends with its process.";
const NOT_REPEATABLE: &str = "Fix: let recovery be done twice with the same result, and keep what it \
    starts from until its result is synced.";

impl Story<'_> {
    /// What a reader calls an event, who can look up only the calls that are `shown`.
    fn name(&self, at: Position, shown: &BTreeSet<Position>) -> String {
        match (self.told(at), &self.recording.entries()[at.0].event) {
            (Some(call), _) if shown.contains(&at) => format!("call {}", call.number),
            (Some(call), _) => format!("call {} ({} {})", call.number, call.verb, call.object),
            (None, Event::Ack { .. }) => self.ack.to_owned(),
            (None, _) if at == self.recording.workload_start() => "the workload begins".to_owned(),
            (None, Event::Call(_)) => "a later change of its attributes".to_owned(),
            (None, _) => "the promise starts".to_owned(),
        }
    }

    /// What to do about the gap after a call. With `is_recovery`, a recovery has made that.
    pub(crate) fn close_gap(&self, at: Position, gap: Gap, is_recovery: bool) -> String {
        let (flaw, made) = (Flaw::BadMoment(at, gap), self.recording.call(at));
        let shown = self.shown(flaw);
        let [call, end] = [at, gap.end().unwrap_or(at)].map(|it| self.name(it, &shown));
        let path = one_line(&self.blamed_path(flaw).unwrap_or_default());
        let advice = match gap {
            Gap::InPlace(_) if self.fills_log(at) => format!(
                "A record of this log is whole only after {end}, so no fsync can help.\n{CUT_OFF}"
            ),
            Gap::InPlace(_) => format!(
                "{path} is written in place, and is sound again only after {end}, so no fsync can help.\n\
                 Fix: write a new file, fsync it, and rename it into place."
            ),
            Gap::NameMissing(_) => format!(
                "There is no {path} from {call} until {end}, so no fsync can help.\nFix: leave out \
                 {call}, and rename a new, synced file over the old one. For a backup, link or copy that first."
            ),
            Gap::LateAttributes { is_tested, .. } => {
                let when = match made.action {
                    Action::Rename { .. } | Action::Link { .. } => {
                        format!("and fsync it, before {call}")
                    }
                    _ => "fsync it, and only then rename it into place".to_owned(),
                };
                let outcome = if is_tested { " With that mode, this state passes." } else { "" };
                format!(
                    "{path} has its name before its attributes.\nFix: make {end} on the new file, {when}.{outcome}"
                )
            }
            Gap::WrongOrder(_) => format!(
                "Two steps come in the wrong order: {call} needs {end}, and comes before it.\nFix: make \
                 {end} first, and sync it. A kill between the two then passes."
            ),
            Gap::TwoSteps(_) | Gap::Unclear if is_recovery => NOT_REPEATABLE.to_owned(),
            Gap::TwoSteps(last) => {
                let (one, other) = (made, self.recording.call(last));
                let is_record = one.is_of_same_file(other) && self.is_append(at);
                let in_log = if is_record {
                    " In a log, have recovery drop a change that has no end yet."
                } else {
                    ""
                };
                format!(
                    "One change is committed in two steps, {call} and {end}, and a crash between them \
                     keeps only the first. No fsync can help.\nFix: make one commit of the two: one \
                     transaction (in SQL, BEGIN and COMMIT around both), or one rename of all that changes.{in_log}"
                )
            }
            Gap::Redone(_) => format!(
                "Until {end}, recovery goes by that file, and cannot handle that {call} has been made already. \
                 No fsync can help.\nFix: have recovery pass over the steps that are done, or undo them."
            ),
            Gap::Leftover => LEFTOVER.to_owned(),
            Gap::Unclear => "The crash loses nothing, so no fsync can help.".to_owned(),
        };
        let intro = if is_recovery {
            "The recovery from an earlier crash makes these calls, and cannot be repeated.\n"
        } else {
            ""
        };
        format!("{intro}{advice}")
    }

    /// Whether a write adds to the end of a file that grows by several operations, as a log does.
    fn is_append(&self, at: Position) -> bool {
        let (recording, own) = (self.recording, self.recording.call(at));
        let mut changes = recording.changes.iter().filter(|it| {
            it.at >= at && it.is_write() && own.is_of_same_file(recording.call(it.at))
        });
        let appends = |it: &&super::change::Change| it.appended() == it.bytes;
        changes.next().filter(appends).is_some_and(|first| {
            first.size_before > 0
                || changes.next().filter(appends).is_some_and(|it| it.at > first.durable_at)
        })
    }

    /// Whether a write goes on where earlier ones, of which a sync has saved some, have ended. So it
    /// is in a log that has its size from the start.
    fn fills_log(&self, at: Position) -> bool {
        let (recording, own) = (self.recording, self.recording.call(at));
        let Action::Write { bytes: Range { mut start, .. }, .. } = own.action else { return false };
        let earlier = recording.calls().rev().filter(|it| it.0 < at && own.is_of_same_file(it.1));
        for (position, call) in earlier.filter(|it| it.1.action.changes_data()) {
            match &call.action {
                Action::Write { bytes, .. } if bytes.end == start => start = bytes.start,
                _ => return false,
            }
            if recording.change(position).is_some_and(|it| it.durable_at < at) {
                return true;
            }
        }
        false
    }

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
        let name = |at: Position| self.name(at, &shown);
        let (call, action) = (name(at), &self.recording.call(at).action);
        match (flaw, repair::sync_point(self.recording, at, self.state)) {
            (Flaw::Unsynced(_), Some(before)) => {
                let (what, outcome) = (self.to_sync(at, &call), outcome(trial, others));
                let places = self.earliest_places(syncs);
                // The trial of the fix may have shown that the sync is due earlier than this state needs it.
                let is_own = |call| {
                    repair::to_sync_for(self.recording, call)
                        == repair::to_sync_for(self.recording, at)
                };
                let due = places.iter().filter(|&&(due, call)| due > at && is_own(call));
                let before = due.map(|it| it.0).fold(before, Position::min);
                let rest = places.into_iter().filter(|&(due, call)| due != before || !is_own(call));
                let elsewhere = self.other_places(&Vec::from_iter(rest.map(|it| it.1)), at);
                let before = name(before);
                match (early_sync(self.recording, at, at).map(name), self.late_sync(at).map(name)) {
                    (Some(sync), _) => format!(
                        "The file is synced by {sync}, before {call} writes to it.\nFix: fsync after the last \
                         write and before {before}{elsewhere}. Before that fsync, flush the program's own buffer if it has one. {outcome}"
                    ),
                    (_, Some(sync)) => format!(
                        "The sync is there, and comes too late.\nFix: make {sync} before {before}{elsewhere}. {outcome}"
                    ),
                    _ => format!("Fix: fsync {what} before {before}{elsewhere}. {outcome}"),
                }
            }
            (Flaw::Torn(_), _) if matches!(action, Action::Resize { .. }) => {
                "A truncation can survive in part: the old size, with zeroes after the new end. No \
                 fsync can help.\nFix: have recovery accept a file that ends in zeroes."
                    .to_owned()
            }
            (Flaw::Torn(_), _) => format!(
                "A write can survive in part, or as zeroes, so no fsync can help.\n{}",
                if self.is_append(at) || self.fills_log(at) { CUT_OFF } else { LOG_FIRST }
            ),
            (Flaw::FailedSync(_), _) => format!(
                "This happens even if the program stops when {call} fails.\nFix: have recovery \
                 handle a file whose unsynced bytes are old, or zeroes where it has grown."
            ),
            (Flaw::Late(_), _) => match self.partner(flaw).map(name) {
                Some(sync) => format!(
                    "The file is synced by {sync} while the program still holds the data back.\nFix: \
                     flush the program's own buffer before {sync}."
                ),
                None => match self.synced_elsewhere(at) {
                    Some(path) => format!(
                        "The operation has synced {path}. If that should be enough, the flaw is in the \
                         recovery, and {call} only hides it.\nFix: have recovery use that file, or make \
                         {call}, and sync it, before {}.",
                        self.ack
                    ),
                    None => format!("Fix: make {call}, and sync it, before {}.", self.ack),
                },
            },
            (Flaw::Unheeded(_), _) if action.abandons_writes() => format!(
                "Fix: when {call} fails, count the unsynced data as lost. Another fsync does not \
                 save it."
            ),
            (Flaw::Unheeded(_), _) => format!(
                "Fix: when {call} fails or comes up short, do not go on as if it had worked."
            ),
            (Flaw::Unsynced(_) | Flaw::BadMoment(..) | Flaw::Unknown, _) => String::new(),
        }
    }

    /// The file that the last change before the cut has gone to, if that change is durable, has come
    /// since the ack before, and is of another file than the call at `late`.
    fn synced_elsewhere(&self, late: Position) -> Option<String> {
        let (recording, cut) = (self.recording, self.state.cut);
        let last = recording.changes.iter().rfind(|it| it.at < cut)?;
        let is_own = !recording.has_ack_between(last.at, Position(cut.0 - 1));
        let is_other = !recording.call(last.at).is_of_same_file(recording.call(late));
        (last.is_write() && last.durable_at < cut && is_own && is_other)
            .then(|| one_line(&self.known_path(last.at)))
    }

    /// Each call that these syncs save, after the first event before which one of them does.
    fn earliest_places(&self, syncs: &[MissingSync]) -> Vec<(Position, Position)> {
        let (mut places, mut saved) = (repair::places_for(self.recording, syncs), BTreeSet::new());
        places.retain(|&(_, call)| saved.insert(call));
        places
    }

    /// Says for which other calls than this one the syncs were tried.
    fn other_places(&self, places: &[Position], call: Position) -> String {
        let recording = self.recording;
        let path =
            |at| self.path(recording.call(at).volume, &recording.known_path(recording.call(at)));
        let mut seen = BTreeSet::from([self.known_path(call), path(call)]);
        let paths = places.iter().map(|&other| path(other));
        let paths: Vec<String> = paths.filter(|it| seen.insert(it.clone())).collect();
        let files =
            if paths.is_empty() { String::new() } else { format!(", for {}", text::list(&paths)) };
        match places.len() {
            0 => String::new(),
            more => format!(", and do the same at {}{files}", count(more, "other call")),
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
