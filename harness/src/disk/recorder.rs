//! The live disks of one session, and the timeline that they write.
//!
//! One lock orders everything, so a position is exact across volumes and clients.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crashfarm_agent::activity::Batch;
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::change::Change;
use super::image::{Extent, Layer};
use super::nbd::{Flushing, Refusal};
use super::{
    Entry, Event, FileTrace, Image, Mark, Position, Recording, Sectors, Store, filesystem,
};
use crate::scenario::{IoKind, Volume};

/// The share of flushes whose answer is held back, so that an ack sent too early overtakes it.
const HELD_FLUSH_SHARE: f64 = 0.25;
const HOLD_MICROS: std::ops::Range<u64> = 2_000..20_000;

/// Decides which requests fail. It is asked without the recorder's lock, and may take its time.
pub trait Saboteur: Send + Sync {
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

/// How far the clients have come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub tries: u64,
    pub acks: u64,
    pub frozen: bool,
}

/// Freezes the disks once `acks` have arrived, and then `events` more of any kind.
#[derive(Clone, Copy, Debug)]
pub struct Trigger {
    pub acks: u64,
    pub events: u64,
}

pub struct Recorder {
    volumes: Vec<Volume>,
    scratch: PathBuf,
    tape: Mutex<Tape>,
    /// The first failure of the host. The guest saw it as a disk error, so the session is void.
    trouble: Mutex<Option<String>>,
}

struct Tape {
    began: Instant,
    layers: Vec<Layer>,
    entries: Vec<Entry>,
    files: Option<FileTrace>,
    counts: Counts,
    trigger: Option<Trigger>,
    holds: Option<ChaCha8Rng>,
    saboteur: Option<Arc<dyn Saboteur>>,
}

impl Tape {
    fn over(bases: Vec<Image>, scratch: &Path) -> io::Result<Tape> {
        let store = Store::scratch(scratch)?;
        Ok(Tape {
            began: Instant::now(),
            layers: bases.into_iter().map(|base| Layer::over(base, store.clone())).collect(),
            entries: Vec::new(),
            files: None,
            counts: Counts::default(),
            trigger: None,
            holds: None,
            saboteur: None,
        })
    }

    fn micros(&self) -> u64 {
        self.began.elapsed().as_micros() as u64
    }

