//! The boundary with the operating system. All of the engine's I/O goes through [`Fs`].
//!
//! The engine assumes no more than this: a file's bytes and length are durable once the file is
//! synced; a name is durable once its directory is synced; a rename is atomic; and a crash leaves
//! each sector with its old bytes or those of one write.

mod disk;
mod os;

use std::io::Result;
use std::path::Path;

pub use disk::{Disk, File};
pub use os::OsFs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    Existing,
    /// Creates the file if it is missing, and keeps its content otherwise.
    Create,
    /// An existing file, with `O_DSYNC`.
    DataSync,
    /// An existing file, with `O_SYNC`.
    FullSync,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    Fsync,
    Fdatasync,
    /// `sync_file_range`, without waiting. It makes nothing durable.
    StartWriteback,
    /// `sync_file_range`, waiting. It makes nothing durable either.
    AwaitWriteback,
}

pub trait Fs: Send + Sync {
    fn open(&self, path: &Path, how: Open) -> Result<Box<dyn Handle>>;
    fn create_dir_all(&self, path: &Path) -> Result<()>;
    fn list(&self, dir: &Path) -> Result<Vec<String>>;
    fn rename(&self, from: &Path, to: &Path) -> Result<()>;
    fn remove(&self, path: &Path) -> Result<()>;
    fn sync_dir(&self, dir: &Path) -> Result<()>;
    /// Syncs the whole filesystem that holds `dir`.
    fn sync_filesystem(&self, dir: &Path) -> Result<()>;
}

/// An open file. Each method is one system call, so reads and writes may come up short.
pub trait Handle: Send + Sync {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> Result<usize>;
    fn size(&self) -> Result<u64>;
    fn set_size(&self, size: u64) -> Result<()>;
    fn allocate(&self, offset: u64, length: u64) -> Result<()>;
    fn flush(&self, how: Flush) -> Result<()>;
}
