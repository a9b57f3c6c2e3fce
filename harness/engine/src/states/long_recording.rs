//! A recording that goes on until it has seen the program's life, such as its first compaction.

use std::time::Duration;

use anyhow::Result;
use crashfarm_core::text::{count, first_line};
use crashfarm_core::{CrashCase, Reason};

use super::queue::{CaseQueue, Role};
use crate::controls::record_checked;
use crate::record::{Purpose, WorkloadOptions};
use crate::run::Run;

const OPS_MAX: u64 = 5_000;
const DURATION: Duration = Duration::from_secs(4);
/// It is made only if that time is enough for this many times the work of an ordinary recording.
const GAIN_MIN: u32 = 3;
/// With a lower cap, the kinds of window of the ordinary recordings take all states.
const STATES_MIN: u64 = 100;

/// Makes it, unless the scenario says how many operations it wants, and queues the kinds of window that
/// only it has. `first` is a case of the first recording.
pub fn add(run: &Run<'_>, first: &CrashCase, queue: &mut CaseQueue) -> Result<()> {
    let (scenario, recording) = (run.scenario, &first.recording);
    let micros = |op: &crashfarm_core::Op| recording.entries()[op.tried.0].micros;
    let ops = &first.history.ops;
    let is_cheap = || {
        let time = ops.first().zip(ops.last()).map(|(one, last)| micros(last) - micros(one));
        time.is_some_and(|it| Duration::from_micros(it) * GAIN_MIN < DURATION)
    };
    let is_wanted = scenario.workload.is_open_ended()
        && scenario.faults.is_empty()
        && run
            .variation
            .like
            .map_or(scenario.usual_states() >= STATES_MIN, |it| it.history.ops.len() > ops.len())
        && !run.limits.is_spent();
    if !is_wanted || !is_cheap() {
        return Ok(());
    }
    let options = WorkloadOptions {
        ops_max: OPS_MAX,
        duration: Some(DURATION),
        ..WorkloadOptions::new(run.seed.derive("long"), Purpose::Recording)
    };
    match record_checked(run, options).map_err(anyhow::Error::downcast::<Reason>) {
        Ok((recorded, _)) => {
            let case = recorded.report.case;
            let ops = count(case.history.ops.len(), "operation");
            if queue.add(run, case, Role::Extra, None)? {
                run.log.note(format!(
                    "one more recording went on for {ops}, and only its new kinds of window were \
                     checked; `ops` sets the length by hand"
                ));
            }
        }
        Err(Ok(reason)) => run.log.note(format!(
            "a longer workload was not checked: {}; `ops` sets the length by hand",
            first_line(&reason.to_string())
        )),
        Err(Err(error)) => return Err(error),
    }
    Ok(())
}
