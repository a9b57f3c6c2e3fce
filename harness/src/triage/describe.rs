//! A finding in words: its title, the size of its state, and how to run its scenario again.

use std::borrow::Cow;

use crashfarm_core::FateCounts;
use crashfarm_core::text::count;

use super::shrink::Shrinking;
use crate::scenario::{self, Scenario};
use crate::stored::{FailingState, StoredFinding, TOP, notes};

pub fn title(stored: &StoredFinding) -> String {
    format!("{} (seed {})", stored.manifest.scenario.name, stored.manifest.seed)
}

/// Describes the found and the shrunk state. `shrinking` is the attempt just made, if any.
pub fn describe_state(stored: &StoredFinding, shrinking: Option<&Shrinking>) -> String {
    let manifest = &stored.manifest;
    let mut text = format!("Found:  {}", describe_size(stored, &manifest.found));
    if let Some(shrunk) = &manifest.shrunk {
        text += &format!("\nShrunk: {}", describe_size(stored, shrunk));
    } else if manifest.is_minimal {
        text += "; no simpler state shows it";
    }
    if let Some(stop_reason) = shrinking.and_then(|shrinking| shrinking.stop_reason.as_ref()) {
        text += &format!("\nA simpler state may exist: {stop_reason}");
    }
    text
}

fn describe_size(stored: &StoredFinding, failing_state: &FailingState) -> String {
    let case = stored.case(failing_state);

    let FateCounts { dropped, torn, .. } = case.recording.count_fates(&case.state);
    let dropped_noun =
        if case.recording.as_posix().is_some() { "lost call" } else { "dropped write" };
    format!(
        "a cut at event {} of {}, after {}, with {} and {}",
        case.state.cut.0,
        case.recording.entries().len(),
        count(case.history.acks_before(case.history_cut()), "ack"),
        count(dropped, dropped_noun),
        count(torn, "torn write")
    )
}

/// Returns a shell command that records the scenario again with the same seed.
pub fn run_command(stored: &StoredFinding, sets: &[String]) -> String {
    let sets: String = sets.iter().map(|set| format!(" --set {}", quote(set))).collect();
    let seed = stored.manifest.seed;
    let run = |scenario: &str| format!("crashfarm run {} --seed {seed}{sets}", quote(scenario));
    if is_builtin(&stored.manifest.scenario) {
        return run(&stored.manifest.scenario.name);
    }
    let command = if stored.dir().is_none() {
        let member = format!("{}{}", TOP, notes::SCENARIO);
        format!("tar -xf {} {member} && {}", quote(&stored.path.to_string_lossy()), run(&member))
    } else {
        run(&stored.path.join(notes::SCENARIO).to_string_lossy())
    };
    format!("{command}\n  # Read that scenario first, unless it is yours: it names host paths.")
}

fn is_builtin(stored: &Scenario) -> bool {
    // Any other name would be loaded as a host path.
    scenario::builtins().iter().any(|builtin| builtin.name == stored.name)
        && scenario::load(std::slice::from_ref(&stored.name), &[])
            .is_ok_and(|loaded| loaded == std::slice::from_ref(stored))
}

fn quote(word: &str) -> Cow<'_, str> {
    // Only a NUL cannot be quoted, and no argument holds one.
    shlex::try_quote(word).unwrap_or(Cow::Borrowed(word))
}
