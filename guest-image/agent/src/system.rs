//! What programs expect of any Linux system, and a new machine lacks.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Context, Result};
use rustix::mount::MountFlags;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::network;

const OPEN_FILES_MAX: u64 = 65_536;

/// Gives the machine its name, its loopback, its limits and the links in /dev.
pub fn set_up() -> Result<()> {
    symlink("/proc/self/fd", "/dev/fd")?;
    for (fd, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{fd}"), format!("/dev/{name}"))?;
    }
    let allow_open_files =
        |limit| setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit });
    // A sandbox cannot go above the host's limit.
    allow_open_files(Some(OPEN_FILES_MAX))
        .or_else(|_| allow_open_files(getrlimit(Resource::Nofile).maximum))?;
    rustix::system::sethostname(b"localhost")?;
    // A connection that lingers in TIME_WAIT keeps a server with no SO_REUSEADDR from starting on the
    // next crash state. A container may forbid this setting, and most servers do not need it.
    let _ = fs::write("/proc/sys/net/ipv4/tcp_max_tw_buckets", "0");
    network::bring_up("lo").context("setting up the loopback")
}

/// Mounts a filesystem that needs no device, making its mount point first.
pub fn mount_new(filesystem: &str, path: &str) -> Result<()> {
    fs::create_dir_all(path)?;
    rustix::mount::mount(filesystem, path, filesystem, MountFlags::empty(), None)
        .with_context(|| format!("mounting {filesystem} on {path}"))
}
