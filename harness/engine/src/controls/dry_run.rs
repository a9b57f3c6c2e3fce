//! Checks without any crash or fault. A failure here blames the scenario.

use anyhow::{Result, bail, ensure};
use crashfarm_agent::protocol::VolumeUsage;
use crashfarm_config::settings::{CrashBy, Volume};
use crashfarm_core::{
    Checks, Contents, History, Position, Promise, Reason, RunEvent, judge_uncrashed,
};
use crashfarm_machine::Session;
use crashfarm_scenario::Scenario;
use std::sync::atomic::Ordering;

use super::mismatch;
use crate::observe::{self, passes, without_crash};
use crate::prepared::PreparedScenario;
use crate::record::{self, Purpose, Ready, Recorded, Start, WorkloadOptions, run_workload};
use crate::run::Run;
use crate::volumes::volumes_before_setup;

/// What a workload with no crash has shown of a scenario that works.
#[derive(Clone, Debug)]
pub struct Uncrashed {
    pub ops: u64,
    /// The further checks that it passes, and that its crash states must pass too.
    pub checks: Checks,
    /// What the workload did to each volume. Empty for a built-in target.
    pub usage: Vec<VolumeUsage>,
}

/// Runs the workload with no fault, and checks the result.
pub fn dry_run(run: &Run<'_>, options: WorkloadOptions<'_>) -> Result<Uncrashed> {
    let prepared = run.prepared;
    run.log.with_retries(|| {
        prepared.machines.with_session("running without a crash", &run.base, false, |session| {
            let mut ready = record::begin(prepared, session, &options)?;
            let history = work(prepared, session, &mut ready, options)?;
            check_uncrashed(prepared, session, &mut ready, &history)
        })
    })
}

/// Runs a list of commands twice with no fault, to learn what each leaves. That is all there is to go by
/// when one fails, or follows a recovery.
pub fn rehearse(run: &Run<'_>) -> Result<()> {
    let (prepared, scenario) = (run.prepared, run.scenario);
    let is_needed = scenario.has_harmful_fault() || scenario.writes_after_crash();
    let Some(Contents::Text(transcript)) = scenario.workload.contents().filter(|_| is_needed)
    else {
        return Ok(());
    };
    let options = WorkloadOptions::of_dry_run(scenario, run.seed);
    let once = || {
        prepared.machines.with_session("running without a crash", &run.base, false, |session| {
            work(prepared, session, &mut record::begin(prepared, session, &options)?, options)
        })
    };
    let runs = [run.log.with_retries(once)?, run.log.with_retries(once)?];
    let rehearsed = transcript.rehearsed_by(runs.each_ref());
    if rehearsed.rehearsed.is_empty() {
        run.log.note("two runs of the commands differ too much to tell what they should leave after a recovery");
    } else if rehearsed.rehearsed.iter().any(|it| it.contains('*')) {
        run.log.note("in what commands leave after a recovery or under a fault, numbers and ids were not compared");
    }
    prepared.rehearsed.get_or_init(|| Contents::Text(rehearsed.into()));
    Ok(())
}

/// Records the workload on a new machine's volumes, and goes on to `then` while the target still runs.
/// If it turns out that stores to mappings have to be put in order, it records again with that.
pub fn record_then<T>(
    run: &Run<'_>,
    options: WorkloadOptions<'_>,
    before: impl Fn(&Session) -> Result<()>,
    then: impl Fn(&Session, &mut Ready, Recorded) -> Result<T>,
) -> Result<T> {
    let (prepared, forced_syncs) = (run.prepared, run.variation.forced_syncs);
    let options = WorkloadOptions { forced_syncs, ..options };
    let try_once = || {
        let images = match options.start {
            Start::AfterSetup => run.base.clone(),
            Start::SyncedSetup | Start::UnsyncedSetup => volumes_before_setup(prepared)?,
        };
        prepared.machines.with_session("recording the workload", &images, true, |session| {
            let orders_stores = prepared.mixes_stores_and_calls.load(Ordering::SeqCst);
            if orders_stores {
                session.order_stores()?;
            }
            before(session)?;
            let mut ready = record::begin(prepared, session, &options)?;
            let recorded = record::record(prepared, session, &mut ready, options)?;
            if !orders_stores && recorded.report.case.recording.has_stores_after_call() {
                prepared.mixes_stores_and_calls.store(true, Ordering::SeqCst);
                return Ok(None);
            }
            then(session, &mut ready, recorded).map(Some)
        })
    };
    loop {
        if let Some(done) = run.log.with_retries(try_once)? {
            return Ok(done);
        }
    }
}

/// Records the workload, and checks the target at the end, unless a fault may have harmed it or it
/// has been shut down.
pub fn record_checked(
    run: &Run<'_>,
    options: WorkloadOptions<'_>,
) -> Result<(Recorded, Option<Uncrashed>)> {
    let is_harmed = options.purpose == Purpose::Recording && run.scenario.has_harmful_fault();
    record_then(
        run,
        options,
        |_| Ok(()),
        |session, ready, recorded| {
            let check =
                || check_uncrashed(run.prepared, session, ready, &recorded.report.case.history);
            let uncrashed = (!is_harmed && !options.stops_target).then(check).transpose()?;
            Ok((recorded, uncrashed))
        },
    )
}

