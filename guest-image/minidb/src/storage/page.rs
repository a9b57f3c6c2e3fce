//! An 8 KiB page: a checksum, its block number, the LSN of its last change, and a body.
//!
//! The checksum and the block number are set on the way to the disk, and mean nothing in memory.

use super::PageId;
use crate::error::{Error, Result};
use crate::wal::Lsn;

pub const PAGE_BYTES: usize = 8192;
pub const BODY_BYTES: usize = PAGE_BYTES - HEADER_BYTES;
const HEADER_BYTES: usize = 16;
const BLOCK_AT: usize = 4;
const LSN_AT: usize = 8;

#[derive(Clone)]
pub struct Page(pub [u8; PAGE_BYTES]);

impl Page {
    pub const ZERO: Page = Page([0; PAGE_BYTES]);

    pub fn lsn(&self) -> Lsn {
        Lsn(u64::from_le_bytes(field(&self.0, LSN_AT)))
    }

    pub fn set_lsn(&mut self, lsn: Lsn) {
        put(&mut self.0, LSN_AT, &lsn.0.to_le_bytes());
    }

    pub fn body(&self) -> &[u8] {
        &self.0[HEADER_BYTES..]
    }

    pub fn body_mut(&mut self) -> &mut [u8] {
        &mut self.0[HEADER_BYTES..]
    }

    /// A copy that is ready to be written at `block`.
    pub fn sealed(&self, block: u32) -> Page {
        let mut page = self.clone();
        put(&mut page.0, BLOCK_AT, &block.to_le_bytes());
        let checksum = page.checksum();
        put(&mut page.0, 0, &checksum);
        page
    }

    pub fn verify(&self, id: PageId) -> Result<()> {
        let why = if field(&self.0, 0) != self.checksum() {
            if self.0 == Page::ZERO.0 { "it is all zeros" } else { "its checksum is wrong" }
        } else if field(&self.0, BLOCK_AT) != id.block.to_le_bytes() {
            "it belongs at another block"
        } else {
            return Ok(());
        };
        Err(Error::corrupt(id, why))
    }

    fn checksum(&self) -> [u8; 4] {
        crc32c::crc32c(&self.0[BLOCK_AT..]).to_le_bytes()
    }
}

pub fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    *bytes[at..].first_chunk().expect("the caller checked the offset")
}

pub fn put(bytes: &mut [u8], at: usize, value: &[u8]) {
    bytes[at..at + value.len()].copy_from_slice(value);
}

pub fn get_u16(bytes: &[u8], at: usize) -> usize {
    u16::from_le_bytes(field(bytes, at)).into()
}

pub fn put_u16(bytes: &mut [u8], at: usize, value: usize) {
    put(bytes, at, &(value as u16).to_le_bytes());
}
