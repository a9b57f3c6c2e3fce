//! A finding in words: its title, the size of its state, and how to run its scenario again.

use std::borrow::Cow;

use super::{Shrinking, Stored, Witness, archive, notes};
use crate::disk::Fate;
use crate::scenario;
use crate::text::count;

impl Stored {
    pub fn title(&self) -> String {
        format!("{} (seed {})", self.manifest.scenario.name, self.manifest.seed)
    }

    /// `shrinking` is the attempt that was just made, if one was.
    pub fn describe_state(&self, shrinking: Option<&Shrinking>) -> String {
        let manifest = &self.manifest;
        let mut text = format!("Found:  {}", self.size_of(&manifest.found));
        if let Some(shrunk) = &manifest.shrunk {
            text += &format!("\nShrunk: {}", self.size_of(shrunk));
        } else if manifest.is_minimal {
            text += "; no simpler state shows it";
        }
        if let Some(setback) = shrinking.and_then(|shrinking| shrinking.setback.as_ref()) {
            text += &format!("\nA simpler state may exist: {setback}");
        }
        text
    }

    fn size_of(&self, witness: &Witness) -> String {
        let case = self.case(witness);
        let fates: Vec<Fate> = case.state.fates(&case.recording).map(|(_, _, fate)| fate).collect();
        let dropped = fates.iter().filter(|fate| **fate == Fate::Dropped).count();
        let torn = fates.iter().filter(|fate| matches!(fate, Fate::Torn(_))).count();
        format!(
            "a cut at event {} of {}, after {}, with {} and {}",
            case.state.cut.0,
            case.recording.entries().len(),
            count(case.history.acks_before(case.history_cut()), "ack"),
            count(dropped, "dropped write"),
            count(torn, "torn write")
        )
    }

    /// A shell command that records the scenario anew with the same seed.
    pub fn run_command(&self, sets: &[String]) -> String {
        let sets: String = sets.iter().map(|set| format!(" --set {}", quote(set))).collect();
        let seed = self.manifest.seed;
        let run = |scenario: &str| format!("crashfarm run {} --seed {seed}{sets}", quote(scenario));
        if self.is_builtin() {
            return run(&self.manifest.scenario.name);
        }
        let command = if self.is_export() {
            let member = format!("{}{}", archive::TOP, notes::SCENARIO);
            format!("tar -xf {} {member} && {}", quote(&self.path.to_string_lossy()), run(&member))
        } else {
            run(&self.path.join(notes::SCENARIO).to_string_lossy())
        };
        format!("{command}\n  # Read that scenario first, unless it is yours: it names host paths.")
    }

    fn is_builtin(&self) -> bool {
        let stored = &self.manifest.scenario;
        // Any other name would be loaded as a host path.
        scenario::builtins().iter().any(|builtin| builtin.name == stored.name)
            && scenario::load(std::slice::from_ref(&stored.name), &[])
                .is_ok_and(|loaded| loaded == std::slice::from_ref(stored))
    }
}

fn quote(word: &str) -> Cow<'_, str> {
    // Only a NUL cannot be quoted, and no argument holds one.
    shlex::try_quote(word).unwrap_or(Cow::Borrowed(word))
}
