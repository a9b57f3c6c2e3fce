//! The live disks of one session, and the timeline that they write.
//!
//! One lock orders everything, so a position is exact across volumes and clients.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crashfarm_core::activity::Batch;
use crashfarm_core::{
    DiskModel, Event, Extent, FileTrace, Image, IoKind, Layer, Mark, Position, Recording,
    SectorChanges, Sectors, TimedEvent,
};
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::filesystem;
use super::nbd::{Flushing, Refusal};
use super::store::Store;
use crate::settings::Volume;

/// The share of flushes whose answer is held back, so that an ack sent too early overtakes it.
const HELD_FLUSH_SHARE: f64 = 0.25;
const HOLD_MICROS: std::ops::Range<u64> = 2_000..20_000;

/// Decides which requests fail. It is asked without the recorder's lock, and may take its time.
pub trait IoFaultHook: Send + Sync {
    fn fails(&self, counts: Counts, attempt: Attempt) -> bool;
}

/// A request that has not yet taken effect.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub volume: usize,
    pub kind: IoKind,
    pub sectors: Option<Sectors>,
    /// For a write, how many empty sectors it would put data in.
    pub filled: u64,
}

/// How many tries and acks the timeline has so far, and whether the disks are frozen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub tries: u64,
    pub acks: u64,
    pub written_bytes: u64,
    pub frozen: bool,
}

/// Freezes the disks once `acks` have arrived, and then `events` more of any kind.
#[derive(Clone, Copy, Debug)]
pub struct Trigger {
    pub acks: u64,
    pub events: u64,
}

/// The disks of one session. Every request is put on the timeline before it is answered.
pub struct Recorder {
    volumes: Vec<Volume>,
    scratch: PathBuf,
    log: Mutex<LiveLog>,
    /// The first I/O error on the host. The guest saw it as a disk error, so the session is
    /// invalid.
    host_error: Mutex<Option<String>>,
}

struct LiveLog {
    began: Instant,
    store: Arc<Store>,
    layers: Vec<Layer>,
    entries: Vec<TimedEvent>,
    files: Option<FileTrace>,
    counts: Counts,
    trigger: Option<Trigger>,
    holds: Option<ChaCha8Rng>,
    fault_hooks: Vec<Arc<dyn IoFaultHook>>,
}

impl LiveLog {
    fn over(bases: Vec<Image>, scratch: &Path) -> io::Result<LiveLog> {
        let store = Store::scratch(scratch)?;
        Ok(LiveLog {
            began: Instant::now(),
            layers: bases.into_iter().map(|base| Layer::over(base, store.clone())).collect(),
            store,
            entries: Vec::new(),
            files: None,
            counts: Counts::default(),
            trigger: None,
            holds: None,
            fault_hooks: Vec::new(),
        })
    }

    fn micros(&self) -> u64 {
        self.began.elapsed().as_micros() as u64
    }

    fn push(&mut self, event: Event) -> Position {
        match event {
            Event::Try { .. } => self.counts.tries += 1,
            Event::Ack { .. } => self.counts.acks += 1,
            Event::Write { sectors, payload: Some(_), .. } => {
                self.counts.written_bytes += sectors.byte_count()
            }
            Event::Mark(Mark::Frozen) => self.counts.frozen = true,
            _ => {}
        }
        let position = Position(self.entries.len());
        self.entries.push(TimedEvent { micros: self.micros(), event });
        match &mut self.trigger {
            Some(trigger) if self.counts.acks < trigger.acks => {}
            Some(Trigger { events: left @ 1.., .. }) => *left -= 1,
            Some(_) => self.freeze(),
            None => {}
        }
        position
    }

    fn freeze(&mut self) {
        self.trigger = None;
        if !self.counts.frozen {
            self.push(Event::Mark(Mark::Frozen));
        }
    }
}

impl Recorder {
    /// Makes disks that start as `bases`. The written bytes go to an unnamed file in `scratch`.
    pub fn new(
        volumes: Vec<Volume>,
        bases: Vec<Image>,
        scratch: &Path,
    ) -> io::Result<Arc<Recorder>> {
        Ok(Arc::new(Recorder {
            volumes,
            scratch: scratch.to_owned(),
            log: Mutex::new(LiveLog::over(bases, scratch)?),
            host_error: Mutex::new(None),
        }))
    }

    pub fn hold_flushes(&self, seed: u64) {
        self.log.lock().holds = Some(ChaCha8Rng::seed_from_u64(seed));
    }

    pub fn add_fault_hook(&self, hook: Arc<dyn IoFaultHook>) {
        self.log.lock().fault_hooks.push(hook);
    }

    pub fn clear_fault_hooks(&self) {
        self.log.lock().fault_hooks.clear();
    }

    pub fn freeze_at(&self, trigger: Trigger) {
        self.log.lock().trigger = Some(trigger);
    }

    /// Cuts the power: no disk request is answered from now on.
    pub fn freeze(&self) {
        self.log.lock().freeze();
    }

    /// Puts something other than a disk request on the timeline.
    pub fn note(&self, event: Event) -> Position {
        self.log.lock().push(event)
    }

