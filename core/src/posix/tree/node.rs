//! One file, folder or link of a tree.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::call::{Entry, FileName, Inode};
use crate::posix::content::Content;

pub(super) const TYPE_BITS: u32 = 0o170_000;
pub const PERMISSION_BITS: u32 = 0o7777;
pub const FOLDER_MODE: u32 = 0o040_000;
const FILE_MODE: u32 = 0o100_000;
const LINK_MODE: u32 = 0o120_000;

/// Extended attributes: each value by its name.
pub type Extended = BTreeMap<FileName, Arc<[u8]>>;

#[derive(Clone, Debug)]
pub struct Node {
    /// Its type and its permissions, as in `st_mode`.
    pub mode: u32,
    pub modified_nanos: i64,
    /// The last time that a program has set for it. While that is its time, it tells states apart.
    pub(super) set_nanos: Option<i64>,
    /// Its extended attributes.
    pub extended: Extended,
    pub body: Body,
    /// Its names, oldest first. If it has none, the last that it had.
    pub(super) names: Vec<Entry>,
    pub(super) has_name: bool,
}

#[derive(Clone, Debug, Hash)]
pub enum Body {
    File(Content),
    Folder(BTreeMap<FileName, Inode>),
    Link(FileName),
    /// A socket, a FIFO or a device, of which only the name is kept.
    Special,
}

impl Node {
    pub(super) fn new(mode: u32, modified_nanos: i64, link_target: Option<FileName>) -> Arc<Node> {
        let body = match (mode & TYPE_BITS, link_target) {
            (FILE_MODE, _) => Body::File(Content::default()),
            (FOLDER_MODE, _) => Body::Folder(BTreeMap::new()),
            (LINK_MODE, target) => Body::Link(target.unwrap_or_default()),
            _ => Body::Special,
        };
        let (set_nanos, extended, names) = Default::default();
        Arc::new(Node { mode, modified_nanos, set_nanos, extended, body, names, has_name: false })
    }

    pub fn size(&self) -> u64 {
        match &self.body {
            Body::File(content) => content.size(),
            Body::Link(target) => target.len() as u64,
            Body::Folder(_) | Body::Special => 0,
        }
    }

    /// The entries that lead to it now.
    pub fn names(&self) -> &[Entry] {
        if self.has_name { &self.names } else { &[] }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.body, Body::Folder(_))
    }

    pub fn content(&self) -> Option<&Content> {
        if let Body::File(content) = &self.body { Some(content) } else { None }
    }

    /// What a folder holds, in order. Anything else holds nothing.
    pub fn children(&self) -> impl DoubleEndedIterator<Item = (&FileName, Inode)> {
        let entries = if let Body::Folder(entries) = &self.body { Some(entries) } else { None };
        entries.into_iter().flatten().map(|(name, inode)| (name, *inode))
    }
}
