//! The rules for each fault, and for faults together.

use super::{check_span, check_volume_exists};
use crate::scenario::error::Result;
use crate::scenario::tree::Cursor;
use crate::scenario::{CrashBy, DiskFull, Fault, IoError, IoKind, Scenario, SizeRange};

const MAX_FAULTS: usize = 32;
const MAX_RECOVERY_DEPTH: u32 = 4;

pub fn check(scenario: &Scenario, at: &Cursor) -> Result<()> {
    at.ensure(
        scenario.faults.len() <= MAX_FAULTS,
        format_args!("at most {MAX_FAULTS} are possible"),
    )?;
    for (index, fault) in scenario.faults.iter().enumerate() {
        let at = at.at(index).at(fault.name());
        let earlier = &scenario.faults[..index];
        match fault {
            Fault::DiskFull(full) => check_disk_full(scenario, full, earlier, &at)?,
            Fault::IoError(error) => check_io_error(scenario, error, &at)?,
            Fault::CrashInRecovery(crash) => {
                at.at("depth").ensure_within(crash.depth, 1, MAX_RECOVERY_DEPTH)?;
                at.ensure(
                    scenario.crash.by != CrashBy::Process,
                    "cannot be used with `crash.by: process`",
                )?;
                at.ensure(
                    !earlier.iter().any(|other| matches!(other, Fault::CrashInRecovery(_))),
                    "is given twice; use `depth` to crash more than one recovery",
                )?;
            }
            Fault::NeighbourFsync(neighbour) => {
                check_volume_exists(scenario, &neighbour.volume, &at.at("volume"))?;
                check_span(neighbour.every, &at.at("every"))?;
            }
        }
    }
    Ok(())
}

fn check_disk_full(
    scenario: &Scenario,
    full: &DiskFull,
    earlier: &[Fault],
    at: &Cursor,
) -> Result<()> {
    let name = &full.volume;
    check_volume_exists(scenario, name, &at.at("volume"))?;
    at.ensure(
        !earlier
            .iter()
            .any(|other| matches!(other, Fault::DiskFull(other) if other.volume == *name)),
        format_args!("an earlier fault already fills `{name}`"),
    )?;
    let SizeRange { min, max } = full.free;
    let size = scenario.volumes[name].size;
    at.at("free").ensure(min <= max, format_args!("`min` is {min}, more than `max`, {max}"))?;
    at.at("free").ensure(
        max < size,
        format_args!("{max} cannot be free on `{name}`, which is {size} in all"),
    )
}

fn check_io_error(scenario: &Scenario, error: &IoError, at: &Cursor) -> Result<()> {
    check_volume_exists(scenario, &error.volume, &at.at("volume"))?;
    at.at("times").ensure(error.times > 0, "must be at least 1")?;
    let Some(glob) = &error.path else {
        return Ok(());
    };
    let at = at.at("path");
    at.ensure(error.on != IoKind::Flush, "a flush is for the whole disk, so it has no path")?;
    globset::Glob::new(glob)
        .map_err(|error| at.error(format_args!("not a valid glob: {}", error.kind())))?;
    at.ensure(
        glob.starts_with(['/', '*', '{']),
        format_args!("the glob is matched against whole guest paths; try `**/{glob}`"),
    )
}
