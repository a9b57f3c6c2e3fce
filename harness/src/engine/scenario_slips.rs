//! Keeping the target from being blamed, or praised, for a slip in its scenario.

use anyhow::Result;
use crashfarm_agent::protocol::VolumeUsage;
use crashfarm_core::{Checks, Conditions, CrashCase, Phase, Reason, Violation, text};

use super::check::CheckResult;
use super::clean_restart::CleanRestart;
use super::dry_run::Uncrashed;
use super::options::WorkloadOptions;
use super::run::{Progress, Run};
use crate::engine::clean_restart::RepeatedSetup;
use crate::settings::Volume;

impl Run<'_> {
    /// Takes from `found` the violations that the scenario would show with nothing lost. Returns
    /// false if that leaves no state of this run to be believed, and then ends the run.
    pub(super) fn drop_slips(&self, case: &CrashCase, found: &mut CheckResult) -> Result<bool> {
        let scenario = self.prepared.scenario;
        if found.violations.is_empty() || scenario.target.abilities().is_built_in {
            return Ok(true);
        }
        let CleanRestart { second_run, repeated_setup } = match self.clean_restart(case) {
            Ok(restart) => restart,
            Err(reason) => {
                self.results().abandon(reason);
                return Ok(false);
            }
        };
        if let Some(failure) = second_run {
            if found.violations.iter().any(Violation::is_after_more_writes) {
                found.violations.clear();
                self.stop_writing_after_recovery();
                self.results().add_note(format!(
                    "nothing was written after recoveries, since the workload cannot run a second \
                     time even with no crash: {}",
                    text::excerpt(failure.text.lines().next().unwrap_or_default())
                ));
            } else if failure.looks_like_a_bug && self.has_run_again(case) {
                self.results().abandon(Reason::FailsWhenRunAgain(failure.text));
                return Ok(false);
            }
        }
        // An operator whom `setup` turns away starts from empty volumes, and has lost nothing.
        let is_excused = match repeated_setup {
            RepeatedSetup::Works => false,
            RepeatedSetup::Fails => found.has_setup_failed,
            RepeatedSetup::Harms => case.phase == Phase::Setup,
        };
        if is_excused && scenario.crash.during_setup.is_none() {
            found.violations.clear();
            self.results().add_note(
                "a crash in `setup` can leave files that it cannot finish; that is not counted, \
                 since it cannot be run on finished ones either"
                    .to_owned(),
            );
        }
        Ok(true)
    }

    fn clean_restart(&self, case: &CrashCase) -> Result<CleanRestart, Reason> {
        let (prepared, value_bytes_max) = (self.prepared, case.conditions.value_bytes_max);
        let attempt = || {
            (self.observer)(Progress::Doing("trying a restart with nothing lost"));
            let dry = prepared.dry_run_options(self.seed);
            let options = WorkloadOptions {
                conditions: Conditions { value_bytes_max, ..dry.conditions },
                // Only a workload that waits for a fault may have no end.
                ops_max: if prepared.scenario.has_harmful_fault() { dry.ops_max } else { u64::MAX },
                ..dry
            };
            let once = || self.with_retries(|| prepared.try_clean_restart(&self.base, options));
            // A slip shows every time. What does not is a race in the target, and no excuse.
            let again = |error: anyhow::Error| match error.downcast_ref() {
                Some(Reason::FailsAfterRestart(_)) => once(),
                _ => Err(error),
            };
            Ok(once().or_else(again)?)
        };
        self.clean_restart.get_or_init(attempt).clone()
    }

    /// Takes in what the runs with no crash have shown. Returns the checks that all of them pass.
    pub(super) fn learn_from(&self, runs: Vec<&Uncrashed>) -> Checks {
        let checks = Checks {
            server_stays_up: runs.iter().all(|run| run.checks.server_stays_up),
            dump_pipes: runs.iter().all(|run| run.checks.dump_pipes),
            ..Checks::default()
        };
        for (passes, note) in [
            (
                checks.server_stays_up,
                "the server is gone after `dump` and `check` even with no crash",
            ),
            (checks.dump_pipes, "a command in a pipe of `dump` fails even with no crash"),
        ] {
            if !passes {
                self.results().add_note(format!("{note}, so that is not counted after one"));
            }
        }
        let target = &self.prepared.scenario.target;
        let is_read = target.has_dump() || self.prepared.scenario.workload.reads_back();
        if !checks.server_stays_up && !is_read && !target.abilities().has_users_check {
            self.results().add_reason(Reason::NothingToJudge);
        }
        let usage =
            |volume: usize| runs.iter().filter_map(|run| run.usage.get(volume).copied()).max();
        let volumes = self.prepared.scenario.volumes.iter().enumerate();
        self.check_volumes(
            volumes.filter_map(|(index, (name, it))| Some((name, it, usage(index)?))).collect(),
        );
        checks
    }

    /// Tells of the volumes that the workload left alone. One that holds nothing at all, though
    /// the scenario gave it settings or a name much like another's, was meant to be used.
    fn check_volumes(&self, volumes: Vec<(&String, &Volume, VolumeUsage)>) {
        let (used, idle): (Vec<_>, Vec<_>) =
            volumes.into_iter().partition(|it| it.2 == VolumeUsage::Changed);
        let paths: Vec<String> = used.iter().map(|(name, ..)| format!("/{name}")).collect();
        for (name, volume, usage) in idle {
            let has_settings_of = |other: &Volume| {
                Volume { size: other.size, disk_size: other.disk_size, ..volume.clone() } == *other
            };
            let is_special = !has_settings_of(&Volume::default())
                && !used.iter().any(|(_, other, _)| has_settings_of(other));
            let is_misspelt = used.iter().any(|(other, ..)| other.eq_ignore_ascii_case(name));
            if usage == VolumeUsage::Empty && (is_special || is_misspelt) {
                self.results().add_reason(Reason::VolumeUnused(name.clone(), paths.join(" and ")));
            } else {
                self.results()
                    .add_note(format!("the workload changed no file on the volume `{name}`"));
            }
        }
    }
}
