//! Committing a filesystem's journal as another program's fsync would, with none of the data that
//! the program under test has left unsynced.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::Result;

use super::space::unnamed_file;
use crate::background::Task;
use crate::link::Link;
use crate::protocol::{Message, Mount, Notice};

const BTRFS_IOC_START_SYNC: libc::c_ulong = 0x8008_9418;
const BTRFS_IOC_WAIT_SYNC: libc::c_ulong = 0x4008_9416;

pub struct Journal {
    pub volume: usize,
    /// The neighbour's file. It has no name and no blocks, so it works on a full disk.
    file: File,
    length: u64,
    is_btrfs: bool,
}

impl Journal {
    pub fn of(volume: usize, mount: &Mount) -> Result<Journal> {
        let file = unnamed_file(&mount.path)?;
        Ok(Journal { volume, file, length: 0, is_btrfs: mount.filesystem == "btrfs" })
    }

    pub fn commit(&mut self) -> io::Result<()> {
        // A changed length is metadata, which an fsync cannot leave out of the journal.
        self.length += 1;
        self.file.set_len(self.length)?;
        if !self.is_btrfs {
            return self.file.sync_all();
        }
        // On btrfs an fsync logs its own file alone. This does what its timer does every 30 s.
        let mut transaction: u64 = 0;
        for request in [BTRFS_IOC_START_SYNC, BTRFS_IOC_WAIT_SYNC] {
            // SAFETY: both requests take a pointer to a transaction's number.
            if unsafe { libc::ioctl(self.file.as_raw_fd(), request, &mut transaction) } != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    }

    /// Commits it again and again, with this pause between.
    pub fn commit_every(mut self, pause: Duration, link: Link) -> Task {
        Task::repeat(move || {
            if self.commit().is_ok() {
                let notice = Notice::JournalCommitted { volume: self.volume, after_call: None };
                link.send(&Message::Notice(notice));
            }
            pause
        })
    }
}
