//! Shrinking a finding with real guests.
//!
//! A smaller state counts only if it shows a violation with the finding's signature, and is kept
//! only once a cold boot has shown that too.

mod search;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::manifest::{Manifest, Witness};
use super::notes;
use crate::disk::CrashState;
use crate::judge::Violation;
use crate::run::{Boot, Case, Examination, Outcome, Phase, Rig, signature};
use crate::scenario::{CrashBy, Kind};
use crate::vm;
use search::{Limits, Search};

/// For all findings of a run that did not end as expected.
const DEFAULT_BUDGET: Duration = Duration::from_secs(30);

/// The time for each finding of a run, given the `--shrink` argument.
pub fn shrink_budget(choice: Option<Duration>, outcome: &Outcome) -> Option<Duration> {
    let total = choice.or((!outcome.is_as_expected()).then_some(DEFAULT_BUDGET))?;
    total.checked_div(outcome.findings.len() as u32).filter(|share| !share.is_zero())
}

/// What came of one attempt.
#[derive(Default)]
pub struct Shrinking {
    pub states_tried: u64,
    /// Why it stopped before the state was minimal.
    pub setback: Option<String>,
    /// The cold boot of the new witness, if there is one.
    evidence: Option<Examination>,
}

impl Shrinking {
    pub fn save(&self, manifest: &Manifest, dir: &Path) -> Result<()> {
        manifest.write(dir)?;
        let Some(Examination { target_log, kernel_log, .. }) = &self.evidence else {
            return Ok(());
        };
        notes::write_evidence(dir, &manifest.witness().violation, target_log, kernel_log)
    }
}

/// Goes on from the manifest's smallest witness. No state is begun after `budget`, other than
/// the cold boot.
pub fn shrink(rig: &Rig<'_>, case: &Case, manifest: &mut Manifest, budget: Duration) -> Shrinking {
    let mut shrinking = Shrinking::default();
    let start = manifest.witness().clone();
    if start.violation.kind == Kind::Hang {
        shrinking.setback = Some("each try of a hang would take a whole timeout".to_owned());
        return shrinking;
    }
    let cause = signature(rig.scenario, &start.violation);
    let examine = |state: &CrashState, boot| -> Result<Option<(Violation, Examination)>> {
        let found = rig.examine(&Case { state: state.clone(), ..case.clone() }, boot)?;
        let mut violations = found.violations.iter();
        let same = violations.find(|violation| signature(rig.scenario, violation) == cause);
        Ok(same.cloned().map(|violation| (violation, found)))
    };

    let began = Instant::now();
    let mut shows = |state: &CrashState| {
        if began.elapsed() >= budget || vm::is_interrupted() {
            shrinking.setback = Some("the time ran out".to_owned());
            return None;
        }
        shrinking.states_tried += 1;
        let shown = examine(state, Boot::Warm).unwrap_or_else(|error| {
            shrinking.setback = Some(format!("a state could not be checked: {error:#}"));
            None
        });
        Some(shown.is_some())
    };
    let limits = Limits {
        // A crash that really happened keeps its moment. Earlier in a `process` round, a cut
        // would be a power cut, which that scenario promises nothing about.
        may_move_cut: rig.scenario.crash.by == CrashBy::Snapshot || case.phase != Phase::Workload,
        treatments: &rig.scenario.crash.unflushed,
    };
    let state = Search::new(&case.recording, limits, start.state.clone(), &mut shows).run();

    if state != start.state {
        match examine(&state, Boot::Cold) {
            Ok(Some((violation, found))) => {
                manifest.shrunk = Some(Witness { state, violation });
                shrinking.evidence = Some(found);
            }
            Ok(None) => {
                shrinking.setback = Some("a cold boot did not confirm the smaller state".to_owned())
            }
            Err(error) => shrinking.setback = Some(format!("the cold boot failed: {error:#}")),
        }
    }
    manifest.is_minimal = shrinking.setback.is_none();
    shrinking
}
