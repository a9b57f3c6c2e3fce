//! Choosing the crash states of a recording. The same recording and seed give the same plan.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::build;
use super::draw::Candidates;
use super::recording::CallRecording;
use super::tree::Tree;
use crate::state::{CrashState, LostCalls, PlanRequest};
use crate::words::UnflushedPolicy;

/// After this many draws in a row without a new state, the recording has no more to give.
const FRUITLESS_DRAWS_MAX: u32 = 100;
/// States are drawn this many at a time, so that a long plan costs nothing until it is used.
const BATCH_STATES: usize = 64;
/// A batch ends early once its states lose this many calls in all, since each takes memory.
const BATCH_LOSSES: usize = 100_000;
/// Listing every plain state is given up once this many calls have been replayed for it.
const LISTING_CALLS_MAX: usize = 4_000_000;

/// The fingerprint of each volume.
type Fingerprints = Vec<u128>;

/// The crash states of a recording, drawn as they are needed. No two have the same files, unless
/// the later one has more acks to honour.
pub struct CallPlan {
    recording: Arc<CallRecording>,
    allowed: Vec<UnflushedPolicy>,
    rng: ChaCha8Rng,
    candidates: Candidates,
    /// For the files of each state so far: its place in the plan, and the acks before its cut.
    seen: HashMap<Fingerprints, (usize, usize)>,
    batch: VecDeque<CrashState>,
    taken: usize,
    /// How many more states may be drawn.
    undrawn: usize,
    /// How many states there are of the plain kinds, if the plan begins with them all.
    plain_count: Option<usize>,
    /// How many of the first states are essential ones, and not drawn by chance.
    pub essential_count: usize,
    /// Whether a state differs from the volumes as they were when the promise started.
    pub has_change: bool,
}

impl CallPlan {
    pub fn new(
        recording: &Arc<CallRecording>,
        request: PlanRequest<'_>,
        rng: &mut ChaCha8Rng,
    ) -> CallPlan {
        let mut plan = CallPlan {
            recording: recording.clone(),
            allowed: request.allowed.to_vec(),
            rng: ChaCha8Rng::from_rng(rng),
            candidates: Candidates::new(recording),
            seen: HashMap::new(),
            batch: VecDeque::new(),
            taken: 0,
            undrawn: request.count,
            plain_count: None,
            essential_count: 0,
            has_change: false,
        };
        let start =
            plan.fingerprints(&CrashState::of_calls(recording.first_cut(), LostCalls::new()));
        let begin = |plan: &mut CallPlan| {
            (plan.batch, plan.undrawn) = (VecDeque::new(), request.count);
            plan.seen.clear();
            plan.seen.extend(request.skips_start.then(|| (start.clone(), (0, usize::MAX))));
        };
        begin(&mut plan);
        plan.plain_count = plan.list_plain(request.share.min(request.count));
        if plan.plain_count.is_none() {
            begin(&mut plan);
            plan.candidates.essential().into_iter().for_each(|state| _ = plan.offer(state));
            plan.essential_count = plan.batch.len();
        }
        plan.draw_batch();
        plan.has_change = plan.seen.keys().any(|files| *files != start);
        plan
    }

    /// How many states are still to come, at most. For a short plan it is exact.
    pub fn remaining(&self) -> usize {
        self.batch.len() + self.undrawn
    }

    /// Whether every state of the plain kinds has been taken.
    pub fn is_exhaustive(&self) -> bool {
        let plain = [UnflushedPolicy::Keep, UnflushedPolicy::Drop, UnflushedPolicy::Reorder];
        plain.iter().all(|it| self.allowed.contains(it))
            && self.plain_count.is_some_and(|count| self.taken >= count)
    }

    /// Plans every state of the plain kinds, and counts them. `None` if there are more than `most`.
    fn list_plain(&mut self, most: usize) -> Option<usize> {
        let calls = self.recording.changes.len();
        let affordable = LISTING_CALLS_MAX / calls.max(1);
        if affordable < calls {
            return None;
        }
        let candidates = Candidates::new(&self.recording);
        let wanted = std::mem::replace(&mut self.undrawn, usize::MAX);
        for (tried, state) in candidates.all_plain().enumerate() {
            self.offer(state);
            if self.batch.len() > most || tried > affordable {
                return None;
            }
        }
        self.undrawn = wanted - self.batch.len();
        Some(self.batch.len())
    }

    fn is_batch_full(&self) -> bool {
        let losses = self.batch.iter().map(|state| state.lost_calls().len());
        self.batch.len() >= BATCH_STATES || losses.sum::<usize>() >= BATCH_LOSSES
    }

    fn draw_batch(&mut self) {
        let mut fruitless = 0;
        while self.undrawn > 0 && !self.is_batch_full() {
            let is_new = self.candidates.draw(&mut self.rng).is_some_and(|state| self.offer(state));
            fruitless = if is_new { 0 } else { fruitless + 1 };
            if fruitless == FRUITLESS_DRAWS_MAX {
                self.undrawn = 0;
            }
        }
    }

    /// Returns whether the plan has grown by this state.
    fn offer(&mut self, state: CrashState) -> bool {
        let is_allowed =
            self.recording.treatment(&state).is_none_or(|it| self.allowed.contains(&it));
        if !is_allowed || self.undrawn == 0 {
            return false;
        }
        let (files, acks) = (self.fingerprints(&state), self.candidates.acks_before(state.cut));
        let end = self.taken + self.batch.len();
        let place = match self.seen.get(&files) {
            Some(&(_, earlier_acks)) if earlier_acks >= acks => return false,
            Some(&(place, _)) if place >= self.taken => place,
            _ => end,
        };
        self.seen.insert(files, (place, acks));
        if place == end {
            self.batch.push_back(state);
            self.undrawn -= 1;
        } else {
            self.batch[place - self.taken] = state;
        }
        place == end
    }

    fn fingerprints(&self, state: &CrashState) -> Fingerprints {
        build::build(&self.recording, state).iter().map(Tree::fingerprint).collect()
    }
}

impl Iterator for CallPlan {
    type Item = CrashState;

    fn next(&mut self) -> Option<CrashState> {
        if self.batch.is_empty() {
            self.draw_batch();
        }
        self.batch.pop_front().inspect(|_| self.taken += 1)
    }
}
