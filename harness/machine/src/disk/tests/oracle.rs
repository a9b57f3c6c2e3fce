//! The fault model once more, as naively as possible, on plain bytes.
//!
//! It keeps its own account of what was asked of the disks, and shares no code with the recording.

use std::ops::Range;

use crashfarm_core::{CacheMode, UnflushedPolicy};

pub const SECTOR: usize = 512;

/// One for each position of the timeline.
pub enum Happened {
    Write { volume: usize, write: Written },
    Flush { volume: usize, arrived: usize },
    Ack,
    Other,
}

pub struct Written {
    pub first: usize,
    pub bytes: Vec<u8>,
    pub is_superblock: bool,
}

pub struct Disk {
    pub base: Vec<u8>,
    pub cache: CacheMode,
    /// How many sectors reach the disk together.
    pub atomic_sectors: usize,
}

pub struct Oracle {
    pub disks: Vec<Disk>,
    pub log: Vec<Happened>,
}

impl Written {
    fn sectors(&self) -> Range<usize> {
        self.first..self.first + self.bytes.len() / SECTOR
    }

    fn apply(&self, disk: &mut [u8]) {
        disk[self.first * SECTOR..][..self.bytes.len()].copy_from_slice(&self.bytes);
    }
}

fn sector(bytes: &[u8], index: usize) -> &[u8] {
    &bytes[index * SECTOR..][..SECTOR]
}

impl Oracle {
    /// Whether a crash at `cut` can leave these disks, by `treatment` or a milder one.
    pub fn allows(&self, cut: usize, treatment: UnflushedPolicy, disks: &[Vec<u8>]) -> bool {
        let allows = |volume: usize| self.allows_volume(cut, treatment, volume, &disks[volume]);
        (0..self.disks.len()).all(allows)
    }

    fn allows_volume(
        &self,
        cut: usize,
        treatment: UnflushedPolicy,
        volume: usize,
        found: &[u8],
    ) -> bool {
        let (mut disk, pending) = self.at(cut, volume);
        if treatment == UnflushedPolicy::Keep {
            pending.iter().for_each(|write| write.apply(&mut disk));
        }
        if matches!(treatment, UnflushedPolicy::Keep | UnflushedPolicy::Drop) {
            return disk == found;
        }
        // From the newest, keep each piece that agrees with what was found wherever no newer piece
        // covers it. Keeping such a piece can only relieve the older ones.
        let mut is_settled = vec![false; disk.len() / SECTOR];
        for write in pending.iter().rev() {
            let may_tear = treatment == UnflushedPolicy::Tear && !write.is_superblock;
            let atomic_sectors = self.disks[volume].atomic_sectors;
            let sectors: Vec<usize> = write.sectors().collect();
            for piece in sectors
                .chunk_by(|one, next| !may_tear || one / atomic_sectors == next / atomic_sectors)
            {
                let agrees = |&at: &usize| {
                    is_settled[at] || sector(found, at) == sector(&write.bytes, at - write.first)
                };
                if piece.iter().all(agrees) {
                    piece.iter().for_each(|&at| is_settled[at] = true);
                }
            }
        }
        (0..is_settled.len()).all(|at| is_settled[at] || sector(found, at) == sector(&disk, at))
    }

    /// A volume with its durable writes, and the others that were answered before the cut.
    fn at(&self, cut: usize, wanted: usize) -> (Vec<u8>, Vec<&Written>) {
        let (mut disk, mut pending) = (self.disks[wanted].base.clone(), Vec::new());
        for (at, happened) in self.log[..cut].iter().enumerate() {
            let Happened::Write { volume, write } = happened else { continue };
            if *volume != wanted {
                continue;
            }
            let covers = |later: &Happened| match *later {
                Happened::Flush { volume, arrived } => volume == wanted && at < arrived,
                _ => false,
            };
            let is_durable = match self.disks[wanted].cache {
                CacheMode::Volatile => self.log[..cut].iter().any(covers),
                CacheMode::WriteThrough => true,
                CacheMode::IgnoresFlush => false,
            };
            if is_durable { write.apply(&mut disk) } else { pending.push(write) }
        }
        (disk, pending)
    }
}
