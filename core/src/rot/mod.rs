//! Bit rot: one block of one file is damaged, on volumes that are otherwise synced and whole.
//!
//! The right data passes, and so does an error. Wrong or missing data with no error does not, except
//! that the last write may be missing: no store can tell its damage from a crash in the middle of it.

mod plan;

use std::io;
use std::sync::Arc;

use anyhow::{Result, ensure};
pub use plan::{RotPlan, RotTargets};

use crate::Kind;
use crate::block::{Extent, Layer};
use crate::cause::{Cause, CauseKind, Diagnosis, Needs};
use crate::harm::{BlockHome, FileBlock, Harm, Rot};
use crate::model::{Recording, Volumes};
use crate::payloads::{Payloads, Source};
use crate::posix::{BLOCK_BYTES, Body};

impl FileBlock {
    /// Its bytes. There are none if these volumes do not have it.
    fn read(&self, volumes: &Volumes) -> io::Result<Vec<u8>> {
        let bytes = match (volumes, self.home) {
            (Volumes::Disks(images), BlockHome::Disk(sectors)) => images
                .get(self.volume)
                .filter(|image| image.all().overlap(sectors) == Some(sectors))
                .filter(|_| sectors.byte_count() == BLOCK_BYTES)
                .map(|image| image.read(sectors)),
            (Volumes::Trees(trees), BlockHome::File(inode)) => trees
                .get(self.volume)
                .filter(|tree| inode < tree.next_inode())
                .filter(|tree| matches!(tree.node(inode).body, Body::File(_)))
                .map(|tree| tree.read(inode, self.offset, BLOCK_BYTES as usize)),
            _ => None,
        };
        bytes.unwrap_or(Ok(Vec::new()))
    }

    /// Replaces its bytes, which it must have, with as many others.
    fn write(&self, volumes: &mut Volumes, bytes: Vec<u8>) {
        let place = self.offset..self.offset + bytes.len() as u64;
        let store: Arc<dyn Payloads> = Arc::new(bytes);
        match (volumes, self.home) {
            (Volumes::Disks(images), BlockHome::Disk(sectors)) => {
                let mut layer = Layer::over(images[self.volume].clone(), store);
                layer.push(Extent { sectors, payload: Some(0) });
                images[self.volume] = layer.into_image();
            }
            (Volumes::Trees(trees), BlockHome::File(inode)) => {
                trees[self.volume].place(inode, Source { bytes: place, store: &store, offset: 0 });
            }
            _ => unreachable!("a block of the other crash model has no bytes"),
        }
    }
}

impl Rot {
    /// Damages these volumes of a recording. A read error is left to whatever serves them.
    pub(crate) fn apply(&self, recording: &Recording, mut volumes: Volumes) -> Result<Volumes> {
        let damaged = self.damaged(recording, self.block.read(&volumes)?)?;
        self.block.write(&mut volumes, damaged);
        Ok(volumes)
    }

    /// What becomes of the block's bytes. Their number stays the same.
    fn damaged(&self, recording: &Recording, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let length = bytes.len();
        ensure!(length > 0, "the volumes do not have the damaged block");
        match self.harm {
            Harm::Flip { bit } => {
                ensure!(bit / 8 < length, "the flipped bit lies outside its block");
                bytes[bit / 8] ^= 1 << (bit % 8);
            }
            Harm::Zero => bytes.fill(0),
            Harm::Junk { seed } => {
                blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
            }
            Harm::Stale { cut } => {
                ensure!(recording.may_cut(cut), "the stale block is from outside the recording");
                bytes = self.block.read(&recording.volumes_in(&recording.keeping_all(cut))?)?;
                bytes.resize(length, 0);
            }
            Harm::ReadError => {}
        }
        Ok(bytes)
    }

    /// The cause of a violation in its state. The same state with no damage must have passed.
    pub(crate) fn diagnosis(&self, kind: Kind) -> Diagnosis {
        let path = Some(self.block.path.clone());
        let cause = Cause { kind: CauseKind::DamageUnnoticed, path, proven: true };
        let fix = match self.harm {
            Harm::ReadError if kind == Kind::Hang => {
                "stop with an error when a read keeps failing; in an mmap with MAP_POPULATE it is \
                 Linux that tries again without end"
            }
            _ if kind == Kind::Hang => {
                "check this block before it is used, and fail if it is wrong"
            }
            Harm::Flip { .. } | Harm::Junk { .. } => {
                "keep a checksum of these bytes, and fail when it does not match; a bad record with \
                 good ones after it is not the end of a log"
            }
            Harm::Zero => "do not take zeroes here for the end of the data, or for unused space",
            Harm::Stale { .. } => "keep this block's checksum or version in another place",
            Harm::ReadError => "pass on the error of a failed read; it is not the end of the file",
        };
        let text = format!("{cause}\nThe damage: {self}. Without it, all is right.\nFix: {fix}.");
        Diagnosis { cause, needs: Some(Needs::Fault), text }
    }
}
