//! Recovering a state on volumes of its own kind.

use std::sync::Arc;

use anyhow::{Result, ensure};
use crashfarm_core::{
    CacheMode, CrashCase, Harm, Observation, Phase, Reason, StateTimes, Symptom, TargetFailure,
    text,
};
use crashfarm_machine::disk::Unreadable;
use crashfarm_machine::{Session, Unmountable};
use crashfarm_scenario::Scenario;

use super::interface::{Recoverer, Recovery, Task};
use super::rerun::after_rerun;
use crate::observe::{self, Started, timed};
use crate::prepared::PreparedScenario;

const SHOWN_KERNEL_LINES: usize = 8;

pub struct OwnVolumes;

impl Recoverer for OwnVolumes {
    fn recover(&self, prepared: &PreparedScenario<'_>, task: &Task) -> Result<Recovery> {
        let mut times = StateTimes::default();
        let images = timed(&mut times.build, || task.case.volumes())?;
        let open = || prepared.machines.open(images, task.boot, false);
        let mut session = timed(&mut times.boot, open)?;
        task.reads.iter().for_each(|reads| session.watch_reads(reads.clone()));
        session.posix_volumes().filter(|_| task.is_watched).inspect(|it| it.keep_trail());
        let recovery = recover_in(prepared, (session, Mounting::Due), &task.case, times)?;
        let volumes = recovery.session.as_ref().and_then(Session::posix_volumes);
        Ok(Recovery { looks: volumes.map(|it| it.take_trail()).unwrap_or_default(), ..recovery })
    }
}

/// Whether the volumes of a session have yet to be mounted. They stay so when only a process is killed.
#[derive(PartialEq)]
pub enum Mounting {
    Due,
    Done,
}

/// Starts the target in a session that holds a crash state. `times` is what getting that has taken.
pub fn recover_in(
    prepared: &PreparedScenario<'_>,
    (mut session, mounting): (Session, Mounting),
    case: &CrashCase,
    mut times: StateTimes,
) -> Result<Recovery> {
    session.driver.is_enabled = !session.is_recorded;
    if let Some(rot) = case.state.rot.as_ref().filter(|rot| rot.harm == Harm::ReadError) {
        session.recorder().add_fault_hook(Arc::new(Unreadable(rot.block.clone())));
    }
    let mount = || timed(&mut times.mount, || prepared.machines.mount(&session));
    if let Some(refusal) = (mounting == Mounting::Due).then(mount).transpose()?.flatten() {
        let failure = Some(failure_to_mount(prepared.scenario, &session, &refusal)?);
        let started = Started {
            running: None,
            seen: Observation { failure, ..Observation::default() },
            times,
        };
        return Ok(Recovery { session: Some(session), started, ..Recovery::default() });
    }
    let start = || {
        let has_setup_failed = case.phase == Phase::Setup && !prepared.set_up_again(&session)?;
        let sent = (&*case.history, case.history_cut());
        let start = || observe::start(prepared, &session, sent, case.checks);
        anyhow::Ok((after_rerun(prepared, &session, case, start)?, has_setup_failed))
    };
    let (mut started, has_setup_failed) =
        start().map_err(|error| session.diagnose("checking a crash state", error))?;
    look_past_refusal(prepared, &session, case, &mut started.seen)?;
    started.times =
        StateTimes { recover: started.times.recover, dump: started.times.dump, ..times };
    Ok(Recovery { session: Some(session), started, has_setup_failed, ..Recovery::default() })
}

/// A member whose files have rotted may refuse to work, but that excuses no wrong data in the others.
fn look_past_refusal(
    prepared: &PreparedScenario<'_>,
    session: &Session,
    case: &CrashCase,
    seen: &mut Observation,
) -> Result<()> {
    let (scenario, volume) = (prepared.scenario, case.state.rot.as_ref().map(|it| it.block.volume));
    let members = 0..usize::from(scenario.target.member_count().filter(|&it| it > 1).unwrap_or(0));
    let damaged = members.into_iter().find(|&it| Some(scenario.volume_of_member(it)) == volume);
    let is_excused = || seen.failure.is_some() && case.judge(scenario.promise, seen).is_empty();
    if let Some(member) = damaged.filter(|_| is_excused()) {
        let dump = observe::without_member(
            prepared,
            session,
            (&case.history, case.history_cut()),
            member,
        )?;
        let of_others = Observation { dump, ..Observation::default() };
        if !case.judge(scenario.promise, &of_others).is_empty() {
            *seen = of_others;
        }
    }
    Ok(())
}

/// Only a disk that ignores flushes may break its filesystem. Otherwise the error is ours.
fn failure_to_mount(
    scenario: &Scenario,
    session: &Session,
    refusal: &Unmountable,
) -> Result<TargetFailure> {
    let output = text::last_lines(&session.kernel_log()?, SHOWN_KERNEL_LINES);
    let cache = scenario.volumes.values().nth(refusal.volume).map(|volume| volume.cache);
    ensure!(
        cache == Some(CacheMode::IgnoresFlush),
        Reason::Unmountable(format!("{refusal}\n{}", text::indent(&output, 2).trim_end()))
    );
    Ok(TargetFailure::new(Symptom::Unmountable, format!("{} will not mount", refusal.path), output))
}
