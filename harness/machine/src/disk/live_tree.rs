//! A posix volume in use: its files, and the space that they take.
//!
//! Only the blocks of files take space. Names and folders are free.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use crashfarm_config::settings::Volume;
use crashfarm_core::posix::{BLOCK_BYTES, RangeSet, Tree, blocks_of};
use crashfarm_core::{Entry, Inode, Payloads, Position};
use fuser::Errno;

pub struct LiveTree {
    /// The files as they were when the timeline began.
    pub base: Tree,
    pub tree: Tree,
    pub size_blocks: u64,
    /// It is counted when it is first needed, which in most sessions is never.
    free_blocks: Option<u64>,
    /// What a fault has taken away.
    ballast_blocks: u64,
    /// The blocks of each file that has grown or shrunk.
    held: HashMap<Inode, RangeSet>,
    /// The file of each call that has needed more space, and the call at which a fault takes it all.
    pub growing_calls: Vec<Inode>,
    pub fills_at_call: Option<u64>,
    /// How many bytes of each file have been written since its last sync.
    pub unsynced_bytes: HashMap<Inode, u64>,
    /// Whether a write that fails succeeds all the same, and leaves its error to later calls.
    pub delays_errors: bool,
    /// For each file, the error that its next sync reports, and how many opens had come before it.
    pub delayed_errors: HashMap<Inode, (Errno, u64)>,
    /// How many times files have been opened for writing, if errors are delayed.
    pub opens: u64,
    /// How many calls it has had.
    pub calls: u64,
    /// Whether a call has changed it since that was last asked. `None` until the first time.
    pub is_changed: Option<bool>,
    pub looks: Looks,
}

/// What programs have looked at on a posix volume. The kernel asks for each thing at least once.
#[derive(Clone, Default)]
pub struct Looks {
    /// Where on the timeline each file, or link, was first read.
    pub first_reads: HashMap<Inode, Position>,
    pub names: HashSet<Entry>,
    pub listed_folders: HashSet<Inode>,
}

impl LiveTree {
    pub fn new(base: Tree, store: Arc<dyn Payloads>, volume: &Volume) -> LiveTree {
        LiveTree {
            tree: base.clone().writing_to(store),
            base,
            size_blocks: volume.size.0 / BLOCK_BYTES,
            free_blocks: None,
            ballast_blocks: 0,
            held: HashMap::new(),
            growing_calls: Vec::new(),
            fills_at_call: None,
            unsynced_bytes: HashMap::new(),
            delays_errors: volume.delayed_errors,
            delayed_errors: HashMap::new(),
            opens: 0,
            calls: 0,
            is_changed: None,
            looks: Looks::default(),
        }
    }

    pub fn free_blocks(&mut self) -> &mut u64 {
        self.free_blocks.get_or_insert_with(|| {
            let inodes = (0..self.base.next_inode().0).map(Inode);
            let used: u64 = inodes.map(|inode| blocks_in(&self.base, inode).count()).sum();
            self.size_blocks.saturating_sub(used)
        })
    }

    fn held(&mut self, inode: Inode) -> &mut RangeSet {
        self.held.entry(inode).or_insert_with(|| blocks_in(&self.base, inode))
    }

    /// Takes space for as many of these bytes as fit, from the first. Returns where they end.
    pub fn take_space(&mut self, inode: Inode, bytes: &Range<u64>) -> u64 {
        let needed = self.held(inode).gaps_in(&blocks_of(bytes));
        if needed.is_empty() {
            return bytes.end;
        }
        if self.fills_at_call == Some(self.growing_calls.len() as u64) {
            self.fill(needed.count() / 2 * BLOCK_BYTES);
        }
        self.growing_calls.push(inode);
        for run in needed.runs() {
            let granted = (run.end - run.start).min(*self.free_blocks());
            *self.free_blocks() -= granted;
            self.held(inode).insert(run.start..run.start + granted);
            if run.start + granted < run.end {
                return bytes.start.max((run.start + granted) * BLOCK_BYTES);
            }
        }
        bytes.end
    }

    /// Gives back the space of the blocks that lie wholly within these bytes.
    pub fn release(&mut self, inode: Inode, bytes: Range<u64>) {
        let (first, end) = (bytes.start.div_ceil(BLOCK_BYTES), bytes.end / BLOCK_BYTES);
        let held = self.held(inode);
        let freed = held.within(&(first..end)).count();
        let mut left = held.within(&(0..first));
        left.extend(&held.within(&(end..u64::MAX)));
        *held = left;
        *self.free_blocks() += freed;
    }

    pub fn release_if_nameless(&mut self, inode: Inode) {
        if self.tree.node(inode).names().is_empty() {
            self.release(inode, 0..u64::MAX);
        }
    }

    /// Takes away all space but `free_bytes`.
    pub fn fill(&mut self, free_bytes: u64) {
        let taken = self.free_blocks().saturating_sub(free_bytes / BLOCK_BYTES);
        *self.free_blocks() -= taken;
        self.ballast_blocks += taken;
    }

    pub fn unfill(&mut self) {
        *self.free_blocks() += std::mem::take(&mut self.ballast_blocks);
    }
}

/// The blocks that a file takes in a tree, if it has a name there.
fn blocks_in(tree: &Tree, inode: Inode) -> RangeSet {
    let node = (inode < tree.next_inode()).then(|| tree.node(inode));
    let content = node.filter(|node| !node.names().is_empty()).and_then(|node| node.content());
    RangeSet::of(content.into_iter().flat_map(|it| it.data_runs()).map(|run| blocks_of(&run)))
}
