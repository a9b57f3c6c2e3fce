//! Running one scenario with one seed: prepare, record, crash, recover, judge.
//!
//! A run never reports what it did not see. A violation counts only once a cold boot has shown
//! it, and a pass only if no [`Reason`](crashfarm_core::Reason) speaks against it.

mod bit_rot;
mod blame;
mod case_queue;
mod check;
mod clean_restart;
mod command;
mod conditions;
mod driver;
mod dry_run;
mod dump;
mod mismatch;
mod missing;
mod native;
mod options;
mod power_cuts;
mod prepared;
mod record;
mod recoveries;
mod rounds;
mod run;
mod scenario_slips;
mod shared;
mod stages;
mod surveys;
mod survivors;
#[cfg(test)]
mod tests;
mod trial;
mod value_sizes;
mod variation;
mod volumes;
mod withhold;
mod without_faults;
mod write_after;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
pub use check::CheckResult;
use crashfarm_core::{Reason, RunResults, Seed};
use crashfarm_image::RootImage;
pub use prepared::{Boot, PreparedScenario};
use run::Run;
pub use run::{Observer, Progress, RunLimits};
pub use shared::{Engine, EngineOptions};
pub use variation::Variation;
pub use withhold::withhold_unread;

use crate::machine::MachineKind;
use crate::scenario::Scenario;
use crate::settings::CrashBy;
use crate::target::Access;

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

/// Runs one scenario with one seed. Errors and panics become reasons why the run is inconclusive.
pub fn run(
    engine: &Engine,
    scenario: &Scenario,
    seed: Seed,
    limits: &RunLimits,
    observer: Observer<'_>,
) -> RunOutcome {
    run_varied(engine, (scenario, Variation::default()), seed, limits, observer)
}

/// The same, as an experiment.
pub fn run_varied(
    engine: &Engine,
    (scenario, variation): (&Scenario, Variation<'_>),
    seed: Seed,
    limits: &RunLimits,
    observer: Observer<'_>,
) -> RunOutcome {
    let (began, mut root) = (Instant::now(), Vec::new());
    let results = parking_lot::Mutex::new(RunResults::new(
        &scenario.name,
        scenario.promise,
        scenario.expect.clone(),
    ));
    observer(Progress::Doing("preparing the machine"));
    let ended = catch_panic(|| {
        root = match variation.root {
            Some(given) => given.to_vec(),
            None => vec![engine.root_of(scenario)?],
        };
        let prepared = PreparedScenario::new(engine, scenario, root.clone(), &limits.cancel);
        let mut run = Run::new(&prepared, seed, limits, observer, &results)?;
        run.variation = variation;
        match scenario.crash.by {
            _ if scenario.workload.access() == Access::Files => command::run(&run),
            _ if scenario.bit_rot().next().is_some() => bit_rot::run(&run),
            CrashBy::PowerCut => power_cuts::run(&run),
            CrashBy::Kill | CrashBy::Sysrq | CrashBy::Process => rounds::run(&run),
        }?;
        without_faults::blame_faults(&run)
    });
    let mut results = results.into_inner();
    if limits.cancel.is_cancelled() {
        results.reasons = vec![Reason::Interrupted];
    } else if let Err(error) = ended {
        results.add_reason(error.into());
    }
    missing::add_advice(scenario, &mut results.reasons);
    results.finish();
    let (scenario, machine) = (scenario.clone(), engine.machine_kind(scenario));
    RunOutcome { scenario, seed, root, machine, total_time: began.elapsed(), results }
}

/// Makes an error of a panic, so that a bug which one run meets does not end the others.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let literal = panic.downcast_ref::<&str>().copied();
        let message = literal.or(panic.downcast_ref::<String>().map(String::as_str));
        bail!("a bug in crashfarm: {}", message.unwrap_or("it panicked"))
    })
}
