//! Growing a mounted filesystem, by the calls that resize2fs, xfs_growfs and btrfs make.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use rustix::fs::statvfs;

use crate::protocol::Mount;

const EXT4_IOC_RESIZE_FS: libc::c_ulong = 0x4008_6610;
const XFS_IOC_FSGROWFSDATA: libc::c_ulong = 0x4010_586E;
const BTRFS_IOC_RESIZE: libc::c_ulong = 0x5000_9403;
/// The share of an xfs that inodes may take, in percent. This is mkfs's default.
const XFS_INODE_SHARE: u64 = 25;

/// Makes the filesystem as large as its disk. Returns false if it already was.
pub fn fill_disk(disk: &str, mount: &Mount) -> Result<bool> {
    let before = statvfs(&mount.path)?;
    let blocks = File::open(format!("/dev/{disk}"))?.seek(SeekFrom::End(0))? / before.f_bsize;
    // The first two words of each request's argument. btrfs takes a device, and then a text.
    let (request, words) = match &*mount.filesystem {
        "ext4" => (EXT4_IOC_RESIZE_FS, [blocks, 0]),
        "xfs" => (XFS_IOC_FSGROWFSDATA, [blocks, XFS_INODE_SHARE]),
        _ => (BTRFS_IOC_RESIZE, [0, u64::from_ne_bytes(*b"max\0\0\0\0\0")]),
    };
    let (root, mut argument) = (File::open(&mount.path)?, [0u64; 512]);
    argument[..2].copy_from_slice(&words);
    // SAFETY: each request only reads its argument, and the largest of those has 4096 bytes.
    if unsafe { libc::ioctl(root.as_raw_fd(), request, argument.as_ptr()) } != 0 {
        return Err(io::Error::last_os_error()).with_context(|| format!("growing {}", mount.path));
    }
    Ok(statvfs(&mount.path)?.f_blocks > before.f_blocks)
}