    fn push(&mut self, event: Event) -> Position {
        match event {
            Event::Try { .. } => self.counts.tries += 1,
            Event::Ack { .. } => self.counts.acks += 1,
            Event::Mark(Mark::Frozen) => self.counts.frozen = true,
            _ => {}
        }
        let position = Position(self.entries.len());
        self.entries.push(Entry { micros: self.micros(), event });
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
    /// Payloads go to an unnamed file in `scratch`.
    pub fn new(
        volumes: Vec<Volume>,
        bases: Vec<Image>,
        scratch: &Path,
    ) -> io::Result<Arc<Recorder>> {
        Ok(Arc::new(Recorder {
            volumes,
            scratch: scratch.to_owned(),
            tape: Mutex::new(Tape::over(bases, scratch)?),
            trouble: Mutex::new(None),
        }))
    }

    pub fn hold_flushes(&self, seed: u64) {
        self.tape.lock().holds = Some(ChaCha8Rng::seed_from_u64(seed));
    }

    pub fn sabotage(&self, saboteur: Option<Arc<dyn Saboteur>>) {
        self.tape.lock().saboteur = saboteur;
    }

    pub fn freeze_at(&self, trigger: Trigger) {
        self.tape.lock().trigger = Some(trigger);
    }

    /// Cuts the power: no disk request is answered from now on.
    pub fn freeze(&self) {
        self.tape.lock().freeze();
    }

    /// Puts something other than a disk request on the timeline.
    pub fn note(&self, event: Event) -> Position {
        self.tape.lock().push(event)
    }

    /// Call this just before the guest is asked to trace its files.
    pub fn expect_files(&self) {
        let mut tape = self.tape.lock();
        tape.files = Some(FileTrace { asked_micros: tape.micros(), batches: Vec::new() });
    }

    pub fn note_files(&self, batch: Batch) {
        let mut tape = self.tape.lock();
        let arrived = tape.micros();
        if let Some(files) = &mut tape.files {
            files.batches.push((arrived, batch));
        }
    }

    pub fn counts(&self) -> Counts {
        self.tape.lock().counts
    }

    /// Fails if the host could not do its part of a request.
    pub fn health(&self) -> anyhow::Result<()> {
        match &*self.trouble.lock() {
            Some(cause) => {
                anyhow::bail!("recording the disks in {}: {cause}", self.scratch.display())
            }
            None => Ok(()),
        }
    }

    /// Takes what has been recorded. The disks go on from there, with a new timeline on which
    /// all that is already written counts as durable.
    pub fn take(&self) -> anyhow::Result<Recording> {
        let mut next = Tape::over(vec![Image::zeroes(0); self.volumes.len()], &self.scratch)?;
        let mut tape = self.tape.lock();
        if let Some(files) = tape.files.take() {
            let entry = Entry { micros: tape.micros(), event: Event::Files(Box::new(files)) };
            tape.entries.push(entry);
        }
        let layers = std::mem::take(&mut tape.layers).into_iter().map(Arc::new).collect();
        let recording = Recording::new(&self.volumes, layers, std::mem::take(&mut tape.entries));
        for (layer, image) in next.layers.iter_mut().zip(recording.final_images()) {
            *layer = Layer::over(image, layer.store().clone());
        }
        next.counts.frozen = tape.counts.frozen;
        *tape = next;
        self.health()?;
        Ok(recording)
    }

    pub fn read(&self, volume: usize, sectors: Sectors) -> Result<Vec<u8>, Refusal> {
        self.admit(volume, IoKind::Read, Some(sectors), None)?;
        self.serve(|tape| tape.layers[volume].read(sectors))
    }

    /// Without bytes, writes zeroes.
    pub fn write(
        &self,
        volume: usize,
        sectors: Sectors,
        bytes: Option<&[u8]>,
    ) -> Result<(), Refusal> {
        self.admit(volume, IoKind::Write, Some(sectors), bytes)?;
        let whole =
            filesystem::must_not_tear(self.volumes[volume].fs, sectors, bytes.unwrap_or(&[]));
        self.serve(|tape| {
            let layer = &mut tape.layers[volume];
            let payload = bytes.map(|bytes| layer.store().append(bytes)).transpose()?;
            layer.push(Extent { sectors, payload });
            tape.push(Event::Write { volume, sectors, payload, whole });
            Ok(())
        })
    }

    pub fn flush(self: &Arc<Self>, volume: usize) -> Result<Flushing, Refusal> {
        let (began, arrived, hold) = self.serve(|tape| {
            let holds = tape.holds.as_mut();
            let micros = holds.and_then(|rng| {
                rng.random_bool(HELD_FLUSH_SHARE).then(|| rng.random_range(HOLD_MICROS))
            });
            Ok((
                tape.began,
                Position(tape.entries.len()),
                Duration::from_micros(micros.unwrap_or(0)),
            ))
        })?;
        self.admit(volume, IoKind::Flush, None, None)?;
        let recorder = self.clone();
        let finish = move || {
            recorder.serve(|tape| {
                // On a timeline that began after the flush arrived, it covers nothing.
                let arrived = if tape.began == began { arrived } else { Position(0) };
                tape.push(Event::Flush { volume, arrived });
                Ok(())
            })
        };
        Ok(Flushing { hold, finish: Box::new(finish) })
    }

    fn admit(
        &self,
        volume: usize,
        kind: IoKind,
        sectors: Option<Sectors>,
        bytes: Option<&[u8]>,
    ) -> Result<(), Refusal> {
        let (saboteur, counts) = self.serve(|tape| Ok((tape.saboteur.clone(), tape.counts)))?;
        let Some(saboteur) = saboteur else { return Ok(()) };
        let filled = match sectors.zip(bytes) {
            Some((sectors, new)) => {
                Change::between(&self.serve(|tape| tape.layers[volume].read(sectors))?, new).filled
            }
            None => 0,
        };
        if saboteur.fails(counts, Attempt { volume, kind, sectors, filled }) {
            self.serve(|tape| Ok(tape.push(Event::Failed { volume, kind, sectors })))?;
            return Err(Refusal::Error);
        }
        Ok(())
    }

    fn serve<T>(&self, work: impl FnOnce(&mut Tape) -> io::Result<T>) -> Result<T, Refusal> {
        let mut tape = self.tape.lock();
        if tape.counts.frozen {
            return Err(Refusal::Silence);
        }
        work(&mut tape).map_err(|error| {
            self.trouble.lock().get_or_insert(error.to_string());
            Refusal::Error
        })
    }
}
