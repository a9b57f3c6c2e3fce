//! Choosing the crash states of a recording. The same recording and seed give the same plan.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;

use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::cuts::{CutCandidates, CutChoice};
use super::damage;
use super::essential::{essential_states, last_commit_states};
use super::fingerprint::{Fingerprint, Fingerprints};
use super::recording::DiskRecording;
use super::state::Fate;
use crate::state::CrashState;
use crate::timeline::Position;
use crate::words::UnflushedPolicy;

/// After this many draws in a row without a new state, the recording has no more to give.
const FRUITLESS_DRAWS_MAX: u32 = 400;
/// One state in this many tears a write that changes data in place, if one can be drawn.
const REWRITE_TURN: usize = 4;
const REWRITE_DRAWS_MAX: u32 = 8;
/// States are drawn this many at a time, so that a long plan costs nothing until it is used.
const BATCH_STATES: usize = 256;

/// The crash states of a recording, drawn as they are needed. Any leading part is a fair sample.
pub struct DiskPlan {
    recording: Arc<DiskRecording>,
    allowed: Vec<UnflushedPolicy>,
    rng: ChaCha8Rng,
    candidates: CutCandidates,
    fingerprints: Fingerprints,
    essential: std::vec::IntoIter<CrashState>,
    /// The latest cut at which each disk content has been planned.
    seen: HashMap<Fingerprint, Position>,
    batch: VecDeque<CrashState>,
    /// How many more states may be drawn.
    undrawn: usize,
    /// How many of the first states are essential ones, and not drawn by chance.
    pub essential_count: usize,
    /// Whether a state differs from the disks as they were when the promise started.
    pub has_change: bool,
}

/// Plans `count` states, or all that can be found if there are fewer.
pub fn plan(
    recording: &Arc<DiskRecording>,
    allowed: &[UnflushedPolicy],
    count: usize,
    rng: &mut ChaCha8Rng,
) -> io::Result<DiskPlan> {
    DiskPlan::new(recording, allowed, count, rng, essential_states(recording, allowed, true))
}

/// Plans as `plan` does, for a recording that is not the first of its run.
pub fn plan_further(
    recording: &Arc<DiskRecording>,
    allowed: &[UnflushedPolicy],
    count: usize,
    rng: &mut ChaCha8Rng,
) -> io::Result<DiskPlan> {
    DiskPlan::new(recording, allowed, count, rng, essential_states(recording, allowed, false))
}

impl DiskPlan {
    fn new(
        recording: &Arc<DiskRecording>,
        allowed: &[UnflushedPolicy],
        count: usize,
        rng: &mut ChaCha8Rng,
        essential: Vec<CrashState>,
    ) -> io::Result<DiskPlan> {
        let candidates = CutCandidates::new(recording)?;
        let mut plan = DiskPlan {
            recording: recording.clone(),
            allowed: allowed.to_vec(),
            rng: ChaCha8Rng::from_rng(rng),
            essential: essential.into_iter(),
            essential_count: 0,
            candidates,
            fingerprints: Fingerprints::new(recording)?,
            seen: HashMap::new(),
            batch: VecDeque::new(),
            undrawn: count,
            has_change: false,
        };
        plan.draw_batch()?;
        let start = CrashState::uniform(recording, recording.first_cut(), &Fate::Kept);
        let start = plan.fingerprints.of(&start)?;
        plan.has_change = plan.seen.keys().any(|fingerprint| *fingerprint != start);
        Ok(plan)
    }

    /// How many states are still to come, at most. For a short plan it is exact.
    pub fn remaining(&self) -> usize {
        self.batch.len() + self.undrawn
    }

