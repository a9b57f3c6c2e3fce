//! Putting a tree together from a list of its nodes, which may come from anyone's file.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Extended, Node, Tree, check};
use crate::call::{Action, Call, Entry, FileName, Inode};
use crate::payloads::Payloads;

/// A node from which a tree is put together.
#[derive(Clone, Debug, Default)]
pub struct NodeParts {
    pub mode: u32,
    pub modified_nanos: i64,
    pub extended: Extended,
    pub link_target: Option<FileName>,
    pub size: u64,
    /// The runs of a file's bytes that are not holes.
    pub data_runs: Vec<Range<u64>>,
    pub children: Vec<(FileName, Inode)>,
}

impl NodeParts {
    /// Puts a tree together from its nodes, in the order of their inodes, and refuses any that do
    /// not form one. From `offset` on, the store holds the data runs one after the other.
    pub fn assemble(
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
            tree.node_mut(inode).extended.clone_from(&part.extended);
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
                check::check_entry(&tree, &entry)?;
                let is_free = |it: &Node| !it.is_folder() || it.names.is_empty();
                let exists = Inode::ROOT < *child && *child < tree.next_inode();
                ensure!(exists && is_free(tree.node(*child)), "a folder holds what it cannot");
                tree.set_entry(&entry, Some(*child));
            }
        }
        Ok(tree)
    }
}
