//! Pseudo-terminals for the machine's processes.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;
use rustix::process::{ioctl_tiocsctty, setsid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::protocol::Window;

/// Our end, and the process's.
pub fn open() -> Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    let peer = ioctl_tiocgptpeer(&master, flags)?;
    Ok((master, peer))
}

/// Gives the command a session of its own on a new terminal, so that Ctrl-C and job control
/// work. Returns our end.
pub fn attach(command: &mut Command, window: Window) -> Result<OwnedFd> {
    let (master, peer) = open()?;
    resize(&master, window)?;
    command.stdin(peer.try_clone()?).stdout(peer.try_clone()?).stderr(peer.try_clone()?);
    let take_control = move || Ok(setsid().and_then(|_| ioctl_tiocsctty(&peer))?);
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(take_control) };
    Ok(master)
}

pub fn resize(master: impl AsFd, window: Window) -> Result<()> {
    let size = Winsize { ws_row: window.rows, ws_col: window.columns, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(tcsetwinsize(master, size)?)
}
