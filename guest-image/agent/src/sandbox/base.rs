//! The base of a sandbox: a filesystem in memory that takes the place of the host's mounts.
//!
//! All that it keeps of the host is read-only, since a sandbox that root starts has root's uid:
//! the root's layers, a few devices, /sys, and what /proc shows of the whole system.

use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags, openat};
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind, mount_change, unmount,
};

use crate::system::{self, mount_new};

/// A link in the base that leads to the sandbox's /proc. The keeper's root is the base too.
pub const PROCESSES: &str = "processes";

/// Where the base is put together. Every host has this folder, and nothing that we need is in it.
const WORKSHOP: &str = "/sys";
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// The FUSE device lies outside /dev, so that no program sees it.
const FUSE: &str = "fuse";

/// Settings of the sandbox's own namespaces, by their paths in /proc/sys.
const SETTINGS: [(&str, &str); 2] = [
    // With no mount namespace of its own, no program can mount anything, such as the host's cgroups.
    ("user/max_mnt_namespaces", "0"),
    // A program's root has no power over the network, but may want port 80.
    ("net/ipv4/ip_unprivileged_port_start", "0"),
];

pub struct Base {
    top: File,
    /// Where the layers are, lowest first.
    pub layers: Vec<String>,
}

impl Base {
    /// Builds the base, and leaves the host's mounts for good. `folders` become its layers.
    pub fn enter(folders: &[OsString]) -> Result<Base> {
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
            .context("making mounts in a user namespace")?;
        mount_new("tmpfs", WORKSHOP)?;
        std::env::set_current_dir(WORKSHOP)?;
        let mut layers = Vec::new();
        for (index, folder) in folders.iter().enumerate() {
            let name = format!("layer{index}");
            fs::create_dir(&name)?;
            bind_read_only(folder, &name)?;
            layers.push(format!("/{name}"));
        }
        add_devices()?;
        add_kernel_files()?;
        rustix::process::pivot_root(".", ".").context("leaving the host's root")?;
        unmount(".", UnmountFlags::DETACH)?;
        std::env::set_current_dir("/")?;
        system::set_up()?;
        Ok(Base { top: File::open("/")?, layers })
    }

    pub fn top(&self) -> &File {
        &self.top
    }

    /// Opens a new FUSE connection.
    pub fn open_fuse(&self) -> Result<File> {
        let device = openat(&self.top, FUSE, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
        Ok(device.context("opening /dev/fuse")?.into())
    }
}

fn add_devices() -> Result<()> {
    fs::create_dir("dev")?;
    mount("tmpfs", "dev", "tmpfs", MountFlags::NOSUID, c"mode=755")?;
    let visible = DEVICES.map(|name| (name, format!("dev/{name}")));
    for (name, place) in visible.into_iter().chain([("fuse", FUSE.to_owned())]) {
        File::create(&place)?;
        bind_read_only(format!("/dev/{name}"), &place)?;
    }
    mount_new("tmpfs", "dev/shm")?;
    fs::create_dir("dev/pts")?;
    mount("devpts", "dev/pts", "devpts", MountFlags::NOSUID, c"newinstance,ptmxmode=666")
        .context("mounting /dev/pts")?;
    Ok(symlink("pts/ptmx", "dev/ptmx")?)
}

fn add_kernel_files() -> Result<()> {
    let inert = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    for (filesystem, path, flags) in
        [("proc", "proc", inert), ("sysfs", "sys", inert | MountFlags::RDONLY)]
    {
        fs::create_dir(path)?;
        mount(filesystem, path, filesystem, flags, None)
            .with_context(|| format!("mounting a new /{path}"))?;
    }
    for (name, value) in SETTINGS {
        fs::write(format!("proc/sys/{name}"), value).with_context(|| format!("setting {name}"))?;
    }
    for entry in fs::read_dir("proc")? {
        let entry = entry?;
        let is_of_a_process = entry.file_name() == "1" || entry.file_type()?.is_symlink();
        if !is_of_a_process {
            bind_read_only(entry.path(), entry.path())?;
        }
    }
    Ok(symlink("proc", PROCESSES)?)
}

fn bind_read_only(source: impl AsRef<Path>, place: impl AsRef<Path>) -> Result<()> {
    let (source, place) = (source.as_ref(), place.as_ref());
    let bind = || -> io::Result<()> {
        mount_bind(source, place)?;
        let place = CString::new(place.as_os_str().as_bytes())?;
        // Unlike a remount, this keeps the flags that the host has locked.
        let change = libc::mount_attr {
            attr_set: libc::MOUNT_ATTR_RDONLY,
            attr_clr: 0,
            propagation: 0,
            userns_fd: 0,
        };
        let (call, size) = (libc::SYS_mount_setattr, size_of_val(&change));
        // SAFETY: the path and the struct outlive the call, and the size is the struct's.
        match unsafe { libc::syscall(call, libc::AT_FDCWD, place.as_ptr(), 0, &change, size) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    bind().with_context(|| format!("mounting {} read-only", source.display()))
}
