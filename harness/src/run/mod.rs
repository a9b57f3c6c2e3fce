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

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

pub use examine::{Case, Examination, Phase, Times, end_recording};
pub use farm::{Build, Farm, Options};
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

/// What one run may use.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// How many guests check its states at once.
    pub workers: usize,
    /// After it no further state is begun, and the run is no pass.
    pub deadline: Option<Instant>,
}

impl Allowance {
    pub fn time_left(&self) -> Duration {
        self.deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }

    pub fn is_spent(&self) -> bool {
        self.time_left().is_zero()
    }
}

/// Whatever goes wrong is part of the outcome.
pub fn run(
    farm: &Farm,
    scenario: &Scenario,
    seed: Seed,
    allowance: Allowance,
    observer: Observer<'_>,
) -> Outcome {
    let began = Instant::now();
    let tally = Tally::new(scenario, farm.options().fail_fast, allowance, observer);
    observer(Progress::Doing("preparing the guest"));
    let rig = catch_panic(|| Rig::new(farm, scenario));
    let root = rig.as_ref().map(|rig| rig.root.clone()).unwrap_or_default();
    let finished = rig.and_then(|rig| {
        catch_panic(|| match scenario.crash.by {
            CrashBy::Snapshot => snapshots::run(&rig, seed, &tally),
            CrashBy::Kill | CrashBy::Sysrq | CrashBy::Process => rounds::run(&rig, seed, &tally),
        })
    });
    if let Err(error) = finished {
        tally.doubt(format!("{error:#}"));
    }
    Outcome { root, machine: farm.accel(), ..tally.into_outcome(seed, began.elapsed()) }
}

/// Makes an error of a panic, so that a bug which one run meets does not end the others.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let literal = panic.downcast_ref::<&str>().copied();
        let message = literal.or(panic.downcast_ref::<String>().map(String::as_str));
        bail!("a bug in crashfarm: {}", message.unwrap_or("it panicked"))
    })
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
