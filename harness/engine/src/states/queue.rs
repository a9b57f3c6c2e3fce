//! Sharing a run's crash states among its recordings. Any leading part of the queue is a fair sample.

use std::collections::VecDeque;
use std::io;

use crashfarm_core::{CrashCase, PlanRequest, Seed, StatePlan};
use crashfarm_scenario::Scenario;

use crate::record::Recorded;

/// One state in this many is from before the promise, where the target makes its files.
const CREATION_SHARE: u64 = 6;
/// The same, when the scenario asks for crashes in `setup`.
const ASKED_CREATION_SHARE: u64 = 3;

/// The states of one recording, which are planned as they are taken.
struct Planned {
    template: CrashCase,
    plan: StatePlan,
}

pub struct CaseQueue {
    /// They take turns. One that has no more states leaves its turns to the others.
    workloads: VecDeque<Planned>,
    creations: VecDeque<Planned>,
    creation_share: u64,
    /// How many states the first recording gives before the turns begin. They are its essential ones.
    head_start: u64,
    taken: u64,
    states_max: u64,
    /// Whether a state differs from the disks as they were when the promise started.
    pub has_change: bool,
}

impl CaseQueue {
    /// Plans at most `states` states. The first recording is the plainest.
    pub fn new(
        scenario: &Scenario,
        seed: Seed,
        recordings: &[Recorded],
        states: u64,
    ) -> io::Result<CaseQueue> {
        let (crash, count) = (&scenario.crash, states as usize);
        let has_creations = recordings.iter().any(|it| it.creation.is_some());
        let share =
            if has_creations { count - count / ASKED_CREATION_SHARE as usize } else { count }
                / recordings.len();
        let (mut workloads, mut creations) = (VecDeque::new(), VecDeque::new());
        for (turn, recorded) in recordings.iter().enumerate() {
            let (template, rng) =
                (recorded.report.case.clone(), &mut seed.rng(format_args!("plan {turn}")));
            let request = PlanRequest {
                share,
                is_first: turn == 0,
                ..PlanRequest::of_workload(&crash.unflushed, count)
            };
            let plan = template.recording.plan(request, rng)?;
            workloads.push_back(Planned { template, plan });
            if let Some(template) = recorded.creation.clone() {
                let request = PlanRequest {
                    share: count / CREATION_SHARE as usize / recordings.len(),
                    ..PlanRequest::without_acks(&crash.unflushed, count)
                };
                let plan = template.recording.plan(request, rng)?;
                creations.push_back(Planned { template, plan });
            }
        }
        let is_asked = crash.during_setup == Some(true);
        Ok(CaseQueue {
            head_start: (workloads[0].plan.essential_count() as u64).min(states / 4),
            has_change: workloads.iter().any(|source| source.plan.has_change()),
            creation_share: if is_asked { ASKED_CREATION_SHARE } else { CREATION_SHARE },
            workloads,
            creations,
            taken: 0,
            states_max: states,
        })
    }

    /// Whether every state of the plain kinds has been taken, of every recording of the workload.
    pub fn is_exhaustive(&self) -> bool {
        self.workloads.iter().all(|source| source.plan.is_exhaustive())
    }

    /// How many states are still to come, at most.
    pub fn remaining(&self) -> u64 {
        let planned =
            self.workloads.iter().chain(&self.creations).map(|it| it.plan.remaining() as u64);
        planned.sum::<u64>().min(self.states_max - self.taken)
    }
}

impl Iterator for CaseQueue {
    type Item = io::Result<CrashCase>;

    fn next(&mut self) -> Option<io::Result<CrashCase>> {
        self.taken = Some(self.taken + 1).filter(|&it| it <= self.states_max)?;
        let is_creation = self.taken.is_multiple_of(self.creation_share);
        let creation = is_creation.then(|| take(&mut self.creations, true)).flatten();
        let workload = || take(&mut self.workloads, self.taken >= self.head_start);
        creation.or_else(workload).or_else(|| take(&mut self.creations, true))
    }
}

/// Takes a state from the source whose turn it is.
fn take(sources: &mut VecDeque<Planned>, passes_turn: bool) -> Option<io::Result<CrashCase>> {
    for _ in 0..sources.len() {
        let Planned { template, plan } = sources.front_mut()?;
        let case = plan.next().map(|state| state.map(|state| template.with_state(state)));
        sources.rotate_left(usize::from(passes_turn || case.is_none()));
        if case.is_some() {
            return case;
        }
    }
    None
}
