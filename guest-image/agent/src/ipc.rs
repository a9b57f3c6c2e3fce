//! Removing the shared memory, semaphores and message queues that a session has left.

use std::fs::File;
use std::os::fd::AsRawFd;

use anyhow::Result;
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::procfs;
use crate::system::mount_new;

const QUEUES: &str = "/queues";

pub struct Ipc {
    /// The folder of the POSIX message queues.
    queues: File,
}

impl Ipc {
    /// Call it before the base is covered by a root.
    pub fn new() -> Result<Ipc> {
        mount_new("mqueue", QUEUES)?;
        Ok(Ipc { queues: File::open(QUEUES)? })
    }

    /// Moves to a new namespace, which has new limits too. A process that outlives its session
    /// cannot follow there.
    pub fn replace(&self) -> Result<()> {
        // SAFETY: this flag shares no descriptors or memory.
        Ok(unsafe { unshare_unsafe(UnshareFlags::NEWIPC) }?)
    }

    /// Empties the first namespace.
    pub fn clear(&self) -> Result<()> {
        for kind in ["shm", "sem", "msg"] {
            let table = procfs::read(format!("/proc/sysvipc/{kind}"));
            for id in table.lines().filter_map(|it| it.split_whitespace().nth(1)?.parse().ok()) {
                // SAFETY: removing takes no buffer.
                unsafe {
                    match kind {
                        "shm" => libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()),
                        "sem" => libc::semctl(id, 0, libc::IPC_RMID),
                        _ => libc::msgctl(id, libc::IPC_RMID, std::ptr::null_mut()),
                    }
                };
            }
        }
        let queues = format!("/proc/self/fd/{}", self.queues.as_raw_fd());
        Ok(procfs::children(queues.as_ref()).try_for_each(std::fs::remove_file)?)
    }
}
