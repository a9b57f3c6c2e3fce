//! The files that the next checkpoint must sync.
//!
//! There is one entry for a file, however often it is written, and the last word on it wins.
//! Requesting and cancelling take constant time.

use std::collections::HashMap;

use super::FileId;
use crate::Bug;

#[derive(PartialEq)]
enum Entry {
    Requested,
    Cancelled,
}

pub struct FsyncQueue {
    entries: HashMap<FileId, Entry>,
    bug: Bug,
}

impl FsyncQueue {
    pub fn new(bug: Bug) -> FsyncQueue {
        FsyncQueue { entries: HashMap::new(), bug }
    }

    pub fn request(&mut self, file: FileId) {
        let entry = self.entries.entry(file).or_insert(Entry::Requested);
        // A cancel that is still here was meant for an earlier file with the same number.
        if self.bug != Bug::ForgetCancelsNewFsync {
            *entry = Entry::Requested;
        }
    }

    pub fn cancel(&mut self, file: FileId) {
        self.entries.insert(file, Entry::Cancelled);
    }

    /// Empties the queue. The files are sorted, so that the order of syncs is repeatable.
    pub fn take(&mut self) -> Vec<FileId> {
        let requested = self.entries.drain().filter(|(_, entry)| *entry == Entry::Requested);
        let mut files: Vec<_> = requested.map(|(file, _)| file).collect();
        files.sort();
        files
    }
}
