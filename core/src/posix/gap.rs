//! The calls between which a kill leaves files that recovery cannot handle, and what they amount to.

use std::mem::discriminant;
use std::sync::Arc;

use super::failures::Experiment;
use super::recording::CallRecording;
use super::tree::PERMISSION_BITS;
use crate::call::{Action, Call, Entry};
use crate::minimise::leading_run;
use crate::state::{CrashState, LostCalls};
use crate::timeline::{Event, Mark, Position};

/// The end of a gap is looked for one call at a time for this many.
const SINGLE_STEPS: usize = 24;

/// Why the files are unsound after a call. A position is that of a later call: unless it says
/// otherwise, the first after which a kill passes again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gap {
    /// A file is written under the name by which it is read.
    InPlace(Position),
    /// A name has no file, until the call that gives it one again.
    NameMissing(Position),
    /// A file has its name before its attributes. With them set first, the kill has passed, or has not
    /// been tried.
    LateAttributes { set: Position, is_tested: bool },
    /// The later step leaves sound files if it comes first.
    WrongOrder(Position),
    /// Neither of two steps leaves sound files without the other.
    TwoSteps(Position),
    /// Recovery goes by a journal, which this call removes, and stumbles over what has been done already.
    Redone(Position),
    /// Recovery stumbles over a temporary file or a lock.
    Leftover,
    /// No rule fits.
    Unclear,
}

impl Gap {
    pub fn end(self) -> Option<Position> {
        match self {
            Gap::InPlace(end)
            | Gap::NameMissing(end)
            | Gap::LateAttributes { set: end, .. }
            | Gap::WrongOrder(end)
            | Gap::Redone(end)
            | Gap::TwoSteps(end) => Some(end),
            Gap::Leftover | Gap::Unclear => None,
        }
    }
}

struct Examiner<'a, 'b> {
    recording: &'a Arc<CallRecording>,
    /// The call after which a kill fails.
    at: Position,
    call: &'a Call,
    experiment: Experiment<'b>,
}

/// Tells by experiment what the gap after a call is. `None` if no more states can be checked.
pub(crate) fn examine(
    recording: &Arc<CallRecording>,
    at: Position,
    experiment: Experiment<'_>,
) -> Option<Gap> {
    Examiner { recording, at, call: recording.call(at), experiment }.gap()
}

impl Examiner<'_, '_> {
    fn gap(&mut self) -> Option<Gap> {
        let (recording, at, call) = (self.recording, self.at, self.call);
        let later = recording.changes.iter().map(|it| it.at);
        let later = Vec::from_iter(later.filter(|&it| at < it && recording.may_cut(it.next())));
        let is_own_write = |it: &&Position| {
            let other = recording.call(**it);
            call.is_of_same_file(other) && other.action.changes_data()
        };
        // A large file is rewritten in very many calls, of which the last is the likeliest end.
        if call.action == (Action::Resize { size: 0 })
            && let Some(&last) = later.iter().take_while(is_own_write).last()
            && !self.fails(recording, last)?
        {
            return Some(Gap::InPlace(last));
        }
        let failing = leading_run(&later, SINGLE_STEPS, |it| self.fails(recording, it))?;
        let is_create = matches!(call.action, Action::Create { .. });
        let Some(&end) = later.get(failing) else {
            return Some(if is_create { Gap::Leftover } else { Gap::Unclear });
        };
        let (within, last) = (&later[..=failing], recording.call(end));
        let is_temporary = recording.path_then(at) != recording.known_path(call);
        let is_removed = matches!(last.action, Action::Unlink { .. }) && call.is_of_same_file(last);
        let is_one_file = recording.known_path(call) == recording.known_path(last);
        let is_new_folder = is_create && recording.ends()[call.volume].node(call.inode).is_folder();
        Some(match self.name_back(within) {
            _ if last.action.changes_attributes() && is_one_file => {
                Gap::LateAttributes { set: end, is_tested: self.passes_with_mode_of(last)? }
            }
            Some(back) => Gap::NameMissing(back),
            None if is_create && (is_temporary || is_removed) => Gap::Leftover,
            None if is_temporary && matches!(call.action, Action::Link { .. }) && is_one_file => {
                Gap::Leftover
            }
            None if is_one_file && self.is_one_rewrite(end) => Gap::InPlace(end),
            None if is_temporary && call.action.changes_data() && is_one_file && self.is_new() => {
                Gap::Leftover
            }
            None if !is_one_file && !is_new_folder && self.passes_postponed(end)? => {
                Gap::WrongOrder(end)
            }
            None if !is_one_file && self.ends_journal(last) => Gap::Redone(end),
            None if self.is_of_later_operation(end) => Gap::Unclear,
            None => Gap::TwoSteps(end),
        })
    }

    /// Whether no ack has come since the call's file was made. A log is renamed too, but later.
    fn is_new(&self) -> bool {
        let is_creation =
            |it: &Call| matches!(it.action, Action::Create { .. }) && it.is_of_same_file(self.call);
        let made = self.recording.calls().find(|it| is_creation(it.1));
        made.is_some_and(|(made, _)| !self.recording.has_ack_between(made, self.at))
    }

