//! Finding the causes of a run's violations, and making one finding of each cause.

use std::time::{Duration, Instant};

use crashfarm_core::text::count;
use crashfarm_core::{
    CauseKind, CrashCase, Diagnosis, Effect, Expect, FailingCase, Finding, FoundCause, Kind, Needs,
    Reason, RunResults, Seed, cause_signature, regroup, signature,
};

use crate::engine::{
    Engine, Observer, PreparedScenario, Progress, RunLimits, RunOutcome, catch_panic,
};
use crate::target::Access;

/// The time for all experiments of a run. Most end far sooner. It is generous, since a finding
/// whose cause is missed has another signature, and so counts as new.
const BUDGET: Duration = Duration::from_secs(180);
/// A slow target or a busy host gets this many times as long as its run took, if that is more.
const BUDGET_PER_RUN_TIME: u32 = 4;

/// Unless a finding may be excused, states are traced beyond the first causes only for this long, or
/// for as long as the run took.
const TRACING_TIME: Duration = Duration::from_secs(10);

/// The experiments on the findings of one run.
pub(super) struct Inquiry<'a> {
    pub prepared: &'a PreparedScenario<'a>,
    pub seed: Seed,
    pub limits: RunLimits,
    pub observer: Observer<'a>,
    /// Whether the violations have not shown without the scenario's faults.
    pub is_fault_blamed: bool,
    /// Whether the scenario comes from a stored finding, so that none of its host paths may be used.
    pub is_stored: bool,
    /// Until when every failing state is traced to its cause. `None` if no gate will ever ask.
    pub traces_until: Option<Instant>,
    /// How many states the run has checked.
    pub checked: u64,
}

/// Regroups a run's findings by cause, and has a guest confirm those that none has shown yet.
/// `shrink` is the `--shrink` argument, of which 0 skips the search for causes.
pub fn find_causes(
    engine: &Engine,
    outcome: &mut RunOutcome,
    limits: &RunLimits,
    shrink: Option<Duration>,
    observer: Observer<'_>,
) {
    let RunOutcome { scenario, results, .. } = outcome;
    let began = Instant::now();
    let time = shrink.unwrap_or_default().max(outcome.total_time * BUDGET_PER_RUN_TIME);
    let limits = within(limits, time);
    let tracing_time = match engine.options.with_known_findings.contains(&scenario.name) {
        true => limits.time_left(),
        false => shrink.unwrap_or_default().max(outcome.total_time).max(TRACING_TIME),
    };
    let inquiry = Inquiry {
        prepared: &PreparedScenario::new(engine, scenario, outcome.root.clone(), &limits.cancel),
        seed: outcome.seed,
        limits: limits.clone(),
        observer,
        is_fault_blamed: results.faults.iter().any(|it| it.effect == Some(Effect::LostData)),
        is_stored: false,
        traces_until: began.checked_add(tracing_time).filter(|_| scenario.expect == Expect::Pass),
        checked: results.states.len() as u64,
    };
    // The cause of a finding of bit rot is known from the start.
    if !results.findings.iter().all(Finding::is_proven) && shrink != Some(Duration::ZERO) {
        // If this fails, the findings stay as they were found.
        match catch_panic(|| Ok(inquiry.regroup(results.findings.clone()))) {
            Ok((findings, notes)) => {
                results.findings = findings;
                notes.into_iter().for_each(|note| results.add_note(note));
            }
            Err(error) => results.add_note(format!("no cause could be looked for: {error:#}")),
        }
        if inquiry.is_over() {
            results.add_note("the time for finding causes ran out, so there may be more".into());
        }
        let untraced: u64 = results.findings.iter().map(|it| it.untraced).sum();
        if untraced > 0 && inquiry.traces_until.is_some() {
            results.add_note(format!(
        "the counts include {} that only look like the others, and were not traced to a cause",
        count(untraced, "state")
    ));
        }
    }
    confirm_in_guest(inquiry.prepared, results);
    outcome.total_time += began.elapsed();
}

