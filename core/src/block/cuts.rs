//! Where to cut. Uniformly random cuts miss the rare moments at which most bugs show.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::change::SectorChanges;
use super::recording::{DiskRecording, DiskWrite};
use crate::timeline::{Event, Mark, Position};

/// Writes within this many sectors (16 MiB) go to the same part of a disk.
const REGION_SECTORS: u64 = 1 << 15;
/// How many events on either side of a fault count as near it.
const NEAR_FAULT_EVENTS: usize = 24;
/// How many flushes after a rare one may still depend on it.
const AFTERMATH_FLUSHES: usize = 6;
/// More rewrites than this do not make a volume likelier to be torn.
const REWRITES_PER_VOLUME: usize = 32;

/// A cut, and the volume whose writes made it interesting.
#[derive(Clone, Copy, Debug)]
pub struct CutChoice {
    pub cut: Position,
    pub volume: Option<usize>,
}

/// A write that changes data in place, and a cut at which it is not yet durable.
#[derive(Clone, Copy, Debug)]
pub struct Rewrite {
    pub cut: Position,
    pub volume: usize,
    pub write: usize,
    weight: u64,
}

/// What the writes between two flushes look like. A log's many flushes share a few shapes; a
/// checkpoint's have shapes of their own, so drawing by shape favours the rare and the new.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    writes_log2: u32,
    sectors_log2: u32,
    regions: BTreeSet<u64>,
}

impl Shape {
    fn of(writes: &[DiskWrite]) -> Shape {
        Shape {
            writes_log2: writes.len().ilog2(),
            sectors_log2: writes.iter().map(|write| write.sectors.count()).sum::<u64>().ilog2(),
            regions: writes.iter().map(|write| write.sectors.first / REGION_SECTORS).collect(),
        }
    }
}

/// The flushes of one shape, as indexes into `CutCandidates::flushes`.
struct FlushGroup {
    weight: u32,
    flushes: Vec<usize>,
}

#[derive(Clone, Copy)]
enum CutStrategy {
    RareFlush,
    AfterRareFlush,
    AnyFlush,
    AfterAck,
    NearFault,
    AckAfterFault,
    AfterJournalCommit,
    InClosingSync,
    Anywhere,
}

const STRATEGIES: [(CutStrategy, u32); 9] = [
    (CutStrategy::RareFlush, 8),
    (CutStrategy::AfterRareFlush, 3),
    (CutStrategy::AnyFlush, 2),
    (CutStrategy::AfterAck, 3),
    (CutStrategy::NearFault, 4),
    (CutStrategy::AckAfterFault, 4),
    (CutStrategy::AfterJournalCommit, 16),
    (CutStrategy::InClosingSync, 1),
    (CutStrategy::Anywhere, 2),
];

/// The places in a recording that are worth a cut.
pub struct CutCandidates {
    first: Position,
    last: Position,
    /// Just before each answer to a flush that has something to write.
    flushes: Vec<CutChoice>,
    /// For each volume that has flushes, their shapes.
    shapes: Vec<Vec<FlushGroup>>,
    /// For each volume that has any.
    rewrites: Vec<Vec<Rewrite>>,
    after_acks: Vec<Position>,
    faults: Vec<Position>,
    /// The journal commits behind the target's back, by the kind of call that they followed.
    commits: Vec<Vec<Position>>,
    closing_sync: Option<Position>,
}

impl CutCandidates {
    pub fn new(recording: &DiskRecording) -> io::Result<CutCandidates> {
        let (first, last) = (recording.first_cut(), recording.last_cut());
        let mut candidates = CutCandidates {
            first,
            last,
            flushes: Vec::new(),
            shapes: Vec::new(),
            rewrites: rewrites(recording)?,
            after_acks: Vec::new(),
            faults: Vec::new(),
            commits: Vec::new(),
            closing_sync: None,
        };
        let mut flushed = vec![0; recording.volume_logs().len()];
        let mut shapes: BTreeMap<usize, BTreeMap<Shape, Vec<usize>>> = BTreeMap::new();
        let mut commits: BTreeMap<u32, Vec<Position>> = BTreeMap::new();
        for (at, event) in recording.events().take(last.0) {
            match *event {
                Event::Flush { volume, arrived } => {
                    let log = &recording.volume_logs()[volume];
                    let covered = flushed[volume]..log.issued(arrived).max(flushed[volume]);
                    flushed[volume] = covered.end;
                    if at >= first && !covered.is_empty() {
                        let shape = Shape::of(&log.writes()[covered]);
                        shapes
                            .entry(volume)
                            .or_default()
                            .entry(shape)
                            .or_default()
                            .push(candidates.flushes.len());
                        candidates.flushes.push(CutChoice { cut: at, volume: Some(volume) });
                    }
                }
                _ if at < first => {}
                Event::Ack { .. } => candidates.after_acks.push(at.next()),
                _ if event.is_fault() => candidates.faults.push(at),
                Event::Mark(Mark::JournalCommit { after_call }) => {
                    commits.entry(after_call).or_default().push(at)
                }
                Event::Mark(Mark::Sync) => candidates.closing_sync = Some(at),
                _ => {}
            }
        }
        let group = |(shape, flushes): (Shape, Vec<usize>)| FlushGroup {
            weight: 1 + shape.writes_log2,
            flushes,
        };
        candidates.shapes =
            shapes.into_values().map(|shapes| shapes.into_iter().map(group).collect()).collect();
        candidates.commits = commits.into_values().collect();
        Ok(candidates)
    }

