//! Life after recovery: write more, kill the target, start it again, and judge all of it.
//!
//! A recovery can show the right data and still leave a trap behind, such as a stale lock, or a
//! torn record that hides whatever is appended after it.

use anyhow::Result;
use crashfarm_core::{
    Checks, CrashCase, Dump, History, Observation, Position, Promise, Reason, Seed, Symptom,
    TargetFailure, judge,
};

use super::check::CheckResult;
use super::driver::run_workload;
use super::options::{Purpose, WorkloadOptions};
use super::prepared::PreparedScenario;
use crate::machine::Session;
use crate::target::Running;
use crate::workload::Length;

const OPS: u64 = 6;
/// One before the checkpoint, and one after it.
const CHECKPOINT_OPS: u64 = 2;
/// A script runs to its end, since a kill could swallow a `@try` whose write went through. This
/// only stops one that has no end the second time.
const SCRIPT_OPS_SPARE: u64 = 200;

/// One bout of work after a recovery. The target is restarted and judged after each.
#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    Writes,
    /// An old key is deleted, and a checkpoint follows, which may take up the files of one that the
    /// crash cut short. It comes second, since it would also mend a log that has a torn record.
    Checkpoint,
}

impl Turn {
    pub fn all(has_checkpoint: bool) -> impl Iterator<Item = Turn> {
        std::iter::once(Turn::Writes).chain(has_checkpoint.then_some(Turn::Checkpoint))
    }
}

/// What came of giving a target more writes.
pub enum MoreWrites {
    Taken(History),
    Refused(TargetFailure),
    /// Its answers could not be matched to the writes, so nothing can be judged.
    Unclear,
}

impl PreparedScenario<'_> {
    /// Goes on from a state that has recovered well. Returns the session to close.
    pub(super) fn check_more_writes(
        &self,
        mut session: Session,
        running: Running,
        case: &CrashCase,
        found: &mut CheckResult,
    ) -> Result<Session> {
        let (promise, mut cut) = (case.promise(self.scenario.promise), case.history_cut());
        let known_ops = case.history.ops.partition_point(|op| op.tried < cut);
        let (mut history, mut next) =
            (case.history.clone(), Some((running, found.seen.dump.clone())));
        for turn in Turn::all(case.checks.checkpoint_after) {
            let Some((mut running, content)) = next.take() else { break };
            let (content, purpose) = (content.unwrap_or_default(), Purpose::WriteAfterCrash);
            let more = self.write_more(&session, &mut running, content, &history, (purpose, turn));
            let more = more.map_err(|error| session.diagnose("writing after a recovery", error))?;
            drop(running);
            let violations = match more {
                MoreWrites::Unclear => break,
                MoreWrites::Refused(failure) => {
                    let seen = Observation { failure: Some(failure), ..Observation::default() };
                    judge(&history, promise, cut, &seen)
                }
                MoreWrites::Taken(more) => {
                    session = self.remount(session, true)?;
                    (history, cut) = (history.continued(cut, &more).into(), Position::END);
                    let (running, CheckResult { violations, seen, .. }) =
                        self.start_and_judge(&session, &history, promise, case.checks)?;
                    next = running.filter(|_| violations.is_empty()).map(|it| (it, seen.dump));
                    violations
                }
            };
            found.violations =
                violations.into_iter().map(|it| it.after_more_writes(known_ops)).collect();
        }
        found.keep_logs(&session).map(|()| session)
    }

    /// Gives a few more operations to a target that holds `content`, after those of `history`.
    pub(super) fn write_more(
        &self,
        session: &Session,
        running: &mut Running,
        content: Dump,
        history: &History,
        (purpose, turn): (Purpose, Turn),
    ) -> Result<MoreWrites> {
        let earlier_ops = history.ops.len() as u64;
        let is_script = self.scenario.workload.length() == Length::SelfPaced;
        let options = WorkloadOptions {
            // New keys, which are hardly longer than the old ones.
            first_serial: 2 * earlier_ops + 100,
            ops_max: match turn {
                Turn::Checkpoint => CHECKPOINT_OPS,
                Turn::Writes if is_script => earlier_ops + SCRIPT_OPS_SPARE,
                Turn::Writes => OPS,
            },
            starts_with_checkpoint: turn == Turn::Checkpoint,
            // The same writes in every state, so that a finding replays and shrinks.
            ..WorkloadOptions::new(Seed(turn as u64), purpose)
        };
        let result = run_workload(self, session, running, content, options).and_then(|result| {
            session.drain()?;
            let more = result.history()?;
            let has_acks = more.acks_before(Position::END) > 0;
            anyhow::ensure!(has_acks, Reason::NothingAcknowledged(session.quote_log()));
            Ok(more)
        });
        let evidence = match result.map_err(|error| error.downcast::<Reason>()) {
            Ok(more) => return Ok(MoreWrites::Taken(more)),
            Err(Ok(Reason::WrongAnswers(_))) if !is_script => return Ok(MoreWrites::Unclear),
            Err(Ok(Reason::WrongAnswers(text))) => text + &session.quote_log(),
            Err(Ok(Reason::WorkloadFailed(text))) => text,
            Err(Ok(reason @ Reason::NothingAcknowledged(_))) => reason.to_string(),
            Err(Ok(other)) => return Err(other.into()),
            Err(Err(error)) => return Err(error),
        };
        Ok(MoreWrites::Refused(TargetFailure::new(Symptom::Error, "the writes fail", evidence)))
    }

    /// Starts the target on disks that have lost nothing of `history`, and judges it.
    pub(super) fn start_and_judge(
        &self,
        session: &Session,
        history: &History,
        promise: Promise,
        checks: Checks,
    ) -> Result<(Option<Running>, CheckResult)> {
        let mut found = CheckResult::default();
        let running = self.start_and_inspect(session, (history, Position::END), checks, &mut found);
        let running =
            running.map_err(|error| session.diagnose("starting the target again", error))?;
        found.violations = judge(history, promise, Position::END, &found.seen);
        Ok((running, found))
    }
}
