//! Where the written bytes are kept.

use std::io;
use std::ops::Range;
use std::sync::Arc;

/// The bytes of all writes, one after the other. They are too many to hold in memory, so the
/// caller keeps them.
pub trait Payloads: Send + Sync {
    fn byte_count(&self) -> u64;
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
}

/// A few bytes that are in no recording, such as those of a damaged block.
impl Payloads for Vec<u8> {
    fn byte_count(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        io::Read::read_exact(&mut self.get(offset as usize..).unwrap_or_default(), buffer)
    }
}

/// A run of bytes, and the place in a store that holds them.
#[derive(Clone)]
pub struct Source<'a> {
    pub bytes: Range<u64>,
    pub store: &'a Arc<dyn Payloads>,
    pub offset: u64,
}

impl Source<'_> {
    /// Two sources with one origin have the same bytes wherever they overlap. That holds for as
    /// long as their stores are not freed.
    pub fn origin(&self) -> (usize, u64) {
        (Arc::as_ptr(self.store).addr(), self.offset.wrapping_sub(self.bytes.start))
    }
}
