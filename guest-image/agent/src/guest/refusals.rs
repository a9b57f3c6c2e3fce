//! A trace of the moments at which a filesystem refuses something for want of space.
//!
//! Writes are watched inside the filesystem, where those of io_uring, AIO and mappings end up too,
//! though no system call returns their error. The rest are watched as system calls, and only those
//! that work on files: `pkey_alloc`, `shmget` and `inotify_add_watch` also fail with ENOSPC.

use std::fs::{self, File};
use std::io::Read;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};

use super::tracefs;
use crate::arch::SPACE_CALLS;

const INSTANCE: &str = "instances/space";
const GROUP: &str = "crashfarm_space";
/// What a page fault returns when a mapped page can get no block.
const VM_FAULT_SIGBUS: u32 = 2;

/// Watched in place of the filesystem's functions on a kernel that cannot probe those.
const WRITE_CALLS: [libc::c_long; 5] =
    [libc::SYS_write, libc::SYS_pwrite64, libc::SYS_writev, libc::SYS_pwritev, libc::SYS_pwritev2];

/// A trace buffer of our own, which lasts as long as this value.
pub struct Refusals {
    pipe: Option<File>,
}

impl Refusals {
    pub fn trace(filesystems: &[&str]) -> Result<Refusals> {
        tracefs::mount()?;
        fs::create_dir_all(tracefs::path(INSTANCE))?;
        tracefs::set(&format!("{INSTANCE}/buffer_percent"), "0")?;
        let is_probed = filesystems.iter().all(|filesystem| watch_inside(filesystem).is_ok());
        let calls = SPACE_CALLS.iter().chain(if is_probed { &[][..] } else { &WRITE_CALLS });
        let calls: Vec<String> = calls.map(|call| format!("id == {call}")).collect();
        // This thread grows the ballast, and what is refused to that was not refused to the target.
        let ours = rustix::thread::gettid().as_raw_nonzero();
        let filter =
            format!("ret == -{} && common_pid != {ours} && ({})", libc::ENOSPC, calls.join(" || "));
        watch("raw_syscalls/sys_exit", &filter)?;
        Ok(Refusals { pipe: Some(tracefs::open_pipe(&format!("{INSTANCE}/trace_pipe"))?) })
    }

    /// Whether there has been a refusal since the last call, or comes one within `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        let Some(pipe) = &mut self.pipe else { return false };
        let _ = poll(&mut [PollFd::new(pipe, PollFlags::IN)], timeout.try_into().ok().as_ref());
        let mut lines = Vec::new();
        // The pipe has no end: the read stops with WouldBlock.
        let _ = pipe.take(1 << 20).read_to_end(&mut lines);
        !lines.is_empty()
    }
}

fn watch_inside(filesystem: &str) -> Result<()> {
    let infix = if filesystem == "xfs" { "_filemap" } else { "" };
    let no_space = format!("result == -{}", libc::ENOSPC);
    for (function, filter) in [
        (format!("{filesystem}_file_write_iter"), no_space),
        (format!("{filesystem}{infix}_page_mkwrite"), format!("result & {VM_FAULT_SIGBUS}")),
    ] {
        let event = format!("{GROUP}/{function}");
        if !tracefs::exists(&format!("events/{event}")) {
            tracefs::set(
                "kprobe_events",
                &format!("r512:{event} {function} result=$retval:s32\n"),
            )?;
        }
        watch(&event, &filter)?;
    }
    Ok(())
}

fn watch(event: &str, filter: &str) -> Result<()> {
    tracefs::set(&format!("{INSTANCE}/events/{event}/filter"), filter)?;
    tracefs::set(&format!("{INSTANCE}/events/{event}/enable"), "1")
}

impl Drop for Refusals {
    fn drop(&mut self) {
        // An open pipe keeps the instance, and with it the cost of tracing.
        self.pipe = None;
        let _ = fs::remove_dir(tracefs::path(INSTANCE));
    }
}
