//! Checks without any crash or fault. A failure here blames the scenario.

use anyhow::{Result, bail, ensure};
use crashfarm_agent::protocol::{Answer, Request, VolumeUsage};
use crashfarm_core::{
    Checks, Dump, History, Position, Promise, Reason, Seed, TargetFailure, Volumes, judge,
};

use super::check::CheckResult;
use super::driver::run_workload;
use super::mismatch;
use super::options::{Purpose, WorkloadOptions};
use super::prepared::PreparedScenario;
use crate::machine::Session;
use crate::settings::CrashBy;
use crate::target::Running;

/// A target that has started on its prepared volumes.
pub struct Fresh {
    pub running: Running,
    pub content: Dump,
    /// Whether starting and dumping it changed a file, as when it creates its database then.
    pub has_written: bool,
    has_sound_pipes: bool,
    has_server: bool,
}

/// What a workload with no crash has shown of a scenario that works.
#[derive(Clone, Debug)]
pub struct Uncrashed {
    pub ops: u64,
    /// The further checks that it passes, and that its crash states must pass too.
    pub checks: Checks,
    /// What the workload did to each volume. Empty for a built-in target.
    pub usage: Vec<VolumeUsage>,
}

impl PreparedScenario<'_> {
    pub(super) fn start_fresh(&self, session: &Session) -> Result<Fresh> {
        self.usage(session)?;
        let mut running = self.target.start_first(session).map_err(without_crash)?;
        let nothing = (&History::default(), Position::END);
        let content = self.dump(session, &mut running, nothing).map_err(without_crash)?;
        let has_sound_pipes = passes(self.target.check_dump_pipes(session, &running))?;
        let has_written = self.usage(session)?.contains(&VolumeUsage::Changed);
        let has_server = passes(self.target.check_alive(session, &running))?;
        Ok(Fresh {
            running,
            content: content.unwrap_or_default(),
            has_written,
            has_sound_pipes,
            has_server,
        })
    }

    /// The options for a dry run with small values.
    pub(super) fn dry_run_options(&self, seed: Seed) -> WorkloadOptions {
        let ops_max = self.scenario.workload.dry_run_ops();
        WorkloadOptions { ops_max, ..WorkloadOptions::new(seed, Purpose::DryRun) }
    }

    /// Runs the workload with no fault, and checks the result.
    pub(super) fn dry_run(&self, base: &Volumes, options: WorkloadOptions) -> Result<Uncrashed> {
        self.with_session("running without a crash", base, false, |session| {
            let mut fresh = self.start_fresh(session)?;
            let history = self.work(session, &mut fresh, options)?;
            self.check_uncrashed(session, &mut fresh, &history)
        })
    }

    /// Runs the workload on a fresh target, and returns its complete history.
    pub(super) fn work(
        &self,
        session: &Session,
        fresh: &mut Fresh,
        options: WorkloadOptions,
    ) -> Result<History> {
        let result =
            run_workload(self, session, &mut fresh.running, fresh.content.clone(), options)?;
        session.drain()?;
        result.history()
    }

    /// Runs the workload of a target that has no server, with no step, fault or delay.
    pub fn run_undisturbed(&self, session: &Session, seed: Seed) -> Result<History> {
        let options = self.dry_run_options(seed);
        run_workload(self, session, &mut Running::default(), Dump::new(), options)?.history()
    }

    /// Checks that a target which has not crashed shows everything that it acknowledged.
    pub(super) fn check_uncrashed(
        &self,
        session: &Session,
        fresh: &mut Fresh,
        history: &History,
    ) -> Result<Uncrashed> {
        let (running, end) = (&mut fresh.running, Position::END);
        ensure!(history.acks_before(end) > 0, Reason::NothingAcknowledged(session.quote_log()));
        let usage = self.usage(session)?;
        ensure!(usage.is_empty() || usage.contains(&VolumeUsage::Changed), Reason::NoFileChanged);
        let promise = match self.scenario.promise {
            Promise::Prefix => Promise::Durable,
            other => other,
        };
        let mut found = CheckResult::default();
        self.inspect(session, running, (history, end), Checks::default(), &mut found)?;
        if let Some(violation) = judge(history, promise, end, &found.seen).first() {
            let text = mismatch::describe(violation, history, &found.seen, &running.last_dump);
            bail!(Reason::FailsWithoutCrash(text));
        }
        let checks = Checks {
            server_stays_up: fresh.has_server && passes(self.target.check_alive(session, running))?,
            dump_pipes: fresh.has_sound_pipes
                && passes(self.target.check_dump_pipes(session, running))?,
            ..Checks::default()
        };
        self.check_is_harmless(session, running, history, found.seen.dump)?;
        Ok(Uncrashed { ops: history.ops.len() as u64, checks, usage })
    }

    /// Where work or a crash follows a `check`, what that wrote would look like invented data.
    fn check_is_harmless(
        &self,
        session: &Session,
        running: &mut Running,
        history: &History,
        before: Option<Dump>,
    ) -> Result<()> {
        let scenario = self.scenario;
        let goes_on = scenario.crash.by != CrashBy::PowerCut
            || scenario.faults.iter().any(|fault| fault.checks_midway());
        if scenario.target.abilities().has_users_check
            && goes_on
            && scenario.promise != Promise::Consistent
        {
            let after =
                self.dump(session, running, (history, Position::END)).map_err(without_crash)?;
            let change = "`check` changes what `dump` shows";
            ensure!(after == before, Reason::FailsWithoutCrash(change.to_owned()));
        }
        Ok(())
    }

    /// What has become of each volume since this was last asked. A built-in target is not asked.
    fn usage(&self, session: &Session) -> Result<Vec<VolumeUsage>> {
        if self.scenario.target.abilities().is_built_in {
            return Ok(Vec::new());
        }
        match session.call("looking for changed files", Request::Usage)? {
            Answer::Usage(usage) => Ok(usage),
            other => bail!("looking for changed files: the agent answered {other:?}"),
        }
    }
}

/// Whether the target passed a check. An error of ours stays one.
fn passes(checked: Result<()>) -> Result<bool> {
    checked.map(|()| true).or_else(|error| error.downcast::<TargetFailure>().map(|_| false))
}

/// Blames the scenario for a failure of the target. Any other error stays as it is.
fn without_crash(error: anyhow::Error) -> anyhow::Error {
    match error.downcast::<TargetFailure>() {
        Ok(failure) => Reason::FailsWithoutCrash(failure.to_string()).into(),
        Err(other) => other,
    }
}
