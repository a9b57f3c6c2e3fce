//! One run under way: what it may use, and where its events go.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::time::{Duration, Instant};

use anyhow::Result;
use crashfarm_config::cancel::Cancel;
use crashfarm_core::posix::ForcedSync;
use crashfarm_core::{CrashCase, Reason, RunEvent, RunResults, Seed, Volumes};
use crashfarm_image::RootImage;
use crashfarm_machine::MachineFailure;
use crashfarm_scenario::Scenario;
use parking_lot::Mutex;

use crate::check::Checker;
use crate::prepared::PreparedScenario;

/// How often work that a machine failed is begun again on another.
const RETRIES_MAX: u32 = 2;

/// It hears of each event of a run as that happens.
pub type Observer<'a> = &'a (dyn Fn(&RunEvent) + Sync);

/// What one run may use.
#[derive(Clone)]
pub struct RunLimits {
    /// How many machines check its states at once.
    pub workers: usize,
    /// After it no further state is begun, and the run is no pass.
    pub deadline: Option<Instant>,
    pub cancel: Cancel,
}

impl Default for RunLimits {
    fn default() -> RunLimits {
        RunLimits { workers: 1, deadline: None, cancel: Cancel::default() }
    }
}

impl RunLimits {
    pub fn time_left(&self) -> Duration {
        self.deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }

    pub fn is_spent(&self) -> bool {
        self.time_left().is_zero()
    }

    pub fn is_over(&self) -> bool {
        self.is_spent() || self.cancel.is_cancelled()
    }
}

/// How a run that is an experiment on an earlier one differs from an ordinary run, which is the default.
#[derive(Clone, Copy, Default)]
pub struct Variation<'a> {
    /// The layers of the root. Without them, they are built from the host's files.
    pub root: Option<&'a [RootImage]>,
    /// Whether no recording mixes in large values.
    pub has_only_small_values: bool,
    /// The syncs that the guest makes on the target's behalf.
    pub forced_syncs: &'a [ForcedSync],
    /// Whether second crashes get most of the states, or none. By default they get some.
    pub has_second_crashes: Option<bool>,
    /// A state that has failed in an earlier run. The recordings are made as its own was, and the states
    /// that are like it come first.
    pub like: Option<&'a CrashCase>,
    /// Says that the run has shown what it was made for, and may end.
    pub is_enough: Option<&'a (dyn Fn(&RunResults) -> bool + Sync)>,
}

/// The events of a run. Each goes to the observer, and then into the results.
pub struct RunLog<'a> {
    pub observer: Observer<'a>,
    results: Mutex<RunResults>,
}

impl<'a> RunLog<'a> {
    pub fn new(scenario: &Scenario, observer: Observer<'a>) -> RunLog<'a> {
        let mut results =
            RunResults::new(&scenario.name, scenario.promise, scenario.expect.clone());
        results.are_faults_optional = scenario.is_of_all_faults;
        RunLog { observer, results: results.into() }
    }

    pub fn tell(&self, event: RunEvent) {
        (self.observer)(&event);
        self.results.lock().apply(event);
    }

    pub fn note(&self, note: impl Into<String>) {
        self.tell(RunEvent::Noted(note.into()));
    }

    /// The results so far. No event can be told while they are held.
    pub fn results(&self) -> impl Deref<Target = RunResults> {
        self.results.lock()
    }

    /// Does `work` again if a machine fails it. It must leave nothing half done.
    pub fn with_retries<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        for _ in 0..RETRIES_MAX {
            match work() {
                Err(error) if error.is::<MachineFailure>() => {
                    tracing::warn!("trying again on another guest: {error:#}");
                    self.tell(RunEvent::Retried);
                }
                other => return other,
            }
        }
        work()
    }

    /// The results as they are, with no verdict.
    pub fn take(&self) -> RunResults {
        std::mem::take(&mut *self.results.lock())
    }

    /// Gives the verdict. Nothing changes the results after that.
    pub fn finish(&self) -> RunResults {
        let mut results = self.take();
        results.finish();
        results
    }
}

pub struct Run<'a> {
    pub checker: &'a Checker<'a>,
    pub prepared: &'a PreparedScenario<'a>,
    pub scenario: &'a Scenario,
    pub seed: Seed,
    pub limits: &'a RunLimits,
    pub variation: Variation<'a>,
    pub log: &'a RunLog<'a>,
    /// The volumes as the setup leaves them.
    pub base: Volumes,
}

impl Run<'_> {
    /// Whether no more states are to be checked. Ask only when there is one that could be.
    pub fn is_over(&self) -> bool {
        let is_stopped = self.is_stopped();
        if !is_stopped && self.limits.is_spent() {
            self.log.tell(RunEvent::Doubted(Reason::OutOfTime));
            return true;
        }
        is_stopped
    }

    /// Whether even a state that has been begun is not worth finishing.
    pub fn is_stopped(&self) -> bool {
        let results = self.log.results();
        let is_done = self.limits.cancel.is_cancelled()
            || results.has_failed_fast
            || results.must_stop()
            || self.variation.is_enough.is_some_and(|is_enough| is_enough(&results));
        let fails_fast =
            results.is_decided() && self.prepared.machines.engine.options.fails_fast(self.scenario);
        drop(results);
        if fails_fast && !is_done {
            self.log.tell(RunEvent::FailedFast);
        }
        is_done || fails_fast
    }

    /// How many workers its states are worth.
    pub fn workers(&self) -> usize {
        /// A further worker pays for its boot only if it gets about this many states.
        const STATES_PER_WORKER_MIN: u64 = 4;
        let states = self.scenario.crash.states.unwrap_or(u64::MAX);
        self.limits.workers.min(states.div_ceil(STATES_PER_WORKER_MIN) as usize)
    }
}

/// Does `work` on several threads. This one is among them, so that the memory which it has freed is
/// used again.
pub fn in_parallel(workers: usize, work: impl Fn() + Sync) {
    std::thread::scope(|scope| {
        (1..workers).for_each(|_| drop(scope.spawn(&work)));
        work();
    });
}

/// Does `work` for each item, on several threads. The results are in the order of the items.
pub fn map_in_parallel<T: Sync, R: Send>(
    workers: usize,
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let (due, made) = (Mutex::new(items.iter().enumerate()), Mutex::new(BTreeMap::new()));
    in_parallel(workers.min(items.len()), || {
        for (place, item) in std::iter::from_fn(|| due.lock().next()) {
            let result = work(item);
            made.lock().insert(place, result);
        }
    });
    made.into_inner().into_values().collect()
}
