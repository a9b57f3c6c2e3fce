//! Hands out file numbers, lowest first.
//!
//! A retired number comes back only after a checkpoint that began after it was retired. Until then
//! recovery may replay records of the old file, which must not land in a new one.

use std::collections::BTreeSet;

use crate::storage::{DatabaseId, Node};

pub struct Numbers {
    /// In use or retired.
    taken: BTreeSet<u32>,
    /// No number below this is free.
    lowest: u32,
    /// Oldest first.
    retired: Vec<Node>,
}

impl Numbers {
    pub fn new(in_use: impl Iterator<Item = Node>) -> Numbers {
        Numbers { taken: in_use.map(|node| node.number).collect(), lowest: 1, retired: Vec::new() }
    }

    pub fn allocate(&mut self, database: DatabaseId) -> Node {
        while !self.taken.insert(self.lowest) {
            self.lowest += 1;
        }
        Node { database, number: self.lowest }
    }

    pub fn retire(&mut self, node: Node) {
        self.retired.push(node);
    }

    pub fn retired(&self) -> &[Node] {
        &self.retired
    }

    /// Frees the `count` numbers that were retired first.
    pub fn release(&mut self, count: usize) {
        for node in self.retired.drain(..count) {
            self.taken.remove(&node.number);
            self.lowest = self.lowest.min(node.number).max(1);
        }
    }
}
