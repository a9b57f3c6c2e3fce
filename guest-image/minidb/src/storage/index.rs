//! The primary-key index: a B+tree from keys to rows, with its root in block 0.
//!
//! A body holds its level (0 for a leaf), a count, and entries of 16 bytes. An inner entry leads to
//! the child for keys from its own up to the next. Entries within a page are in no order, so that a
//! change logs one entry and not half a page. Pages split, and never merge.

use super::heap::RowId;
use super::page::{BODY_BYTES, Page, field, get_u16, put, put_u16};
use super::{Edit, Relation};
use crate::error::{Error, Result};

const ROOT: u32 = 0;
const LEVEL_AT: usize = 0;
const COUNT_AT: usize = 2;
const ENTRY_BYTES: usize = 16;
const CAPACITY: usize = BODY_BYTES / ENTRY_BYTES - 1;
/// Enough for any file; it also bounds the recursion in a damaged tree.
const MAX_LEVEL: usize = 4;

/// In an inner page, only the block of `target` counts.
#[derive(Clone, Copy)]
pub struct Entry {
    pub key: i64,
    pub target: RowId,
}

pub fn get(edit: &mut Edit, index: Relation, key: i64) -> Result<Option<RowId>> {
    let Some(&leaf) = descend(edit, index, key)?.last() else {
        return Ok(None);
    };
    let page = edit.read(index, leaf)?;
    Ok(position(&page, key).map(|position| entry(&page, position).target))
}

/// Every entry, in the order of the keys.
pub fn scan(edit: &mut Edit, index: Relation) -> Result<Vec<Entry>> {
    let mut found = Vec::new();
    if index.blocks > 0 {
        collect(edit, index, ROOT, MAX_LEVEL + 1, &mut found)?;
    }
    Ok(found)
}

/// Adds a key, or points it to another row.
pub fn set(edit: &mut Edit, index: &mut Relation, key: i64, target: RowId) -> Result<()> {
    if index.blocks == 0 {
        edit.grow(index);
    }
    let mut new = Entry { key, target };
    for block in descend(edit, *index, key)?.into_iter().rev() {
        let page = edit.write(*index, block)?;
        let position = position(page, new.key).unwrap_or(count(page));
        if position < CAPACITY {
            set_entry(page, position, new);
            set_count(page, count(page).max(position + 1));
            break;
        }
        let level = level(page);
        let mut all: Vec<Entry> = entries(page).chain([new]).collect();
        all.sort_by_key(|entry| entry.key);
        let (low, high) = all.split_at(all.len() / 2);
        new = add_page(edit, index, level, high)?;
        if block == ROOT {
            let left = Entry { key: i64::MIN, ..add_page(edit, index, level, low)? };
            fill(edit.write(*index, ROOT)?, level + 1, &[left, new]);
        } else {
            fill(edit.write(*index, block)?, level, low);
        }
    }
    Ok(())
}

pub fn remove(edit: &mut Edit, index: Relation, key: i64) -> Result<()> {
    if let Some(&leaf) = descend(edit, index, key)?.last() {
        let page = edit.write(index, leaf)?;
        if let Some(position) = position(page, key) {
            let last = count(page) - 1;
            set_entry(page, position, entry(page, last));
            set_count(page, last);
        }
    }
    Ok(())
}

/// The blocks from the root to the leaf for `key`, each of them checked.
fn descend(edit: &mut Edit, index: Relation, key: i64) -> Result<Vec<u32>> {
    let mut path = Vec::new();
    let (mut next, mut above) = ((index.blocks > 0).then_some(ROOT), MAX_LEVEL + 1);
    while let Some(block) = next.take() {
        let page = edit.read(index, block)?;
        above = check(index, block, &page, above)?;
        path.push(block);
        if above > 0 {
            let child =
                entries(&page).filter(|entry| entry.key <= key).max_by_key(|entry| entry.key);
            let lost = || Error::corrupt(index.file.page(block), "no child covers the key");
            next = Some(child.ok_or_else(lost)?.target.block);
        }
    }
    Ok(path)
}

fn collect(
    edit: &mut Edit,
    index: Relation,
    block: u32,
    above: usize,
    found: &mut Vec<Entry>,
) -> Result<()> {
    let page = edit.read(index, block)?;
    let level = check(index, block, &page, above)?;
    let mut sorted: Vec<Entry> = entries(&page).collect();
    sorted.sort_by_key(|entry| entry.key);
    for entry in sorted {
        if level > 0 {
            collect(edit, index, entry.target.block, level, found)?;
        } else if found.last().is_some_and(|last| last.key >= entry.key) {
            return Err(Error::corrupt(index.file.page(block), "its keys are out of order"));
        } else {
            found.push(entry);
        }
    }
    Ok(())
}

/// Returns the page's level, which must be less than that of the page `above` it.
fn check(index: Relation, block: u32, page: &Page, above: usize) -> Result<usize> {
    if level(page) >= above || count(page) > CAPACITY {
        return Err(Error::corrupt(index.file.page(block), "its level or its count is impossible"));
    }
    Ok(level(page))
}

/// Returns the entry that leads to the new page.
fn add_page(
    edit: &mut Edit,
    index: &mut Relation,
    level: usize,
    sorted: &[Entry],
) -> Result<Entry> {
    let block = edit.grow(index);
    fill(edit.write(*index, block)?, level, sorted);
    Ok(Entry { key: sorted[0].key, target: RowId { block, slot: 0 } })
}

fn fill(page: &mut Page, level: usize, entries: &[Entry]) {
    put_u16(page.body_mut(), LEVEL_AT, level);
    set_count(page, entries.len());
    for (position, entry) in entries.iter().enumerate() {
        set_entry(page, position, *entry);
    }
}

fn level(page: &Page) -> usize {
    get_u16(page.body(), LEVEL_AT)
}

fn count(page: &Page) -> usize {
    get_u16(page.body(), COUNT_AT)
}

fn set_count(page: &mut Page, count: usize) {
    put_u16(page.body_mut(), COUNT_AT, count);
}

fn position(page: &Page, key: i64) -> Option<usize> {
    let (stored, _) = page.body().as_chunks::<ENTRY_BYTES>();
    let key = key.to_le_bytes();
    stored[1..=count(page)].iter().position(|entry| entry.first_chunk() == Some(&key))
}

fn entries(page: &Page) -> impl Iterator<Item = Entry> {
    (0..count(page)).map(|position| entry(page, position))
}

fn entry(page: &Page, position: usize) -> Entry {
    let (body, at) = (page.body(), (position + 1) * ENTRY_BYTES);
    let block = u32::from_le_bytes(field(body, at + 8));
    let slot = u16::from_le_bytes(field(body, at + 12));
    Entry { key: i64::from_le_bytes(field(body, at)), target: RowId { block, slot } }
}

fn set_entry(page: &mut Page, position: usize, entry: Entry) {
    let (body, at) = (page.body_mut(), (position + 1) * ENTRY_BYTES);
    put(body, at, &entry.key.to_le_bytes());
    put(body, at + 8, &entry.target.block.to_le_bytes());
    put(body, at + 12, &entry.target.slot.to_le_bytes());
}
