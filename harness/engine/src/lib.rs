//! Running one scenario with one seed: record, crash, recover, judge, and find the causes.
//!
//! A run never reports what it did not see. The violation of a crash state counts only once a cold
//! boot has shown it, and a pass only if no [`Reason`](crashfarm_core::Reason) speaks against it.
//!
//! Each module uses only those before it in the table of `ARCHITECTURE.md`.

mod audit;
pub mod causes;
mod check;
mod controls;
mod course;
mod feed;
mod models;
mod observe;
mod prepared;
mod record;
mod recover;
mod retest;
mod run;
mod shrink;
mod states;
#[cfg(test)]
mod tests;
mod volumes;
mod withhold;

pub use check::{Checked, Checker};
use crashfarm_core::Seed;
use crashfarm_scenario::{RunOutcome, Scenario};
pub use prepared::{Boot, Engine, EngineOptions, PreparedScenario};
pub use retest::retest;
use run::Variation;
pub use run::{Observer, RunLimits};
pub use shrink::shrink;
pub use volumes::{base_volumes, volumes_before_setup};
pub use withhold::withhold_unread;

/// Runs one scenario with one seed. Errors and panics become reasons why the run is inconclusive.
pub fn run(
    engine: &Engine,
    scenario: &Scenario,
    seed: Seed,
    limits: &RunLimits,
    observer: Observer<'_>,
) -> RunOutcome {
    let request = course::RunRequest { scenario, variation: Variation::default(), seed, limits };
    course::conduct(engine, request, observer, |run, time| {
        audit::audit(run);
        causes::find(run, time);
    })
}
