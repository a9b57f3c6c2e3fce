//! Starting a target, and noting what it shows. Nothing here says whether that is right.

use std::time::{Duration, Instant};

use anyhow::Result;
use crashfarm_core::{
    Checks, Dump, History, Observation, Position, Reason, StateTimes, TargetFailure,
};
use crashfarm_machine::Session;
use crashfarm_scenario::target::{Member, Running, agreed_dump};
use crashfarm_scenario::workload::{Sent, Visit};

use crate::prepared::PreparedScenario;

/// A target that has been started on some volumes, or has failed to start.
#[derive(Default)]
pub struct Started {
    /// `None` if it did not start.
    pub running: Option<Running>,
    pub seen: Observation,
    pub times: StateTimes,
}

/// Starts the target, and goes on as [`inspect`] does.
pub fn start(
    prepared: &PreparedScenario<'_>,
    session: &Session,
    sent: Sent<'_>,
    checks: Checks,
) -> Result<Started> {
    let (mut seen, mut times) = (Observation::default(), StateTimes::default());
    let running = timed(&mut times.recover, || prepared.target.start(session));
    let mut running = noting_failure(running, &mut seen)?;
    if let Some(running) = &mut running {
        seen = timed(&mut times.dump, || inspect(prepared, session, running, sent, checks))?;
    }
    Ok(Started { running, seen, times })
}

/// Starts the target again on volumes that have lost nothing of `history`.
pub fn start_again(
    prepared: &PreparedScenario<'_>,
    session: &Session,
    history: &History,
    checks: Checks,
) -> Result<Started> {
    let started = start(prepared, session, (history, Position::END), checks);
    started.map_err(|error| session.diagnose("starting the target again", error))
}

/// Starts a target whose data a dump would take out, and leaves that data in it.
pub fn start_unread(prepared: &PreparedScenario<'_>, session: &Session) -> Result<Started> {
    let (target, mut seen) = (&prepared.target, Observation::default());
    let started = target.start(session).and_then(|running| {
        let visit = Visit { session, running: &running, member: &target.members()[0] };
        prepared.scenario.workload.wake(&visit).map(|()| running)
    });
    Ok(Started { running: noting_failure(started, &mut seen)?, seen, times: StateTimes::default() })
}

/// What the other members of a cluster hold, if they can show that without one of them.
pub fn without_member(
    prepared: &PreparedScenario<'_>,
    session: &Session,
    sent: Sent<'_>,
    absent: usize,
) -> Result<Option<Dump>> {
    session.kill_all()?;
    let (target, mut running) = (&prepared.target, Running::default());
    let others = Vec::from_iter((0..target.members().len()).filter(|&it| it != absent));
    running.servers =
        others.iter().map(|&it| target.start_member(session, it)).collect::<Result<_>>()?;
    running.absent = Some(absent);
    let ready = others
        .iter()
        .zip(&running.servers)
        .try_for_each(|(&it, server)| target.await_member(session, it, server));
    let dump = ready.and_then(|()| dump(prepared, session, &mut running, sent));
    Ok(noting_failure(dump, &mut Observation::default())?.flatten())
}

/// Dumps and checks a running target.
pub fn inspect(
    prepared: &PreparedScenario<'_>,
    session: &Session,
    running: &mut Running,
    sent: Sent<'_>,
    checks: Checks,
) -> Result<Observation> {
    let (target, mut seen) = (&prepared.target, Observation::default());
    let Some(dump) = noting_failure(dump(prepared, session, running, sent), &mut seen)? else {
        return Ok(seen);
    };
    (seen.dump, seen.errors) = (dump, running.last_dump.stderr.clone());
    running.printed = sent.0.printed_before(sent.1);
    let mut check = || {
        if checks.dump_pipes {
            target.check_dump_pipes(session, running)?;
        }
        target.check(session, running)?;
        if checks.server_stays_up { target.check_alive(session, running) } else { Ok(()) }
    };
    noting_failure(check(), &mut seen).map(|_| seen)
}

/// What a target holds: by its own dump, or else by the workload's reads. `None` if it has neither.
pub fn dump(
    prepared: &PreparedScenario<'_>,
    session: &Session,
    running: &mut Running,
    sent: Sent<'_>,
) -> Result<Option<Dump>> {
    prepared.target.settle(session, running)?;
    let workload = &prepared.scenario.workload;
    if !prepared.scenario.dumps_by_reads() {
        return prepared.target.dump(session, running);
    }
    running.last_dump.is_read_back = true;
    let read = |member: &Member| workload.read_back(&Visit { session, running, member }, sent);
    let members = running.present(prepared.target.members());
    let count = if workload.is_emptied_by_reading() { 1 } else { members.len() };
    agreed_dump(session, &members[..count], read).map(Some)
}

/// Makes a failure of the target part of what was seen. An error of ours is passed on.
fn noting_failure<T>(result: Result<T>, seen: &mut Observation) -> Result<Option<T>> {
    match result {
        Ok(value) => return Ok(Some(value)),
        Err(error) => seen.failure = Some(error.downcast()?),
    }
    Ok(None)
}

/// Whether the target passed a check. An error of ours stays one.
pub fn passes(checked: Result<()>) -> Result<bool> {
    Ok(noting_failure(checked, &mut Observation::default())?.is_some())
}

/// Blames the scenario for a failure of the target. Any other error stays as it is.
pub fn without_crash(error: anyhow::Error) -> anyhow::Error {
    match error.downcast::<TargetFailure>() {
        Ok(failure) => Reason::FailsWithoutCrash(failure.to_string()).into(),
        Err(other) => other,
    }
}

/// Does `work`, and adds its time to `total`.
pub fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let result = work();
    *total += began.elapsed();
    result
}
