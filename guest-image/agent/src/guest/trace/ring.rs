//! The kernel's trace buffer in its binary form, which spares a slow guest the printing of it.

use std::fs;

use anyhow::{Context, Result};

use crate::guest::tracefs;

pub const PAGE_BYTES: usize = 4096;
const PAGE_HEAD_BYTES: usize = 16;
const EVENTS_MISSED: u64 = 1 << 31;
const LENGTH_MASK: u64 = (1 << 30) - 1;
const PADDING: u64 = 29;
const TIME_EXTENSION: u64 = 30;
const TIME_STAMP: u64 = 31;
const DELTA_BITS: u32 = 27;

fn number(bytes: &[u8], at: usize, size: usize) -> Option<u64> {
    let mut wide = [0; 8];
    wide.get_mut(..size)?.copy_from_slice(bytes.get(at..at + size)?);
    Some(u64::from_le_bytes(wide))
}

/// The events of a page, each with its time in nanoseconds. `None` if any was lost before it.
pub fn events(page: &[u8]) -> Option<Vec<(u64, &[u8])>> {
    let (mut nanos, length) = (number(page, 0, 8)?, number(page, 8, 8)?);
    if length & EVENTS_MISSED != 0 {
        return None;
    }
    let mut rest = page.get(PAGE_HEAD_BYTES..)?.get(..(length & LENGTH_MASK) as usize)?;
    let mut events = Vec::new();
    while let Some(head) = number(rest, 0, 4) {
        let (kind, delta, next) = (head & 0x1F, head >> 5, number(rest, 4, 4));
        nanos = match kind {
            TIME_STAMP => (next? << DELTA_BITS) + delta,
            TIME_EXTENSION => nanos + (next? << DELTA_BITS) + delta,
            _ => nanos + delta,
        };
        let (start, end) = match kind {
            PADDING if delta == 0 => break,
            0 | PADDING => (8, 4 + next? as usize),
            TIME_EXTENSION | TIME_STAMP => (8, 8),
            words => (4, 4 + 4 * words as usize),
        };
        if kind < PADDING {
            events.push((nanos, rest.get(start..end)?));
        }
        rest = rest.get(end..)?;
    }
    Some(events)
}

/// Where one kind of event keeps its fields.
pub struct Format {
    id: u64,
    /// Name, offset and size.
    fields: Vec<(String, usize, usize)>,
}

impl Format {
    /// Reads the format of an event, such as `block/block_rq_issue`.
    pub fn of(event: &str) -> Result<Format> {
        let text = fs::read_to_string(tracefs::path(&format!("events/{event}/format")));
        let text = text.with_context(|| format!("the kernel has no event {event}"))?;
        let id = text.lines().find_map(|line| line.strip_prefix("ID: ")?.parse().ok());
        let field = |line: &str| {
            let mut parts = line.split(';').filter_map(|part| part.rsplit([':', ' ']).next());
            Some((
                parts.next()?.to_owned(),
                parts.next()?.parse().ok()?,
                parts.next()?.parse().ok()?,
            ))
        };
        let fields = text.lines().filter_map(field).collect();
        Ok(Format { id: id.with_context(|| format!("{event} has no id"))?, fields })
    }

    /// Returns the event's fields, or `None` if it is of another kind.
    pub fn read<'a>(&'a self, bytes: &'a [u8]) -> Option<Record<'a>> {
        (number(bytes, 0, 2)? == self.id).then_some(Record { format: self, bytes })
    }
}

pub struct Record<'a> {
    format: &'a Format,
    bytes: &'a [u8],
}

impl Record<'_> {
    pub fn number(&self, field: &str) -> Option<u64> {
        let &(_, at, size) = self.format.fields.iter().find(|(name, ..)| name == field)?;
        number(self.bytes, at, size)
    }

    /// Reads a string. The field holds only its offset, and its length with the closing zero.
    pub fn text(&self, field: &str) -> Option<String> {
        let place = self.number(field)? as usize;
        let text = self.bytes.get(place & 0xFFFF..)?.get(..(place >> 16).checked_sub(1)?)?;
        Some(String::from_utf8_lossy(text).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(flags: u64, words: &[u32]) -> Vec<u8> {
        let head = [1000, flags | (4 * words.len() as u64)].map(u64::to_le_bytes).concat();
        head.into_iter().chain(words.iter().flat_map(|word| word.to_le_bytes())).collect()
    }

    #[test]
    fn short_and_long_events_get_their_times() {
        let (short, pause, long) = ([5 << 5 | 1, 7], [30, 2], [1 << 5, 8, 9]);
        let page = page(0, &[&short[..], &pause, &long].concat());
        let expected = [(1005, &[7, 0, 0, 0][..]), (1006 + (2 << 27), &[9, 0, 0, 0])];
        assert_eq!(events(&page).unwrap(), expected);
    }

    #[test]
    fn an_overflow_is_not_passed_over() {
        assert_eq!(events(&page(EVENTS_MISSED, &[1, 7])), None);
    }
}
