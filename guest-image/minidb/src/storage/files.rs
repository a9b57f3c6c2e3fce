//! The data files: reading, writing, growing and removing them. Nothing here syncs.
//!
//! Every page write leaves a request for the checkpointer. A file stays open until it is dropped,
//! so that the kernel cannot forget a writeback error before the checkpointer asks.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::fsync_queue::FsyncQueue;
use super::{DatabaseId, FileId, Node, PAGE_BYTES, Page, PageId};
use crate::Bug;
use crate::error::{Error, Result};
use crate::io::{Disk, File, Open};
use crate::settings::Extend;

#[derive(Clone, Copy, PartialEq)]
pub enum Writer {
    Eviction,
    Background,
    Checkpoint,
}

pub struct Files {
    disk: Arc<Disk>,
    open: HashMap<FileId, Arc<File>>,
    queue: FsyncQueue,
}

impl Files {
    pub fn new(disk: Arc<Disk>) -> Files {
        Files { queue: FsyncQueue::new(disk.bug), open: HashMap::new(), disk }
    }

    pub fn base_dir(disk: &Disk) -> PathBuf {
        disk.data_dir.join("base")
    }

    pub fn database_dir(disk: &Disk, database: DatabaseId) -> PathBuf {
        Files::base_dir(disk).join(database.0.to_string())
    }

    pub fn path(disk: &Disk, id: FileId) -> PathBuf {
        disk.data_dir.join(id.to_string())
    }

    /// The node of every table file on the disk.
    pub fn list(disk: &Disk) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        let names = disk.list(&Files::base_dir(disk))?;
        for database in names.iter().filter_map(|name| name.parse().ok()).map(DatabaseId) {
            let names = disk.list(&Files::database_dir(disk, database))?;
            let numbers = names.iter().filter_map(|name| name.split_once('.')?.0.parse().ok());
            nodes.extend(numbers.map(|number| Node { database, number }));
        }
        Ok(nodes)
    }

    /// Opens a file, and creates it if need be.
    pub fn open(&mut self, id: FileId) -> Result<&Arc<File>> {
        if !self.open.contains_key(&id) {
            let file = self.disk.open(Files::path(&self.disk, id), Open::Create)?;
            self.open.insert(id, Arc::new(file));
        }
        Ok(&self.open[&id])
    }

    pub fn read(&mut self, id: PageId) -> Result<Arc<Page>> {
        let page = self.read_unverified(id)?;
        page.verify(id).map(|()| page)
    }

    /// The same, once recovery is over.
    pub fn read_for_query(&mut self, id: PageId) -> Result<Arc<Page>> {
        if self.disk.bug == Bug::NoPageChecksum { self.read_unverified(id) } else { self.read(id) }
    }

    fn read_unverified(&mut self, id: PageId) -> Result<Arc<Page>> {
        if !self.open.contains_key(&id.file) {
            let file = self.disk.open_if_exists(Files::path(&self.disk, id.file))?;
            let file = file.ok_or_else(|| Error::corrupt(id, "the file is missing"))?;
            self.open.insert(id.file, Arc::new(file));
        }
        let mut page = Page::ZERO;
        if self.open[&id.file].read(&mut page.0, id.offset())? < PAGE_BYTES {
            return Err(Error::corrupt(id, "the file is too short"));
        }
        Ok(Arc::new(page))
    }

    pub fn write(&mut self, id: PageId, page: &Page, writer: Writer) -> Result<()> {
        self.open(id.file)?.write(&page.sealed(id.block).0, id.offset())?;
        if writer == Writer::Background && self.disk.bug == Bug::BgwriterDropsFsyncRequest {
            return Ok(());
        }
        self.queue.request(id.file);
        Ok(())
    }

    /// Grows the file to hold a new page, so that a full disk refuses the commit that needs it.
    /// This asks for no sync: writing the page will.
    pub fn reserve(&mut self, id: PageId) -> Result<()> {
        let (method, chunk_bytes) =
            (self.disk.settings.extend, self.disk.settings.extend_chunk_bytes);
        let file = self.open(id.file)?;
        let (size, needed) = (file.size()?, id.offset() + PAGE_BYTES as u64);
        if size >= needed {
            return Ok(());
        }
        let target = needed.next_multiple_of(chunk_bytes.next_multiple_of(PAGE_BYTES as u64));
        match method {
            Extend::Write => file.write_zeros(size, target),
            Extend::Fallocate => file.allocate(size, target),
            Extend::Ftruncate => file.set_size(target),
        }
    }

    /// Closes a file whose content no longer matters, and cancels its sync.
    pub fn forget(&mut self, id: FileId) {
        self.queue.cancel(id);
        self.open.remove(&id);
    }

    /// Neither a descriptor nor a request may outlive its file.
    pub fn remove(&mut self, id: FileId) -> Result<()> {
        self.forget(id);
        self.disk.remove_if_exists(&Files::path(&self.disk, id))
    }

    /// Hands over the files written since the last call. The caller must sync them or stop.
    pub fn take_unsynced(&mut self) -> Vec<(FileId, Arc<File>)> {
        self.queue.take().into_iter().map(|id| (id, self.open[&id].clone())).collect()
    }
}
