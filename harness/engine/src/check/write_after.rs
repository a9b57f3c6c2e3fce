//! Life after recovery: write more, kill the target, start it again, and judge all of it.
//!
//! A recovery can show the right data and still leave a trap behind, such as a stale lock, or a
//! torn record that hides whatever is appended after it.

use anyhow::Result;
use crashfarm_core::{
    CrashCase, Dump, History, Observation, Position, Reason, Seed, Symptom, TargetFailure,
    Violation, judge,
};
use crashfarm_machine::Session;
use crashfarm_scenario::target::Running;
use crashfarm_scenario::workload::{Batch, Length, Sent};

use crate::observe::{self, Started};
use crate::prepared::PreparedScenario;
use crate::record::{Purpose, WorkloadOptions, run_workload};

const OPS: u64 = 6;
const REWRITES: u64 = 40;
/// One before the checkpoint, and one after it.
const CHECKPOINT_OPS: u64 = 2;
/// A script runs to its end, since a kill could swallow a `@try` whose write went through. This
/// only stops one that has no end the second time.
const SCRIPT_OPS_SPARE: u64 = 200;

/// What came of giving a target more writes.
pub enum MoreWrites {
    Taken(History),
    Refused(TargetFailure),
    /// Its answers could not be matched to the writes, so nothing can be judged.
    Unclear,
}

/// Goes on from a state that has recovered well, with the running target and its dump. Returns the
/// session to close, and the violations.
pub fn check_more_writes(
    prepared: &PreparedScenario<'_>,
    mut session: Session,
    recovered: (Running, Option<Dump>),
    case: &CrashCase,
) -> Result<(Session, Vec<Violation>)> {
    let (promise, mut cut) = (case.promise(prepared.scenario.promise), case.history_cut());
    let known_ops = case.history.ops.partition_point(|op| op.tried < cut);
    let (mut history, mut next, mut violations) =
        (case.history.clone(), Some(recovered), Vec::new());
    for batch in Batch::after_crash(case.checks.checkpoint_after) {
        let Some((mut running, content)) = next.take().filter(|_| violations.is_empty()) else {
            break;
        };
        if !case.checks.keeps_driver {
            session.release_driver()?;
        }
        let (content, purpose) = (content.unwrap_or_default(), Purpose::WriteAfterCrash);
        let more = write_more(
            prepared,
            &session,
            &mut running,
            content,
            (&history, cut),
            (purpose, batch),
        );
        let more = more.map_err(|error| session.diagnose("writing after a recovery", error))?;
        drop(running);
        let Started { running, seen, .. } = match more {
            MoreWrites::Unclear => break,
            MoreWrites::Refused(failure) => {
                let seen = Observation { failure: Some(failure), ..Observation::default() };
                Started { seen, ..Started::default() }
            }
            MoreWrites::Taken(more) => {
                session = prepared.machines.remount(session, true)?;
                (history, cut) = (history.continued(cut, &more).into(), Position::END);
                observe::start_again(prepared, &session, &history, case.checks)?
            }
        };
        violations = judge(&history, promise, cut, &seen);
        next = running.map(|it| (it, seen.dump));
    }
    Ok((session, violations.into_iter().map(|it| it.after_more_writes(known_ops)).collect()))
}

/// Gives a few more operations to a target that holds `content`, after those that it was `sent`.
pub fn write_more(
    prepared: &PreparedScenario<'_>,
    session: &Session,
    running: &mut Running,
    content: Dump,
    sent: Sent<'_>,
    (purpose, batch): (Purpose, Batch),
) -> Result<MoreWrites> {
    let earlier_ops = sent.0.ops.len() as u64;
    let is_script = prepared.scenario.workload.length() == Length::SelfPaced;
    let options = WorkloadOptions {
        // New keys, which are hardly longer than the old ones.
        first_serial: 2 * earlier_ops + 100,
        ops_max: match batch {
            Batch::Checkpoint => CHECKPOINT_OPS,
            _ if is_script => earlier_ops + SCRIPT_OPS_SPARE,
            // With no crash, a list of commands must be able to go on from each of them.
            Batch::Writes
                if purpose == Purpose::DryRun && prepared.scenario.common().dumps_text =>
            {
                1
            }
            Batch::Writes => OPS,
            Batch::Rewrites => REWRITES,
        },
        batch: Some(batch),
        earlier: Some(sent),
        // The same writes in every state, so that a finding replays and shrinks.
        ..WorkloadOptions::new(Seed(batch as u64), purpose)
    };
    let result = run_workload(prepared, session, running, content, options).and_then(|result| {
        session.drain()?;
        let more = result.history.history()?;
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
