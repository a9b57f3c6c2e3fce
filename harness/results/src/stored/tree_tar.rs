//! A posix volume as a tar, for people to unpack.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crashfarm_core::Inode;
use crashfarm_core::posix::{Body, Tree};
use tar::{EntryType, Header};

/// Sockets, FIFOs and devices are left out, and each hard link becomes a file of its own.
pub fn write(tree: &Tree, file: &File) -> io::Result<()> {
    let mut tar = tar::Builder::new(BufWriter::new(file));
    let mut pending = vec![(PathBuf::from("."), Inode::ROOT)];
    while let Some((path, inode)) = pending.pop() {
        let (node, mut header) = (tree.node(inode), Header::new_gnu());
        header.set_mode(node.mode & 0o777);
        header.set_mtime((node.modified_nanos / 1_000_000_000).max(0) as u64);
        header.set_size(node.content().map_or(0, |content| content.size()));
        match &node.body {
            Body::File(_) => tar.append_data(&mut header, &path, tree.reader(inode))?,
            Body::Folder(_) => {
                header.set_entry_type(EntryType::Directory);
                tar.append_data(&mut header, &path, io::empty())?;
            }
            Body::Link(target) => {
                header.set_entry_type(EntryType::Symlink);
                tar.append_link(&mut header, &path, OsStr::from_bytes(target))?;
            }
            Body::Special => {}
        }
        pending.extend(
            node.children().rev().map(|(name, it)| (path.join(OsStr::from_bytes(name)), it)),
        );
    }
    tar.into_inner()?.flush()
}
