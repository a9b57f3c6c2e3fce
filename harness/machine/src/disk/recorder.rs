//! The live volumes of one session, and the timeline that they write.
//!
//! One lock orders everything, so a position is exact across volumes and clients.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crashfarm_config::settings::Volume;
use crashfarm_core::posix::CallRecording;
use crashfarm_core::{
    Call, DiskRecording, Event, Inode, IoKind, Layer, Mark, Position, Recording, Sectors,
    TimedEvent, Volumes,
};
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::live_tree::LiveTree;
use super::nbd::Refusal;
use super::store::PayloadFile;
use super::trail::Trail;
use crate::callers::Callers;

/// The share of flushes whose answer is held back, so that an ack sent too early overtakes it.
const HELD_FLUSH_SHARE: f64 = 0.25;
const HOLD_MICROS: Range<u64> = 2_000..20_000;
/// Later failed reads stay off the timeline. They change nothing, and may be tried without end.
const FAILED_READS_MAX: u64 = 1_000;

/// Decides which requests fail. It is asked without the recorder's lock, and may take its time.
pub trait IoFaultHook: Send + Sync {
    fn fails(&self, counts: Counts, attempt: &PendingRequest) -> bool;
}

/// A request that has not yet taken effect.
#[derive(Clone, Debug)]
pub struct PendingRequest {
    pub volume: usize,
    pub kind: IoKind,
    pub sectors: Option<Sectors>,
    /// On a posix volume, the file's path within it.
    pub path: Option<String>,
    /// On a posix volume, the file and the bytes that are to be read.
    pub file_bytes: Option<(Inode, Range<u64>)>,
    /// For a write, how many empty sectors it would put data in.
    pub filled: u64,
}

impl PendingRequest {
    pub(super) fn new(volume: usize, kind: IoKind) -> PendingRequest {
        PendingRequest { volume, kind, sectors: None, path: None, file_bytes: None, filled: 0 }
    }
}

/// What the recorder of posix volumes needs from its session, if their calls are to be crashed.
pub struct CallWatch {
    pub callers: Arc<Mutex<Callers>>,
    /// Is told of each call that a volume has refused for want of space.
    pub on_refusal: Box<dyn Fn(usize) + Send + Sync>,
    /// Waits for what programs have printed so far, if that announces their operations.
    pub drain: OnceLock<Box<dyn Fn() + Send + Sync>>,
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
pub struct FreezePoint {
    pub acks: u64,
    pub events: u64,
}

/// The volumes of one session. Every request is put on the timeline before it is answered.
pub struct Recorder {
    pub(super) volumes: Vec<Volume>,
    scratch: PathBuf,
    log: Mutex<LiveLog>,
    pub call_watch: OnceLock<CallWatch>,
    /// The first I/O error on the host. The machine saw it as a disk error, so the session is
    /// invalid.
    host_error: Mutex<Option<String>>,
}

pub(super) struct LiveLog {
    began: Instant,
    pub store: Arc<PayloadFile>,
    /// The volumes are in one of these two, and the other is empty.
    pub layers: Vec<Layer>,
    pub trees: Vec<LiveTree>,
    /// What programs have looked at on those, if that is asked for.
    pub trail: Option<Trail>,
    entries: Vec<TimedEvent>,
    /// Where the latest sync began.
    last_moment: Position,
    pub counts: Counts,
    pub written_max: u64,
    trigger: Option<FreezePoint>,
    holds: Option<ChaCha8Rng>,
    fault_hooks: Vec<Arc<dyn IoFaultHook>>,
    failed_reads: u64,
}

/// A position, and the start of the timeline that it is on.
#[derive(Clone, Copy)]
pub(super) struct Moment(Instant, Position);

impl LiveLog {
    fn over(bases: Volumes, volumes: &[Volume], store: Arc<PayloadFile>) -> LiveLog {
        let (mut layers, mut trees) = (Vec::new(), Vec::new());
        match bases {
            Volumes::Disks(images) => {
                layers.extend(images.into_iter().map(|base| Layer::over(base, store.clone())));
            }
            Volumes::Trees(bases) => {
                let sized = bases.into_iter().zip(volumes);
                trees.extend(sized.map(|(base, it)| LiveTree::new(base, store.clone(), it)));
            }
        }
        LiveLog {
            began: Instant::now(),
            layers,
            trees,
            trail: None,
            store,
            entries: Vec::new(),
            last_moment: Position(0),
            counts: Counts::default(),
            written_max: u64::MAX,
            trigger: None,
            holds: None,
            fault_hooks: Vec::new(),
            failed_reads: 0,
        }
    }

    /// Whether the request that has just failed goes on the timeline.
    pub fn lists_failure(&self, kind: IoKind) -> bool {
        kind != IoKind::Read || self.failed_reads <= FAILED_READS_MAX
    }

    /// The position that the next event gets.
    pub fn end(&self) -> Position {
        Position(self.entries.len())
    }

    /// The last event, if it is a file call and no sync has begun since.
    pub fn last_call(&mut self) -> Option<&mut Call> {
        let is_followed = self.last_moment == self.end();
        match &mut self.entries.last_mut()?.event {
            Event::Call(call) if !is_followed => Some(call),
            _ => None,
        }
    }

    pub fn now(&mut self) -> Moment {
        self.last_moment = self.end();
        Moment(self.began, self.last_moment)
    }

    /// A moment of an earlier timeline lies before all of this one.
    pub fn position_of(&self, Moment(began, position): Moment) -> Position {
        if began == self.began { position } else { Position(0) }
    }

    /// How long to hold back the answer to a flush.
    pub fn draw_hold(&mut self) -> Duration {
        let draw = |rng: &mut ChaCha8Rng| {
            rng.random_bool(HELD_FLUSH_SHARE).then(|| rng.random_range(HOLD_MICROS))
        };
        Duration::from_micros(self.holds.as_mut().and_then(draw).unwrap_or(0))
    }

