//! Telling posix volumes of syncs, and of stores to mappings.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use anyhow::{Context, Result};
use crashfarm_core::SyncScope;
use rustix::fs::{fstatfs, syncfs};
use rustix::io::Errno;

use crate::arch::{ATTRIBUTE_CALLS, SYNCS_32_BIT};
use crate::file_calls;
use crate::filter::{Action, Filter};
use crate::fuse::SyncRequest;
use crate::intercept::HeldCall;
use crate::procfs::Mapping;
use crate::protocol::Mount;

/// The posix volumes of the current session, if it is recorded. Any thread may use them.
#[derive(Clone, Default)]
pub struct PosixVolumes {
    volumes: Arc<RwLock<Vec<Volume>>>,
    /// Whether stores are pushed before every file call. That slows each, so it is asked for.
    orders_stores: Arc<AtomicBool>,
}

/// What a held call is to sync: a device, the number of an inode on it, and how much of that.
type Wanted = (u64, u64, SyncScope);

struct Volume {
    root: File,
    device: u64,
}

/// Adds a rule for `sync` and `syncfs` to a filter.
pub fn on_syncs(filter: Filter, action: Action) -> Filter {
    filter.on(&[libc::SYS_sync, libc::SYS_syncfs], action).on_32_bit(&SYNCS_32_BIT, action)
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
        *self.volumes.write().unwrap_or_else(PoisonError::into_inner) = volumes;
        Ok(())
    }

    /// Lets go of the volumes, so that they can be unmounted.
    pub fn close(&self) {
        self.volumes.write().unwrap_or_else(PoisonError::into_inner).clear();
        self.orders_stores.store(false, Ordering::SeqCst);
    }

    pub fn order_stores(&self) {
        self.orders_stores.store(true, Ordering::SeqCst);
    }

    /// Has a filter hold the calls that [`Self::answer`] has work for.
    pub fn holding(&self, filter: Filter) -> Filter {
        let filter = on_syncs(filter, Action::Hold)
            .on(&[libc::SYS_fsync, libc::SYS_fdatasync], Action::Hold)
            .on_flags(libc::SYS_msync, 2, libc::MS_SYNC as u32, Action::Hold);
        match self.orders_stores.load(Ordering::SeqCst) {
            true => file_calls::holding(filter.on(ATTRIBUTE_CALLS, Action::Hold), false),
            false => filter,
        }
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
        self.all().iter().for_each(|volume| _ = volume.sync_all());
    }

    /// Does the work of a held call if it is a sync, and answers it. Any other goes on.
    pub fn answer(&self, call: HeldCall) {
        if [libc::SYS_fsync, libc::SYS_fdatasync, libc::SYS_msync].contains(&call.number) {
            // Other threads' calls, and their syncs, go on meanwhile.
            let volumes = self.clone();
            return drop(std::thread::spawn(move || volumes.sync_files(call)));
        }
        if call.number == libc::SYS_sync {
            self.sync();
            return call.answer(Ok(()));
        }
        if call.number != libc::SYS_syncfs {
            if self.orders_stores.load(Ordering::SeqCst) {
                self.push_mappings();
            }
            return;
        }
        let result = file_of(&call).ok_or(Errno::BADF).and_then(|file| {
            self.all().iter().filter(|it| it.device == file.dev()).try_for_each(Volume::sync_all)
        });
        call.answer(result);
    }

    /// A call that concerns no volume, or that the kernel would refuse, is left to run.
    fn sync_files(&self, call: HeldCall) {
        let wanted = match call.number {
            libc::SYS_msync => mapped_ranges(&call),
            libc::SYS_fdatasync => opened_file(&call, SyncScope::Data),
            _ => opened_file(&call, SyncScope::Inode),
        };
        let (volumes, thread) = (self.all(), call.thread);
        // This folder has a link for each thread, besides the two that any folder has.
        let has_other_threads =
            fs::metadata(format!("/proc/{thread}/task")).is_ok_and(|it| it.nlink() > 3);
        let mut results =
            wanted.into_iter().flatten().filter_map(|(device, inode_number, scope)| {
                let volume = volumes.iter().find(|it| it.device == device)?;
                Some(volume.sync(&SyncRequest { thread, has_other_threads, inode_number, scope }))
            });
        if let Some(first) = results.next() {
            call.answer(results.fold(first, Result::and));
        }
    }

    fn all(&self) -> RwLockReadGuard<'_, Vec<Volume>> {
        self.volumes.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Volume {
    fn push_mappings(&self) {
        // The first call only queues the writes. The controller answers in order, so the second
        // returns after them.
        let _ = syncfs(&self.root);
        let _ = fstatfs(&self.root);
    }

    fn sync(&self, request: &SyncRequest) -> Result<(), Errno> {
        self.push_mappings();
        request.send(&self.root)
    }

    fn sync_all(&self) -> Result<(), Errno> {
        self.sync(&SyncRequest {
            thread: 0,
            has_other_threads: false,
            inode_number: 1,
            scope: SyncScope::Volume,
        })
    }
}

/// The file whose descriptor is a call's first argument, unless that is one with `O_PATH`.
fn file_of(call: &HeldCall) -> Option<fs::Metadata> {
    let link = format!("/proc/{}/fd/{}", call.thread, call.arguments[0] as i32);
    fs::metadata(&link).ok().filter(|_| is_opened_for(&link, libc::S_IRUSR | libc::S_IWUSR))
}

/// Whether a link in /proc is that of a file which was opened with one of these permissions.
fn is_opened_for(link: &str, permissions: u32) -> bool {
    fs::symlink_metadata(link).is_ok_and(|it| it.mode() & permissions != 0)
}

fn opened_file(call: &HeldCall, scope: SyncScope) -> Option<Vec<Wanted>> {
    let file = file_of(call).filter(|it| it.is_file() || it.is_dir())?;
    Some(vec![(file.dev(), file.ino(), scope)])
}

/// The parts of files that lie in the range of an `msync`.
fn mapped_ranges(call: &HeldCall) -> Option<Vec<Wanted>> {
    let [start, length, flags, ..] = call.arguments;
    let page = rustix::param::page_size() as u64;
    let is_valid = start % page == 0 && flags as i32 & !libc::MS_INVALIDATE == libc::MS_SYNC;
    let end = start.checked_add(length.checked_next_multiple_of(page)?).filter(|_| is_valid)?;
    let maps = fs::read(format!("/proc/{}/maps", call.thread)).ok()?;
    let maps = String::from_utf8_lossy(&maps);
    // Linux syncs no mapping of a file that was opened only for reading.
    let is_of_writer = |Mapping { addresses: Range { start, end }, .. }: &Mapping<'_>| {
        is_opened_for(&format!("/proc/{}/map_files/{start:x}-{end:x}", call.thread), libc::S_IWUSR)
    };
    let shared = maps.lines().filter_map(Mapping::parse).filter(|it| {
        it.permissions.ends_with('s') && (it.permissions.contains('w') || is_of_writer(it))
    });
    let ranges =
        shared.filter_map(|Mapping { addresses, offset, device, inode_number, .. }| {
            let (from, to) = (start.max(addresses.start), end.min(addresses.end));
            let in_file = |address| offset + (address - addresses.start);
            (from < to)
                .then(|| (device, inode_number, SyncScope::Bytes(in_file(from)..in_file(to))))
        });
    Some(ranges.collect())
}