    pub fn draw_rewrite(&self, rng: &mut ChaCha8Rng) -> Option<Rewrite> {
        // A recycled log is all rewrites, and must not crowd out the pages on another volume.
        let share = |volume: &Vec<Rewrite>| {
            volume.iter().take(REWRITES_PER_VOLUME).map(|rewrite| rewrite.weight).sum::<u64>()
        };
        let volume = self.rewrites.choose_weighted(rng, share).ok()?;
        volume.choose_weighted(rng, |rewrite| rewrite.weight).ok().copied()
    }

    pub fn acks_before(&self, cut: Position) -> usize {
        self.after_acks.partition_point(|&after| after <= cut)
    }

    pub fn draw(&self, rng: &mut ChaCha8Rng) -> CutChoice {
        loop {
            let (strategy, _) = STRATEGIES
                .choose_weighted(rng, |(_, weight)| *weight)
                .expect("the weights are positive");
            if let Some(choice) = self.draw_by(*strategy, rng) {
                return choice;
            }
        }
    }

    /// `None` if the recording has no such place.
    fn draw_by(&self, strategy: CutStrategy, rng: &mut ChaCha8Rng) -> Option<CutChoice> {
        let (from, to) = match strategy {
            CutStrategy::RareFlush => return Some(self.flushes[self.rare_flush(rng)?]),
            CutStrategy::AfterRareFlush => {
                let later = self.rare_flush(rng)? + rng.random_range(1..=AFTERMATH_FLUSHES);
                return self.flushes.get(later).copied();
            }
            CutStrategy::AnyFlush => return self.flushes.choose(rng).copied(),
            CutStrategy::AfterAck => {
                return Some(CutChoice { cut: *self.after_acks.choose(rng)?, volume: None });
            }
            CutStrategy::NearFault => {
                let fault = self.faults.choose(rng)?.0;
                (fault.saturating_sub(NEAR_FAULT_EVENTS), fault + NEAR_FAULT_EVENTS)
            }
            CutStrategy::AckAfterFault => {
                let later = &self.after_acks[self.acks_before(*self.faults.first()?)..];
                return Some(CutChoice { cut: *later.choose(rng)?, volume: None });
            }
            CutStrategy::AfterJournalCommit => {
                let cut = *self.commits.choose(rng)?.choose(rng)?;
                return Some(CutChoice { cut, volume: None });
            }
            CutStrategy::InClosingSync => (self.closing_sync?.0, self.last.0),
            CutStrategy::Anywhere => (self.first.0, self.last.0),
        };
        let cut = Position(rng.random_range(from.max(self.first.0)..=to.min(self.last.0)));
        Some(CutChoice { cut, volume: None })
    }

    fn rare_flush(&self, rng: &mut ChaCha8Rng) -> Option<usize> {
        let group = self.shapes.choose(rng)?.choose_weighted(rng, |group| group.weight).ok()?;
        group.flushes.choose(rng).copied()
    }
}

/// Appending to a log rewrites one sector at most, and a tear there harms nothing that was safe.
fn rewrites(recording: &DiskRecording) -> io::Result<Vec<Vec<Rewrite>>> {
    let (first, last) = (recording.first_cut(), recording.last_cut());
    let closing_sync =
        recording.events().rfind(|(_, event)| **event == Event::Mark(Mark::Sync)).map(|(at, _)| at);
    let mut volumes = Vec::new();
    for (volume, log) in recording.volume_logs().iter().enumerate() {
        let mut found = Vec::new();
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
                let worth = if closing_sync.is_some_and(|sync| write.at > sync) { 1 } else { 8 };
                found.push(Rewrite {
                    cut,
                    volume,
                    write: index,
                    weight: worth * u64::from(rewritten.ilog2()),
                });
            }
        }
        volumes.push(found);
    }
    volumes.retain(|found| !found.is_empty());
    Ok(volumes)
}
