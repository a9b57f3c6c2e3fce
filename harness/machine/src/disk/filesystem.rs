//! What the disk must know of the filesystems on it: how to make one, and what must not tear.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use crashfarm_config::settings::{Filesystem, Volume};
use crashfarm_core::Sectors;

const KIB: u64 = 1 << 10;
const JBD2_MAGIC: [u8; 4] = [0xC0, 0x3B, 0x39, 0x98];

pub fn mkfs_program(filesystem: Filesystem) -> &'static str {
    match filesystem {
        Filesystem::Ext4 => "mke2fs",
        Filesystem::Xfs => "mkfs.xfs",
        Filesystem::Btrfs => "mkfs.btrfs",
        Filesystem::Posix => unreachable!("a posix volume has no disk"),
    }
}

/// Makes an empty filesystem in a new sparse file.
pub fn make(volume: &Volume, path: &Path) -> Result<()> {
    let defaults: &[&str] = match volume.fs {
        // A small volume gets the block size of a real one, and root gets no space of its own.
        Filesystem::Ext4 => &["-q", "-F", "-t", "ext4", "-b", "4096", "-m", "0"],
        _ => &["-q", "-f"],
    };
    let options = shlex::split(&volume.mkfs_options).context("mkfs_options has an open quote")?;
    File::create(path)?.set_len(volume.size.0)?;
    let program = mkfs_program(volume.fs);
    let mut command = Command::new(crashfarm_image::find_program(program)?);
    let output = command.args(defaults).args(options).arg(path).stdin(Stdio::null()).output()?;
    ensure!(
        output.status.success(),
        "{program}: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(File::options().write(true).open(path)?.set_len(volume.disk_bytes())?)
}

/// Whether the filesystem counts on this write reaching the disk whole or not at all.
pub fn must_not_tear(filesystem: Filesystem, sectors: Sectors, bytes: &[u8]) -> bool {
    let superblock = |start: u64| -> Range<u64> { start..start + 4 * KIB };
    match filesystem {
        // The journal's own blocks are like the superblock: Linux 6.1 will not mount after a
        // torn commit block, which says nothing about the program under test.
        Filesystem::Ext4 => {
            sectors.touches_bytes(&superblock(0))
                || bytes.chunks(KIB as usize).any(|block| block.starts_with(&JBD2_MAGIC))
        }
        Filesystem::Xfs => sectors.touches_bytes(&superblock(0)),
        Filesystem::Btrfs => [64 * KIB, 64 << 20, 256 << 30]
            .iter()
            .any(|&copy| sectors.touches_bytes(&superblock(copy))),
        Filesystem::Posix => false,
    }
}
