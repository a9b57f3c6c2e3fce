//! Making a volume really run out of space, and noticing when it has.
//!
//! The ballast is a file with no name. No listing shows it, and after a crash the filesystem
//! frees it while it mounts, so every crash state has its space back before the target starts.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::{FallocateFlags, fallocate, statvfs};

use super::refusals::Refusals;
use crate::background::Task;
use crate::link::Link;
use crate::protocol::{Message, Mount, Notice};

const BLOCK_BYTES: u64 = 4096;
const BALLAST_STEP_BYTES: u64 = 1 << 30;

pub fn unnamed_file(root: &str) -> Result<File> {
    let file = File::options().write(true).mode(0o600).custom_flags(libc::O_TMPFILE).open(root);
    file.with_context(|| format!("making a file in {root}"))
}

fn free_bytes(root: &str) -> Result<u64> {
    let stat = statvfs(root)?;
    Ok(stat.f_bavail * stat.f_frsize)
}

pub fn ensure_free(root: &str, free: u64) -> Result<()> {
    let has = free_bytes(root)?;
    ensure!(has >= free, "{root} has only {has} bytes free, not the {free} to be left");
    Ok(())
}

/// Takes all but `free` bytes, for as long as the file is open.
pub fn ballast(root: &str, free: u64) -> Result<File> {
    let file = unnamed_file(root)?;
    // The ballast's own metadata takes space too, so approach the mark in shrinking steps.
    let mut length = 0;
    let mut step = BALLAST_STEP_BYTES;
    while step >= BLOCK_BYTES {
        let excess = free_bytes(root)?.saturating_sub(free);
        if excess >= step && fallocate(&file, FallocateFlags::empty(), length, step).is_ok() {
            length += step;
        } else {
            step /= 2;
        }
    }
    file.sync_all()?;
    Ok(file)
}

/// Reports each time that one of the filled volumes refuses something for want of space, or has
/// no block left.
pub fn watch(link: Link, filled: Vec<(usize, Mount)>) -> Result<Task> {
    let filesystems: Vec<&str> = filled.iter().map(|(_, mount)| &*mount.filesystem).collect();
    let mut refusals = Refusals::trace(&filesystems).context("tracing calls that lack space")?;
    Ok(Task::repeat(move || {
        let is_refusal = refusals.wait(Duration::from_millis(50));
        let free =
            |(volume, mount): &(usize, Mount)| Some((free_bytes(&mount.path).ok()?, *volume));
        // The trace does not say which volume refused: it is the fullest.
        if let Some((free, volume)) = filled.iter().filter_map(free).min()
            && (is_refusal || free == 0)
        {
            link.send(&Message::Notice(Notice::OutOfSpace { volume, is_refusal }));
        }
        Duration::from_millis(5)
    }))
}
