//! The framing of a WAL record: header, payload, padding to 8 bytes, checksum.
//!
//! A record names its own position and timeline, so leftovers in a recycled segment or from before
//! a crash never pass for it. The checksum comes last, so a write cut short never leaves a record.

use super::Lsn;

pub const HEADER_BYTES: usize = 24;
pub const ALIGN_BYTES: usize = 8;
pub const MAX_PAYLOAD_BYTES: usize = 1 << 30;
const CHECKSUM_BYTES: usize = 4;

#[derive(Clone, Copy)]
pub struct Header {
    pub start: Lsn,
    /// How much of the log was known to be durable when this record was written.
    pub durable: Lsn,
    pub timeline: u32,
    pub payload_bytes: u32,
}

impl Header {
    pub fn decode(bytes: &[u8]) -> Option<Header> {
        let (start, rest) = bytes.split_first_chunk()?;
        let (durable, rest) = rest.split_first_chunk()?;
        let (timeline, rest) = rest.split_first_chunk()?;
        Some(Header {
            start: Lsn(u64::from_le_bytes(*start)),
            durable: Lsn(u64::from_le_bytes(*durable)),
            timeline: u32::from_le_bytes(*timeline),
            payload_bytes: u32::from_le_bytes(*rest.first_chunk()?),
        })
    }

    pub fn record_bytes(self) -> usize {
        (HEADER_BYTES + self.payload_bytes as usize + CHECKSUM_BYTES).next_multiple_of(ALIGN_BYTES)
    }

    pub fn end(self) -> Lsn {
        self.start.plus(self.record_bytes())
    }

    pub fn frame(self, payload: &[u8]) -> Vec<u8> {
        let mut record = Vec::with_capacity(self.record_bytes());
        record.extend(self.start.0.to_le_bytes());
        record.extend(self.durable.0.to_le_bytes());
        record.extend(self.timeline.to_le_bytes());
        record.extend(self.payload_bytes.to_le_bytes());
        record.extend(payload);
        record.resize(self.record_bytes() - CHECKSUM_BYTES, 0);
        record.extend(crc32c::crc32c(&record).to_le_bytes());
        record
    }
}

pub fn checksum_matches(record: &[u8]) -> bool {
    let parts = record.split_last_chunk();
    parts.is_some_and(|(body, checksum)| crc32c::crc32c(body) == u32::from_le_bytes(*checksum))
}
