//! Writes a planned tree as an ext4 image, without root.
//!
//! `mke2fs -d` copies a staged folder, whose files belong to whoever builds and must be readable by
//! them. `debugfs` then sets each owner and mode that differs from the plan.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::stage::{self, BLOCK_BYTES};
use crate::host::{find_program, folder_of, name_of, run};
use crate::tree::Tree;

const INODE_BYTES: u64 = 256;
/// Spelt out so that the host's `mke2fs.conf` cannot add one that the guest's kernel lacks. With
/// no checksums and no journal there is less for an emulated CPU to do.
const FEATURES: &str =
    "none,extent,filetype,sparse_super,large_file,huge_file,dir_index,dir_nlink,ext_attr,flex_bg";

pub fn write(tree: &Tree, scratch: &Path, image: &Path) -> Result<()> {
    let (mke2fs, debugfs) = (find_program("mke2fs")?, find_program("debugfs")?);
    let staged = scratch.join("tree");
    let data_blocks = stage::write(tree, &staged)?;

    let inodes = tree.nodes().count() as u64 + 64;
    // The margin is for bitmaps, extent trees and long folders. What is unused stays a hole.
    let blocks = (data_blocks + inodes * 2 * INODE_BYTES / BLOCK_BYTES) * 103 / 100 + 256;
    File::create(image)?.set_len(blocks * BLOCK_BYTES)?;
    // Both tools read what follows a `?` in the image's path as options, so they get its name alone.
    run(Command::new(mke2fs)
        .args(["-q", "-F", "-t", "ext4", "-T", "default", "-m", "0", "-O", FEATURES])
        .args(["-E", "root_owner=0:0,no_copy_xattrs,nodiscard"])
        .args(["-b", &BLOCK_BYTES.to_string(), "-I", &INODE_BYTES.to_string()])
        // Each group of 32,768 blocks rounds its share of the inodes down.
        .args(["-N", &(inodes + 16 * blocks.div_ceil(32_768)).to_string(), "-d"])
        .arg(&staged)
        .arg(name_of(image))
        .current_dir(folder_of(image)))?;

    let script = scratch.join("fixes");
    fs::write(&script, fixes(tree, &staged)?)?;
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

/// The commands for debugfs that give each file the owner and the mode of the plan.
fn fixes(tree: &Tree, staged: &Path) -> Result<Vec<u8>> {
    let mut commands = Vec::new();
    for (path, node) in tree.nodes() {
        let meta = fs::symlink_metadata(staged.join(path.strip_prefix("/")?))?;
        let mode = meta.mode() & !0o7777 | node.mode;
        for (field, staged, planned) in [
            ("uid", meta.uid(), node.uid),
            ("gid", meta.gid(), node.gid),
            ("mode", meta.mode(), mode),
        ] {
            if staged != planned {
                commands.extend(fix(path, field, planned)?);
            }
        }
    }
    commands.extend(b"sif / mode 040755\n");
    Ok(commands)
}

fn fix(path: &Path, field: &str, value: u32) -> Result<Vec<u8>> {
    let name = path.as_os_str().as_encoded_bytes();
    ensure!(
        !name.contains(&b'\n') && !name.contains(&b'\r'),
        "cannot stage the guest's {}: its name holds a line break; rename it",
        path.display()
    );
    let quoted = name.split(|&byte| byte == b'"').collect::<Vec<_>>().join(&b"\"\""[..]);
    Ok([b"sif \"", &quoted[..], format!("\" {field} {value}\n").as_bytes()].concat())
}
