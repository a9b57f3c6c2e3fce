//! What a crash does to the writes that are not yet durable.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::cuts::{CutChoice, Rewrite};
use super::recording::{DiskRecording, VolumeLog};
use super::state::Fate;
use crate::sectors::Sectors;
use crate::state::{CrashState, Survivors};
use crate::timeline::Position;
use crate::words::UnflushedPolicy;

/// Bounds the size of a state, however large its torn writes are.
const TEARS_PER_WRITE_MAX: u64 = 64;
const TORN_WRITES_MAX: usize = 64;

/// Which whole writes of one volume survive.
#[derive(Clone, Copy)]
enum Pattern {
    All,
    None,
    Half,
    AllBut(usize),
    Only(usize),
    Before(usize),
}

impl Pattern {
    fn fate(self, write: usize, rng: &mut ChaCha8Rng) -> Fate {
        let kept = match self {
            Pattern::All => true,
            Pattern::None => false,
            Pattern::Half => rng.random_bool(0.5),
            Pattern::AllBut(lost) => write != lost,
            Pattern::Only(kept) => write == kept,
            Pattern::Before(first_lost) => write < first_lost,
        };
        if kept { Fate::Kept } else { Fate::Dropped }
    }
}

/// Crashes a recording at a cut. With too few unflushed writes, the outcome may be milder than
/// the treatment asked for.
pub fn crash(
    recording: &DiskRecording,
    choice: CutChoice,
    treatment: UnflushedPolicy,
    rng: &mut ChaCha8Rng,
) -> CrashState {
    let (cut, volume_logs) = (choice.cut, recording.volume_logs());
    let at_risk: Vec<usize> = (0..volume_logs.len())
        .filter(|&volume| !volume_logs[volume].unflushed(cut).is_empty())
        .collect();
    let aimed = choice.volume.filter(|volume| at_risk.contains(volume));
    let focus = match (treatment, aimed.or_else(|| at_risk.choose(rng).copied())) {
        (UnflushedPolicy::Keep, _) | (_, None) => {
            return CrashState::uniform(recording, cut, &Fate::Kept);
        }
        (UnflushedPolicy::Drop, _) => return CrashState::uniform(recording, cut, &Fate::Dropped),
        (_, Some(focus)) => focus,
    };
    let volumes = volume_logs.iter().enumerate().map(|(volume, log)| {
        let (patterns, torn) = match treatment {
            _ if volume != focus => {
                (vec![Pattern::All, Pattern::None, Pattern::None, Pattern::Half], Vec::new())
            }
            UnflushedPolicy::Tear => {
                (vec![Pattern::All, Pattern::All, Pattern::Half], writes_to_tear(log, cut, rng))
            }
            _ => {
                let one = rng.random_range(log.unflushed(cut));
                let aimed = [Pattern::AllBut(one), Pattern::Only(one)].repeat(2);
                (
                    [aimed, vec![Pattern::Half, Pattern::Half, Pattern::Before(one), Pattern::All]]
                        .concat(),
                    Vec::new(),
                )
            }
        };
        let pattern = patterns[rng.random_range(0..patterns.len())];
        Survivors::choose(log, cut, |write| {
            if !torn.contains(&write) {
                return pattern.fate(write, rng);
            }
            let tears =
                if rng.random_bool(0.4) { 1 } else { rng.random_range(2..=TEARS_PER_WRITE_MAX) };
            tear(log, write, tears, rng)
        })
    });
    CrashState::of_disks(cut, volumes.collect())
}

/// Tears a write that changes data in place. Of the others, all are kept, or many are torn too.
pub fn tear_rewrite(
    recording: &DiskRecording,
    rewrite: Rewrite,
    rng: &mut ChaCha8Rng,
) -> CrashState {
    let Rewrite { cut, volume, write, .. } = rewrite;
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