    /// Starts to collect a file trace. Call it just before the guest is asked to trace.
    pub fn expect_files(&self) {
        let mut log = self.log.lock();
        log.files = Some(FileTrace { asked_micros: log.micros(), batches: Vec::new() });
    }

    pub fn note_files(&self, batch: Batch) {
        let mut log = self.log.lock();
        let arrived = log.micros();
        if let Some(files) = &mut log.files {
            files.batches.push((arrived, batch));
        }
    }

    pub fn counts(&self) -> Counts {
        self.log.lock().counts
    }

    /// Fails if the host could not do its part of a request.
    pub fn health(&self) -> anyhow::Result<()> {
        match &*self.host_error.lock() {
            Some(cause) => {
                anyhow::bail!("recording the disks in {}: {cause}", self.scratch.display())
            }
            None => Ok(()),
        }
    }

    /// Takes what has been recorded. The disks go on from there, with a new timeline on which
    /// all that is already written counts as durable.
    pub fn take(&self) -> anyhow::Result<Recording> {
        let mut next = LiveLog::over(vec![Image::zeroes(0); self.volumes.len()], &self.scratch)?;
        let mut log = self.log.lock();
        if let Some(files) = log.files.take() {
            let entry = TimedEvent { micros: log.micros(), event: Event::Files(Box::new(files)) };
            log.entries.push(entry);
        }
        let layers = std::mem::take(&mut log.layers).into_iter().map(Arc::new).collect();
        let disks: Vec<DiskModel> = self.volumes.iter().map(Volume::disk_model).collect();
        let recording = Recording::new(&disks, layers, std::mem::take(&mut log.entries));
        for (layer, image) in next.layers.iter_mut().zip(recording.final_images()) {
            *layer = Layer::over(image, layer.store().clone());
        }
        next.counts.frozen = log.counts.frozen;
        *log = next;
        self.health()?;
        Ok(recording)
    }

    pub fn read(&self, volume: usize, sectors: Sectors) -> Result<Vec<u8>, Refusal> {
        self.ask_fault_hooks(volume, IoKind::Read, Some(sectors), None)?;
        self.serve(|log| log.layers[volume].read(sectors))
    }

    /// Writes and records these sectors. Without `bytes`, it writes zeroes.
    pub fn write(
        &self,
        volume: usize,
        sectors: Sectors,
        bytes: Option<&[u8]>,
    ) -> Result<(), Refusal> {
        self.ask_fault_hooks(volume, IoKind::Write, Some(sectors), bytes)?;
        let whole =
            filesystem::must_not_tear(self.volumes[volume].fs, sectors, bytes.unwrap_or(&[]));
        self.serve(|log| {
            let payload = bytes.map(|bytes| log.store.append(bytes)).transpose()?;
            log.layers[volume].push(Extent { sectors, payload });
            log.push(Event::Write { volume, sectors, payload, whole });
            Ok(())
        })
    }

    pub fn flush(self: &Arc<Self>, volume: usize) -> Result<Flushing, Refusal> {
        let (began, arrived, hold) = self.serve(|log| {
            let holds = log.holds.as_mut();
            let micros = holds.and_then(|rng| {
                rng.random_bool(HELD_FLUSH_SHARE).then(|| rng.random_range(HOLD_MICROS))
            });
            Ok((log.began, Position(log.entries.len()), Duration::from_micros(micros.unwrap_or(0))))
        })?;
        self.ask_fault_hooks(volume, IoKind::Flush, None, None)?;
        let recorder = self.clone();
        let finish = move || {
            recorder.serve(|log| {
                // On a timeline that began after the flush arrived, it covers nothing.
                let arrived = if log.began == began { arrived } else { Position(0) };
                log.push(Event::Flush { volume, arrived });
                Ok(())
            })
        };
        Ok(Flushing { hold, finish: Box::new(finish) })
    }

    fn ask_fault_hooks(
        &self,
        volume: usize,
        kind: IoKind,
        sectors: Option<Sectors>,
        bytes: Option<&[u8]>,
    ) -> Result<(), Refusal> {
        let (hooks, counts) = self.serve(|log| Ok((log.fault_hooks.clone(), log.counts)))?;
        if hooks.is_empty() {
            return Ok(());
        }
        let filled = match sectors.zip(bytes) {
            Some((sectors, new)) => {
                SectorChanges::between(&self.serve(|log| log.layers[volume].read(sectors))?, new)
                    .filled
            }
            None => 0,
        };
        if hooks.iter().any(|hook| hook.fails(counts, Attempt { volume, kind, sectors, filled })) {
            self.serve(|log| Ok(log.push(Event::Failed { volume, kind, sectors })))?;
            return Err(Refusal::Error);
        }
        Ok(())
    }

    fn serve<T>(&self, work: impl FnOnce(&mut LiveLog) -> io::Result<T>) -> Result<T, Refusal> {
        let mut log = self.log.lock();
        if log.counts.frozen {
            return Err(Refusal::Silence);
        }
        work(&mut log).map_err(|error| {
            self.host_error.lock().get_or_insert(error.to_string());
            Refusal::Error
        })
    }
}
