//! The seam between the two crash models. The engine, the judge and the reports see only this.
//!
//! In the block model an event is a disk request, and a state gives the bytes of each disk. In the
//! posix model an event is a file call, and a state gives a tree of files.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Deref;
use std::sync::Arc;

use anyhow::Result;
use rand_chacha::ChaCha8Rng;

use crate::block::plan::{self, DiskPlan};
use crate::block::{DiskRecording, Fate, Image, Shrinker};
use crate::payloads::Payloads;
use crate::plan::{KindKey, PlanRequest, Reach};
use crate::posix::{
    CallPlan, CallRecording, Lesson, PlannedState, Story, ToldCall, Tree, build, shrink,
};
use crate::state::{CrashState, FateCounts, Loss, LostCalls, Oracle, ShrinkLimits, WriteFate};
use crate::timeline::{Position, Timeline};
use crate::words::UnflushedPolicy;
use crate::{Action, Event};

/// A finished timeline, with the bytes of each write and the volumes as they were before it.
#[derive(Clone)]
pub enum Recording {
    Block(Arc<DiskRecording>),
    Posix(Arc<CallRecording>),
}

/// What the volumes hold at one moment. It is immutable, and cheap to clone.
#[derive(Clone)]
pub enum Volumes {
    Disks(Vec<Image>),
    Trees(Vec<Tree>),
}

/// The crash states of a recording, in an order that is good wherever it stops: each kind of window,
/// the rarest first, and then by the number of losses.
pub enum StatePlan {
    Block(Box<DiskPlan>),
    Posix(Box<CallPlan>),
}

impl Volumes {
    /// Its disks. Posix volumes have none.
    pub fn into_disks(self) -> Vec<Image> {
        if let Volumes::Disks(images) = self { images } else { Vec::new() }
    }

    /// Its trees of files. Disks have none.
    pub fn into_trees(self) -> Vec<Tree> {
        if let Volumes::Trees(trees) = self { trees } else { Vec::new() }
    }
}

impl Deref for Recording {
    type Target = Timeline;

    fn deref(&self) -> &Timeline {
        match self {
            Recording::Block(disks) => disks,
            Recording::Posix(calls) => calls,
        }
    }
}

impl From<DiskRecording> for Recording {
    fn from(disks: DiskRecording) -> Recording {
        Recording::Block(Arc::new(disks))
    }
}

impl From<CallRecording> for Recording {
    fn from(calls: CallRecording) -> Recording {
        Recording::Posix(Arc::new(calls))
    }
}

impl Recording {
    pub fn as_block(&self) -> Option<&Arc<DiskRecording>> {
        if let Recording::Block(disks) = self { Some(disks) } else { None }
    }

    pub fn as_posix(&self) -> Option<&Arc<CallRecording>> {
        if let Recording::Posix(calls) = self { Some(calls) } else { None }
    }

    /// The part before `end` as a recording of its own, which can be cut anywhere.
    pub fn before(&self, end: Position) -> Recording {
        match self {
            Recording::Block(disks) => disks.before(end).into(),
            Recording::Posix(calls) => calls.before(end).into(),
        }
    }

    /// Whether stores to a mapping follow a file call that they may have come before.
    pub fn has_stores_after_call(&self) -> bool {
        self.as_posix().is_some_and(|calls| calls.has_stores_after_call())
    }

    /// The payloads of all volumes.
    pub fn store(&self) -> &Arc<dyn Payloads> {
        match self {
            Recording::Block(disks) => disks.store(),
            Recording::Posix(calls) => calls.store(),
        }
    }

    pub fn volumes_at_start(&self) -> Volumes {
        match self {
            Recording::Block(disks) => Volumes::Disks(disks.bases()),
            Recording::Posix(calls) => Volumes::Trees(calls.bases().to_vec()),
        }
    }

    pub fn volumes_at_end(&self) -> Volumes {
        match self {
            Recording::Block(disks) => Volumes::Disks(disks.final_images()),
            Recording::Posix(calls) => Volumes::Trees(calls.ends().to_vec()),
        }
    }

