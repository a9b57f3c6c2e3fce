//! The files of a mounted disk, listed so that the controller can rebuild them elsewhere.
//!
//! Most bytes never pass through the guest: a file is given by its place on the disk, which the
//! controller holds anyway. A listing is whole or there is none. It fails at a file that cannot be
//! read, and at anything that a sandbox could not show.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    pub free_bytes: u64,
    /// The volume's own folder comes first.
    pub nodes: Vec<ListedNode>,
}

/// A file, a folder or a link, whatever its names are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedNode {
    pub inode: u64,
    pub status: Status,
    pub body: ListedBody,
}

/// What stat(2) says of a node. Any change to the node changes it too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub mode: u32,
    pub size: u64,
    pub allocated_bytes: u64,
    pub modified_nanos: i64,
    pub changed_nanos: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ListedBody {
    /// Each name with its inode.
    Folder(Vec<(ByteBuf, u64)>),
    /// A file that lies on the disk as it is. What no run covers is zeroes.
    Placed(Vec<PlacedRun>),
    /// A file that only its filesystem can read.
    Bytes(ByteBuf),
    Link(ByteBuf),
    /// A socket, a FIFO, or something whose content was not asked for.
    Nothing,
}

impl ListedBody {
    /// The names and inodes in a folder. Anything else has none.
    pub fn entries(&self) -> &[(ByteBuf, u64)] {
        if let ListedBody::Folder(entries) = self { entries } else { &[] }
    }
}

/// A run of a file's bytes that are next to each other on the disk.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PlacedRun {
    pub file_offset: u64,
    pub disk_offset: u64,
    pub length: u64,
}
