//! The engine's I/O policy, on top of [`Fs`].
//!
//! Writes are complete or they fail, and errors name the file. After one failed sync every write
//! and sync fails: the kernel may have dropped the dirty pages, so a later success proves nothing.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::{Flush, Fs, Handle, Open};
use crate::error::{Code, Error, Result};
use crate::{Bug, Settings};

const ZERO_FILL_BYTES: u64 = 256 << 10;

/// The two directories and the rules for using them, shared by every part of the engine.
pub struct Disk {
    pub data_dir: PathBuf,
    pub wal_dir: PathBuf,
    pub settings: Settings,
    pub bug: Bug,
    fs: Arc<dyn Fs>,
    fsync: AtomicBool,
    stopped: OnceLock<Error>,
}

impl Disk {
    pub fn new(
        fs: Arc<dyn Fs>,
        data_dir: PathBuf,
        wal_dir: PathBuf,
        settings: Settings,
        bug: Bug,
    ) -> Arc<Disk> {
        let fsync = AtomicBool::new(settings.fsync);
        Arc::new(Disk { data_dir, wal_dir, settings, bug, fs, fsync, stopped: OnceLock::new() })
    }

    pub fn fsync(&self) -> bool {
        self.fsync.load(Ordering::SeqCst)
    }

    /// Switching on also makes up for every sync that was skipped while it was off.
    pub fn set_fsync(&self, on: bool) -> Result<()> {
        self.fsync.store(on, Ordering::SeqCst);
        self.sync_everything()
    }

    pub fn open(self: &Arc<Self>, path: PathBuf, how: Open) -> Result<File> {
        let handle = self.fs.open(&path, how).map_err(|cause| Error::os("open", &path, &cause))?;
        Ok(File { disk: self.clone(), path, how, handle })
    }

    pub fn open_if_exists(self: &Arc<Self>, path: PathBuf) -> Result<Option<File>> {
        let how = Open::Existing;
        match self.fs.open(&path, how) {
            Ok(handle) => Ok(Some(File { disk: self.clone(), path, how, handle })),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(Error::os("open", &path, &cause)),
        }
    }

    pub fn create_dir(&self, dir: &Path) -> Result<()> {
        self.fs.create_dir_all(dir).map_err(|cause| Error::os("create", dir, &cause))
    }

    /// The names in a directory, sorted. A missing directory has none.
    pub fn list(&self, dir: &Path) -> Result<Vec<String>> {
        let mut names = match self.fs.list(dir) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
            result => result.map_err(|cause| Error::os("list", dir, &cause))?,
        };
        names.sort();
        Ok(names)
    }

    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.fs.rename(from, to).map_err(|cause| Error::os("rename", from, &cause))
    }

    pub fn remove_if_exists(&self, path: &Path) -> Result<()> {
        match self.fs.remove(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            result => result.map_err(|cause| Error::os("remove", path, &cause)),
        }
    }

    pub fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.sync(dir, || self.fs.sync_dir(dir))
    }

    pub fn sync_everything(&self) -> Result<()> {
        self.sync(&self.wal_dir, || self.fs.sync_filesystem(&self.wal_dir))?;
        self.sync(&self.data_dir, || self.fs.sync_filesystem(&self.data_dir))
    }

    fn sync(&self, path: &Path, call: impl FnOnce() -> io::Result<()>) -> Result<()> {
        self.check_running()?;
        if !self.fsync() {
            return Ok(());
        }
        call().map_err(|cause| self.stop(Error::os("fsync", path, &cause)))
    }

    fn stop(&self, cause: Error) -> Error {
        self.stopped.get_or_init(|| Code::Stopped.because(cause.message)).clone()
    }

    fn check_running(&self) -> Result<()> {
        self.stopped.get().cloned().map_or(Ok(()), Err)
    }
}

pub struct File {
    disk: Arc<Disk>,
    path: PathBuf,
    how: Open,
    handle: Box<dyn Handle>,
}

impl File {
    /// Whether each write is durable by the time it returns.
    pub fn is_synchronous(&self) -> bool {
        matches!(self.how, Open::DataSync | Open::FullSync)
    }

    /// Fills `buffer`, unless the file ends first. Returns the number of bytes read.
    pub fn read(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let mut done = 0;
        while done < buffer.len() {
            let result = self.handle.read_at(&mut buffer[done..], offset + done as u64);
            match self.explain("read", result)? {
                0 => break,
                count => done += count,
            }
        }
        Ok(done)
    }

    pub fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.disk.check_running()?;
        match self.explain("write", self.write_all(bytes, offset)) {
            // There is no telling whether the write failed or the sync inside it.
            Err(error) if self.is_synchronous() => Err(self.disk.stop(error)),
            result => result,
        }
    }

    fn write_all(&self, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
        while !bytes.is_empty() {
            let count = self.handle.write_at(bytes, offset)?;
            if self.disk.bug == Bug::IgnoreShortWrite {
                break;
            }
            if count == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
            bytes = &bytes[count..];
            offset += count as u64;
        }
        Ok(())
    }

    pub fn write_zeros(&self, from: u64, to: u64) -> Result<()> {
        let zeros = vec![0; (to - from).min(ZERO_FILL_BYTES) as usize];
        for offset in (from..to).step_by(ZERO_FILL_BYTES as usize) {
            self.write(&zeros[..(to - offset).min(ZERO_FILL_BYTES) as usize], offset)?;
        }
        Ok(())
    }

    pub fn size(&self) -> Result<u64> {
        self.explain("stat", self.handle.size())
    }

    pub fn set_size(&self, size: u64) -> Result<()> {
        self.explain("extend", self.handle.set_size(size))
    }

    pub fn allocate(&self, from: u64, to: u64) -> Result<()> {
        self.explain("extend", self.handle.allocate(from, to - from))
    }

    pub fn flush(&self, how: Flush) -> Result<()> {
        self.disk.sync(&self.path, || self.handle.flush(how))
    }

    /// Makes the pages of a data file durable, and its length.
    pub fn sync_pages(&self) -> Result<()> {
        self.disk.sync(&self.path, || match self.handle.flush(Flush::Fdatasync) {
            Err(_) if self.disk.bug == Bug::RetryFailedFsync => self.handle.flush(Flush::Fdatasync),
            result => result,
        })
    }

    fn explain<T>(&self, action: &str, result: io::Result<T>) -> Result<T> {
        result.map_err(|cause| Error::os(action, &self.path, &cause))
    }
}
