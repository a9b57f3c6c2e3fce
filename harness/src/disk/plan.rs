//! Choosing the crash states of a recording. The same recording and seed give the same plan.

use std::collections::BTreeMap;
use std::io;

use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::aim::{Aim, Sights};
use super::fingerprint::{Fingerprint, Fingerprints};
use super::{CrashState, Event, Fate, Mark, Position, Recording, damage};
use crate::scenario::Treatment;

/// After this many draws in a row without a new state, the recording has no more to give.
const FRUITLESS_DRAWS_MAX: u32 = 400;
/// One state in this many tears a write that changes data in place, if one can be drawn.
const REWRITE_TURN: usize = 4;
const REWRITE_DRAWS_MAX: u32 = 8;

pub struct Plan {
    /// No two have the same disk content. Any leading part is a fair sample of the whole.
    pub states: Vec<CrashState>,
    /// Whether any of them differs from the disks as they were when the promise started.
    pub has_change: bool,
}

/// Plans `count` states, or all that can be found if there are fewer.
pub fn plan(
    recording: &Recording,
    allowed: &[Treatment],
    count: usize,
    rng: &mut ChaCha8Rng,
) -> io::Result<Plan> {
    let sights = Sights::new(recording)?;
    draw(recording, &sights, allowed, essential_states(recording, &sights, allowed), count, rng)
}

fn draw(
    recording: &Recording,
    sights: &Sights,
    allowed: &[Treatment],
    essential: Vec<CrashState>,
    count: usize,
    rng: &mut ChaCha8Rng,
) -> io::Result<Plan> {
    let fingerprints = Fingerprints::new(recording)?;
    let mut states: Vec<CrashState> = Vec::new();
    let mut seen: BTreeMap<Fingerprint, usize> = BTreeMap::new();
    let mut essential = essential.into_iter();
    let mut fruitless = 0;
    while states.len() < count && fruitless < FRUITLESS_DRAWS_MAX {
        fruitless += 1;
        let state = essential.next().unwrap_or_else(|| {
            // By turns rather than by chance, so that even a short plan has its share.
            let is_due = allowed.contains(&Treatment::Tear)
                && states.len() % REWRITE_TURN == 2
                && fruitless <= REWRITE_DRAWS_MAX;
            match is_due.then(|| sights.draw_rewrite(rng)).flatten() {
                Some(rewrite) => damage::tear_rewrite(recording, rewrite, rng),
                None => {
                    damage::crash(recording, sights.draw(rng), draw_treatment(allowed, rng), rng)
                }
            }
        });
        let Some(state) = latest_cut(recording, allowed, state) else { continue };
        let index = *seen.entry(fingerprints.of(&state)?).or_insert(states.len());
        match states.get_mut(index) {
            Some(twin) if twin.cut < state.cut => *twin = state,
            Some(_) => {}
            None => {
                states.push(state);
                fruitless = 0;
            }
        }
    }
    let start =
        fingerprints.of(&CrashState::uniform(recording, recording.first_cut(), &Fate::Kept))?;
    Ok(Plan { states, has_change: seen.keys().any(|fingerprint| *fingerprint != start) })
}

/// Up to `count` states of a recording that has no acks of its own, such as that of a recovery.
/// Each differs from the others, and from the disks before it.
pub fn sample(
    recording: &Recording,
    allowed: &[Treatment],
    count: usize,
    rng: &mut ChaCha8Rng,
) -> io::Result<Vec<CrashState>> {
    let start = CrashState::uniform(recording, recording.first_cut(), &Fate::Kept);
    let plan = draw(recording, &Sights::new(recording)?, allowed, vec![start], count + 1, rng)?;
    Ok(plan.states.into_iter().skip(1).collect())
}

/// The state after a power cut at the end of the recording.
pub fn at_end(recording: &Recording, allowed: &[Treatment], rng: &mut ChaCha8Rng) -> CrashState {
    let aim = Aim { cut: recording.last_cut(), volume: None };
    damage::crash(recording, aim, draw_treatment(allowed, rng), rng)
}

/// What every plan starts with: the last ack with the least on disk, and the marked places.
fn essential_states(
    recording: &Recording,
    sights: &Sights,
    allowed: &[Treatment],
) -> Vec<CrashState> {
    let harshest = if allowed.contains(&Treatment::Drop) { Fate::Dropped } else { Fate::Kept };
    let last_ack = sights.after_last_ack().map(|cut| (cut, harshest));
    let marks = recording.events().filter(|(_, event)| **event == Event::Mark(Mark::MustCheck));
    let cuts = marks.map(|(at, _)| at).chain([recording.last_cut()]);
    let in_range = |cut: &Position| (recording.first_cut()..=recording.last_cut()).contains(cut);
    let all = last_ack.into_iter().chain(cuts.filter(in_range).map(|cut| (cut, Fate::Kept)));
    all.map(|(cut, fate)| CrashState::uniform(recording, cut, &fate)).collect()
}

fn draw_treatment(allowed: &[Treatment], rng: &mut ChaCha8Rng) -> Treatment {
    let weight = |treatment: &Treatment| match treatment {
        Treatment::Keep => 1,
        Treatment::Drop => 2,
        Treatment::Reorder | Treatment::Tear => 3,
    };
    allowed.choose_weighted(rng, weight).copied().unwrap_or(Treatment::Keep)
}

/// Moves the cut as late as the same disk content allows, since a later cut has more acks to
/// hold it to. `None` if no allowed treatment gives the state.
fn latest_cut(
    recording: &Recording,
    allowed: &[Treatment],
    mut state: CrashState,
) -> Option<CrashState> {
    let (mut before_durable, mut before_write) = (recording.last_cut(), recording.last_cut());
    for (survivors, track) in state.volumes.iter().zip(recording.tracks()) {
        let first_lost = track.writes().get(survivors.leading);
        let next_write = track.writes().get(track.issued(state.cut));
        before_durable = first_lost
            .and_then(|write| write.durable_at)
            .map_or(before_durable, |at| at.min(before_durable));
        before_write = next_write.map_or(before_write, |write| write.at.min(before_write));
    }
    for cut in [before_durable, before_write.min(before_durable), state.cut] {
        state.cut = cut;
        if state.treatment(recording).is_none_or(|treatment| allowed.contains(&treatment)) {
            return Some(state);
        }
    }
    None
}
