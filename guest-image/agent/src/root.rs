//! The root that commands see: the read-only image under a copy-on-write layer in memory.
//!
//! The agent itself lives inside that root, so that starting a process needs no `chroot`. The
//! layer is replaced only after a session has written to it; otherwise the next session keeps
//! the kernel's warm caches.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::unix::fs::chroot;

use anyhow::{Context, Result};
use rustix::fs::{Dir, Mode, OFlags, openat};
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind_recursive, unmount};
use rustix::thread::UnshareFlags;

use crate::boot::{Disks, mount_new};
use crate::protocol::{Mount, root_serial};

const ROOT: &str = "/root";
const SCRATCH: &str = "/scratch";
const UPPER: &str = "/scratch/upper";
const MOUNT_POINTS: &str = "/mount-points";

pub struct Root {
    initramfs: File,
    /// Topmost first, as overlayfs lists them.
    layers: Vec<String>,
    /// The volumes that the current root has mount points for.
    entered_for: Option<Vec<Mount>>,
}

impl Root {
    pub fn new(disks: &Disks) -> Result<Root> {
        let mut layers = Vec::new();
        while let Some(disk) = disks.get(&root_serial(layers.len())) {
            let path = format!("/layer{}", layers.len());
            fs::create_dir(&path)?;
            mount(format!("/dev/{disk}"), &path, "ext4", MountFlags::RDONLY, None)
                .context("mounting the root image")?;
            layers.insert(0, path);
        }
        layers.push(MOUNT_POINTS.to_owned());
        Ok(Root { initramfs: File::open("/")?, layers, entered_for: None })
    }

    /// Leaves the agent in a root, and an IPC namespace, that no session has changed.
    pub fn refresh(&mut self, mounts: &[Mount]) -> Result<()> {
        if self.entered_for.as_deref() != Some(mounts) || self.is_written()? {
            if self.entered_for.take().is_some() {
                self.leave()?;
            }
            self.enter(mounts)?;
            self.entered_for = Some(mounts.to_vec());
        }
        // SAFETY: only unsharing the file table can invalidate another thread's descriptors.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWIPC) }?;
        Ok(())
    }

    fn is_written(&self) -> Result<bool> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let upper = openat(&self.initramfs, &UPPER[1..], flags, Mode::empty())?;
        // Every directory lists itself and its parent.
        Ok(Dir::new(upper)?.count() > 2)
    }

    fn enter(&self, mounts: &[Mount]) -> Result<()> {
        for volume in mounts {
            fs::create_dir_all(format!("{MOUNT_POINTS}{}", volume.path))?;
        }
        mount_new("tmpfs", SCRATCH)?;
        let work = format!("{SCRATCH}/work");
        for dir in [ROOT, UPPER, &work] {
            fs::create_dir_all(dir)?;
        }
        let lower = self.layers.join(":");
        let options = CString::new(format!("lowerdir={lower},upperdir={UPPER},workdir={work}"))?;
        mount("overlay", ROOT, "overlay", MountFlags::NOATIME, options.as_c_str())
            .context("mounting the root")?;
        for shared in ["/dev", "/proc", "/sys"] {
            mount_bind_recursive(shared, format!("{ROOT}{shared}"))
                .with_context(|| format!("mounting {shared} in the root"))?;
        }
        chroot(ROOT)?;
        Ok(std::env::set_current_dir("/")?)
    }

    fn leave(&self) -> Result<()> {
        rustix::process::fchdir(&self.initramfs)?;
        chroot(".")?;
        unmount(ROOT, UnmountFlags::DETACH)?;
        Ok(unmount(SCRATCH, UnmountFlags::DETACH)?)
    }
}
