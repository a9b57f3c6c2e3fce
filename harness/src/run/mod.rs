//! Running one scenario with one seed: prepare, record, crash, recover, judge.
//!
//! A run never reports what it did not see. A violation counts only once a cold boot has shown
//! its kind, and a pass only if nothing in [`Outcome::doubts`] applies.

mod conductor;
mod examine;
mod farm;
mod faults;
mod outcome;
mod pool;
mod prepare;
mod rehearse;
mod rig;
mod rounds;
mod snapshots;
mod tally;

use std::time::Instant;

use anyhow::Result;

pub use examine::{Case, Examination, Phase, Times};
pub use farm::{Farm, Options, own_binary};
pub use faults::{Effect, FaultReport};
pub use outcome::{Checked, Finding, Outcome, Verdict, signature};
pub use rig::{Boot, Rig};

use crate::scenario::{CrashBy, Scenario};
use crate::seed::Seed;
use crate::vm;
use tally::Tally;

/// How often work that a guest failed is begun again on another.
const RETRIES_MAX: u32 = 2;

/// What a run tells the reports while it goes on.
#[derive(Clone, Copy)]
pub enum Progress<'a> {
    /// It has begun to do this.
    Doing(&'a str),
    /// This many states are to be checked.
    Planned(u64),
    Checked(&'a Checked),
}

pub type Observer<'a> = &'a (dyn Fn(Progress<'_>) + Sync);

/// Whatever goes wrong is part of the outcome.
pub fn run(farm: &Farm, scenario: &Scenario, seed: Seed, observer: Observer<'_>) -> Outcome {
    let began = Instant::now();
    let tally = Tally::new(scenario, farm.options().fail_fast, observer);
    observer(Progress::Doing("preparing the guest"));
    let rig = Rig::new(farm, scenario);
    let root = rig.as_ref().map(|rig| rig.root.clone()).unwrap_or_default();
    let finished = rig.and_then(|rig| match scenario.crash.by {
        CrashBy::Snapshot => snapshots::run(&rig, seed, &tally),
        CrashBy::Kill | CrashBy::Sysrq | CrashBy::Process => rounds::run(&rig, seed, &tally),
    });
    if let Err(error) = finished {
        tally.doubt(format!("{error:#}"));
    }
    Outcome { root, ..tally.into_outcome(seed, began.elapsed()) }
}

/// Does `work` again if a guest fails it. It must leave nothing half done.
fn with_retries<T>(tally: &Tally<'_>, mut work: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 0..RETRIES_MAX {
        match work() {
            Err(error) if error.is::<vm::GuestTrouble>() => tally.retry(&error),
            other => return other,
        }
    }
    work()
}
