//! A restart with nothing lost, which tells a mistake in the scenario from a bug in the target.
//!
//! It is tried once, before a run's first finding. The workload runs with no fault, the target is
//! asked to stop, and it starts again on the same disks with the same boot id.

use anyhow::{Result, bail};
use crashfarm_core::{
    Checks, Dump, History, Kind, Position, Reason, Violation, Volumes, judge_uncrashed,
};
use crashfarm_machine::Session;
use crashfarm_scenario::Scenario;
use crashfarm_scenario::target::Running;
use crashfarm_scenario::workload::Batch;

use super::dry_run::work;
use crate::check::{MoreWrites, write_more};
use crate::observe::Started;
use crate::prepared::PreparedScenario;
use crate::record::{Purpose, STOP_TIMEOUT, WorkloadOptions};
use crate::{observe, record};

pub const NEEDS_NO_CRASH: &str =
    "if the scenario's commands are right, the target has a bug that needs no crash";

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

/// Fails with [`Reason::FailsAfterRestart`] if the scenario does.
pub fn try_clean_restart(
    prepared: &PreparedScenario<'_>,
    base: &Volumes,
    options: WorkloadOptions<'_>,
) -> Result<CleanRestart> {
    // A list of commands is started again after each, since that is where it would go on after a crash.
    let is_list = prepared.scenario.common().dumps_text;
    let options = WorkloadOptions { ops_max: if is_list { 1 } else { options.ops_max }, ..options };
    let session = prepared.machines.open_sound(base, false)?;
    let worked = record::begin(prepared, &session, &options)
        .and_then(|mut ready| Ok((work(prepared, &session, &mut ready, options)?, ready.running)));
    let (mut history, running) =
        worked.map_err(|error| session.diagnose("running without a crash", error))?;
    let Restarted { mut session, running, content, violation } =
        stop_and_start(prepared, session, running, &history)?;
    if let Some(violation) = violation {
        prepared.machines.close(session)?;
        let cure = cure(prepared.scenario, &violation);
        bail!(Reason::FailsAfterRestart(format!("{}\n{cure}", violation.text())));
    }

    let (mut second_run, mut next) = (None, running.map(|it| (it, content)));
    let rest = std::iter::repeat(Batch::Writes).take_while(|_| is_list);
    for batch in Batch::after_crash(prepared.scenario.workload.has_checkpoint_request()).chain(rest)
    {
        let Some((mut running, content)) = next.take() else { break };
        match write_more(
            prepared,
            &session,
            &mut running,
            content,
            (&history, Position::END),
            (Purpose::DryRun, batch),
        )? {
            MoreWrites::Unclear => {}
            MoreWrites::Refused(failure) => {
                second_run =
                    Some(SecondRunFailure { text: failure.output, looks_like_a_bug: false });
            }
            MoreWrites::Taken(more) => {
                history = history.continued(Position::END, &more);
                let again = stop_and_start(prepared, session, running, &history)?;
                let failure =
                    |it: Violation| SecondRunFailure { text: it.text(), looks_like_a_bug: true };
                (session, second_run) = (again.session, again.violation.map(failure));
                next = again.running.filter(|_| second_run.is_none()).zip(Some(again.content));
            }
        }
    }
    drop(next);
    prepared.machines.close(session)?;
    Ok(CleanRestart { second_run, repeated_setup: repeat_setup(prepared, base)? })
}

fn repeat_setup(prepared: &PreparedScenario<'_>, base: &Volumes) -> Result<RepeatedSetup> {
    prepared.machines.with_session("running `setup` again", base, false, |session| {
        if !prepared.set_up_again(session)? {
            return Ok(RepeatedSetup::Fails);
        }
        session.kill_all()?;
        let started =
            observe::start_again(prepared, session, &History::default(), Checks::default())?;
        Ok(if started.seen.failure.is_none() { RepeatedSetup::Works } else { RepeatedSetup::Harms })
    })
}

fn stop_and_start(
    prepared: &PreparedScenario<'_>,
    session: Session,
    running: Running,
    history: &History,
) -> Result<Restarted> {
    let is_orderly = running.stop(&session, STOP_TIMEOUT)?;
    let session = prepared.machines.remount(session, false)?;
    let Started { running, seen, .. } =
        observe::start_again(prepared, &session, history, Checks::default())?;
    let violations = judge_uncrashed(history, prepared.scenario.promise, &seen);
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

fn cure(scenario: &Scenario, violation: &Violation) -> &'static str {
    let has = |key| scenario.target.shell_texts().iter().any(|(it, _)| *it == key);
    match violation.kind {
        Kind::Phantom => "if the target stores rows of its own, leave them out of `dump`",
        _ if has("start") && !has("ready") => {
            "`dump` may have run before the server was up; add a `ready` command"
        }
        Kind::LostAck | Kind::Partial => {
            "check that `start` keeps the data, and that all of it is on the volumes"
        }
        Kind::Hang => "raise `timeouts` if it is only slow",
        Kind::Corrupt | Kind::NoStart => NEEDS_NO_CRASH,
    }
}
