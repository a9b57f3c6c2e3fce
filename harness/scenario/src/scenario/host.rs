//! Checks that the host has the programs and files that a scenario names.
//!
//! This is the only part of validation that looks at the host. It reads, and runs nothing.

use std::path::Path;

use crashfarm_config::secrets;
use crashfarm_config::settings::{Filesystem, check_path};
use crashfarm_config::yaml::{Cursor, Error, Result};
use crashfarm_image::{find_program, is_executable};

use super::model::Scenario;

/// Checks every host thing that a file or a `--set` names, and fills in what it finds.
/// What only a stored scenario names is never touched.
pub fn check(scenario: &mut Scenario, root: &Cursor) -> Result<()> {
    for (index, name) in scenario.secrets.iter().enumerate() {
        let admit = || secrets::admit(name).map_err(Error::new);
        root.at("secrets").at(index).look_up(admit)?;
    }
    scenario.admit_credentials();
    let guest = root.at("guest");
    for (index, program) in scenario.guest.programs.iter().enumerate() {
        guest.at("programs").at(index).look_up(|| check_program(program))?;
    }
    for (inside, host) in &scenario.guest.files {
        guest.at("files").at(inside.display()).look_up(|| check_path(host))?;
    }
    if let Some(rootfs) = scenario.guest.rootfs.as_ref().filter(|_| !scenario.guest.has_host_root())
    {
        guest.at("rootfs").look_up(|| check_path(rootfs))?;
    }
    for (name, volume) in &scenario.volumes {
        if matches!(volume.fs, Filesystem::Xfs | Filesystem::Btrfs) {
            let mkfs = format!("mkfs.{}", volume.fs);
            root.at("volumes").at(name).at("fs").look_up(|| check_program(&mkfs))?;
        }
    }
    scenario.workload.check_host(&root.at("workload").at(scenario.workload.name()))?;
    let target = root.at("target").at(scenario.target.name());
    scenario.target.check_host(&target)
}

fn check_program(program: &str) -> Result<()> {
    if !program.contains('/') {
        let found = find_program(program);
        return found.map(drop).map_err(|error| Error::new(format_args!("{error:#}")));
    }
    check_path(Path::new(program))?;
    if !is_executable(Path::new(program)) {
        return Err(Error::new(format_args!("{program} is not an executable file")));
    }
    Ok(())
}
