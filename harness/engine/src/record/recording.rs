//! Making one recording.

use std::sync::Arc;

use anyhow::{Result, ensure};
use crashfarm_agent::protocol::VolumeUsage;
use crashfarm_config::settings::CrashBy;
use crashfarm_core::{
    Background, Checks, CrashCase, Dump, History, Phase, Position, Reason, Recording,
    WorkloadReport,
};
use crashfarm_machine::Session;
use crashfarm_scenario::target::Running;
use crashfarm_scenario::workload::Remarks;

use super::conditions::{crashes_creation, start_background_early};
use super::driver::run_workload;
use super::options::{Start, WorkloadOptions};
use super::play::Played;
use crate::observe::{self, passes, without_crash};
use crate::prepared::PreparedScenario;

/// A target that is ready for work.
#[derive(Default)]
pub struct Ready {
    pub running: Running,
    pub content: Dump,
    /// Whether starting and dumping it changed a file, as when it creates its database then.
    pub has_written: bool,
    /// The further checks that it passed before any work.
    pub checks: Checks,
}

/// A finished recording.
pub struct Recorded {
    /// Its last state, from which the others are made, and what the workload did.
    pub report: WorkloadReport,
    /// The part before the promise starts, if the target made its files there.
    pub creation: Option<CrashCase>,
    pub played: Played,
}

/// Starts the target on volumes that no crash has touched, after its setup if that is to be recorded.
pub fn begin(
    prepared: &PreparedScenario<'_>,
    session: &Session,
    options: &WorkloadOptions<'_>,
) -> Result<Ready> {
    let (scenario, target) = (prepared.scenario, &prepared.target);
    if options.is_recording() {
        session.recording.get_or_init(|| (options.seed, options.turn));
        let has_neighbour = scenario.faults.iter().any(|it| it.needs_held_calls());
        let is_busy = options.conditions.background != Background::Quiet || has_neighbour;
        // A server outlives its round, so its calls are held whatever the background of this one is.
        if is_busy || options.is_round(scenario) || !options.forced_syncs.is_empty() {
            session.hold_calls()?;
        }
        if !options.forced_syncs.is_empty() {
            session.force_syncs(options.forced_syncs)?;
        }
        if !options.is_round(scenario) {
            start_background_early(scenario, session, options)?;
        }
    }
    if options.start != Start::AfterSetup {
        prepared.set_up(session, &target.setup())?;
        session.kill_all()?;
    }
    if options.start == Start::SyncedSetup {
        session.sync()?;
    }
    // Which of a folder's files are worth reading is known only once the command has run.
    if scenario.is_one_command() {
        return Ok(Ready::default());
    }
    usage(prepared, session)?;
    let mut running = target.start_first(session).map_err(without_crash)?;
    let nothing = (&History::default(), Position::END);
    let content = observe::dump(prepared, session, &mut running, nothing).map_err(without_crash)?;
    let dump_pipes = passes(target.check_dump_pipes(session, &running))?;
    let has_written = usage(prepared, session)?.contains(&VolumeUsage::Changed);
    // A test has no `setup`, so its first `read` stands for one.
    if scenario.workload.name() == "test" && scenario.crash.during_setup == Some(false) {
        session.sync()?;
    }
    let server_stays_up = passes(target.check_alive(session, &running))?;
    let checks = Checks { dump_pipes, server_stays_up, ..Checks::default() };
    Ok(Ready { running, content: content.unwrap_or_default(), has_written, checks })
}

/// What has become of each volume since this was last asked. A built-in target is not asked.
pub fn usage(prepared: &PreparedScenario<'_>, session: &Session) -> Result<Vec<VolumeUsage>> {
    if prepared.scenario.target.abilities().is_built_in { Ok(Vec::new()) } else { session.usage() }
}

/// Runs the workload on a target that is ready, and returns what its session has recorded. A round
/// ends in its crash, and any other recording in a `sync`.
pub fn record(
    prepared: &PreparedScenario<'_>,
    session: &Session,
    ready: &mut Ready,
    options: WorkloadOptions<'_>,
) -> Result<Recorded> {
    let (scenario, is_round) = (prepared.scenario, options.is_round(prepared.scenario));
    if is_round {
        start_background_early(scenario, session, &options)?;
    }
    let result =
        run_workload(prepared, session, &mut ready.running, ready.content.clone(), options)?;
    if options.stops_target {
        std::mem::take(&mut ready.running).stop(session, session.timeouts.start.0)?;
    }
    let recording = match scenario.crash.by {
        CrashBy::Kill | CrashBy::Sysrq if is_round => session.recorder().take()?,
        // The page cache outlives a process. Synced, it is a state that can be replayed.
        _ if is_round => session.stop_faults().and_then(|()| session.end_recording())?,
        _ => session.end_recording().and_then(|it| session.stop_faults().map(|()| it))?,
    };
    let history = result.history.history()?;
    let has_acks = history.acks_before(recording.last_cut()) > 0;
    let may_lack_acks = is_round || scenario.is_one_command();
    ensure!(has_acks || may_lack_acks, Reason::NothingAcknowledged(session.quote_log()));

    let case = |recording: Recording, history: History, phase| {
        let state = recording.last_state();
        let case = CrashCase::new(recording, Arc::new(history), state);
        CrashCase { phase, conditions: options.conditions, ..case }
    };
    let creation = match options.start {
        Start::AfterSetup if !ready.has_written || !crashes_creation(scenario) || is_round => None,
        Start::AfterSetup => Some((Phase::FirstStart, recording.workload_start())),
        Start::SyncedSetup => Some((Phase::Setup, recording.workload_start())),
        Start::UnsyncedSetup => Some((Phase::Setup, recording.first_cut())),
    };
    let creation = creation.map(|(phase, end)| {
        let early = recording.before(end);
        let history = history.until(early.last_cut());
        case(early, history, phase)
    });
    let Remarks { notes, output } = result.history.take_remarks();
    let report = WorkloadReport {
        case: CrashCase {
            has_run_again: result.has_run_again,
            ..case(recording, history, Phase::Workload)
        },
        first_refusal: result.history.first_refusal(),
        faults: result.faults,
        unexplained: result.unexplained,
        is_round,
        output,
        notes,
    };
    Ok(Recorded { report, creation, played: result.played })
}
