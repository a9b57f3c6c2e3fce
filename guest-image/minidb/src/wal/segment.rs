//! The files that hold the log: how they are named, made ready and recycled.
//!
//! A segment has its full size and a durable name before any record goes into it, so a commit only
//! overwrites blocks and its sync has no metadata to write.

use std::path::PathBuf;
use std::sync::Arc;

use crate::error::Result;
use crate::io::{Disk, File, Flush, Open};
use crate::settings::WalSyncMethod;

pub const SEGMENT_BYTES: u64 = 128 << 10;
const SPARE_SEGMENTS: u64 = 4;

pub fn path(disk: &Disk, number: u64) -> PathBuf {
    disk.wal_dir.join(format!("{number:08}.wal"))
}

pub fn list(disk: &Disk) -> Result<Vec<u64>> {
    let names = disk.list(&disk.wal_dir)?;
    Ok(names.iter().filter_map(|name| name.strip_suffix(".wal")?.parse().ok()).collect())
}

/// The flags that the settings ask for right now.
pub fn open_mode(disk: &Disk) -> Option<Open> {
    match disk.settings.wal_sync_method {
        WalSyncMethod::OpenDatasync if disk.fsync() => Some(Open::DataSync),
        WalSyncMethod::OpenSync if disk.fsync() => Some(Open::FullSync),
        _ => None,
    }
}

/// Opens a segment for writing. It may be new, recycled, or left half made by a full disk.
pub fn prepare(disk: &Arc<Disk>, number: u64) -> Result<File> {
    let file = disk.open(path(disk, number), Open::Create)?;
    let size = file.size()?;
    if size < SEGMENT_BYTES {
        file.write_zeros(size, SEGMENT_BYTES)?;
        file.flush(Flush::Fdatasync)?;
    }
    disk.sync_dir(&disk.wal_dir)?;
    match open_mode(disk) {
        Some(how) => disk.open(path(disk, number), how),
        None => Ok(file),
    }
}

/// Renames segments before `keep` into spares after `current`, and removes the rest of them.
/// Returns whether there were any.
pub fn recycle(disk: &Disk, keep: u64, current: u64) -> Result<bool> {
    let present = list(disk)?;
    let mut spares = (current + 1..=current + SPARE_SEGMENTS).filter(|n| !present.contains(n));
    for &old in present.iter().filter(|&&number| number < keep) {
        match spares.next() {
            Some(spare) => disk.rename(&path(disk, old), &path(disk, spare))?,
            None => disk.remove_if_exists(&path(disk, old))?,
        }
    }
    Ok(present.iter().any(|&number| number < keep))
}
