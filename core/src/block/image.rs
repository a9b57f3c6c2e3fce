//! The content of a disk, as a stack of copy-on-write layers.
//!
//! A layer is a list of writes, and an image is the first so many writes of a layer over that
//! layer's parent. Every moment of a recording is therefore an image that costs nothing to make,
//! and what was never written costs nothing to hold.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::payloads::{Payloads, Source};
use crate::sectors::{SECTOR_BYTES, Sectors};

/// The index works in chunks whose sectors fit one `u128` mask.
const CHUNK_SECTORS: u64 = 128;

/// A run of sectors, with the offset of their bytes in the payloads, or `None` for zeroes.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub sectors: Sectors,
    pub payload: Option<u64>,
}

impl Extent {
    pub fn part(self, sectors: Sectors) -> Extent {
        let skipped = (sectors.first - self.sectors.first) * SECTOR_BYTES;
        Extent { sectors, payload: self.payload.map(|offset| offset + skipped) }
    }
}

/// The content of one disk at one moment. It is immutable, and cheap to clone.
#[derive(Clone)]
pub struct Image {
    size_bytes: u64,
    top: Option<(Arc<Layer>, usize)>,
}

/// A list of writes on top of an image.
pub struct Layer {
    parent: Image,
    store: Arc<dyn Payloads>,
    extents: Vec<Extent>,
    /// For each chunk, the extents that touch it, oldest first.
    index: BTreeMap<u64, Vec<u32>>,
}

impl Image {
    pub fn zeroes(size_bytes: u64) -> Image {
        Image { size_bytes, top: None }
    }

    /// The first `count` writes of `layer`.
    pub(super) fn of(layer: &Arc<Layer>, count: usize) -> Image {
        Image { size_bytes: layer.parent.size_bytes, top: Some((layer.clone(), count)) }
    }

    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    pub fn all(&self) -> Sectors {
        Sectors { first: 0, end: self.size_bytes / SECTOR_BYTES }
    }

    pub fn read(&self, sectors: Sectors) -> io::Result<Vec<u8>> {
        read_through(self.layers(), sectors)
    }

    /// Where the bytes of these sectors are, in order. What lies between is zeroes.
    pub fn sources(&self, sectors: Sectors) -> Vec<Source<'_>> {
        let mut sources = sources_in(self.layers(), sectors);
        sources.sort_unstable_by_key(|source| source.bytes.start);
        sources
    }

    /// Whether both are made of the very same writes. Other images may have equal bytes too.
    pub fn is_same(&self, other: &Image) -> bool {
        fn writes(image: &Image) -> impl Iterator<Item = (*const Layer, usize)> {
            let used = image.layers().filter(|&(_, count)| count > 0);
            used.map(|(layer, count)| (std::ptr::from_ref(layer), count))
        }
        self.size_bytes == other.size_bytes && writes(self).eq(writes(other))
    }

    /// The parts of `within` that may hold something other than zeroes, in order, each at most
    /// 64 KiB long.
    pub fn occupied(&self, within: Sectors) -> Vec<Sectors> {
        let chunks = occupied_chunks(self.layers(), within);
        chunks.into_iter().filter_map(|chunk| chunk_sectors(chunk).overlap(within)).collect()
    }

    fn layers(&self) -> impl Iterator<Item = (&Layer, usize)> + Clone {
        std::iter::successors(self.top.as_ref(), |(layer, _)| layer.parent.top.as_ref())
            .map(|(layer, count)| (&**layer, *count))
    }
}

impl Layer {
    pub fn over(parent: Image, store: Arc<dyn Payloads>) -> Layer {
        Layer { parent, store, extents: Vec::new(), index: BTreeMap::new() }
    }

    pub fn store(&self) -> &Arc<dyn Payloads> {
        &self.store
    }

    pub fn extents(&self) -> &[Extent] {
        &self.extents
    }

