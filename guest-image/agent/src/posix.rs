//! Telling posix volumes what FUSE does not: of `sync`, of `syncfs`, and of stores to mappings.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use anyhow::{Context, Result};
use rustix::fs::{XattrFlags, fsetxattr, fstatfs, syncfs};
use rustix::io::Errno;

use crate::arch::{I386_SYNC, I386_SYNCFS};
use crate::filter::{Action, Filter};
use crate::intercept::HeldCall;
use crate::protocol::{Mount, SYNC_ATTRIBUTE};

/// The posix volumes of the current session, if it is recorded. Any thread may use them.
#[derive(Clone, Default)]
pub struct PosixVolumes(Arc<RwLock<Vec<Volume>>>);

struct Volume {
    root: File,
    device: u64,
}

/// Adds a rule for `sync` and `syncfs` to a filter.
pub fn on_syncs(filter: Filter, action: Action) -> Filter {
    filter
        .on(&[libc::SYS_sync, libc::SYS_syncfs], action)
        .on_i386(&[I386_SYNC, I386_SYNCFS], action)
}

impl PosixVolumes {
    /// Takes in volumes that have just been mounted, once the controller serves each.
    pub fn open(&self, mounts: &[Mount], is_recorded: bool) -> Result<()> {
        let mut volumes = Vec::new();
        for Mount { path, .. } in mounts.iter().filter(|mount| mount.is_posix()) {
            let device = fs::metadata(path).with_context(|| format!("looking at {path}"))?.dev();
            if is_recorded {
                volumes.push(Volume { root: File::open(path)?, device });
            }
        }
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = volumes;
        Ok(())
    }

    /// Lets go of the volumes, so that they can be unmounted.
    pub fn close(&self) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).clear();
    }

    pub fn are_recorded(&self) -> bool {
        !self.all().is_empty()
    }

    /// Returns once the controller has every store that was made to a shared mapping. Whatever a
    /// process says may be an acknowledgement, which must follow those stores on the timeline.
    pub fn push_mappings(&self) {
        self.all().iter().for_each(Volume::push_mappings);
    }

    pub fn sync(&self) {
        // As with sync(2), nobody hears of an error.
        self.all().iter().for_each(|volume| _ = volume.sync());
    }

    /// Does the work of a call that [`on_syncs`] has held, and answers it.
    pub fn answer(&self, call: HeldCall) {
        if ![libc::SYS_syncfs, I386_SYNCFS].contains(&call.number) {
            self.sync();
            return call.answer(Ok(()));
        }
        let file = format!("/proc/{}/fd/{}", call.thread, call.first_argument as i32);
        let result = fs::metadata(file).or(Err(Errno::BADF)).and_then(|file| {
            self.all().iter().filter(|it| it.device == file.dev()).try_for_each(Volume::sync)
        });
        call.answer(result);
    }

    fn all(&self) -> RwLockReadGuard<'_, Vec<Volume>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Volume {
    fn push_mappings(&self) {
        // The first call only queues the writes. The controller answers in order, so the second
        // returns after them.
        let _ = syncfs(&self.root);
        let _ = fstatfs(&self.root);
    }

    fn sync(&self) -> Result<(), Errno> {
        self.push_mappings();
        fsetxattr(&self.root, SYNC_ATTRIBUTE, b"1", XattrFlags::empty())
    }
}
