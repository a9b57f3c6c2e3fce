//! What the engine does differently for the two crash models.

mod disks;
mod interface;
mod trees;

use crashfarm_scenario::Scenario;
pub use disks::spec_for_copies;
pub use interface::{Copying, Model, NeededFiles, StateFiles};

/// The model of a scenario's volumes.
pub fn of(scenario: &Scenario) -> Box<dyn Model> {
    if scenario.is_posix() { Box::new(trees::Trees) } else { Box::<disks::Disks>::default() }
}
