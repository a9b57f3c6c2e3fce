//! Recovering a crash state, and observing the result. Nothing here judges.
//!
//! The recoverers wrap one another. The innermost uses the state's own volumes. The others use a copy
//! of its files, reuse an earlier recovery, and have a guest give a second opinion.

mod copies;
mod cross_check;
mod interface;
mod own_volumes;
mod rerun;
mod reuse;

use crashfarm_scenario::Scenario;
pub use interface::{Recoverer, Recovery, Task};
pub use own_volumes::{Mounting, recover_in};

/// The recoverer for a scenario's states.
pub fn recoverer(scenario: &Scenario) -> Box<dyn Recoverer> {
    let copies =
        copies::Copies { model: crate::models::of(scenario), inner: own_volumes::OwnVolumes };
    Box::new(cross_check::CrossChecks::new(reuse::Reuse::new(copies)))
}
