//! What a recovery looks at on posix volumes, in order.
//!
//! While a trail is kept, the kernel keeps only the names and attributes that it has asked for, and reads
//! no page ahead. So it asks for a file's status when that is first opened, and for its bytes when they are
//! read or first mapped in.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use crashfarm_core::posix::{Look, RangeSet};
use crashfarm_core::{Action, Call, Inode};

#[derive(Default)]
pub struct Trail {
    /// Each comes once.
    pub looks: Vec<Look>,
    known: HashSet<Look>,
    /// The bytes of each file that the recovery has written itself, or cut off.
    own: HashMap<(usize, Inode), RangeSet>,
}

impl Trail {
    pub fn note(&mut self, look: Look) {
        if self.known.insert(look.clone()) {
            self.looks.push(look);
        }
    }

    pub fn note_read(&mut self, volume: usize, inode: Inode, bytes: &Range<u64>) {
        let old = self.own.entry((volume, inode)).or_default().gaps_in(bytes);
        old.runs().iter().for_each(|run| self.note(Look::Bytes(volume, inode, run.clone())));
    }

    pub fn note_call(&mut self, call: &Call) {
        let bytes = match call.action {
            Action::Write { ref bytes, .. } => bytes.clone(),
            Action::Resize { size } => size..u64::MAX,
            Action::Create { .. } => 0..u64::MAX,
            _ => return,
        };
        self.own.entry((call.volume, call.inode)).or_default().insert(bytes);
    }
}
