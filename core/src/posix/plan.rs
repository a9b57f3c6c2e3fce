//! The order of a recording's crash states. The same recording, seed and recoveries give the same one.
//!
//! Each kind of window comes first, once. Then the shapes of window take turns, and within each its
//! windows do. A window gives states by their number of losses and from its explorer, by turns, until
//! the explorer has covered it.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::build::build;
use super::explore::{Class, Explorer, Look, Parts, count_states};
use super::kinds::{self, Kind, Label};
use super::planned::{Answer, Lesson, PlannedState, Question};
use super::recording::CallRecording;
use super::windows::{self, ByLosses, Cuts};
use crate::plan::{KindKey, PlanRequest, Reach, Scope, key_of};
use crate::state::{CrashState, Loss, LostCalls};
use crate::timeline::{Event, Position};
use crate::words::UnflushedPolicy;

/// Watching a recovery slows it, so a window with at most this many states has them all recovered.
const UNWATCHED_STATES_MAX: u64 = 32;
/// An explorer with at most this many regions waiting may soon be done. Once its window's kills have been
/// given, it gets all turns but one in 8. Otherwise it gets every other one.
const SHORT_BACKLOG: usize = 64;
/// After this many states in a row that are not new, no more are looked for but by explorers.
const FRUITLESS_MAX: u32 = 2_000;
/// Limits on memory: the parts that are kept between turns, the regions that wait, and the files that
/// are known to have been checked.
const CACHED_PARTS_MAX: usize = 100_000;
const REGIONS_MAX: usize = 300_000;
const SEEN_MAX: usize = 200_000;

pub struct CallPlan {
    recording: Arc<CallRecording>,
    allowed: Vec<UnflushedPolicy>,
    may_watch: bool,
    rng: ChaCha8Rng,
    labels: Vec<(Position, Label)>,
    kinds: Vec<Kind>,
    kinds_given: usize,
    windows: Vec<Window>,
    /// The windows that have states to give, by their shapes.
    turns: VecDeque<VecDeque<usize>>,
    /// How many more states they may give.
    depth: u64,
    twins: VecDeque<PlannedState>,
    /// The cuts at which the judge's demands change.
    moments: Vec<Position>,
    /// For the files of each state so far, the first and the last moment at which they were judged.
    seen: HashMap<u128, (usize, usize)>,
    cached_parts: usize,
    regions: usize,
    is_unrepeatable: bool,
    /// Whether a state differs from the volumes as they were when the promise started.
    pub has_change: bool,
}

struct Window {
    cuts: Cuts,
    is_wanted: bool,
    /// What it has given, from its first turn on.
    progress: Option<Box<Progress>>,
}

struct Progress {
    by_losses: ByLosses,
    /// `None` if the window cannot be explored.
    explorer: Option<Explorer>,
    parts: Option<Arc<Parts>>,
    states: Option<u64>,
    turns: u64,
    /// Whether it is out of the turns until its explorer hears of a recovery.
    is_waiting: bool,
    /// Whether the explorer's end would be a proof.
    is_exact: bool,
    open_twins: u32,
}

impl Progress {
    fn is_proven(&self) -> bool {
        self.is_exact
            && self.open_twins == 0
            && self.explorer.as_ref().is_some_and(Explorer::is_done)
    }
}

