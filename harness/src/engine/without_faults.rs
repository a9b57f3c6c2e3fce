//! The control experiment for a finding that came after a fault: the same recording without it.

use anyhow::Result;
use crashfarm_core::{CrashCase, PlanRequest};

use super::blame::FaultSuspects;
use super::conditions::Start;
use super::options::{Purpose, WorkloadOptions};
use super::prepared::Boot;
use super::record::record_once;
use super::run::{Progress, Run};
use crate::settings::CrashBy;

/// The bugs that need no fault mostly show in the first few states.
const STATES: usize = 12;

/// Gives the blame for lost data to the faults without which the run's violations do not show.
pub fn blame_faults(run: &Run<'_>) -> Result<()> {
    let mut suspects = std::mem::take(&mut *run.suspects.lock());
    if let Some(example) = suspects.example.take().filter(|_| !suspects.left().is_empty()) {
        (run.observer)(Progress::Doing("trying without the faults"));
        check_without_faults(run, &example, &mut suspects)?;
    }
    suspects.left().into_iter().for_each(|fault| run.results().blame_fault(fault));
    Ok(())
}

fn check_without_faults(
    run: &Run<'_>,
    example: &CrashCase,
    suspects: &mut FaultSuspects,
) -> Result<()> {
    let crash = &run.prepared.scenario.crash;
    let last_step = run.prepared.scenario.steps.last().map_or(0, |step| step.after_ops);
    let options = WorkloadOptions {
        conditions: example.conditions,
        ops_max: (example.history.ops.len() as u64).max(last_step + 1),
        ..WorkloadOptions::new(run.seed, Purpose::RecordingWithoutFaults)
    };
    let start =
        if example.conditions.is_setup_unsynced { Start::UnsyncedSetup } else { Start::AfterSetup };
    let case = run.with_retries(|| record_once(run, start, options))?.case;
    let case = CrashCase { checks: example.checks, ..case };
    let rng = &mut run.seed.rng("without faults");
    let states = match crash.by {
        // No power is lost there, so only the state that keeps everything is fair.
        CrashBy::Process => vec![case.state.clone()],
        _ => case
            .recording
            .plan(PlanRequest::of_workload(&crash.unflushed, STATES), rng)?
            .collect::<Result<_, _>>()?,
    };
    for state in states {
        if suspects.left().is_empty() || run.limits.is_spent() {
            break;
        }
        let case = case.with_state(state);
        suspects
            .clear(&run.with_retries(|| run.prepared.check_state(&case, Boot::Warm))?.violations);
    }
    Ok(())
}