    /// Whether every operation has ended within the gap, and another has begun.
    fn is_of_later_operation(&self, end: Position) -> bool {
        let mut open = 0_u64;
        self.recording.events().take_while(|it| it.0 < end).any(|(at, event)| {
            // What was under way at a kill is never answered.
            if *event == Event::Mark(Mark::Killed) {
                open = 0;
            }
            let begins = matches!(event, Event::Try { .. });
            let ends = matches!(event, Event::Ack { .. } | Event::Nack { .. });
            open = (open + u64::from(begins)).saturating_sub(ends.into());
            begins && open == 1 && self.recording.has_ack_between(self.at, at)
        })
    }

    /// Whether a kill just after a call fails.
    fn fails(&mut self, recording: &Arc<CallRecording>, at: Position) -> Option<bool> {
        (self.experiment)(recording, &CrashState::of_calls(at.next(), LostCalls::new()), None)
    }

    /// The same, for the calls as `edit` leaves them. Calls that cannot be made so do not pass.
    fn passes_edited(
        &mut self,
        last: Position,
        edit: impl Fn(Position, &Call) -> Option<Action>,
    ) -> Option<bool> {
        match self.recording.edited(|at, call| edit(at, call).filter(|_| at <= last)) {
            Ok(edited) => self.fails(&Arc::new(edited), last).map(|fails| !fails),
            Err(_) => Some(false),
        }
    }

    /// Whether a call removes a file that the program had made before the gap, and needs only for a time.
    fn ends_journal(&self, last: &Call) -> bool {
        let mut earlier = self.recording.calls().take_while(|(at, _)| *at < self.at);
        matches!(last.action, Action::Unlink { .. })
            && earlier.any(|(_, it)| {
                matches!(it.action, Action::Create { .. }) && it.is_of_same_file(last)
            })
    }

    /// The call that gives a file to the name which has just lost its own, if the name is to last.
    fn name_back(&self, within: &[Position]) -> Option<Position> {
        let (Action::Unlink { at: name } | Action::Rename { from: name, .. }) = &self.call.action
        else {
            return None;
        };
        self.recording.ends()[self.call.volume].lookup(name.folder, &name.name)?;
        let gives = |it: &Call| -> Option<Entry> {
            let is_removal = matches!(it.action, Action::Unlink { .. });
            it.action.entries().next_back().filter(|_| !is_removal).cloned()
        };
        let (&last, back) = (within.last()?, within.iter().copied());
        let mut back = back.filter(|&it| gives(self.recording.call(it)).as_ref() == Some(name));
        back.next().filter(|&it| self.recording.call(it).is_of_same_file(self.recording.call(last)))
    }

    /// Whether the gap makes or overwrites one file, with no sync that would make two commits of that.
    fn is_one_rewrite(&self, end: Position) -> bool {
        let change = self.recording.change(self.at);
        let overwrites = self.call.action.changes_data()
            && change.is_some_and(|it| it.shrinks() || !it.grows() || it.size_before == 0);
        let mut within = self.recording.calls().filter(|(at, _)| self.at < *at && *at < end);
        let is_synced = within.any(|(_, it)| matches!(it.action, Action::Sync { .. }));
        self.call.is_of_same_file(self.recording.call(end))
            && (matches!(self.call.action, Action::Create { .. }) || overwrites && !is_synced)
    }

    /// Whether the kill passes if the file is made with the mode that `set` gives it later.
    fn passes_with_mode_of(&mut self, set: &Call) -> Option<bool> {
        let Action::SetAttributes { mode: wanted, .. } = set.action else { return Some(false) };
        self.passes_edited(self.at, |_, call| {
            let mut action = call.action.clone();
            if let (Action::Create { mode, .. }, true) = (&mut action, call.is_of_same_file(set)) {
                *mode = *mode & !PERMISSION_BITS | wanted & PERMISSION_BITS;
            }
            Some(action)
        })
    }

    /// Whether a kill at the end of the gap passes if the first step has yet to be taken. That step is
    /// the changes of one file, or several removals.
    fn passes_postponed(&mut self, end: Position) -> Option<bool> {
        let (first, step) = (self.at, self.call);
        let is_removal = matches!(step.action, Action::Unlink { .. });
        self.passes_edited(end, |at, call| {
            let is_of_step = call.is_of_same_file(step)
                || is_removal && discriminant(&call.action) == discriminant(&step.action);
            match &call.action {
                action if at < first || at == end || !is_of_step => Some(action.clone()),
                // The temporary name may be needed again.
                Action::Rename { from, .. } => Some(Action::Unlink { at: from.clone() }),
                Action::Create { mode, link_target, .. } => {
                    Some(Action::Create { at: None, mode: *mode, link_target: link_target.clone() })
                }
                _ => None,
            }
        })
    }
}
