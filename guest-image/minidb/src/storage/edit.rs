//! An atomic change to any number of pages.
//!
//! It works on private copies, which enter the pool only once a single WAL record describes them
//! all. So dropping an edit undoes it, the files never hold uncommitted data, and recovery has
//! nothing to roll back.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Change, Page, PageId, Pool, Relation};
use crate::Bug;
use crate::error::{Error, Result};
use crate::wal::Lsn;

struct Draft {
    /// `None` for a page that the edit adds to its file.
    before: Option<Arc<Page>>,
    after: Arc<Page>,
}

pub struct Edit<'a> {
    pool: &'a mut Pool,
    drafts: BTreeMap<PageId, Draft>,
}

impl<'a> Edit<'a> {
    pub fn new(pool: &'a mut Pool) -> Edit<'a> {
        Edit { pool, drafts: BTreeMap::new() }
    }

    pub fn read(&mut self, relation: Relation, block: u32) -> Result<Arc<Page>> {
        let id = relation.file.page(block);
        if block >= relation.blocks {
            return Err(Error::corrupt(id, "it is referred to, but the catalog does not count it"));
        }
        match self.drafts.get(&id) {
            Some(draft) => Ok(draft.after.clone()),
            None => self.pool.read(id),
        }
    }

    pub fn write(&mut self, relation: Relation, block: u32) -> Result<&mut Page> {
        let page = self.read(relation, block)?;
        let entry = self.drafts.entry(relation.file.page(block));
        let draft = entry.or_insert_with(move || Draft { before: Some(page.clone()), after: page });
        Ok(Arc::make_mut(&mut draft.after))
    }

    /// Adds a page of zeros, and returns its block number.
    pub fn grow(&mut self, relation: &mut Relation) -> u32 {
        let block = relation.blocks;
        let draft = Draft { before: None, after: Arc::new(Page::ZERO) };
        self.drafts.insert(relation.file.page(block), draft);
        relation.blocks += 1;
        block
    }

    /// Logs the edit and makes it visible. It is durable once the WAL is flushed to the result.
    pub fn commit(self) -> Result<Lsn> {
        let Edit { pool, drafts } = self;
        if drafts.is_empty() {
            return Ok(pool.wal.end());
        }
        pool.trim()?;
        let mut payload = Vec::new();
        for (&id, draft) in &drafts {
            if draft.before.is_none() {
                pool.files.reserve(id)?;
            }
            // A crash can tear any page written since the redo point, so the first change after
            // that point must not depend on what the disk holds.
            let before = draft.before.as_deref();
            let base =
                before.filter(|page| page.lsn() > pool.redo || pool.bug == Bug::NoFullPageWrites);
            Change::encode(id, base, &draft.after, &mut payload);
        }
        let lsn = pool.wal.append(&payload)?;
        for (id, mut draft) in drafts {
            Arc::make_mut(&mut draft.after).set_lsn(lsn);
            pool.install(id, draft.after);
        }
        Ok(lsn)
    }
}
