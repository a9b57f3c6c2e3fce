//! One run under way: checking its states from several workers, and entering the results.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use crashfarm_core::{
    CrashCase, History, JudgedState, Kind, Phase, PlanRequest, Reason, Recording, RotOutcome,
    RunResults, Seed, Violation, Volumes,
};
use parking_lot::{Mutex, MutexGuard};

use super::blame::FaultSuspects;
use super::check::CheckResult;
use super::clean_restart::CleanRestart;
use super::driver::WorkloadResult;
use super::prepared::PreparedScenario;
use super::value_sizes::ValueLimit;
use super::variation::Variation;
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
    pub variation: Variation<'a>,
    /// The volumes as the setup leaves them.
    pub base: Volumes,
    pub suspects: Mutex<FaultSuspects>,
    pub(super) clean_restart: OnceLock<Result<CleanRestart, Reason>>,
    value_limit: OnceLock<Result<ValueLimit, Reason>>,
    /// The histories in which the workload ran on data of its own making.
    second_runs: Mutex<Vec<Weak<History>>>,
    writes_after_recovery: AtomicBool,
    pub(super) results: &'a Mutex<RunResults>,
    /// How many more states may be checked. The rounds of a real crash do not count.
    quota: AtomicU64,
    /// How many states have had their files taken to a sandbox.
    pub(super) states_staged: AtomicU64,
    /// It is held while a cold boot confirms something, so that other workers need not boot too.
    confirming: Mutex<()>,
}

