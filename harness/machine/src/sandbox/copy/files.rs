//! Changing the files of a copy from outside its sandbox.
//!
//! A program may have left links that lead to the host's files, so nothing here follows one. It may
//! also have taken away permissions, which only their owner's chmod gets back.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use crashfarm_core::Source;
use crashfarm_core::posix::Node;
use rustix::fs::{
    AtFlags, Dir, FallocateFlags, Mode, OFlags, ResolveFlags, Timespec, Timestamps, chmod,
    fallocate, fchmod, flistxattr, flistxattr_query, fremovexattr, futimens, openat2, unlinkat,
};
use rustix::io::Errno;

use super::watch::path_of;

/// It stays in the processor's cache between the read and the write.
const COPY_BYTES: u64 = 128 << 10;
/// The most that the names of a file's extended attributes can take.
const ATTRIBUTE_NAMES_BYTES: usize = 64 << 10;

/// Opens what lies at a path below a folder. With `CREATE`, it is a new file.
pub fn open(folder: impl AsFd, path: &[u8], flags: OFlags) -> io::Result<OwnedFd> {
    let open = |flags: OFlags| {
        let mode =
            if flags.contains(OFlags::CREATE) { Mode::RUSR | Mode::WUSR } else { Mode::empty() };
        let below = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        openat2(&folder, path, flags | OFlags::CLOEXEC, mode, below)
    };
    match open(flags) {
        Err(Errno::ACCESS) => {
            chmod(path_of(&open(OFlags::PATH)?), Mode::RWXU)?;
            Ok(open(flags)?)
        }
        opened => Ok(opened?),
    }
}

/// Opens a folder so that its names can be changed. Its mode is then no longer its own.
pub fn open_folder(above: impl AsFd, path: &[u8]) -> io::Result<OwnedFd> {
    let folder = open(above, path, OFlags::RDONLY | OFlags::DIRECTORY)?;
    fchmod(&folder, Mode::RWXU)?;
    Ok(folder)
}

/// Removes a name with all that lies below it, if it exists.
pub fn remove(folder: &OwnedFd, name: &[u8]) -> io::Result<()> {
    match unlinkat(folder, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(Errno::ISDIR) => {
            empty(&open_folder(folder, name)?)?;
            Ok(unlinkat(folder, name, AtFlags::REMOVEDIR)?)
        }
        Err(error) => Err(error.into()),
    }
}

pub fn empty(folder: &OwnedFd) -> io::Result<()> {
    let entries = Dir::read_from(folder)?.collect::<Result<Vec<_>, _>>()?;
    let names = entries.iter().map(|entry| entry.file_name().to_bytes());
    names.filter(|name| !matches!(*name, b"." | b"..")).try_for_each(|name| remove(folder, name))
}

/// Writes some of a source's bytes to their place in a file.
pub fn write(file: &File, source: &Source<'_>, bytes: Range<u64>) -> io::Result<()> {
    let mut buffer = vec![0; COPY_BYTES.min(bytes.end - bytes.start) as usize];
    for start in bytes.clone().step_by(COPY_BYTES as usize) {
        let piece = &mut buffer[..COPY_BYTES.min(bytes.end - start) as usize];
        source.store.read(source.offset + (start - source.bytes.start), piece)?;
        file.write_all_at(piece, start)?;
    }
    Ok(())
}

pub fn punch_hole(file: &File, bytes: &Range<u64>) -> io::Result<()> {
    let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(fallocate(file, hole, bytes.start, bytes.end - bytes.start)?)
}

pub fn times_of(node: &Node) -> Timestamps {
    const NANOS: i64 = 1_000_000_000;
    let nanos = node.modified_nanos;
    let time = Timespec { tv_sec: nanos.div_euclid(NANOS), tv_nsec: nanos.rem_euclid(NANOS) };
    Timestamps { last_access: time, last_modification: time }
}

pub fn set_attributes(file: impl AsFd, node: &Node) -> io::Result<()> {
    futimens(&file, &times_of(node))?;
    Ok(fchmod(&file, Mode::from_raw_mode(node.mode))?)
}

/// Takes away the extended attributes that a program may have set. A security module's stay.
pub fn clear_extended_attributes(file: impl AsFd) -> io::Result<()> {
    if flistxattr_query(&file)? == 0 {
        return Ok(());
    }
    let mut names = vec![0_u8; ATTRIBUTE_NAMES_BYTES];
    let length = flistxattr(&file, &mut names[..])?;
    let names = names[..length].split(|&byte| byte == 0);
    let mut names = names.filter(|name| name.starts_with(b"user.") || name.starts_with(b"system."));
    Ok(names.try_for_each(|name| fremovexattr(&file, name))?)
}
