//! What the disks of a block state can tell by themselves: the writes that the crash lost, their
//! files, and whether the state passes once those are restored.

mod display;
mod facts;
mod failed_file;
mod places;
mod trial;

use anyhow::Result;
use crashfarm_core::{CrashCase, Violation};
use crashfarm_scenario::Scenario;
use display::DisksAtCut;
pub use failed_file::{FailedFile, failed_file};
pub use trial::{fails_with_no_tear, file_whose_losses_suffice, try_disks};

use crate::PreparedScenario;

/// Describes the disks at a case's cut, and each write that they lost. With `prepared`, guests find
/// the files of those. A case of posix volumes has no disks.
pub fn describe_disks(
    prepared: Option<&PreparedScenario<'_>>,
    scenario: &Scenario,
    case: &CrashCase,
    violation: &Violation,
) -> Result<String> {
    let Some(disks) = case.recording.as_block() else {
        return Ok("Posix volumes have no disks.\n".to_owned());
    };
    let mut damage = places::damage(&scenario.mount_points(), disks, &case.state);
    if let Some(prepared) = prepared {
        let files_on = |disks| super::experiments::files_on(prepared, disks);
        places::locate((scenario, &files_on), disks, case.state.cut, &mut damage)?;
    }
    let (lost, volumes) =
        (facts::lost_op(case, violation), facts::volumes(scenario, disks, &case.state));
    Ok(DisksAtCut { lost, volumes, damage }.to_string())
}
