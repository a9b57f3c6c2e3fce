//! Writes a planned tree as a folder of the host.
//!
//! Its files belong to whoever builds it, who can read and remove them whatever the plan says.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::host::cannot_read;
use crate::tree::{Content, Node, Patch, Tree};

pub const BLOCK_BYTES: u64 = 4096;

/// Names with the same value are hard links: the source's device and inode, then our changes.
type Identity<'a> = (u64, u64, &'a [Patch], [u32; 3]);

/// Makes the folder `dir`, and returns how many blocks of data it holds.
pub fn write(tree: &Tree, dir: &Path) -> Result<u64> {
    let mut stage = Stage { dir, first_names: HashMap::new(), data_blocks: 0 };
    fs::create_dir(dir)?;
    for (path, node) in tree.nodes() {
        stage.add(path, node).with_context(|| {
            format!("cannot stage the guest's {} in {}", path.display(), dir.display())
        })?;
    }
    Ok(stage.data_blocks)
}

struct Stage<'a> {
    dir: &'a Path,
    first_names: HashMap<Identity<'a>, PathBuf>,
    data_blocks: u64,
}

impl<'a> Stage<'a> {
    fn add(&mut self, path: &Path, node: &'a Node) -> Result<()> {
        let staged = self.dir.join(path.strip_prefix("/")?);
        let mut hole_blocks = 0;
        match &node.content {
            Content::Link(target) => symlink(target, &staged)?,
            Content::Folder => {
                fs::create_dir(&staged)?;
                fs::set_permissions(&staged, Permissions::from_mode(node.mode & 0o1777 | 0o700))?;
            }
            Content::Bytes(bytes) => write_file(&staged, node, |file| file.write_all(bytes))?,
            Content::Copy { source, patches } => {
                let from = File::open(source).with_context(|| cannot_read(source))?;
                let meta = from.metadata()?;
                let identity =
                    (meta.dev(), meta.ino(), patches.as_slice(), [node.mode, node.uid, node.gid]);
                if let Some(first) = self.first_names.get(&identity) {
                    return Ok(fs::hard_link(first, &staged)?);
                }
                write_file(&staged, node, |file| {
                    hole_blocks = copy_keeping_holes(&from, file)?;
                    patches
                        .iter()
                        .try_for_each(|(offset, bytes)| file.write_all_at(bytes, *offset as u64))
                })?;
                self.first_names.insert(identity, staged.clone());
            }
        }
        let bytes = fs::symlink_metadata(&staged)?.len();
        self.data_blocks += bytes.div_ceil(BLOCK_BYTES).saturating_sub(hole_blocks).max(1);
        Ok(())
    }
}

/// Copies a file and returns the number of whole blocks in its holes, which mke2fs leaves out. A
/// file such as `lastlog` may be far longer than the host's disk.
fn copy_keeping_holes(mut from: &File, to: &mut File) -> io::Result<u64> {
    let whole_blocks =
        |start: u64, end: u64| (end / BLOCK_BYTES).saturating_sub(start.div_ceil(BLOCK_BYTES));
    let meta = from.metadata()?;
    // This also takes the files of /proc, whose length is known only by reading them.
    if meta.blocks() * 512 >= meta.len() {
        return io::copy(&mut from, to).map(|_| 0);
    }
    let (mut hole_blocks, mut hole) = (0, 0);
    loop {
        let data = match seek(from, SeekFrom::Data(hole)) {
            Err(Errno::NXIO) => break,
            found => found?,
        };
        hole_blocks += whole_blocks(hole, data);
        hole = seek(from, SeekFrom::Hole(data))?;
        from.seek(io::SeekFrom::Start(data))?;
        to.seek(io::SeekFrom::Start(data))?;
        io::copy(&mut from.take(hole - data), to)?;
    }
    if hole < meta.len() {
        to.set_len(meta.len())?;
    }
    Ok(hole_blocks + whole_blocks(hole, meta.len()))
}

/// Set-id bits are left out: on the host they would lend out the builder's own rights.
fn write_file(
    path: &Path,
    node: &Node,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    fill(&mut file)?;
    file.set_modified(
        UNIX_EPOCH + Duration::from_secs(node.mtime.clamp(0, i32::MAX.into()) as u64),
    )?;
    file.set_permissions(Permissions::from_mode(node.mode & 0o777 | 0o600))
}
