//! `check --rerun`: the recovery from a crash is to run the command again.

use anyhow::Result;
use crashfarm_core::{
    CrashCase, Dump, Observation, Promise, Seed, Symptom, TargetFailure, is_result,
};
use crashfarm_machine::Session;
use crashfarm_scenario::target::Running;

use crate::observe::{Started, passes};
use crate::prepared::PreparedScenario;
use crate::record::{Purpose, WorkloadOptions, run_workload};

/// What `observe` sees, once the command has run again if that is asked for and has work left.
pub fn after_rerun(
    prepared: &PreparedScenario<'_>,
    session: &Session,
    case: &CrashCase,
    observe: impl FnOnce() -> Result<Started>,
) -> Result<Started> {
    let (promise, running) = (prepared.scenario.promise, &mut Running::default());
    let is_promised = promise == Promise::Durable && case.has_command_succeeded();
    if !prepared.scenario.target.runs_command_again() || is_promised {
        return observe();
    }
    let mut found = None;
    passes(prepared.target.dump(session, running).map(|dump| found = dump))?;
    if found.is_some_and(|it| is_result(&case.history, &it)) {
        return observe();
    }
    let options = WorkloadOptions::new(Seed(0), Purpose::DryRun);
    let again = run_workload(prepared, session, running, Dump::new(), options)?.history;
    let (mut started, has_ended) = (observe()?, again.history()?.ops[0].end.is_some());
    // A command may refuse work that is as good as done.
    let is_wrong = !has_ended || !case.judge(promise, &started.seen).is_empty();
    if let Some(ending) = again.first_refusal().filter(|_| is_wrong) {
        let symptom = if has_ended { Symptom::Error } else { Symptom::TimedOut };
        let summary = format!("the command was run again, and {ending}");
        let failure = Some(TargetFailure::new(symptom, summary, session.log_tail()));
        started.seen = Observation { failure, ..Observation::default() };
    }
    Ok(started)
}
