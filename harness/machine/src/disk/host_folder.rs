//! A folder of the host as the starting state of a posix volume.
//!
//! Only the names are read at first. A file's bytes are read when they are needed, and never written.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use crashfarm_core::posix::{Extended, NodeParts, Tree};
use crashfarm_core::{Inode, Payloads};
use rustix::fs::{Access, access, lgetxattr, llistxattr, llistxattr_query};

const FILES_MAX: usize = 200_000;
const GIB_MAX: u64 = 4;
/// The most that Linux allows for an extended attribute, and for all of a file's names of them.
const ATTRIBUTE_BYTES_MAX: usize = 64 << 10;

/// The bytes of a folder's files, as if they lay one after the other.
#[derive(Default)]
struct HostFiles {
    files: Vec<HostFile>,
    byte_count: u64,
}

struct HostFile {
    offset: u64,
    path: PathBuf,
    /// Its size and its time when it was listed.
    version: (u64, i64),
}

fn version(metadata: &Metadata) -> (u64, i64) {
    let seconds = metadata.mtime().saturating_mul(1_000_000_000);
    (metadata.len(), seconds.saturating_add(metadata.mtime_nsec()))
}

/// Returns the tree, and the bytes of its files in all. A folder that is too large is refused as
/// soon as that shows. The folder `left_out` is crashfarm's own. What this user cannot read gets no
/// permissions, so that programs are refused as they would be.
pub fn scan(root: &Path, left_out: &Path) -> Result<(Tree, u64)> {
    let cannot_read = |path: &Path| format!("cannot read {}", path.display());
    let metadata = fs::metadata(root).with_context(|| cannot_read(root))?;
    ensure!(metadata.is_dir(), "{} is not a folder", root.display());
    let (mut nodes, mut store) = (vec![node(root, &metadata)], HostFiles::default());
    let (mut pending, mut hard_links) = (vec![(root.to_owned(), 0)], HashMap::new());
    while let Some((folder, parent)) = pending.pop() {
        for entry in fs::read_dir(&folder).with_context(|| cannot_read(&folder))? {
            let entry = entry.with_context(|| cannot_read(&folder))?;
            let path = entry.path();
            let metadata = match entry.metadata() {
                _ if path == left_out => continue,
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                metadata => metadata.with_context(|| cannot_read(&path))?,
            };
            let mut index = nodes.len();
            if metadata.is_file() && metadata.nlink() > 1 {
                index = *hard_links.entry((metadata.dev(), metadata.ino())).or_insert(index);
            }
            nodes[parent].children.push((entry.file_name().as_bytes().into(), Inode(index as u32)));
            if index < nodes.len() {
                continue;
            }
            nodes.push(node(&path, &metadata));
            let needed =
                if metadata.is_dir() { Access::READ_OK | Access::EXEC_OK } else { Access::READ_OK };
            if !metadata.is_symlink() && access(&path, needed).is_err() {
                nodes[index].mode &= libc::S_IFMT;
            } else if metadata.is_dir() {
                pending.push((path, index));
            } else if metadata.is_symlink() {
                nodes[index].link_target =
                    Some(fs::read_link(&path)?.as_os_str().as_bytes().into());
            } else if metadata.is_file() && metadata.len() > 0 {
                nodes[index].data_runs.push(0..metadata.len());
                store.files.push(HostFile {
                    offset: store.byte_count,
                    path,
                    version: version(&metadata),
                });
                store.byte_count += metadata.len();
            }
            ensure!(
                nodes.len() <= FILES_MAX && store.byte_count <= GIB_MAX << 30,
                "{} is too large: the limit is {FILES_MAX} files and {GIB_MAX} GiB\nname a smaller \
                 folder, or copy the files that matter to one",
                root.display()
            );
        }
    }
    let byte_count = store.byte_count;
    Ok((NodeParts::assemble(&nodes, Arc::new(store), 0)?, byte_count))
}

fn node(path: &Path, metadata: &Metadata) -> NodeParts {
    let ((size, modified_nanos), extended) = (version(metadata), extended(path));
    NodeParts { mode: metadata.mode(), modified_nanos, extended, size, ..NodeParts::default() }
}

/// The extended attributes of the user that can be read.
fn extended(path: &Path) -> Extended {
    if !llistxattr_query(path).is_ok_and(|length| length > 0) {
        return Extended::new();
    }
    let (mut names, mut value) = (vec![0_u8; ATTRIBUTE_BYTES_MAX], vec![0_u8; ATTRIBUTE_BYTES_MAX]);
    let length = llistxattr(path, &mut names[..]).unwrap_or(0);
    let names = names[..length].split(|&byte| byte == 0).filter(|it| it.starts_with(b"user."));
    let read = |name: &[u8]| {
        let length = lgetxattr(path, name, &mut value[..]).ok()?;
        Some((name.into(), value[..length].into()))
    };
    names.filter_map(read).collect()
}

impl Payloads for HostFiles {
    fn byte_count(&self) -> u64 {
        self.byte_count
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let host = &self.files[self.files.partition_point(|it| it.offset <= offset) - 1];
        let mut read = || {
            let file = File::open(&host.path)?;
            let result = file.read_exact_at(buffer, offset - host.offset);
            let is_same = version(&file.metadata()?) == host.version;
            if is_same { result } else { Err(io::Error::other("it has changed during the run")) }
        };
        read()
            .map_err(|error| io::Error::other(format!("reading {}: {error}", host.path.display())))
    }
}
