//! Writes a planned tree as an ext4 image, without root.
//!
//! `mke2fs -d` copies a staged folder, whose files belong to whoever builds and must be readable by
//! them. `debugfs` then sets each owner and mode that differs from the plan.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::host::{cannot_read, find_program, folder_of, name_of, run};
use crate::tree::{Content, Node, Patch, Tree};

const BLOCK_BYTES: u64 = 4096;
const INODE_BYTES: u64 = 256;
/// Spelt out so that the host's `mke2fs.conf` cannot add one that the guest's kernel lacks. With
/// no checksums and no journal there is less for an emulated CPU to do.
const FEATURES: &str =
    "none,extent,filetype,sparse_super,large_file,huge_file,dir_index,dir_nlink,ext_attr,flex_bg";

/// Names with the same value are hard links: the source's device and inode, then our changes.
type Identity<'a> = (u64, u64, &'a [Patch], [u32; 3]);

pub fn write(tree: &Tree, scratch: &Path, image: &Path) -> Result<()> {
    let (mke2fs, debugfs) = (find_program("mke2fs")?, find_program("debugfs")?);
    let mut stage = Stage {
        dir: scratch.join("tree"),
        first_names: HashMap::new(),
        data_blocks: 0,
        fixes: Vec::new(),
    };
    fs::create_dir(&stage.dir)?;
    for (path, node) in tree.nodes() {
        stage.add(path, node).with_context(|| {
            format!("cannot stage the guest's {} in {}", path.display(), scratch.display())
        })?;
    }

    let inodes = tree.nodes().count() as u64 + 64;
    // The margin is for bitmaps, extent trees and long folders. What is unused stays a hole.
    let blocks = (stage.data_blocks + inodes * 2 * INODE_BYTES / BLOCK_BYTES) * 103 / 100 + 256;
    File::create(image)?.set_len(blocks * BLOCK_BYTES)?;
    // Both tools read what follows a `?` in the image's path as options, so they get its name alone.
    run(Command::new(mke2fs)
        .args(["-q", "-F", "-t", "ext4", "-T", "default", "-m", "0", "-O", FEATURES])
        .args(["-E", "root_owner=0:0,no_copy_xattrs,nodiscard"])
        .args(["-b", &BLOCK_BYTES.to_string(), "-I", &INODE_BYTES.to_string()])
        // Each group of 32,768 blocks rounds its share of the inodes down.
        .args(["-N", &(inodes + 16 * blocks.div_ceil(32_768)).to_string(), "-d"])
        .arg(&stage.dir)
        .arg(name_of(image))
        .current_dir(folder_of(image)))?;

    let script = scratch.join("fixes");
    stage.fixes.extend(b"sif / mode 040755\n");
    fs::write(&script, &stage.fixes)?;
    let output = run(Command::new(debugfs)
        .arg("-w")
        .arg("-f")
        .arg(script)
        .arg(name_of(image))
        .current_dir(folder_of(image)))?;
    // debugfs exits with 0 whatever happens, and prints only its version here when all is well.
    let stderr = String::from_utf8_lossy(&output.stderr);
    let complaint = stderr.lines().find(|line| !line.starts_with("debugfs "));
    ensure!(
        complaint.is_none(),
        "debugfs could not set owners in {}: {}",
        image.display(),
        complaint.unwrap_or_default()
    );
    Ok(())
}

struct Stage<'a> {
    dir: PathBuf,
    first_names: HashMap<Identity<'a>, PathBuf>,
    data_blocks: u64,
    /// Commands for debugfs.
    fixes: Vec<u8>,
}

impl<'a> Stage<'a> {
    fn add(&mut self, path: &Path, node: &'a Node) -> Result<()> {
        let staged = self.dir.join(path.strip_prefix("/")?);
        let mut hole_blocks = 0;
        match &node.content {
            Content::Link(target) => symlink(target, &staged)?,
            Content::Folder => {
                fs::create_dir(&staged)?;
                fs::set_permissions(&staged, Permissions::from_mode(node.mode & 0o777 | 0o700))?;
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
        let meta = fs::symlink_metadata(&staged)?;
        self.data_blocks += meta.len().div_ceil(BLOCK_BYTES).saturating_sub(hole_blocks).max(1);
        let mode = meta.mode() & !0o7777 | node.mode;
        for (field, staged, planned) in [
            ("uid", meta.uid(), node.uid),
            ("gid", meta.gid(), node.gid),
            ("mode", meta.mode(), mode),
        ] {
            if staged != planned {
                self.fix(path, field, planned)?;
            }
        }
        Ok(())
    }

    fn fix(&mut self, path: &Path, field: &str, value: u32) -> Result<()> {
        let name = path.as_os_str().as_encoded_bytes();
        ensure!(
            !name.contains(&b'\n') && !name.contains(&b'\r'),
            "its name holds a line break; rename it"
        );
        let quoted = name.split(|&byte| byte == b'"').collect::<Vec<_>>().join(&b"\"\""[..]);
        self.fixes
            .extend([b"sif \"", &quoted[..], format!("\" {field} {value}\n").as_bytes()].concat());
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

/// Set-id bits are left to debugfs: on the host they would lend out the builder's own rights.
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
