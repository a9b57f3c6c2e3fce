//! The reads of a recovery: learning which blocks they touch, and failing those of one block.

use std::collections::BTreeSet;
use std::ops::Range;

use crashfarm_core::posix::{BLOCK_BYTES, blocks_of};
use crashfarm_core::{BlockHome, FileBlock, Inode, IoKind};
use parking_lot::Mutex;

use super::recorder::{Counts, IoFaultHook, PendingRequest};

/// A volume and, on a posix volume, a file of it. Blocks are numbered within that.
type Space = (usize, Option<Inode>);

/// A hook that fails nothing, and remembers each block that is read.
#[derive(Default)]
pub struct ReadLog(Mutex<BTreeSet<(Space, u64)>>);

/// A hook that fails every read of one block.
pub struct Unreadable(pub FileBlock);

impl ReadLog {
    pub fn has(&self, block: &FileBlock) -> bool {
        self.0.lock().contains(&place_of(block))
    }

    pub fn has_file(&self, volume: usize, inode: Inode) -> bool {
        self.has_any((volume, Some(inode)), 0..u64::MAX)
    }

    pub fn has_disk_bytes(&self, volume: usize, bytes: &Range<u64>) -> bool {
        self.has_any((volume, None), blocks_of(bytes))
    }

    fn has_any(&self, space: Space, blocks: Range<u64>) -> bool {
        self.0.lock().range((space, blocks.start)..(space, blocks.end)).next().is_some()
    }
}

impl IoFaultHook for ReadLog {
    fn fails(&self, _: Counts, attempt: &PendingRequest) -> bool {
        if let Some((space, blocks)) = blocks_read(attempt) {
            self.0.lock().extend(blocks.map(|number| (space, number)));
        }
        false
    }
}

impl IoFaultHook for Unreadable {
    fn fails(&self, _: Counts, attempt: &PendingRequest) -> bool {
        let (ours, number) = place_of(&self.0);
        blocks_read(attempt)
            .is_some_and(|(space, blocks)| space == ours && blocks.contains(&number))
    }
}

fn place_of(block: &FileBlock) -> (Space, u64) {
    match block.home {
        BlockHome::File(inode) => ((block.volume, Some(inode)), block.offset / BLOCK_BYTES),
        BlockHome::Disk(sectors) => ((block.volume, None), sectors.bytes().start / BLOCK_BYTES),
    }
}

fn blocks_read(attempt: &PendingRequest) -> Option<(Space, Range<u64>)> {
    let (inode, bytes) = match (&attempt.file_bytes, attempt.sectors) {
        _ if attempt.kind != IoKind::Read => return None,
        (Some((inode, bytes)), _) => (Some(*inode), bytes.clone()),
        (None, sectors) => (None, sectors?.bytes()),
    };
    Some(((attempt.volume, inode), blocks_of(&bytes)))
}