    pub fn push(&mut self, extent: Extent) {
        let id = self.extents.len() as u32;
        // Zeroes matter only where there was something, so trimming a whole disk stays cheap.
        let chunks: Vec<u64> = match extent.payload {
            Some(_) => chunk_range(extent.sectors).collect(),
            None => occupied_chunks(self.layers(), extent.sectors).into_iter().collect(),
        };
        for chunk in chunks {
            self.index.entry(chunk).or_default().push(id);
        }
        self.extents.push(extent);
    }

    pub fn read(&self, sectors: Sectors) -> io::Result<Vec<u8>> {
        read_through(self.layers(), sectors)
    }

    pub fn into_image(self) -> Image {
        let count = self.extents.len();
        Image::of(&Arc::new(self), count)
    }

    fn layers(&self) -> impl Iterator<Item = (&Layer, usize)> + Clone {
        std::iter::once((self, self.extents.len())).chain(self.parent.layers())
    }

    /// The first `count` extents that touch a chunk, newest first.
    fn newest_in(&self, chunk: u64, count: usize) -> impl Iterator<Item = Extent> {
        let ids = self.index.get(&chunk).map_or(&[][..], Vec::as_slice);
        let visible = &ids[..ids.partition_point(|&id| (id as usize) < count)];
        visible.iter().rev().map(|&id| self.extents[id as usize])
    }
}

fn chunk_range(sectors: Sectors) -> Range<u64> {
    sectors.first / CHUNK_SECTORS..sectors.end.div_ceil(CHUNK_SECTORS)
}

fn chunk_sectors(chunk: u64) -> Sectors {
    Sectors { first: chunk * CHUNK_SECTORS, end: (chunk + 1) * CHUNK_SECTORS }
}

/// One bit for each sector of `chunk` that is among `sectors`.
fn mask(chunk: u64, sectors: Sectors) -> u128 {
    chunk_sectors(chunk).overlap(sectors).map_or(0, |part| {
        u128::MAX >> (CHUNK_SECTORS - part.count()) << (part.first % CHUNK_SECTORS)
    })
}

fn occupied_chunks<'a>(
    layers: impl Iterator<Item = (&'a Layer, usize)>,
    within: Sectors,
) -> BTreeSet<u64> {
    let chunks = layers.flat_map(|(layer, count)| {
        let entries = layer.index.range(chunk_range(within));
        entries.filter(move |(_, ids)| (ids[0] as usize) < count).map(|(&chunk, _)| chunk)
    });
    chunks.collect()
}

fn read_through<'a>(
    layers: impl Iterator<Item = (&'a Layer, usize)> + Clone,
    sectors: Sectors,
) -> io::Result<Vec<u8>> {
    let (mut buffer, start) = (vec![0; sectors.byte_count() as usize], sectors.bytes().start);
    for Source { bytes, store, offset } in sources_in(layers, sectors) {
        let place = (bytes.start - start) as usize..(bytes.end - start) as usize;
        store.read(offset, &mut buffer[place])?;
    }
    Ok(buffer)
}

fn sources_in<'a>(
    layers: impl Iterator<Item = (&'a Layer, usize)> + Clone,
    sectors: Sectors,
) -> Vec<Source<'a>> {
    let mut sources = Vec::new();
    for chunk in chunk_range(sectors) {
        let mut missing = mask(chunk, sectors);
        let extents = layers.clone().flat_map(|(layer, count)| {
            layer.newest_in(chunk, count).map(move |extent| (layer, extent))
        });
        for (layer, extent) in extents {
            let mut found = missing & mask(chunk, extent.sectors);
            missing &= !found;
            while found != 0 {
                let skipped = found.trailing_zeros();
                let first = chunk * CHUNK_SECTORS + u64::from(skipped);
                let run =
                    Sectors { first, end: first + u64::from((found >> skipped).trailing_ones()) };
                if let Some(offset) = extent.part(run).payload {
                    sources.push(Source { bytes: run.bytes(), store: &layer.store, offset });
                }
                found &= !mask(chunk, run);
            }
            if missing == 0 {
                break;
            }
        }
    }
    sources
}