    fn micros(&self) -> u64 {
        self.began.elapsed().as_micros() as u64
    }

    pub fn push(&mut self, event: Event) -> Position {
        match event {
            Event::Try { .. } => self.counts.tries += 1,
            Event::Ack { .. } => self.counts.acks += 1,
            Event::Write { sectors, payload: Some(_), .. } => {
                self.counts.written_bytes += sectors.byte_count()
            }
            Event::Mark(Mark::Frozen) => self.counts.frozen = true,
            _ => {}
        }
        let position = self.end();
        self.entries.push(TimedEvent { micros: self.micros(), event });
        match &mut self.trigger {
            Some(trigger) if self.counts.acks < trigger.acks => {}
            Some(FreezePoint { events: left @ 1.., .. }) => *left -= 1,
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
    /// Makes volumes that start as `bases`. The written bytes go to an unnamed file in `scratch`.
    pub fn new(volumes: Vec<Volume>, bases: Volumes, scratch: &Path) -> io::Result<Arc<Recorder>> {
        Ok(Arc::new(Recorder {
            log: Mutex::new(LiveLog::over(bases, &volumes, PayloadFile::scratch(scratch)?)),
            volumes,
            scratch: scratch.to_owned(),
            call_watch: OnceLock::new(),
            host_error: Mutex::new(None),
        }))
    }

    pub fn volumes(&self) -> &[Volume] {
        &self.volumes
    }

    pub fn is_posix(&self) -> bool {
        !self.log.lock().trees.is_empty()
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

    /// Makes posix volumes full once so many bytes have been written. A program that rewrites one file
    /// at native speed would otherwise fill the host's disk within seconds.
    pub fn refuse_writes_beyond(&self, written_bytes: u64) {
        self.log.lock().written_max = written_bytes;
    }

    pub fn freeze_at(&self, trigger: FreezePoint) {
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

    /// The position of the next event.
    pub fn end(&self) -> Position {
        self.log.lock().end()
    }

    pub fn counts(&self) -> Counts {
        self.log.lock().counts
    }

    /// Fails if the host could not do its part of a request.
    pub fn health(&self) -> anyhow::Result<()> {
        match &*self.host_error.lock() {
            Some(cause) => {
                anyhow::bail!("recording the volumes in {}: {cause}", self.scratch.display())
            }
            None => Ok(()),
        }
    }

    /// What has been recorded on posix volumes so far. The timeline goes on.
    pub fn so_far(&self) -> anyhow::Result<CallRecording> {
        let log = self.log.lock();
        let (store, entries) = (log.store.clone(), log.entries.clone());
        let bases = log.trees.iter().map(|it| it.base.clone()).collect();
        drop(log);
        CallRecording::new(
            self.volumes.iter().map(Volume::posix_rules).collect(),
            bases,
            store,
            entries,
        )
    }

    /// Takes what has been recorded. The volumes go on from there, with a new timeline on which
    /// all that is already written counts as durable.
    pub fn take(&self) -> anyhow::Result<Recording> {
        let store = PayloadFile::scratch(&self.scratch)?;
        let mut log = self.log.lock();
        let entries = std::mem::take(&mut log.entries);
        let recording: Recording = if log.trees.is_empty() {
            let layers = std::mem::take(&mut log.layers).into_iter().map(Arc::new).collect();
            let disks: Vec<_> = self.volumes.iter().map(Volume::disk_model).collect();
            DiskRecording::new(&disks, layers, entries).into()
        } else {
            let rules = self.volumes.iter().map(Volume::posix_rules).collect();
            let bases = log.trees.iter().map(|it| it.base.clone()).collect();
            let calls = CallRecording::new(rules, bases, log.store.clone(), entries)?;
            let mut ends = calls.ends().iter().zip(&log.trees);
            anyhow::ensure!(
                ends.all(|(replayed, live)| replayed.fingerprint() == live.tree.fingerprint()),
                "a bug in crashfarm: the recorded calls do not give the files that the program left"
            );
            calls.into()
        };
        let old = std::mem::replace(
            &mut *log,
            LiveLog::over(recording.volumes_at_end(), &self.volumes, store),
        );
        log.counts.frozen = old.counts.frozen;
        for (new, old) in log.trees.iter_mut().zip(old.trees) {
            (new.is_changed, new.looks, new.growing_calls, new.opens) =
                (old.is_changed, old.looks, old.growing_calls, old.opens);
        }
        self.health()?;
        Ok(recording)
    }

    /// Asks the hooks whether a request fails, and if so puts that on the timeline. `attempt` is
    /// called only if there are any.
    pub(super) fn ask_fault_hooks(
        &self,
        attempt: impl FnOnce(&mut LiveLog) -> io::Result<PendingRequest>,
    ) -> Result<(), Refusal> {
        let (hooks, counts) = self.serve(|log| Ok((log.fault_hooks.clone(), log.counts)))?;
        if hooks.is_empty() {
            return Ok(());
        }
        let attempt = self.serve(attempt)?;
        if hooks.iter().any(|hook| hook.fails(counts, &attempt)) {
            let PendingRequest { volume, kind, sectors, .. } = attempt;
            self.serve(|log| {
                log.failed_reads += u64::from(kind == IoKind::Read);
                if log.lists_failure(kind) {
                    log.push(Event::Failed { volume, kind, sectors });
                }
                Ok(())
            })?;
            return Err(Refusal::Error);
        }
        Ok(())
    }

    pub(super) fn serve<T>(
        &self,
        work: impl FnOnce(&mut LiveLog) -> io::Result<T>,
    ) -> Result<T, Refusal> {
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