/// Keeps a finding that only the sandbox has shown if a cold boot shows its kind too. A run confirms
/// only the first of each kind, since most of the others turn out to have the same cause.
fn confirm_in_guest(prepared: &PreparedScenario<'_>, results: &mut RunResults) {
    for mut finding in std::mem::take(&mut results.findings) {
        if finding.awaits_guest {
            let (kind, text) = (finding.violation.kind, finding.violation.text());
            let found = match prepared.confirm(&finding.case, &[]) {
                Ok(found) => found,
                Err(error) => {
                    results.add_reason(error.into());
                    continue;
                }
            };
            let Some(violation) = found.violations.into_iter().find(|it| it.kind == kind) else {
                let how = format!("only the sandbox shows this {kind}: {text}");
                results.add_reason(Reason::MachinesDisagree(how));
                continue;
            };
            (finding.violation, finding.logs, finding.awaits_guest) =
                (violation, found.logs, false);
        }
        results.findings.push(finding);
    }
}

/// The limits of an inquiry that was given at least this time.
pub(super) fn within(limits: &RunLimits, time: Duration) -> RunLimits {
    let time = time.max(BUDGET).min(limits.time_left());
    RunLimits { deadline: Instant::now().checked_add(time), ..limits.clone() }
}

impl Inquiry<'_> {
    /// Returns the findings, each with a diagnosis, and notes for the run.
    pub fn regroup(&self, mut alike: Vec<Finding>) -> (Vec<Finding>, Vec<String>) {
        (self.observer)(Progress::Doing("looking for the cause"));
        let (causes, notes) = match self.prepared.scenario.is_posix() {
            true => (self.explain_calls(&alike), Vec::new()),
            false => self.explain_disks(&mut alike),
        };
        let mut findings = regroup(alike, causes, self.checked);
        for finding in findings.iter_mut().filter(|finding| finding.diagnosis.is_none()) {
            finding.diagnosis = Some(Diagnosis::unknown(match finding.violation.kind {
                Kind::Hang => "Each experiment on a hang would take a whole timeout.",
                _ if self.is_over() => "The time ran out; `crashfarm explain` tries again.",
                _ => "The violation did not show reliably enough for experiments.",
            }));
        }
        (findings, notes)
    }

    pub fn is_over(&self) -> bool {
        self.limits.is_spent() || self.limits.cancel.is_cancelled()
    }

    /// A finding for a case, if a cold boot shows a violation there.
    pub fn confirmed(&self, case: &CrashCase) -> Option<Finding> {
        let found = self.prepared.confirm(case, &[]).ok()?;
        let violation = found.violations.into_iter().next()?;
        let symptom = signature(&self.prepared.scenario.name, &violation);
        Some(Finding::new(symptom, FailingCase { case: case.clone(), violation }, found.logs))
    }

    /// Gives a finding its cause. `evidence` is lines on how that was tied to the finding.
    pub fn with_cause(&self, mut finding: Finding, found: &FoundCause, evidence: &str) -> Finding {
        let (scenario, Diagnosis { cause, text, .. }) = (self.prepared.scenario, &found.diagnosis);
        if cause.proven {
            finding.signature = cause_signature(&scenario.name, cause.kind, &found.family);
            finding.sites = found.sites.clone();
        }
        if (cause.kind, found.diagnosis.needs) == (CauseKind::Unknown, Some(Needs::Kill)) {
            let why = "It shows even when the crash loses nothing, so no fsync can help. Look at \
                       the recovery itself, and at what the program keeps only in memory.";
            finding.diagnosis =
                Some(Diagnosis { needs: Some(Needs::Kill), ..Diagnosis::unknown(why) });
            return finding;
        }
        // For `check`, the headline and the few calls say it all.
        let is_plain = cause.proven && scenario.workload.access() == Access::Files;
        let sentence = if is_plain { String::new() } else { format!("{cause}\n") };
        let text = format!("{sentence}{text}\n{evidence}").trim_end().to_owned();
        finding.diagnosis = Some(Diagnosis { text, ..found.diagnosis.clone() });
        finding
    }
}