impl CallPlan {
    pub fn new(
        recording: &Arc<CallRecording>,
        request: PlanRequest<'_>,
        rng: &mut ChaCha8Rng,
    ) -> CallPlan {
        let (mut rng, labels) = (ChaCha8Rng::from_rng(rng), kinds::labels(recording));
        let wanted = (request.allowed, request.scope == Scope::FirstStart);
        let mut kinds = kinds::kinds(recording, &labels, wanted, &mut rng);
        kinds.retain(|it| it.is_edge() || !request.is_known(it.key));
        let new_cuts = Vec::from_iter(kinds.iter().filter(|it| !it.is_edge()).map(|it| it.cut));
        let is_narrow = request.scope == Scope::NewKinds && !new_cuts.is_empty();
        let window = |cuts: Cuts| {
            let is_wanted = !is_narrow || new_cuts.iter().any(|it| cuts.contains(it));
            Window { cuts, is_wanted, progress: None }
        };
        let is_moment = |event: &Event| {
            matches!(event, Event::Try { .. } | Event::Ack { .. } | Event::Nack { .. })
        };
        let events = recording.events().filter(|(_, event)| is_moment(event)).map(|it| it.0.next());
        let mut moments = Vec::from_iter(events.chain(request.stricter_from.iter().copied()));
        moments.sort_unstable();
        let mut plan = CallPlan {
            recording: recording.clone(),
            allowed: request.allowed.to_vec(),
            may_watch: request.may_watch,
            windows: windows::windows(recording).into_iter().map(window).collect(),
            depth: request.depth(!new_cuts.is_empty()),
            rng,
            labels,
            kinds,
            kinds_given: 0,
            turns: VecDeque::new(),
            twins: VecDeque::new(),
            moments,
            seen: HashMap::new(),
            cached_parts: 0,
            regions: 0,
            is_unrepeatable: false,
            has_change: false,
        };
        plan.deal_turns();
        let (first, keeping) =
            (recording.first_cut(), |cut| CrashState::of_calls(cut, LostCalls::new()));
        let start = plan.fingerprint(&keeping(first));
        let changes =
            recording.changes.iter().map(|it| it.at.next()).filter(|&it| recording.may_cut(it));
        let mut samples =
            [keeping(recording.last_cut()), recording.risks(first).losing_all(|_| true)]
                .into_iter()
                .chain(changes.take(UNWATCHED_STATES_MAX as usize).map(keeping));
        plan.has_change = samples.any(|state| plan.fingerprint(&state) != start);
        plan.seen.extend(request.skips_start.then_some((start, (0, usize::MAX))));
        plan
    }

    fn deal_turns(&mut self) {
        let wanted = self.windows.iter().enumerate().filter(|(_, it)| it.is_wanted);
        let wanted = wanted.map(|(index, it)| (index, it.cuts.clone()));
        let shapes = windows::by_shape(wanted, &self.labels, &mut self.rng);
        self.turns = shapes.into_iter().map(VecDeque::from).collect();
    }

    /// Leaves out the windows whose states `other` has too. That is the same recording with more syncs.
    pub fn narrow_to_beyond(&mut self, other: &CallRecording) {
        let beyond = windows::cuts_with_more_at_risk(&self.recording, other);
        let is_beyond =
            |cut: &Position| beyond.iter().any(|it| it.start() < cut && cut <= it.end());
        self.kinds.retain(|it| is_beyond(&it.cut));
        self.windows.iter_mut().for_each(|it| it.is_wanted = is_beyond(it.cuts.end()));
        self.deal_turns();
    }

    pub fn kinds(&self) -> impl Iterator<Item = KindKey> {
        self.kinds.iter().filter(|it| !it.is_edge()).map(|it| it.key)
    }

    /// A hash that is the same for recordings which put the same calls at risk.
    pub fn outline(&self) -> u64 {
        let is_at_risk = |&&(at, _): &&(Position, Label)| {
            self.recording.change(at).map_or(at, |it| it.durable_at) >= self.recording.first_cut()
        };
        let steps = self.labels.iter().filter(is_at_risk);
        let bytes = |at| self.recording.change(at).map(|it| it.bytes.clone());
        key_of(Vec::from_iter(steps.map(|&(at, label)| (label, bytes(at)))))
    }

    pub fn has_kinds_left(&self) -> bool {
        self.kinds_given < self.kinds.len()
    }

    pub fn reach(&self) -> Reach {
        let has_all_treatments = UnflushedPolicy::ALL.iter().all(|it| self.allowed.contains(it));
        let of_window = |window: &Window| match window.progress.as_deref() {
            Some(it) if it.is_proven() => Reach { states: it.states, ..Reach::EMPTY },
            Some(it) if has_all_treatments => {
                Reach { losses: it.by_losses.losses_given(), ..Reach::default() }
            }
            _ => Reach::default(),
        };
        let own = Reach {
            kinds: self.kinds.len() as u64,
            kinds_given: self.kinds_given as u64,
            is_all: !self.has_kinds_left() && !self.is_unrepeatable,
            is_unrepeatable: self.is_unrepeatable,
            ..Reach::EMPTY
        };
        self.windows.iter().filter(|it| it.is_wanted).map(of_window).fold(own, Reach::and)
    }

