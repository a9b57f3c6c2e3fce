//! `io_error`: some requests are answered with an error, and change nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use crashfarm_agent::protocol::{FileLayout, Selection};
use crashfarm_config::settings::Common;
use crashfarm_config::yaml::{Cursor, Error};
use crashfarm_core::{Event, IoKind};
use crashfarm_machine::disk::{Counts, IoFaultHook, PendingRequest};
use parking_lot::Mutex;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{AfterSegment, Fault, FaultConfig, FaultContext, FaultStage};
use super::paths;

/// The guest may need the very request that we are holding before it can say whose it is.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// A later write of the same block hides a lost one. More new data than fits a database page
/// includes a page that is full, and so unlikely to be written again.
const MUCH_NEW_DATA_SECTORS: u64 = 16;

type Locator = Box<dyn Fn(usize, Selection, Duration) -> Option<Vec<FileLayout>> + Send + Sync>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct IoError {
    /// The volume that fails.
    pub volume: String,
    pub on: IoKind,
    /// A glob over guest paths: only the data blocks of these files fail. Not with `on: flush`.
    pub path: Option<String>,
    /// How many requests fail.
    pub times: u32,
}

impl Default for IoError {
    fn default() -> Self {
        Self { volume: "data".into(), on: IoKind::Write, path: None, times: 1 }
    }
}

impl FaultConfig for IoError {
    fn volume(&self) -> Option<&str> {
        Some(&self.volume)
    }

    fn error_text(&self) -> Option<&'static str> {
        Some("Input/output error")
    }

    fn shows_in(&self, event: &Event, common: Common<'_>) -> bool {
        let ours = (common.volume_index(&self.volume), self.on);
        matches!(*event, Event::Failed { volume, kind, .. } if (volume, kind) == ours)
    }

    fn checks_midway(&self) -> bool {
        false
    }

    fn validate(&self, _: Common<'_>, at: &Cursor) -> Result<(), Error> {
        at.at("times").ensure(self.times > 0, "must be at least 1")?;
        let Some(glob) = &self.path else { return Ok(()) };
        let at = at.at("path");
        at.ensure(self.on != IoKind::Flush, "a flush is for the whole disk, so it has no path")?;
        paths::validate(glob, &at)
    }

    fn start(&self, context: &FaultContext<'_>, mut rng: ChaCha8Rng) -> Result<Box<dyn Fault>> {
        let (session, ops) = (context.session, context.expected_ops);
        let (volume, locate) = (context.common.volume_index(&self.volume), session.locator());
        // Early enough for the workload to go on well past it. A target reads mostly at first.
        let latest = if self.on == IoKind::Read { 0 } else { ops / 3 };
        let read_glob = self.path.as_deref().filter(|_| self.on == IoKind::Read);
        let to_be_read = read_glob
            .and_then(|glob| locate(volume, select(glob, false), session.timeouts.check.0));
        let aimed_ops = if self.path.is_some() && self.on == IoKind::Write { ops } else { 0 };
        let injector = Arc::new(Injector {
            config: self.clone(),
            volume,
            after_tries: rng.random_range(latest.min(2)..=latest),
            after_acks: latest.min(1),
            first_is_large_until: aimed_ops / 2,
            others_are_large_until: aimed_ops - aimed_ops / 6,
            fired: AtomicU64::new(0),
            files_hit: Mutex::default(),
            to_be_read: to_be_read.unwrap_or_default(),
            locate: Box::new(locate),
        });
        session.recorder().add_fault_hook(injector.clone());
        Ok(Box::new(injector))
    }
}

struct Injector {
    config: IoError,
    volume: usize,
    after_tries: u64,
    /// Several clients may all have tried before one has an ack, and the target may stop at the error.
    after_acks: u64,
    /// Until this many tries, the first failure waits for a write of much new data. It must not
    /// wait so long that it never comes.
    first_is_large_until: u64,
    /// The same for later failures, which until then must also each be in another file.
    others_are_large_until: u64,
    fired: AtomicU64,
    files_hit: Mutex<BTreeSet<String>>,
    /// For reads: where the matching files lay at the start. Asking later would itself cause reads.
    to_be_read: Vec<FileLayout>,
    locate: Locator,
}

fn select(glob: &str, written: bool) -> Selection {
    Selection { glob: Some(glob.to_owned()), written }
}

impl Injector {
    /// The matching file whose data the sectors hold. The guest is asked while the request waits,
    /// because a file's blocks are chosen only as they are first written.
    fn matching_file(&self, glob: &str, attempt: &PendingRequest) -> Option<String> {
        let Some(sectors) = attempt.sectors else {
            let path = format!("/{}/{}", self.config.volume, attempt.path.as_ref()?);
            return paths::matcher(glob).ok()?.is_match(&path).then_some(path);
        };
        let fresh = match self.config.on {
            IoKind::Read => Vec::new(),
            _ => (self.locate)(self.volume, select(glob, true), LOOKUP_TIMEOUT)?,
        };
        let holds_them = |file: &&FileLayout| {
            file.extents.iter().any(|extent| sectors.touches_bytes(&extent.disk_bytes))
        };
        fresh.iter().chain(&self.to_be_read).find(holds_them).map(|file| file.path.clone())
    }
}

impl IoFaultHook for Injector {
    fn fails(&self, counts: Counts, attempt: &PendingRequest) -> bool {
        let fired = self.fired.load(Ordering::SeqCst);
        let until =
            if fired == 0 { self.first_is_large_until } else { self.others_are_large_until };
        let must_be_large = counts.tries < until;
        let is_in_file = |glob| {
            // One file may be a cache, whose loss shows nothing.
            let path = self.matching_file(glob, attempt);
            path.is_some_and(|path| self.files_hit.lock().insert(path) || !must_be_large)
        };
        let fails = (self.volume, self.config.on) == (attempt.volume, attempt.kind)
            && counts.tries >= self.after_tries
            && counts.acks >= self.after_acks
            && fired < self.config.times.into()
            && (!must_be_large || attempt.filled > MUCH_NEW_DATA_SECTORS)
            && self.config.path.as_deref().is_none_or(is_in_file);
        self.fired.fetch_add(fails.into(), Ordering::SeqCst);
        fails
    }
}

impl Fault for Arc<Injector> {
    fn fired(&self) -> u64 {
        self.fired.load(Ordering::SeqCst)
    }

    fn stage(&self) -> FaultStage {
        match self.fired() {
            0 => FaultStage::Pending,
            fired if fired < self.config.times.into() => FaultStage::Firing,
            _ => FaultStage::Over,
        }
    }

    /// After a failed write, the page cache and the disk differ.
    fn after_segment(&mut self, _: &FaultContext<'_>, _: bool) -> AfterSegment {
        if self.fired() > 0 { AfterSegment::MustCrash } else { AfterSegment::Finish }
    }
}
