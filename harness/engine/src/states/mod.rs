//! The sources of a run's crash states. Each makes its own recordings.

mod allowance;
mod bit_rot;
mod command;
mod interface;
mod long_recording;
mod power_cuts;
mod queue;
mod recordings;
mod restarts;
mod rounds;
mod schedules;
mod second_crashes;

pub use allowance::{Allowance, Spent, USUAL_BUDGET};
use anyhow::Result;
use crashfarm_config::settings::CrashBy;
pub use interface::{Draw, Next, Outcome, Outlook, StateSource};
pub use queue::{CaseQueue, Role};
pub use schedules::{SCHEDULES_PER_WORKER, Trial, play};

use crate::run::Run;

/// The source that a run's scenario asks for.
pub fn source(run: &Run<'_>) -> Result<Box<dyn StateSource>> {
    let scenario = run.scenario;
    let source: Box<dyn StateSource> = match (scenario.member_faults(), scenario.crash.by) {
        _ if scenario.is_one_command() => Box::new(command::CommandStates::new(run)?),
        _ if scenario.bit_rot().next().is_some() => Box::new(bit_rot::RotStates::new(run)?),
        (Some(faults), _) => Box::new(schedules::Schedules::new(run, faults)?),
        (None, CrashBy::PowerCut) => Box::new(power_cuts::PowerCuts::record(run)?),
        (None, CrashBy::Kill | CrashBy::Sysrq | CrashBy::Process) => {
            Box::new(rounds::Rounds::new(run)?)
        }
    };
    Ok(second_crashes::added_to(run, source))
}
