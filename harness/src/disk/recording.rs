//! A finished timeline, and for each write the moment that it became durable.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::image::{Extent, Layer};
use super::{Entry, Event, Image, Mark, Position, SECTOR_BYTES, Sectors, Store};
use crate::scenario::{CacheMode, Volume};

pub struct Recording {
    entries: Vec<Entry>,
    tracks: Vec<Track>,
    first_cut: Position,
    last_cut: Position,
}

/// One volume's part of a recording.
pub struct Track {
    pub(super) layer: Arc<Layer>,
    writes: Vec<Write>,
    /// How many 512-byte sectors reach the disk together.
    pub grain: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub at: Position,
    /// The event that made it durable, if any did.
    pub durable_at: Option<Position>,
    pub sectors: Sectors,
    pub whole: bool,
}

impl Recording {
    pub(super) fn new(
        volumes: &[Volume],
        layers: Vec<Arc<Layer>>,
        entries: Vec<Entry>,
    ) -> Recording {
        let track = |(layer, volume): (Arc<Layer>, &Volume)| Track {
            layer,
            writes: Vec::new(),
            grain: volume.sector_size.0 / SECTOR_BYTES,
        };
        let mut tracks: Vec<Track> = layers.into_iter().zip(volumes).map(track).collect();
        let (mut first_cut, mut last_cut) = (Position(0), Position(entries.len()));
        for (at, entry) in (0..).map(Position).zip(&entries) {
            match entry.event {
                Event::Write { volume, sectors, whole, .. } => {
                    let durable_at =
                        (volumes[volume].cache == CacheMode::WriteThrough).then_some(at);
                    tracks[volume].writes.push(Write { at, durable_at, sectors, whole });
                }
                Event::Flush { volume, arrived }
                    if volumes[volume].cache == CacheMode::Volatile =>
                {
                    let covered = tracks[volume].issued(arrived);
                    let writes = tracks[volume].writes[..covered].iter_mut().rev();
                    for write in writes.take_while(|write| write.durable_at.is_none()) {
                        write.durable_at = Some(at);
                    }
                }
                Event::Mark(Mark::PromiseStarts) if at < last_cut => first_cut = at.next(),
                Event::Mark(Mark::End | Mark::Frozen) => last_cut = last_cut.min(at),
                _ => {}
            }
        }
        Recording { entries, tracks, first_cut, last_cut }
    }

    /// Puts a stored recording together again, refusing one whose parts do not fit.
    pub fn from_parts(
        volumes: &[Volume],
        bases: Vec<Image>,
        store: &Arc<Store>,
        entries: Vec<Entry>,
    ) -> Result<Recording> {
        ensure!(
            bases.len() == volumes.len(),
            "{} images for {} volumes",
            bases.len(),
            volumes.len()
        );
        let disks: Vec<Sectors> = bases.iter().map(Image::all).collect();
        let mut layers: Vec<Layer> =
            bases.into_iter().map(|base| Layer::over(base, store.clone())).collect();
        for (at, entry) in entries.iter().enumerate() {
            match entry.event {
                Event::Write { volume, sectors, payload, .. } => {
                    let on_disk = disks
                        .get(volume)
                        .is_some_and(|disk| disk.overlap(sectors) == Some(sectors));
                    ensure!(on_disk, "event {at} writes outside the volumes");
                    let stored = |offset: u64| {
                        offset.saturating_add(sectors.byte_count()) <= store.byte_count()
                    };
                    ensure!(payload.is_none_or(stored), "the bytes of event {at} are missing");
                    layers[volume].push(Extent { sectors, payload });
                }
                Event::Flush { volume, arrived } => {
                    ensure!(
                        volume < disks.len() && arrived.0 <= at,
                        "event {at} is an impossible flush"
                    );
                }
                Event::Failed { volume, .. } | Event::Mark(Mark::OutOfSpace { volume }) => {
                    ensure!(volume < disks.len(), "event {at} names a volume that does not exist");
                }
                _ => {}
            }
        }
        Ok(Recording::new(volumes, layers.into_iter().map(Arc::new).collect(), entries))
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn events(&self) -> impl DoubleEndedIterator<Item = (Position, &Event)> {
        self.entries.iter().enumerate().map(|(at, entry)| (Position(at), &entry.event))
    }

    pub fn tracks(&self) -> &[Track] {
        &self.tracks
    }

    /// The payloads of all volumes.
    pub fn store(&self) -> &Arc<Store> {
        self.tracks[0].layer.store()
    }

    /// The earliest cut at which the promise holds.
    pub fn first_cut(&self) -> Position {
        self.first_cut
    }

    /// The end of the timeline, or the moment that the disks froze.
    pub fn last_cut(&self) -> Position {
        self.last_cut
    }

    pub fn bases(&self) -> Vec<Image> {
        self.tracks.iter().map(|track| track.image(0)).collect()
    }

    pub fn final_images(&self) -> Vec<Image> {
        self.tracks.iter().map(|track| track.image(track.writes.len())).collect()
    }
}

impl Track {
    pub fn writes(&self) -> &[Write] {
        &self.writes
    }

    /// How many writes were answered before the cut.
    pub fn issued(&self, cut: Position) -> usize {
        self.writes.partition_point(|write| write.at < cut)
    }

    /// The indexes of the writes that a crash at the cut may lose. All earlier ones are durable.
    pub fn unflushed(&self, cut: Position) -> Range<usize> {
        let is_durable = |write: &Write| write.durable_at.is_some_and(|at| at < cut);
        self.writes.partition_point(is_durable)..self.issued(cut)
    }

    /// The disk after its first `count` writes.
    pub fn image(&self, count: usize) -> Image {
        Image::of(&self.layer, count)
    }

    /// The sectors at which a write could tear, as indexes of this volume's own sectors.
    pub fn tear_points(&self, write: usize) -> Range<u64> {
        let Write { sectors, whole, .. } = self.writes[write];
        if whole { 0..0 } else { sectors.first / self.grain + 1..sectors.end.div_ceil(self.grain) }
    }
}
