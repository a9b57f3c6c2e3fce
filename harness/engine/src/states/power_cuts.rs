//! `crash.by: power-cut`: make a few recordings, then check many crash states of each.

use anyhow::{Result, ensure};
use crashfarm_core::{Activity, Checks, CrashCase, Promise, Reach, Reason, RunEvent, Seed};
use crashfarm_scenario::Scenario;
use crashfarm_scenario::workload::Length;

use super::interface::{Next, Outcome, StateSource};
use super::long_recording;
use super::queue::CaseQueue;
use super::recordings::{enter, record_all};
use crate::controls::{
    Excuse, choose_machine, choose_shortcuts, dry_run, learn_checks, learn_survivors, rehearse,
};
use crate::record::{Purpose, WorkloadOptions, note_on_setup, plan_recordings};
use crate::run::Run;

/// One in this many of the first states gets more writes after its recovery. From each of the numbers
/// of states on, half as many do.
const WRITE_AFTER_EVERY: u64 = 3;
const WRITE_AFTER_HALVINGS: [u64; 3] = [48, 600, 2400];
/// Up to this many kinds of window, the first state of each gets them too.
const FEW_KINDS: usize = 128;
/// Under `prefix` with no cap, what has survived is learnt at this many syncs of a recording at most.
const SURVIVORS_MAX: u64 = 1000;
/// A script runs whole each time, so a long one runs after fewer states: about this many of its
/// operations for each state of the run.
const SCRIPT_OPS_PER_STATE: u64 = 20;

pub struct PowerCuts {
    queue: CaseQueue,
    taken: u64,
    /// How many of those get more writes.
    written: u64,
    /// What is checked in all states.
    checks: Checks,
    /// How often more is written after a recovery. `None` if never, or no longer.
    write_after_every: Option<u64>,
    has_few_kinds: bool,
}

impl PowerCuts {
    pub fn record(run: &Run<'_>) -> Result<PowerCuts> {
        let scenario = run.scenario;
        run.log.tell(RunEvent::Doing(Activity::Recording));
        rehearse(run)?;
        // After a fault, a wrong dump may be the target's doing. The scenario is then tried before.
        let dry = || dry_run(run, WorkloadOptions::of_dry_run(scenario, run.seed));
        let dry = scenario.has_harmful_fault().then(dry).transpose()?;
        let (ops_seen, mut plans) = (dry.as_ref().map(|dry| dry.ops), plan_recordings(scenario));
        if run.variation.has_only_small_values {
            plans.iter_mut().for_each(|plan| plan.has_large_values = false);
            plans.dedup();
        }
        let options =
            WorkloadOptions { ops_seen, ..WorkloadOptions::new(run.seed, Purpose::Recording) };
        let (mut recordings, mut uncrashed) = record_all(run, plans, |_| options)?;
        note_on_setup(scenario).into_iter().for_each(|note| run.log.note(note));
        uncrashed.extend(dry);
        let checks = learn_checks(run, &uncrashed);

        let first = CrashCase { checks, ..recordings[0].report.case.clone() };
        let ops = ops_seen.unwrap_or(first.history.ops.len() as u64);
        let write_after_every = match scenario.workload.length() {
            _ if !scenario.writes_after_crash() => None,
            // It was stopped, and may have no end.
            Length::SelfPaced if ops_seen >= Some(scenario.workload.dry_run_ops()) => None,
            Length::SelfPaced => Some((ops / SCRIPT_OPS_PER_STATE).max(WRITE_AFTER_EVERY)),
            Length::Ops(_) | Length::UntilFault => Some(WRITE_AFTER_EVERY),
        };
        run.log.tell(RunEvent::Shown(first.clone()));
        let trial = CrashCase {
            checks: with_writes(scenario, checks, write_after_every.is_some()),
            ..first
        };
        choose_machine(run, &trial);
        if scenario.promise == Promise::Prefix {
            let share =
                scenario.crash.states.map_or(SURVIVORS_MAX, |it| it / recordings.len() as u64)
                    as usize;
            recordings
                .iter_mut()
                .try_for_each(|it| learn_survivors(run, &mut it.report.case, share))?;
            run.log
                .tell(RunEvent::Shown(CrashCase { checks, ..recordings[0].report.case.clone() }));
        }
        choose_shortcuts(
            run,
            &CrashCase { checks: trial.checks, ..recordings[0].report.case.clone() },
        );
        let mut queue = CaseQueue::of(run, &recordings)?;
        if !queue.has_change {
            run.log.tell(RunEvent::Doubted(Reason::NoStateDiffers));
        }
        long_recording::add(run, &trial, &mut queue)?;
        enter(run, recordings);
        let has_few_kinds = queue.kinds() <= FEW_KINDS;
        Ok(PowerCuts { queue, taken: 0, written: 0, checks, write_after_every, has_few_kinds })
    }

    /// One state of each `every` is picked by the seed, so that no recording is always passed over.
    fn is_turn_to_write(&self, seed: Seed, every: u64) -> bool {
        let index = self.taken;
        let every = every << WRITE_AFTER_HALVINGS.partition_point(|&from| from <= index);
        let pick = seed.derive(format_args!("write after {}", index / every)).0 % every;
        // The first state has the last ack, and the most for a recovery to get wrong.
        index % every == if index < every { 0 } else { pick }
    }
}

fn with_writes(scenario: &Scenario, checks: Checks, write_after: bool) -> Checks {
    let checkpoint_after = write_after && scenario.workload.has_checkpoint_request();
    Checks { write_after, checkpoint_after, ..checks }
}

impl StateSource for PowerCuts {
    fn next(&mut self, run: &Run<'_>) -> Result<Next> {
        let mut next = self.queue.next(run)?;
        ensure!(self.taken > 0 || !matches!(next, Next::End), Reason::NoStateAllowed);
        if let Next::State(draw) = &mut next {
            let is_one_of_few = draw.is_of_new_kind && self.has_few_kinds;
            let write_after = self.write_after_every.is_some_and(|every| {
                let usually = is_one_of_few && every == WRITE_AFTER_EVERY
                    || self.is_turn_to_write(run.seed, every);
                run.variation.like.map_or(usually, |it| it.checks.write_after)
            });
            draw.case.checks = with_writes(run.scenario, self.checks, write_after);
            // A recovery can leave a trap in its driver's memory, or lay one when that ends.
            self.written += u64::from(write_after);
            draw.case.checks.keeps_driver = write_after && self.written.is_multiple_of(2);
            if let Some(like) = run.variation.like {
                draw.case.checks.keeps_driver = write_after && like.checks.keeps_driver;
            }
            self.taken += 1;
        }
        Ok(next)
    }

    fn has_kinds_left(&self) -> bool {
        self.queue.has_kinds_left()
    }

    fn learn(&mut self, run: &Run<'_>, outcome: &Outcome<'_>) -> Result<()> {
        let Outcome { checked, excuse, .. } = *outcome;
        // Further writes would tell nothing new, and may cost a timeout each time.
        if excuse == Some(Excuse::RunsOnlyOnce)
            || checked.violations().iter().any(|it| it.needs_more_writes)
        {
            self.write_after_every = None;
        }
        self.queue.learn(run, outcome)
    }

    fn finish(&mut self, run: &Run<'_>) -> Result<Reach> {
        self.queue.finish(run)
    }
}
