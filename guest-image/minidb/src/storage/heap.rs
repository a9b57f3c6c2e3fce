//! Rows in slotted pages, in no order.
//!
//! A body holds the number of slots, the bytes used by rows, and the slots (offset and length);
//! rows fill it from the end. A slot of length zero is free. A row keeps its slot while it fits its
//! page, and new rows go to the last page only.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::page::{BODY_BYTES, Page, get_u16, put, put_u16};
use super::{Edit, Relation};
use crate::error::{Code, Error, Result};

const COUNT_AT: usize = 0;
const USED_AT: usize = 2;
const SLOTS_AT: usize = 4;
const SLOT_BYTES: usize = 4;
const MAX_ROW_BYTES: usize = BODY_BYTES - SLOTS_AT - SLOT_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowId {
    pub block: u32,
    pub slot: u16,
}

/// Lets a row share the memory of its page.
struct Body(Arc<Page>);

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        self.0.body()
    }
}

pub fn check_size(row_bytes: usize) -> Result<()> {
    if row_bytes > MAX_ROW_BYTES {
        let message = format!("a row of {row_bytes} bytes is over the limit of {MAX_ROW_BYTES}");
        return Err(Code::TooLarge.because(message));
    }
    Ok(())
}

pub fn get(edit: &mut Edit, heap: Relation, id: RowId) -> Result<Bytes> {
    let page = edit.read(heap, id.block)?;
    let range = slot(page.body(), id.slot.into()).filter(|range| !range.is_empty());
    let range = range.ok_or_else(|| damage(heap, id.block, "a row that should be there is not"))?;
    Ok(Bytes::from_owner(Body(page)).slice(range))
}

pub fn scan(edit: &mut Edit, heap: Relation) -> Result<Vec<(RowId, Bytes)>> {
    let mut rows = Vec::new();
    for block in 0..heap.blocks {
        let body = Bytes::from_owner(Body(edit.read(heap, block)?));
        for (slot, range) in (0..).zip(slots(heap, block, &body)?) {
            if !range.is_empty() {
                rows.push((RowId { block, slot }, body.slice(range)));
            }
        }
    }
    Ok(rows)
}

pub fn insert(edit: &mut Edit, heap: &mut Relation, row: &[u8]) -> Result<RowId> {
    check_size(row.len())?;
    let mut block = match heap.blocks.checked_sub(1) {
        Some(last) => last,
        None => edit.grow(heap),
    };
    loop {
        let slots = slots(*heap, block, edit.read(*heap, block)?.body())?;
        let slot = slots.iter().position(Range::is_empty).unwrap_or(slots.len());
        if fits(&slots, slot, row) {
            place(edit.write(*heap, block)?.body_mut(), slots, slot, row);
            return Ok(RowId { block, slot: slot as u16 });
        }
        block = edit.grow(heap);
    }
}

/// Returns where the row is now.
pub fn update(edit: &mut Edit, heap: &mut Relation, id: RowId, row: &[u8]) -> Result<RowId> {
    let body = edit.write(*heap, id.block)?.body_mut();
    let slots = slots(*heap, id.block, body)?;
    if fits(&slots, id.slot.into(), row) {
        place(body, slots, id.slot.into(), row);
        return Ok(id);
    }
    delete(edit, *heap, id)?;
    insert(edit, heap, row)
}

pub fn delete(edit: &mut Edit, heap: Relation, id: RowId) -> Result<()> {
    set_slot(edit.write(heap, id.block)?.body_mut(), id.slot.into(), 0..0);
    Ok(())
}

/// A page that holds `rows`, which must fit.
pub fn page_of(rows: &[Bytes]) -> Page {
    let mut page = Page::ZERO;
    put_u16(page.body_mut(), COUNT_AT, rows.len());
    rows.iter().enumerate().for_each(|(slot, row)| push(page.body_mut(), slot, row));
    page
}

fn damage(heap: Relation, block: u32, why: &str) -> Error {
    Error::corrupt(heap.file.page(block), why)
}

fn slots_end(count: usize) -> usize {
    SLOTS_AT + count * SLOT_BYTES
}

/// The room between the slots and the rows. `None` means that the header makes no sense.
fn gap(body: &[u8]) -> Option<usize> {
    BODY_BYTES.checked_sub(slots_end(get_u16(body, COUNT_AT)) + get_u16(body, USED_AT))
}

fn slot(body: &[u8], slot: usize) -> Option<Range<usize>> {
    if gap(body).is_none() || slot >= get_u16(body, COUNT_AT) {
        return None;
    }
    let start = get_u16(body, slots_end(slot));
    Some(start..start + get_u16(body, slots_end(slot) + 2)).filter(|range| range.end <= BODY_BYTES)
}

fn slots(heap: Relation, block: u32, body: &[u8]) -> Result<Vec<Range<usize>>> {
    let all = gap(body).and_then(|_| (0..get_u16(body, COUNT_AT)).map(|n| slot(body, n)).collect());
    all.ok_or_else(|| damage(heap, block, "its slots point outside it"))
}

fn set_slot(body: &mut [u8], slot: usize, range: Range<usize>) {
    put_u16(body, slots_end(slot), range.start);
    put_u16(body, slots_end(slot) + 2, range.len());
}

fn fits(slots: &[Range<usize>], slot: usize, row: &[u8]) -> bool {
    let others = slots.iter().enumerate().filter(|(other, _)| *other != slot);
    let live_bytes: usize = others.map(|(_, range)| range.len()).sum();
    slots_end(slots.len().max(slot + 1)) + live_bytes + row.len() <= BODY_BYTES
}

/// Puts a row that [`fits`] in `slot`. It moves as little as it can, since moved bytes are logged.
fn place(body: &mut [u8], slots: Vec<Range<usize>>, slot: usize, row: &[u8]) {
    if let Some(old) = slots.get(slot).filter(|old| old.len() >= row.len()) {
        put(body, old.start, row);
        return set_slot(body, slot, old.start..old.start + row.len());
    }
    put_u16(body, COUNT_AT, slots.len().max(slot + 1));
    if gap(body).is_none_or(|gap| gap < row.len()) {
        let old = body.to_vec();
        put_u16(body, USED_AT, 0);
        for (other, range) in slots.into_iter().enumerate().filter(|(other, _)| *other != slot) {
            push(body, other, &old[range]);
        }
    }
    push(body, slot, row);
}

fn push(body: &mut [u8], slot: usize, row: &[u8]) {
    let used = get_u16(body, USED_AT) + row.len();
    let start = BODY_BYTES - used;
    put(body, start, row);
    put_u16(body, USED_AT, used);
    set_slot(body, slot, start..start + row.len());
}
