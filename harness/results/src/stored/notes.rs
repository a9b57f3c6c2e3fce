//! The plain text beside a manifest. It is for people and reports, and no checksum covers it.

use std::path::Path;

use anyhow::Result;
use crashfarm_config::atomic_file::write_atomically;
use crashfarm_config::secrets;
use crashfarm_core::{CrashCase, Logs, Violation, text};
use crashfarm_scenario::Scenario;
use serde_json::Value;

use super::before_cut::EventsBeforeCut;
use super::manifest::{FailingState, Manifest};

pub const SCENARIO: &str = "scenario.yaml";
pub const EXPLANATION: &str = "explanation.txt";
pub const DIFF: &str = "diff.txt";
pub const TARGET_LOG: &str = "target.log";
pub const KERNEL_LOG: &str = "kernel.log";
pub const BEFORE_CUT: &str = "close-up.json";
pub const ALL: [&str; 6] = [SCENARIO, EXPLANATION, DIFF, TARGET_LOG, KERNEL_LOG, BEFORE_CUT];

fn write(dir: &Path, name: &str, text: &str) -> Result<()> {
    let text = text::printable(&secrets::mask(text));
    write_atomically(&dir.join(name), |out| Ok(out.write_all(text.as_bytes())?))
}

/// Writes what a guest showed for the finding's smallest failing state.
pub fn write_evidence(dir: &Path, violation: &Violation, logs: &Logs) -> Result<()> {
    write(dir, DIFF, &format!("{}: {violation:.1000}", violation.kind))?;
    write(dir, TARGET_LOG, &logs.target)?;
    write(dir, KERNEL_LOG, &logs.kernel)
}

/// Writes what the report draws of that state, and its explanation.
pub fn write_explanation(
    dir: &Path,
    case: &CrashCase,
    manifest: &Manifest,
    explanation: &str,
) -> Result<()> {
    let FailingState { state, violation } = manifest.failing_state();
    let mut events =
        EventsBeforeCut::new(&manifest.scenario, &case.with_state(state.clone()), violation);
    events.calls = secrets::mask_fields(events.calls);
    write_atomically(&dir.join(BEFORE_CUT), |out| Ok(serde_json::to_writer(out, &events)?))?;
    write(dir, EXPLANATION, explanation)
}

/// Writes the scenario as a file that `crashfarm run` takes. It is JSON, which is valid YAML.
pub fn write_scenario(dir: &Path, scenario: &Scenario) -> Result<()> {
    let mut json = secrets::mask_json(serde_json::to_value(scenario)?);
    if !scenario.volumes.contains_key("data") {
        json["volumes"]["data"] = Value::Null;
    }
    let warning = "# The scenario as it ran. Unlike `replay`, `run` uses the host paths in it.";
    write_atomically(&dir.join(SCENARIO), |out| Ok(writeln!(out, "{warning}\n{json:#}")?))
}
