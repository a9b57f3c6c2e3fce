//! Ranges of sectors on a disk.

use std::ops::Range;

/// The unit of every disk request. A volume's `sector_size` is a multiple of it.
pub const SECTOR_BYTES: u64 = 512;

/// A run of 512-byte sectors, from `first` up to but not including `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sectors {
    pub first: u64,
    pub end: u64,
}

impl Sectors {
    /// Converts a range of bytes. Returns `None` unless both ends are sector boundaries.
    pub fn from_bytes(offset: u64, length: u64) -> Option<Sectors> {
        let end = offset.checked_add(length)?;
        (offset.is_multiple_of(SECTOR_BYTES) && length.is_multiple_of(SECTOR_BYTES))
            .then_some(Sectors { first: offset / SECTOR_BYTES, end: end / SECTOR_BYTES })
    }

    pub fn count(self) -> u64 {
        self.end - self.first
    }

    pub fn bytes(self) -> Range<u64> {
        self.first * SECTOR_BYTES..self.end * SECTOR_BYTES
    }

    pub fn byte_count(self) -> u64 {
        self.count() * SECTOR_BYTES
    }

    pub fn overlap(self, other: Sectors) -> Option<Sectors> {
        let both = Sectors { first: self.first.max(other.first), end: self.end.min(other.end) };
        (both.first < both.end).then_some(both)
    }

    pub fn touches_bytes(self, bytes: &Range<u64>) -> bool {
        self.bytes().start < bytes.end && bytes.start < self.bytes().end
    }

    /// Returns the same sectors as sorted runs that neither overlap nor touch.
    pub fn merged(mut runs: Vec<Sectors>) -> Vec<Sectors> {
        runs.sort();
        runs.dedup_by(|next, run| {
            let joins = next.first <= run.end;
            if joins {
                run.end = run.end.max(next.end);
            }
            joins
        });
        runs
    }
}
