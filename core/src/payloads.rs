//! Where the written bytes are kept.

use std::io;

/// The bytes of all writes, one after the other. They are too many to hold in memory, so the
/// caller keeps them.
pub trait Payloads: Send + Sync {
    fn byte_count(&self) -> u64;
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
}
