//! Room in a sandbox's memory for a copy of a volume, which programs use at full speed.
//!
//! It outlives the sessions. Between them the controller changes its files from outside.

use std::ffi::CString;
use std::fs;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use rustix::fs::statvfs;
use rustix::mount::{MountFlags, mount, mount_bind, mount_remount};

use super::base::Base;

const FLAGS: MountFlags = MountFlags::NODEV.union(MountFlags::NOSUID).union(MountFlags::NOATIME);
/// The size between sessions, which must never hinder the controller.
const IDLE_BYTES: u64 = 1 << 40;

/// The folder of the base that holds a volume's copy.
pub fn room_of(volume: usize) -> String {
    format!("copy{volume}")
}

/// Call it before the base is covered by a root.
pub fn make(volume: usize) -> Result<()> {
    let (path, options) = (room_of(volume), CString::new(format!("size={IDLE_BYTES}"))?);
    fs::create_dir(&path)?;
    mount("tmpfs", &path, "tmpfs", FLAGS, options.as_c_str()).context("making room for a volume")
}

/// Shows a volume's copy at `path`, with this size.
pub fn show(base: &Base, volume: usize, path: &str, size_bytes: u64) -> Result<()> {
    let room = format!("/proc/self/fd/{}/{}", base.top().as_raw_fd(), room_of(volume));
    mount_bind(room, path).with_context(|| format!("mounting the copy at {path}"))?;
    // A state can hold more than its volume did, if files that were removed come back.
    let space = statvfs(path)?;
    resize(path, size_bytes.max((space.f_blocks - space.f_bfree) * space.f_frsize).max(1))
}

/// Lifts the limit that `show` has set.
pub fn widen(path: &str) -> Result<()> {
    resize(path, IDLE_BYTES)
}

fn resize(path: &str, size_bytes: u64) -> Result<()> {
    mount_remount(path, FLAGS, format!("size={}", size_bytes.min(IDLE_BYTES)))
        .with_context(|| format!("setting the size of {path}"))
}
