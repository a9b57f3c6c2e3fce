//! Crashing one command at its file calls, as `crashfarm check` does.
//!
//! Nobody says what the command should write. So its history is made afterwards, from what the
//! target shows before it and after it.

mod full_disk;
mod recording;

use anyhow::{Result, ensure};
use crashfarm_core::{Background, Checks, CrashCase, Reason};
use recording::CommandRun;

use super::case_queue::CaseQueue;
use super::power_cuts::{check_all, workers_for};
use super::run::{Progress, Run};
use crate::workload::WorkloadChoice;

/// Each worker holds the files of a whole state, so a long recording gets fewer workers.
const EVENTS_IN_MEMORY_MAX: usize = 200_000;

pub fn run(run: &Run<'_>) -> Result<()> {
    let scenario = run.prepared.scenario;
    let fills_disk = matches!(&scenario.workload, WorkloadChoice::Command(it) if it.disk_full);
    let backgrounds =
        if scenario.is_posix() { &[Background::Quiet][..] } else { &scenario.crash.background };
    (run.observer)(Progress::Doing("recording"));
    let (mut recordings, mut growing_calls) = (Vec::new(), 0);
    for &background in backgrounds {
        let command = CommandRun::record(run, background, None)?.succeeded()?;
        growing_calls = command.growing_calls;
        recordings.push(command.with_history(run, None)?);
    }
    let plain = recordings[0].case.clone();
    run.results().keep_recording(plain.clone());

    let states = if fills_disk { scenario.crash.states.div_ceil(2) } else { scenario.crash.states };
    let queue = CaseQueue::new(scenario, run.seed, &recordings, states)?;
    recordings.into_iter().for_each(|it| run.enter_recording(&it.case, it.result));
    let has_change = queue.has_change;
    check(run, queue, &plain, states);
    // With `--verify` alone, nothing is compared, and any change counts.
    let is_compared = !plain.history.start.is_empty() || !plain.history.ops[0].writes.is_empty();
    let is_idle = !has_change || is_compared && plain.history.ops[0].writes.is_empty();
    let has_finding = !run.results().findings.is_empty();
    ensure!(
        !is_idle || has_finding,
        Reason::CommandChangedNothing(scenario.mount_points().concat())
    );

    if fills_disk && !run.is_over() {
        (run.observer)(Progress::Doing("filling the disk"));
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

fn check(run: &Run<'_>, queue: CaseQueue, plain: &CrashCase, states: u64) {
    let planned = queue.remaining().min(states);
    (run.observer)(Progress::Planned(planned));
    let affordable = EVENTS_IN_MEMORY_MAX / plain.recording.entries().len().max(1);
    let workers = workers_for(run, planned).min(affordable.max(1));
    check_all(run, queue, (planned, workers), |_| Checks::default());
}