    /// The next state. `None` if there is none, unless the lesson of a watched one leads to more.
    pub fn take(&mut self) -> io::Result<Option<PlannedState>> {
        while let Some(&kind) = self.kinds.get(self.kinds_given) {
            self.kinds_given += 1;
            let state = kind.state(&self.recording, &self.labels, &mut self.rng);
            if let Some(planned) = self.offer(state, None) {
                return Ok(Some(PlannedState { is_of_new_kind: true, ..planned }));
            }
        }
        if let Some(twin) = self.twins.pop_front() {
            return Ok(Some(twin));
        }
        let mut fruitless = 0;
        while self.depth > 0
            && let Some(mut shape) = self.turns.pop_front()
        {
            let index = shape.pop_front().expect("no shape is empty");
            let turn = self.turn_of(index, fruitless < FRUITLESS_MAX)?;
            shape.extend(turn.is_some().then_some(index));
            self.turns.extend((!shape.is_empty()).then_some(shape));
            if let Some(Some(planned)) = turn {
                self.depth -= 1;
                return Ok(Some(planned));
            }
            fruitless += 1;
        }
        Ok(None)
    }

    /// Takes in what a recovery has shown.
    pub fn learn(&mut self, lesson: Lesson) {
        match lesson.answer {
            Answer::None => {}
            Answer::Class { window, class, twin } => {
                self.is_unrepeatable |= !class.is_as_expected;
                self.enter(window, class);
                let progress = progress_of(&mut self.windows, window);
                progress.open_twins += u32::from(twin.is_some());
                self.twins.extend(twin.map(|it| *it));
                if std::mem::take(&mut progress.is_waiting) {
                    self.turns.push_back([window].into());
                }
            }
            Answer::Twin { window, is_same } => {
                self.is_unrepeatable |= !is_same;
                let progress = progress_of(&mut self.windows, window);
                (progress.open_twins, progress.is_exact) =
                    (progress.open_twins - 1, progress.is_exact && is_same);
            }
        }
    }

    fn enter(&mut self, window: usize, class: Class) {
        let progress = progress_of(&mut self.windows, window);
        let explorer = progress.explorer.as_mut().expect("the class comes from it");
        let (before, has_room) = (explorer.backlog(), self.regions < REGIONS_MAX);
        progress.is_exact &= class.is_exact && class.is_as_expected && has_room;
        if has_room {
            explorer.enter(class)
        } else {
            explorer.abandon()
        }
        self.regions += explorer.backlog() - before;
    }

    /// Gives a window its turn, in which it may find nothing new. `None` if it needs no further turn.
    fn turn_of(
        &mut self,
        index: usize,
        may_lose: bool,
    ) -> io::Result<Option<Option<PlannedState>>> {
        let (cuts, mut parts) = (self.windows[index].cuts.clone(), None);
        if self.windows[index].progress.is_none() {
            parts = self.begin(index)?;
        }
        let progress = progress_of(&mut self.windows, index);
        if progress.is_proven() {
            self.cached_parts -= progress.parts.take().map_or(0, |it| it.all.len());
            return Ok(None);
        }
        let backlog = progress.explorer.as_ref().map_or(0, Explorer::backlog);
        let (has_region, is_open) = (backlog > 0, progress.is_exact && progress.explorer.is_some());
        progress.turns += 1;
        let has_kills = progress.by_losses.losses_given().is_some();
        let is_short = has_kills && is_open && backlog <= SHORT_BACKLOG;
        let is_due = progress.turns.is_multiple_of(if is_short { 8 } else { 2 });
        // The answer that an explorer waits for may well end the window.
        if may_lose
            && if has_region { is_due } else { !is_open }
            && let Some(state) = progress.by_losses.next(&self.recording, &cuts, &mut self.rng)
        {
            return Ok(Some(self.offer(state, None)));
        }
        if !has_region {
            progress.is_waiting = true;
            return Ok(None);
        }
        let parts = match parts.or(progress.parts.clone()) {
            Some(parts) => parts,
            None => Arc::new(Parts::new(&self.recording, *cuts.end())?.expect("it has had parts")),
        };
        let explorer = progress.explorer.as_mut().expect("it has a region");
        let probe = explorer.take(&parts, &mut self.rng);
        self.regions = self.regions.saturating_sub(1);
        let Some(probe) = probe else { return Ok(Some(None)) };
        let (state, start) = (probe.state(), *cuts.start());
        if self.may_watch && progress.states.is_none_or(|it| it > UNWATCHED_STATES_MAX) {
            let question = Question::Class { window: index, start, probe: probe.into() };
            return Ok(Some(Some(PlannedState { state, is_of_new_kind: false, question })));
        }
        let class = probe.class(&[Look::Everything]);
        let [_, earliest] = class.least(&parts, start);
        self.enter(index, class);
        Ok(Some(self.offer(state, Some(earliest))))
    }

