//! Pages, the files that hold them, and the two structures built from them: heap and index.

mod change;
mod edit;
mod files;
mod fsync_queue;
pub mod heap;
pub mod index;
mod page;
mod pool;

use std::fmt;

pub use change::Change;
pub use edit::Edit;
pub use files::{Files, Writer};
pub use page::{PAGE_BYTES, Page};
pub use pool::Pool;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DatabaseId(pub u32);

/// Names a table's pair of files. TRUNCATE gives the table a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node {
    pub database: DatabaseId,
    pub number: u32,
}

impl Node {
    pub const CATALOG: Node = Node { database: DatabaseId(0), number: 0 };

    pub fn file(self, fork: Fork) -> FileId {
        FileId { node: self, fork }
    }

    pub fn files(self) -> [FileId; 2] {
        [self.file(Fork::Heap), self.file(Fork::Index)]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Fork {
    Heap,
    Index,
}

/// Displays as its path inside the data directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId {
    pub node: Node,
    pub fork: Fork,
}

impl FileId {
    pub fn page(self, block: u32) -> PageId {
        PageId { file: self, block }
    }
}

impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Node { database: DatabaseId(database), number } = self.node;
        match self.fork {
            Fork::Heap if self.node == Node::CATALOG => write!(f, "catalog"),
            Fork::Heap => write!(f, "base/{database}/{number}.heap"),
            Fork::Index => write!(f, "base/{database}/{number}.index"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PageId {
    pub file: FileId,
    pub block: u32,
}

impl PageId {
    pub fn offset(self) -> u64 {
        u64::from(self.block) * PAGE_BYTES as u64
    }
}

impl fmt::Display for PageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "block {} of {}", self.block, self.file)
    }
}

/// A file and the number of blocks in use. The catalog keeps that count, never the file's length:
/// so a file that lost its tail is seen to be damaged, and spare blocks are never read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relation {
    pub file: FileId,
    pub blocks: u32,
}
