//! Drives a `Recorder` and tells the oracle the same, by hand or at random.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crashfarm_config::settings::{Filesystem, Volume};
use crashfarm_config::yaml::Size;
use crashfarm_core::CacheMode::{IgnoresFlush, Volatile, WriteThrough};
use crashfarm_core::{DiskRecording, Event, Mark, Sectors, Volumes};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::oracle::{Disk, Happened, Oracle, SECTOR, Written};
use crate::disk::image_file;
use crate::disk::nbd::{Flushing, Refusal};
use crate::disk::recorder::{Counts, IoFaultHook, PendingRequest, Recorder};

/// Reaches past btrfs's superblock, and past the first chunk of an image's index.
pub const DISK_SECTORS: usize = 160;

pub struct Bench {
    recorder: Arc<Recorder>,
    volumes: Vec<Volume>,
    oracle: Oracle,
}

/// A flush that has arrived, and is not yet answered.
pub struct Held {
    volume: usize,
    arrived: usize,
    flushing: Flushing,
}

/// A recording, and what the tests know of it without asking it.
pub struct Recorded {
    pub recording: Arc<DiskRecording>,
    pub oracle: Oracle,
    pub first_cut: usize,
    pub last_cut: usize,
}

struct FailAll;

impl IoFaultHook for FailAll {
    fn fails(&self, _: Counts, _: &PendingRequest) -> bool {
        true
    }
}

pub fn sectors(range: Range<usize>) -> Sectors {
    Sectors { first: range.start as u64, end: range.end as u64 }
}

/// Differs from sector to sector, so that bytes in the wrong place show.
fn content(range: Range<usize>, tag: u8) -> Vec<u8> {
    range.map(|at| [tag, at as u8].repeat(SECTOR / 2)).collect::<Vec<_>>().concat()
}

impl Bench {
    /// Each disk starts with data in its middle, and holes around that.
    pub fn new(volumes: Vec<Volume>) -> Bench {
        let (mut base, data) = (vec![0; DISK_SECTORS * SECTOR], content(8..136, u8::MAX));
        base[8 * SECTOR..][..data.len()].copy_from_slice(&data);
        let file = tempfile::tempfile().unwrap();
        file.set_len(base.len() as u64).unwrap();
        file.write_all_at(&data, 8 * SECTOR as u64).unwrap();
        let bases = Volumes::Disks(vec![image_file::open(file).unwrap(); volumes.len()]);
        let disk = |volume: &Volume| Disk {
            base: base.clone(),
            cache: volume.cache,
            atomic_sectors: volume.sector_size.0 as usize / SECTOR,
        };
        Bench {
            recorder: Recorder::new(volumes.clone(), bases, &std::env::temp_dir()).unwrap(),
            oracle: Oracle { disks: volumes.iter().map(disk).collect(), log: Vec::new() },
            volumes,
        }
    }

    /// Without a tag, writes zeroes.
    pub fn write(&mut self, volume: usize, range: Range<usize>, tag: Option<u8>) {
        let bytes = tag.map(|tag| content(range.clone(), tag));
        self.recorder.write(volume, sectors(range.clone()), bytes.as_deref()).unwrap();
        let superblock = if self.volumes[volume].fs == Filesystem::Btrfs { 128..136 } else { 0..8 };
        let write = Written {
            first: range.start,
            bytes: bytes.unwrap_or_else(|| vec![0; range.len() * SECTOR]),
            is_superblock: range.clone().any(|at| superblock.contains(&at)),
        };
        self.oracle.log.push(Happened::Write { volume, write });
    }

    pub fn hold_flush(&mut self, volume: usize) -> Held {
        let flushing = self.recorder.flush(volume).unwrap();
        Held { volume, arrived: self.oracle.log.len(), flushing }
    }

    pub fn answer(&mut self, Held { volume, arrived, flushing }: Held) {
        (flushing.finish)().unwrap();
        self.oracle.log.push(Happened::Flush { volume, arrived });
    }

    pub fn flush(&mut self, volume: usize) {
        let held = self.hold_flush(volume);
        self.answer(held);
    }

