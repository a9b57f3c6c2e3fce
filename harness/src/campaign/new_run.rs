//! The files of a run that has just ended: its findings, shrunk and explained, and its details.

use std::time::Duration;

use anyhow::Result;
use crashfarm_core::{Effect, Finding, Violation};

use crate::engine::{Engine, PreparedScenario, RunLimits, RunOutcome, catch_panic};
use crate::results::detail::Detail;
use crate::results::{ResultsFolder, RunEntry, RunFiles};
use crate::stored::{self, FailingState};
use crate::triage::{self, Diagnosis, Shrinking, Subject};

pub struct NewRunFiles<'a> {
    engine: &'a Engine,
    folder: &'a ResultsFolder,
    outcome: &'a RunOutcome,
    limits: &'a RunLimits,
    prepared: PreparedScenario<'a>,
    /// The time for shrinking each finding.
    budget: Option<Duration>,
    /// For each finding on posix volumes. Even one that is not stored gets its cause.
    diagnosed: Vec<Option<(Option<Shrinking>, Diagnosis)>>,
}

impl<'a> NewRunFiles<'a> {
    /// `shrink` is the `--shrink` argument.
    pub fn new(
        engine: &'a Engine,
        folder: &'a ResultsFolder,
        outcome: &'a RunOutcome,
        limits: &'a RunLimits,
        shrink: Option<Duration>,
    ) -> NewRunFiles<'a> {
        let prepared =
            PreparedScenario::new(engine, &outcome.scenario, outcome.root.clone(), &limits.cancel);
        let budget = triage::shrink_budget(shrink, outcome);
        let mut files = NewRunFiles {
            engine,
            folder,
            outcome,
            limits,
            prepared,
            budget,
            diagnosed: Vec::new(),
        };
        let diagnose = |finding| catch_panic(|| Ok(files.diagnose(finding))).ok().flatten();
        files.diagnosed = outcome.results.findings.iter().map(diagnose).collect();
        files
    }

    pub fn enter_causes(&self, entry: &mut RunEntry) {
        for (listed, diagnosed) in entry.findings.iter_mut().zip(&self.diagnosed) {
            if let Some((_, diagnosis)) = diagnosed {
                (listed.needs, listed.cause) = (diagnosis.needs, Some(diagnosis.cause.clone()));
            }
        }
    }

    /// For each finding that has a diagnosis, that and the violation of the state that it is of.
    pub fn diagnoses(&self) -> Vec<Option<(&Violation, &Diagnosis)>> {
        let all = self.outcome.results.findings.iter().zip(&self.diagnosed);
        all.map(|(finding, diagnosed)| {
            let (shrinking, diagnosis) = diagnosed.as_ref()?;
            let smaller = shrinking.as_ref().and_then(|it| it.smaller.as_ref());
            Some((smaller.map_or(&finding.violation, |(it, _)| &it.violation), diagnosis))
        })
        .collect()
    }

    fn time_left(&self) -> Duration {
        self.budget.unwrap_or_default().min(self.limits.time_left())
    }

    fn shrink(&self, finding: &Finding) -> Option<Shrinking> {
        let has_time = !self.time_left().is_zero() && !self.limits.cancel.is_cancelled();
        has_time.then(|| {
            triage::shrink(&self.prepared, &finding.case, &as_found(finding), self.time_left())
        })
    }

    fn diagnose(&self, finding: &Finding) -> Option<(Option<Shrinking>, Diagnosis)> {
        let (RunOutcome { scenario, results, .. }, case) = (self.outcome, &finding.case);
        case.recording.as_posix()?;
        let (shrinking, found) = (self.shrink(finding), as_found(finding));
        let smaller = shrinking.as_ref().and_then(|it| it.smaller.as_ref());
        let subject = Subject {
            scenario,
            case,
            failing: smaller.map_or(&found, |(smaller, _)| smaller),
            is_minimal: shrinking.as_ref().is_some_and(|it| it.stop_reason.is_none()),
            // A command is first checked without a full disk, and then with one.
            is_due_to_fault: scenario.faults.is_empty()
                || results.faults.iter().any(|fault| fault.effect == Some(Effect::LostData)),
        };
        let diagnosis = triage::diagnose(Some(&self.prepared), &subject, self.time_left())?;
        Some((shrinking, diagnosis))
    }
}

fn as_found(finding: &Finding) -> FailingState {
    FailingState { state: finding.case.state.clone(), violation: finding.violation.clone() }
}

impl RunFiles for NewRunFiles<'_> {
    fn store_finding(&self, index: usize, path: &str) -> Result<()> {
        let (engine, outcome, found) =
            (self.engine, self.outcome, &self.outcome.results.findings[index]);
        let kernel = engine.kernel_of(&outcome.scenario);
        let mut manifest =
            stored::create((&engine.cache, kernel), outcome, found, self.folder.path(), path)?;
        let dir = self.folder.path().join(path);
        if let Some((shrinking, diagnosis)) = &self.diagnosed[index] {
            shrinking.iter().for_each(|shrinking| shrinking.enter_in(&mut manifest));
            manifest.needs = diagnosis.needs;
            return triage::save(&dir, &found.case, &manifest, shrinking.as_ref(), &diagnosis.text);
        }
        // If shrinking or explaining fails, the finding stays as it was found.
        let shrinking = self.shrink(found).inspect(|shrinking| shrinking.enter_in(&mut manifest));
        let explanation =
            triage::explanation(shrinking.as_ref().map(|_| &self.prepared), &found.case, &manifest)
                .unwrap_or_else(|error| format!("No explanation: {error:#}\n"));
        triage::save(&dir, &found.case, &manifest, shrinking.as_ref(), &explanation)
    }

    fn detail(&self) -> Result<Option<Vec<u8>>> {
        Ok(Some(serde_json::to_vec(&Detail::new(self.outcome))?))
    }
}
