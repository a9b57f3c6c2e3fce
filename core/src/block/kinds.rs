//! The kinds of window in a recording of disks.
//!
//! A disk sees no calls. So a kind is the shape of the writes that a flush saves, the flushes that an
//! ack has waited for, or the call after which a journal was committed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::io;
use std::ops::Range;

use super::change::SectorChanges;
use super::recording::{DiskRecording, DiskWrite};
use crate::plan::{KindKey, key_of};
use crate::timeline::{Event, Mark, Position};

/// Writes within this many sectors (16 MiB) go to the same part of a disk.
const REGION_SECTORS: u64 = 1 << 15;
/// This many faults of a recording are each a kind of their own.
const FAULTS_MAX: usize = 3;
/// Acks that have waited for more flushes than this are alike.
const FLUSHES_MAX: usize = 3;

/// Where a crash comes, and what it does. The ways take turns in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Way {
    /// Nothing unflushed is kept: after a journal commit that follows this system call. Each call has
    /// turns of its own, since its number does not tell one file from another,
    Commit(u32),
    /// after a commit that comes before any ack,
    EarlyCommit,
    /// at the last ack, the first, or one next to a fault,
    EdgeAck,
    /// at an ack that has waited for no flush,
    UnflushedAck,
    /// All is kept, at a mark or at the end.
    Marked,
    /// A write that changes data in place is torn on this volume.
    Rewrite(usize),
    /// Whole writes are lost, just before this volume has flushed them.
    Flush(usize),
    /// They are torn there.
    Tear(usize),
    /// Nothing unflushed is kept, at any other ack.
    Ack,
}

/// A cut. For a rewrite, it comes with the index of that write.
#[derive(Clone, Copy)]
pub struct Window {
    pub cut: Position,
    pub write: usize,
}

pub struct Kind {
    pub key: KindKey,
    /// Within a way the lowest comes first, and then the rarest.
    pub rank: usize,
    pub windows: Vec<Window>,
}

#[derive(Default)]
struct Census(BTreeMap<Way, BTreeMap<KindKey, Kind>>);

impl Census {
    fn note(&mut self, way: Way, rank: usize, alike: impl Hash, window: Window) {
        let key = key_of((way, rank, alike));
        let new = Kind { key, rank, windows: Vec::new() };
        self.0.entry(way).or_default().entry(key).or_insert(new).windows.push(window);
    }
}

fn at(cut: Position) -> Window {
    Window { cut, write: 0 }
}

/// The kinds of each way, in the order in which to check them. Unless `is_first` of its run, a
/// recording leaves out those that look alike in all.
pub fn kinds(recording: &DiskRecording, is_first: bool) -> io::Result<Vec<(Way, Vec<Kind>)>> {
    let mut census = Census::default();
    note_flushes(recording, &mut census);
    note_acks(recording, is_first, &mut census);
    note_rewrites(recording, &mut census)?;
    let first_ack = acked_stretch(recording).start;
    for (cut, event) in recording.events().filter(|&(cut, _)| recording.may_cut(cut)) {
        match *event {
            Event::Mark(Mark::JournalCommit { after_call }) => {
                let way = if first_ack < cut { Way::Commit(after_call) } else { Way::EarlyCommit };
                census.note(way, 0, after_call, at(cut))
            }
            Event::Mark(Mark::MustCheck) => census.note(Way::Marked, 0, (), at(cut)),
            _ => {}
        }
    }
    if is_first || recording.first_fault().is_some() {
        census.note(Way::Marked, 1, (), at(recording.last_cut()));
    }
    let in_order = |(way, kinds): (Way, BTreeMap<KindKey, Kind>)| {
        let mut kinds = Vec::from_iter(kinds.into_values());
        kinds.sort_by_key(|it| (it.rank, it.windows.len()));
        (way, kinds)
    };
    Ok(census.0.into_iter().map(in_order).collect())
}

/// From the first ack to the closing sync.
fn acked_stretch(recording: &DiskRecording) -> Range<Position> {
    let first_ack = recording.events().find(|it| matches!(it.1, Event::Ack { .. }));
    first_ack.map_or(recording.last_cut(), |it| it.0)..recording.closing_sync()
}

/// What the writes between two flushes look like.
fn shape_of(writes: &[DiskWrite]) -> KindKey {
    let sectors: u64 = writes.iter().map(|write| write.sectors.count()).sum();
    let regions = BTreeSet::from_iter(writes.iter().map(|it| it.sectors.first / REGION_SECTORS));
    key_of((writes.len().ilog2(), sectors.ilog2(), regions))
}

