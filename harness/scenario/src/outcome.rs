//! What the engine hands to the results.

use std::time::Duration;

use crashfarm_core::{RunResults, Seed};
use crashfarm_image::RootImage;
use crashfarm_machine::MachineKind;

use crate::scenario::Scenario;

/// A run that has ended. It holds its recordings, so it should live only until it is stored.
pub struct RunOutcome {
    pub scenario: Scenario,
    pub seed: Seed,
    /// The layers of the machine's root, lowest first. Empty if they could not be built.
    pub root: Vec<RootImage>,
    /// `None` if the run ended before any machine was needed.
    pub machine: Option<MachineKind>,
    pub total_time: Duration,
    pub results: RunResults,
}
