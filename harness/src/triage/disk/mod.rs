//! What the disks of a block state can tell by themselves: the writes that the crash lost, their
//! files, and whether the state passes once those are restored.

mod display;
mod facts;
mod places;
mod trial;

use anyhow::Result;
use crashfarm_core::{CrashCase, Violation};
use display::DisksAtCut;

use crate::engine::PreparedScenario;
use crate::scenario::Scenario;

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
    prepared
        .into_iter()
        .try_for_each(|it| places::locate(it, disks, case.state.cut, &mut damage))?;
    let (lost, volumes) =
        (facts::lost_op(case, violation), facts::volumes(scenario, disks, &case.state));
    Ok(DisksAtCut { lost, volumes, damage }.to_string())
}
