//! Serving a posix volume to a machine's kernel, over FUSE.
//!
//! The kernel's writeback cache stays off, so each call that changes something waits for its answer,
//! and is on the timeline before it returns. Only stores to a mapping come later, at writeback.

mod server;
mod volume;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use crashfarm_agent::caller::Snapshot;
use server::Server;
use volume::Volume;

use super::Recorder;
use super::calls::Calling;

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
pub fn serve(recorder: Arc<Recorder>, volume: usize, connection: Connection) -> io::Result<()> {
    let Connection { device, transfer_bytes_max, owner, snapshot } = connection;
    let volume =
        Volume::new(Calling { recorder, volume, caller: None, write_bytes: None }, owner, snapshot);
    let server = Server::new(volume, transfer_bytes_max);
    fuser::Session::from_fd(server, device, fuser::SessionACL::All, fuser::Config::default())?.run()
}
