//! Sharing a run's crash states among its recordings. Kinds of window that are new come first.
//!
//! A plan learns from the recoveries of its states. It hears of them in the order in which they were
//! given, and always equally late, so that the number of workers changes no order.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;

use anyhow::Result;
use crashfarm_core::posix::{Lesson, Look, PlannedState, states_like};
use crashfarm_core::{
    CrashCase, KindKey, Phase, PlanRequest, Position, Reach, Recording, RunEvent, Scope, StatePlan,
};

use super::interface::{Draw, Next, Outcome, StateSource};
use crate::record::Recorded;
use crate::run::Run;

/// One state in this many is from a setup that the scenario has not asked to crash.
const SETUP_SHARE: u64 = 6;
/// The same for one that it has, and for a first start.
const CREATION_SHARE: u64 = 3;
/// A plan hears of a state once this many more have been given, or when it has nothing else to give.
const LAG: usize = 128;
/// Beyond this many events in all, a recording whose kinds have been given is let go.
const EVENTS_MAX: usize = 400_000;

/// What a recording is searched for.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Every state of the workload.
    Workload,
    /// Every state from before the promise, where the target makes its files.
    Creation,
    /// The kinds of window that the others lack.
    Extra,
}

struct Planned {
    template: CrashCase,
    plan: StatePlan,
    role: Role,
}

/// A state that its plan has yet to hear of.
struct Flying {
    plan: usize,
    is_of_new_kind: bool,
    planned: Option<PlannedState>,
    /// What has been learnt, with a state that must be checked in its turn.
    heard: Option<(Lesson, Option<CrashCase>)>,
}

#[derive(Default)]
pub struct CaseQueue {
    plans: BTreeMap<usize, Planned>,
    added: usize,
    /// The numbers of the plans in the order of their turns: those of creations, and the others.
    turns: [VecDeque<usize>; 2],
    /// The kinds of window of each of those two groups.
    known: [HashSet<KindKey>; 2],
    outlines: HashSet<u64>,
    flying: VecDeque<Flying>,
    /// The number of the first of those.
    first_ticket: u64,
    /// States that come before all others, each after its plan: those that fail when they are judged by
    /// another's recovery, and those that are like one which has failed in an earlier run.
    suspects: VecDeque<(usize, CrashCase)>,
    /// That of the plans which have been let go.
    retired: Option<Reach>,
    /// Whether a state differs from the volumes as they were when the promise started.
    pub has_change: bool,
}

impl CaseQueue {
    /// Plans the states of a run's own recordings, and tells it of those. The first is the plainest.
    pub fn of(run: &Run<'_>, recordings: &[Recorded]) -> Result<CaseQueue> {
        let mut queue = CaseQueue::default();
        for Recorded { report, creation, .. } in recordings {
            let creation = creation.iter().map(|it| (it, Role::Creation));
            for (case, role) in [(&report.case, Role::Workload)].into_iter().chain(creation) {
                if queue.add(run, case.clone(), role, None)? {
                    run.log.tell(RunEvent::Exploring(case.clone()));
                }
            }
        }
        Ok(queue)
    }

    /// Plans the states of one more recording, but for those that `other` has, which is the same with
    /// more syncs. Returns whether it adds anything to the earlier ones.
    pub fn add(
        &mut self,
        run: &Run<'_>,
        template: CrashCase,
        role: Role,
        other: Option<&Recording>,
    ) -> Result<bool> {
        let (group, has_acks) =
            (usize::from(role != Role::Creation), template.phase == Phase::Workload);
        let saved = template.history.ops.iter().filter_map(|op| op.saved_at).filter(|_| has_acks);
        // The user's `check` reads those lines too, so no recovery stands for one at another cut.
        let printed = template.history.output.iter().map(|(at, _)| *at).filter(|_| has_acks);
        let mut stricter_from = Vec::<Position>::from_iter(saved.chain(printed));
        stricter_from.sort();
        let request = PlanRequest {
            allowed: &run.scenario.crash.unflushed,
            scope: match role {
                Role::Extra => Scope::NewKinds,
                _ if template.phase == Phase::FirstStart => Scope::FirstStart,
                _ => Scope::All,
            },
            known_kinds: Some(&self.known[group]),
            stricter_from: &stricter_from,
            skips_start: !has_acks,
            may_watch: template.history.output.is_empty(),
        };
        let rng = &mut run.seed.rng(format_args!("plan {}", self.added));
        let mut plan = template.recording.plan(request, rng)?;
        if role != Role::Extra && !self.is_new(&template, &plan) {
            return Ok(false);
        }
        other.into_iter().for_each(|other| plan.narrow_to_beyond(other));
        let kinds = plan.kinds();
        self.known[group].extend(&kinds);
        self.has_change |= role == Role::Workload && plan.has_change();
        self.make_room();
        let is_news = role != Role::Extra || !kinds.is_empty();
        self.suspects.extend(like_earlier_failure(run, &template).map(|it| (self.added, it)));
        self.plans.insert(self.added, Planned { template, plan, role });
        self.turns[group].push_back(self.added);
        self.added += 1;
        Ok(is_news)
    }

