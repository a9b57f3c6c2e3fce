//! The first process of a crashfarm guest: it brings the machine up, then serves the
//! controller's requests over a virtio serial port.
//!
//! A guest hosts one *session* at a time: a fresh root, the volumes mounted, and the processes
//! that use them. Closing a session leaves nothing that the next one could see, or it fails, and
//! the controller replaces the guest.

mod background;
mod boot;
mod busy_machine;
pub mod caller;
mod files;
mod identity;
mod intercept;
mod journal;
mod kernel_log;
mod link;
mod network;
pub mod probe;
mod process;
pub mod protocol;
mod refusals;
mod root;
mod serve;
mod space;
mod terminal;
mod trace;
mod tracefs;
mod volume;
mod writeback;

use std::process::ExitCode;

/// Runs as process 1. Returning makes the kernel panic, which ends QEMU.
pub fn main() -> ExitCode {
    if !rustix::process::getpid().is_init() {
        eprintln!("the crashfarm agent runs only as the first process of a guest");
        return ExitCode::FAILURE;
    }
    let Err(error) = boot::bring_up().and_then(serve::serve);
    eprintln!("agent: {error:#}");
    ExitCode::FAILURE
}
