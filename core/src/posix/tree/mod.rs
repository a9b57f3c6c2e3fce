//! The files and folders of a posix volume at one moment.
//!
//! A copy shares every node until it changes one. A node outlives its names, as an open file does.

mod change;
pub(super) mod check;
mod node;
mod parts;

use std::hash::{Hash, Hasher};
use std::io;
use std::sync::Arc;

use node::TYPE_BITS;
pub use node::{Body, Extended, FOLDER_MODE, Node, PERMISSION_BITS};
pub use parts::NodeParts;
use xxhash_rust::xxh3::Xxh3Default;

use crate::call::{Entry, FileName, Inode};
use crate::payloads::{Payloads, Source};
use crate::text;

#[derive(Clone)]
pub struct Tree {
    /// By inode.
    nodes: Vec<Arc<Node>>,
    /// Where the files' bytes are. New writes are in the last.
    stores: Vec<Arc<dyn Payloads>>,
}

impl Tree {
    /// An empty folder with these permissions.
    pub fn new(permissions: u32, modified_nanos: i64) -> Tree {
        let root = Node::new(FOLDER_MODE | permissions & !TYPE_BITS, modified_nanos, None);
        Tree { nodes: vec![root], stores: Vec::new() }
    }

    /// Says where the bytes of the writes from now on are.
    pub fn writing_to(mut self, store: Arc<dyn Payloads>) -> Tree {
        self.stores.push(store);
        self
    }

    /// The inode that the next new file gets. All lower ones exist.
    pub fn next_inode(&self) -> Inode {
        Inode(self.nodes.len() as u32)
    }

    pub fn node(&self, inode: Inode) -> &Node {
        &self.nodes[inode.0 as usize]
    }

    pub fn lookup(&self, folder: Inode, name: &[u8]) -> Option<Inode> {
        let Body::Folder(entries) = &self.node(folder).body else { return None };
        entries.get(name).copied()
    }

    /// At most `length` bytes of a file, from `start` on.
    pub fn read(&self, inode: Inode, start: u64, length: usize) -> io::Result<Vec<u8>> {
        let content = self.node(inode).content().ok_or(io::ErrorKind::InvalidInput)?;
        let mut bytes = vec![0; content.size().saturating_sub(start).min(length as u64) as usize];
        content.read(&self.stores, start, &mut bytes).map(|()| bytes)
    }

    /// Where a file's bytes are, in order. What lies between is zeroes.
    pub fn sources(&self, inode: Inode) -> impl Iterator<Item = Source<'_>> {
        self.node(inode).content().into_iter().flat_map(|content| content.sources(&self.stores))
    }

    pub fn stores(&self) -> &[Arc<dyn Payloads>] {
        &self.stores
    }

    /// Reads a whole file.
    pub fn reader(&self, inode: Inode) -> impl io::Read {
        FileReader { tree: self, inode, position: 0 }
    }

    /// The path of an inode below the root, by its oldest name or else by its last. The root's is
    /// empty.
    pub fn path(&self, inode: Inode) -> String {
        match self.node(inode).names.first() {
            Some(entry) => self.path_of_entry(entry),
            None if inode == Inode::ROOT => String::new(),
            None => "(a file with no name)".to_owned(),
        }
    }

    pub fn path_of_entry(&self, entry: &Entry) -> String {
        let mut parts: Vec<String> = self.way_up(entry).map(|it| text::decode(&it.name)).collect();
        parts.reverse();
        parts.join("/")
    }

    /// An entry, the entry of its folder, and so on.
    pub(super) fn way_up<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        // The last names of removed folders can form a circle.
        std::iter::successors(Some(entry), |entry| self.node(entry.folder).names.first())
            .take(self.nodes.len())
    }

    /// Everything that has a path, each folder before what it holds.
    pub fn walk(&self) -> impl Iterator<Item = (String, Inode)> {
        let mut pending = vec![(String::new(), Inode::ROOT)];
        std::iter::from_fn(move || {
            let (path, inode) = pending.pop()?;
            let slash = if path.is_empty() { "" } else { "/" };
            let below = |(name, child): (&FileName, _)| {
                ([&path, slash, &text::decode(name)].concat(), child)
            };
            pending.extend(self.node(inode).children().rev().map(below));
            Some((path, inode))
        })
    }

    /// A hash that is the same for trees whose paths lead to the same writes. A time counts only if a
    /// program has set it.
    pub fn fingerprint(&self) -> u128 {
        let (mut hasher, mut pending) = (Xxh3Default::new(), vec![Inode::ROOT]);
        while let Some(inode) = pending.pop() {
            let node = self.node(inode);
            hasher.write_u32(node.mode);
            let set_nanos = node.set_nanos.filter(|&it| it == node.modified_nanos);
            (set_nanos, &node.extended, &node.body).hash(&mut hasher);
            pending.extend(node.children().map(|(_, child)| child));
        }
        hasher.digest128()
    }
}

struct FileReader<'a> {
    tree: &'a Tree,
    inode: Inode,
    position: u64,
}

impl io::Read for FileReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.tree.read(self.inode, self.position, buffer.len())?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }
}