    pub fn kinds(&self) -> usize {
        self.known.iter().map(HashSet::len).sum()
    }

    fn is_new(&mut self, template: &CrashCase, plan: &StatePlan) -> bool {
        let Some(outline) = plan.outline() else { return true };
        let mut hasher = DefaultHasher::new();
        (template.phase, outline).hash(&mut hasher);
        template.history.ops.iter().for_each(|op| op.writes.hash(&mut hasher));
        self.outlines.insert(hasher.finish())
    }

    fn make_room(&mut self) {
        let events = |plans: &BTreeMap<usize, Planned>| {
            plans.values().map(|it| it.template.recording.entries().len()).sum::<usize>()
        };
        while events(&self.plans) > EVENTS_MAX
            && let Some(number) = self.plans.keys().copied().skip(1).find(|&it| self.is_idle(it))
        {
            self.retire(number);
        }
    }

    /// Whether a plan has given its kinds, and has heard of all its states.
    fn is_idle(&self, number: usize) -> bool {
        !self.plans[&number].plan.has_kinds_left()
            && self.flying.iter().all(|it| it.plan != number)
            && self.suspects.iter().all(|it| it.0 != number)
    }

    fn retire(&mut self, number: usize) {
        let Planned { plan, role, .. } = self.plans.remove(&number).expect("it is there");
        let own @ Reach { kinds, kinds_given, .. } = plan.reach();
        let reach = match role {
            Role::Workload => Reach { recordings: 1, ..own },
            Role::Creation => own,
            Role::Extra => {
                Reach { kinds, kinds_given, is_all: kinds == kinds_given, ..Reach::EMPTY }
            }
        };
        self.retired = Some(self.retired.unwrap_or(Reach::EMPTY).and(reach));
        self.turns.iter_mut().for_each(|turns| turns.retain(|&it| it != number));
    }

    /// Takes a state from the first plan of a group that has one.
    fn take(&mut self, group: usize, needs_kinds: bool) -> Result<Option<(usize, PlannedState)>> {
        for _ in 0..self.turns[group].len() {
            let number = self.turns[group][0];
            self.turns[group].rotate_left(1);
            let plan = &mut self.plans.get_mut(&number).expect("it has a turn").plan;
            if needs_kinds && !plan.has_kinds_left() {
                continue;
            }
            match plan.take_state()? {
                Some(planned) => return Ok(Some((number, planned))),
                None if self.is_idle(number) => self.retire(number),
                None => {}
            }
        }
        Ok(None)
    }

