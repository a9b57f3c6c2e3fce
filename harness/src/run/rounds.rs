//! `crash.by: kill`, `sysrq` and `process`: work, crash for real, recover, check, and again.
//!
//! Each round goes on from what the one before recovered. After a violation the next round starts
//! from the prepared volumes, so that one loss is not counted again and again.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use crashfarm_agent::protocol::Request;

use super::conductor::{Direction, conduct};
use super::examine::end_recording;
use super::snapshots::Checker;
use super::tally::Tally;
use super::{Boot, Case, Examination, Phase, Progress, Rig, with_retries};
use crate::disk::{Image, image_file, plan};
use crate::judge::Dump;
use crate::scenario::CrashBy;
use crate::seed::Seed;
use crate::target::Running;
use crate::vm::Session;

/// A target that is ready for a round of work.
struct Alive {
    session: Session,
    running: Running,
    content: Dump,
}

pub fn run(rig: &Rig<'_>, seed: Seed, tally: &Tally<'_>) -> Result<()> {
    let base = with_retries(tally, || rig.base_volumes())?;
    let ops_seen = Some(with_retries(tally, || rig.rehearse(&base, seed))?);
    tally.observe(Progress::Planned(rig.scenario.crash.states));
    let mut alive: Option<Alive> = None;
    for round in (0..rig.scenario.crash.states).take_while(|_| !tally.is_over()) {
        let direction = Direction { seed, round, ops_seen, rehearsal_ops: None };
        alive = with_retries(tally, || {
            play(rig, alive.take().map_or_else(|| begin(rig, &base), Ok)?, direction, tally)
        })?;
    }
    alive.map_or(Ok(()), |alive| rig.close(alive.session))
}

fn begin(rig: &Rig<'_>, base: &[Image]) -> Result<Alive> {
    let session = rig.open(base.to_vec(), Boot::Warm, true)?;
    rig.mount_sound(&session)?;
    let (running, content) =
        rig.start_fresh(&session).map_err(|error| session.explain("starting the target", error))?;
    Ok(Alive { session, running, content })
}

/// Returns the recovered target, unless it broke its promise.
fn play(
    rig: &Rig<'_>,
    alive: Alive,
    direction: Direction,
    tally: &Tally<'_>,
) -> Result<Option<Alive>> {
    let Alive { mut session, mut running, content } = alive;
    let is_power_cut = rig.scenario.crash.by != CrashBy::Process;
    let performance = conduct(rig, &session, &mut running, content, direction);
    // Once the disks are frozen, that the guest is gone is no news.
    let is_gone = session.recorder().counts().frozen;
    let performance = performance.map_err(|error| {
        if is_gone { error } else { session.explain("running the workload", error) }
    })?;
    let recording = if is_power_cut {
        session.recorder().take()?
    } else {
        // The page cache outlives a process. Synced, it is a disk state that can be replayed.
        session.call("ending the faults", Request::Calm)?;
        end_recording(&session)?
    };
    let mut rng = direction.seed.rng(format_args!("state {}", direction.round));
    let case = Case {
        state: plan::at_end(&recording, &rig.scenario.crash.unflushed, &mut rng),
        recording: Arc::new(recording),
        history: Arc::new(performance.history()?),
        phase: Phase::Workload,
    };

    let began = Instant::now();
    let mut found = Examination::default();
    let running = if is_power_cut {
        let images = case.state.images(&case.recording)?;
        let images = images.iter().map(|image| image_file::flatten(image, rig.farm.scratch()));
        session = rig.open(images.collect::<Result<_, _>>()?, Boot::Cold, true)?;
        rig.recover(&session, &case, &mut found)?
    } else {
        rig.restart(&session, &case, &mut found)?
    };
    session.recorder().health()?;
    let content = found.violations.is_empty().then(|| found.dump.take().unwrap_or_default());
    tally.admit(rig, &case, found, if is_power_cut { Boot::Cold } else { Boot::Warm })?;
    tally.add_performance(performance);
    tally.keep_recording(&case);
    let checker = Checker::new(rig, tally, direction.seed, u64::MAX);
    if content.is_some()
        && let Some(recovery) = checker.record_recovery(&case)?
    {
        checker.check_recovery(&case, recovery, direction.round as usize);
    }
    tally.add_check_time(began.elapsed());
    match (running, content) {
        (Some(running), Some(content)) => Ok(Some(Alive { session, running, content })),
        _ => rig.close(session).map(|()| None),
    }
}
