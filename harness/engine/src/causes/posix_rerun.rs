//! Running a scenario again on posix volumes, to learn the causes of what a real filesystem showed.
//!
//! On those volumes an fsync saves a new file's name, as on ext4, so their states include the real ones.

use std::time::Instant;

use crashfarm_config::settings::CrashBy;
use crashfarm_core::{CrashCase, Expect, Finding, Phase, RunResults, Seed, UnflushedPolicy, text};
use crashfarm_scenario::Scenario;
use crashfarm_scenario::workload::Length;

use super::calls::Traced;
use super::experiments::Experiments;
use crate::causes::calls::trace;
use crate::course::RunRequest;
use crate::{RunLimits, Variation};

/// The run checks at least this many states, and ends once it has shown every kind of violation.
const STATES_MIN: u64 = 16;
/// After this many it ends if it has shown any.
const STATES_WITH_VIOLATION_MAX: u64 = 120;
const STATES_MAX: u64 = 400;

pub fn examples(findings: &[Finding]) -> impl Iterator<Item = &CrashCase> {
    findings.iter().flat_map(|finding| &finding.examples).map(|(_, failing)| &failing.case)
}

/// The scenario with power cuts, and without the conditions that none of its findings needed.
pub fn narrowed(scenario: &Scenario, findings: &[Finding]) -> Scenario {
    let any = |needs: fn(&CrashCase) -> bool| examples(findings).any(needs);
    let mut narrow = Scenario { expect: Expect::Violation, ..scenario.clone() };
    narrow.crash.by = CrashBy::PowerCut;
    narrow.crash.write_after = any(|case| case.checks.write_after);
    if !any(|case| case.phase.is_creation() || case.conditions.is_setup_unsynced) {
        narrow.crash.during_setup = Some(false);
    }
    let keeps_harm =
        any(CrashCase::follows_fault) || scenario.workload.length() == Length::UntilFault;
    narrow.faults.retain(|fault| match fault.recovery_depth() {
        0 => keeps_harm || !fault.is_harmful(),
        _ => any(|case| matches!(case.phase, Phase::Recovery { .. })),
    });
    narrow
}

/// What a finding's violation says, in which the files that have failed may be named.
pub fn complaint_of(finding: &Finding) -> String {
    format!("{} {}", finding.violation, finding.logs.error(&finding.violation).unwrap_or_default())
}

pub fn has_second_crash(findings: &[Finding]) -> bool {
    examples(findings).any(|it| it.follows_crash())
}

pub fn is_small_valued(case: &CrashCase) -> bool {
    case.conditions.value_bytes_max.is_none()
}

fn on_posix(scenario: &Scenario, findings: &[Finding], ordered_appends: bool) -> Scenario {
    let mut variant = narrowed(scenario, findings).on_posix(ordered_appends);
    variant.crash.states = Some(STATES_MAX);
    // A power cut loses the page cache, whatever becomes of the disk's.
    variant.crash.unflushed = match scenario.crash.by {
        CrashBy::Process => vec![UnflushedPolicy::Keep],
        _ => UnflushedPolicy::ALL.to_vec(),
    };
    variant
}

/// The causes that show on posix volumes. The error is a sentence on why there are none.
pub fn causes_on_posix(
    experiments: &Experiments<'_>,
    findings: &[Finding],
) -> Result<Vec<Traced>, String> {
    if experiments.is_over() {
        return Err(format!("{}; `crashfarm explain` tries again.", experiments.why_over()));
    }
    let scenario = experiments.scenario;
    let reads_host = scenario.volumes.values().any(|volume| volume.copy_of.is_some())
        || !scenario.workload.host_files().is_ok_and(|files| files.is_empty());
    if experiments.facts.is_stored && reads_host {
        return Err("Its workload takes files from the host, so it was not run again.".into());
    }
    // A real filesystem seldom leaves a gap in an append, which would be a cause of its own.
    let ordered =
        rerun(experiments, &on_posix(scenario, findings, true), experiments.facts.seed, findings)?;
    if !ordered.is_empty() {
        return Ok(ordered);
    }
    let (variant, seed) =
        (on_posix(scenario, findings, false), experiments.facts.seed.derive("unordered"));
    Some(rerun(experiments, &variant, seed, findings)?)
        .filter(|causes| !causes.is_empty())
        .ok_or("No state failed when the scenario was run again on posix volumes.".into())
}

fn rerun(
    experiments: &Experiments<'_>,
    variant: &Scenario,
    seed: Seed,
    findings: &[Finding],
) -> Result<Vec<Traced>, String> {
    let is_enough = |results: &RunResults| {
        let has_all = findings.iter().all(|finding| results.has_found(finding.violation.kind));
        let wanted = if has_all { STATES_MIN } else { STATES_WITH_VIOLATION_MAX };
        // For a gate, a rare cause must have the chance that it had in the run.
        let wanted =
            wanted.max(experiments.facts.traces_until.map_or(0, |_| experiments.facts.checked));
        !results.findings.is_empty() && results.states.count() >= wanted
    };
    let variation = Variation {
        root: experiments.facts.is_stored.then_some(experiments.root()),
        has_only_small_values: examples(findings).all(is_small_valued),
        has_second_crashes: Some(has_second_crash(findings)),
        is_enough: Some(&is_enough),
        ..Variation::default()
    };
    // The rest of the time is for the experiments on what it finds.
    let deadline = Instant::now().checked_add(experiments.facts.limits.time_left() / 3);
    let limits = &RunLimits { deadline, ..experiments.facts.limits.clone() };
    let (request, mut causes) =
        (RunRequest { scenario: variant, variation, seed, limits }, Vec::new());
    let results = experiments.run_variant(request, |on_posix, results| {
        if !results.findings.is_empty() {
            causes = trace(on_posix, &results.findings, &complaint_of(&findings[0]));
        }
    });
    if let Some(reason) = results.reasons.first().filter(|_| results.findings.is_empty()) {
        let reason = reason.to_string();
        let reason = text::first_line(&reason);
        return Err(format!("A run on posix volumes was inconclusive: {reason}."));
    }

    if causes.is_empty() && !results.findings.is_empty() {
        return Err(
            "The scenario fails on posix volumes too, but no experiment there came to an end."
                .into(),
        );
    }
    Ok(causes)
}
