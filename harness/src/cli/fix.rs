//! Trying a fix on a finding: `--set` applied to a scenario whose host paths cannot be trusted.

use std::path::Path;

use anyhow::{Result, ensure};
use crashfarm_config::settings::{Guest, Volume};
use crashfarm_image::{Cache, RootForm, RootImage, RootSpec};
use crashfarm_scenario as scenario;
use crashfarm_scenario::Scenario;

/// A stored scenario as `--set` changes it.
pub struct Fix {
    pub scenario: Scenario,
    /// The programs and files that `--set` names, to be stacked on the finding's root.
    pub layer: Option<RootImage>,
}

impl Fix {
    pub fn new(
        stored: &Scenario,
        sets: &[String],
        cache: &Cache,
        crashfarm: &Path,
        form: RootForm,
    ) -> Result<Fix> {
        // A rebuilt binary has the same path as the stored one, so comparing paths would not find
        // it. With the stored paths taken out first, every path that is left is the user's own.
        let mut blank = stored.clone();
        let Guest { user, memory, cpu, .. } = blank.guest;
        // The word `host` is no path, and the finding carries the files that it stood for.
        let rootfs = stored.guest.rootfs.clone().filter(|_| stored.guest.has_host_root());
        blank.guest = Guest { user, memory, cpu, rootfs, ..Guest::default() };
        let stored_folder = blank.target.host_folder().and_then(|(_, folder)| folder.take());
        let mut amended = scenario::amend(&blank, sets)?;
        check_fits(stored, &amended)?;

        let mut spec = RootSpec {
            programs: amended.guest.programs.clone(),
            files: amended.guest.files.clone().into_iter().collect(),
            bare: true,
            ..RootSpec::default()
        };
        match amended.target.host_folder() {
            Some((_, folder @ None)) => *folder = stored_folder,
            Some(_) => amended.target.install(&mut spec, crashfarm)?,
            None => {}
        }
        let has_files =
            !spec.programs.is_empty() || !spec.files.is_empty() || !spec.installed.is_empty();
        Ok(Fix {
            layer: has_files
                .then(|| crashfarm_image::build_root(cache, &spec, form))
                .transpose()?,
            // The history is that of the stored workload, and the dump must match it.
            scenario: Scenario { workload: stored.workload.clone(), ..amended },
        })
    }
}

/// Refuses the changes under which the recorded disks would mean something else.
fn check_fits(stored: &Scenario, amended: &Scenario) -> Result<()> {
    let disks = |scenario: &Scenario| -> Vec<(String, Volume)> {
        let disk = |(name, volume)| (name, Volume { mount_options: String::new(), ..volume });
        scenario.volumes.clone().into_iter().map(disk).collect()
    };
    let is_same_root = amended.guest.rootfs.is_none()
        || stored.guest.has_host_root() && amended.guest.has_host_root();
    let (old, new) = (&stored.target, &amended.target);
    let fixed = [
        (disks(stored) == disks(amended), "a volume, other than its mount_options"),
        (old.name() == new.name(), "the kind of target"),
        (old.abilities().wal_volume == new.abilities().wal_volume, "wal_volume"),
        (is_same_root, "guest.rootfs (guest.files can replace files in it)"),
    ];
    for (is_same, what) in fixed {
        ensure!(is_same, "a replay cannot change {what}; that takes a new `crashfarm run`");
    }
    Ok(())
}