/// Runs the workload, and returns its complete history.
pub fn work(
    prepared: &PreparedScenario<'_>,
    session: &Session,
    ready: &mut Ready,
    options: WorkloadOptions<'_>,
) -> Result<History> {
    let result =
        run_workload(prepared, session, &mut ready.running, ready.content.clone(), options)?;
    session.drain()?;
    result.history.history()
}

/// Checks that a target which has not crashed shows everything that it acknowledged.
pub fn check_uncrashed(
    prepared: &PreparedScenario<'_>,
    session: &Session,
    ready: &mut Ready,
    history: &History,
) -> Result<Uncrashed> {
    let (scenario, target, running, end) =
        (prepared.scenario, &prepared.target, &mut ready.running, Position::END);
    ensure!(history.acks_before(end) > 0, Reason::NothingAcknowledged(session.quote_log()));
    let usage = record::usage(prepared, session)?;
    ensure!(usage.is_empty() || usage.contains(&VolumeUsage::Changed), Reason::NoFileChanged);

    let promise =
        if scenario.promise == Promise::Prefix { Promise::Durable } else { scenario.promise };
    let seen = observe::inspect(prepared, session, running, (history, end), Checks::default())?;
    if let Some(violation) = judge_uncrashed(history, promise, &seen).first() {
        let text = mismatch::describe(violation, history, &seen, &running.last_dump);
        bail!(Reason::FailsWithoutCrash(text));
    }
    let checks = Checks {
        server_stays_up: ready.checks.server_stays_up
            && passes(target.check_alive(session, running))?,
        dump_pipes: ready.checks.dump_pipes && passes(target.check_dump_pipes(session, running))?,
        ..Checks::default()
    };
    // Where work or a crash follows a `check`, what that wrote would look like invented data.
    let goes_on = scenario.crash.by != CrashBy::PowerCut
        || scenario.faults.iter().any(|fault| fault.checks_midway());
    let can_compare = promise != Promise::Consistent && !scenario.workload.is_emptied_by_reading();
    if scenario.target.abilities().has_users_check && goes_on && can_compare {
        let after =
            observe::dump(prepared, session, running, (history, end)).map_err(without_crash)?;
        let change = "`check` changes what `dump` shows";
        ensure!(after == seen.dump, Reason::FailsWithoutCrash(change.to_owned()));
    }
    Ok(Uncrashed { ops: history.ops.len() as u64, checks, usage })
}

/// Tells what the runs with no crash have shown. Returns the checks that all of them pass.
pub fn learn_checks(run: &Run<'_>, uncrashed: &[Uncrashed]) -> Checks {
    let checks = Checks {
        server_stays_up: uncrashed.iter().all(|it| it.checks.server_stays_up),
        dump_pipes: uncrashed.iter().all(|it| it.checks.dump_pipes),
        ..Checks::default()
    };
    for (passes, what) in [
        (checks.server_stays_up, "the server is gone after `dump` and `check`"),
        (checks.dump_pipes, "a command in a pipe of `dump` fails"),
    ] {
        if !passes {
            run.log.note(format!("{what} even with no crash, so that is not counted after one"));
        }
    }
    let Scenario { target, workload, volumes, .. } = run.scenario;
    let is_read = target.has_dump() || workload.reads_back();
    if !checks.server_stays_up && !is_read && !target.abilities().has_users_check {
        run.log.tell(RunEvent::Doubted(Reason::NothingToJudge));
    }
    let usage =
        |volume: usize| uncrashed.iter().filter_map(|it| it.usage.get(volume).copied()).max();
    let volumes = volumes.iter().enumerate();
    check_volumes(
        run,
        volumes.filter_map(|(index, (name, it))| Some((name, it, usage(index)?))).collect(),
    );
    checks
}

/// Tells of the volumes that the workload left alone. One that holds nothing at all, though
/// the scenario gave it settings or a name much like another's, was meant to be used.
fn check_volumes(run: &Run<'_>, volumes: Vec<(&String, &Volume, VolumeUsage)>) {
    let (used, idle): (Vec<_>, Vec<_>) =
        volumes.into_iter().partition(|it| it.2 == VolumeUsage::Changed);
    let paths: Vec<String> = used.iter().map(|(name, ..)| format!("/{name}")).collect();
    for (name, volume, usage) in idle {
        let has_settings_of = |other: &Volume| {
            Volume { size: other.size, disk_size: other.disk_size, ..volume.clone() } == *other
        };
        let is_special = !has_settings_of(&Volume::default())
            && !used.iter().any(|(_, other, _)| has_settings_of(other));
        let is_misspelt = used.iter().any(|(other, ..)| other.eq_ignore_ascii_case(name));
        if usage == VolumeUsage::Empty && (is_special || is_misspelt) {
            run.log
                .tell(RunEvent::Doubted(Reason::VolumeUnused(name.clone(), paths.join(" and "))));
        } else {
            run.log.note(format!("the workload changed no file on the volume `{name}`"));
        }
    }
}
