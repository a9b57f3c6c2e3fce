//! Making the recordings from which a run takes its states afterwards.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use crashfarm_core::{Conditions, RunEvent};
use crashfarm_scenario::Scenario;
use crashfarm_scenario::workload::Length;
use parking_lot::Mutex;

use crate::controls::{Uncrashed, ValueLimits, record_checked, why_too_large};
use crate::record::{Recorded, RecordingPlan, Start, WorkloadOptions};
use crate::run::{Run, in_parallel};

/// A recording that is made only for its setup has this many operations.
const OPS_AFTER_SETUP: u64 = 12;

/// Makes recordings side by side, each with what its end showed of the uncrashed target. `options`
/// are those for a turn. If some fail, the error is that of the first.
pub fn record_all<'a>(
    run: &Run<'_>,
    plans: Vec<RecordingPlan>,
    options: impl Fn(u64) -> WorkloadOptions<'a> + Sync,
) -> Result<(Vec<Recorded>, Vec<Uncrashed>)> {
    let mut plans = Vec::from_iter((0..).zip(plans));
    if let Some(like) =
        run.variation.like.filter(|like| plans.iter().any(|it| it.1.could_give(like)))
    {
        plans.retain(|it| it.1.could_give(like));
    }
    let first = plans[0].0;
    let (plans, limits) = (Mutex::new(plans.into_iter()), ValueLimits::default());
    let (made, has_failed) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    let next = || {
        let may_go_on = |(turn, _): &(u64, _)| *turn == first || !run.limits.is_spent();
        plans.lock().next().filter(|_| !has_failed.load(Ordering::SeqCst)).filter(may_go_on)
    };
    in_parallel(run.workers(), || {
        while let Some((turn, plan)) = next() {
            let recorded =
                record_planned(run, plan, WorkloadOptions { turn, ..options(turn) }, &limits);
            has_failed.fetch_or(recorded.is_err(), Ordering::SeqCst);
            made.lock().push((turn, recorded));
        }
    });
    let mut made = made.into_inner();
    made.sort_by_key(|(turn, _)| *turn);
    let (recordings, uncrashed): (_, Vec<_>) =
        made.into_iter().map(|(_, it)| it).collect::<Result<_>>()?;
    limits.tell(run);
    Ok((recordings, uncrashed.into_iter().flatten().collect()))
}

/// Makes a recording, with small values if the target fails with the large ones.
fn record_planned(
    run: &Run<'_>,
    plan: RecordingPlan,
    mut options: WorkloadOptions<'_>,
    limits: &ValueLimits,
) -> Result<(Recorded, Option<Uncrashed>)> {
    options.start = plan.start;
    if options.turn > 0 && is_only_for_its_setup(run.scenario, plan) {
        options.ops_max = OPS_AFTER_SETUP;
    }
    options.conditions = Conditions {
        background: plan.background,
        value_bytes_max: if plan.has_large_values { limits.bytes_max(run)? } else { None },
        is_setup_unsynced: plan.start == Start::UnsyncedSetup,
        schedule: None,
    };
    let (why, bytes) =
        match (record_checked(run, options), options.conditions.value_bytes_max.take()) {
            (Err(error), Some(bytes)) => (why_too_large(error)?, bytes),
            (recorded, _) => return recorded,
        };
    let recorded = record_checked(run, options)?;
    run.log.note(format!(
        "a recording was made again with small values: with up to {bytes} bytes and no crash, \
         {why}; `value_size` sets their size by hand"
    ));
    Ok(recorded)
}

/// Whether a further recording would otherwise only do the work of the first again.
fn is_only_for_its_setup(scenario: &Scenario, plan: RecordingPlan) -> bool {
    scenario.is_posix()
        && matches!(scenario.workload.length(), Length::Ops(_))
        && (scenario.faults.is_empty() && scenario.steps.is_empty())
        && (plan.start != Start::AfterSetup && !plan.has_large_values)
}

/// Tells the run what the workload and the faults did in these recordings.
pub fn enter(run: &Run<'_>, recordings: Vec<Recorded>) {
    recordings.into_iter().for_each(|it| run.log.tell(RunEvent::Recorded(it.report.into())));
}
