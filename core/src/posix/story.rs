//! A finding in words: the few calls that matter, and what became of each.

use std::collections::{BTreeMap, BTreeSet};

use super::cause::Flaw;
use super::mistimed::{early_sync, is_acked_early};
use super::recording::CallRecording;
use super::tree::{Body, PERMISSION_BITS, Tree};
use super::{groups, repair};
use crate::call::FailedCall;
use crate::call::{Action, Call, Entry, SyncScope};
use crate::state::{CrashState, Loss};
use crate::text::{count, decode, one_line};
use crate::timeline::{Event, Position};

/// Of the calls on the culprit's file, this many before it are shown, and as many after it.
const NEIGHBOURS: usize = 2;
const LOSSES_SHOWN: usize = 6;
/// A call with more characters than this does not push the remarks on the others off the screen.
const ALIGNED_MAX: usize = 72;
/// A kill may be a flaw for want of one of this many next changes.
const LATER_CALLS_TOLD: usize = 24;

/// Tells of one crash state of a recording.
pub struct Story<'a> {
    pub recording: &'a CallRecording,
    pub state: &'a CrashState,
    /// What the paths of each volume begin with. It is empty for the folder that the user is in.
    pub roots: &'a [String],
    /// What an ack is to the reader, as in `the ack`.
    pub ack: &'a str,
}

/// A call in words, with the names that its files had when it was made.
pub struct ToldCall {
    /// Its place among the recording's calls, from 1.
    pub number: usize,
    pub verb: &'static str,
    pub object: String,
}

