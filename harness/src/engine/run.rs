//! One run under way: checking its states from several workers, and entering the results.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use crashfarm_core::{CrashCase, Kind, Phase, Reason, Recording, RunResults, Seed, plan};
use parking_lot::{Mutex, MutexGuard};

use super::check::CheckResult;
use super::prepared::{Boot, PreparedScenario};
use crate::cancel::Cancel;
use crate::machine::MachineFailure;
use crate::settings::CrashBy;

/// How often work that a machine failed is begun again on another.
const RETRIES_MAX: u32 = 2;
/// How many crash states are taken from each recorded recovery.
const STATES_PER_RECOVERY: usize = 3;

/// What a run tells the terminal while it goes on.
#[derive(Clone, Copy)]
pub enum Progress<'a> {
    /// It has begun to do this.
    Doing(&'a str),
    /// At most this many states are to be checked.
    Planned(u64),
    /// It has checked a state, which showed this kind of violation, if any.
    Checked(Option<Kind>),
}

pub type Observer<'a> = &'a (dyn Fn(Progress<'_>) + Sync);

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
}

pub struct Run<'a> {
    pub prepared: &'a PreparedScenario<'a>,
    pub seed: Seed,
    pub limits: &'a RunLimits,
    pub observer: Observer<'a>,
    results: &'a Mutex<RunResults>,
    /// How many more states may be checked. The rounds of a real crash do not count.
    quota: AtomicU64,
    /// Held while a kind of violation is confirmed, so that other workers need not do so too.
    confirming: Mutex<()>,
}

impl<'a> Run<'a> {
    pub fn new(
        prepared: &'a PreparedScenario<'a>,
        seed: Seed,
        limits: &'a RunLimits,
        observer: Observer<'a>,
        results: &'a Mutex<RunResults>,
    ) -> Run<'a> {
        let crash = &prepared.scenario.crash;
        let quota = if crash.by == CrashBy::PowerCut { crash.states } else { u64::MAX };
        Run {
            prepared,
            seed,
            limits,
            observer,
            results,
            quota: quota.into(),
            confirming: Mutex::default(),
        }
    }

    pub fn results(&self) -> MutexGuard<'_, RunResults> {
        self.results.lock()
    }

    /// Whether no more states are to be checked. Ask only when there is one that could be.
    pub fn is_over(&self) -> bool {
        let mut results = self.results();
        let is_over = self.quota.load(Ordering::Relaxed) == 0
            || self.limits.cancel.is_cancelled()
            || results.must_stop()
            || self.prepared.engine.options.fail_fast && results.is_decided();
        if !is_over && self.limits.is_spent() {
            results.add_reason(Reason::OutOfTime);
            return true;
        }
        is_over
    }

    /// Does `work` again if a machine fails it. It must leave nothing half done.
    pub fn with_retries<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        for _ in 0..RETRIES_MAX {
            match work() {
                Err(error) if error.is::<MachineFailure>() => {
                    tracing::warn!("trying again on another guest: {error:#}");
                    self.results().retries += 1;
                }
                other => return other,
            }
        }
        work()
    }

    /// Enters a checked state. If it shows a kind of violation that is new, what counts is what a
    /// cold boot shows.
    pub fn confirm_and_enter(&self, case: &CrashCase, mut found: CheckResult) -> Result<()> {
        let times = found.times;
        tracing::debug!(?times, "checked a state");
        let has_new_kind = || found.violations.iter().any(|it| !self.results().has_found(it.kind));
        let _turn = has_new_kind().then(|| self.confirming.lock());
        if has_new_kind() {
            (self.observer)(Progress::Doing("confirming on a cold boot"));
            found = self.with_retries(|| self.prepared.confirm(case, &found.violations))?;
        }
        (self.observer)(Progress::Checked(found.violations.first().map(|it| it.kind)));
        let mut results = self.results();
        results.add_state(case, found.violations, &found.logs, times);
        if let Phase::Recovery { .. } = case.phase {
            let faults = results.faults.iter_mut().zip(&self.prepared.scenario.faults);
            faults
                .for_each(|(report, fault)| report.fired += u64::from(fault.recovery_depth() > 0));
        }
        Ok(())
    }

    /// Checks a state and enters it. With `crash_recovery`, states of its recovery follow.
    /// `index` tells it from the run's other states.
    pub fn check(&self, case: &CrashCase, crash_recovery: bool, index: usize) {
        let take_one = |left: u64| left.checked_sub(1);
        if self.is_over()
            || self.quota.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_one).is_err()
        {
            return;
        }
        let boot = if self.prepared.engine.options.cold { Boot::Cold } else { Boot::Warm };
        let checked =
            self.with_retries(|| self.prepared.check_and_record(case, boot, crash_recovery));
        let ended = checked.and_then(|(found, recovery)| {
            self.confirm_and_enter(case, found)?;
            recovery.map_or(Ok(()), |recovery| self.check_recovery(case, recovery, index))
        });
        ended.unwrap_or_else(|error| self.results().add_unchecked_state(error.into()));
    }

    /// Crashes the recovery from `parent`, and the recovery from the first such crash, and so on.
    pub fn check_recovery(
        &self,
        parent: &CrashCase,
        recovery: Recording,
        index: usize,
    ) -> Result<()> {
        let depth = if let Phase::Recovery { depth, .. } = parent.phase { depth + 1 } else { 1 };
        let phase = Phase::Recovery { depth, workload_cut: parent.history_cut() };
        let (scenario, recording) = (self.prepared.scenario, Arc::new(recovery));
        let mut rng = self.seed.rng(format_args!("recovery {index} {depth}"));
        let states =
            plan::sample(&recording, &scenario.crash.unflushed, STATES_PER_RECOVERY, &mut rng)?;
        for (child, state) in states.enumerate() {
            let case =
                CrashCase { recording: recording.clone(), phase, ..parent.with_state(state?) };
            self.check(&case, child == 0 && depth < scenario.recovery_depth(), index);
        }
        Ok(())
    }
}
