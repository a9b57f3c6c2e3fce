//! Checking a state of a run in two stages, so that a guest can mount the next state while a
//! sandbox recovers this one. The guest also checks a sample of the states whole, and must agree.

use std::sync::atomic::Ordering;

use anyhow::{Result, bail};
use crashfarm_core::{Checks, CrashCase, Reason, Recording, Violation};

use super::check::CheckResult;
use super::native::StateFiles;
use super::prepared::Boot;
use super::run::Run;
use crate::machine::MachineSpec;

/// One in this many states that leave their guest is checked there too, beginning with the second.
/// That costs about a sixth of the guest's time.
const CROSS_CHECK_EVERY: u64 = 32;

/// A state after the first stage.
pub enum Staged {
    /// It was checked on its own volumes. It comes with what its recovery wrote, if that was wanted.
    Checked(CheckResult, Option<Recording>),
    /// Its files are for a sandbox. If it is one of the sample, `in_guest` is what a guest found.
    Files { sandbox: MachineSpec, files: StateFiles, in_guest: Option<Vec<Violation>> },
}

impl Run<'_> {
    /// Does all that needs the machine on which the state was recorded.
    pub(super) fn first_stage(&self, case: &CrashCase, record: bool) -> Result<Staged> {
        let (prepared, scenario) = (self.prepared, self.prepared.scenario);
        let sandbox = prepared.engine.sandbox_for(scenario).filter(|_| !record);
        if let Some(sandbox) = sandbox
            && let Ok(files) = self.with_retries(|| prepared.files_of(case))?
        {
            let turn = self.states_staged.fetch_add(1, Ordering::Relaxed);
            let is_due = prepared.engine.options.cross_checks_all || turn % CROSS_CHECK_EVERY == 1;
            let check = || self.with_retries(|| prepared.check_on_own_volumes(&plain(case)));
            let in_guest =
                (is_due && !scenario.is_posix()).then(check).transpose()?.map(|it| it.violations);
            return Ok(Staged::Files { sandbox, files, in_guest });
        }
        let boot = if prepared.engine.options.cold { Boot::Cold } else { Boot::Warm };
        let (found, recovery) =
            self.with_retries(|| prepared.check_and_record(case, boot, record))?;
        Ok(Staged::Checked(found, recovery))
    }

    pub(super) fn second_stage(
        &self,
        case: &CrashCase,
        staged: Staged,
    ) -> Result<(CheckResult, Option<Recording>)> {
        let (sandbox, files, in_guest) = match staged {
            Staged::Checked(found, recovery) => return Ok((found, recovery)),
            Staged::Files { sandbox, files, in_guest } => (sandbox, files, in_guest),
        };
        let found = self.with_retries(|| self.prepared.check_files(&sandbox, case, &files))?;
        let Some(suspected) = in_guest else { return Ok((found, None)) };
        let is_plain = |it: &Violation| !it.is_after_more_writes();
        if suspected.is_empty() && found.violations.iter().any(is_plain) {
            self.confirm(case, &found)?;
        }
        if found.violations.is_empty() && !suspected.is_empty() {
            let confirmed =
                self.with_retries(|| self.prepared.confirm(&plain(case), &suspected))?;
            if let Some(violation) = confirmed.violations.first() {
                let (kind, text) = (violation.kind, violation.text());
                bail!(self.disagreement(format!("only the guest shows this {kind}: {text}")));
            }
        }
        Ok((found, None))
    }

    /// The reason for a run whose machines disagree. All further states stay in the guest.
    pub(super) fn disagreement(&self, how: String) -> Reason {
        let why = "the sandbox has disagreed with a guest".to_owned();
        self.prepared.engine.set_trial(self.prepared.scenario, Err(why));
        Reason::MachinesDisagree(how)
    }
}

fn plain(case: &CrashCase) -> CrashCase {
    CrashCase { checks: Checks { write_after: false, ..case.checks }, ..case.clone() }
}
