//! Trying a finding again on today's program: a short run that ends at its first violation, and looks for
//! no cause.

use crashfarm_config::settings::CrashBy;
use crashfarm_core::{CrashCase, Expect, RunResults, Seed};
use crashfarm_scenario::{RunOutcome, Scenario};

use crate::course::{RunRequest, conduct};
use crate::prepared::Engine;
use crate::run::{Observer, RunLimits, Variation};

/// Where the states that are like the finding's can be told, these are they and the rarest others.
const STATES: u64 = 40;

/// `found` is the finding's state, and `seed` that of its run.
pub fn retest(
    engine: &Engine,
    scenario: &Scenario,
    (found, seed): (&CrashCase, Seed),
    limits: &RunLimits,
    observer: Observer<'_>,
) -> RunOutcome {
    let mut scenario = Scenario { expect: Expect::Pass, ..scenario.clone() };
    let is_same_model = scenario.is_posix() == found.recording.as_posix().is_some();
    let has_second_crashes = found.follows_crash();
    let is_simple = !has_second_crashes && !found.follows_fault() && found.state.rot.is_none();
    if is_simple && is_same_model && scenario.is_posix() && scenario.crash.by == CrashBy::PowerCut {
        scenario.crash.states = Some(STATES);
    }
    let is_enough = |results: &RunResults| !results.findings.is_empty();
    let variation = Variation {
        like: is_same_model.then_some(found),
        has_second_crashes: Some(has_second_crashes),
        is_enough: Some(&is_enough),
        ..Variation::default()
    };
    conduct(
        engine,
        RunRequest { scenario: &scenario, variation, seed, limits },
        observer,
        |_, _| {},
    )
}
