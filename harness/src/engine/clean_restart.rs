//! A restart with nothing lost, which tells a slip in the scenario from a bug in the target.
//!
//! It is tried once, before a run's first finding. The workload runs with no fault, the target is
//! asked to stop, and it starts again on the same disks with the same boot id.

use anyhow::{Result, bail};
use crashfarm_agent::protocol::Request;
use crashfarm_core::{Checks, Dump, History, Kind, Position, Promise, Reason, Violation, Volumes};

use super::check::CheckResult;
use super::driver::STOP_TIMEOUT;
use super::options::{Purpose, WorkloadOptions};
use super::prepared::PreparedScenario;
use super::write_after::{MoreWrites, Turn};
use crate::machine::Session;
use crate::target::Running;

/// What else a scenario can do, whose target survives a clean restart.
#[derive(Clone, Debug, Default)]
pub struct CleanRestart {
    /// Why the workload cannot run a second time, on the data of the first.
    pub second_run: Option<SecondRunFailure>,
    pub repeated_setup: RepeatedSetup,
}

/// What `setup` does when it has been run before.
#[derive(Clone, Copy, Debug, Default)]
pub enum RepeatedSetup {
    #[default]
    Works,
    Fails,
    /// It succeeds, and the target then fails.
    Harms,
}

#[derive(Clone, Debug)]
pub struct SecondRunFailure {
    pub text: String,
    /// Whether the writes went through and the target then looked broken, and did not just fail.
    pub looks_like_a_bug: bool,
}

/// A target that has been stopped and started again.
struct Restarted {
    session: Session,
    running: Option<Running>,
    content: Dump,
    /// What went wrong that the way in which the target was stopped does not explain.
    violation: Option<Violation>,
}

impl PreparedScenario<'_> {
    /// Fails with [`Reason::FailsAfterRestart`] if the scenario does.
    pub(super) fn try_clean_restart(
        &self,
        base: &Volumes,
        options: WorkloadOptions,
    ) -> Result<CleanRestart> {
        let session = self.open_sound(base, false)?;
        let worked = self
            .start_fresh(&session)
            .and_then(|mut fresh| Ok((self.work(&session, &mut fresh, options)?, fresh.running)));
        let (mut history, running) =
            worked.map_err(|error| session.diagnose("running without a crash", error))?;
        let Restarted { mut session, running, content, violation } =
            self.stop_and_start(session, running, &history)?;
        if let Some(violation) = violation {
            self.close(session)?;
            bail!(Reason::FailsAfterRestart(format!(
                "{}\n{}",
                violation.text(),
                self.cure(&violation)
            )));
        }
        let (mut second_run, mut next) = (None, running.map(|it| (it, content)));
        for turn in Turn::all(self.scenario.workload.has_checkpoint_request()) {
            let Some((mut running, content)) = next.take() else { break };
            let purpose = (Purpose::DryRun, turn);
            match self.write_more(&session, &mut running, content, &history, purpose)? {
                MoreWrites::Unclear => {}
                MoreWrites::Refused(failure) => {
                    second_run =
                        Some(SecondRunFailure { text: failure.output, looks_like_a_bug: false });
                }
                MoreWrites::Taken(more) => {
                    history = history.continued(Position::END, &more);
                    let again = self.stop_and_start(session, running, &history)?;
                    let failure = |it: Violation| SecondRunFailure {
                        text: it.text(),
                        looks_like_a_bug: true,
                    };
                    (session, second_run) = (again.session, again.violation.map(failure));
                    next = again.running.filter(|_| second_run.is_none()).zip(Some(again.content));
                }
            }
        }
        drop(next);
        self.close(session)?;
        let repeated_setup =
            self.with_session("running `setup` again", base, false, |session| {
                if !self.set_up_again(session)? {
                    return Ok(RepeatedSetup::Fails);
                }
                session.call("ending `setup`", Request::KillAll)?;
                let (_, found) = self.start_and_judge(
                    session,
                    &History::default(),
                    Promise::Consistent,
                    Checks::default(),
                )?;
                Ok(if found.violations.is_empty() {
                    RepeatedSetup::Works
                } else {
                    RepeatedSetup::Harms
                })
            })?;
        Ok(CleanRestart { second_run, repeated_setup })
    }

    fn stop_and_start(
        &self,
        session: Session,
        running: Running,
        history: &History,
    ) -> Result<Restarted> {
        let is_orderly = running.stop(&session, STOP_TIMEOUT)?;
        let session = self.remount(session, false)?;
        let (running, CheckResult { violations, seen, .. }) =
            self.start_and_judge(&session, history, self.scenario.promise, Checks::default())?;
        let content = seen.dump.unwrap_or_default();
        // A server that does not handle the signal has been killed, and may show a true bug. But
        // if nothing at all is left, the dump more likely came too early, or `start` wiped the data.
        let is_due_to_kill = |violation: &Violation| match violation.kind {
            Kind::LostAck | Kind::Partial => content != history.start,
            Kind::NoStart => true,
            Kind::Phantom | Kind::Corrupt | Kind::Hang => false,
        };
        let violation = violations.into_iter().find(|it| is_orderly || !is_due_to_kill(it));
        Ok(Restarted { session, running, content, violation })
    }

    fn cure(&self, violation: &Violation) -> &'static str {
        let has = |key| self.scenario.target.shell_texts().iter().any(|(it, _)| *it == key);
        match violation.kind {
            Kind::Phantom => "if the target stores rows of its own, leave them out of `dump`",
            _ if has("start") && !has("ready") => {
                "`dump` may have run before the server was up; add a `ready` command"
            }
            Kind::LostAck | Kind::Partial => {
                "check that `start` keeps the data, and that all of it is on the volumes"
            }
            Kind::Hang => "raise `timeouts` if it is only slow",
            Kind::Corrupt | Kind::NoStart => {
                "if the scenario's commands are right, the target has a bug that needs no crash"
            }
        }
    }
}
