//! Looking at the files of a volume without changing it.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use crashfarm_core::attributes_row;
use crashfarm_core::{FOLDER_VALUE, SPECIAL_VALUE, file_value, link_value, text};
use globset::GlobBuilder;
use rustix::fs::Dir;
use rustix::time::{ClockId, clock_gettime};

use crate::btrfs;
use crate::protocol::{FileExtent, FileLayout, Selection};

/// The value of a file whose bytes do not match the filesystem's checksum.
const UNREADABLE_VALUE: &str = "unreadable";

/// A moment on the clock that stamps files: seconds and nanoseconds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(i64, i64);

impl Stamp {
    pub fn now() -> Stamp {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        Stamp(now.tv_sec, now.tv_nsec)
    }

    pub fn of_change(metadata: &Metadata) -> Stamp {
        Stamp(metadata.ctime(), metadata.ctime_nsec())
    }
}

/// Opens for reading without touching the access time, which would be a write.
pub fn open_quietly(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_NOATIME | libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)
}

/// Each path below `root`, relative to it, with the value by which the judge knows its content.
pub fn values(root: &str, with_modes: bool) -> Result<Vec<(String, String)>> {
    let mut values = Vec::new();
    for (path, metadata) in walk(root).into_iter().skip(1) {
        let value = match metadata.file_type() {
            kind if kind.is_file() => match file_value(open_quietly(&path)?, metadata.len()) {
                Err(error) if error.raw_os_error() == Some(libc::EIO) => {
                    UNREADABLE_VALUE.to_owned()
                }
                value => value?,
            },
            kind if kind.is_dir() => FOLDER_VALUE.to_owned(),
            kind if kind.is_symlink() => link_value(path.read_link()?.as_os_str().as_bytes()),
            _ => SPECIAL_VALUE.to_owned(),
        };
        let path = text::decode(path.strip_prefix(root)?.as_os_str().as_bytes());
        values.extend(
            with_modes.then(|| attributes_row(&path, metadata.mode(), &Default::default())),
        );
        values.push((path, value));
    }
    Ok(values)
}

/// Everything at and below `root`, sorted. What vanishes meanwhile is left out.
pub fn walk(root: &str) -> Vec<(PathBuf, Metadata)> {
    let mut found = Vec::new();
    let mut pending = vec![PathBuf::from(root)];
    while let Some(path) = pending.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        if metadata.is_dir()
            && let Some(entries) = open_quietly(&path).ok().and_then(|dir| Dir::new(dir).ok())
        {
            for entry in entries.flatten() {
                let name = entry.file_name().to_bytes();
                if name != b"." && name != b".." {
                    pending.push(path.join(std::ffi::OsStr::from_bytes(name)));
                }
            }
        }
        found.push((path, metadata));
    }
    found.sort_by(|a, b| a.0.as_os_str().cmp(b.0.as_os_str()));
    found
}

/// Where the selected files lie on the disk. `opened` is when the session began.
pub fn layout(root: &str, select: &Selection, opened: Stamp) -> Result<Vec<FileLayout>> {
    let glob =
        select.glob.as_deref().map(|glob| GlobBuilder::new(glob).literal_separator(true).build());
    let matcher = glob.transpose()?.map(|glob| glob.compile_matcher());
    let files = walk(root).into_iter().filter(|(path, metadata)| {
        metadata.is_file()
            && (!select.written || Stamp::of_change(metadata) >= opened)
            && matcher.as_ref().is_none_or(|matcher| matcher.is_match(path))
    });
    let stripes = btrfs::stripes(&open_quietly(root.as_ref())?)?;
    let layouts = files.filter_map(|(path, metadata)| {
        let all = open_quietly(&path).and_then(|file| all_extents(&file)).ok()?;
        let is_placed = |extent: &FiemapExtent| extent.flags & EXTENT_UNPLACED == 0;
        let placed = all.iter().filter(|it| is_placed(it)).map(|extent| FileExtent {
            file_offset: extent.logical,
            disk_bytes: extent.physical..extent.physical + extent.length,
        });
        Some(FileLayout {
            path: text::decode(path.as_os_str().as_bytes()),
            inode: metadata.ino(),
            extents: match &stripes {
                Some(stripes) => placed.flat_map(|it| btrfs::on_disk(stripes, it)).collect(),
                None => placed.collect(),
            },
            is_complete: all.iter().all(is_placed),
        })
    });
    Ok(layouts.collect())
}

const FS_IOC_FIEMAP: libc::c_ulong = 0xC020_660B;
const EXTENT_LAST: u32 = 0x1;
/// Unknown, not yet allocated, encoded, or packed with metadata: no plain place on the disk.
const EXTENT_UNPLACED: u32 = 0x2 | 0x4 | 0x8 | 0x100;
const EXTENTS_PER_CALL: usize = 32;

#[repr(C)]
#[derive(Default)]
struct Fiemap {
    start: u64,
    length: u64,
    flags: u32,
    mapped: u32,
    capacity: u32,
    reserved: u32,
    extents: [FiemapExtent; EXTENTS_PER_CALL],
}

#[repr(C)]
#[derive(Clone, Default)]
pub struct FiemapExtent {
    pub logical: u64,
    pub physical: u64,
    pub length: u64,
    reserved_wide: [u64; 2],
    pub flags: u32,
    reserved: [u32; 3],
}

/// A file's extents as the kernel gives them, in order.
pub fn all_extents(file: &File) -> io::Result<Vec<FiemapExtent>> {
    let mut found = Vec::new();
    let mut start = 0;
    loop {
        let capacity = EXTENTS_PER_CALL as u32;
        let mut map = Fiemap { start, length: u64::MAX - start, capacity, ..Fiemap::default() };
        // SAFETY: `map` has the kernel's layout, and room for the `capacity` extents it declares.
        if unsafe { libc::ioctl(file.as_raw_fd(), FS_IOC_FIEMAP, &mut map) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let mapped = &map.extents[..map.mapped as usize];
        found.extend_from_slice(mapped);
        match mapped.last() {
            Some(last) if last.flags & EXTENT_LAST == 0 => start = last.logical + last.length,
            _ => return Ok(found),
        }
    }
}
