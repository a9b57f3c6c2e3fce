//! The rules for posix volumes, which have no disk, no journal and no kernel of their own.

use crashfarm_config::settings::{CrashBy, Filesystem, Volume};
use crashfarm_config::yaml::{Cursor, Result};

use crate::scenario::model::Scenario;
use crate::workload::WorkloadChoice;

pub fn check(scenario: &Scenario, root: &Cursor) -> Result<()> {
    if !scenario.is_posix() {
        for (name, volume) in &scenario.volumes {
            let at = root.at("volumes").at(name).at("delayed_errors");
            at.key().ensure(!volume.delayed_errors, "needs `fs: posix`")?;
        }
        let fills_disk = matches!(&scenario.workload, WorkloadChoice::Command(it) if it.disk_full);
        let at = root.at("workload").at("command").at("disk_full");
        return at.ensure(!fills_disk, "needs `fs: posix`");
    }
    let plain = Volume::default();
    for (name, volume) in &scenario.volumes {
        let at = root.at("volumes").at(name);
        let is_default = [
            ("mount_options", volume.mount_options.is_empty()),
            ("mkfs_options", volume.mkfs_options.is_empty()),
            ("cache", volume.cache == plain.cache),
        ];
        for (key, is_default) in is_default {
            at.at(key)
                .key()
                .ensure(is_default, "a posix volume has no disk; this needs a real filesystem")?;
        }
    }
    root.at("crash").at("by").ensure(
        matches!(scenario.crash.by, CrashBy::PowerCut | CrashBy::Process),
        "posix volumes have no machine to kill; `power-cut` gives every state that this could",
    )?;
    for (index, fault) in scenario.faults.iter().enumerate() {
        root.at("faults").at(index).ensure(
            !fault.needs_held_calls(),
            "posix volumes have no journal; their states include all that this could cause, so leave it out",
        )?;
    }
    Ok(())
}

/// Holds even for a stored scenario, since it says how the recording is read.
pub fn check_all_or_none(scenario: &Scenario, at: &Cursor) -> Result<()> {
    let real = scenario.volumes.iter().find(|(_, volume)| volume.fs != Filesystem::Posix);
    match real.filter(|_| scenario.is_posix()) {
        Some((name, volume)) => Err(at
            .at(name)
            .error(format_args!("all volumes are posix, or none, and `{name}` is {}", volume.fs))
            .note(format_args!("add `--set volumes.{name}.fs=posix`"))),
        None => Ok(()),
    }
}
