//! The violations that a scenario would show with nothing lost, and that no crash is to blame for.

use std::sync::OnceLock;

use anyhow::Result;
use crashfarm_core::{Activity, CrashCase, Phase, Reason, RunEvent, text};
use crashfarm_scenario::Scenario;
use crashfarm_scenario::workload::Length;

use super::clean_restart::{CleanRestart, NEEDS_NO_CRASH, RepeatedSetup, try_clean_restart};
use super::missing::with_advice;
use super::steady::check_steady;
use crate::check::Checked;
use crate::record::WorkloadOptions;
use crate::run::Run;

/// Why the violations of a state do not count.
#[derive(Clone, Copy, PartialEq)]
pub enum Excuse {
    /// The workload cannot run a second time, so no more should be written after recoveries.
    RunsOnlyOnce,
    /// An operator whom `setup` turns away starts from empty volumes, and has lost nothing.
    SetupRunsOnlyOnce,
    /// No state of this run can be believed.
    RunAbandoned,
}

/// It tries a clean restart when it is first asked about a violation.
#[derive(Default)]
pub struct Excuses {
    steady: OnceLock<Result<(), Reason>>,
    restart: OnceLock<Result<CleanRestart, Reason>>,
}

impl Excuses {
    /// Takes from a checked state the violations that have an excuse, and tells the run of that.
    pub fn apply(&self, run: &Run<'_>, case: &CrashCase, checked: &mut Checked) -> Option<Excuse> {
        if checked.passes() {
            return None;
        }
        if let Err(reason) = self.steady.get_or_init(|| Ok(check_steady(run)?)) {
            checked.judged.violations.clear();
            run.log.tell(RunEvent::Abandoned(reason.clone()));
            return Some(Excuse::RunAbandoned);
        }
        if run.scenario.target.abilities().is_built_in {
            return None;
        }
        let abandon = |reason| (Excuse::RunAbandoned, RunEvent::Abandoned(reason));
        let needs_more_writes = checked.violations().iter().any(|it| it.needs_more_writes);
        let is_unasked = case.is_second_crash && run.scenario.recovery_depth() == 0;
        let no_second_crash = |why: &str| {
            let why = text::first_line(why);
            let note =
                format!("second crashes were given up, since even with none this fails: {why}");
            (Excuse::RunsOnlyOnce, RunEvent::Noted(note))
        };
        let (excuse, event) = match self.restart.get_or_init(|| Ok(clean_restart(run, case)?)) {
            Err(reason) if is_unasked => no_second_crash(&reason.to_string()),
            Ok(CleanRestart { second_run: Some(failure), .. })
                if is_unasked && case.has_run_again =>
            {
                no_second_crash(&failure.text)
            }
            Err(reason) => abandon(with_advice(run.scenario, reason.clone())),
            // Whatever answers crashfarm's reads after a restart should take its writes too.
            Ok(CleanRestart { second_run: Some(failure), .. })
                if needs_more_writes && sends_reads_and_writes(run.scenario) =>
            {
                let reason = Reason::FailsAfterRestart(format!(
                    "further writes fail: {}\n{NEEDS_NO_CRASH}",
                    failure.text
                ));
                (Excuse::RunsOnlyOnce, RunEvent::Doubted(reason))
            }
            Ok(CleanRestart { second_run: Some(failure), .. }) if needs_more_writes => {
                let note = format!(
                    "nothing was written after recoveries, since the workload cannot run a second \
                     time even with no crash: {}",
                    text::first_line(&failure.text)
                );
                (Excuse::RunsOnlyOnce, RunEvent::Noted(note))
            }
            Ok(CleanRestart { second_run: Some(failure), .. })
                if failure.looks_like_a_bug && case.has_run_again =>
            {
                abandon(Reason::FailsWhenRunAgain(failure.text.clone()))
            }
            Ok(CleanRestart { repeated_setup, .. }) => {
                let is_excused = match repeated_setup {
                    RepeatedSetup::Works => false,
                    RepeatedSetup::Fails => checked.has_setup_failed,
                    RepeatedSetup::Harms => case.phase == Phase::Setup,
                };
                let note = "a crash in `setup` can leave files that it cannot finish; that is not counted, \
                            since it cannot be run on finished ones either";
                let applies = is_excused && run.scenario.crash.during_setup.is_none();
                applies.then(|| (Excuse::SetupRunsOnlyOnce, RunEvent::Noted(note.to_owned())))?
            }
        };
        checked.judged.violations.clear();
        run.log.tell(event);
        Some(excuse)
    }
}

/// Whether crashfarm makes up both. A test of a suite writes by itself, and may not expect old data.
fn sends_reads_and_writes(scenario: &Scenario) -> bool {
    scenario.dumps_by_reads() && scenario.workload.length() != Length::SelfPaced
}

fn clean_restart(run: &Run<'_>, case: &CrashCase) -> Result<CleanRestart> {
    run.log.tell(RunEvent::Doing(Activity::Restarting));
    let mut options = WorkloadOptions::of_dry_run(run.scenario, run.seed);
    options.conditions.value_bytes_max = case.conditions.value_bytes_max;
    // Only a workload that waits for a fault may have no end.
    if !run.scenario.has_harmful_fault() {
        options.ops_max = u64::MAX;
    }
    let once = || run.log.with_retries(|| try_clean_restart(run.prepared, &run.base, options));
    // A mistake in the scenario shows every time. What does not is a race in the target, and no excuse.
    once().or_else(|error| match error.downcast_ref() {
        Some(Reason::FailsAfterRestart(_)) => once(),
        _ => Err(error),
    })
}
