//! What bit rot does to a state, in words and numbers. `rot` picks it and carries it out.

use std::fmt;

use crate::call::Inode;
use crate::sectors::Sectors;
use crate::timeline::Position;
use crate::{text, word_enum};

word_enum! {
    /// A way in which a block of a file is damaged.
    pub enum RotKind {
        /// One bit is flipped.
        Flip = "flip",
        /// The block holds zeroes.
        Zero = "zero",
        /// The block holds random bytes.
        Junk = "junk",
        /// The block holds what it held earlier, as if the disk had dropped a write.
        Stale = "stale",
        /// Reading the block fails with EIO.
        ReadError = "read-error",
    }
}

/// The damage in one state.
#[derive(Clone, Debug, PartialEq)]
pub struct Rot {
    pub block: FileBlock,
    pub harm: Harm,
}

/// The 4 KiB of a file that begin at `offset`, or as many as it has.
#[derive(Clone, Debug, PartialEq)]
pub struct FileBlock {
    pub volume: usize,
    pub path: String,
    pub offset: u64,
    pub home: BlockHome,
}

/// Where a block's bytes are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BlockHome {
    /// In this file of a posix volume.
    File(Inode),
    Disk(Sectors),
}

/// What is done to a block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    /// `bit` counts from the start of the block.
    Flip {
        bit: usize,
    },
    Zero,
    Junk {
        seed: u64,
    },
    /// It holds what it held at this cut.
    Stale {
        cut: Position,
    },
    ReadError,
}

impl fmt::Display for Rot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, offset) = (text::one_line(&self.block.path), self.block.offset);
        let harm = match self.harm {
            Harm::Flip { bit } => {
                let byte = offset.saturating_add(bit as u64 / 8);
                return write!(f, "bit {} of byte {byte} of {path} is flipped", bit % 8);
            }
            Harm::Zero => "holds zeroes",
            Harm::Junk { .. } => "holds random bytes",
            Harm::Stale { .. } => "holds what it held earlier",
            Harm::ReadError => "cannot be read",
        };
        write!(f, "the 4 KiB block at byte {offset} of {path} {harm}")
    }
}
