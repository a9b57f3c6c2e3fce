//! `crash.by: power-cut`: record once, then check many crash states of that one recording.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use crashfarm_core::{CrashCase, History, Image, Phase, Reason, Recording, StatePlan, plan};
use parking_lot::Mutex;

use super::driver::{WorkloadOptions, run_workload};
use super::run::{Progress, Run};

/// A further worker pays for its boot only if it gets about this many states.
const STATES_PER_WORKER_MIN: u64 = 4;
/// With `during_setup`, one state in this many is from the setup.
const SETUP_SHARE: u64 = 3;

/// Crash states, which are planned as they are taken.
type Cases = Box<dyn Iterator<Item = std::io::Result<CrashCase>> + Send>;

pub fn run(run: &Run<'_>) -> Result<()> {
    let scenario = run.prepared.scenario;
    let (wanted, has_recoveries) = (scenario.crash.states, scenario.recovery_depth() > 0);
    let workers = run.limits.workers.min(wanted.div_ceil(STATES_PER_WORKER_MIN) as usize);
    let plan = || run.with_retries(|| plan_cases(run));
    let (planned, cases) = run.prepared.start_machines_during(workers, plan)?;
    (run.observer)(Progress::Planned(if has_recoveries { wanted } else { planned as u64 }));

    let (cases, began) = (Mutex::new(cases.enumerate()), Instant::now());
    let next = || cases.lock().next().filter(|_| !run.is_over());
    let work = || -> Result<()> {
        while let Some((index, case)) = next() {
            let case = case?;
            run.check(&case, has_recoveries && case.phase == Phase::Workload, index);
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(|| work().unwrap_or_else(|error| run.results().add_reason(error.into())));
        }
    });
    run.results().check_time += began.elapsed();
    Ok(())
}

/// Records what is to be crashed. Returns how many states there are at most, and the states.
fn plan_cases(run: &Run<'_>) -> Result<(usize, Cases)> {
    let (prepared, crash) = (run.prepared, &run.prepared.scenario.crash);
    let base = prepared.base_volumes()?;
    let (mut setup_count, mut from_setup): (usize, Cases) = (0, Box::new(std::iter::empty()));
    if crash.during_setup {
        let recording = Arc::new(prepared.record_setup()?);
        let count = (crash.states / SETUP_SHARE) as usize;
        let plan = plan::sample(&recording, &crash.unflushed, count, &mut run.seed.rng("setup"))?;
        setup_count = plan.remaining();
        from_setup = cases(recording, plan, Arc::default(), Phase::Setup);
    }
    let (recording, history) = record(run, &base)?;
    let (recording, count) = (Arc::new(recording), crash.states as usize - setup_count);
    let plan = plan::plan(&recording, &crash.unflushed, count, &mut run.seed.rng("plan"))?;
    let count = plan.remaining();
    ensure!(count > 0, Reason::NoStateAllowed);
    if !plan.has_change {
        run.results().add_reason(Reason::NoStateDiffers);
    }
    let mut from_workload = cases(recording, plan, Arc::new(history), Phase::Workload).peekable();
    run.results().recorded = from_workload.peek().and_then(|first| first.as_ref().ok().cloned());
    // Mixed in, so that a run that ends early has had its share of both.
    let mixed = (1..).map_while(move |turn: u64| {
        let setup = turn.is_multiple_of(SETUP_SHARE).then(|| from_setup.next()).flatten();
        setup.or_else(|| from_workload.next()).or_else(|| from_setup.next())
    });
    Ok((count + setup_count, Box::new(mixed)))
}

fn record(run: &Run<'_>, base: &[Image]) -> Result<(Recording, History)> {
    let prepared = run.prepared;
    (run.observer)(Progress::Doing("recording"));
    // After a fault, a wrong dump may be the target's doing. The scenario is then tried before.
    let is_harmful = prepared.scenario.has_harmful_fault();
    let ops_seen = is_harmful.then(|| prepared.dry_run(base, run.seed)).transpose()?;
    let (recording, history, result) =
        prepared.with_session("recording the workload", base, true, |session| {
            let (mut running, start) = prepared.start_fresh(session)?;
            let options = WorkloadOptions { ops_seen, ..WorkloadOptions::new(run.seed) };
            let result = run_workload(prepared, session, &mut running, start, options)?;
            let (recording, history) = (session.end_recording()?, result.history()?);
            if !is_harmful {
                prepared.check_uncrashed(session, &mut running, &history)?;
            }
            let has_acks = history.acks_before(recording.last_cut()) > 0;
            ensure!(has_acks, Reason::NothingAcknowledged(session.quote_log()));
            Ok((recording, history, result))
        })?;
    run.results().add_faults(result.faults, result.unexplained);
    Ok((recording, history))
}

fn cases(recording: Arc<Recording>, plan: StatePlan, history: Arc<History>, phase: Phase) -> Cases {
    Box::new(plan.map(move |state| {
        Ok(CrashCase {
            recording: recording.clone(),
            state: state?,
            history: history.clone(),
            phase,
        })
    }))
}
