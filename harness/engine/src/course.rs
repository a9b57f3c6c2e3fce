//! The course of every run: take a state from the source, check it, confirm what is new, tell the
//! results and the source, and again.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use crashfarm_config::panic::catch_panic;
use crashfarm_core::{Activity, CrashCase, JudgedState, Kind, Reach, Reason, RunEvent, Seed};
use crashfarm_scenario::{RunOutcome, Scenario};
use parking_lot::Mutex;

use crate::check::{Checked, Checker};
use crate::controls::{
    Excuse, Excuses, FaultSuspects, SecondOpinions, blame_faults, is_repeatable, with_advice,
};
use crate::feed::{Feed, Open};
use crate::prepared::{Boot, Engine};
use crate::recover::Task;
use crate::run::{Observer, Run, RunLimits, RunLog, Variation, in_parallel};
use crate::states::{self, Draw, Outcome, Outlook, StateSource};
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
        let check = || check_all(&run, states::source(&run)?, &Excuses::default());
        end(catch_panic(|| {
            let first = check();
            blame_faults(&run, if starts_over(&run) { check() } else { first }?)
        }));
        explain(&run, began.elapsed());
        Ok(())
    });
    prepared.unwrap_or_else(|error| end(Err(error)));
    let (scenario, machine) = (scenario.clone(), engine.machine_kind(scenario));
    RunOutcome { scenario, seed, root, machine, total_time: began.elapsed(), results: log.finish() }
}

/// Clears the results of a run that has found nothing, if its shortcuts have been refuted.
fn starts_over(run: &Run<'_>) -> bool {
    let results = run.log.results();
    let how = results.reasons.iter().find_map(|reason| match reason {
        Reason::ShortcutRefuted(how) if results.findings.is_empty() => Some(how.clone()),
        _ => None,
    });
    drop(results);
    let Some(how) = how else { return false };
    run.log.tell(RunEvent::StartedOver);
    run.log.note(format!(
        "the run began again with a fresh process for each state, since a quicker way was wrong: {how}"
    ));
    true
}

/// The checking of a run's states, which its workers share.
struct Checking<'a> {
    run: &'a Run<'a>,
    feed: &'a Feed,
    excuses: &'a Excuses,
    opinions: SecondOpinions,
    suspects: Mutex<FaultSuspects>,
    /// It is held while a cold boot confirms something, so that other workers need not boot too.
    confirming: Mutex<()>,
}

/// A state on its way from the source to its verdict.
struct Staged<'a> {
    task: Task,
    ticket: u64,
    _open: Open<'a>,
    /// What has come of it already, if anything has.
    checked: Result<Option<Checked>>,
}

/// Checks the states of a source, for as long as the run allows.
pub fn check_all(
    run: &Run<'_>,
    source: Box<dyn StateSource>,
    excuses: &Excuses,
) -> Result<FaultSuspects> {
    let Outlook { workers, may_run_ahead } = source.outlook(run);
    let has_sandbox = run.prepared.machines.engine.sandbox_for(run.scenario).is_some();
    let runs_ahead = may_run_ahead && has_sandbox && run.checker.needs_guest;
    let (began, feed, (opinions, suspects, confirming)) =
        (Instant::now(), Feed::new(run, source), Default::default());
    let checking = Checking { run, feed: &feed, excuses, opinions, suspects, confirming };
    in_parallel(workers, || {
        let (machines, mut staged) =
            (&run.prepared.machines, std::iter::from_fn(|| checking.stage_next()));
        if !run.checker.needs_guest && machines.shortcuts_for(Boot::Quick(None)).is_any() {
            return machines.engine.cores.on_one(|| staged.for_each(|it| checking.finish(it)));
        } else if !runs_ahead {
            return staged.for_each(|it| checking.finish(it));
        }
        let (hand_over, handed) = mpsc::sync_channel(STATES_AHEAD);
        std::thread::scope(|scope| {
            scope.spawn(move || staged.try_for_each(|it| hand_over.send(it).ok()));
            handed.into_iter().take_while(|_| !run.is_stopped()).for_each(|it| checking.finish(it));
        });
    });
    let (time, suspects) = (began.elapsed(), checking.suspects.into_inner());
    let (limit, reach) = feed.finish(run);
    let reach = reach.and_then(|it| with_repeats(run, it));
    run.log.tell(RunEvent::Searched {
        time,
        reach: *reach.as_ref().unwrap_or(&Reach::default()),
        limit,
    });
    reach.map(|_| suspects)
}

/// Takes back a proof whose recoveries do not repeat themselves.
fn with_repeats(run: &Run<'_>, mut reach: Reach) -> Result<Reach> {
    let results = run.log.results();
    let is_proof =
        reach.is_all && results.findings.is_empty() && run.scenario.target.runs_programs();
    let last_state = results.recorded.clone().filter(|_| is_proof);
    drop(results);
    if let Some(case) = last_state {
        reach.is_unrepeatable |= !is_repeatable(run, &case)?;
    }
    if reach.is_unrepeatable {
        run.log.note("recoveries of the same files have differed in what they read or show, so none stands for another state");
    }
    Ok(reach)
}

impl<'a> Checking<'a> {
    /// Takes a state from the source, and does the part of its check that may run ahead.
    fn stage_next(&self) -> Option<Staged<'a>> {
        let run = self.run;
        let (Draw { case, ticket, is_watched, checked, .. }, _open) = self.feed.next(run)?;
        let machines = &run.prepared.machines;
        // With shortcuts, what fails for want of time is checked again without.
        let has_shortcuts = machines.shortcuts_for(Boot::Quick(None)).is_any();
        let patience = run.checker.patience().filter(|_| has_shortcuts);
        let boot = if machines.engine.options.cold { Boot::Cold } else { Boot::Quick(patience) };
        let may_cross_check = run.checker.needs_guest;
        let mut task =
            Task { boot, is_watched, may_cross_check, ..Task::quick(run.prepared, case) };
        let checked = match checked {
            None => run.log.with_retries(|| run.checker.stage(&mut task)).map(|()| None),
            checked => Ok(checked),
        };
        Some(Staged { task, ticket, _open, checked })
    }

    /// Checks a state, and tells the results and the source what has come of it.
    fn finish(&self, Staged { mut task, ticket, _open, checked }: Staged<'_>) {
        let run = self.run;
        let checked = checked
            .transpose()
            .unwrap_or_else(|| run.log.with_retries(|| run.checker.finish(&mut task)));
        let checked = checked.and_then(|checked| self.opinions.review(run, &task, checked));
        let entered = checked.and_then(|checked| self.enter(ticket, task.case, checked));
        entered.unwrap_or_else(|error| {
            run.log.tell(RunEvent::Unchecked(with_advice(run.scenario, error.into())))
        });
    }

    fn enter(&self, ticket: u64, case: CrashCase, mut checked: Checked) -> Result<()> {
        let (run, times) = (self.run, checked.judged.times);
        tracing::debug!(?times, found.is_inferred = checked.judged.is_inferred, "checked a state");
        self.compare_machines(&case, &checked)?;
        let mut excuse = self.excuses.apply(run, &case, &mut checked);
        let is_new = |checked: &Checked| {
            !checked.judged.is_confirmed
                && checked.violations().iter().any(|it| run.log.results().is_new(&case, it))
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
        self.feed.learn(run, &Outcome { ticket, case: &case, checked: &checked, excuse })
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
