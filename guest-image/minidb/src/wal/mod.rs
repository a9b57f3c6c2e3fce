//! The write-ahead log: one stream of records, cut into segment files.
//!
//! A record is in the kernel when [`Wal::append`] returns, and durable when [`Wal::flush`] does.
//! A failed append leaves the end where it was. Appends go on while a flush waits for the disk, and
//! the next flush covers them all.

mod reader;
mod record;
mod segment;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

pub use reader::Log;
use record::Header;
use segment::SEGMENT_BYTES;

use crate::Bug;
use crate::error::{Code, Result};
use crate::io::{Disk, File, Flush};
use crate::settings::WalSyncMethod;

/// A byte position in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lsn(pub u64);

impl Lsn {
    /// The first record starts after zero, which marks a page that no record has touched.
    pub const FIRST: Lsn = Lsn(record::ALIGN_BYTES as u64);

    fn plus(self, bytes: usize) -> Lsn {
        Lsn(self.0 + bytes as u64)
    }

    fn segment(self) -> u64 {
        self.0 / SEGMENT_BYTES
    }

    /// The segment that holds the byte before. Unlike the one after, it is sure to have been made.
    fn segment_before(self) -> u64 {
        self.0.saturating_sub(1) / SEGMENT_BYTES
    }
}

pub struct Wal {
    disk: Arc<Disk>,
    timeline: u32,
    tail: Mutex<Tail>,
    durable: AtomicU64,
    /// Held while syncing: the kernel reports a failure to one caller only. Taken before `tail`.
    flushing: Mutex<()>,
}

struct Tail {
    end: Lsn,
    /// Includes every segment with bytes that are not yet durable.
    open: BTreeMap<u64, Arc<File>>,
}

impl Wal {
    pub fn create(disk: &Arc<Disk>) -> Result<()> {
        disk.create_dir(&disk.wal_dir)?;
        if !segment::list(disk)?.is_empty() {
            let dir = disk.wal_dir.display();
            return Err(
                Code::Io.because(format!("{dir} already holds a WAL; choose another directory"))
            );
        }
        segment::prepare(disk, 0).map(drop)
    }

    /// Makes `log` durable, and continues it on a new timeline.
    pub fn resume(disk: &Arc<Disk>, log: &Log, timeline: u32) -> Result<Wal> {
        let (durable, doubtful) = log.doubtful_tail();
        let wal = Wal {
            disk: disk.clone(),
            timeline,
            tail: Mutex::new(Tail { end: durable, open: BTreeMap::new() }),
            durable: AtomicU64::new(durable.0),
            flushing: Mutex::new(()),
        };
        // The tail may have come from the page cache. A sync alone would not do: after a failed
        // one, the kernel keeps the bytes but no longer counts them as dirty.
        let end = wal.write(&mut wal.tail.lock().unwrap(), doubtful)?;
        wal.flush(end)?;
        Ok(wal)
    }

    pub fn timeline(&self) -> u32 {
        self.timeline
    }

    pub fn end(&self) -> Lsn {
        self.tail.lock().unwrap().end
    }

    fn durable(&self) -> Lsn {
        Lsn(self.durable.load(Ordering::SeqCst))
    }

    /// Writes one record, and returns where it ends.
    pub fn append(&self, payload: &[u8]) -> Result<Lsn> {
        if payload.len() > record::MAX_PAYLOAD_BYTES {
            return Err(Code::TooLarge.because("a transaction may change at most 1 GiB"));
        }
        let mut tail = self.tail.lock().unwrap();
        let header = Header {
            start: tail.end,
            durable: self.durable(),
            timeline: self.timeline,
            payload_bytes: payload.len() as u32,
        };
        self.write(&mut tail, &header.frame(payload))
    }

    fn write(&self, tail: &mut Tail, mut bytes: &[u8]) -> Result<Lsn> {
        let synchronous = segment::open_mode(&self.disk).is_some();
        let mut at = tail.end;
        while !bytes.is_empty() {
            let number = at.segment();
            if tail.open.get(&number).is_none_or(|file| file.is_synchronous() != synchronous) {
                tail.open.insert(number, Arc::new(segment::prepare(&self.disk, number)?));
            }
            let offset = at.0 % SEGMENT_BYTES;
            let (part, rest) = bytes.split_at(bytes.len().min((SEGMENT_BYTES - offset) as usize));
            tail.open[&number].write(part, offset)?;
            (at, bytes) = (at.plus(part.len()), rest);
        }
        tail.end = at;
        Ok(at)
    }

    /// Returns once the log is durable up to `lsn`.
    pub fn flush(&self, lsn: Lsn) -> Result<()> {
        if self.durable() >= lsn {
            return Ok(());
        }
        let _flushing = self.flushing.lock().unwrap();
        if self.durable() >= lsn {
            return Ok(());
        }
        let (end, files): (Lsn, Vec<_>) = {
            let tail = self.tail.lock().unwrap();
            let written = tail.open.range(..=tail.end.segment_before());
            (tail.end, written.map(|(_, file)| file.clone()).collect())
        };
        let how = match self.disk.settings.wal_sync_method {
            _ if self.disk.bug == Bug::WalSyncFileRange => Flush::AwaitWriteback,
            WalSyncMethod::Fsync => Flush::Fsync,
            _ => Flush::Fdatasync,
        };
        for file in files.iter().filter(|file| !file.is_synchronous()) {
            file.flush(how)?;
        }
        self.durable.store(end.0, Ordering::SeqCst);
        self.tail.lock().unwrap().open.retain(|&number, _| number >= end.segment());
        Ok(())
    }

    /// Gives up the log before `redo`, which a durable control file must already point to.
    pub fn discard_before(&self, redo: Lsn) -> Result<()> {
        let tail = self.tail.lock().unwrap();
        let changed = segment::recycle(&self.disk, redo.segment_before(), tail.end.segment())?;
        drop(tail);
        if changed {
            // Paid for here, so that the commit that first uses a spare finds nothing to write.
            self.disk.sync_dir(&self.disk.wal_dir)?;
        }
        Ok(())
    }
}
