//! Making a volume really run out of space, and noticing when it has.
//!
//! The ballast is a file with no name. No listing shows it, and after a crash the filesystem
//! frees it while it mounts, so every crash state has its space back before the target starts.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FallocateFlags, fallocate, statvfs};

use crate::background::Task;
use crate::link::Link;
use crate::protocol::{Message, Notice};
use crate::tracefs;

const INSTANCE: &str = "instances/space";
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

/// Takes all but `free` bytes, for as long as the file is open.
pub fn ballast(root: &str, free: u64) -> Result<File> {
    let file = unnamed_file(root)?;
    let before = free_bytes(root)?;
    ensure!(before >= free, "{root} has only {before} bytes free, not the {free} to be left");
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

/// Reports each time that a system call fails with ENOSPC, or a volume has no block left.
pub fn watch(link: Link, roots: Vec<String>) -> Result<Task> {
    let mut refusals = Refusals::trace().context("tracing system calls that fail with ENOSPC")?;
    Ok(Task::repeat(move || {
        let refused = refusals.wait(Duration::from_millis(50));
        let free = roots.iter().map(|root| free_bytes(root).unwrap_or(u64::MAX));
        // The trace does not say which volume refused: it is the fullest.
        if let Some((free, volume)) = free.zip(0..).min()
            && (refused || free == 0)
        {
            link.send(&Message::Notice(Notice::OutOfSpace { volume }));
        }
        Duration::from_millis(5)
    }))
}

/// A trace buffer of our own that collects system calls which return ENOSPC.
struct Refusals {
    pipe: Option<File>,
}

impl Refusals {
    fn trace() -> Result<Refusals> {
        tracefs::mount()?;
        fs::create_dir_all(tracefs::path(INSTANCE))?;
        let event = format!("{INSTANCE}/events/raw_syscalls/sys_exit");
        tracefs::set(&format!("{INSTANCE}/buffer_percent"), "0")?;
        tracefs::set(&format!("{event}/filter"), &format!("ret == -{}", libc::ENOSPC))?;
        tracefs::set(&format!("{event}/enable"), "1")?;
        Ok(Refusals { pipe: Some(tracefs::open_pipe(&format!("{INSTANCE}/trace_pipe"))?) })
    }

    fn wait(&mut self, patience: Duration) -> bool {
        let Some(pipe) = &mut self.pipe else { return false };
        let _ = poll(&mut [PollFd::new(pipe, PollFlags::IN)], patience.try_into().ok().as_ref());
        let mut lines = Vec::new();
        // The pipe has no end: the read stops with WouldBlock.
        let _ = pipe.take(1 << 20).read_to_end(&mut lines);
        !lines.is_empty()
    }
}

impl Drop for Refusals {
    fn drop(&mut self) {
        // An open pipe keeps the instance, and with it the cost of tracing.
        self.pipe = None;
        let _ = fs::remove_dir(tracefs::path(INSTANCE));
    }
}
