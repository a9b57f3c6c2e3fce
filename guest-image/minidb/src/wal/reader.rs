//! Reads the log from the redo point to its end, for recovery.
//!
//! The log ends at the first record that is not whole, which is normal after a crash. It is damage
//! only if a later record says that this one had been synced.

use std::sync::Arc;

use super::Lsn;
use super::record::{self, ALIGN_BYTES, HEADER_BYTES, Header};
use super::segment::{self, SEGMENT_BYTES};
use crate::Bug;
use crate::error::{Error, Result};
use crate::io::Disk;

pub struct Log {
    redo: Lsn,
    timeline: u32,
    /// The stream from `redo` on, as far as it has been read.
    bytes: Vec<u8>,
    records: Vec<Header>,
}

impl Log {
    pub fn read(disk: &Arc<Disk>, redo: Lsn, timeline: u32) -> Result<Log> {
        let damage = |number, why| Error::corrupt(segment::path(disk, number).display(), why);
        let first = redo.segment_before();
        if disk.open_if_exists(segment::path(disk, first))?.is_none() {
            return Err(damage(first, "it is missing, but the control file points into it"));
        }
        let mut log = Log { redo, timeline, bytes: Vec::new(), records: Vec::new() };
        while let Some(header) = log.record_at(disk, log.end())? {
            log.records.push(header);
        }
        if log.was_synced_beyond_end(disk)? {
            return Err(damage(log.end().segment(), "a record that had been synced is not whole"));
        }
        Ok(log)
    }

    /// Each record's end and payload.
    pub fn records(&self) -> impl Iterator<Item = (Lsn, &[u8])> {
        self.records.iter().map(|header| {
            let payload = &self.bytes[self.offset(header.start) + HEADER_BYTES..];
            (header.end(), &payload[..header.payload_bytes as usize])
        })
    }

    /// The part that no record vouches for as durable: where it starts, and its bytes.
    pub fn doubtful_tail(&self) -> (Lsn, &[u8]) {
        let durable = self.records.last().map_or(self.redo, |header| header.durable);
        let start = durable.clamp(self.redo, self.end());
        (start, &self.bytes[self.offset(start)..self.offset(self.end())])
    }

    fn end(&self) -> Lsn {
        self.records.last().map_or(self.redo, |header| header.end())
    }

    fn offset(&self, lsn: Lsn) -> usize {
        (lsn.0 - self.redo.0) as usize
    }

    fn record_at(&mut self, disk: &Arc<Disk>, start: Lsn) -> Result<Option<Header>> {
        let header = self.load(disk, start, HEADER_BYTES)?.and_then(Header::decode);
        let Some(header) = header.filter(|it| it.start == start && it.timeline == self.timeline)
        else {
            return Ok(None);
        };
        let Some(bytes) = self.load(disk, start, header.record_bytes())? else {
            return Ok(None);
        };
        let whole = disk.bug == Bug::NoWalChecksum || record::checksum_matches(bytes);
        Ok(whole.then_some(header))
    }

    /// Looks only at segments that have been read anyway, to keep the start quick.
    fn was_synced_beyond_end(&mut self, disk: &Arc<Disk>) -> Result<bool> {
        let end = self.end();
        let (words, _) = self.bytes[self.offset(end)..].as_chunks::<ALIGN_BYTES>();
        let starts: Vec<Lsn> = (end.0..)
            .step_by(ALIGN_BYTES)
            .zip(words)
            .filter(|(position, word)| *position == u64::from_le_bytes(**word))
            .map(|(position, _)| Lsn(position))
            .collect();
        for start in starts {
            if self.record_at(disk, start)?.is_some_and(|header| header.durable > end) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The `count` bytes at `start`, or `None` if the segments run out first.
    fn load(&mut self, disk: &Arc<Disk>, start: Lsn, count: usize) -> Result<Option<&[u8]>> {
        let wanted = self.offset(start)..self.offset(start) + count;
        while self.bytes.len() < wanted.end {
            let had = self.bytes.len();
            let next = self.redo.plus(had);
            let Some(file) = disk.open_if_exists(segment::path(disk, next.segment()))? else {
                return Ok(None);
            };
            let offset = next.0 % SEGMENT_BYTES;
            self.bytes.resize(had + (SEGMENT_BYTES - offset) as usize, 0);
            let got = file.read(&mut self.bytes[had..], offset)?;
            self.bytes.truncate(had + got);
            if got == 0 {
                return Ok(None);
            }
        }
        Ok(Some(&self.bytes[wanted]))
    }
}
