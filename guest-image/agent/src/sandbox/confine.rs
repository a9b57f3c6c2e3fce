//! Keeping a sandbox's programs from the agent's powers, and from what namespaces leave shared.
//!
//! A sandbox has one uid. Each program gets a user namespace of its own, in which that uid is the
//! user it runs as. Even as root there, it has no power over the mounts, the network or the agent.

use std::ffi::CStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::c_long;
use rustix::fs::{Mode, OFlags};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::account::Account;
use crate::arch::OWNER_CALLS;
use crate::filter::{Action, Filter};

/// The kernel's keys belong to a uid, in whichever namespace.
const KEY_CALLS: [c_long; 3] = [libc::SYS_add_key, libc::SYS_request_key, libc::SYS_keyctl];

pub fn run_as(command: &mut Command, user: Option<&Account>) {
    let (uid, gid) = user.map_or((0, 0), |user| (user.uid, user.gid));
    let (uid_map, gid_map) = (format!("{uid} 0 1"), format!("{gid} 0 1"));
    let become_user = move || {
        // SAFETY: the file table stays as it is.
        unsafe { unshare_unsafe(UnshareFlags::NEWUSER) }?;
        write(c"/proc/self/uid_map", &uid_map)?;
        write(c"/proc/self/gid_map", &gid_map)
    };
    // SAFETY: the closure makes system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(become_user) };
}

fn write(path: &CStr, text: &str) -> io::Result<()> {
    let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, text.as_bytes())?;
    Ok(())
}

pub fn filter() -> Filter {
    // A network namespace does not keep these sockets from a virtual machine's host.
    let vsock = libc::AF_VSOCK as u32;
    Filter::default()
        .on(OWNER_CALLS, Action::Succeed)
        .on(&KEY_CALLS, Action::Fail(libc::ENOSYS))
        .on_value(libc::SYS_socket, 0, vsock, Action::Fail(libc::EAFNOSUPPORT))
}
