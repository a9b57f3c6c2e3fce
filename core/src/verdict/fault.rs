//! Whether a fault happened, and what the target did about it.

use crate::word_enum;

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
