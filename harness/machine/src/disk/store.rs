//! The file that holds the written bytes, so that memory holds only their offsets.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crashfarm_core::Payloads;

/// The payloads of a recording, in an append-only file: bytes never move or change.
pub struct PayloadFile {
    file: File,
    length: AtomicU64,
}

impl PayloadFile {
    /// Makes an empty store in `dir`. It has no name, so even a killed controller leaves nothing.
    pub fn scratch(dir: &Path) -> io::Result<Arc<PayloadFile>> {
        PayloadFile::from_file(tempfile::tempfile_in(dir)?)
    }

    pub fn from_file(file: File) -> io::Result<Arc<PayloadFile>> {
        let length = AtomicU64::new(file.metadata()?.len());
        Ok(Arc::new(PayloadFile { file, length }))
    }

    /// Appends the bytes, and returns their offset.
    pub fn append(&self, bytes: &[u8]) -> io::Result<u64> {
        let offset = self.length.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.file.write_all_at(bytes, offset)?;
        Ok(offset)
    }
}

impl Payloads for PayloadFile {
    fn byte_count(&self) -> u64 {
        self.length.load(Ordering::Relaxed)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset)
    }
}