    /// The volumes in a crash state. No state is built that breaks the fault model.
    pub fn volumes_in(&self, state: &CrashState) -> Result<Volumes> {
        let sound = match self {
            Recording::Block(disks) => Volumes::Disks(state.images(disks)?),
            Recording::Posix(calls) => Volumes::Trees(build::trees(calls, state)?),
        };
        state.rot.iter().try_fold(sound, |volumes, rot| rot.apply(self, volumes))
    }

    /// Fails unless the fault model allows this state.
    pub fn check(&self, state: &CrashState) -> Result<()> {
        match self {
            _ if state.rot.is_some() => self.volumes_in(state).map(drop),
            Recording::Block(disks) => state.check(disks),
            Recording::Posix(calls) => calls.check(state),
        }
    }

    /// The state at the end, with nothing lost.
    pub fn last_state(&self) -> CrashState {
        self.keeping_all(self.last_cut())
    }

    /// The state in which everything before the cut survives.
    pub fn keeping_all(&self, cut: Position) -> CrashState {
        match self {
            Recording::Block(disks) => CrashState::uniform(disks, cut, &Fate::Kept),
            Recording::Posix(_) => CrashState::of_calls(cut, LostCalls::new()),
        }
    }

    /// The cuts at which more has just become durable.
    pub fn cuts_after_syncs(&self) -> Vec<Position> {
        let is_sync = |event: &Event| {
            let call = event.as_call().map(|call| &call.action);
            matches!(event, Event::Flush { .. }) || matches!(call, Some(Action::Sync { .. }))
        };
        let syncs = self.events().filter(|(_, event)| is_sync(event));
        syncs.map(|(at, _)| at.next()).filter(|&cut| self.may_cut(cut)).collect()
    }

    /// The state in which only what is durable at the cut survives.
    pub fn losing_all(&self, cut: Position) -> CrashState {
        match self {
            Recording::Block(disks) => CrashState::uniform(disks, cut, &Fate::Dropped),
            Recording::Posix(calls) => calls.risks(cut).losing_all(|_| true),
        }
    }

    /// The state after a real crash at the end. On posix volumes that is always a kill.
    pub fn state_at_end(&self, allowed: &[UnflushedPolicy], rng: &mut ChaCha8Rng) -> CrashState {
        match self {
            Recording::Block(disks) => plan::at_end(disks, allowed, rng),
            Recording::Posix(_) => self.last_state(),
        }
    }

    /// The mildest treatment that gives this state. `None` if nothing was at risk.
    pub fn treatment(&self, state: &CrashState) -> Option<UnflushedPolicy> {
        match self {
            Recording::Block(disks) => state.treatment(disks),
            Recording::Posix(calls) => calls.treatment(state),
        }
    }

    /// What became of each write or call that was at risk.
    pub fn fates(&self, state: &CrashState) -> BTreeMap<Position, WriteFate> {
        match self {
            Recording::Block(disks) => {
                let of_write = |(volume, write, fate): (usize, usize, Fate)| {
                    let fate = match fate {
                        Fate::Kept => WriteFate::Kept,
                        Fate::Dropped => WriteFate::Dropped,
                        Fate::Torn(_) => WriteFate::Torn,
                    };
                    (disks.volume_logs()[volume].writes()[write].at, fate)
                };
                state.fates(disks).map(of_write).collect()
            }
            Recording::Posix(calls) => {
                let of_call = |at| match state.lost_calls().get(&at) {
                    None => (at, WriteFate::Kept),
                    Some(Loss::Whole) => (at, WriteFate::Dropped),
                    Some(Loss::Part { .. }) => (at, WriteFate::Torn),
                };
                calls.at_risk(state.cut).into_iter().map(of_call).collect()
            }
        }
    }

    pub fn count_fates(&self, state: &CrashState) -> FateCounts {
        let fates = self.fates(state);
        let [kept, dropped, torn] = [WriteFate::Kept, WriteFate::Dropped, WriteFate::Torn]
            .map(|fate| fates.values().filter(|it| **it == fate).count() as u64);
        FateCounts { kept, dropped, torn }
    }

