//! A finished timeline, and for each write the moment that it became durable.

use std::ops::{Deref, Range};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::image::{Extent, Image, Layer};
use crate::payloads::Payloads;
use crate::sectors::{SECTOR_BYTES, Sectors};
use crate::timeline::{Event, Mark, Position, TimedEvent, Timeline};
use crate::words::CacheMode;

/// How one disk behaves in a power cut.
#[derive(Clone, Copy, Debug)]
pub struct DiskModel {
    pub cache: CacheMode,
    /// The unit in which a write tears: a multiple of 512.
    pub sector_bytes: u64,
}

/// Everything that happened to the disks and the clients during one stretch of work.
pub struct DiskRecording {
    timeline: Timeline,
    volume_logs: Vec<VolumeLog>,
}

impl Deref for DiskRecording {
    type Target = Timeline;

    fn deref(&self) -> &Timeline {
        &self.timeline
    }
}

/// One volume's part of a recording.
pub struct VolumeLog {
    pub(super) layer: Arc<Layer>,
    writes: Vec<DiskWrite>,
    /// How many 512-byte sectors reach the disk together.
    pub atomic_sectors: u64,
}

/// One write that a disk answered.
#[derive(Clone, Copy, Debug)]
pub struct DiskWrite {
    pub at: Position,
    /// The event that made it durable, if any did.
    pub durable_at: Option<Position>,
    pub sectors: Sectors,
    pub whole: bool,
}

impl DiskRecording {
    pub fn new(
        volumes: &[DiskModel],
        layers: Vec<Arc<Layer>>,
        entries: Vec<TimedEvent>,
    ) -> DiskRecording {
        let log = |(layer, volume): (Arc<Layer>, &DiskModel)| VolumeLog {
            layer,
            writes: Vec::new(),
            atomic_sectors: volume.sector_bytes / SECTOR_BYTES,
        };
        let mut volume_logs: Vec<VolumeLog> = layers.into_iter().zip(volumes).map(log).collect();
        for (at, entry) in (0..).map(Position).zip(&entries) {
            match entry.event {
                Event::Write { volume, sectors, whole, .. } => {
                    let durable_at =
                        (volumes[volume].cache == CacheMode::WriteThrough).then_some(at);
                    volume_logs[volume].writes.push(DiskWrite { at, durable_at, sectors, whole });
                }
                Event::Flush { volume, arrived }
                    if volumes[volume].cache == CacheMode::Volatile =>
                {
                    let covered = volume_logs[volume].issued(arrived);
                    let writes = volume_logs[volume].writes[..covered].iter_mut().rev();
                    for write in writes.take_while(|write| write.durable_at.is_none()) {
                        write.durable_at = Some(at);
                    }
                }
                _ => {}
            }
        }
        DiskRecording { timeline: Timeline::new(entries), volume_logs }
    }

    /// Puts a stored recording together again, refusing one whose parts do not fit.
    pub fn from_parts(
        volumes: &[DiskModel],
        bases: Vec<Image>,
        store: &Arc<dyn Payloads>,
        entries: Vec<TimedEvent>,
    ) -> Result<DiskRecording> {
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
                Event::Call(_) => bail!("event {at} is a file call, and the volumes are disks"),
                Event::Failed { volume, .. } | Event::Mark(Mark::OutOfSpace { volume }) => {
                    ensure!(volume < disks.len(), "event {at} names a volume that does not exist");
                }
                _ => {}
            }
        }
        Ok(DiskRecording::new(volumes, layers.into_iter().map(Arc::new).collect(), entries))
    }

    /// The part before `end` as a recording of its own, which can be cut anywhere.
    pub fn before(&self, end: Position) -> DiskRecording {
        let until_end = |log: &VolumeLog| VolumeLog {
            layer: log.layer.clone(),
            writes: (log.writes[..log.issued(end)].iter())
                .map(|&write| DiskWrite {
                    durable_at: write.durable_at.filter(|&at| at < end),
                    ..write
                })
                .collect(),
            atomic_sectors: log.atomic_sectors,
        };
        let volume_logs = self.volume_logs.iter().map(until_end).collect();
        DiskRecording { timeline: self.timeline.before(end), volume_logs }
    }

    pub fn volume_logs(&self) -> &[VolumeLog] {
        &self.volume_logs
    }

    /// The payloads of all volumes.
    pub fn store(&self) -> &Arc<dyn Payloads> {
        self.volume_logs[0].layer.store()
    }

    pub fn bases(&self) -> Vec<Image> {
        self.volume_logs.iter().map(|log| log.image(0)).collect()
    }

    pub fn final_images(&self) -> Vec<Image> {
        self.volume_logs.iter().map(|log| log.image(log.writes.len())).collect()
    }
}

impl VolumeLog {
    pub fn writes(&self) -> &[DiskWrite] {
        &self.writes
    }

    /// How many writes were answered before the cut.
    pub fn issued(&self, cut: Position) -> usize {
        self.writes.partition_point(|write| write.at < cut)
    }

    /// The indexes of the writes that a crash at the cut may lose. All earlier ones are durable.
    pub fn unflushed(&self, cut: Position) -> Range<usize> {
        let is_durable = |write: &DiskWrite| write.durable_at.is_some_and(|at| at < cut);
        self.writes.partition_point(is_durable)..self.issued(cut)
    }

    /// The disk after its first `count` writes.
    pub fn image(&self, count: usize) -> Image {
        Image::of(&self.layer, count)
    }

    /// The sectors at which a write could tear, as indexes of this volume's own sectors.
    pub fn tear_points(&self, write: usize) -> Range<u64> {
        let DiskWrite { sectors, whole, .. } = self.writes[write];
        if whole {
            0..0
        } else {
            sectors.first / self.atomic_sectors + 1..sectors.end.div_ceil(self.atomic_sectors)
        }
    }
}