    /// Prepares a window for its first turn, and returns its parts.
    fn begin(&mut self, index: usize) -> io::Result<Option<Arc<Parts>>> {
        let (cuts, recording) = (&self.windows[index].cuts, &self.recording);
        let may_explore = UnflushedPolicy::ALL.iter().all(|it| self.allowed.contains(it));
        let parts = may_explore.then(|| Parts::new(recording, *cuts.end())).transpose()?;
        let parts = parts.flatten().map(Arc::new);
        // With no ack since the window before, that one has judged the states which keep nothing new.
        let earlier = index.checked_sub(1).map(|it| &self.windows[it]).filter(|it| it.is_wanted);
        let is_same_moment = |it: &&Window| self.moment(*it.cuts.end()) == self.moment(*cuts.end());
        let is_whole = |it: &&Window| !windows::saves_part(recording, *it.cuts.end());
        let covered_until = earlier.filter(is_same_moment).filter(is_whole).map(|_| *cuts.start());
        let size = parts.as_ref().map_or(0, |it| it.all.len());
        let is_cached = self.cached_parts + size <= CACHED_PARTS_MAX;
        self.cached_parts += if is_cached { size } else { 0 };
        self.windows[index].progress = Some(Box::new(Progress {
            by_losses: ByLosses::new(recording, cuts, &self.allowed, &mut self.rng),
            explorer: parts.as_ref().map(|it| Explorer::new(it, covered_until)),
            states: parts.as_ref().and_then(|it| count_states(it, None)),
            parts: parts.clone().filter(|_| is_cached),
            turns: 0,
            is_waiting: false,
            is_exact: true,
            open_twins: 0,
        }));
        Ok(parts)
    }

    fn moment(&self, cut: Position) -> usize {
        self.moments.partition_point(|&it| it <= cut)
    }

    /// Plans a state, unless its files have been judged as strictly. `earliest` has those files too.
    fn offer(&mut self, state: CrashState, earliest: Option<CrashState>) -> Option<PlannedState> {
        if self.recording.treatment(&state).is_some_and(|it| !self.allowed.contains(&it)) {
            return None;
        }
        let earliest = earliest.unwrap_or_else(|| self.earliest_with_files_of(&state));
        let (first, last) = (self.moment(earliest.cut), self.moment(state.cut));
        if self.seen.len() >= SEEN_MAX {
            self.seen.clear();
        }
        let judged = self.seen.entry(self.fingerprint(&state)).or_insert((usize::MAX, 0));
        let before = std::mem::replace(judged, (judged.0.min(first), judged.1.max(last)));
        let question = Question::None { earliest: (first < last).then_some(earliest) };
        (before != *judged).then_some(PlannedState { state, is_of_new_kind: false, question })
    }

    /// The same state at the first cut of its window that comes after all which it keeps.
    fn earliest_with_files_of(&self, state: &CrashState) -> CrashState {
        let window = &self.windows[self.windows.partition_point(|it| *it.cuts.end() < state.cut)];
        let changes = &self.recording.changes;
        let mut before = changes[..changes.partition_point(|it| it.at < state.cut)].iter();
        let last = before.rfind(|it| state.lost_calls().get(&it.at) != Some(&Loss::Whole));
        let cut = last.map_or(Position(0), |it| it.at.next()).max(*window.cuts.start());
        let lost = state.lost_calls().range(..cut).map(|(at, loss)| (*at, loss.clone()));
        CrashState::of_calls(cut, lost.collect())
    }

    fn fingerprint(&self, state: &CrashState) -> u128 {
        let trees = build(&self.recording, state);
        trees.iter().fold(0, |all, tree| all.rotate_left(1) ^ tree.fingerprint())
    }
}

fn progress_of(windows: &mut [Window], index: usize) -> &mut Progress {
    windows[index].progress.as_mut().expect("it has had a turn")
}
