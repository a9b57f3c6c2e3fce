//! The page cache's dirty data: sending some of it to the disk early, and reporting its size.

use std::fs;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::background::Task;
use crate::files::{self, Stamp};
use crate::link::Link;
use crate::protocol::{Message, Notice};

const PAGE_BYTES: u64 = 4096;
/// Writeback starts before one call in this many. The seed picks from the range.
const CALLS_PER_WRITEBACK: std::ops::RangeInclusive<u32> = 2..=8;
const FILES_PER_WRITEBACK: usize = 3;
/// The search for changed files costs about this many files for each writeback.
const SCANNED_FILES_PER_WRITEBACK: usize = 8;

/// Writeback of random ranges of the changed files. It never flushes and never waits, so it
/// promises nothing and hides no error from the program.
pub struct EarlyWriteback {
    roots: Vec<String>,
    since: Stamp,
    rng: ChaCha8Rng,
    calls_per_writeback: u32,
    changed: Vec<PathBuf>,
    writebacks_until_scan: usize,
}

impl EarlyWriteback {
    /// It picks among the files below `roots` that have changed since `since`.
    pub fn new(roots: Vec<String>, since: Stamp, seed: u64) -> EarlyWriteback {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let calls_per_writeback = rng.random_range(CALLS_PER_WRITEBACK);
        let (changed, writebacks_until_scan) = (Vec::new(), 0);
        EarlyWriteback { roots, since, rng, calls_per_writeback, changed, writebacks_until_scan }
    }

    pub fn before_call(&mut self) {
        if !self.rng.random_ratio(1, self.calls_per_writeback) {
            return;
        }
        match self.writebacks_until_scan.checked_sub(1) {
            Some(left) => self.writebacks_until_scan = left,
            None => self.scan(),
        }
        for path in self.changed.sample(&mut self.rng, FILES_PER_WRITEBACK) {
            // The file may be gone by now.
            let _ = start_writeback(path, &mut self.rng);
        }
    }

    fn scan(&mut self) {
        let mut all: Vec<_> = self.roots.iter().flat_map(|root| files::walk(root)).collect();
        self.writebacks_until_scan = all.len() / SCANNED_FILES_PER_WRITEBACK;
        all.retain(|(_, meta)| meta.is_file() && Stamp::of_change(meta) >= self.since);
        self.changed = all.into_iter().map(|(path, _)| path).collect();
    }
}

fn start_writeback(path: &Path, rng: &mut ChaCha8Rng) -> Result<()> {
    let file = files::open_quietly(path)?;
    let pages = file.metadata()?.len().div_ceil(PAGE_BYTES).max(1);
    let first = rng.random_range(0..pages);
    // A length of zero reaches to the end of the file.
    let (first, count) = match rng.random_range(0..3) {
        0 => (0, 0),
        1 => (first, 0),
        _ => (first, rng.random_range(1..=pages - first)),
    };
    let (offset, length) = ((first * PAGE_BYTES) as i64, (count * PAGE_BYTES) as i64);
    // SAFETY: the call takes only numbers, and the descriptor is open.
    unsafe { libc::sync_file_range(file.as_raw_fd(), offset, length, libc::SYNC_FILE_RANGE_WRITE) };
    Ok(())
}

/// Reports how much the page cache holds that the disks have not seen.
pub fn watch_dirty(link: Link) -> Task {
    Task::repeat(move || {
        let meminfo = fs::read_to_string("/proc/meminfo").unwrap_or_default();
        let line = meminfo.lines().find_map(|line| line.strip_prefix("Dirty:"));
        if let Some(Ok(kib)) = line.and_then(|line| line.split_whitespace().next()).map(str::parse)
        {
            link.send(&Message::Notice(Notice::Dirty { kib }));
        }
        Duration::from_millis(100)
    })
}
