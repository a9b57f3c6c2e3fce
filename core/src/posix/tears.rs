//! Some ways to tear a call, for when not every mix of its sectors can be tried.

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::CallRecording;
use super::change::Change;
use crate::call::Call;
use crate::seed::Seed;
use crate::state::{CrashState, Loss};

/// How many ways there are.
pub const TEARS: usize = 8;

/// What one of the ways loses of a change. `None` if it does not fit that.
pub fn tear(change: &Change, way: usize, rng: &mut ChaCha8Rng) -> Option<Loss> {
    let (bytes, sector, block) = (change.bytes.clone(), change.sector_bytes, change.block_bytes());
    let losing = |lost, size| Some(Loss::Part { bytes: Vec::from([lost]), size });
    if change.shrinks() {
        return match way {
            _ if change.freed() == bytes => None,
            0 => losing(bytes.start..change.size_after.next_multiple_of(block), None),
            1 => Some(Loss::Part { bytes: Vec::new(), size: Some(change.size_before) }),
            _ => None,
        };
    }
    if bytes.is_empty() {
        return None;
    }
    let mut bound = |unit: u64| {
        let inner = bytes.start / unit + 1..bytes.end.div_ceil(unit);
        (!inner.is_empty()).then(|| rng.random_range(inner) * unit)
    };
    let (inner, whole_size) = (bound(sector), Some(change.size_after));
    match way {
        0 => losing(inner?..bytes.end, None),
        // A tail of zeroes.
        1 => losing(Some(change.appended()).filter(|it| !it.is_empty())?, whole_size),
        // A long write is often unchanged but for a checksum at its start and some data.
        2 => losing(inner.and(Some(bytes.start + sector))?..bytes.end, None),
        3 => losing(bytes.start..inner.and(Some(bytes.start + sector))?, None),
        4 => losing(bound(block)?..bytes.end, None),
        5 => losing(bytes.start..inner?, None),
        6 => losing(inner?..inner? + sector, whole_size),
        _ => losing(inner.and(Some(bytes.end - sector))?..bytes.end, whole_size),
    }
}

/// Up to `count` states that end with one torn call: the last calls that `picks`, each in another way.
pub fn of_last(
    recording: &CallRecording,
    picks: impl Fn(&Call) -> bool,
    count: usize,
) -> Vec<CrashState> {
    let picked = recording.changes.iter().rev().filter(|it| {
        it.is_write() && recording.may_cut(it.at.next()) && picks(recording.call(it.at))
    });
    let (picked, rng) = (Vec::from_iter(picked.take(count)), &mut Seed(0).rng("tears"));
    let torn = (0..count).zip(picked.iter().cycle()).filter_map(|(turn, change)| {
        let loss = tear(change, turn % TEARS, rng)?;
        Some(recording.losing(change.at.next(), &[(change.at, loss)].into()))
    });
    torn.collect()
}
