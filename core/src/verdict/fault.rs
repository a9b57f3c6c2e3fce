//! Whether a fault happened, and what the target did about it.

use std::collections::BTreeMap;

use crate::judge::RotOutcome;
use crate::word_enum;

/// For each file that bit rot has damaged, how many states ended in each way.
pub type RotTable = BTreeMap<String, BTreeMap<RotOutcome, u64>>;

#[derive(Clone, Debug, PartialEq)]
pub struct FaultReport {
    /// The fault's key in a scenario.
    pub fault: &'static str,
    pub volume: Option<String>,
    /// How often it really happened.
    pub fired: u64,
    pub effect: Option<Effect>,
    /// A line in which the target speaks of it.
    pub evidence: Option<String>,
    pub files: RotTable,
}

impl FaultReport {
    /// Counts a state in which this fault has damaged a file.
    pub fn add_rot(&mut self, path: &str, outcome: RotOutcome) {
        self.fired += 1;
        *self.files.entry(path.to_owned()).or_default().entry(outcome).or_default() += 1;
        self.effect = self.effect.max(Some(match outcome {
            RotOutcome::Right => Effect::KeptWorking,
            RotOutcome::Detected => Effect::RefusedCleanly,
            RotOutcome::Hung => Effect::Stopped,
            RotOutcome::SilentlyWrong | RotOutcome::SilentlyLost => Effect::LostData,
        }));
    }
}

word_enum! {
    /// What the target did about a fault, from the mildest to the worst.
    pub enum Effect {
        KeptWorking = "kept-working",
        RefusedCleanly = "refused-cleanly",
        Stopped = "stopped",
        LostData = "lost-data",
    }
}
