//! Shrinking a finding on real machines.
//!
//! A smaller state counts only if it shows a violation with the finding's signature, and is kept
//! only once a cold boot has shown that too.

use std::time::{Duration, Instant};

use crashfarm_core::{
    CrashCase, CrashState, Kind, Logs, Needs, Phase, ShrinkLimits, Violation, signature,
};

use crate::engine::{Boot, CheckResult, PreparedScenario, RunOutcome};
use crate::settings::CrashBy;
use crate::stored::{FailingState, Manifest};

/// The time to shrink all findings of a run that did not end as expected.
const DEFAULT_BUDGET: Duration = Duration::from_secs(30);

/// Returns the time to shrink each finding of a run, given the `--shrink` argument.
pub fn shrink_budget(choice: Option<Duration>, outcome: &RunOutcome) -> Option<Duration> {
    let is_wanted = !outcome.results.is_as_expected();
    let total = choice.or(is_wanted.then_some(DEFAULT_BUDGET))?;
    total.checked_div(outcome.results.findings.len() as u32).filter(|share| !share.is_zero())
}

/// The result of one attempt to shrink a finding.
#[derive(Default)]
pub struct Shrinking {
    pub states_tried: u64,
    /// Why it stopped before the state was minimal.
    pub stop_reason: Option<String>,
    /// A smaller state, with the logs of the cold boot that confirmed it.
    pub smaller: Option<(FailingState, Logs)>,
}

impl Shrinking {
    pub fn enter_in(&self, manifest: &mut Manifest) {
        manifest.is_minimal = self.stop_reason.is_none();
        if let Some((smaller, _)) = &self.smaller {
            manifest.shrunk = Some(smaller.clone());
        }
    }
}

/// Shrinks a finding's smallest state. `case` is any case of its recording. After `budget` no state
/// is begun, other than the cold boot that confirms the result.
pub fn shrink(
    prepared: &PreparedScenario<'_>,
    case: &CrashCase,
    manifest: &Manifest,
    budget: Duration,
) -> Shrinking {
    let (mut shrinking, start) = (Shrinking::default(), manifest.failing_state());
    if start.state.rot.is_some() {
        return shrinking;
    }
    if start.violation.kind == Kind::Hang {
        shrinking.stop_reason =
            Some("checking each state for a hang would take a whole timeout".to_owned());
        return shrinking;
    }
    let wanted = signature(&prepared.scenario.name, &start.violation);
    let is_same = |violation: &&Violation| signature(&prepared.scenario.name, violation) == wanted;

    // Before the fault, the same violation would be that of another bug.
    let needs = manifest.diagnosis.as_ref().and_then(|diagnosis| diagnosis.needs);
    let fault = case.recording.first_fault().filter(|&at| at < start.state.cut);
    let floor = fault.filter(|_| needs.is_none_or(|needs| needs == Needs::Fault));

    let began = Instant::now();
    let mut shows = |state: &CrashState| {
        if Some(state.cut) <= floor {
            return Some(false);
        }
        if began.elapsed() >= budget || prepared.cancel.is_cancelled() {
            shrinking.stop_reason = Some("the time ran out".to_owned());
            return None;
        }
        shrinking.states_tried += 1;
        let found = prepared.check_state(&case.with_state(state.clone()), Boot::Warm);
        let found = found.unwrap_or_else(|error| {
            shrinking.stop_reason = Some(format!("a state could not be checked: {error:#}"));
            CheckResult::default()
        });
        Some(found.violations.iter().any(|violation| is_same(&violation)))
    };
    let limits = ShrinkLimits {
        // A crash that really happened keeps its moment. Earlier in a `process` round, a cut
        // would be a power cut, which that scenario promises nothing about.
        may_move_cut: prepared.scenario.crash.by == CrashBy::PowerCut
            || case.phase != Phase::Workload,
        treatments: &prepared.scenario.crash.unflushed,
    };
    let state = case.recording.shrink(limits, start.state.clone(), &mut shows);

    if state != start.state {
        match prepared.confirm(&case.with_state(state.clone()), &[]) {
            Ok(found) => match found.violations.iter().find(is_same).cloned() {
                Some(violation) => {
                    shrinking.smaller = Some((FailingState { state, violation }, found.logs))
                }
                None => {
                    shrinking.stop_reason =
                        Some("a cold boot did not confirm the smaller state".into())
                }
            },
            Err(error) => shrinking.stop_reason = Some(format!("the cold boot failed: {error:#}")),
        }
    }
    shrinking
}
