//! Checks without any crash or fault. Only a failure here blames the scenario.

use anyhow::{Result, bail, ensure};
use crashfarm_agent::protocol::{Answer, Request};
use crashfarm_core::{Dump, History, Image, Position, Promise, Reason, Seed, TargetFailure, judge};

use super::check::CheckResult;
use super::driver::{WorkloadOptions, run_workload};
use super::prepared::PreparedScenario;
use crate::machine::Session;
use crate::settings::CrashBy;
use crate::target::Running;

impl PreparedScenario<'_> {
    /// Starts the target on its prepared volumes, and returns it with what it holds.
    pub(super) fn start_fresh(&self, session: &Session) -> Result<(Running, Dump)> {
        let mut running = self.target.start(session).map_err(without_crash)?;
        let dump = self.target.dump(session, &mut running).map_err(without_crash)?;
        self.volumes_changed(session)?;
        Ok((running, dump.unwrap_or_default()))
    }

    /// Runs the workload with no fault, and checks the result. Returns the number of operations.
    pub(super) fn dry_run(&self, base: &[Image], seed: Seed) -> Result<u64> {
        self.with_session("running without a crash", base, false, |session| {
            let (mut running, start) = self.start_fresh(session)?;
            let options = WorkloadOptions { is_dry_run: true, ..WorkloadOptions::new(seed) };
            let result = run_workload(self, session, &mut running, start, options)?;
            session.drain()?;
            let history = result.history()?;
            self.check_uncrashed(session, &mut running, &history)?;
            Ok(history.ops.len() as u64)
        })
    }

    /// Runs the workload of a target that has no server, with no step, fault or delay.
    pub fn run_undisturbed(&self, session: &Session, seed: Seed) -> Result<History> {
        let options = WorkloadOptions { is_dry_run: true, ..WorkloadOptions::new(seed) };
        run_workload(self, session, &mut Running::default(), Dump::new(), options)?.history()
    }

    /// Checks that a target which has not crashed shows everything that it acknowledged.
    pub(super) fn check_uncrashed(
        &self,
        session: &Session,
        running: &mut Running,
        history: &History,
    ) -> Result<()> {
        let end = Position(usize::MAX);
        ensure!(history.acks_before(end) > 0, Reason::NothingAcknowledged(session.quote_log()));
        ensure!(self.volumes_changed(session)?, Reason::NoFileChanged);
        let promise = match self.scenario.promise {
            Promise::Prefix => Promise::Durable,
            other => other,
        };
        let mut found = CheckResult::default();
        self.inspect(session, running, &mut found)?;
        let Some(violation) = judge(history, promise, end, &found.seen).into_iter().next() else {
            return self.check_is_harmless(session, running, found.seen.dump);
        };
        let is_mismatch = found.seen.dump.is_some() && !violation.differences.is_empty();
        let lead = if is_mismatch { "the dump does not match what was written: " } else { "" };
        bail!(Reason::FailsWithoutCrash(format!("{lead}{}", violation.to_string().trim_end())))
    }

    /// Where work or a crash follows a `check`, what that wrote would look like invented data.
    fn check_is_harmless(
        &self,
        session: &Session,
        running: &mut Running,
        before: Option<Dump>,
    ) -> Result<()> {
        let scenario = self.scenario;
        let goes_on = scenario.crash.by != CrashBy::PowerCut
            || scenario.faults.iter().any(|fault| fault.checks_midway());
        if scenario.target.abilities().has_users_check
            && goes_on
            && scenario.promise != Promise::Consistent
        {
            let after = self.target.dump(session, running).map_err(without_crash)?;
            let change = "`check` changes what `dump` shows";
            ensure!(after == before, Reason::FailsWithoutCrash(change.to_owned()));
        }
        Ok(())
    }

    /// Whether a file has changed since this was last asked.
    fn volumes_changed(&self, session: &Session) -> Result<bool> {
        let ask = || session.call("looking for changed files", Request::Changed);
        Ok(self.scenario.target.abilities().is_known_to_write
            || matches!(ask()?, Answer::Flag(true)))
    }
}

/// Blames the scenario for a failure of the target. Any other error stays as it is.
fn without_crash(error: anyhow::Error) -> anyhow::Error {
    match error.downcast::<TargetFailure>() {
        Ok(failure) => Reason::FailsWithoutCrash(failure.to_string()).into(),
        Err(other) => other,
    }
}