    /// What a reader is told that a state has lost whole.
    pub fn dropped_noun(&self) -> &'static str {
        match self {
            Recording::Block(_) => "dropped write",
            Recording::Posix(_) => "lost call",
        }
    }

    /// Those of these events that can be put into words, which is no request to a disk. `roots` are
    /// what the paths of each volume begin with.
    pub fn tell(
        &self,
        state: &CrashState,
        roots: &[String],
        events: &BTreeSet<Position>,
    ) -> BTreeMap<Position, ToldCall> {
        let story = |recording| Story { recording, state, roots, ack: "" };
        self.as_posix().map(|calls| story(calls).tell(events)).unwrap_or_default()
    }

    pub fn plan(&self, request: PlanRequest<'_>, rng: &mut ChaCha8Rng) -> io::Result<StatePlan> {
        Ok(match self {
            Recording::Block(disks) => StatePlan::Block(DiskPlan::new(disks, request, rng)?.into()),
            Recording::Posix(calls) => StatePlan::Posix(CallPlan::new(calls, request, rng).into()),
        })
    }

    /// Looks for a simpler state than `start` that the oracle also says yes to.
    pub fn shrink<'a>(
        &'a self,
        limits: ShrinkLimits<'a>,
        start: CrashState,
        oracle: Oracle<'a>,
    ) -> CrashState {
        match self {
            Recording::Block(disks) => Shrinker::new(disks, limits, start, oracle).run(),
            Recording::Posix(calls) => shrink::shrink(calls, limits, start, oracle),
        }
    }
}

impl StatePlan {
    /// The next state. `None` if there is none, unless the lesson of a watched one leads to more.
    pub fn take_state(&mut self) -> io::Result<Option<PlannedState>> {
        match self {
            StatePlan::Block(plan) => plan.take(),
            StatePlan::Posix(plan) => plan.take(),
        }
    }

    /// Takes in what a recovery has shown. No state of a disk is watched.
    pub fn learn(&mut self, lesson: Lesson) {
        if let StatePlan::Posix(plan) = self {
            plan.learn(lesson);
        }
    }

    /// Leaves out the states that `other` has too, which is the same recording with more syncs.
    pub fn narrow_to_beyond(&mut self, other: &Recording) {
        if let (StatePlan::Posix(plan), Recording::Posix(other)) = (self, other) {
            plan.narrow_to_beyond(other);
        }
    }

    /// The kinds of window that it has and other recordings may have too.
    pub fn kinds(&self) -> Vec<KindKey> {
        match self {
            StatePlan::Block(plan) => plan.kinds().collect(),
            StatePlan::Posix(plan) => plan.kinds().collect(),
        }
    }

    /// A hash that is the same for recordings which put the same calls at risk. Disks have none.
    pub fn outline(&self) -> Option<u64> {
        if let StatePlan::Posix(plan) = self { Some(plan.outline()) } else { None }
    }

    pub fn has_kinds_left(&self) -> bool {
        match self {
            StatePlan::Block(plan) => plan.has_kinds_left(),
            StatePlan::Posix(plan) => plan.has_kinds_left(),
        }
    }

    pub fn reach(&self) -> Reach {
        match self {
            StatePlan::Block(plan) => plan.reach(),
            StatePlan::Posix(plan) => plan.reach(),
        }
    }

    /// Whether a state differs from the volumes as they were when the promise started.
    pub fn has_change(&self) -> bool {
        match self {
            StatePlan::Block(plan) => plan.has_change,
            StatePlan::Posix(plan) => plan.has_change,
        }
    }
}

/// For a plan that watches no state.
impl Iterator for StatePlan {
    type Item = io::Result<CrashState>;

    fn next(&mut self) -> Option<io::Result<CrashState>> {
        self.take_state().map(|planned| Some(planned?.state)).transpose()
    }
}
