//! `--audit-syncs`: taking each sync site out of the recordings, to see whether any state then fails.
//!
//! Two syncs can each be needless and not both. So a site that protects nothing stays out while the
//! next ones are tried, and all those can go together.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use crashfarm_config::settings::CrashBy;
use crashfarm_config::yaml::Span;
use crashfarm_core::posix::{SyncSite, sync_sites, without_syncs};
use crashfarm_core::{
    Activity, AuditedSync, Checks, CrashCase, Expect, Finding, Level, Phase, Reason, RunEvent,
    RunResults, text,
};
use crashfarm_scenario::Scenario;

use crate::controls::Excuses;
use crate::course::{RunRequest, check_all, conduct};
use crate::run::{Run, RunLog, Variation};
use crate::states::{CaseQueue, Role, USUAL_BUDGET};

/// Audits the syncs of a run that has found nothing, if that is asked for.
pub fn audit(run: &Run<'_>) {
    let engine = run.prepared.machines.engine;
    if !engine.options.audits_syncs {
        return;
    }
    let results = run.log.results();
    let is_clean = results.findings.is_empty() && results.doubts().is_empty();
    let has_calls = results.explored.iter().any(|it| it.recording.as_posix().is_some());
    drop(results);
    if !is_clean {
        return run.log.note("syncs are audited only in a run that passes");
    }
    run.log.tell(RunEvent::Doing(Activity::AuditingSyncs));
    match if has_calls { audit_explored(run) } else { audit_on_posix(run) } {
        Ok(syncs) => run.log.tell(RunEvent::Audited(syncs)),
        Err(error) => run.log.note(format!("the syncs could not be audited: {error:#}")),
    }
}

/// A disk sees no calls, so the scenario is run again on posix volumes.
fn audit_on_posix(run: &Run<'_>) -> Result<Vec<AuditedSync>> {
    let mut scenario = run.scenario.on_posix(false);
    scenario.faults.clear();
    (scenario.crash.by, scenario.crash.states) = (CrashBy::PowerCut, Some(scenario.usual_states()));
    let variation = Variation { has_second_crashes: Some(false), ..Variation::default() };
    let (request, mut syncs) =
        (RunRequest { scenario: &scenario, variation, seed: run.seed, limits: run.limits }, None);
    let outcome = conduct(run.prepared.machines.engine, request, &|_| {}, |on_posix, _| {
        let passes = on_posix.log.results().findings.is_empty();
        syncs = passes.then(|| audit_explored(on_posix));
    });
    match (outcome.results.findings.first(), outcome.results.reasons.first(), syncs) {
        (None, None, Some(syncs)) => syncs,
        (Some(finding), ..) => anyhow::bail!("on posix volumes, {}", finding.violation.summary),
        (None, reason, _) => Err(reason.cloned().unwrap_or(Reason::Interrupted).into()),
    }
}

fn audit_explored(run: &Run<'_>) -> Result<Vec<AuditedSync>> {
    let results = run.log.results();
    let checks = results.recorded.as_ref().map_or(Checks::default(), |it| it.checks);
    let cases =
        Vec::from_iter(results.explored.iter().map(|it| CrashCase { checks, ..it.clone() }));
    drop(results);
    let mut sites: BTreeMap<SyncSite, Vec<String>> = BTreeMap::new();
    let workloads = cases.iter().filter(|it| it.phase == Phase::Workload);
    for (site, paths) in
        workloads.filter_map(|it| it.recording.as_posix()).flat_map(|it| sync_sites(it))
    {
        sites.entry(site).or_default().extend(paths);
    }
    // The commonest come first, since they take the most time.
    let mut sites = Vec::from_iter(sites);
    sites.sort_by_key(|(_, paths)| Reverse(paths.len()));
    let end = Instant::now() + run.scenario.crash.budget.map_or(USUAL_BUDGET, |it| it.0);
    let (roots, excuses) = (run.scenario.shown_roots(), Excuses::default());
    let (mut needless, mut audited) = (Vec::new(), Vec::new());
    for (place, (site, paths)) in sites.iter().enumerate() {
        let mut scenario = Scenario { expect: Expect::Violation, ..run.scenario.clone() };
        let share = end.saturating_duration_since(Instant::now()) / (sites.len() - place) as u32;
        (scenario.crash.states, scenario.crash.budget) = (None, Some(Span(share)));
        let left_out = [&needless[..], std::slice::from_ref(site)].concat();
        let results = check_without(run, &scenario, (&cases, &left_out), &excuses)?;
        let is_proof =
            results.coverage.is_some_and(|it| it.level == Level::All) && results.reasons.is_empty();
        let loss = results.findings.first().filter(|it| !is_possible_in(&cases, it));
        let needed = if results.findings.is_empty() {
            is_proof.then_some(false)
        } else {
            loss.map(|_| true)
        };
        if let Some(finding) = results.findings.first().filter(|_| loss.is_none()) {
            let why = format!(
                "the audit met a state that fails with every sync: {}",
                finding.violation.summary
            );
            run.log.tell(RunEvent::Doubted(Reason::Harness(why)));
        }
        needless.extend((needed == Some(false)).then(|| site.clone()));
        let path = &text::shared_pattern(paths);
        audited.push(AuditedSync {
            path: text::shown_path(&roots[site.volume], path),
            site: site.code.clone(),
            calls: paths.len() as u64,
            needed,
            loss: loss.map(|it| it.violation.summary.clone()),
        });
    }
    Ok(audited)
}

/// Checks the states that the recordings have only without these syncs, until one fails.
fn check_without(
    run: &Run<'_>,
    scenario: &Scenario,
    (cases, left_out): (&[CrashCase], &[SyncSite]),
    excuses: &Excuses,
) -> Result<RunResults> {
    let (log, is_enough) =
        (&RunLog::new(scenario, &|_| {}), |it: &RunResults| !it.findings.is_empty());
    let variation = Variation { is_enough: Some(&is_enough), ..run.variation };
    let (run, mut queue) =
        (&Run { scenario, log, variation, base: run.base.clone(), ..*run }, CaseQueue::default());
    for case in cases {
        let Some(calls) = case.recording.as_posix() else { continue };
        let role = if case.phase == Phase::Workload { Role::Workload } else { Role::Creation };
        let without =
            CrashCase { recording: without_syncs(calls, left_out).into(), ..case.clone() };
        queue.add(run, without, role, Some(&case.recording))?;
    }
    check_all(run, Box::new(queue), excuses)?;
    Ok(log.take())
}

/// Whether the state of a finding is one that the recording with all its syncs allows too.
fn is_possible_in(cases: &[CrashCase], finding: &Finding) -> bool {
    let is_own = |it: &&CrashCase| std::sync::Arc::ptr_eq(&it.history, &finding.case.history);
    cases.iter().filter(is_own).any(|it| it.recording.check(&finding.case.state).is_ok())
}
