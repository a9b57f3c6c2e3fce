//! The root that commands see: read-only layers under a copy-on-write layer in memory.
//!
//! The agent itself lives inside that root, so that starting a process needs no `chroot`. The
//! layer is replaced only after a session has written to it; otherwise the next session keeps
//! the kernel's warm caches. Below it lies the *base*, a small filesystem in memory that holds the
//! layers, and that only the agent can reach.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::chroot;

use anyhow::{Context, Result};
use rustix::fs::{Dir, Mode, OFlags, openat};
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind_recursive, mount_move, unmount};

use crate::files;
use crate::fuse::{HOST_GIVEN, HOST_MOUNT, HOST_NOTED, HOST_UNNOTED};
use crate::protocol::{HOST_FILES, Mount, Setup};
use crate::system::mount_new;

const ROOT: &str = "/root";
const SCRATCH: &str = "/scratch";
const UPPER: &str = "/scratch/upper";
const MOUNT_POINTS: &str = "/mount-points";

pub struct Root {
    base: File,
    /// All that overlayfs is told, but where its upper layer is.
    options: String,
    /// The folders of the base that the root shows too, each with its place in the root.
    shared: Vec<(String, &'static str)>,
    /// The volumes that the current root has mount points for.
    entered_for: Option<Vec<String>>,
}

impl Root {
    /// `layers` are folders of the base, lowest first. The files that the controller serves must be
    /// mounted already. `options` are for overlayfs.
    pub fn new(mut layers: Vec<String>, setup: &Setup, options: &[&str]) -> Result<Root> {
        let mut shared = Vec::from(["/dev", "/proc", "/sys"].map(|path| (path.to_owned(), path)));
        if setup.has_given_files {
            layers.insert(0, format!("{HOST_MOUNT}/{HOST_GIVEN}"));
        }
        if setup.has_host_root {
            layers.insert(0, format!("{HOST_MOUNT}/{HOST_NOTED}"));
            shared.push((format!("{HOST_MOUNT}/{HOST_UNNOTED}"), HOST_FILES));
        }
        layers.insert(0, MOUNT_POINTS.to_owned());
        layers.reverse();
        let lower = format!("lowerdir={}", layers.join(":"));
        let options = [options, &[&lower]].concat().join(",");
        Ok(Root { base: File::open("/")?, options, shared, entered_for: None })
    }

    /// Leaves the agent in a root that no session has changed. Returns whether that is a new one.
    pub fn refresh(&mut self, mounts: &[Mount]) -> Result<bool> {
        let paths = Some(mounts.iter().map(|mount| mount.path.clone()).collect());
        let is_due = self.entered_for != paths || self.is_written()?;
        if is_due {
            if self.entered_for.take().is_some() {
                self.leave()?;
            }
            self.enter(mounts)?;
            self.entered_for = paths;
        }
        Ok(is_due)
    }

    /// The paths, other than of folders, that this session has written or removed.
    pub fn changed_paths(&self) -> Vec<String> {
        let upper = format!("/proc/self/fd/{}{UPPER}", self.base.as_raw_fd());
        let files = files::walk(&upper).into_iter().filter(|(_, meta)| !meta.is_dir());
        files.map(|(path, _)| path.to_string_lossy()[upper.len()..].to_owned()).collect()
    }

    pub fn is_written(&self) -> Result<bool> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let upper = openat(&self.base, &UPPER[1..], flags, Mode::empty())?;
        // Every directory lists itself and its parent.
        Ok(Dir::new(upper)?.count() > 2)
    }

    fn enter(&self, mounts: &[Mount]) -> Result<()> {
        let volumes = mounts.iter().map(|volume| &*volume.path);
        for path in volumes.chain(self.shared.iter().map(|&(_, path)| path)) {
            fs::create_dir_all(format!("{MOUNT_POINTS}{path}"))?;
        }
        mount_new("tmpfs", SCRATCH)?;
        let work = format!("{SCRATCH}/work");
        for dir in [ROOT, UPPER, &work] {
            fs::create_dir_all(dir)?;
        }
        let options = CString::new(format!("{},upperdir={UPPER},workdir={work}", self.options))?;
        mount("overlay", ROOT, "overlay", MountFlags::NOATIME, options.as_c_str())
            .context("mounting the root")?;
        for (source, path) in &self.shared {
            mount_bind_recursive(source, format!("{ROOT}{path}"))
                .with_context(|| format!("mounting {path} in the root"))?;
        }
        // On top of the base it is the true root: no `..` leads out of it, and the kernel allows
        // new user namespaces, which it denies to a process in a mere chroot.
        std::env::set_current_dir(ROOT)?;
        mount_move(".", "/")?;
        Ok(chroot(".")?)
    }

    fn leave(&self) -> Result<()> {
        unmount("/", UnmountFlags::DETACH)?;
        rustix::process::fchdir(&self.base)?;
        chroot(".")?;
        Ok(unmount(SCRATCH, UnmountFlags::DETACH)?)
    }
}