    /// No two states of a batch have the same bytes. Bytes of an earlier batch come again only
    /// with a cut that has more acks to honour.
    fn draw_batch(&mut self) -> io::Result<()> {
        let mut places: HashMap<Fingerprint, usize> = HashMap::new();
        let mut fruitless = 0;
        while self.undrawn > 0 && self.batch.len() < BATCH_STATES {
            fruitless += 1;
            if fruitless > FRUITLESS_DRAWS_MAX {
                self.undrawn = 0;
                break;
            }
            let is_essential = self.essential.len() > 0;
            let state = self.draw(fruitless);
            let Some(state) = latest_cut(&self.recording, &self.allowed, state) else { continue };
            let fingerprint = self.fingerprints.of(&state)?;
            let earlier = self.seen.get(&fingerprint).copied();
            if earlier >= Some(state.cut) {
                continue;
            }
            self.seen.insert(fingerprint, state.cut);
            let acks = |cut| self.candidates.acks_before(cut);
            if let Some(&place) = places.get(&fingerprint) {
                self.batch[place] = state;
            } else if earlier.is_none_or(|cut| acks(cut) < acks(state.cut)) {
                places.insert(fingerprint, self.batch.len());
                self.batch.push_back(state);
                self.essential_count += usize::from(is_essential);
                (self.undrawn, fruitless) = (self.undrawn - 1, 0);
            }
        }
        Ok(())
    }

    /// `attempt` counts the draws for one state, from 1.
    fn draw(&mut self, attempt: u32) -> CrashState {
        let DiskPlan { recording, allowed, rng, candidates, .. } = self;
        self.essential.next().unwrap_or_else(|| {
            // By turns rather than by chance, so that even a short plan has its share.
            let is_due = allowed.contains(&UnflushedPolicy::Tear)
                && self.batch.len() % REWRITE_TURN == 2
                && attempt <= REWRITE_DRAWS_MAX;
            match is_due.then(|| candidates.draw_rewrite(rng)).flatten() {
                Some(rewrite) => damage::tear_rewrite(recording, rewrite, rng),
                None => damage::crash(
                    recording,
                    candidates.draw(rng),
                    draw_treatment(allowed, rng),
                    rng,
                ),
            }
        })
    }
}

impl Iterator for DiskPlan {
    type Item = io::Result<CrashState>;

    fn next(&mut self) -> Option<io::Result<CrashState>> {
        if self.batch.is_empty()
            && let Err(error) = self.draw_batch()
        {
            self.undrawn = 0;
            return Some(Err(error));
        }
        self.batch.pop_front().map(Ok)
    }
}

/// Up to `count` states of a recording that has no acks of its own, such as that of a recovery.
/// Each differs from the others, and from the disks before it.
pub fn sample(
    recording: &Arc<DiskRecording>,
    allowed: &[UnflushedPolicy],
    count: usize,
    rng: &mut ChaCha8Rng,
) -> io::Result<DiskPlan> {
    let start = CrashState::uniform(recording, recording.first_cut(), &Fate::Kept);
    let essential = [vec![start], last_commit_states(recording, allowed)].concat();
    let mut plan = DiskPlan::new(recording, allowed, count + 1, rng, essential)?;
    plan.batch.pop_front();
    plan.essential_count = 0;
    Ok(plan)
}

/// The state after a power cut at the end of the recording.
pub fn at_end(
    recording: &DiskRecording,
    allowed: &[UnflushedPolicy],
    rng: &mut ChaCha8Rng,
) -> CrashState {
    let choice = CutChoice { cut: recording.last_cut(), volume: None };
    damage::crash(recording, choice, draw_treatment(allowed, rng), rng)
}

fn draw_treatment(allowed: &[UnflushedPolicy], rng: &mut ChaCha8Rng) -> UnflushedPolicy {
    let weight = |treatment: &UnflushedPolicy| match treatment {
        UnflushedPolicy::Keep => 1,
        UnflushedPolicy::Drop => 2,
        UnflushedPolicy::Reorder | UnflushedPolicy::Tear => 3,
    };
    allowed.choose_weighted(rng, weight).copied().unwrap_or(UnflushedPolicy::Keep)
}

/// Moves the cut as late as the same disk content allows, since a later cut has more acks to
/// hold it to. `None` if no allowed treatment gives the state.
fn latest_cut(
    recording: &DiskRecording,
    allowed: &[UnflushedPolicy],
    mut state: CrashState,
) -> Option<CrashState> {
    let (mut before_durable, mut before_write) = (recording.last_cut(), recording.last_cut());
    for (survivors, log) in state.volumes().iter().zip(recording.volume_logs()) {
        let first_lost = log.writes().get(survivors.intact_prefix);
        let next_write = log.writes().get(log.issued(state.cut));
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
