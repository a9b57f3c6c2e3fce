//! The plain text beside a manifest. It is for people and reports, and no checksum covers it.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::{Manifest, Witness, write_atomically};
use crate::explain::explain_with;
use crate::judge::Violation;
use crate::report::close_up::CloseUp;
use crate::run::{Case, Rig};
use crate::scenario::Scenario;
use crate::text;

pub const SCENARIO: &str = "scenario.yaml";
pub const EXPLANATION: &str = "explanation.txt";
const DIFF: &str = "diff.txt";
const TARGET_LOG: &str = "target.log";
const KERNEL_LOG: &str = "kernel.log";
pub const ALL: [&str; 6] = [SCENARIO, EXPLANATION, DIFF, TARGET_LOG, KERNEL_LOG, CloseUp::FILE];

pub fn write(dir: &Path, name: &str, text: &str) -> Result<()> {
    write_atomically(&dir.join(name), |out| Ok(out.write_all(text::printable(text).as_bytes())?))
}

/// Of the manifest's smallest witness. If a guest fails, this says so, and gives what can be
/// told without one.
pub fn explanation(rig: Option<&Rig<'_>>, case: &Case, manifest: &Manifest) -> Result<String> {
    let Witness { state, violation } = manifest.witness();
    let case = Case { state: state.clone(), ..case.clone() };
    let tell = |rig| explain_with(rig, &manifest.scenario, &case, violation);
    match tell(rig) {
        Err(error) if rig.is_some() => {
            Ok(format!("{}\nNo guest could name the files: {error:#}\n", tell(None)?))
        }
        told => Ok(told?.to_string()),
    }
}

/// What a guest showed for the finding's witness.
pub fn write_evidence(
    dir: &Path,
    violation: &Violation,
    target_log: &str,
    kernel_log: &str,
) -> Result<()> {
    write(dir, DIFF, &format!("{}: {violation:.1000}", violation.kind))?;
    write(dir, TARGET_LOG, target_log)?;
    write(dir, KERNEL_LOG, kernel_log)
}

/// What the report draws of the finding's witness.
pub fn write_close_up(dir: &Path, case: &Case, manifest: &Manifest) -> Result<()> {
    let Witness { state, violation } = manifest.witness();
    let case = Case { state: state.clone(), ..case.clone() };
    let close_up = CloseUp::new(&manifest.scenario, &case, violation);
    write(dir, CloseUp::FILE, &serde_json::to_string(&close_up)?)
}

/// A file that `crashfarm run` takes. JSON is YAML.
pub fn write_scenario(dir: &Path, scenario: &Scenario) -> Result<()> {
    let mut json = serde_json::to_value(scenario)?;
    if !scenario.volumes.contains_key("data") {
        json["volumes"]["data"] = Value::Null;
    }
    let warning = "# The scenario as it ran. Unlike `replay`, `run` uses the host paths in it.";
    write_atomically(&dir.join(SCENARIO), |out| Ok(writeln!(out, "{warning}\n{json:#}")?))
}
