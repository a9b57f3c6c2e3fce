//! One operation of the probe: the system calls of a method and a pattern, and no others.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use anyhow::{Context, Result};
use rustix::fs::{FallocateFlags, fallocate};

use super::{Growth, Method, Pattern};

/// The file that is overwritten. It is filled and synced beforehand.
pub const FILLED: &str = "/data/filled";
/// The file that is grown. It starts empty.
pub const GROWN: &str = "/data/grown";
pub const RECORD_BYTES_MAX: usize = 16 << 10;
const GROWTH_BYTES: usize = 8 << 10;
const FILLED_BYTES: u64 = 1 << 20;
const GROWN_BYTES_MAX: u64 = 32 << 20;

/// The bytes of a record, aligned for O_DIRECT.
#[repr(align(4096))]
struct Buffer([u8; RECORD_BYTES_MAX]);

static ZEROES: Buffer = Buffer([0; RECORD_BYTES_MAX]);

/// Writes records one after the other, from the start of a file.
pub struct Writer {
    file: File,
    method: Method,
    pattern: Pattern,
    buffer: Box<Buffer>,
    offset: u64,
}

/// Makes the two files. The controller syncs them afterwards.
pub fn prepare() -> Result<()> {
    std::fs::write(FILLED, vec![0; FILLED_BYTES as usize])?;
    Ok(std::fs::write(GROWN, [])?)
}

impl Writer {
    pub fn open(method: Method, pattern: Pattern) -> Result<Writer> {
        let path = if matches!(pattern, Pattern::Grow(_)) { GROWN } else { FILLED };
        let flags = match method {
            Method::ODsync => libc::O_DSYNC,
            Method::OSync => libc::O_SYNC,
            Method::ODirect => libc::O_DIRECT,
            Method::Fdatasync | Method::Fsync | Method::SyncFileRange | Method::None => 0,
        };
        let file = File::options().write(true).custom_flags(flags).open(path).context(path)?;
        // Otherwise a write of less than a page would have to wait for a read.
        if method != Method::ODirect {
            io::copy(&mut File::open(path)?, &mut io::sink()).context(path)?;
        }
        Ok(Writer { file, method, pattern, buffer: Box::new(Buffer(ZEROES.0)), offset: 0 })
    }

    /// The bytes that the next operation will write.
    pub fn record(&mut self) -> &mut [u8] {
        let (writes, bytes) = self.pieces();
        &mut self.buffer.0[..writes * bytes]
    }

    /// Writes and syncs one record. A program that trusts the method would then acknowledge it.
    pub fn write(&mut self) -> Result<()> {
        let (writes, bytes) = self.pieces();
        let (start, length) = (self.offset, writes * bytes);
        if let Pattern::Grow(growth) = self.pattern {
            grow(&self.file, growth, start, length).context("growing the file")?;
        }
        for piece in self.buffer.0[..length].chunks(bytes) {
            self.file.write_all_at(piece, self.offset).context("writing")?;
            self.offset += bytes as u64;
        }
        let synced = match self.method {
            Method::Fdatasync => self.file.sync_data(),
            Method::Fsync => self.file.sync_all(),
            Method::SyncFileRange => sync_file_range(&self.file, start, length),
            Method::ODsync | Method::OSync | Method::ODirect | Method::None => Ok(()),
        };
        synced.context("syncing")
    }

    pub fn is_at_end(&self) -> bool {
        let is_growing = matches!(self.pattern, Pattern::Grow(_));
        self.offset >= if is_growing { GROWN_BYTES_MAX } else { FILLED_BYTES }
    }

    /// Goes back to the start. A file that grows is emptied.
    pub fn rewind(&mut self) -> io::Result<()> {
        let has_grown = std::mem::take(&mut self.offset) > 0;
        match self.pattern {
            Pattern::Grow(_) if has_grown => self.file.set_len(0),
            _ => Ok(()),
        }
    }

    /// How many writes make a record, and the bytes of each.
    fn pieces(&self) -> (usize, usize) {
        match self.pattern {
            Pattern::Overwrite { writes, kib } => (writes, kib << 10),
            Pattern::Grow(_) => (1, GROWTH_BYTES),
        }
    }
}

/// Adds at most [`RECORD_BYTES_MAX`] to a file of length `end`.
pub fn grow(file: &File, growth: Growth, end: u64, bytes: usize) -> io::Result<()> {
    match growth {
        Growth::Write => file.write_all_at(&ZEROES.0[..bytes], end),
        Growth::Fallocate => Ok(fallocate(file, FallocateFlags::empty(), end, bytes as u64)?),
        Growth::Ftruncate => file.set_len(end + bytes as u64),
    }
}

/// The strongest form of the call: it waits until the disk has answered the writes.
fn sync_file_range(file: &File, offset: u64, bytes: usize) -> io::Result<()> {
    let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE
        | libc::SYNC_FILE_RANGE_WRITE
        | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    // SAFETY: the call takes only numbers, and the descriptor is open.
    match unsafe { libc::sync_file_range(file.as_raw_fd(), offset as i64, bytes as i64, flags) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
