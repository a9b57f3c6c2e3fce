//! The files and folders of a posix volume at one moment.
//!
//! A copy shares every node until it changes one. A node outlives its names, as an open file does.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh3::Xxh3Default;

use super::content::Content;
use crate::call::{Action, Call, Entry, FileName, Inode};
use crate::payloads::Payloads;
use crate::text;

const TYPE_BITS: u32 = 0o170_000;
pub const FOLDER_MODE: u32 = 0o040_000;
const FILE_MODE: u32 = 0o100_000;
const LINK_MODE: u32 = 0o120_000;
const FILE_BYTES_MAX: u64 = i64::MAX as u64;

#[derive(Clone)]
pub struct Tree {
    /// By inode.
    nodes: Vec<Arc<Node>>,
    /// Where the files' bytes are. New writes are in the last.
    stores: Vec<Arc<dyn Payloads>>,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// Its type and its permissions, as in `st_mode`.
    pub mode: u32,
    pub modified_nanos: i64,
    pub body: Body,
    /// Its names, oldest first. If it has none, the last that it had.
    names: Vec<Entry>,
    has_name: bool,
}

#[derive(Clone, Debug, Hash)]
pub enum Body {
    File(Content),
    Folder(BTreeMap<FileName, Inode>),
    Link(FileName),
    /// A socket, a FIFO or a device, of which only the name is kept.
    Special,
}

/// A node from which a tree is put together.
#[derive(Clone, Debug, Default)]
pub struct NodeParts {
    pub mode: u32,
    pub modified_nanos: i64,
    pub link_target: Option<FileName>,
    pub size: u64,
    /// The runs of a file's bytes that are not holes.
    pub data_runs: Vec<Range<u64>>,
    pub children: Vec<(FileName, Inode)>,
}

