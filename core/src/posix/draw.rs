//! Candidates for crash states: all of the plain kinds for a short recording, and for a long one
//! those where a promise is weakest, followed by seeded draws.

use std::collections::BTreeSet;
use std::sync::Arc;

use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;

use super::change::Change;
use super::groups;
use super::groups::{Exposure, Group};
use super::recording::CallRecording;
use super::risk::Risk;
use crate::call::Action;
use crate::state::{CrashState, Loss, LostCalls};
use crate::timeline::{Event, Mark, Position};

const EXPOSED_GROUPS_MAX: usize = 12;
const FAULTS_MAX: usize = 3;
const EARLY_RENAMES_MAX: usize = 6;
const LONG_WRITE_UNITS: u64 = 8;

/// A way to make a state around one change.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Kill,
    NothingUnsynced,
    NamesOnly,
    DataOnly,
    CallLeftOut,
    FileLeftOut,
    /// Of all unsynced data, only that of the change's file is kept.
    FileAlone,
    Torn,
    /// The file has grown, and what it grew by is lost.
    Zeroed,
    Subset,
}

pub struct Candidates {
    recording: Arc<CallRecording>,
    groups: Vec<Group>,
    /// The cut just after each ack.
    acks: Vec<Position>,
    /// For each change, whether another file changes while it is at risk.
    is_overtaken: Vec<bool>,
    /// Each group with each way that has not had its turn in this round.
    turns: Vec<(usize, Way)>,
}

fn keeping_all(cut: Position) -> CrashState {
    CrashState::of_calls(cut, LostCalls::new())
}

impl Candidates {
    pub fn new(recording: &Arc<CallRecording>) -> Candidates {
        let (groups, acks) = (groups::groups(recording), groups::cuts_after_acks(recording));
        let is_overtaken = overtaken(recording);
        Candidates { recording: recording.clone(), groups, acks, is_overtaken, turns: Vec::new() }
    }

    pub fn acks_before(&self, cut: Position) -> usize {
        self.acks.partition_point(|&ack| ack <= cut)
    }

