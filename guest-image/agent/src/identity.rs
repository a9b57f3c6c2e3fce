//! What tells one boot from another, for a machine that serves many sessions: its boot id and /dev.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::fs::{CWD, FileType, Mode, chmod, mknodat};
use rustix::mount::mount_bind;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const OUR_BOOT_ID: &str = "/boot-id";

pub struct Identity {
    /// The file that programs see in place of the kernel's boot id.
    boot_id: File,
    /// What /dev held at boot. A link comes with its target.
    devices: BTreeMap<PathBuf, (Metadata, Option<PathBuf>)>,
    /// When /dev was last seen to be as at boot.
    clean_at: Option<(i64, i64)>,
}

impl Identity {
    pub fn new() -> Result<Identity> {
        let boot_id = File::create(OUR_BOOT_ID)?;
        mount_bind(OUR_BOOT_ID, BOOT_ID).context("covering the boot id")?;
        let mut devices = BTreeMap::new();
        for entry in fs::read_dir("/dev")? {
            let path = entry?.path();
            devices.insert(path.clone(), (path.symlink_metadata()?, fs::read_link(path).ok()));
        }
        let identity = Identity { boot_id, devices, clean_at: None };
        identity.renew_boot_id().map(|()| identity)
    }

    pub fn renew_boot_id(&self) -> Result<()> {
        Ok(self.boot_id.write_all_at(&fs::read("/proc/sys/kernel/random/uuid")?, 0)?)
    }

    /// Takes out of /dev what sessions have put there, and puts back what they have taken.
    pub fn clean_devices(&mut self) -> Result<()> {
        let changed_at = || fs::metadata("/dev").map(|dev| (dev.mtime(), dev.mtime_nsec()));
        if self.clean_at != Some(changed_at()?) {
            self.restore_devices()?;
            // A time in the past, so that even a change within this tick of the clock shows.
            File::open("/dev")?.set_modified(std::time::UNIX_EPOCH)?;
            self.clean_at = Some(changed_at()?);
        }
        fs::read_dir("/dev/shm")?.try_for_each(|entry| remove(entry?.path()))
    }

    fn restore_devices(&self) -> Result<()> {
        for entry in fs::read_dir("/dev")? {
            let (path, kind) = (entry?.path(), |it: &Metadata| (it.file_type(), it.rdev()));
            let at_boot = self.devices.get(&path).map(|(metadata, _)| kind(metadata));
            if at_boot != Some(kind(&path.symlink_metadata()?)) {
                remove(path)?;
            }
        }
        for (path, (metadata, target)) in &self.devices {
            let mode = Mode::from_raw_mode(metadata.mode());
            match target {
                _ if path.symlink_metadata().is_ok() => {}
                Some(target) => symlink(target, path)?,
                None if metadata.is_dir() => fs::create_dir(path)?,
                None => {
                    let kind = FileType::from_raw_mode(metadata.mode());
                    mknodat(CWD, path, kind, mode, metadata.rdev())?;
                    chmod(path, mode)?;
                }
            }
        }
        Ok(())
    }
}

fn remove(path: PathBuf) -> Result<()> {
    let removed = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
    removed.with_context(|| format!("removing {}", path.display()))
}
