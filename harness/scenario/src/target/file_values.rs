//! The values of a folder's files, with as little reading as their judge allows.

use std::collections::HashMap;
use std::hash::Hash;
use std::io;
use std::sync::{Arc, Weak};

use crashfarm_core::posix::Tree;
use crashfarm_core::{Inode, Payloads, Source, file_value, text};
use parking_lot::Mutex;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

/// A file of at least this size is compared piece by piece.
const LARGE_BYTES: u64 = 4 << 20;
const PIECE_BYTES: u64 = 256 << 10;
const PIECES_MAX: usize = 200_000;

#[derive(Default)]
pub struct FileValues {
    /// Whether the volume is a copy of a folder of the host.
    has_copy: bool,
    /// The values of the files that are still as they are in that folder, by their inodes and sizes.
    first: Mutex<HashMap<(Inode, u64), String>>,
    /// The values of the large files of references, by their sizes and the hashes of their pieces.
    references: Mutex<HashMap<u64, HashMap<u128, String>>>,
    pieces: Mutex<Pieces>,
}

#[derive(Default)]
struct Pieces {
    /// The hash of each piece's bytes, by a hash of where those are stored.
    hashes: HashMap<u128, u128>,
    /// The keys hold these stores' addresses, which must not be given to others.
    stores: HashMap<usize, Weak<dyn Payloads>>,
}

impl FileValues {
    pub fn new(has_copy: bool) -> FileValues {
        FileValues { has_copy, ..FileValues::default() }
    }

    /// A reference is a tree from before or after the command. The judge asks only which file of those
    /// another is equal to, so a large one that equals none needs no hash.
    pub fn of(&self, tree: &Tree, inode: Inode, is_reference: bool) -> io::Result<String> {
        let size = tree.node(inode).size();
        let is_of_start =
            |it: Source<'_>| it.bytes == (0..size) && Arc::ptr_eq(it.store, &tree.stores()[0]);
        let is_first = self.has_copy && tree.sources(inode).next().is_some_and(is_of_start);
        let read = || match is_first {
            true => Ok(self.of_first(tree, inode)),
            false => file_value(tree.reader(inode), size),
        };
        if size < LARGE_BYTES || !is_reference && (is_first || self.references.lock().is_empty()) {
            return read();
        }
        if is_reference {
            let value = read()?;
            match self.hash_of_pieces(tree, inode) {
                Err(_) if is_first => {}
                hash => {
                    _ = self.references.lock().entry(size).or_default().insert(hash?, value.clone())
                }
            }
            return Ok(value);
        }
        let may_be_equal = self.references.lock().contains_key(&size);
        let hash = may_be_equal.then(|| self.hash_of_pieces(tree, inode)).transpose()?;
        let known = hash.and_then(|it| self.references.lock()[&size].get(&it).cloned());
        Ok(known.unwrap_or_else(|| text::count(size, "byte") + ", of other content"))
    }

    /// A file that no call has written is read only once. It may be one that the host goes on writing.
    fn of_first(&self, tree: &Tree, inode: Inode) -> String {
        let size = tree.node(inode).size();
        let known = self.first.lock().get(&(inode, size)).cloned();
        let value = known.or_else(|| file_value(tree.reader(inode), size).ok());
        let value = value.unwrap_or_else(|| format!("file {} as it was", inode.0));
        self.first.lock().entry((inode, size)).or_insert(value).clone()
    }

    /// A hash of a file's bytes, for which only those pieces are read that no earlier file had.
    fn hash_of_pieces(&self, tree: &Tree, inode: Inode) -> io::Result<u128> {
        let (size, mut pieces) = (tree.node(inode).size(), self.pieces.lock());
        let mut keys = vec![0_u128; size.div_ceil(PIECE_BYTES) as usize];
        for source in tree.sources(inode) {
            let address = Arc::as_ptr(source.store).addr();
            pieces.stores.entry(address).or_insert_with(|| Arc::downgrade(source.store));
            let bytes = &source.bytes;
            for piece in bytes.start / PIECE_BYTES..bytes.end.div_ceil(PIECE_BYTES) {
                let (start, mut hasher) = (piece * PIECE_BYTES, Xxh3Default::new());
                let within = bytes.start.max(start)..bytes.end.min(start + PIECE_BYTES);
                (keys[piece as usize], source.origin(), within).hash(&mut hasher);
                keys[piece as usize] = hasher.digest128();
            }
        }
        if pieces.hashes.len() > PIECES_MAX {
            pieces.hashes.clear();
        }
        let mut all = Xxh3Default::new();
        for (key, start) in keys.into_iter().zip((0..).step_by(PIECE_BYTES as usize)) {
            let hash = match pieces.hashes.get(&key) {
                Some(&hash) => hash,
                None => {
                    // The padding makes the hash of the last piece independent of the file's size.
                    let mut bytes = tree.read(inode, start, PIECE_BYTES as usize)?;
                    bytes.resize(PIECE_BYTES as usize, 0);
                    *pieces.hashes.entry(key).or_insert(xxh3_128(&bytes))
                }
            };
            hash.hash(&mut all);
        }
        Ok(all.digest128())
    }
}
