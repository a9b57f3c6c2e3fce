//! `crash.by: kill`, `sysrq` and `process`: work, crash for real, recover, check, and again.
//!
//! Each round goes on from what the one before recovered. After a violation the next round starts
//! from the prepared volumes, so that one loss is not counted again and again.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use crashfarm_agent::protocol::Request;
use crashfarm_core::{Checks, Conditions, CrashCase, Dump, Volumes};

use super::check::CheckResult;
use super::conditions::{background_of_round, start_background_early};
use super::driver::run_workload;
use super::dry_run::Fresh;
use super::options::{Purpose, WorkloadOptions};
use super::prepared::Boot;
use super::run::{Progress, Run};
use crate::disk::image_file;
use crate::machine::Session;
use crate::settings::CrashBy;
use crate::target::Running;

/// Keeps the serial numbers of different rounds apart.
const SERIALS_PER_ROUND: u64 = 10_000_000;

/// A target that is ready for a round of work.
struct Alive {
    session: Session,
    running: Running,
    content: Dump,
    /// Whether it holds the data of an earlier round.
    is_recovered: bool,
}

pub fn run(run: &Run<'_>) -> Result<()> {
    let (prepared, scenario) = (run.prepared, run.prepared.scenario);
    let rounds = scenario.crash.states;
    let dry =
        run.with_retries(|| prepared.dry_run(&run.base, prepared.dry_run_options(run.seed)))?;
    let checks = run.learn_from(vec![&dry]);
    let needs_data = scenario.faults.iter().any(|fault| fault.needs_data());
    (run.observer)(Progress::Planned(rounds));
    let mut alive: Option<Alive> = None;
    for round in (0..rounds).take_while(|_| !run.is_over()) {
        // Large values stay, and would slow the dump of every later round.
        let is_last = round > 0 && round + 1 == rounds;
        let is_large =
            scenario.workload.takes_any_value_size() && (is_last || needs_data && round == 0);
        let options = WorkloadOptions {
            turn: round,
            first_serial: round * SERIALS_PER_ROUND,
            ops_seen: Some(dry.ops),
            conditions: Conditions {
                background: background_of_round(scenario, round),
                value_bytes_max: if is_large { run.value_bytes_max()? } else { None },
                is_setup_unsynced: false,
            },
            ..WorkloadOptions::new(run.seed, Purpose::Recording)
        };
        alive = run.with_retries(|| {
            run_round(run, alive.take().map_or_else(|| begin(run), Ok)?, options, checks)
        })?;
    }
    alive.map_or(Ok(()), |alive| prepared.close(alive.session))
}

fn begin(run: &Run<'_>) -> Result<Alive> {
    let session = run.prepared.open_sound(&run.base, true)?;
    session.recording.get_or_init(|| (run.seed, 0));
    hold_calls_for_later_rounds(&session)?;
    let started = run.prepared.start_fresh(&session);
    let Fresh { running, content, .. } =
        started.map_err(|error| session.diagnose("starting the target", error))?;
    Ok(Alive { session, running, content, is_recovered: false })
}

/// A server outlives its round, so its calls are held whatever the background of this one is.
fn hold_calls_for_later_rounds(session: &Session) -> Result<()> {
    session.call("holding file calls", Request::HoldCalls).map(drop)
}

/// Works, crashes, recovers and checks. Returns the recovered target, unless it broke its promise.
fn run_round(
    run: &Run<'_>,
    alive: Alive,
    options: WorkloadOptions,
    checks: Checks,
) -> Result<Option<Alive>> {
    let (prepared, scenario) = (run.prepared, run.prepared.scenario);
    let Alive { mut session, mut running, content, is_recovered } = alive;
    let loses_power = scenario.crash.by != CrashBy::Process;
    start_background_early(scenario, &session, &options)?;
    let result = run_workload(prepared, &session, &mut running, content, options);
    // Once the disks are frozen we kill the guest ourselves, so its death is not the cause.
    let is_gone = session.recorder().counts().frozen;
    let mut result = result.map_err(|error| {
        if is_gone { error } else { session.diagnose("running the workload", error) }
    })?;
    let recording = if loses_power {
        session.recorder().take()?
    } else {
        // The page cache outlives a process. Synced, it is a disk state that can be replayed.
        session.call("ending the faults", Request::StopFaults)?;
        session.end_recording()?
    };
    let mut rng = run.seed.rng(format_args!("state {}", options.turn));
    let state = recording.state_at_end(&scenario.crash.unflushed, &mut rng);
    let case = CrashCase::new(recording, Arc::new(result.history()?), state);
    let case = CrashCase { conditions: options.conditions, checks, ..case };

    let (began, mut found) = (Instant::now(), CheckResult::default());
    let running = if loses_power {
        let mut volumes = case.volumes()?;
        if let Volumes::Disks(images) = &mut volumes {
            for image in images {
                *image = image_file::flatten(image, prepared.engine.cache.dir())?;
            }
        }
        session = prepared.open(volumes, Boot::Cold, true)?;
        session.recording.get_or_init(|| (run.seed, options.turn + 1));
        hold_calls_for_later_rounds(&session)?;
        prepared.mount_and_recover(&session, &case, &mut found)?
    } else {
        prepared.recover(&session, &case, &mut found)?
    };
    session.recorder().health()?;
    let content = found.violations.is_empty().then(|| found.seen.dump.take().unwrap_or_default());
    result.has_run_again |= is_recovered;
    run.enter_recording(&case, result);
    run.results().keep_recording(case.clone());
    run.confirm_and_enter(&case, found)?;
    if content.is_some()
        && scenario.recovery_depth() > 0
        && let (_, Some(recovery)) =
            run.with_retries(|| prepared.check_and_record(&case, Boot::Warm, true))?
    {
        run.check_recovery(&case, recovery, options.turn as usize)?;
    }
    run.results().check_time += began.elapsed();
    match (running, content) {
        (Some(running), Some(content)) => {
            Ok(Some(Alive { session, running, content, is_recovered: true }))
        }
        _ => prepared.close(session).map(|()| None),
    }
}
