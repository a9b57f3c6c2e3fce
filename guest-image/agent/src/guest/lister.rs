//! Making the [`Listing`] of a mounted disk.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Dir, StatVfsMountFlags, llistxattr_query, statvfs};
use serde_bytes::ByteBuf;

use crate::files::{all_extents, open_quietly};
use crate::listing::{ListedBody, ListedNode, Listing, PlacedRun, Status};
use crate::protocol::Mount;

/// Sending more than this takes longer than a recovery in the guest.
const SENT_MIB_MAX: u64 = 8;
/// A listing of more would not fit one message.
const NAMES_MAX: usize = 100_000;

/// Space that is set aside, and reads as zeroes.
const EXTENT_UNWRITTEN: u32 = 0x800;
/// Last, unwritten, merged and shared. With any other flag, the disk does not hold the plain bytes.
const EXTENT_PLAIN_FLAGS: u32 = 0x1 | EXTENT_UNWRITTEN | 0x1000 | 0x2000;

pub struct Lister<'a> {
    pub mount: &'a Mount,
    /// In order.
    pub skipped: &'a [u64],
    pub with_content: bool,
    /// The one user whose files a sandbox can show.
    pub owner: u32,
}

impl Lister<'_> {
    pub fn list(&self) -> Result<Listing> {
        let root = PathBuf::from(&self.mount.path);
        let (space, top) = (statvfs(&root)?, root.metadata()?);
        let is_writable = !space.f_flag.contains(StatVfsMountFlags::RDONLY);
        ensure!(is_writable, "{} is read-only", root.display());
        let (mut pending, mut seen) = (vec![(root, top.ino())], HashSet::new());
        let (mut nodes, mut names, mut sent_bytes) = (Vec::new(), 0, 0);
        while let Some((path, inode)) = pending.pop() {
            let node = self.node(&path, inode, &top, &mut sent_bytes);
            let node = node.with_context(|| path.display().to_string())?;
            if let ListedBody::Folder(entries) = &node.body {
                names += entries.len();
                ensure!(names <= NAMES_MAX, "{} has over {NAMES_MAX} files", self.mount.path);
                let wanted = entries.iter().filter(|(_, inode)| {
                    self.skipped.binary_search(inode).is_err() && seen.insert(*inode)
                });
                pending.extend(wanted.map(|(name, it)| (path.join(OsStr::from_bytes(name)), *it)));
            }
            nodes.push(node);
        }
        Ok(Listing { free_bytes: space.f_bavail * space.f_frsize, nodes })
    }

    fn node(
        &self,
        path: &Path,
        inode: u64,
        top: &Metadata,
        sent_bytes: &mut u64,
    ) -> Result<ListedNode> {
        let metadata = path.symlink_metadata()?;
        let kind = metadata.file_type();
        ensure!((metadata.dev(), metadata.ino()) == (top.dev(), inode), "it is a subvolume");
        if self.with_content {
            let is_ours = metadata.uid() == self.owner || inode == top.ino();
            ensure!(is_ours, "it belongs to another user");
            ensure!(!kind.is_block_device() && !kind.is_char_device(), "it is a device");
            ensure!(llistxattr_query(path)? == 0, "it has extended attributes");
        }
        let body = match kind {
            _ if kind.is_dir() => ListedBody::Folder(entries(open_quietly(path)?)?),
            _ if !self.with_content => ListedBody::Nothing,
            _ if kind.is_file() => self.content(open_quietly(path)?, metadata.len(), sent_bytes)?,
            _ if kind.is_symlink() => {
                ListedBody::Link(path.read_link()?.into_os_string().into_vec().into())
            }
            _ => ListedBody::Nothing,
        };
        Ok(ListedNode { inode, status: status(&metadata), body })
    }

    fn content(&self, mut file: File, size: u64, sent_bytes: &mut u64) -> Result<ListedBody> {
        // btrfs has addresses of its own, and refuses data that does not match its checksum.
        if self.mount.filesystem != "btrfs" {
            let extents = all_extents(&file)?;
            if extents.iter().all(|extent| extent.flags & !EXTENT_PLAIN_FLAGS == 0) {
                let written = extents.iter().filter(|it| it.flags & EXTENT_UNWRITTEN == 0);
                let runs = written.filter(|it| it.logical < size).map(|it| PlacedRun {
                    file_offset: it.logical,
                    disk_offset: it.physical,
                    length: it.length.min(size - it.logical),
                });
                return Ok(ListedBody::Placed(runs.collect()));
            }
        }
        *sent_bytes += size;
        ensure!(
            *sent_bytes <= SENT_MIB_MAX << 20,
            "over {SENT_MIB_MAX} MiB of files can be read only through {}",
            self.mount.filesystem
        );
        let mut bytes = vec![0; size as usize];
        file.read_exact(&mut bytes)?;
        Ok(ListedBody::Bytes(bytes.into()))
    }
}

fn entries(folder: File) -> Result<Vec<(ByteBuf, u64)>> {
    let mut entries = Vec::new();
    for entry in Dir::new(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        if name != b"." && name != b".." {
            entries.push((ByteBuf::from(name), entry.ino()));
        }
    }
    Ok(entries)
}

fn status(metadata: &Metadata) -> Status {
    let nanos = |seconds: i64, rest| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
    Status {
        mode: metadata.mode(),
        size: metadata.len(),
        allocated_bytes: metadata.blocks() * 512,
        modified_nanos: nanos(metadata.mtime(), metadata.mtime_nsec()),
        changed_nanos: nanos(metadata.ctime(), metadata.ctime_nsec()),
    }
}
