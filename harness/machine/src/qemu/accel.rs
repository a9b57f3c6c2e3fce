//! The choice between KVM and software emulation.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use crashfarm_config::cancel::Cancel;
use crashfarm_image::arch::QEMU;
use crashfarm_image::{Cache, Key};

use super::arguments::BootSpec;
use super::guest::QemuGuest;
use crate::machine::MachineKind;

const DEVICE: &str = "/dev/kvm";
/// KVM that works boots in well under a second.
const TRIAL_BOOT_TIMEOUT: Duration = Duration::from_secs(5);
/// A trial boot that fails can take its whole timeout, so its answer is reused for this long.
const FAILURE_AGE_MAX: Duration = Duration::from_secs(3600);

/// Returns why KVM cannot run this machine, or `None` if it can. That takes a boot, since /dev/kvm
/// can open and still never run a guest. With `ignore_cache`, a recent failure is not reused.
pub fn why_not_kvm(
    cache: &Cache,
    boot: &BootSpec,
    ignore_cache: bool,
    cancel: &Cancel,
) -> Result<Option<String>> {
    if let Some(reason) = why_closed(Path::new(DEVICE)) {
        return Ok(Some(reason));
    }
    let host = rustix::system::uname();
    let key = Key::new().with(host.nodename().to_bytes()).with(host.release().to_bytes());
    let key = key.with(boot.kernel.as_os_str().as_encoded_bytes());
    let key = key.with_file(&crashfarm_image::find_program(QEMU)?)?;
    let note = cache.entry("kvm", &key, |_| Ok(()))?.join("failure");
    trial_boot(&note, if ignore_cache { Duration::ZERO } else { FAILURE_AGE_MAX }, || {
        let kvm = BootSpec { accel: MachineKind::Kvm, ..boot.clone() };
        let failure = QemuGuest::boot(kvm, TRIAL_BOOT_TIMEOUT, cancel).err();
        cancel.check()?;
        Ok(failure.map(|error| format!("a trial boot failed: {error:#}")))
    })
}

/// Boots, unless `note` holds a failure younger than `age_max`. A success is never remembered:
/// it is cheap to repeat, and KVM may have stopped working since.
fn trial_boot(
    note: &Path,
    age_max: Duration,
    boot: impl FnOnce() -> Result<Option<String>>,
) -> Result<Option<String>> {
    let age = fs::metadata(note).ok().and_then(|file| file.modified().ok()?.elapsed().ok());
    if age.is_some_and(|age| age < age_max) {
        return Ok(Some(fs::read_to_string(note)?));
    }
    let failure = boot()?;
    // If the note cannot be written, the next run just tries another boot.
    let _ = match &failure {
        Some(reason) => fs::write(note, reason),
        None => fs::remove_file(note),
    };
    Ok(failure)
}

/// Returns why this user cannot open the device, and what to do about it.
fn why_closed(device: &Path) -> Option<String> {
    let error = File::options().read(true).write(true).open(device).err()?;
    let group = fs::metadata(device).map_or(0, |device| device.gid());
    let groups = fs::read_to_string("/etc/group").unwrap_or_default();
    Some(advice(device, &error, group_name(&groups, group)))
}

fn advice(device: &Path, error: &std::io::Error, group: Option<&str>) -> String {
    let device = device.display();
    match (error.kind(), group) {
        (ErrorKind::NotFound, _) => format!(
            "there is no {device}; turn on virtualisation in the firmware, or in a virtual \
             machine or container, pass it through"
        ),
        (ErrorKind::PermissionDenied, Some(group)) if group != "root" => format!(
            "{device} belongs to the group {group}, and this login is not in it; run \
             `sudo usermod -aG {group} $USER`, and log in again"
        ),
        _ => format!("{device} does not open: {error}"),
    }
}

fn group_name(etc_group: &str, id: u32) -> Option<&str> {
    let line = etc_group.lines().find(|line| line.split(':').nth(2) == Some(&id.to_string()))?;
    line.split(':').next()
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn a_failure_keeps_its_reason_and_is_tried_again_later() {
        let dir = tempfile::tempdir().unwrap();
        let note = dir.path().join("failure");
        let answer = |failure: Option<&str>| {
            trial_boot(&note, FAILURE_AGE_MAX, || Ok(failure.map(str::to_owned))).unwrap()
        };
        assert_eq!(answer(None), None);
        assert_eq!(answer(Some("busy")).unwrap(), "busy", "a success is not taken on trust");
        assert_eq!(answer(None).unwrap(), "busy");
        let long_ago = SystemTime::now() - 2 * FAILURE_AGE_MAX;
        File::open(&note).unwrap().set_modified(long_ago).unwrap();
        assert_eq!(answer(None), None);
        assert!(!note.exists());
    }

    #[test]
    fn a_closed_device_names_the_group_to_join() {
        let group = group_name("root:x:0:\nkvm:x:104:ann\n", 104);
        let said = advice(Path::new(DEVICE), &ErrorKind::PermissionDenied.into(), group);
        assert!(said.contains("sudo usermod -aG kvm $USER"), "{said}");
        assert!(why_closed(Path::new("/no/kvm")).unwrap().starts_with("there is no /no/kvm"));
    }
}
