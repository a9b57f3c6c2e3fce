//! What each call does to a tree.

use std::sync::Arc;

use anyhow::Result;

use super::node::{Body, Node, TYPE_BITS};
use super::{Tree, check};
use crate::call::{Action, Call, Entry, FileName, Inode};
use crate::payloads::Source;
use crate::posix::content::Content;

impl Tree {
    /// Applies a call, unless no filesystem would have accepted it.
    pub fn apply(&mut self, call: &Call) -> Result<()> {
        check::check(self, call).map(|()| self.change(call.inode, &call.action, call.unix_nanos))
    }

    /// Does what a call did, whatever became of the calls before it.
    pub(in crate::posix) fn change(&mut self, inode: Inode, action: &Action, unix_nanos: i64) {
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
            Action::Reserve { .. } => self.node_mut(inode).modified_nanos = unix_nanos,
            Action::SetAttributes { mode, modified_nanos } => {
                let node = self.node_mut(inode);
                node.mode = node.mode & TYPE_BITS | mode & !TYPE_BITS;
                if node.modified_nanos != *modified_nanos {
                    (node.modified_nanos, node.set_nanos) =
                        (*modified_nanos, Some(*modified_nanos));
                }
            }
            Action::SetExtended { name, value } => {
                let extended = &mut self.node_mut(inode).extended;
                extended.remove(name);
                extended.extend(value.clone().map(|value| (name.clone(), value)));
            }
            Action::Sync { .. } | Action::Fail { .. } => {}
        }
        action.entries().for_each(|it| self.node_mut(it.folder).modified_nanos = unix_nanos);
    }

    /// Gives a file some bytes of any store. Its time stays as it is.
    pub fn place(&mut self, inode: Inode, Source { bytes, store, offset }: Source<'_>) {
        let index = self.stores.iter().position(|it| Arc::ptr_eq(it, store)).unwrap_or_else(|| {
            self.stores.push(store.clone());
            self.stores.len() - 1
        });
        let unix_nanos = self.node(inode).modified_nanos;
        self.change_content(inode, unix_nanos, |it| it.write(bytes, Some((index, offset))));
    }

    /// Empties the values of a node's extended attributes.
    pub fn blank_extended(&mut self, inode: Inode) {
        self.node_mut(inode).extended.values_mut().for_each(|value| *value = Arc::default());
    }

    /// Turns a file's bytes into zeroes. Its size and its time stay as they are.
    pub fn blank(&mut self, inode: Inode) {
        let unix_nanos = self.node(inode).modified_nanos;
        self.change_content(inode, unix_nanos, |it| it.write(0..it.size(), None));
    }

    fn change_content(&mut self, inode: Inode, unix_nanos: i64, change: impl FnOnce(&mut Content)) {
        let node = self.node_mut(inode);
        node.modified_nanos = unix_nanos;
        if let Body::File(content) = &mut node.body {
            change(content);
        }
    }

    /// Makes an entry lead to an inode, or to nothing.
    pub(in crate::posix) fn set_entry(&mut self, entry: &Entry, new: Option<Inode>) {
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

    pub(super) fn node_mut(&mut self, inode: Inode) -> &mut Node {
        Arc::make_mut(&mut self.nodes[inode.0 as usize])
    }

    /// What a path below the root leads to.
    pub fn find(&self, path: &str) -> Option<Inode> {
        path.split('/').try_fold(Inode::ROOT, |folder, name| self.lookup(folder, name.as_bytes()))
    }

    /// Makes a path lead to a copy of what it does in `other`, or else to nothing. Missing folders on
    /// the way are copied too, without what they hold.
    pub fn graft(&mut self, other: &Tree, path: &str) {
        let (mut folder, mut theirs) = (Inode::ROOT, Some(Inode::ROOT));
        let mut names = path.split('/').peekable();
        while let Some(name) = names.next() {
            let entry = Entry { folder, name: FileName::from(name.as_bytes()) };
            theirs = theirs.and_then(|it| other.lookup(it, &entry.name));
            folder =
                match (self.lookup(folder, &entry.name).filter(|_| names.peek().is_some()), theirs)
                {
                    (Some(ours), _) => ours,
                    (None, Some(theirs)) => self.copy_in(other, theirs, entry),
                    (None, None) => return self.set_entry(&entry, None),
                };
        }
    }

    fn copy_in(&mut self, other: &Tree, theirs: Inode, at: Entry) -> Inode {
        let (node, inode) = (other.node(theirs), self.next_inode());
        let link_target =
            if let Body::Link(target) = &node.body { Some(target.clone()) } else { None };
        let create = Action::Create { at: Some(at), mode: node.mode, link_target };
        self.change(inode, &create, node.modified_nanos);
        self.change(inode, &Action::Resize { size: node.size() }, node.modified_nanos);
        other.sources(theirs).for_each(|source| self.place(inode, source));
        inode
    }
}