fn note_flushes(recording: &DiskRecording, census: &mut Census) {
    let logs = recording.volume_logs();
    let (mut flushed, acked) = (vec![0; logs.len()], acked_stretch(recording));
    let flushes = recording.events().take(recording.last_cut().0).filter_map(|it| match *it.1 {
        Event::Flush { volume, arrived } => Some((it.0, volume, arrived)),
        _ => None,
    });
    // What is never flushed is at risk to the end.
    let end = (0..logs.len()).map(|volume| (recording.last_cut(), volume, recording.last_cut()));
    for (cut, volume, arrived) in flushes.chain(end) {
        let log = &logs[volume];
        let covered = flushed[volume]..log.issued(arrived).max(flushed[volume]);
        flushed[volume] = covered.end;
        if recording.may_cut(cut) && !covered.is_empty() {
            let can_tear = covered.clone().any(|write| !log.tear_points(write).is_empty());
            let shape = shape_of(&log.writes()[covered]);
            // The flushes of a start and of the closing sync are rare, but mostly the filesystem's own.
            let rank = usize::from(!acked.contains(&cut));
            census.note(Way::Flush(volume), rank, shape, at(cut));
            can_tear.then(|| census.note(Way::Tear(volume), rank, shape, at(cut)));
        }
    }
}

fn note_acks(recording: &DiskRecording, is_first: bool, census: &mut Census) {
    // The cut just after each ack, and how many flushes began and ended between its try and it.
    let (mut tries, mut arrivals, mut acks) = (HashMap::new(), Vec::new(), Vec::new());
    for (position, event) in recording.events().take(recording.last_cut().0) {
        match *event {
            Event::Try { op } => drop(tries.insert(op, (position, arrivals.len()))),
            Event::Flush { arrived, .. } => arrivals.push(arrived),
            Event::Ack { op } if position >= recording.first_cut() => {
                let (tried, earlier) = tries.get(&op).copied().unwrap_or_default();
                let flushes = arrivals[earlier..].iter().filter(|&&it| it > tried).count();
                acks.push((position.next(), flushes));
            }
            _ => {}
        }
    }
    let faults = recording.events().filter(|(_, event)| event.is_fault());
    let nexts = faults.map(|(fault, _)| acks.partition_point(|ack| ack.0 <= fault));
    let mut nexts = Vec::from_iter(nexts);
    nexts.dedup();
    // The ack before a fault may rest on a short write, and the first on an unsynced setup.
    let around_faults = nexts.iter().take(FAULTS_MAX).flat_map(|&it| [it, it.saturating_sub(1)]);
    let starts_promise = acks.first().is_some_and(|ack| ack.0 == recording.first_cut().next());
    let edges = acks.len().checked_sub(1).into_iter().chain(around_faults);
    for (rank, place) in edges.chain((is_first || starts_promise).then_some(0)).enumerate() {
        acks.get(place).into_iter().for_each(|ack| census.note(Way::EdgeAck, rank, (), at(ack.0)));
    }
    for stretch in acks.chunk_by(|one, next| (one.1 == 0) == (next.1 == 0)) {
        if let Some(&(cut, 0)) = stretch.last() {
            // One skipped fsync among many is harder to meet by chance, so short stretches come first.
            census.note(Way::UnflushedAck, stretch.len().ilog2() as usize, (), at(cut));
            continue;
        }
        for &(cut, flushes) in stretch {
            let follows_fault = recording.first_fault().is_some_and(|fault| fault < cut);
            census.note(Way::Ack, 0, (flushes.min(FLUSHES_MAX), follows_fault), at(cut));
        }
    }
}

/// Appending to a log rewrites one sector at most, and a tear there harms nothing that was safe.
fn note_rewrites(recording: &DiskRecording, census: &mut Census) -> io::Result<()> {
    let (first, last) = (recording.first_cut(), recording.last_cut());
    let closing = recording.closing_sync();
    for (volume, log) in recording.volume_logs().iter().enumerate() {
        for (index, write) in log.writes().iter().enumerate() {
            let cut = write.durable_at.map_or(last, |at| at.min(last));
            if write.at >= cut || cut < first || log.tear_points(index).is_empty() {
                continue;
            }
            let (old, new) = (log.image(index), log.image(index + 1));
            let mut rewritten = 0;
            for part in old.occupied(write.sectors) {
                rewritten += SectorChanges::between(&old.read(part)?, &new.read(part)?).rewritten;
            }
            if rewritten > 1 {
                // What only the closing sync writes is mostly the filesystem's, and in its journal.
                let rank = usize::from(write.at > closing);
                let alike = (rank == 0).then_some(rewritten.ilog2());
                census.note(Way::Rewrite(volume), rank, alike, Window { cut, write: index });
            }
        }
    }
    Ok(())
}
