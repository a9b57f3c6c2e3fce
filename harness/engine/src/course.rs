//! The course of every run: take a state from the source, check it, confirm what is new, tell the
//! results and the source, and again.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use crashfarm_config::panic::catch_panic;
use crashfarm_core::{Activity, CrashCase, JudgedState, Kind, Reason, RunEvent, Seed};
use crashfarm_scenario::{RunOutcome, Scenario};
use parking_lot::Mutex;

use crate::check::{Checked, Checker};
use crate::controls::{Excuse, Excuses, FaultSuspects, blame_faults, with_advice};
use crate::prepared::{Boot, Engine};
use crate::recover::Task;
use crate::run::{Observer, Run, RunLimits, RunLog, Variation, in_parallel};
use crate::states::{self, Draw, Outlook, StateSource};
use crate::volumes::base_volumes;

/// How many states may wait between a guest and its sandbox. Each is slow on some of them.
const STATES_AHEAD: usize = 2;

/// What is to be run.
pub struct RunRequest<'a> {
    pub scenario: &'a Scenario,
    pub variation: Variation<'a>,
    pub seed: Seed,
    pub limits: &'a RunLimits,
}

/// Does one run. `explain` gets it when its states have been checked, with the time that took, before
/// the verdict is given. Errors and panics become reasons why the run is inconclusive.
pub fn conduct(
    engine: &Engine,
    RunRequest { scenario, variation, seed, limits }: RunRequest<'_>,
    observer: Observer<'_>,
    explain: impl FnOnce(&Run<'_>, Duration),
) -> RunOutcome {
    let (began, log, mut root) = (Instant::now(), &RunLog::new(scenario, observer), Vec::new());
    let end = |ended: Result<()>| match ended {
        _ if limits.cancel.is_cancelled() => log.tell(RunEvent::Interrupted),
        Err(error) => log.tell(RunEvent::Doubted(with_advice(scenario, error.into()))),
        Ok(()) => {}
    };
    log.tell(RunEvent::Doing(Activity::Preparing));
    let prepared = catch_panic(|| {
        root = match variation.root {
            Some(given) => given.to_vec(),
            None => vec![engine.root_of(scenario)?],
        };
        let checker = &Checker::new(engine, scenario, root.clone(), &limits.cancel);
        let prepared = &checker.prepared;
        let base = log.with_retries(|| base_volumes(prepared))?;
        let run = Run { checker, prepared, scenario, seed, limits, variation, log, base };
        end(catch_panic(|| blame_faults(&run, check_all(&run)?)));
        explain(&run, began.elapsed());
        Ok(())
    });
    prepared.unwrap_or_else(|error| end(Err(error)));
    let (scenario, machine) = (scenario.clone(), engine.machine_kind(scenario));
    RunOutcome { scenario, seed, root, machine, total_time: began.elapsed(), results: log.finish() }
}

/// The checking of a run's states, which its workers share.
struct Checking<'a> {
    run: &'a Run<'a>,
    source: Mutex<Box<dyn StateSource>>,
    /// Why the source can give no more states.
    failure: Mutex<Option<anyhow::Error>>,
    excuses: Excuses,
    suspects: Mutex<FaultSuspects>,
    /// It is held while a cold boot confirms something, so that other workers need not boot too.
    confirming: Mutex<()>,
}

/// A state on its way from the source to its verdict.
struct Staged {
    task: Task,
    /// What has come of it already, if anything has.
    checked: Result<Option<Checked>>,
}

fn check_all(run: &Run<'_>) -> Result<FaultSuspects> {
    let source = states::source(run)?;
    let Outlook { states, workers, may_run_ahead } = source.outlook(run);
    let has_sandbox = run.prepared.machines.engine.sandbox_for(run.scenario).is_some();
    let runs_ahead = may_run_ahead && has_sandbox && run.checker.needs_guest;
    run.log.tell(RunEvent::Planned(states));

    let (began, (failure, excuses, suspects, confirming)) = (Instant::now(), Default::default());
    let checking = Checking { run, source: source.into(), failure, excuses, suspects, confirming };
    in_parallel(workers, || {
        let mut staged = std::iter::from_fn(|| checking.stage_next());
        if !runs_ahead {
            return staged.for_each(|it| checking.finish(it));
        }
        let (hand_over, handed) = mpsc::sync_channel(STATES_AHEAD);
        std::thread::scope(|scope| {
            scope.spawn(move || staged.try_for_each(|it| hand_over.send(it).ok()));
            handed.into_iter().take_while(|_| !run.is_stopped()).for_each(|it| checking.finish(it));
        });
    });
    let (time, finished) = (began.elapsed(), checking.source.into_inner().finish(run));
    // A run that is over may have dropped states that its source gave.
    let is_exhaustive = matches!(finished, Ok(true)) && !run.is_stopped() && !run.limits.is_spent();
    run.log.tell(RunEvent::Searched { time, is_exhaustive });
    checking.failure.into_inner().map_or(finished.map(|_| checking.suspects.into_inner()), Err)
}