impl Story<'_> {
    pub(crate) fn path(&self, volume: usize, within: &str) -> String {
        crate::text::shown_path(&self.roots[volume], within)
    }

    /// The path that a flaw is put down to. If a file is moved aside to make room for its successor,
    /// that is the name which a crash leaves without a file.
    pub(crate) fn blamed_path(&self, flaw: Flaw) -> Option<String> {
        let at = flaw.culprit()?;
        let call = self.recording.call(at);
        let end = &self.recording.ends()[call.volume];
        Some(match (flaw, &call.action) {
            (Flaw::BadMoment(..), Action::Rename { from, .. })
                if end.lookup(from.folder, &from.name).is_some() =>
            {
                self.path(call.volume, &end.path_of_entry(from))
            }
            _ => self.known_path(at),
        })
    }

    /// The name that the call at this position changes, or else that which its file has at the crash.
    pub(crate) fn known_path(&self, at: Position) -> String {
        let (recording, call) = (self.recording, self.recording.call(at));
        let is_of_file =
            !call.action.changes_name() || matches!(call.action, Action::Create { .. });
        let within = match is_of_file && at < self.state.cut {
            true => recording.path_at(call, self.state.cut),
            false => recording.known_path(call),
        };
        self.path(call.volume, &within)
    }

    pub(super) fn told(&self, at: Position) -> Option<ToldCall> {
        self.tell(&BTreeSet::from([at])).remove(&at)
    }

    /// Says which calls are told of. Changes of attributes are only if one of them is lost or comes next
    /// to the cut.
    fn is_told(&self) -> impl Fn(&Call) -> bool + use<> {
        let (recording, lost) = (self.recording, self.state.lost_calls().keys().copied());
        let later = recording.changes.iter().map(|it| it.at).filter(|&at| at >= self.state.cut);
        let next = later.take(if lost.len() == 0 { LATER_CALLS_TOLD } else { 0 });
        let tells_all = lost.chain(groups::trigger(recording, self.state)).chain(next).any(|at| {
            let call = recording.entries()[at.0].event.as_call();
            call.is_some_and(|it| it.action.changes_attributes())
        });
        move |call| tells_all || !call.action.changes_attributes()
    }

    /// Puts into words those of the calls at these positions that are told of.
    pub fn tell(&self, wanted: &BTreeSet<Position>) -> BTreeMap<Position, ToldCall> {
        let (mut trees, mut told, mut number) =
            (self.recording.bases().to_vec(), BTreeMap::new(), 0);
        let is_told = self.is_told();
        for (at, call) in self.recording.calls().take_while(|(at, _)| Some(at) <= wanted.last()) {
            let sets_mode = matches!(call.action, Action::SetAttributes { mode, .. }
                if (mode ^ trees[call.volume].node(call.inode).mode) & PERMISSION_BITS != 0);
            trees[call.volume].change(call.inode, &call.action, call.unix_nanos);
            if is_told(call) {
                number += 1;
                told.extend(
                    wanted
                        .contains(&at)
                        .then(|| (at, self.words(number, call, &trees[call.volume], sets_mode))),
                );
            }
        }
        told
    }

    fn words(&self, number: usize, call: &Call, tree: &Tree, sets_mode: bool) -> ToldCall {
        let entry = |entry: &Entry| self.path(call.volume, &tree.path_of_entry(entry));
        let (path, body) =
            (self.path(call.volume, &tree.path(call.inode)), &tree.node(call.inode).body);
        let (verb, object) = match (&call.action, body) {
            (Action::Create { .. }, Body::Folder(_)) => ("mkdir", path.clone()),
            (Action::Create { .. }, Body::Link(_)) => ("symlink", path.clone()),
            (Action::Create { .. }, _) => ("create", path.clone()),
            (Action::Link { at }, _) if entry(at) == path => ("link", path.clone()),
            (Action::Link { at }, _) => ("link", format!("{path} as {}", entry(at))),
            (Action::Unlink { at }, Body::Folder(_)) => ("rmdir", entry(at)),
            (Action::Unlink { at }, _) => ("unlink", entry(at)),
            (Action::Rename { from, to, swapped: None }, _) => {
                ("rename", format!("{} to {}", entry(from), entry(to)))
            }
            (Action::Rename { from, to, .. }, _) => {
                ("swap", format!("{} and {}", entry(from), entry(to)))
            }
            (Action::Write { bytes, payload, mapped }, _) => {
                let verb = if payload.is_none() {
                    "zero"
                } else if *mapped {
                    "store"
                } else {
                    "write"
                };
                let place =
                    if bytes.start == 0 { String::new() } else { format!(" at {}", bytes.start) };
                (verb, format!("{path}, {}{place}", count(bytes.end - bytes.start, "byte")))
            }
            (Action::Resize { size }, _) => {
                ("truncate", format!("{path} to {}", count(size, "byte")))
            }
            (Action::Reserve { .. }, _) => ("fallocate", path.clone()),
            (Action::Sync { scope: SyncScope::Volume, .. }, _) => ("sync", "everything".to_owned()),
            (Action::Sync { scope: SyncScope::Data, .. }, _) => ("fdatasync", path.clone()),
            (
                Action::Sync {
                    scope: SyncScope::Bytes(bytes) | SyncScope::BytesAndAttributes(bytes),
                    ..
                },
                _,
            ) => {
                let length = count(bytes.end - bytes.start, "byte");
                ("sync", format!("{path}, only {length} at {}", bytes.start))
            }
            (Action::Sync { .. } | Action::Fail { kind: FailedCall::Flush }, _) => {
                ("fsync", path.clone())
            }
            (Action::Fail { kind: FailedCall::Write }, _) => ("write", path.clone()),
            (Action::Fail { kind: FailedCall::Read }, _) => ("read", path.clone()),
            (Action::Fail { kind: FailedCall::Close }, _) => ("close", path.clone()),
            (Action::SetExtended { name, value }, _) => {
                let verb = if value.is_some() { "setxattr" } else { "removexattr" };
                (verb, format!("{path}, {}", decode(name)))
            }
            (Action::SetAttributes { mode, .. }, _) if sets_mode => {
                ("chmod", format!("{path} to {:o}", mode & PERMISSION_BITS))
            }
            (Action::SetAttributes { .. }, _) => ("touch", path.clone()),
        };
        ToldCall { number, verb, object: one_line(&object) }
    }

    /// The calls that matter, one on each line, and who made the one to blame.
    pub(crate) fn calls(&self, flaw: Flaw) -> String {
        let shown = self.shown(flaw);
        let told = self.tell(&shown);
        let width = |of: fn(&ToldCall) -> usize| told.values().map(of).max().unwrap_or(0);
        let (digits, verbs) = (width(|it| it.number.to_string().len()), width(|it| it.verb.len()));
        let objects = width(|it| {
            Some(it.object.chars().count()).filter(|&it| it <= ALIGNED_MAX).unwrap_or(0)
        });
        let mut text = String::new();
        for &at in &shown {
            let line = match told.get(&at) {
                Some(ToldCall { number, verb, object }) => {
                    let remark =
                        self.remark(at, flaw).map(|it| format!("<- {it}")).unwrap_or_default();
                    format!("{number:digits$}  {verb:verbs$}  {object:objects$}    {remark}")
                }
                None => format!("{:digits$}  {}", "", self.ack),
            };
            text += &format!("  {}\n", line.trim_end());
        }
        let hidden =
            self.recording.root_losses(self.state).keys().filter(|at| !shown.contains(at)).count();
        if hidden > 0 {
            text += &format!("  and {} lost\n", count(hidden, "more call"));
        }
        let made_by =
            |at: Position| Some((told.get(&at)?, self.recording.call(at).caller.as_ref()?));
        let culprit = flaw.culprit().and_then(made_by);
        let is_news = |(_, by): &(_, &_)| culprit.is_none_or(|(_, first)| first != *by);
        for (call, by) in
            culprit.into_iter().chain(self.partner(flaw).and_then(made_by).filter(is_news))
        {
            text += &format!("Call {} was made by {by}.\n", call.number);
        }
        text
    }

    /// The positions of the calls and acks that matter.
    pub(super) fn shown(&self, flaw: Flaw) -> BTreeSet<Position> {
        let (recording, cut, is_told) = (self.recording, self.state.cut, self.is_told());
        let mut shown: BTreeSet<Position> =
            recording.root_losses(self.state).into_keys().take(LOSSES_SHOWN).collect();
        let trigger =
            groups::trigger(recording, self.state).filter(|_| !matches!(flaw, Flaw::FailedSync(_)));
        shown.extend(trigger.filter(|&at| at >= recording.first_cut()));
        if let Some(culprit) = flaw.culprit() {
            let is_near = |(_, call): &(Position, &Call)| {
                is_told(call) && call.is_of_same_file(recording.call(culprit))
            };
            let near: Vec<Position> = recording.calls().filter(is_near).map(|(at, _)| at).collect();
            let (earlier, later) = near.split_at(near.partition_point(|&at| at <= culprit));
            shown.extend(earlier.iter().rev().take(NEIGHBOURS + 1));
            shown.extend(later.iter().filter(|&&at| at < cut).rev().take(NEIGHBOURS));
            shown.extend(self.partner(flaw));
            if let Flaw::BadMoment(..) = flaw {
                let mut later = recording.changes.iter().map(|it| it.at).filter(|&at| at >= cut);
                let next_change = later.find(|&at| is_told(recording.call(at)));
                shown.extend(next_change);
            }
        }
        let is_event_told =
            |event: &Event| event.as_call().map_or(matches!(event, Event::Ack { .. }), &is_told);
        shown.retain(|at| is_event_told(&recording.entries()[at.0].event));
        shown
    }

    /// The other call that a flaw is about: the end of its gap, or a sync that comes too soon or too late.
    pub(super) fn partner(&self, flaw: Flaw) -> Option<Position> {
        match flaw {
            Flaw::BadMoment(_, gap) => gap.end(),
            Flaw::Unsynced(at) => early_sync(self.recording, at, at).or_else(|| self.late_sync(at)),
            Flaw::Late(at) => {
                early_sync(self.recording, at, groups::trigger(self.recording, self.state)?)
            }
            _ => None,
        }
    }

    /// The sync of a lost call that only comes too late: it is the call's own, or the next call of all.
    pub(super) fn late_sync(&self, lost: Position) -> Option<Position> {
        let next = self.recording.calls().find(|(at, _)| *at >= self.state.cut).map(|(at, _)| at);
        // After an ack, the next call may be that of another operation, or of the exit.
        let next = next.filter(|&it| !self.recording.has_ack_between(lost, it));
        repair::own_sync(self.recording, lost)
            .filter(|&it| Some(it) == next || is_acked_early(self.recording, self.state, lost))
    }

    fn is_zeroed(&self, at: Position, loss: &Loss) -> bool {
        self.recording.change(at).is_some_and(|change| {
            let (left, appended) = (change.remains(Some(loss)), change.appended());
            left.size > change.size_before
                && change.is_write()
                && left.lost.gaps_in(&appended).is_empty()
        })
    }

    fn remark(&self, at: Position, flaw: Flaw) -> Option<&'static str> {
        let (action, cut) = (&self.recording.call(at).action, self.state.cut);
        let is_synced_later = || repair::own_sync(self.recording, at).is_some();
        Some(match self.state.lost_calls().get(&at) {
            _ if matches!(action, Action::Fail { .. }) => "failed",
            _ if matches!(flaw, Flaw::BadMoment(own, _) if own == at) => {
                "the crash comes after this"
            }
            _ if at >= cut => "not reached",
            Some(loss) if self.is_zeroed(at, loss) => "lost, but for the size: it reads as zeroes",
            Some(Loss::Part { .. }) => "lost in part",
            Some(_) if self.recording.change(at).is_some_and(|it| it.has_new_name(cut)) => {
                "lost in part: the old name stays too"
            }
            Some(_) if flaw != Flaw::Unsynced(at) => "lost",
            Some(_) if action.changes_name() && is_synced_later() => {
                "lost: its folder was synced too late"
            }
            Some(_) if action.changes_name() => "lost: its folder was never synced",
            Some(_) if is_synced_later() => "lost: synced too late",
            Some(_) => "lost: never synced",
            None if groups::trigger(self.recording, self.state) == Some(at) => "kept",
            None => return None,
        })
    }
}
