//! The files of a disk as a guest has listed them, and the tree that they make.
//!
//! The tree copies no data. Its bytes are those of the disk's image, so two states that got a file
//! from the same writes have the same sources for it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use crashfarm_agent::listing::{ListedBody, ListedNode, Listing, PlacedRun};
use crashfarm_core::posix::{NodeParts, Tree};
use crashfarm_core::{Image, Inode, Payloads, SECTOR_BYTES, Sectors, Source};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use super::store::PayloadFile;

/// The bytes that a guest sends are kept in pieces of this size, each once.
const PIECE_BYTES: usize = 16 << 10;

/// The part of a volume that no state of a recording can change, and that need not be listed again.
#[derive(Default)]
pub struct Untouched {
    /// In order, the inodes at which a listing can stop.
    pub tops: Vec<u64>,
    nodes: HashMap<u64, ListedNode>,
}

/// The bytes of files that could not be given by their place on a disk.
pub struct SentBytes {
    store: Arc<PayloadFile>,
    offsets: Mutex<HashMap<u128, u64>>,
}

impl Untouched {
    /// Compares a volume before a recording and after it. A node's change time never goes back, so
    /// one that has the same time at both ends was the same in between.
    pub fn between(start: &Listing, end: &Listing) -> Untouched {
        let at_end: HashMap<u64, _> = end.nodes.iter().map(|it| (it.inode, it.status)).collect();
        let mut nodes = HashMap::new();
        // What a folder holds is listed after it. A file with a second name may not be, and then
        // that folder is only listed more often than it need be.
        for node in start.nodes.iter().skip(1).rev() {
            // A filesystem that counts whole seconds can miss a change.
            let is_precise = node.status.changed_nanos % 1_000_000_000 != 0;
            let is_same = is_precise && at_end.get(&node.inode) == Some(&node.status);
            if is_same && children(node).all(|child| nodes.contains_key(&child)) {
                nodes.insert(node.inode, node.clone());
            }
        }
        let touched = start.nodes.iter().filter(|node| !nodes.contains_key(&node.inode));
        let mut tops =
            Vec::from_iter(touched.flat_map(children).filter(|it| nodes.contains_key(it)));
        tops.sort_unstable();
        Untouched { tops, nodes }
    }

    /// The files of `image`, of which `listing` has all that are not among these. They come with
    /// the size that leaves as much space free beside them as the disk has.
    pub fn tree(&self, listing: &Listing, image: &Image, sent: &SentBytes) -> Result<(Tree, u64)> {
        let listed: HashMap<u64, _> = listing.nodes.iter().map(|it| (it.inode, it)).collect();
        let mut nodes = vec![listing.nodes.first().context("the listing is empty")?];
        let (mut parts, mut numbers) = (Vec::new(), HashMap::new());
        while let Some(&ListedNode { status, body, .. }) = nodes.get(parts.len()).as_ref() {
            let (mode, modified_nanos, size) = (status.mode, status.modified_nanos, status.size);
            let mut part = NodeParts { mode, modified_nanos, size, ..NodeParts::default() };
            if let ListedBody::Link(target) = body {
                part.link_target = Some(target[..].into());
            }
            for (name, inode) in body.entries() {
                let number = *numbers.entry(*inode).or_insert(nodes.len());
                if number == nodes.len() {
                    let node = listed.get(inode).copied().or(self.nodes.get(inode));
                    nodes.push(node.with_context(|| format!("inode {inode} was not listed"))?);
                }
                part.children.push((name[..].into(), Inode(number as u32)));
            }
            parts.push(part);
        }
        let mut tree = NodeParts::assemble(&parts, sent.store.clone(), 0)?;
        let mut size_bytes = listing.free_bytes;
        for (inode, node) in (0..).map(Inode).zip(nodes) {
            match &node.body {
                ListedBody::Placed(runs) => {
                    runs.iter().try_for_each(|run| place(&mut tree, inode, run, image))?
                }
                ListedBody::Bytes(bytes) => sent.place(&mut tree, inode, bytes)?,
                _ => continue,
            }
            size_bytes += node.status.allocated_bytes;
        }
        Ok((tree, size_bytes))
    }
}

fn children(node: &ListedNode) -> impl Iterator<Item = u64> {
    node.body.entries().iter().map(|&(_, inode)| inode)
}

fn place(tree: &mut Tree, inode: Inode, run: &PlacedRun, image: &Image) -> Result<()> {
    let (start, end) = (run.disk_offset, run.disk_offset.saturating_add(run.length));
    let is_on_disk = start.is_multiple_of(SECTOR_BYTES) && end <= image.size_bytes();
    ensure!(is_on_disk, "a file lies outside its disk");
    let sectors = Sectors { first: start / SECTOR_BYTES, end: end.div_ceil(SECTOR_BYTES) };
    for source in image.sources(sectors) {
        let in_file = |on_disk: u64| run.file_offset + (on_disk.min(end) - start);
        let bytes = in_file(source.bytes.start)..in_file(source.bytes.end);
        tree.place(inode, Source { bytes, ..source });
    }
    Ok(())
}

impl SentBytes {
    /// They go to an unnamed file in `scratch`.
    pub fn new(scratch: &Path) -> io::Result<SentBytes> {
        Ok(SentBytes { store: PayloadFile::scratch(scratch)?, offsets: Mutex::default() })
    }

    fn place(&self, tree: &mut Tree, inode: Inode, bytes: &[u8]) -> io::Result<()> {
        let store: &Arc<dyn Payloads> = &(self.store.clone() as _);
        let pieces = bytes.chunks(PIECE_BYTES).zip((0..).step_by(PIECE_BYTES));
        // Zeroes may be a hole, and must then take no space.
        for (piece, start) in pieces.filter(|(piece, _)| piece.iter().any(|&byte| byte != 0)) {
            let offset = match self.offsets.lock().entry(xxh3_128(piece)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(slot) => *slot.insert(self.store.append(piece)?),
            };
            tree.place(inode, Source { bytes: start..start + piece.len() as u64, store, offset });
        }
        Ok(())
    }
}
