//! What a WAL record says about one page: the byte ranges in which its body changed.
//!
//! An image is the same thing, measured from a page of zeros, so it needs nothing from the disk.

use super::page::{BODY_BYTES, Page, put, put_u16};
use super::{DatabaseId, Fork, Node, PageId};

/// Pages are compared in units of this size. It divides the size of a body.
const GRAIN_BYTES: usize = 16;

pub struct Change<'a> {
    pub page: PageId,
    pub is_image: bool,
    ranges: Vec<(usize, &'a [u8])>,
}

impl<'a> Change<'a> {
    /// Appends to `out` the change from `before` to `after`, or an image if there is no `before`.
    pub fn encode(id: PageId, before: Option<&Page>, after: &Page, out: &mut Vec<u8>) {
        out.extend(id.file.node.database.0.to_le_bytes());
        out.extend(id.file.node.number.to_le_bytes());
        out.extend(id.block.to_le_bytes());
        out.extend([id.file.fork as u8, before.is_none().into(), 0, 0]);
        let count_at = out.len() - 2;

        let (old, _) = before.unwrap_or(&Page::ZERO).body().as_chunks::<GRAIN_BYTES>();
        let (new, _) = after.body().as_chunks::<GRAIN_BYTES>();
        let (mut count, mut grain) = (0, 0);
        while grain < new.len() {
            let first = grain;
            while grain < new.len() && old[grain] != new[grain] {
                grain += 1;
            }
            if grain > first {
                let bytes = new[first..grain].as_flattened();
                out.extend(((first * GRAIN_BYTES) as u16).to_le_bytes());
                out.extend((bytes.len() as u16).to_le_bytes());
                out.extend(bytes);
                count += 1;
            }
            grain += 1;
        }
        put_u16(out, count_at, count);
    }

    /// Takes one change from the front of `input`. `None` means that it is malformed.
    pub fn decode(input: &mut &'a [u8]) -> Option<Change<'a>> {
        let database = DatabaseId(u32::from_le_bytes(take(input)?));
        let node = Node { database, number: u32::from_le_bytes(take(input)?) };
        let block = u32::from_le_bytes(take(input)?);
        let [fork, is_image] = take(input)?;
        let fork = *[Fork::Heap, Fork::Index].get(usize::from(fork))?;
        let mut ranges = Vec::new();
        for _ in 0..u16::from_le_bytes(take(input)?) {
            let at = usize::from(u16::from_le_bytes(take(input)?));
            let length = usize::from(u16::from_le_bytes(take(input)?));
            if at + length > BODY_BYTES {
                return None;
            }
            ranges.push((at, input.split_off(..length)?));
        }
        Some(Change { page: node.file(fork).page(block), is_image: is_image != 0, ranges })
    }

    pub fn apply(&self, page: &mut Page) {
        if self.is_image {
            page.body_mut().fill(0);
        }
        for (at, bytes) in &self.ranges {
            put(page.body_mut(), *at, bytes);
        }
    }
}

fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}