    /// A write to these sectors, or without them a flush, that is answered with an error.
    fn fail(&mut self, volume: usize, range: Option<Range<usize>>) {
        self.recorder.add_fault_hook(Arc::new(FailAll));
        let refusal = match range {
            Some(range) => self
                .recorder
                .write(volume, sectors(range.clone()), Some(&content(range, 254)))
                .err(),
            None => self.recorder.flush(volume).err(),
        };
        assert_eq!(refusal, Some(Refusal::Error));
        self.recorder.clear_fault_hooks();
        self.oracle.log.push(Happened::Other);
    }

    fn note(&mut self, event: Event) {
        let is_ack = matches!(event, Event::Ack { .. });
        self.recorder.note(event);
        self.oracle.log.push(if is_ack { Happened::Ack } else { Happened::Other });
    }

    pub fn finish(self) -> Recorded {
        let (recording, last_cut) = (self.recorder.take().unwrap(), self.oracle.log.len());
        assert_eq!(recording.entries().len(), last_cut);
        let recording = recording.as_block().unwrap().clone();
        Recorded { recording, oracle: self.oracle, first_cut: 0, last_cut }
    }

    fn act(&mut self, held: &mut Vec<Held>, rng: &mut ChaCha8Rng) {
        let volume = rng.random_range(0..self.volumes.len());
        // Crowded around the superblocks, so that writes overlap them and each other.
        let first = [0, 112].choose(rng).unwrap() + rng.random_range(0..28);
        let range = first..first + rng.random_range(1..=20);
        let serial = self.oracle.log.len();
        match rng.random_range(0..20) {
            0..6 => self.write(volume, range, Some(serial as u8 + 1)),
            // What the disk began with: different writes must be able to give the same state.
            6 => self.write(volume, range, Some(u8::MAX)),
            7 | 8 => self.write(volume, range, None),
            9 | 10 => self.flush(volume),
            11 | 12 => held.push(self.hold_flush(volume)),
            13 | 14 if !held.is_empty() => {
                let flush = held.swap_remove(rng.random_range(0..held.len()));
                self.answer(flush);
            }
            15 => self.fail(volume, rng.random_bool(0.5).then_some(range)),
            16 => {
                let marks = [Mark::MustCheck, Mark::Sync, Mark::OutOfSpace { volume }];
                self.note(Event::Mark(*marks.choose(rng).unwrap()));
            }
            _ => self.note(Event::Ack { op: serial }),
        }
    }
}

/// With `has_prelude`, the promise starts only after some of the work.
pub fn random(has_prelude: bool, rng: &mut ChaCha8Rng) -> Recorded {
    let volumes = (0..rng.random_range(1..=3)).map(|_| Volume {
        fs: *Filesystem::REAL.choose(rng).unwrap(),
        cache: *[Volatile, Volatile, Volatile, WriteThrough, IgnoresFlush].choose(rng).unwrap(),
        sector_size: Size(*[512, 512, 1024, 4096].choose(rng).unwrap()),
        ..Volume::default()
    });
    let (mut bench, mut held, mut first_cut) = (Bench::new(volumes.collect()), Vec::new(), 0);
    if has_prelude {
        (0..rng.random_range(0..10)).for_each(|_| bench.act(&mut held, rng));
        bench.note(Event::Mark(Mark::PromiseStarts));
        first_cut = bench.oracle.log.len();
    }
    (0..rng.random_range(0..50)).for_each(|_| bench.act(&mut held, rng));
    let last_cut = bench.oracle.log.len();
    if rng.random_bool(0.5) {
        bench.note(Event::Mark(Mark::End));
        (0..5).for_each(|_| bench.act(&mut held, rng));
    } else {
        bench.recorder.freeze();
        bench.oracle.log.push(Happened::Other);
        assert_eq!(bench.recorder.write(0, sectors(0..1), None), Err(Refusal::Silence));
        for flush in held {
            assert_eq!((flush.flushing.finish)(), Err(Refusal::Silence));
        }
    }
    Recorded { first_cut, last_cut, ..bench.finish() }
}
