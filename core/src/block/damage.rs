//! What a crash does to the writes that are not yet durable.

use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand_chacha::ChaCha8Rng;

use super::recording::{DiskRecording, VolumeLog};
use super::state::Fate;
use crate::sectors::Sectors;
use crate::state::{CrashState, Survivors};
use crate::timeline::Position;

/// Bounds the size of a state, however large its torn writes are.
const TEARS_PER_WRITE_MAX: u64 = 64;
const TORN_WRITES_MAX: usize = 64;

/// What becomes of the unflushed writes of one volume.
#[derive(Clone, Copy, PartialEq)]
pub enum Losses {
    /// This many are lost whole.
    Lose(usize),
    /// All but this many are.
    Keep(usize),
    /// All from some write on are.
    Tail,
    Half,
    /// One is torn, or many are.
    Torn,
}

/// Crashes a recording at a cut, with these losses on one volume. What the others lose is drawn.
pub fn crash(
    recording: &DiskRecording,
    cut: Position,
    focus: usize,
    losses: Losses,
    rng: &mut ChaCha8Rng,
) -> CrashState {
    const OF_OTHERS: [Losses; 4] =
        [Losses::Lose(0), Losses::Keep(0), Losses::Keep(0), Losses::Half];
    let volumes = recording.volume_logs().iter().enumerate().map(|(volume, log)| {
        let losses = match losses {
            Losses::Lose(0) => losses,
            _ if volume == focus => losses,
            _ => OF_OTHERS[rng.random_range(0..OF_OTHERS.len())],
        };
        let picked = match losses {
            Losses::Lose(count) | Losses::Keep(count) => log.unflushed(cut).sample(rng, count),
            Losses::Tail | Losses::Half => log.unflushed(cut).sample(rng, 1),
            Losses::Torn => writes_to_tear(log, cut, rng),
        };
        let keeps_others = rng.random_bool(0.7);
        Survivors::choose(log, cut, |write| {
            let is_kept = match losses {
                Losses::Torn if picked.contains(&write) => {
                    let is_once = rng.random_bool(0.4);
                    let tears = if is_once { 1 } else { rng.random_range(2..=TEARS_PER_WRITE_MAX) };
                    return tear(log, write, tears, rng);
                }
                Losses::Torn => keeps_others || rng.random_bool(0.5),
                Losses::Lose(_) => !picked.contains(&write),
                Losses::Keep(_) => picked.contains(&write),
                Losses::Tail => write < picked[0],
                Losses::Half => rng.random_bool(0.5),
            };
            if is_kept { Fate::Kept } else { Fate::Dropped }
        })
    });
    CrashState::of_disks(cut, volumes.collect())
}

/// Tears a write that changes data in place. Of the others, all are kept, or many are torn too.
pub fn tear_rewrite(
    recording: &DiskRecording,
    cut: Position,
    (volume, write): (usize, usize),
    rng: &mut ChaCha8Rng,
) -> CrashState {
    let log = &recording.volume_logs()[volume];
    let torn = [writes_to_tear(log, cut, rng), vec![write]].concat();
    let survivors = Survivors::choose(log, cut, |write| {
        // Many tears, since only one between two changed sectors does any harm.
        if torn.contains(&write) { tear(log, write, TEARS_PER_WRITE_MAX, rng) } else { Fate::Kept }
    });
    CrashState::uniform(recording, cut, &Fate::Kept).with_volume(volume, survivors)
}

/// Picks the writes to tear: one, or many at once.
fn writes_to_tear(log: &VolumeLog, cut: Position, rng: &mut ChaCha8Rng) -> Vec<usize> {
    let tearable: Vec<usize> =
        log.unflushed(cut).filter(|&write| !log.tear_points(write).is_empty()).collect();
    let count = if rng.random_bool(0.5) { 1 } else { TORN_WRITES_MAX };
    tearable.sample(rng, count).copied().collect()
}

/// Splits a write at up to `tears` places, and keeps every other part.
fn tear(log: &VolumeLog, write: usize, tears: u64, rng: &mut ChaCha8Rng) -> Fate {
    let (sectors, points) = (log.writes()[write].sectors, log.tear_points(write));
    let tears = tears.min(points.end - points.start);
    let mut bounds: Vec<u64> =
        (0..tears).map(|_| rng.random_range(points.clone()) * log.atomic_sectors).collect();
    bounds.extend([sectors.first, sectors.end]);
    bounds.sort_unstable();
    bounds.dedup();
    let parts = bounds.windows(2).skip(rng.random_range(0..2)).step_by(2);
    Fate::Torn(parts.map(|part| Sectors { first: part[0], end: part[1] }).collect())
}
