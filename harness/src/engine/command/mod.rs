//! Crashing one command at its file calls, as `crashfarm check` does.
//!
//! Nobody says what the command should write. So its history is made afterwards, from what the
//! target shows before it and after it.

mod full_disk;
mod observed;
mod recording;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use crashfarm_core::{Background, Checks, CommandFacts, CrashCase, History, Reason, text};
use recording::CommandRun;

use super::case_queue::CaseQueue;
use super::power_cuts::{check_all, workers_for};
use super::run::{Progress, Run};
use crate::engine::PreparedScenario;
use crate::engine::record::Recorded;
use crate::workload::WorkloadChoice;

/// Each worker holds the files of a whole state, so a long recording gets fewer workers.
const EVENTS_IN_MEMORY_MAX: usize = 200_000;

pub fn run(run: &Run<'_>) -> Result<()> {
    let scenario = run.prepared.scenario;
    let fills_disk = matches!(&scenario.workload, WorkloadChoice::Command(it) if it.disk_full);
    (run.observer)(Progress::Doing("recording"));
    let (observation, mut recordings) = match scenario.is_posix() {
        true => observe(run).map(|(observation, recorded)| (observation, vec![recorded]))?,
        false => (observe_on_posix(run)?, Vec::new()),
    };
    for &background in scenario.crash.background.iter().filter(|_| !scenario.is_posix()) {
        let command = CommandRun::record(run, background, None)?.succeeded()?;
        recordings.push(command.with_history(run, &observation.order, None)?);
    }
    let plain = recordings[0].case.clone();
    run.results().keep_recording(plain.clone());

    let states = if fills_disk { scenario.crash.states.div_ceil(2) } else { scenario.crash.states };
    let queue = CaseQueue::new(scenario, run.seed, &recordings, states)?;
    recordings.into_iter().for_each(|it| run.enter_recording(&it.case, it.result));
    let has_change = queue.has_change;
    check(run, queue, &plain, states);
    // A file that is written again as it was is at stake too, as is the data of a compaction.
    let History { start, ops, .. } = &*plain.history;
    let is_at_stake = scenario.target.sole_judge(scenario.promise).is_some()
        || !ops[0].writes.is_empty()
        || observation.changed.iter().any(|path| start.contains_key(path));
    let is_idle = !has_change || !is_at_stake;
    let has_finding = !run.results().findings.is_empty();
    ensure!(
        !is_idle || has_finding,
        Reason::CommandChangedNothing(scenario.mount_points().concat())
    );

    if fills_disk && !run.is_over() {
        (run.observer)(Progress::Doing("filling the disk"));
        let growing_calls = observation.growing_calls;
        let recordings = full_disk::record(run, &plain, growing_calls)?;
        if !recordings.is_empty() {
            let was_exhaustive = run.results().is_exhaustive;
            let states = scenario.crash.states - run.results().states.len() as u64;
            check(run, CaseQueue::new(scenario, run.seed, &recordings, states)?, &plain, states);
            let has_filled_at_all = recordings.len() as u64 >= growing_calls;
            run.results().is_exhaustive &= was_exhaustive && has_filled_at_all;
        }
    }
    Ok(())
}

/// What a run of the command on a posix volume has shown, which a disk does not show.
#[derive(Default)]
struct Observed {
    order: CommandFacts,
    /// The paths of the old files that it changed.
    changed: BTreeSet<String>,
    /// How many of its calls needed more space.
    growing_calls: u64,
}

/// Records the command on a posix volume, and tells of its work outside the folder.
fn observe(run: &Run<'_>) -> Result<(Observed, Recorded)> {
    let scenario = run.prepared.scenario;
    let command = CommandRun::record(run, Background::Quiet, None)?.succeeded()?;
    let calls = command.recording.as_posix().context("the volume is not a posix one")?;
    let (folder, outside) = (scenario.mount_points().concat(), &command.changed_outside);
    let escape = observed::escape(folder.as_ref(), calls, &command.looks, outside);
    escape.into_iter().for_each(|reason| run.results().add_reason(reason));
    let is_old = |path: &&String| {
        scenario.guest.has_host_root() && Path::new(path).symlink_metadata().is_ok()
    };
    if let old @ [_, ..] = &Vec::from_iter(outside.iter().filter(is_old))[..] {
        run.results().add_note(format!(
            "not judged: the command also changes {} outside the folder; `--dir` names a folder to watch",
            text::list(old)
        ));
    }
    let observed = Observed {
        order: observed::order_of_files(calls, &command.looks),
        changed: observed::changed_old_files(calls),
        growing_calls: command.growing_calls,
    };
    command.with_history(run, &observed.order, None).map(|recorded| (observed, recorded))
}

/// The same, for a command that is checked on a real filesystem.
fn observe_on_posix(run: &Run<'_>) -> Result<Observed> {
    let (engine, scenario) = (run.prepared.engine, run.prepared.scenario.on_posix(false));
    let prepared = PreparedScenario::new(
        engine,
        &scenario,
        vec![engine.root_of(&scenario)?],
        &run.limits.cancel,
    );
    let on_posix = Run::new(&prepared, run.seed, run.limits, run.observer, run.results)?;
    observe(&on_posix).map(|(observed, _)| observed).or_else(|error| {
        let reason: Reason = error.downcast()?;
        run.results().add_reason(Reason::Harness(format!(
            "on a posix volume, where crashfarm learns what the command reads: {reason}"
        )));
        Ok(Observed::default())
    })
}

fn check(run: &Run<'_>, queue: CaseQueue, plain: &CrashCase, states: u64) {
    let planned = queue.remaining().min(states);
    (run.observer)(Progress::Planned(planned));
    let affordable = EVENTS_IN_MEMORY_MAX / plain.recording.entries().len().max(1);
    let workers = workers_for(run, planned).min(affordable.max(1));
    check_all(run, queue, (planned, workers), |_| Checks::default());
}
