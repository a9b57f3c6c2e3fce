//! A fix in words. Only one that has been tried on the recording is said to work.

use super::cause::Flaw;
use super::repair::{MissingSync, Repair, RepairOutcome};
use super::story::Story;
use crate::call::Action;
use crate::text::count;
use crate::timeline::Position;
use crate::words::IoKind;

const REPLACE: &str = "Fix: write a new file, fsync it, and rename it into place; or have recovery handle that state.";

impl Story<'_> {
    /// What to do about a flaw.
    pub fn fix(&self, flaw: Flaw, repair: Option<&Repair>) -> String {
        let shown = self.shown(flaw);
        // A reader can look up only the calls that are shown.
        let name = |at: Position| match self.told(at) {
            None => self.ack.to_owned(),
            Some(call) if shown.contains(&at) => format!("call {}", call.number),
            Some(call) => format!("call {} ({} {})", call.number, call.verb, call.object),
        };
        let Some(Repair { syncs, outcome }) = repair else { return self.untried_fix(flaw, name) };
        let steps: Vec<String> = syncs.iter().map(|&sync| self.step(sync, name)).collect();
        let result = match *outcome {
            RepairOutcome::Safe { is_exhaustive: true, .. } => {
                "With that, every state is safe.".to_owned()
            }
            RepairOutcome::Safe { states, .. } => {
                format!(
                    "With that in every like place, the {} tried are safe.",
                    count(states, "state")
                )
            }
            RepairOutcome::NotEnough(Flaw::BadMoment(at) | Flaw::Torn(at)) => {
                format!(
                    "That is not enough: a crash at {} fails too, and no fsync can help there.",
                    name(at)
                )
            }
            RepairOutcome::NotEnough(_) => {
                "That is not enough: other states still fail.".to_owned()
            }
            RepairOutcome::Untested => "That has not been tested.".to_owned(),
        };
        let gap = if steps.len() > 1 { "\n" } else { " " };
        format!("Fix: {}.{gap}{result}", steps.join(",\n     and "))
    }

    fn untried_fix(&self, flaw: Flaw, name: impl Fn(Position) -> String) -> String {
        let Some(at) = flaw.culprit() else { return "No call could be blamed.".to_owned() };
        let (call, action) = (name(at), &self.recording.call(at).action);
        match flaw {
            Flaw::BadMoment(_) => {
                format!("The change is not atomic, so no fsync can help.\n{REPLACE}")
            }
            Flaw::Torn(_) => format!(
                "A write of several blocks can survive in part, so no fsync can help.\n{REPLACE}"
            ),
            Flaw::Late(_) => format!("Fix: make {call}, and sync it, before {}.", self.ack),
            Flaw::Unheeded(_) if *action == (Action::Fail { kind: IoKind::Flush }) => {
                format!(
                    "Fix: when {call} fails, count the unsynced data as lost. Another fsync does not save it."
                )
            }
            Flaw::Unheeded(_) => format!(
                "Fix: when {call} fails or comes up short, do not go on as if it had worked."
            ),
            Flaw::Unsynced(_) | Flaw::Unknown => format!("Fix, not tested: sync {call} in time."),
        }
    }

    fn step(
        &self,
        MissingSync { of, before }: MissingSync,
        name: impl Fn(Position) -> String,
    ) -> String {
        let (volume, inode) = self.recording.to_sync_for(of);
        let known = self.known_path(of);
        let what = if self.recording.call(of).action.changes_name() {
            let folder = self.path(volume, &self.recording.ends()[volume].path(inode));
            format!("the folder {folder} after {} and", name(of))
        } else if self.told(of).is_some_and(|call| call.path == known) {
            known
        } else if self.state.lost_calls.contains_key(&of) {
            "the new file".to_owned()
        } else {
            format!("the new {known}")
        };
        format!("fsync {what} before {}", name(before))
    }
}