    fn take_any(&mut self, run: &Run<'_>) -> Result<Option<Draw>> {
        let ticket = self.first_ticket + self.flying.len() as u64;
        if let Some((plan, case)) = self.suspects.pop_front() {
            self.flying.push_back(Flying {
                plan,
                is_of_new_kind: false,
                planned: None,
                heard: None,
            });
            return Ok(Some(Draw { ticket, ..case.into() }));
        }
        let is_first_start = |it: &usize| self.plans[it].template.phase == Phase::FirstStart;
        let is_keen = run.scenario.crash.during_setup == Some(true)
            || self.turns[0].iter().any(is_first_start);
        let share = if is_keen { CREATION_SHARE } else { SETUP_SHARE };
        let groups = if (ticket + 1).is_multiple_of(share) { [0, 1] } else { [1, 0] };
        for (group, needs_kinds) in
            [true, false].into_iter().flat_map(|it| groups.map(|group| (group, it)))
        {
            if let Some((plan, planned)) = self.take(group, needs_kinds)? {
                let case = self.plans[&plan].template.with_state(planned.state.clone());
                let (is_of_new_kind, is_watched) = (planned.is_of_new_kind, planned.is_watched());
                self.flying.push_back(Flying {
                    plan,
                    is_of_new_kind,
                    planned: Some(planned),
                    heard: None,
                });
                return Ok(Some(Draw { case, ticket, is_of_new_kind, is_watched, checked: None }));
            }
        }
        Ok(None)
    }

    /// Tells its plan of the oldest state, if that has been checked.
    fn land_oldest(&mut self) -> bool {
        let Some(Flying { plan, heard: Some((lesson, suspect)), .. }) =
            self.flying.pop_front_if(|it| it.heard.is_some())
        else {
            return false;
        };
        self.first_ticket += 1;
        self.plans.get_mut(&plan).expect("it is not idle").plan.learn(lesson);
        self.suspects.extend(suspect.map(|case| (plan, case)));
        true
    }
}

fn like_earlier_failure(run: &Run<'_>, template: &CrashCase) -> impl Iterator<Item = CrashCase> {
    let old =
        run.variation.like.filter(|it| discriminant(&it.phase) == discriminant(&template.phase));
    let states = old.and_then(|old| {
        Some(states_like(template.recording.as_posix()?, old.recording.as_posix()?, &old.state))
    });
    let harshest = run.scenario.crash.unflushed.iter().max().copied();
    let allowed =
        states.into_iter().flatten().filter(move |it| template.recording.treatment(it) <= harshest);
    allowed.map(|it| template.with_state(it))
}

impl StateSource for CaseQueue {
    fn next(&mut self, run: &Run<'_>) -> Result<Next> {
        loop {
            if self.flying.len() < LAG
                && let Some(draw) = self.take_any(run)?
            {
                return Ok(draw.into());
            }
            if !self.land_oldest() {
                return Ok(if self.flying.is_empty() { Next::End } else { Next::Waiting });
            }
        }
    }

    fn has_kinds_left(&self) -> bool {
        self.plans.values().any(|it| it.plan.has_kinds_left())
    }

    fn learn(
        &mut self,
        run: &Run<'_>,
        &Outcome { ticket, case, checked, excuse }: &Outcome<'_>,
    ) -> Result<()> {
        let (promise, seen) = (run.scenario.promise, &checked.seen);
        let flying = &mut self.flying[(ticket - self.first_ticket) as usize];
        let mut looks = checked.looks.clone();
        if let Some(look) = looks.iter_mut().find(|it| **it == Look::Everything)
            && case.passes_with_any_data(promise, seen)?
        {
            *look = Look::AllNames;
        }
        let planned = flying.planned.take();
        let mut lesson =
            planned.map(|it| it.lesson(&looks, seen.dump.as_ref())).unwrap_or_default();
        // The same files must also be right at the earliest cut that can leave them.
        let earliest = lesson.earliest.take().filter(|_| checked.passes() && excuse.is_none());
        let suspect =
            earliest.map(|it| case.with_state(it)).filter(|it| !it.judge(promise, seen).is_empty());
        flying.heard = Some((lesson, suspect));
        Ok(())
    }

    fn finish(&mut self, _: &Run<'_>) -> Result<Reach> {
        while self.land_oldest() {}
        Vec::from_iter(self.plans.keys().copied()).into_iter().for_each(|it| self.retire(it));
        let mut reach = self.retired.unwrap_or(Reach::EMPTY);
        if !self.flying.is_empty() || !self.suspects.is_empty() {
            let unheard = self.flying.iter().filter(|it| it.is_of_new_kind && it.heard.is_none());
            reach.kinds_given -= unheard.count() as u64;
            (reach.is_all, reach.losses) = (false, None);
        }
        Ok(reach)
    }
}
