//! Working on a finding with machines: shrinking it, explaining it, trying a fix, opening a shell.

mod describe;
mod diagnose;
mod fix;
mod shell;
mod shrink;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use crashfarm_core::{CrashCase, Needs};

use crate::engine::PreparedScenario;
use crate::explain;
use crate::stored::{FailingState, Manifest, notes};
pub use describe::{describe_state, run_command, title};
pub use diagnose::{Diagnosis, Subject, diagnose};
pub use fix::Fix;
pub use shell::{shell, shell_before_setup};
pub use shrink::{Shrinking, shrink, shrink_budget};

/// The time for the experiments that explain a stored finding on posix volumes.
const EXPERIMENT_TIME: Duration = Duration::from_secs(60);

/// Explains the manifest's smallest failing state. If a guest fails, this says so, and gives what
/// can be told without one.
pub fn explanation(
    prepared: Option<&PreparedScenario<'_>>,
    case: &CrashCase,
    manifest: &Manifest,
) -> Result<String> {
    let failing @ FailingState { state, violation } = manifest.failing_state();
    let (scenario, is_minimal) = (&manifest.scenario, manifest.is_minimal);
    let is_due_to_fault = manifest.needs == Some(Needs::Fault);
    let subject = Subject { scenario, case, failing, is_minimal, is_due_to_fault };
    if let Some(diagnosis) = diagnose(prepared, &subject, EXPERIMENT_TIME) {
        return Ok(diagnosis.text);
    }
    let case = case.with_state(state.clone());
    let explain_with = |prepared| explain::explain(prepared, &manifest.scenario, &case, violation);
    match explain_with(prepared) {
        Err(error) if prepared.is_some() => {
            Ok(format!("{}\nNo guest could name the files: {error:#}\n", explain_with(None)?))
        }
        explained => Ok(explained?.to_string()),
    }
}

/// Saves the results of shrinking and explaining in a finding's folder.
pub fn save(
    dir: &Path,
    case: &CrashCase,
    manifest: &Manifest,
    shrinking: Option<&Shrinking>,
    explanation: &str,
) -> Result<()> {
    if let Some(shrinking) = shrinking {
        manifest.write(dir)?;
        let violation = &manifest.failing_state().violation;
        shrinking
            .smaller
            .iter()
            .try_for_each(|(_, logs)| notes::write_evidence(dir, violation, logs))?;
    }
    notes::write_explanation(dir, case, manifest, explanation)
}
