//! Checks without any crash or fault. Only a failure here blames the scenario.

use anyhow::{Context, Result, bail, ensure};
use crashfarm_agent::protocol::{Answer, Request};

use super::conductor::{Direction, conduct};
use super::{Examination, Rig};
use crate::disk::{Image, Position};
use crate::judge::{Dump, History};
use crate::scenario::{self, CrashBy, Fault, Promise};
use crate::seed::Seed;
use crate::target::{Problem, Running};
use crate::text;
use crate::vm::Session;

/// The built-in SQL workloads need show only that the target takes their statements.
const SQL_OPS: u64 = 8;
/// A script may be written to go on until something stops it.
const SCRIPT_OPS: u64 = 200;

impl Rig<'_> {
    /// Starts the target on its prepared volumes, and returns it with what it holds.
    pub(super) fn start_fresh(&self, session: &Session) -> Result<(Running, Dump)> {
        let mut running =
            self.target.start(session).map_err(Problem::into_error).context(NO_CRASH)?;
        let dump = self
            .target
            .dump(session, &mut running)
            .map_err(Problem::into_error)
            .context(NO_CRASH)?;
        Ok((running, dump.unwrap_or_default()))
    }

    /// Runs the workload with no fault, and checks the result. Returns the number of operations.
    pub(super) fn rehearse(&self, base: &[Image], seed: Seed) -> Result<u64> {
        let ops_max = match &self.scenario.workload {
            scenario::Workload::Requests(_) | scenario::Workload::Sql(_) => u64::MAX,
            scenario::Workload::Script(_) => SCRIPT_OPS,
            _ => SQL_OPS,
        };
        self.with_session("running without a crash", base, false, |session| {
            let (mut running, start) = self.start_fresh(session)?;
            self.volumes_changed(session)?;
            let performance =
                conduct(self, session, &mut running, start, Direction::rehearsal(seed, ops_max))?;
            session.drain()?;
            let history = performance.history()?;
            self.check_uncrashed(session, &mut running, &history)?;
            Ok(history.ops.len() as u64)
        })
    }

    /// A target that has not crashed must show everything that it acknowledged.
    pub(super) fn check_uncrashed(
        &self,
        session: &Session,
        running: &mut Running,
        history: &History,
    ) -> Result<()> {
        let end = Position(usize::MAX);
        ensure!(
            history.acks_before(end) > 0,
            "no operation was acknowledged{}",
            what_it_said(session)
        );
        ensure!(
            self.volumes_changed(session)?,
            "the workload changed no file on any volume, so a crash could lose nothing"
        );
        let promise = match self.scenario.promise {
            Promise::Prefix => Promise::Durable,
            other => other,
        };
        let mut found = Examination::default();
        self.inspect(session, running, (history, promise, end), &mut found)?;
        match found.violations.first() {
            None => self.check_is_harmless(session, running, found.dump),
            Some(violation) if found.dump.is_some() && !violation.differences.is_empty() => {
                bail!(
                    "{NO_CRASH}: the dump does not match what was written: {}",
                    violation.to_string().trim_end()
                )
            }
            Some(violation) => bail!("{NO_CRASH}: {}", violation.to_string().trim_end()),
        }
    }

    /// Where work or a crash follows a `check`, what that wrote would look like invented data.
    fn check_is_harmless(
        &self,
        session: &Session,
        running: &mut Running,
        before: Option<Dump>,
    ) -> Result<()> {
        let scenario = self.scenario;
        let has_check =
            matches!(&scenario.target, scenario::Target::Command(config) if config.check.is_some());
        let checks_midway =
            |fault: &Fault| matches!(fault, Fault::DiskFull(_) | Fault::CrashInRecovery(_));
        let goes_on =
            scenario.crash.by != CrashBy::Snapshot || scenario.faults.iter().any(checks_midway);
        if has_check && goes_on && scenario.promise != Promise::Consistent {
            let after = self
                .target
                .dump(session, running)
                .map_err(Problem::into_error)
                .context(NO_CRASH)?;
            ensure!(after == before, "{NO_CRASH}: `check` changes what `dump` shows");
        }
        Ok(())
    }

    /// Whether a file has changed since this was last asked. The databases are known to write.
    pub(super) fn volumes_changed(&self, session: &Session) -> Result<bool> {
        if !matches!(self.scenario.target, scenario::Target::Command(_)) {
            return Ok(true);
        }
        Ok(matches!(
            session.call("looking for changed files", Request::Changed)?,
            Answer::Flag(true)
        ))
    }
}

const NO_CRASH: &str = "the scenario fails without any crash";

/// The end of the session's log, to append to a reason.
pub(super) fn what_it_said(session: &Session) -> String {
    match text::last_lines(&session.log().text(), 8) {
        lines if lines.is_empty() => String::new(),
        lines => format!("\nthe end of the log:\n{}", text::indent(&lines, 2).trim_end()),
    }
}
