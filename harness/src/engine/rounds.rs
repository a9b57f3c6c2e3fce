//! `crash.by: kill`, `sysrq` and `process`: work, crash for real, recover, check, and again.
//!
//! Each round goes on from what the one before recovered. After a violation the next round starts
//! from the prepared volumes, so that one loss is not counted again and again.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use crashfarm_agent::protocol::Request;
use crashfarm_core::{CrashCase, Dump, Image, Phase, plan};

use super::check::CheckResult;
use super::driver::{WorkloadOptions, run_workload};
use super::prepared::{Boot, PreparedScenario};
use super::run::{Progress, Run};
use crate::disk::image_file;
use crate::machine::Session;
use crate::settings::CrashBy;
use crate::target::Running;

/// A target that is ready for a round of work.
struct Alive {
    session: Session,
    running: Running,
    content: Dump,
}

pub fn run(run: &Run<'_>) -> Result<()> {
    let (prepared, rounds) = (run.prepared, run.prepared.scenario.crash.states);
    let base = run.with_retries(|| prepared.base_volumes())?;
    let ops_seen = Some(run.with_retries(|| prepared.dry_run(&base, run.seed))?);
    (run.observer)(Progress::Planned(rounds));
    let mut alive: Option<Alive> = None;
    for round in (0..rounds).take_while(|_| !run.is_over()) {
        let options = WorkloadOptions { round, ops_seen, ..WorkloadOptions::new(run.seed) };
        alive = run.with_retries(|| {
            run_round(run, alive.take().map_or_else(|| begin(prepared, &base), Ok)?, options)
        })?;
    }
    alive.map_or(Ok(()), |alive| prepared.close(alive.session))
}

fn begin(prepared: &PreparedScenario<'_>, base: &[Image]) -> Result<Alive> {
    let session = prepared.open_sound(base, true)?;
    let started = prepared.start_fresh(&session);
    let (running, content) =
        started.map_err(|error| session.diagnose("starting the target", error))?;
    Ok(Alive { session, running, content })
}

/// Works, crashes, recovers and checks. Returns the recovered target, unless it broke its promise.
fn run_round(run: &Run<'_>, alive: Alive, options: WorkloadOptions) -> Result<Option<Alive>> {
    let (prepared, scenario) = (run.prepared, run.prepared.scenario);
    let Alive { mut session, mut running, content } = alive;
    let loses_power = scenario.crash.by != CrashBy::Process;
    let result = run_workload(prepared, &session, &mut running, content, options);
    // Once the disks are frozen we kill the guest ourselves, so its death is not the cause.
    let is_gone = session.recorder().counts().frozen;
    let result = result.map_err(|error| {
        if is_gone { error } else { session.diagnose("running the workload", error) }
    })?;
    let recording = if loses_power {
        session.recorder().take()?
    } else {
        // The page cache outlives a process. Synced, it is a disk state that can be replayed.
        session.call("ending the faults", Request::StopFaults)?;
        session.end_recording()?
    };
    let mut rng = run.seed.rng(format_args!("state {}", options.round));
    let case = CrashCase {
        state: plan::at_end(&recording, &scenario.crash.unflushed, &mut rng),
        recording: Arc::new(recording),
        history: Arc::new(result.history()?),
        phase: Phase::Workload,
    };

    let (began, mut found) = (Instant::now(), CheckResult::default());
    let running = if loses_power {
        let images = case.state.images(&case.recording)?;
        let images = images.iter().map(|it| image_file::flatten(it, prepared.engine.cache.dir()));
        session = prepared.open(images.collect::<Result<_, _>>()?, Boot::Cold, true)?;
        prepared.mount_and_recover(&session, &case, &mut found)?
    } else {
        prepared.recover(&session, &case, &mut found)?
    };
    session.recorder().health()?;
    let content = found.violations.is_empty().then(|| found.seen.dump.take().unwrap_or_default());
    run.confirm_and_enter(&case, found)?;
    run.results().add_faults(result.faults, result.unexplained);
    run.results().recorded = Some(case.clone());
    if content.is_some()
        && scenario.recovery_depth() > 0
        && let (_, Some(recovery)) =
            run.with_retries(|| prepared.check_and_record(&case, Boot::Warm, true))?
    {
        run.check_recovery(&case, recovery, options.round as usize)?;
    }
    run.results().check_time += began.elapsed();
    match (running, content) {
        (Some(running), Some(content)) => Ok(Some(Alive { session, running, content })),
        _ => prepared.close(session).map(|()| None),
    }
}
