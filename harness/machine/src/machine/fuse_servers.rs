//! The threads that answer one machine's FUSE requests: for its posix volumes, and the host's files.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

use crashfarm_agent::fuse::Served;
use crashfarm_image::HostView;
use parking_lot::Mutex;

use super::host_files;
use super::host_files::Owners;
use crate::disk::fuse::Connection;
use crate::disk::{Recorder, fuse};

pub struct FuseServers {
    host: Option<Arc<HostView>>,
    owners: Owners,
    /// The volumes of the current session.
    disks: Mutex<Option<Arc<Recorder>>>,
    volume_threads: Mutex<Vec<JoinHandle<()>>>,
    last_error: Mutex<Option<io::Error>>,
}

impl FuseServers {
    pub fn new(host: Option<Arc<HostView>>, owners: Owners) -> Arc<FuseServers> {
        let (disks, volume_threads, last_error) = Default::default();
        Arc::new(FuseServers { host, owners, disks, volume_threads, last_error })
    }

    /// Swaps the volumes. Those of the session before must have been unmounted.
    pub fn attach(&self, disks: Option<Arc<Recorder>>) {
        for thread in std::mem::take(&mut *self.volume_threads.lock()) {
            let _ = thread.join();
        }
        *self.last_error.lock() = None;
        *self.disks.lock() = disks;
    }

    pub fn disks(&self) -> Option<Arc<Recorder>> {
        self.disks.lock().clone()
    }

    /// Serves a filesystem that the machine has just mounted, until it is unmounted.
    pub fn start(self: &Arc<Self>, served: Served, connection: Connection) {
        let (servers, mut volume_threads) = (self.clone(), self.volume_threads.lock());
        let thread = std::thread::spawn(move || {
            if let Err(error) = servers.serve(served, connection) {
                tracing::debug!(?served, ?error, "a FUSE server has ended");
                *servers.last_error.lock() = Some(error);
            }
        });
        if let Served::Volume(_) = served {
            volume_threads.push(thread);
        }
    }

    fn serve(&self, served: Served, connection: Connection) -> io::Result<()> {
        let unexpected = || io::Error::other(format!("the machine has mounted {served:?} unasked"));
        match served {
            Served::Volume(volume) => {
                fuse::serve(self.disks().ok_or_else(unexpected)?, volume, connection)
            }
            Served::Host => host_files::serve(
                self.host.clone().ok_or_else(unexpected)?,
                self.owners,
                connection,
            ),
        }
    }

    /// Why a server has stopped, as a line to add to an error.
    pub fn diagnostics(&self) -> String {
        let error = self.last_error.lock();
        error.as_ref().map(|error| format!("\nserving FUSE: {error}")).unwrap_or_default()
    }
}