    /// At every cut: everything kept, which is a kill; nothing unsynced kept; all names and no
    /// data; all data and no names; and each call left out.
    pub fn all_plain(&self) -> impl Iterator<Item = CrashState> {
        let recording = &*self.recording;
        let cuts = recording.telling_cuts(recording.last_cut().next());
        let picks: [fn(&Risk<'_>) -> bool; 4] = [
            |_| false,
            |_| true,
            |risk| risk.call.action.changes_data(),
            |risk| risk.call.action.changes_name(),
        ];
        let everywhere = cuts.clone();
        let uniform = picks.into_iter().flat_map(move |picks| {
            everywhere.clone().into_iter().map(move |cut| recording.risks(cut).losing_all(picks))
        });
        uniform.chain(cuts.into_iter().flat_map(|cut| {
            let risks = recording.risks(cut);
            (0..risks.all.len()).map(move |left_out| {
                risks.losing_all(|risk| risk.change.at == risks.all[left_out].change.at)
            })
        }))
    }

    /// The states in which a promise is at its weakest, the most telling first.
    pub fn essential(&self) -> Vec<CrashState> {
        let recording = &*self.recording;
        let next_ack = |at: Position| self.acks.get(self.acks_before(at)).copied();
        let mut exposed: Vec<&Group> =
            self.groups.iter().filter(|group| group.exposure > Exposure::Brief).collect();
        // One skipped fsync among many is harder to meet by chance.
        exposed.sort_by_key(|group| (group.exposure, group.changes.len()));
        let exposed = exposed.iter().take(EXPOSED_GROUPS_MAX).map(|group| {
            let change = &recording.changes[group.changes[group.changes.len() / 2]];
            self.acks[..self.acks_before(change.durable_at)].last().copied()
        });
        let faults = recording.events().filter(|(_, event)| event.is_fault()).take(FAULTS_MAX);
        let harsh_cuts = [self.acks.last().copied(), self.acks.first().copied()]
            .into_iter()
            .chain(faults.map(|(at, _)| next_ack(at)))
            .chain(exposed);
        let mut seen = BTreeSet::new();
        let harsh_cuts = harsh_cuts.flatten().filter(|&cut| seen.insert(cut));
        let mut states: Vec<CrashState> =
            harsh_cuts.map(|cut| recording.risks(cut).losing_all(|_| true)).collect();
        let marks = recording.events().filter(|(_, event)| **event == Event::Mark(Mark::MustCheck));
        let kept = marks.map(|(at, _)| at).chain([recording.last_cut()]);
        let place = states.len().min(2);
        states.splice(place..place, kept.filter(|&cut| recording.may_cut(cut)).map(keeping_all));
        let firsts = self.groups.iter().filter_map(|group| group.changes.first());
        let lasts = self.groups.iter().filter_map(|group| group.changes.get(1..)?.last());
        let renames = firsts.chain(lasts).filter_map(|&index| self.rename_ahead_of_data(index));
        states.extend(renames.take(EARLY_RENAMES_MAX));
        states
    }

    /// The state in which a renamed file lacks the data that was not synced by then. A sync may
    /// follow at once, so that a drawn cut would hardly fall between the two.
    fn rename_ahead_of_data(&self, change: usize) -> Option<CrashState> {
        let recording = &*self.recording;
        let at = recording.changes[change].at;
        let rename = recording.call(at);
        if !matches!(rename.action, Action::Rename { .. }) || !recording.may_cut(at.next()) {
            return None;
        }
        let state = recording.risks(at.next()).losing_all(|Risk { call, .. }| {
            call.action.changes_data() && (call.volume, call.inode) == (rename.volume, rename.inode)
        });
        (!state.lost_calls().is_empty()).then_some(state)
    }

    /// Draws a group and a way by turns, and a change of that group by chance.
    pub fn draw(&mut self, rng: &mut ChaCha8Rng) -> Option<CrashState> {
        if self.turns.is_empty() {
            let turns = self.groups.iter().enumerate().flat_map(|(index, group)| {
                self.ways_for(group).into_iter().map(move |way| (index, way))
            });
            self.turns = turns.collect();
            self.turns.shuffle(rng);
        }
        let (group, way) = self.turns.pop()?;
        let (all, changes) = (&self.groups[group].changes, &self.recording.changes);
        let is_telling = |&index: &usize| match way {
            Way::Torn => can_tear(&changes[index]),
            Way::Zeroed => !changes[index].appended().is_empty(),
            // Otherwise the state is that of an earlier cut.
            Way::FileLeftOut => self.is_overtaken[index],
            _ => true,
        };
        let telling: Vec<usize> = all.iter().copied().filter(is_telling).collect();
        Some(self.state_around(&changes[*telling.choose(rng)?], way, rng))
    }

    fn ways_for(&self, group: &Group) -> Vec<Way> {
        let changes = group.changes.iter().map(|&it| &self.recording.changes[it]);
        let action = &self.recording.call(self.recording.changes[group.changes[0]].at).action;
        let mut ways = vec![Way::Kill, Way::NothingUnsynced, Way::CallLeftOut, Way::Subset];
        ways.extend(match action.changes_name() {
            true => [Way::NamesOnly, Way::DataOnly],
            false => [Way::NamesOnly, Way::FileAlone],
        });
        if action.changes_data() && group.changes.iter().any(|&it| self.is_overtaken[it]) {
            ways.push(Way::FileLeftOut);
        }
        if changes.clone().any(can_tear) {
            ways.extend([Way::Torn; 2]);
        }
        ways.extend(changes.clone().any(|it| !it.appended().is_empty()).then_some(Way::Zeroed));
        ways
    }

    fn state_around(&self, change: &Change, way: Way, rng: &mut ChaCha8Rng) -> CrashState {
        let recording = &*self.recording;
        let (call, soonest) =
            (recording.call(change.at), change.at.next().max(recording.first_cut()));
        let latest = change.durable_at.min(recording.last_cut()).max(soonest);
        let is_early = match way {
            Way::Kill | Way::FileAlone => true,
            Way::NamesOnly => call.action.changes_name(),
            Way::Torn | Way::Zeroed => rng.random(),
            _ => false,
        };
        let cut = if is_early {
            // Up to the next change, a later cut only adds acks to honour.
            let next = recording.changes.partition_point(|other| other.at < soonest);
            recording.changes.get(next).map_or(latest, |next| next.at.min(latest))
        } else if rng.random() {
            latest
        } else {
            Position(rng.random_range(soonest.0..=latest.0))
        };
        let risks = recording.risks(cut);
        match way {
            Way::Kill => keeping_all(cut),
            Way::NothingUnsynced => risks.losing_all(|_| true),
            Way::NamesOnly => risks.losing_all(|risk| risk.call.action.changes_data()),
            Way::DataOnly => risks.losing_all(|risk| risk.call.action.changes_name()),
            Way::CallLeftOut => risks.losing_all(|risk| risk.change.at == change.at),
            Way::FileLeftOut | Way::FileAlone => risks.losing_all(|risk| {
                let is_its_file = (risk.call.volume, risk.call.inode) == (call.volume, call.inode);
                risk.call.action.changes_data() && is_its_file == (way == Way::FileLeftOut)
            }),
            Way::Torn => risks.losing(&LostCalls::from([(change.at, tear(change, rng))])),
            Way::Zeroed => {
                let size = change.stops.iter().chain([&change.size_after]).choose(rng).copied();
                let bytes = Vec::from([change.appended()]);
                risks.losing(&LostCalls::from([(change.at, Loss::Part { bytes, size })]))
            }
            Way::Subset => {
                let share = rng.random_range(0.05..0.6);
                risks.choose(|risk| match rng.random_bool(share) {
                    true if can_tear(risk.change) && rng.random() => Some(tear(risk.change, rng)),
                    is_lost => is_lost.then_some(Loss::Whole),
                })
            }
        }
    }
}

fn overtaken(recording: &CallRecording) -> Vec<bool> {
    let file =
        |change: &Change| (recording.call(change.at).volume, recording.call(change.at).inode);
    let mut is_overtaken = Vec::new();
    for run in recording.changes.chunk_by(|one, next| file(one) == file(next)) {
        let other = recording.changes.get(is_overtaken.len() + run.len());
        is_overtaken
            .extend(run.iter().map(|it| other.is_some_and(|other| other.at < it.durable_at)));
    }
    is_overtaken
}

fn can_tear(change: &Change) -> bool {
    match change.shrinks() {
        true => change.freed() != change.bytes,
        false => change.bytes.end - change.bytes.start > change.sector_bytes,
    }
}

/// Loses the end of a write, its start, or one block or sector. A truncation loses its size or its
/// zeroes.
fn tear(change: &Change, rng: &mut ChaCha8Rng) -> Loss {
    if change.shrinks() {
        let zeroes = change.bytes.start..change.size_after.next_multiple_of(change.block_bytes());
        let size_only = Loss::Part { bytes: Vec::new(), size: Some(change.size_before) };
        return if rng.random() { Loss::of_bytes([zeroes]) } else { size_only };
    }
    let in_units = |unit: u64| change.bytes.start / unit..change.bytes.end.div_ceil(unit);
    let is_by_blocks = in_units(change.block_bytes()).nth(1).is_some() && rng.random();
    let unit = if is_by_blocks { change.block_bytes() } else { change.sector_bytes };
    let std::ops::Range { start, end } = in_units(unit);
    // A long write is often mostly unchanged or padding, behind a checksum at its start.
    let splits_off_first = end - start > LONG_WRITE_UNITS && rng.random();
    let split = if splits_off_first { start + 1 } else { rng.random_range(start + 1..end) };
    let lost = match rng.random_range(0..4) {
        0 => start..split,
        1 => split..split + 1,
        _ => split..end,
    };
    Loss::of_bytes(std::iter::once(lost.start * unit..lost.end * unit))
}
