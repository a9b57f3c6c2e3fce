//! Making the recordings of a run with power cuts.

use std::sync::Arc;

use anyhow::{Result, ensure};
use crashfarm_agent::protocol::Request;
use crashfarm_core::{Conditions, CrashCase, History, Phase, Reason, Recording};

use super::conditions::{RecordingPlan, Start, crashes_creation, start_background_early};
use super::driver::{WorkloadResult, run_workload};
use super::dry_run::Uncrashed;
use super::options::{Purpose, WorkloadOptions};
use super::run::Run;
use super::value_sizes::why_too_large;

/// A finished recording.
pub struct Recorded {
    /// Its last state, from which the others are made.
    pub case: CrashCase,
    /// The part before the promise starts, if the target made its files there.
    pub creation: Option<CrashCase>,
    pub result: WorkloadResult,
    /// `None` if a fault may have harmed the target, or it was shut down, so that it could not be checked.
    pub uncrashed: Option<Uncrashed>,
}

/// Makes a recording, with small values if the target fails with the large ones.
pub fn record(
    run: &Run<'_>,
    plan: RecordingPlan,
    mut options: WorkloadOptions,
) -> Result<Recorded> {
    options.conditions = Conditions {
        background: plan.background,
        value_bytes_max: if plan.has_large_values { run.value_bytes_max()? } else { None },
        is_setup_unsynced: plan.start == Start::UnsyncedSetup,
    };
    let recorded = run.with_retries(|| record_once(run, plan.start, options));
    let (Err(_), Some(bytes)) = (&recorded, options.conditions.value_bytes_max) else {
        return recorded;
    };
    let why = recorded.map(|_| String::new()).or_else(why_too_large)?;
    options.conditions.value_bytes_max = None;
    let recorded = run.with_retries(|| record_once(run, plan.start, options))?;
    run.results().add_note(format!(
        "a recording was made again with small values: with up to {bytes} bytes and no crash, \
         {why}; `value_size` sets their size by hand"
    ));
    Ok(recorded)
}

pub fn record_once(run: &Run<'_>, start: Start, options: WorkloadOptions) -> Result<Recorded> {
    let (prepared, scenario) = (run.prepared, run.prepared.scenario);
    let is_harmed = options.purpose == Purpose::Recording && scenario.has_harmful_fault();
    let images = match start {
        Start::AfterSetup => run.base.clone(),
        Start::SyncedSetup | Start::UnsyncedSetup => prepared.volumes_before_setup()?,
    };
    prepared.with_session("recording the workload", &images, true, |session| {
        session.recording.get_or_init(|| (options.seed, options.turn));
        run.variation.hold_calls(scenario, session, options.conditions.background)?;
        start_background_early(scenario, session, &options)?;
        if start != Start::AfterSetup {
            prepared.set_up(session)?;
            session.call("ending `setup`", Request::KillAll)?;
        }
        if start == Start::SyncedSetup {
            session.call("syncing", Request::Sync)?;
        }
        let mut fresh = prepared.start_fresh(session)?;
        let result =
            run_workload(prepared, session, &mut fresh.running, fresh.content.clone(), options)?;
        if options.stops_target {
            std::mem::take(&mut fresh.running).stop(session, session.timeouts.start.0)?;
        }
        let (recording, history) = (session.end_recording()?, result.history()?);
        session.call("ending the faults", Request::StopFaults)?;
        let uncrashed = (!is_harmed && !options.stops_target)
            .then(|| prepared.check_uncrashed(session, &mut fresh, &history));
        let uncrashed = uncrashed.transpose()?;
        let has_acks = history.acks_before(recording.last_cut()) > 0;
        ensure!(has_acks, Reason::NothingAcknowledged(session.quote_log()));

        let case = |recording: Recording, history: History, phase| {
            let state = recording.keeping_all(recording.last_cut());
            let case = CrashCase::new(recording, Arc::new(history), state);
            CrashCase { phase, conditions: options.conditions, ..case }
        };
        let creates = match start {
            Start::AfterSetup if !fresh.has_written || !crashes_creation(scenario) => None,
            Start::AfterSetup => Some(Phase::FirstStart),
            Start::SyncedSetup | Start::UnsyncedSetup => Some(Phase::Setup),
        };
        let creation = creates.map(|phase| {
            let early = recording.before(match start {
                Start::UnsyncedSetup => recording.first_cut(),
                Start::AfterSetup | Start::SyncedSetup => recording.workload_start(),
            });
            let history = history.until(early.last_cut());
            case(early, history, phase)
        });
        Ok(Recorded {
            case: case(recording, history, Phase::Workload),
            creation,
            result,
            uncrashed,
        })
    })
}
