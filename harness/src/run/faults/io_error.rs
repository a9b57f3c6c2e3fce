//! `io_error`: some requests are answered with an error, and change nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crashfarm_agent::protocol::{FileLayout, Selection};
use parking_lot::Mutex;
use rand::RngExt;

use crate::disk::{Attempt, Counts, Saboteur, Sectors};
use crate::run::Rig;
use crate::scenario::{Fault, IoError, IoKind};
use crate::seed::Seed;
use crate::vm::Session;

/// The guest may need the very request that we are holding before it can say whose it is.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(2);
/// A later write of the same block hides a lost one. More new data than fits a database page
/// includes a page that is full, and so unlikely to be written again.
const MUCH_NEW_DATA_SECTORS: u64 = 16;

type Locator = Box<dyn Fn(usize, Selection, Duration) -> Option<Vec<FileLayout>> + Send + Sync>;

pub struct Injector {
    injections: Vec<Injection>,
    locate: Locator,
}

struct Injection {
    /// Its place among the scenario's faults.
    fault: usize,
    volume: usize,
    config: IoError,
    after_tries: u64,
    /// Until this many tries, only writes of much new data fail, each in another file: for the
    /// first failure, and for later ones. The first must not wait so long that it never comes.
    choosy_until: (u64, u64),
    fired: AtomicU64,
    files_hit: Mutex<BTreeSet<String>>,
    /// For reads: where the matching files lay at the start. Asking later would itself cause reads.
    to_be_read: Vec<FileLayout>,
}

impl Injector {
    /// `None` if the scenario has no such fault.
    pub fn new(
        rig: &Rig<'_>,
        session: &Session,
        seed: Seed,
        expected_ops: u64,
    ) -> Option<Arc<Injector>> {
        let locate = session.locator();
        let injections = rig.scenario.faults.iter().enumerate().filter_map(|(fault, config)| {
            let Fault::IoError(config) = config else { return None };
            // Early enough for the workload to go on well past it. A target reads mostly at first.
            let latest = if config.on == IoKind::Read { 0 } else { expected_ops / 3 };
            let volume = rig.volume_index(&config.volume);
            let read_glob = config.path.as_deref().filter(|_| config.on == IoKind::Read);
            let to_be_read = read_glob
                .and_then(|glob| locate(volume, select(glob, false), session.timeouts.check.0));
            let aims_at_files = config.path.is_some() && config.on == IoKind::Write;
            Some(Injection {
                fault,
                volume,
                config: config.clone(),
                after_tries: seed
                    .rng(format_args!("fault {fault}"))
                    .random_range(latest.min(2)..=latest),
                choosy_until: if aims_at_files {
                    (expected_ops / 2, expected_ops - expected_ops / 6)
                } else {
                    (0, 0)
                },
                fired: AtomicU64::new(0),
                files_hit: Mutex::default(),
                to_be_read: to_be_read.unwrap_or_default(),
            })
        });
        let injections: Vec<Injection> = injections.collect();
        (!injections.is_empty())
            .then(|| Arc::new(Injector { injections, locate: Box::new(locate) }))
    }

    pub fn fired(&self, fault: usize) -> u64 {
        self.injections
            .iter()
            .filter(|injection| injection.fault == fault)
            .map(Injection::fired)
            .sum()
    }

    pub fn has_fired(&self) -> bool {
        self.injections.iter().any(|injection| injection.fired() > 0)
    }

    pub fn has_all_fired(&self) -> bool {
        self.injections.iter().all(|injection| injection.fired() > 0)
    }

    pub fn is_spent(&self) -> bool {
        self.injections.iter().all(Injection::is_spent)
    }

    /// The matching file whose data the sectors hold. The guest is asked while the request waits,
    /// because a file's blocks are chosen only as they are first written.
    fn matching_file(&self, injection: &Injection, glob: &str, sectors: Sectors) -> Option<String> {
        let fresh = match injection.config.on {
            IoKind::Read => Vec::new(),
            _ => (self.locate)(injection.volume, select(glob, true), LOOKUP_PATIENCE)?,
        };
        let holds_them = |file: &&FileLayout| {
            file.extents.iter().any(|extent| sectors.touches_bytes(&extent.disk_bytes))
        };
        fresh.iter().chain(&injection.to_be_read).find(holds_them).map(|file| file.path.clone())
    }

    fn hits(&self, injection: &Injection, counts: Counts, attempt: Attempt) -> bool {
        let Some((glob, sectors)) = injection.config.path.as_deref().zip(attempt.sectors) else {
            return true;
        };
        self.matching_file(injection, glob, sectors).is_some_and(|path| {
            // One file may be a cache, whose loss shows nothing.
            injection.files_hit.lock().insert(path) || !injection.is_choosy(counts)
        })
    }
}

fn select(glob: &str, written: bool) -> Selection {
    Selection { glob: Some(glob.to_owned()), written }
}

impl Injection {
    fn wants(&self, counts: Counts, attempt: Attempt) -> bool {
        (self.volume, self.config.on) == (attempt.volume, attempt.kind)
            && counts.tries >= self.after_tries
            && (!self.is_choosy(counts) || attempt.filled > MUCH_NEW_DATA_SECTORS)
            && !self.is_spent()
    }

    fn is_choosy(&self, counts: Counts) -> bool {
        let (first, later) = self.choosy_until;
        counts.tries < if self.fired() == 0 { first } else { later }
    }

    fn fired(&self) -> u64 {
        self.fired.load(Ordering::SeqCst)
    }

    fn is_spent(&self) -> bool {
        self.fired() >= u64::from(self.config.times)
    }
}

impl Saboteur for Injector {
    fn fails(&self, counts: Counts, attempt: Attempt) -> bool {
        let mut armed = self.injections.iter().filter(|injection| injection.wants(counts, attempt));
        let hit = armed.find(|injection| self.hits(injection, counts, attempt));
        hit.map(|injection| injection.fired.fetch_add(1, Ordering::SeqCst)).is_some()
    }
}
