//! Keeping out of a finding the files of the user's folder that have no part in it.
//!
//! A volume with `copy_of` starts with every file of a folder. A finding keeps the bytes of those that
//! its recoveries read, or whose old content the judge compares. The others keep their names and
//! sizes, and hold zeroes.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use crashfarm_core::{Finding, History, Promise, Volumes};
use crashfarm_machine::disk::ReadLog;
use crashfarm_scenario::Scenario;

use crate::check::Checker;
use crate::models::NeededFiles;
use crate::prepared::{Boot, PreparedScenario};
use crate::recover::Task;

/// Returns the starting volumes and the history that a finding may store.
pub fn withhold_unread(
    prepared: &PreparedScenario<'_>,
    finding: &Finding,
) -> Result<(Volumes, Arc<History>)> {
    let (case, scenario) = (&finding.case, prepared.scenario);
    let (mut volumes, mut history) = (case.recording.volumes_at_start(), case.history.clone());
    if scenario.volumes.values().all(|it| it.copy_of.is_none()) {
        return Ok((volumes, history));
    }
    let (reads, compared) =
        (reads_of_recoveries(prepared, finding)?, compared_files(&case.history));
    let (needed, mut withheld) =
        (NeededFiles { recording: &case.recording, compared, reads }, Vec::new());
    for (volume, _) in scenario.volumes.values().enumerate().filter(|(_, it)| it.copy_of.is_some())
    {
        withheld.extend(crate::models::of(scenario).blank(
            prepared,
            &mut volumes,
            volume,
            &needed,
        )?);
    }
    if history.file_rule.is_some() {
        crashfarm_core::withhold(Arc::make_mut(&mut history), &withheld);
    }
    Ok((volumes, history))
}

/// What the target reads in the finding's states, and at both ends of its recording.
fn reads_of_recoveries(prepared: &PreparedScenario<'_>, finding: &Finding) -> Result<Arc<ReadLog>> {
    let (case, reads) = (&finding.case, Arc::new(ReadLog::default()));
    if !prepared.scenario.target.runs_programs() {
        return Ok(reads);
    }
    // Under `durable`, crashfarm itself would read every file of a command.
    let is_command = prepared.scenario.is_one_command();
    let promise = if is_command { Promise::Prefix } else { prepared.scenario.promise };
    let scenario = Scenario { promise, ..prepared.scenario.clone() };
    let machines = &prepared.machines;
    let checker =
        Checker::new(machines.engine, &scenario, machines.spec.root.clone(), &machines.cancel);
    let ends = [case.recording.first_cut(), case.recording.last_cut()]
        .map(|it| case.recording.keeping_all(it));
    let shrunk = finding.shrunk.iter().map(|(state, _)| state.clone());
    for state in ends.into_iter().chain([case.state.clone()]).chain(shrunk) {
        checker.check_task(Task {
            reads: Some(reads.clone()),
            ..Task::new(case.with_state(state), Boot::Warm)
        })?;
    }
    Ok(reads)
}

/// The paths of a command's files whose old bytes the judge must tell from others.
fn compared_files(history: &History) -> BTreeSet<&str> {
    let replaced =
        history.ops.iter().flat_map(|op| &op.writes).filter(|(_, value)| value.is_some());
    let read = history.command.iter().flat_map(|it| it.first_reads.keys());
    replaced.map(|(path, _)| path).chain(read).map(String::as_str).collect()
}
