//! Making a sandbox's namespaces, and ending the sandbox with its controller.
//!
//! The process that the controller starts stays outside the new PID namespace, as the *keeper*. It
//! kills the agent as soon as the link closes, however busy the agent is and however the controller
//! ended. The kernel then kills every process of the namespace, and drops its mounts.

use std::os::fd::BorrowedFd;
use std::{fs, io};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::Mode;
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, Signal, WaitOptions, getegid, geteuid, kill_process,
    pidfd_open, set_parent_process_death_signal, setrlimit, setsid, umask, waitpid,
};
use rustix::thread::{UnshareFlags, unshare_unsafe};

const NAMESPACES: UnshareFlags = UnshareFlags::NEWUSER
    .union(UnshareFlags::NEWNS)
    .union(UnshareFlags::NEWPID)
    .union(UnshareFlags::NEWIPC)
    .union(UnshareFlags::NEWUTS)
    .union(UnshareFlags::NEWNET);

/// With this limit the kernel writes no core dump, and starts none of the host's crash reporters.
const NO_CORE_DUMP: Option<u64> = Some(1);

/// Returns in a child, which is root and process 1 of new namespaces. Call it first of all.
pub fn enter_namespaces(link: BorrowedFd<'_>) -> Result<()> {
    shed_inheritance()?;
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    let enter = || -> io::Result<()> {
        // SAFETY: the file table stays shared.
        unsafe { unshare_unsafe(NAMESPACES) }?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("0 {uid} 1"))?;
        fs::write("/proc/self/gid_map", format!("0 {gid} 1"))
    };
    enter().context("making a user namespace")?;
    // SAFETY: this process has one thread.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()).context("starting the agent"),
        0 => Ok(set_parent_process_death_signal(Some(Signal::KILL))?),
        agent => keep(Pid::from_raw(agent).context("the agent has no id")?, link),
    }
}

/// Gives up what a process has from its parent, and a guest's init would not have.
fn shed_inheritance() -> Result<()> {
    // This leaves the controller's terminal, and its Ctrl-C.
    setsid()?;
    std::env::set_current_dir("/")?;
    umask(Mode::from_raw_mode(0o022));
    let _ = setrlimit(Resource::Core, Rlimit { current: NO_CORE_DUMP, maximum: NO_CORE_DUMP });
    // SAFETY: this process has one thread, and owns no descriptor above 2.
    unsafe {
        libc::clearenv();
        for signal in (1..=libc::SIGRTMAX()).filter(|&signal| signal != libc::SIGPIPE) {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
        libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, 0_usize);
    }
    Ok(())
}

/// Waits until the agent has ended or the link has closed, and then ends both processes.
fn keep(agent: Pid, link: BorrowedFd<'_>) -> Result<()> {
    let ended = pidfd_open(agent, PidfdFlags::empty())?;
    let mut either = [PollFd::new(&ended, PollFlags::IN), PollFd::new(&link, PollFlags::RDHUP)];
    retry_on_intr(|| poll(&mut either, None))?;
    kill_process(agent, Signal::KILL)?;
    retry_on_intr(|| waitpid(Some(agent), WaitOptions::empty()))?;
    std::process::exit(0)
}
