//! What a busy machine does behind a program's back: early writeback, and other people's fsyncs.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::background::Task;
use crate::files::{self, Stamp};
use crate::link::Link;
use crate::protocol::{Message, Notice};
use crate::space::unnamed_file;

const PAGE_BYTES: u64 = 4096;
/// Looking for changed files may take one part in this many of the guest's time.
const SCAN_SHARE: u32 = 8;

/// Starts writeback of random ranges of the files changed since `since`. It never flushes and
/// never waits, so it promises nothing and hides no error from the program.
pub fn start_early(roots: Vec<String>, since: Stamp, seed: u64) -> Task {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut changed: Vec<PathBuf> = Vec::new();
    let mut next_scan = Instant::now();
    Task::repeat(move || {
        let now = Instant::now();
        if now >= next_scan {
            let all = roots.iter().flat_map(|root| files::walk(root));
            let recent = all.filter(|(_, meta)| meta.is_file() && Stamp::of_change(meta) >= since);
            changed = recent.map(|(path, _)| path).collect();
            next_scan = now + now.elapsed() * SCAN_SHARE;
        }
        for path in changed.sample(&mut rng, 3) {
            // The file may be gone by now.
            let _ = start_writeback(path, &mut rng);
        }
        Duration::from_millis(rng.random_range(2..20))
    })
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

/// Changes and syncs a file of its own, which commits the filesystem's journal.
pub fn neighbour(link: Link, volume: usize, root: &str, every: Duration) -> Result<Task> {
    let file: File = unnamed_file(root)?;
    let mut length: u64 = 0;
    Ok(Task::repeat(move || {
        // A changed length is metadata, which an fsync cannot leave out of the journal.
        length = length % PAGE_BYTES + 1;
        let written = file.set_len(length).and_then(|()| file.write_all_at(b"n", length - 1));
        if written.and_then(|()| file.sync_all()).is_ok() {
            link.send(&Message::Notice(Notice::NeighbourSynced { volume }));
        }
        every
    }))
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
