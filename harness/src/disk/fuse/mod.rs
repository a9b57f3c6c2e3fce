//! Serving a posix volume to a machine's kernel, over FUSE.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use crashfarm_agent::caller::Snapshot;

use super::Recorder;

/// The controller's end of one FUSE mount.
pub struct Connection {
    /// /dev/fuse, or a socket that likewise gives one request for each read.
    pub device: OwnedFd,
    /// The most that one request or answer can carry: a multiple of 4096.
    pub transfer_bytes_max: u32,
    /// The user and the group that own every file, as the mount numbers them.
    pub owner: (u32, u32),
    /// Looks at the thread that a request names. Call it only before that request is answered.
    pub snapshot: Box<dyn FnMut(u32) -> Option<Snapshot> + Send>,
}

/// Answers requests until the volume is unmounted, or its machine is gone.
pub fn serve(_: Arc<Recorder>, _volume: usize, _: Connection) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