impl<'a> Run<'a> {
    pub fn new(
        prepared: &'a PreparedScenario<'a>,
        seed: Seed,
        limits: &'a RunLimits,
        observer: Observer<'a>,
        results: &'a Mutex<RunResults>,
    ) -> Result<Run<'a>> {
        let crash = &prepared.scenario.crash;
        let quota = if crash.by == CrashBy::PowerCut { crash.states } else { u64::MAX };
        let mut run = Run {
            prepared,
            seed,
            limits,
            observer,
            results,
            variation: Variation::default(),
            quota: quota.into(),
            states_staged: AtomicU64::new(0),
            confirming: Mutex::default(),
            base: Volumes::Disks(Vec::new()),
            suspects: Mutex::default(),
            clean_restart: OnceLock::new(),
            value_limit: OnceLock::new(),
            second_runs: Mutex::default(),
            writes_after_recovery: AtomicBool::new(true),
        };
        run.base = run.with_retries(|| prepared.base_volumes())?;
        Ok(run)
    }

    /// The largest value that the target takes, if it takes any but small ones. It is learnt once.
    pub fn value_bytes_max(&self) -> Result<Option<u64>> {
        let learn =
            || Ok(self.with_retries(|| self.prepared.learn_value_limit(&self.base, self.seed))?);
        Ok(self.value_limit.get_or_init(learn).clone()?.bytes)
    }

    pub fn writes_after_recovery(&self) -> bool {
        self.writes_after_recovery.load(Ordering::Relaxed)
    }

    pub fn stop_writing_after_recovery(&self) {
        self.writes_after_recovery.store(false, Ordering::Relaxed);
    }

    /// Enters what the workload and the faults did in the recording of a case.
    pub fn enter_recording(&self, case: &CrashCase, result: WorkloadResult) {
        let is_round = self.prepared.scenario.crash.by != CrashBy::PowerCut;
        if result.has_run_again {
            self.second_runs.lock().push(Arc::downgrade(&case.history));
        }
        let mut results = self.results();
        // Only now is it known that large values failed for their size, and not like all others.
        let limit = self.value_limit.get().and_then(|limit| limit.as_ref().ok()?.note());
        limit.into_iter().for_each(|note| results.add_note(note));
        let remarks = result.remarks();
        remarks.notes.into_iter().for_each(|note| results.add_note(note));
        if results.workload_output.is_empty() {
            results.workload_output = remarks.output;
        }
        let operations = &mut results.operations;
        operations.add(&case.recording, &case.history, is_round);
        operations.first_refusal = operations.first_refusal.take().or(result.first_refusal());
        results.add_faults(result.faults, result.unexplained, is_round);
    }

    pub fn has_run_again(&self, case: &CrashCase) -> bool {
        self.second_runs.lock().iter().any(|history| history.as_ptr() == Arc::as_ptr(&case.history))
    }

    pub fn results(&self) -> MutexGuard<'_, RunResults> {
        self.results.lock()
    }

    /// Whether no more states are to be checked. Ask only when there is one that could be.
    pub fn is_over(&self) -> bool {
        let is_over = self.quota.load(Ordering::Relaxed) == 0 || self.is_stopped();
        if !is_over && self.limits.is_spent() {
            self.results().add_reason(Reason::OutOfTime);
            return true;
        }
        is_over
    }

    /// Whether even a state that has been begun is not worth finishing.
    pub(super) fn is_stopped(&self) -> bool {
        let mut results = self.results();
        let is_done = self.limits.cancel.is_cancelled()
            || results.must_stop()
            || self.variation.is_enough.is_some_and(|is_enough| is_enough(&results));
        let fails_fast = self.prepared.engine.options.fails_fast(self.prepared.scenario);
        results.has_failed_fast |= !is_done && fails_fast && results.is_decided();
        is_done || results.has_failed_fast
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

    /// Enters a checked state. If it shows something new, what counts is what a cold boot shows.
    pub fn confirm_and_enter(&self, case: &CrashCase, mut found: CheckResult) -> Result<()> {
        let (times, has_left_guest) = (found.times, found.has_left_guest);
        tracing::debug!(?times, found.is_inferred, "checked a state");
        if !self.drop_slips(case, &mut found)? {
            return Ok(());
        }
        let is_new = |violation: &Violation| self.results().is_new(case, violation);
        let confirming = found.violations.iter().any(is_new).then(|| self.confirming.lock());
        if confirming.is_some() && found.violations.iter().any(is_new) {
            found = self.confirm(case, &found)?;
            if !self.drop_slips(case, &mut found)? {
                return Ok(());
            }
        }
        if found.violations.iter().any(Violation::is_after_more_writes) {
            // It would tell nothing new, and may cost a timeout each time.
            self.stop_writing_after_recovery();
        }
        (self.observer)(Progress::Checked(found.violations.first().map(|it| it.kind)));
        self.suspects.lock().add(self.prepared.scenario, case, &found.violations);
        let mut results = self.results();
        results.has_left_guest |= has_left_guest;
        if let Some(rot) = &case.state.rot {
            let volume = self.prepared.scenario.volumes.keys().nth(rot.block.volume);
            let reports = results.faults.iter_mut().filter(|it| it.volume.as_ref() == volume);
            let outcome = RotOutcome::of(&found.seen, &found.violations);
            reports.for_each(|report| report.add_rot(&rot.block.path, outcome));
        }
        results.add_state(case, JudgedState { times, ..found.into_judged() });
        if let Phase::Recovery { .. } = case.phase {
            let faults = results.faults.iter_mut().zip(&self.prepared.scenario.faults);
            faults
                .for_each(|(report, fault)| report.fired += u64::from(fault.recovery_depth() > 0));
        }
        Ok(())
    }

    pub(super) fn confirm(&self, case: &CrashCase, suspected: &CheckResult) -> Result<CheckResult> {
        (self.observer)(Progress::Doing("confirming a violation on a new machine"));
        let found = self.with_retries(|| self.prepared.confirm(case, &suspected.violations));
        let found = found.map_err(|error| match error.downcast_ref() {
            Some(Reason::NotConfirmed(kind, text)) if suspected.has_left_guest => {
                self.disagreement(format!("only the sandbox shows this {kind}: {text}")).into()
            }
            _ => error,
        })?;
        let hangs = suspected.violations.iter().filter(|it| it.kind == Kind::Hang);
        let vanished = hangs.filter(|_| !found.has(Kind::Hang));
        vanished.for_each(|hang| self.results().abandon(Reason::HangVanished(hang.text())));
        Ok(found)
    }

    /// Counts one more state against the run's quota. Returns false if it is not to be checked.
    pub(super) fn admit_state(&self) -> bool {
        let take_one = |left: u64| left.checked_sub(1);
        !self.is_over()
            && self.quota.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_one).is_ok()
    }

    /// Checks a state and enters it. With `crash_recovery`, states of its recovery follow.
    /// `index` tells it from the run's other states.
    pub fn check(&self, case: &CrashCase, crash_recovery: bool, index: usize) {
        if self.admit_state() {
            let staged = self.first_stage(case, crash_recovery);
            self.enter(case, staged.and_then(|staged| self.second_stage(case, staged)), index);
        }
    }

    /// Enters what came of checking a state, and goes on to the states of its recovery, if any.
    pub(super) fn enter(
        &self,
        case: &CrashCase,
        checked: Result<(CheckResult, Option<Recording>)>,
        index: usize,
    ) {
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
        let (scenario, recording) = (self.prepared.scenario, recovery);
        let mut rng = self.seed.rng(format_args!("recovery {index} {depth}"));
        let states = recording.plan(
            PlanRequest::without_acks(&scenario.crash.unflushed, STATES_PER_RECOVERY),
            &mut rng,
        )?;
        for (child, state) in states.enumerate() {
            let case =
                CrashCase { recording: recording.clone(), phase, ..parent.with_state(state?) };
            self.check(&case, child == 0 && depth < scenario.recovery_depth(), index);
        }
        Ok(())
    }
}
