//! The order of a recording's crash states. The same recording and seed give the same one.
//!
//! The ways to crash take turns, and within each the kinds of window do, the rarest first. Each time
//! that a kind comes again, another of its windows loses more.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;

use rand::seq::{IndexedRandom, IteratorRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::damage::{self, Losses};
use super::fingerprint::{Fingerprint, Fingerprints};
use super::kinds::{Kind, Way, Window, kinds};
use super::recording::DiskRecording;
use super::state::Fate;
use crate::plan::{KindKey, PlanRequest, Reach, Scope};
use crate::posix::PlannedState;
use crate::state::CrashState;
use crate::timeline::{Event, Position};
use crate::words::UnflushedPolicy;

/// After this many turns in a row without a new state, the recording has no more to give.
const FRUITLESS_MAX: u32 = 400;
/// The most disks that are remembered as checked.
const SEEN_MAX: usize = 200_000;

/// What becomes of the writes before a flush, each time that its kind comes. Later ones are drawn.
const LOSSES: [Losses; 8] = [
    Losses::Lose(1),
    Losses::Keep(0),
    Losses::Keep(1),
    Losses::Lose(0),
    Losses::Lose(2),
    Losses::Keep(2),
    Losses::Tail,
    Losses::Half,
];

pub struct DiskPlan {
    recording: Arc<DiskRecording>,
    allowed: Vec<UnflushedPolicy>,
    rng: ChaCha8Rng,
    /// Each way with its kinds, and each kind with how often it has come.
    turns: VecDeque<(Way, VecDeque<(Kind, usize)>)>,
    keys: Vec<KindKey>,
    kinds_given: usize,
    /// How many more states may be given of kinds that have come before.
    depth: u64,
    fingerprints: Fingerprints,
    /// The cut just after each ack.
    acks: Vec<Position>,
    /// For each content of the disks so far, the most acks that it was held to.
    seen: HashMap<Fingerprint, usize>,
    /// Whether a state differs from the disks as they were when the promise started.
    pub has_change: bool,
}

impl DiskPlan {
    pub fn new(
        recording: &Arc<DiskRecording>,
        request: PlanRequest<'_>,
        rng: &mut ChaCha8Rng,
    ) -> io::Result<DiskPlan> {
        let (mut rng, mut turns) = (ChaCha8Rng::from_rng(rng), VecDeque::new());
        let is_first = request.known_kinds.is_none_or(|known| known.is_empty());
        for (way, mut kinds) in kinds(recording, is_first || request.scope == Scope::NewKinds)? {
            let tears = matches!(way, Way::Rewrite(_) | Way::Tear(_));
            // Under another background, a like window is another test.
            kinds.retain(|it| {
                request.scope != Scope::NewKinds || way <= Way::Marked || !request.is_known(it.key)
            });
            // The last files that a target creates are those which mark its database as finished.
            let latest_first = way == Way::EarlyCommit && request.skips_start;
            for Kind { windows, .. } in &mut kinds {
                if latest_first { windows.reverse() } else { windows.shuffle(&mut rng) }
            }
            if latest_first {
                kinds.sort_by_key(|it| std::cmp::Reverse(it.windows[0].cut));
            }
            if !kinds.is_empty() && (!tears || request.allowed.contains(&UnflushedPolicy::Tear)) {
                turns.push_back((way, VecDeque::from_iter(kinds.into_iter().map(|it| (it, 0)))));
            }
        }
        let fingerprints = Fingerprints::new(recording)?;
        let uniform = |cut, fate| fingerprints.of(&CrashState::uniform(recording, cut, &fate));
        let start = uniform(recording.first_cut(), Fate::Kept)?;
        let allows_more_than = |one| request.allowed.iter().any(|&it| it != one);
        let most = if allows_more_than(UnflushedPolicy::Drop) { Fate::Kept } else { Fate::Dropped };
        let has_change = uniform(recording.last_cut(), most)? != start
            || allows_more_than(UnflushedPolicy::Keep)
                && uniform(recording.first_cut(), Fate::Dropped)? != start;
        let acks = recording.events().filter(|(_, event)| matches!(event, Event::Ack { .. }));
        Ok(DiskPlan {
            recording: recording.clone(),
            allowed: request.allowed.to_vec(),
            keys: turns.iter().flat_map(|(_, kinds)| kinds).map(|(it, _)| it.key).collect(),
            kinds_given: 0,
            depth: request.depth(false),
            acks: acks.map(|(at, _)| at.next()).collect(),
            seen: request.skips_start.then_some((start, usize::MAX)).into_iter().collect(),
            rng,
            turns,
            fingerprints,
            has_change,
        })
    }

    pub fn kinds(&self) -> impl Iterator<Item = KindKey> {
        self.keys.iter().copied()
    }

    pub fn has_kinds_left(&self) -> bool {
        self.kinds_given < self.keys.len()
    }

    pub fn reach(&self) -> Reach {
        let (kinds, kinds_given) = (self.keys.len() as u64, self.kinds_given as u64);
        Reach { kinds, kinds_given, ..Reach::default() }
    }

    /// The next state. The same disks come again only with more acks to honour.
    pub fn take(&mut self) -> io::Result<Option<PlannedState>> {
        let mut fruitless = 0;
        while (self.has_kinds_left() || fruitless < FRUITLESS_MAX && self.depth > 0)
            && let Some((way, mut kinds)) = self.turns.pop_front()
        {
            let (kind, visits) = kinds.pop_front().expect("no way is empty");
            let window = kind.windows[visits % kind.windows.len()];
            let is_drawn = matches!(way, Way::Rewrite(_) | Way::Flush(_) | Way::Tear(_));
            kinds.extend(
                (is_drawn || visits + 1 < kind.windows.len()).then_some((kind, visits + 1)),
            );
            self.turns.extend((!kinds.is_empty()).then_some((way, kinds)));
            self.kinds_given += usize::from(visits == 0);
            fruitless += 1;
            if visits > 0 && self.depth == 0 {
                continue;
            }
            let state = self.state(way, window, visits);
            let Some(state) = latest_cut(&self.recording, &self.allowed, state) else { continue };
            if self.seen.len() >= SEEN_MAX {
                self.seen.clear();
            }
            let disks = self.fingerprints.of(&state)?;
            let acks = self.acks.partition_point(|&it| it <= state.cut);
            if self.seen.get(&disks) < Some(&acks) {
                self.seen.insert(disks, acks);
                self.depth -= u64::from(visits > 0);
                return Ok(Some(PlannedState::plain(state, visits == 0)));
            }
        }
        Ok(None)
    }

    fn state(&mut self, way: Way, Window { cut, write }: Window, visits: usize) -> CrashState {
        let (recording, rng) = (&*self.recording, &mut self.rng);
        match way {
            Way::Rewrite(volume) => damage::tear_rewrite(recording, cut, (volume, write), rng),
            Way::Tear(volume) => damage::crash(recording, cut, volume, Losses::Torn, rng),
            Way::Flush(volume) => {
                let place =
                    if visits < LOSSES.len() { visits } else { rng.random_range(0..LOSSES.len()) };
                let log = &recording.volume_logs()[volume];
                match log.unflushed(cut).choose(rng) {
                    // An earlier cut gives that with no loss, and `latest_cut` moves it on.
                    Some(write) if LOSSES[place] == Losses::Tail => {
                        let cut = log.writes()[write].at.max(recording.first_cut());
                        CrashState::uniform(recording, cut, &Fate::Kept)
                    }
                    _ => damage::crash(recording, cut, volume, LOSSES[place], rng),
                }
            }
            _ if way == Way::Marked || !self.allowed.contains(&UnflushedPolicy::Drop) => {
                CrashState::uniform(recording, cut, &Fate::Kept)
            }
            _ => CrashState::uniform(recording, cut, &Fate::Dropped),
        }
    }
}

/// The state after a power cut at the end of the recording.
pub fn at_end(
    recording: &DiskRecording,
    allowed: &[UnflushedPolicy],
    rng: &mut ChaCha8Rng,
) -> CrashState {
    let (cut, logs) = (recording.last_cut(), recording.volume_logs());
    let at_risk = Vec::from_iter((0..logs.len()).filter(|&it| !logs[it].unflushed(cut).is_empty()));
    match allowed.choose(rng).zip(at_risk.choose(rng)) {
        None | Some((UnflushedPolicy::Keep, _)) => CrashState::uniform(recording, cut, &Fate::Kept),
        Some((UnflushedPolicy::Drop, _)) => CrashState::uniform(recording, cut, &Fate::Dropped),
        Some((UnflushedPolicy::Reorder, &volume)) => {
            let losses = LOSSES[rng.random_range(0..LOSSES.len())];
            damage::crash(recording, cut, volume, losses, rng)
        }
        Some((UnflushedPolicy::Tear, &it)) => damage::crash(recording, cut, it, Losses::Torn, rng),
    }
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
