//! Making the syncs that a program lacks, to learn whether a violation still shows with them.
//!
//! A call is held before it runs, so its sync is made at the next held call. No ack can come
//! between the two, since the calls that send one are held too.

use std::fs::{self, File};

use crashfarm_core::posix::ForcedSync;

use super::journal::Journal;
use crate::intercept::HeldCall;

/// A call of another thread may not have ended yet. Its sync is made this many times at most.
const REPEATS_MAX: u32 = 4;

pub struct ForcedSyncs {
    wanted: Vec<ForcedSync>,
    /// Where each volume is mounted.
    roots: Vec<String>,
    journals: Vec<Journal>,
    due: Vec<DueSync>,
}

struct DueSync {
    thread: u32,
    call_number: String,
    repeats: u32,
    of: Synced,
}

enum Synced {
    File(File),
    /// The names of this volume.
    Journal(usize),
}

impl DueSync {
    /// Whether its thread is gone, or waits in another call than the one that is to be synced.
    fn is_in_another_call(&self) -> bool {
        let status = fs::read_to_string(format!("/proc/{}/syscall", self.thread));
        let now = status.as_deref().map(|status| status.split_whitespace().next());
        !matches!(now, Ok(Some(now)) if now == "running" || now == self.call_number)
    }
}

impl ForcedSyncs {
    pub fn new(wanted: Vec<ForcedSync>, roots: Vec<String>, journals: Vec<Journal>) -> ForcedSyncs {
        ForcedSyncs { wanted, roots, journals, due: Vec::new() }
    }

    pub fn before(&mut self, call: &HeldCall) {
        self.due.retain_mut(|due| {
            // A needless repeat could come after a rename, and so save the name too.
            let has_ended = due.thread == call.thread || due.is_in_another_call();
            // After a failure the violation still shows, and the control run then shows it too.
            let _ = match &due.of {
                Synced::File(file) => file.sync_data(),
                Synced::Journal(volume) => self.journals[*volume].commit(),
            };
            due.repeats += 1;
            !has_ended && due.repeats < REPEATS_MAX
        });
        let syncs = match crate::arch::name_change(call.number) {
            Some(change) => {
                let volumes = self.wanted.iter().filter_map(|it| it.volume_to_commit(change));
                volumes.map(Synced::Journal).collect()
            }
            None => Vec::from_iter(self.wanted_file(call).map(Synced::File)),
        };
        self.due.extend(syncs.into_iter().map(|of| DueSync {
            thread: call.thread,
            call_number: call.number.to_string(),
            repeats: 0,
            of,
        }));
    }

    /// The file that a call's first argument stands for, if it is one to sync.
    fn wanted_file(&self, call: &HeldCall) -> Option<File> {
        let link = format!("/proc/{}/fd/{}", call.thread, call.arguments[0]);
        let path = fs::read_link(&link).ok().filter(|path| path.is_file())?;
        let is_wanted = self.roots.iter().enumerate().any(|(volume, root)| {
            let within = path.strip_prefix(root).map(|within| within.to_string_lossy());
            within.is_ok_and(|within| self.wanted.iter().any(|it| it.covers(volume, &within)))
        });
        is_wanted.then(|| File::open(link).ok())?
    }
}
