//! Giving a path of one tree the file that it has in another.

use super::Tree;
use super::node::Body;
use crate::call::{Action, Entry, FileName, Inode};

impl Tree {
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
