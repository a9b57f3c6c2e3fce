//! The buffer pool: a cache of committed pages, with clock eviction.
//!
//! A page goes to its file only after the WAL is durable up to the page's LSN. A dirty page leaves
//! the pool only after it was written, or when its file is dropped. The pool may exceed its
//! capacity by one commit, so that installing a logged commit cannot fail.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::{Change, FileId, Files, Node, PAGE_BYTES, Page, PageId, Writer};
use crate::Bug;
use crate::error::{Code, Error, Result};
use crate::io::Disk;
use crate::wal::{Lsn, Wal};

struct Frame {
    page: Arc<Page>,
    dirty: bool,
    recently_used: bool,
}

pub struct Pool {
    pub files: Files,
    pub wal: Arc<Wal>,
    pub bug: Bug,
    /// Where the latest checkpoint began. A page unchanged since then is logged as an image.
    pub redo: Lsn,
    frames: BTreeMap<PageId, Frame>,
    capacity: usize,
    hand: Option<PageId>,
}

impl Pool {
    pub fn new(disk: &Arc<Disk>, wal: Arc<Wal>, redo: Lsn) -> Pool {
        Pool {
            files: Files::new(disk.clone()),
            wal,
            bug: disk.bug,
            redo,
            frames: BTreeMap::new(),
            capacity: disk.settings.shared_buffers_bytes as usize / PAGE_BYTES,
            hand: None,
        }
    }

    pub fn read(&mut self, id: PageId) -> Result<Arc<Page>> {
        if let Some(frame) = self.frames.get_mut(&id) {
            frame.recently_used = true;
            return Ok(frame.page.clone());
        }
        let page = self.files.read_for_query(id)?;
        self.check_logged(id, &page)?;
        match self.shrink_to(self.capacity - 1) {
            Ok(()) => self.insert(id, page.clone(), false),
            // Reading goes on without the cache while the disk takes no writes.
            Err(error) if matches!(error.code, Code::DiskFull | Code::Io) => {}
            Err(error) => return Err(error),
        }
        Ok(page)
    }

    /// Takes a changed page, whose record is already in the WAL.
    pub fn install(&mut self, id: PageId, page: Arc<Page>) {
        self.insert(id, page, true);
    }

    /// Replays a change from the record that ends at `lsn`.
    pub fn replay(&mut self, change: &Change, lsn: Lsn) -> Result<()> {
        let id = change.page;
        let mut page = match self.frames.remove(&id) {
            Some(frame) => frame.page,
            None => match self.files.read(id) {
                Err(error) if error.code == Code::Corrupt && change.is_image => {
                    Arc::new(Page::ZERO)
                }
                result => result?,
            },
        };
        self.check_logged(id, &page)?;
        if page.lsn() < lsn {
            let page = Arc::make_mut(&mut page);
            change.apply(page);
            page.set_lsn(lsn);
        }
        // Dirty even if it was up to date: it may have come from the page cache and not the disk.
        self.install(id, page);
        self.trim()
    }

    pub fn trim(&mut self) -> Result<()> {
        self.shrink_to(self.capacity)
    }

    /// Writes every dirty page, and returns the files that they went to.
    pub fn write_dirty(&mut self, writer: Writer) -> Result<Vec<FileId>> {
        let dirty = self.frames.iter().filter(|(_, frame)| frame.dirty);
        let ids: Vec<PageId> = dirty.map(|(id, _)| *id).collect();
        ids.iter().try_for_each(|id| self.write(*id, writer))?;
        let mut files: Vec<FileId> = ids.iter().map(|id| id.file).collect();
        files.dedup();
        Ok(files)
    }

    /// Drops a file's pages unwritten, along with its pending sync.
    pub fn forget(&mut self, file: FileId) {
        self.frames.extract_if(file.page(0)..=file.page(u32::MAX), |_, _| true).for_each(drop);
        self.files.forget(file);
    }

    pub fn cached_nodes(&self) -> impl Iterator<Item = Node> {
        self.frames.keys().map(|id| id.file.node)
    }

    fn check_logged(&self, id: PageId, page: &Page) -> Result<()> {
        if page.lsn() > self.wal.end() {
            return Err(Error::corrupt(id, "it holds changes from beyond the end of the WAL"));
        }
        Ok(())
    }

    fn insert(&mut self, id: PageId, page: Arc<Page>, dirty: bool) {
        self.frames.insert(id, Frame { page, dirty, recently_used: true });
    }

    fn shrink_to(&mut self, limit: usize) -> Result<()> {
        while self.frames.len() > limit {
            let after = self.hand.map_or(Unbounded, Excluded);
            let Some((&id, frame)) = self.frames.range_mut((after, Unbounded)).next() else {
                self.hand = None;
                continue;
            };
            self.hand = Some(id);
            if !std::mem::take(&mut frame.recently_used) {
                if frame.dirty {
                    self.write(id, Writer::Eviction)?;
                }
                self.frames.remove(&id);
            }
        }
        Ok(())
    }

    fn write(&mut self, id: PageId, writer: Writer) -> Result<()> {
        let frame = self.frames.get_mut(&id).expect("only cached pages are written");
        if self.bug != Bug::PageBeforeWal {
            self.wal.flush(frame.page.lsn())?;
        }
        self.files.write(id, &frame.page, writer)?;
        frame.dirty = false;
        Ok(())
    }
}
