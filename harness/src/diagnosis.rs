//! The diagnosis of a stored finding: making it, showing it, and saving it.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use crashfarm_core::{CrashCase, Event, FailingCase, Seed, Shrinking};
use crashfarm_engine::{Checker, causes};
use crashfarm_results::stored::{FailingState, Manifest, StoredFinding, notes};

const NO_DIAGNOSIS: &str =
    "No cause has been looked for. `crashfarm explain` does that, with the finding's guest.";

/// Looks for the cause of a stored finding, unless that is proven, and enters it in the manifest.
/// On posix volumes that shrinks the finding too, and the result is returned.
pub fn diagnose(checker: &Checker<'_>, stored: &mut StoredFinding) -> Option<Shrinking> {
    let manifest = &stored.manifest;
    if manifest.diagnosis.as_ref().is_some_and(|diagnosis| diagnosis.cause.proven) {
        return None;
    }
    let (case, violation) = (stored.case(&manifest.found), manifest.found.violation.clone());
    let finding = causes::of_stored(checker, Seed(manifest.seed), FailingCase { case, violation })?;
    stored.manifest.diagnosis = finding.diagnosis.clone();
    let violation = finding.least_violation().clone();
    let state = finding.shrunk.map_or(finding.case.state, |(state, _)| state);
    let is_smaller = state != stored.manifest.found.state;
    let smaller = is_smaller.then_some((state, violation, finding.logs));
    let shrinking = finding.is_minimal.then(|| Shrinking { smaller, ..Shrinking::default() });
    shrinking.inspect(|shrinking| stored.manifest.enter(shrinking))
}

/// Shrinks the smallest state of a finding, and enters the result. `case` is any of its recording.
pub fn shrink(
    checker: &Checker<'_>,
    case: &CrashCase,
    manifest: &mut Manifest,
    budget: Duration,
) -> Shrinking {
    let FailingState { state, violation } = manifest.failing_state().clone();
    let start = FailingCase { case: case.with_state(state), violation };
    let shrinking = crashfarm_engine::shrink(checker, &start, manifest.diagnosis.as_ref(), budget);
    manifest.enter(&shrinking);
    shrinking
}

/// What is known of a finding's cause, with no experiment.
pub fn explanation(stored: &StoredFinding) -> String {
    let case = stored.case(&stored.manifest.found);
    let is_traced = case.recording.events().any(|(_, event)| matches!(event, Event::Files(_)));
    match stored.note(notes::EXPLANATION).filter(|_| is_traced) {
        // The first release guessed from a trace of file calls, and called its guess the cause.
        Some(guess) if stored.manifest.diagnosis.is_none() => {
            let guess = guess.split("The disks at the cut:").next().unwrap_or_default().trim_end();
            format!("{}\n{NO_DIAGNOSIS}", guess.replace("Cause: ", "Suspect, not proven: "))
        }
        _ => text_of(&stored.manifest).to_owned(),
    }
}

fn text_of(manifest: &Manifest) -> &str {
    manifest.diagnosis.as_ref().map_or(NO_DIAGNOSIS, |diagnosis| &diagnosis.text)
}

/// Saves a manifest with its diagnosis, and the results of shrinking, in a finding's folder.
pub fn save(
    dir: &Path,
    case: &CrashCase,
    manifest: &Manifest,
    shrinking: Option<&Shrinking>,
) -> Result<()> {
    manifest.write(dir)?;
    if let Some((_, violation, logs)) = shrinking.and_then(|shrinking| shrinking.smaller.as_ref()) {
        notes::write_evidence(dir, violation, logs)?;
    }
    notes::write_explanation(dir, case, manifest, &format!("{}\n", text_of(manifest)))
}
