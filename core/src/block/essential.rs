//! The crash states that every plan starts with, because a promise is at its weakest there.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::recording::DiskRecording;
use super::state::Fate;
use crate::state::CrashState;
use crate::timeline::{Event, Mark, Position};
use crate::words::UnflushedPolicy;

/// A target that never flushes has no end of suspicious acks, and the first few tell it all.
const UNFLUSHED_ACKS_MAX: usize = 12;
const THINLY_FLUSHED_ACKS_MAX: usize = 3;
/// An ack with fewer flushes than the others is suspicious if at most one in this many has so few.
const RARE: usize = 20;
const FAULTS_MAX: usize = 3;
const KINDS_OF_CALL_MAX: usize = 3;
const LAST_COMMITS_MAX: usize = 3;

/// The cut just after an ack, and how many flushes began and ended between its try and it.
struct Ack {
    cut: Position,
    flushes: usize,
}

/// Returns the states, the most telling first. At an ack, nothing unflushed survives.
///
/// Unless `is_first` of its run, a recording leaves out those that look alike in all of them.
pub fn essential_states(
    recording: &DiskRecording,
    allowed: &[UnflushedPolicy],
    is_first: bool,
) -> Vec<CrashState> {
    let acks = acks(recording);
    let harsh_cuts = (after_commits(recording).into_iter())
        .chain(acks.last().map(|ack| ack.cut))
        .chain(unflushed(&acks))
        .chain(around_faults(recording, &acks))
        .chain(
            acks.first().map(|ack| ack.cut).filter(|_| is_first || starts_at_ack(recording, &acks)),
        )
        .chain(thinly_flushed(&acks).filter(|_| is_first));
    let harshest = harshest(allowed);
    let mut states: Vec<_> =
        harsh_cuts.map(|cut| CrashState::uniform(recording, cut, &harshest)).collect();

    let marks = recording.events().filter(|(_, event)| **event == Event::Mark(Mark::MustCheck));
    let end = (is_first || recording.first_fault().is_some()).then(|| recording.last_cut());
    let marked = marks.map(|(at, _)| at).chain(end).filter(|&cut| recording.may_cut(cut));
    let place = states.len().min(2);
    states.splice(place..place, marked.map(|cut| CrashState::uniform(recording, cut, &Fate::Kept)));
    states
}

/// The states at the last journal commits, the latest first. The last files that a target creates
/// are those which mark its database as finished.
pub fn last_commit_states(
    recording: &DiskRecording,
    allowed: &[UnflushedPolicy],
) -> Vec<CrashState> {
    let commits = recording.events().rev().filter(|&(at, event)| {
        recording.may_cut(at) && matches!(event, Event::Mark(Mark::JournalCommit { .. }))
    });
    let state = |(cut, _)| CrashState::uniform(recording, cut, &harshest(allowed));
    commits.take(LAST_COMMITS_MAX).map(state).collect()
}

fn harshest(allowed: &[UnflushedPolicy]) -> Fate {
    if allowed.contains(&UnflushedPolicy::Drop) { Fate::Dropped } else { Fate::Kept }
}

/// Whether the promise starts with the first ack, which may then rest on an unsynced setup.
fn starts_at_ack(recording: &DiskRecording, acks: &[Ack]) -> bool {
    acks.first().is_some_and(|ack| ack.cut == recording.first_cut().next())
}

/// The middle one of the journal commits after each kind of call, the commonest kinds first.
fn after_commits(recording: &DiskRecording) -> Vec<Position> {
    let mut by_call: BTreeMap<u32, Vec<Position>> = BTreeMap::new();
    for (at, event) in recording.events().filter(|&(at, _)| recording.may_cut(at)) {
        if let Event::Mark(Mark::JournalCommit { after_call }) = *event {
            by_call.entry(after_call).or_default().push(at);
        }
    }
    let mut kinds: Vec<Vec<Position>> = by_call.into_values().collect();
    kinds.sort_by_key(|commits| Reverse(commits.len()));
    kinds.iter().take(KINDS_OF_CALL_MAX).map(|commits| commits[commits.len() / 2]).collect()
}

fn acks(recording: &DiskRecording) -> Vec<Ack> {
    let (mut tries, mut arrivals, mut acks) = (HashMap::new(), Vec::new(), Vec::new());
    for (at, event) in recording.events().take(recording.last_cut().0) {
        match *event {
            Event::Try { op } => drop(tries.insert(op, (at, arrivals.len()))),
            Event::Flush { arrived, .. } => arrivals.push(arrived),
            Event::Ack { op } if at >= recording.first_cut() => {
                let (tried, earlier) = tries.get(&op).copied().unwrap_or_default();
                let flushes = arrivals[earlier..].iter().filter(|&&it| it > tried).count();
                acks.push(Ack { cut: at.next(), flushes });
            }
            _ => {}
        }
    }
    acks
}

/// The last ack of each stretch of acks that had no flush. Short stretches come first: one
/// skipped fsync among many is harder to meet by chance.
fn unflushed(acks: &[Ack]) -> impl Iterator<Item = Position> {
    let stretches = acks.chunk_by(|one, next| (one.flushes == 0) == (next.flushes == 0));
    let mut stretches: Vec<&[Ack]> = stretches.filter(|acks| acks[0].flushes == 0).collect();
    stretches.sort_by_key(|acks| acks.len());
    stretches.into_iter().take(UNFLUSHED_ACKS_MAX).map(|acks| acks[acks.len() - 1].cut)
}

/// The rare acks that had fewer flushes than the rest, as when one of two fsyncs was skipped.
fn thinly_flushed(acks: &[Ack]) -> impl Iterator<Item = Position> {
    let mut flushed: Vec<&Ack> = acks.iter().filter(|ack| ack.flushes > 0).collect();
    flushed.sort_by_key(|ack| ack.flushes);
    let usual = flushed.get(flushed.len() / RARE).map_or(0, |ack| ack.flushes);
    let rare = flushed.into_iter().take_while(move |ack| ack.flushes < usual);
    rare.take(THINLY_FLUSHED_ACKS_MAX).map(|ack| ack.cut)
}

/// The first ack after each fault, and the one before it, which may rest on a short write.
fn around_faults(recording: &DiskRecording, acks: &[Ack]) -> Vec<Position> {
    let faults = recording.events().filter(|(_, event)| event.is_fault()).take(FAULTS_MAX);
    let nexts = faults.map(|(at, _)| acks.partition_point(|ack| ack.cut <= at));
    let places = nexts.flat_map(|next| [next, next.saturating_sub(1)]);
    places.filter_map(|place| Some(acks.get(place)?.cut)).collect()
}
