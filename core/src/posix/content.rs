//! The bytes of one file, as a map into stores. No data is held in memory.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::payloads::{Payloads, Source};

/// The unit in which a file's bytes reach the disk, and in which they take space.
pub const BLOCK_BYTES: u64 = 4096;

/// The blocks that hold some of these bytes.
pub fn blocks_of(bytes: &Range<u64>) -> Range<u64> {
    if bytes.is_empty() { 0..0 } else { bytes.start / BLOCK_BYTES..bytes.end.div_ceil(BLOCK_BYTES) }
}

/// Two contents that are equal have the same bytes. The reverse need not hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Content {
    size: u64,
    /// In order, and apart. What lies between them is zeroes.
    extents: Vec<Extent>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Extent {
    bytes: Range<u64>,
    /// The index of a store of the tree, and where the first byte is in it.
    store: usize,
    offset: u64,
}

impl Extent {
    fn part(&self, bytes: Range<u64>) -> Option<Extent> {
        let bytes = bytes.start.max(self.bytes.start)..bytes.end.min(self.bytes.end);
        let offset = || self.offset + (bytes.start - self.bytes.start);
        (!bytes.is_empty()).then(|| Extent {
            offset: offset(),
            store: self.store,
            bytes: bytes.clone(),
        })
    }

    fn runs_into(&self, next: &Extent) -> bool {
        let end_offset = self.offset + (self.bytes.end - self.bytes.start);
        (self.bytes.end, self.store, end_offset) == (next.bytes.start, next.store, next.offset)
    }
}

impl Content {
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The runs of bytes that are not holes.
    pub fn data_runs(&self) -> impl Iterator<Item = Range<u64>> {
        self.extents.iter().map(|extent| extent.bytes.clone())
    }

    pub(super) fn sources<'a>(
        &'a self,
        stores: &'a [Arc<dyn Payloads>],
    ) -> impl Iterator<Item = Source<'a>> {
        self.extents.iter().map(|&Extent { ref bytes, store, offset }| Source {
            bytes: bytes.clone(),
            store: &stores[store],
            offset,
        })
    }

    /// Replaces bytes with those at an offset of a store, or with a hole.
    pub(super) fn write(&mut self, bytes: Range<u64>, source: Option<(usize, u64)>) {
        if bytes.is_empty() {
            return;
        }
        self.size = self.size.max(bytes.end);
        let touched = self.touching(&bytes);
        let (place, old) = (touched.start, &self.extents[touched.clone()]);
        let head = old.first().and_then(|extent| extent.part(0..bytes.start));
        let tail = old.last().and_then(|extent| extent.part(bytes.end..u64::MAX));
        let new = source.map(|(store, offset)| Extent { bytes, store, offset });
        // Most files have one extent, and there may be very many files.
        self.extents.reserve_exact(usize::from(self.extents.is_empty()));
        self.extents.splice(touched, [head, new, tail].into_iter().flatten());
        if let Some([before, new]) = self.extents.get_mut(place.saturating_sub(1)..=place)
            && before.runs_into(new)
        {
            before.bytes.end = new.bytes.end;
            self.extents.remove(place);
        }
    }

    pub(super) fn resize(&mut self, size: u64) {
        self.write(size..self.size, None);
        self.size = size;
    }

    /// Fills `buffer` from `start` on. It must not reach past the end.
    pub(super) fn read(
        &self,
        stores: &[Arc<dyn Payloads>],
        start: u64,
        buffer: &mut [u8],
    ) -> io::Result<()> {
        let wanted = start..start + buffer.len() as u64;
        buffer.fill(0);
        let extents = self.extents[self.touching(&wanted)].iter();
        extents.filter_map(|extent| extent.part(wanted.clone())).try_for_each(|part| {
            let place = (part.bytes.start - start) as usize..(part.bytes.end - start) as usize;
            stores[part.store].read(part.offset, &mut buffer[place])
        })
    }

    fn touching(&self, bytes: &Range<u64>) -> Range<usize> {
        let first = self.extents.partition_point(|extent| extent.bytes.end <= bytes.start);
        first..first.max(self.extents.partition_point(|extent| extent.bytes.start < bytes.end))
    }
}
