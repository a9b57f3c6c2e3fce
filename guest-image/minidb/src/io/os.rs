//! [`Fs`] on Linux: plain system calls, and no policy.

use std::fs::{self, File};
use std::io::{Error, Result};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::FallocateFlags;

use super::{Flush, Fs, Handle, Open};

pub struct OsFs;

impl Fs for OsFs {
    fn open(&self, path: &Path, how: Open) -> Result<Box<dyn Handle>> {
        let flags = match how {
            Open::Existing => 0,
            Open::Create => libc::O_CREAT,
            Open::DataSync => libc::O_DSYNC,
            Open::FullSync => libc::O_SYNC,
        };
        let file = File::options().read(true).write(true).custom_flags(flags).open(path)?;
        Ok(Box::new(file))
    }

    fn create_dir_all(&self, path: &Path) -> Result<()> {
        fs::create_dir_all(path)
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        fs::read_dir(dir)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        fs::remove_file(path)
    }

    fn sync_dir(&self, dir: &Path) -> Result<()> {
        File::open(dir)?.sync_all()
    }

    fn sync_filesystem(&self, dir: &Path) -> Result<()> {
        Ok(rustix::fs::syncfs(File::open(dir)?)?)
    }
}

impl Handle for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        FileExt::read_at(self, buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> Result<usize> {
        FileExt::write_at(self, bytes, offset)
    }

    fn size(&self) -> Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn set_size(&self, size: u64) -> Result<()> {
        self.set_len(size)
    }

    fn allocate(&self, offset: u64, length: u64) -> Result<()> {
        Ok(rustix::fs::fallocate(self, FallocateFlags::empty(), offset, length)?)
    }

    fn flush(&self, how: Flush) -> Result<()> {
        let wait = libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
        let flags = match how {
            Flush::Fsync => return self.sync_all(),
            Flush::Fdatasync => return self.sync_data(),
            Flush::StartWriteback => libc::SYNC_FILE_RANGE_WRITE,
            Flush::AwaitWriteback => libc::SYNC_FILE_RANGE_WRITE | wait,
        };
        // SAFETY: the call takes no pointers, and `self` keeps the descriptor open.
        match unsafe { libc::sync_file_range(self.as_raw_fd(), 0, 0, flags) } {
            0 => Ok(()),
            _ => Err(Error::last_os_error()),
        }
    }
}