impl Node {
    fn new(mode: u32, modified_nanos: i64, link_target: Option<FileName>) -> Arc<Node> {
        let body = match (mode & TYPE_BITS, link_target) {
            (FILE_MODE, _) => Body::File(Content::default()),
            (FOLDER_MODE, _) => Body::Folder(BTreeMap::new()),
            (LINK_MODE, target) => Body::Link(target.unwrap_or_default()),
            _ => Body::Special,
        };
        Arc::new(Node { mode, modified_nanos, body, names: Vec::new(), has_name: false })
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

impl Tree {
    /// An empty folder with these permissions.
    pub fn new(permissions: u32, modified_nanos: i64) -> Tree {
        let root = Node::new(FOLDER_MODE | permissions & !TYPE_BITS, modified_nanos, None);
        Tree { nodes: vec![root], stores: Vec::new() }
    }

    /// Puts a tree together from its nodes, in the order of their inodes, and refuses any that do
    /// not form one. From `offset` on, the store holds the data runs one after the other.
    pub fn from_parts(
        parts: &[NodeParts],
        store: Arc<dyn Payloads>,
        mut offset: u64,
    ) -> Result<Tree> {
        let node = |it: &NodeParts| Node::new(it.mode, it.modified_nanos, it.link_target.clone());
        let mut tree = Tree { nodes: parts.iter().map(node).collect(), stores: vec![store] };
        ensure!(tree.nodes.first().is_some_and(|root| root.is_folder()), "its root is no folder");
        for (inode, part) in (0..).map(Inode).zip(parts) {
            let call = |action| Call {
                volume: 0,
                inode,
                action,
                unix_nanos: part.modified_nanos,
                caller: None,
            };
            for bytes in &part.data_runs {
                tree.apply(&call(Action::Write {
                    bytes: bytes.clone(),
                    payload: Some(offset),
                    mapped: false,
                }))?;
                offset += bytes.end - bytes.start;
            }
            if tree.node(inode).content().is_some() {
                tree.apply(&call(Action::Resize { size: part.size }))?;
            }
            for (name, child) in &part.children {
                let entry = Entry { folder: inode, name: name.clone() };
                tree.check_entry(&entry)?;
                let is_free = |it: &Node| !it.is_folder() || it.names.is_empty();
                let exists = Inode::ROOT < *child && *child < tree.next_inode();
                ensure!(exists && is_free(tree.node(*child)), "a folder holds what it cannot");
                tree.set_entry(&entry, Some(*child));
            }
        }
        Ok(tree)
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

    /// A hash that is the same for trees whose paths lead to the same writes. Times do not count.
    pub fn fingerprint(&self) -> u128 {
        let (mut hasher, mut pending) = (Xxh3Default::new(), vec![Inode::ROOT]);
        while let Some(inode) = pending.pop() {
            let node = self.node(inode);
            hasher.write_u32(node.mode);
            node.body.hash(&mut hasher);
            pending.extend(node.children().map(|(_, child)| child));
        }
        hasher.digest128()
    }

    /// Applies a call, unless no filesystem would have accepted it.
    pub fn apply(&mut self, call: &Call) -> Result<()> {
        self.check(call).map(|()| self.change(call.inode, &call.action, call.unix_nanos))
    }

    /// What loses a name by a call, and gets no other.
    pub(super) fn removed_by(&self, action: &Action) -> Option<Inode> {
        match action {
            Action::Unlink { at } | Action::Rename { to: at, swapped: None, .. } => {
                (at.folder < self.next_inode()).then(|| self.lookup(at.folder, &at.name))?
            }
            _ => None,
        }
    }

    fn check_entry(&self, Entry { folder, name }: &Entry) -> Result<()> {
        ensure!(
            *folder < self.next_inode() && self.node(*folder).is_folder(),
            "a folder is missing"
        );
        let is_plain = !matches!(&**name, b"" | b"." | b"..");
        ensure!(is_plain && !name.contains(&b'/') && !name.contains(&0), "a name is impossible");
        Ok(())
    }

    fn check(&self, Call { inode, action, .. }: &Call) -> Result<()> {
        action.entries().try_for_each(|entry| self.check_entry(entry))?;
        let holder = |entry: &Entry| self.lookup(entry.folder, &entry.name);
        if let Action::Create { at, .. } = action {
            ensure!(*inode == self.next_inode(), "its inode is not the next one");
            ensure!(at.as_ref().and_then(holder).is_none(), "its name is taken");
            return Ok(());
        }
        ensure!(*inode < self.next_inode(), "its file does not exist");
        let node = self.node(*inode);
        let is_empty = |it| self.node(it).children().next().is_none();
        ensure!(
            self.removed_by(action).is_none_or(is_empty),
            "it removes a folder that is not empty"
        );
        let is_below = |entry, folder| self.way_up(entry).any(|it| it.folder == folder);
        let is_possible = match action {
            Action::Link { at } => holder(at).is_none() && !node.is_folder(),
            Action::Unlink { at } => holder(at) == Some(*inode),
            Action::Rename { from, to, swapped } => {
                holder(from) == Some(*inode)
                    && !is_below(to, *inode)
                    && swapped.is_none_or(|it| holder(to) == Some(it) && !is_below(from, it))
            }
            Action::Write { bytes, payload, .. } => {
                let stored = self.stores.last().context("it has no store")?.byte_count();
                let is_stored = |it: u64| it.saturating_add(bytes.end - bytes.start) <= stored;
                let is_sane = bytes.start < bytes.end && bytes.end <= FILE_BYTES_MAX;
                node.content().is_some() && is_sane && payload.is_none_or(is_stored)
            }
            Action::Resize { size } => node.content().is_some() && *size <= FILE_BYTES_MAX,
            Action::Create { .. }
            | Action::SetAttributes { .. }
            | Action::Sync { .. }
            | Action::Fail { .. } => true,
        };
        ensure!(is_possible, "it does not fit the files as they are");
        Ok(())
    }

    /// Does what a call did, whatever became of the calls before it.
    pub(super) fn change(&mut self, inode: Inode, action: &Action, unix_nanos: i64) {
        match action {
            Action::Create { at, mode, link_target } => {
                self.nodes.push(Node::new(*mode, unix_nanos, link_target.clone()));
                at.iter().for_each(|at| self.set_entry(at, Some(inode)));
            }
            Action::Link { at } => self.set_entry(at, Some(inode)),
            Action::Unlink { at } => self.set_entry(at, None),
            Action::Rename { from, to, swapped } => {
                self.set_entry(from, *swapped);
                self.set_entry(to, Some(inode));
            }
            Action::Write { bytes, payload, .. } => {
                let source = payload.map(|offset| (self.stores.len() - 1, offset));
                self.change_content(inode, unix_nanos, |it| it.write(bytes.clone(), source));
            }
            Action::Resize { size } => {
                self.change_content(inode, unix_nanos, |it| it.resize(*size))
            }
            Action::SetAttributes { mode, modified_nanos } => {
                let node = self.node_mut(inode);
                node.mode = node.mode & TYPE_BITS | mode & !TYPE_BITS;
                node.modified_nanos = *modified_nanos;
            }
            Action::Sync { .. } | Action::Fail { .. } => {}
        }
        action.entries().for_each(|it| self.node_mut(it.folder).modified_nanos = unix_nanos);
    }

    fn change_content(&mut self, inode: Inode, unix_nanos: i64, change: impl FnOnce(&mut Content)) {
        let node = self.node_mut(inode);
        node.modified_nanos = unix_nanos;
        if let Body::File(content) = &mut node.body {
            change(content);
        }
    }

    /// Makes an entry lead to an inode, or to nothing.
    pub(super) fn set_entry(&mut self, entry: &Entry, new: Option<Inode>) {
        let Body::Folder(entries) = &mut self.node_mut(entry.folder).body else { return };
        let old = match new {
            Some(new) => entries.insert(entry.name.clone(), new),
            None => entries.remove(&entry.name),
        };
        if let Some(old) = old.map(|old| self.node_mut(old)) {
            old.has_name = old.names.len() > 1;
            let has_other = old.has_name;
            old.names.retain(|name| name != entry || !has_other);
        }
        if let Some(new) = new.map(|new| self.node_mut(new)) {
            match std::mem::replace(&mut new.has_name, true) {
                true => new.names.push(entry.clone()),
                false => new.names = vec![entry.clone()],
            }
        }
    }

    fn node_mut(&mut self, inode: Inode) -> &mut Node {
        Arc::make_mut(&mut self.nodes[inode.0 as usize])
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