impl Checking<'_> {
    /// Takes a state from the source, and does the part of its check that may run ahead.
    fn stage_next(&self) -> Option<Staged> {
        let (run, mut failure) = (self.run, self.failure.lock());
        let next = failure.is_none().then(|| self.source.lock().next(run))?;
        let Draw { case, is_recorded, checked } = next.map_err(|it| *failure = Some(it)).ok()??;
        drop(failure);
        if checked.is_none() && run.is_over() {
            return None;
        }
        let boot = if run.prepared.machines.engine.options.cold { Boot::Cold } else { Boot::Warm };
        let may_cross_check = run.checker.needs_guest;
        let mut task =
            Task { boot, is_recorded, may_cross_check, ..Task::quick(run.prepared, case) };
        let checked = match checked {
            None => run.log.with_retries(|| run.checker.stage(&mut task)).map(|()| None),
            checked => Ok(checked),
        };
        Some(Staged { task, checked })
    }

    /// Checks a state, and tells the results and the source what has come of it.
    fn finish(&self, Staged { mut task, checked }: Staged) {
        let run = self.run;
        let checked = checked
            .transpose()
            .unwrap_or_else(|| run.log.with_retries(|| run.checker.finish(&mut task)));
        let entered = checked.and_then(|checked| self.enter(task.case, checked));
        entered.unwrap_or_else(|error| {
            run.log.tell(RunEvent::Unchecked(with_advice(run.scenario, error.into())))
        });
    }

    fn enter(&self, case: CrashCase, mut checked: Checked) -> Result<()> {
        let (run, times) = (self.run, checked.judged.times);
        tracing::debug!(?times, found.is_inferred = checked.judged.is_inferred, "checked a state");
        self.compare_machines(&case, &checked)?;
        let mut excuse = self.excuses.apply(run, &case, &mut checked);
        let is_new = |checked: &Checked| {
            checked.violations().iter().any(|it| run.log.results().is_new(&case, it))
        };
        let confirming = is_new(&checked).then(|| self.confirming.lock());
        if confirming.is_some() && is_new(&checked) {
            let has_left_guest = checked.judged.has_left_guest;
            let confirmed = self.confirm(&case, &checked)?;
            checked.judged = JudgedState { times, has_left_guest, ..confirmed.judged };
            (checked.seen, checked.has_setup_failed) = (confirmed.seen, confirmed.has_setup_failed);
            excuse = self.excuses.apply(run, &case, &mut checked);
        }
        if excuse == Some(Excuse::RunAbandoned) {
            return Ok(());
        }
        run.log.tell(RunEvent::Checked(case.clone(), checked.judged.clone().into()));
        drop(confirming);
        for violation in checked.violations() {
            self.suspects.lock().add(run.scenario, &case, violation);
        }
        self.source.lock().learn(run, &case, &checked, excuse)
    }

    fn confirm(&self, case: &CrashCase, suspected: &Checked) -> Result<Checked> {
        let (run, violations) = (self.run, suspected.violations());
        run.log.tell(RunEvent::Doing(Activity::Confirming));
        let confirm = if suspected.judged.has_left_guest {
            Checker::confirm_in_guest
        } else {
            Checker::confirm
        };
        let checked = run.log.with_retries(|| confirm(run.checker, case, violations))?;
        for hang in violations.iter().filter(|it| it.kind == Kind::Hang && !checked.has(Kind::Hang))
        {
            run.log.tell(RunEvent::Abandoned(Reason::HangVanished(hang.text())));
        }
        Ok(checked)
    }

    /// Fails if only one of the two machines that have recovered a state shows a violation in it.
    fn compare_machines(&self, case: &CrashCase, checked: &Checked) -> Result<()> {
        let (run, Some(in_guest)) = (self.run, &checked.in_guest) else { return Ok(()) };
        if in_guest.is_empty() && checked.violations().iter().any(|it| !it.needs_more_writes) {
            self.confirm(case, checked)?;
        }
        if checked.passes() && !in_guest.is_empty() {
            let confirm = || run.checker.confirm(&case.without_more_writes(), in_guest);
            if let Some(violation) = run.log.with_retries(confirm)?.violations().first() {
                let (kind, text) = (violation.kind, violation.text());
                bail!(
                    run.checker.disagreement(format!("only the guest shows this {kind}: {text}"))
                );
            }
        }
        Ok(())
    }
}
