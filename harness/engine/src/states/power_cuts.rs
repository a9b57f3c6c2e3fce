//! `crash.by: power-cut`: make a few recordings, then check many crash states of each.

use anyhow::{Result, ensure};
use crashfarm_core::{Activity, Checks, CrashCase, Promise, Reason, RunEvent, Seed};
use crashfarm_scenario::Scenario;
use crashfarm_scenario::workload::Length;

use super::interface::{Draw, Outlook, StateSource};
use super::queue::CaseQueue;
use super::recordings::{enter, record_all};
use crate::check::Checked;
use crate::controls::{Excuse, choose_machine, dry_run, learn_checks, learn_survivors};
use crate::record::{Purpose, WorkloadOptions, note_on_setup, plan_recordings};
use crate::run::Run;

/// One in this many of the first states gets more writes after its recovery, and half as many of
/// the later ones.
const WRITE_AFTER_EVERY: u64 = 3;
const WRITE_AFTER_EARLY_STATES: u64 = 48;
/// A script runs whole each time, so a long one runs after fewer states: about this many of its
/// operations for each state of the run.
const SCRIPT_OPS_PER_STATE: u64 = 20;

pub struct PowerCuts {
    queue: CaseQueue,
    taken: u64,
    /// What is checked in all states.
    checks: Checks,
    /// How often more is written after a recovery. `None` if never, or no longer.
    write_after_every: Option<u64>,
}

impl PowerCuts {
    pub fn record(run: &Run<'_>) -> Result<PowerCuts> {
        let scenario = run.scenario;
        run.log.tell(RunEvent::Doing(Activity::Recording));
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
            _ if !scenario.crash.write_after
                || !scenario.workload.access().allows_more_writes() =>
            {
                None
            }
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
        if scenario.promise == Promise::Prefix {
            choose_machine(run, scenario.crash.states, &trial);
            let share = scenario.crash.states as usize / recordings.len();
            recordings
                .iter_mut()
                .try_for_each(|it| learn_survivors(run, &mut it.report.case, share))?;
            run.log
                .tell(RunEvent::Shown(CrashCase { checks, ..recordings[0].report.case.clone() }));
        }
        let queue = CaseQueue::new(scenario, run.seed, &recordings, scenario.crash.states)?;
        ensure!(queue.remaining() > 0, Reason::NoStateAllowed);
        if !queue.has_change {
            run.log.tell(RunEvent::Doubted(Reason::NoStateDiffers));
        }
        enter(run, recordings);
        let has_recoveries = scenario.recovery_depth() > 0;
        choose_machine(
            run,
            if has_recoveries { scenario.crash.states } else { queue.remaining() },
            &trial,
        );
        Ok(PowerCuts { queue, taken: 0, checks, write_after_every })
    }

    /// One state of each `every` is picked by the seed, so that no recording is always passed over.
    fn is_turn_to_write(&self, seed: Seed, every: u64) -> bool {
        let index = self.taken;
        let every = if index < WRITE_AFTER_EARLY_STATES { every } else { 2 * every };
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
    fn outlook(&self, run: &Run<'_>) -> Outlook {
        let states = self.queue.remaining();
        Outlook { states, workers: run.workers_for(states), may_run_ahead: true }
    }

    fn next(&mut self, run: &Run<'_>) -> Result<Option<Draw>> {
        let write_after =
            self.write_after_every.is_some_and(|every| self.is_turn_to_write(run.seed, every));
        let checks = with_writes(run.scenario, self.checks, write_after);
        self.taken += 1;
        Ok(self.queue.next().transpose()?.map(|case| CrashCase { checks, ..case }.into()))
    }

    fn learn(
        &mut self,
        _: &Run<'_>,
        _: &CrashCase,
        checked: &Checked,
        excuse: Option<Excuse>,
    ) -> Result<()> {
        // Further writes would tell nothing new, and may cost a timeout each time.
        if excuse == Some(Excuse::RunsOnlyOnce)
            || checked.violations().iter().any(|it| it.needs_more_writes)
        {
            self.write_after_every = None;
        }
        Ok(())
    }

    fn finish(&mut self, _: &Run<'_>) -> Result<bool> {
        Ok(self.queue.is_exhaustive())
    }
}
