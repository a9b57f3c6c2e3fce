//! Finding the causes of a run's violations, and making one finding of each cause.

use std::time::{Duration, Instant};

use anyhow::Result;
use crashfarm_config::panic::catch_panic;
use crashfarm_core::text::count;
use crashfarm_core::{
    Activity, Diagnosis, Expect, FailingCase, Finding, JudgedState, Kind, Logs, RunEvent, Seed,
    regroup, signature,
};

use super::experiments::{Experiments, RunFacts};
use crate::RunLimits;
use crate::causes::calls::explain_calls;
use crate::causes::real_filesystem::explain_disks;
use crate::check::Checker;
use crate::run::Run;

/// The time for all experiments of a run. Most end far sooner. It is generous, since a finding
/// whose cause is missed has another signature, and so counts as new.
const BUDGET: Duration = Duration::from_secs(180);
/// A slow target or a busy host gets this many times as long as its run took, if that is more.
const BUDGET_PER_RUN_TIME: u32 = 4;

/// Unless a finding may be excused, states are traced beyond the first causes only for this long, or
/// for as long as the run took.
const TRACING_TIME: Duration = Duration::from_secs(10);

/// Regroups the findings of a run that has taken `run_time` by their causes, and has a guest confirm
/// those that none has shown yet.
pub fn find(run: &Run<'_>, run_time: Duration) {
    let (options, results) = (&run.prepared.machines.engine.options, run.log.results());
    if results.findings.is_empty() || !results.is_worth_keeping() {
        return;
    }
    let given_time = options.shrink.unwrap_or_default();
    let limits = within(run.limits, given_time.max(run_time * BUDGET_PER_RUN_TIME));
    let tracing_time = match options.may_excuse(run.scenario) {
        true => limits.time_left(),
        false => given_time.max(run_time).max(TRACING_TIME),
    };
    let facts = RunFacts {
        seed: run.seed,
        limits,
        observer: run.log.observer,
        is_fault_blamed: results.blames_fault(),
        is_stored: false,
        traces_until: Instant::now()
            .checked_add(tracing_time)
            .filter(|_| run.scenario.expect == Expect::Pass),
        checked: results.states.count(),
    };
    let (experiments, mut findings) =
        (Experiments::new(run.checker, facts), results.findings.clone());
    drop(results);
    // The cause of a finding of bit rot is known from the start.
    let is_wanted =
        !findings.iter().all(Finding::is_proven) && options.shrink != Some(Duration::ZERO);
    if let Some((faults, number)) =
        run.scenario.member_faults().zip(findings[0].case.conditions.schedule)
    {
        // They are all of one schedule.
        findings.truncate(1);
        findings[0].is_minimal = true;
        if is_wanted {
            let (limits, schedule) = (&experiments.facts.limits, faults.schedule(run.seed, number));
            super::schedule::explain(run, limits, &mut findings[0], schedule);
        }
    } else if is_wanted {
        // If this fails, the findings stay as they were found.
        match catch_panic(|| Ok(by_cause(&experiments, findings.clone()))) {
            Ok((explained, notes)) => {
                findings = explained;
                notes.into_iter().for_each(|note| run.log.note(note));
            }
            Err(error) => run.log.note(format!("no cause could be looked for: {error:#}")),
        }
        if experiments.facts.limits.is_spent() {
            run.log.note("the time for finding causes ran out, so there may be more");
        }
        let untraced: u64 = findings.iter().map(|it| it.untraced).sum();
        if untraced > 0 && experiments.facts.traces_until.is_some() {
            let states = count(untraced, "state");
            run.log.note(format!(
                "the counts include {states} with the same symptom, for which no experiment was made"
            ));
        }
    }
    let doubt = |error: anyhow::Error| run.log.tell(RunEvent::Doubted(error.into()));
    findings.retain_mut(|finding| {
        !finding.awaits_guest || confirm(run.checker, finding).map_err(doubt).is_ok()
    });
    findings.iter_mut().for_each(|it| it.logs.usual = run.checker.usual_lines());
    run.log.tell(RunEvent::Explained(findings));
}

/// Has a guest show a finding that only the sandbox has shown. A run confirms only the first of each
/// kind, since most of the others turn out to have the same cause.
fn confirm(checker: &Checker<'_>, finding: &mut Finding) -> Result<()> {
    let suspected = std::slice::from_ref(&finding.violation);
    let JudgedState { violations, logs, .. } =
        checker.confirm_in_guest(&finding.case, suspected)?.judged;
    let (kind, text) = (finding.violation.kind, finding.violation.text());
    let same = violations.into_iter().find(|it| it.kind == kind);
    finding.violation = same.ok_or_else(|| {
        checker.disagreement(format!("only the sandbox shows this {kind}: {text}"))
    })?;
    (finding.logs, finding.awaits_guest) = (logs, false);
    Ok(())
}

/// Looks for the cause of the failing state of a stored finding.
pub fn of_stored(checker: &Checker<'_>, seed: Seed, failing: FailingCase) -> Option<Finding> {
    // Only a run can play a schedule again.
    failing.case.conditions.schedule.is_none().then_some(())?;
    let limits =
        RunLimits { cancel: checker.prepared.machines.cancel.clone(), ..RunLimits::default() };
    let facts = RunFacts {
        seed,
        limits: within(&limits, Duration::ZERO),
        observer: &|_| {},
        is_fault_blamed: false,
        is_stored: true,
        traces_until: None,
        checked: 1,
    };
    let symptom = signature(&checker.prepared.scenario.name, &failing.violation);
    let mut alike = Finding::new(symptom, failing.clone(), Logs::default());
    (alike.states, alike.examples) = ([1].into(), vec![(1, failing)]);
    let (findings, _) = by_cause(&Experiments::new(checker, facts), vec![alike]);
    findings.into_iter().find(|finding| finding.states.contains(&1))
}

/// The limits of experiments that were given at least this time.
fn within(limits: &RunLimits, time: Duration) -> RunLimits {
    let time = time.max(BUDGET).min(limits.time_left());
    RunLimits { deadline: Instant::now().checked_add(time), ..limits.clone() }
}

/// Returns the findings, each with a diagnosis, and notes for the run.
fn by_cause(experiments: &Experiments<'_>, mut alike: Vec<Finding>) -> (Vec<Finding>, Vec<String>) {
    (experiments.facts.observer)(&RunEvent::Doing(Activity::FindingCauses));
    let (causes, notes) = match experiments.scenario.is_posix() {
        true => (explain_calls(experiments, &alike), Vec::new()),
        false => explain_disks(experiments, &mut alike),
    };
    let mut findings = regroup(alike, causes, experiments.facts.checked);
    for finding in findings.iter_mut().filter(|finding| finding.diagnosis.is_none()) {
        let cut_short = format!("{}; `crashfarm explain` tries again.", experiments.why_over());
        finding.diagnosis = Some(Diagnosis::unknown(match finding.violation.kind {
            Kind::Hang => "Each experiment on a hang would take a whole timeout.",
            _ if experiments.is_over() => &cut_short,
            _ => "The violation did not show reliably enough for experiments.",
        }));
    }
    (findings, notes)
}
