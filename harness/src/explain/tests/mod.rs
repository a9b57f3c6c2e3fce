//! The analysis, on timelines that are written out step by step.

mod blame;
mod text;
mod unsynced;

use std::collections::BTreeMap;

use crashfarm_agent::protocol::{FileExtent, FileLayout};
use crashfarm_core::activity::{Activity, Batch, FileCall, Name};
use crashfarm_core::{
    Event, Fate, FileTrace, History, Mark, Op, OpEnd, OpOutcome, Position, TimedEvent,
};

use super::aligned::AlignedTrace;
use super::cause::{Cause, CrashFacts, Evidence};
use super::crashed::{CrashedFiles, SentRange};
use super::files::ChangeKind;
use super::rules::cause;

const ROOT: u64 = 2;
/// The guest's clock is this far ahead of the host's.
const AHEAD: u64 = 7_000_000;
const STEP_MICROS: u64 = 1000;
const PAGE: u64 = 4096;

/// One volume at /v with no subdirectories. Each step takes a millisecond.
struct Script {
    now: u64,
    entries: Vec<TimedEvent>,
    calls: Vec<FileCall>,
    history: History,
    inodes: BTreeMap<String, u64>,
    cut: Option<Position>,
    /// How long each message between host and guest takes.
    latency: u64,
}

fn name(file: &str) -> Name {
    Name(ROOT, file.to_owned())
}

impl Script {
    fn with(files: &[&str]) -> Script {
        let inodes: BTreeMap<_, _> = files.iter().map(|file| file.to_string()).zip(10..).collect();
        let names = inodes.iter().map(|(file, inode)| (name(file), *inode)).collect();
        let mut script = Script {
            now: 0,
            entries: Vec::new(),
            calls: Vec::new(),
            history: History::default(),
            inodes,
            cut: None,
            latency: 100,
        };
        script.call(Activity::Found { root: ROOT, names });
        script
    }

    fn call(&mut self, what: Activity) -> &mut Script {
        self.now += STEP_MICROS;
        let start = AHEAD + self.now;
        self.calls.push(FileCall { during: start..start + 10, volume: 0, what });
        self
    }

    fn event(&mut self, event: Event) -> Position {
        self.now += STEP_MICROS;
        self.entries.push(TimedEvent { micros: self.now, event });
        Position(self.entries.len() - 1)
    }

    /// The clients try an operation, the guest does `work`, and the ack arrives.
    fn op(&mut self, work: impl FnOnce(&mut Script) -> &mut Script) -> &mut Script {
        let op = self.history.ops.len();
        let tried = self.event(Event::Try { op });
        work(self);
        let end = Some(OpEnd { at: self.event(Event::Ack { op }), outcome: OpOutcome::Acked });
        self.history.ops.push(Op { end, ..Op::new("", BTreeMap::new(), tried) });
        self
    }

    /// Five operations, each written to the log and synced.
    fn commits(&mut self, log: &str) -> &mut Script {
        (0..5).fold(self, |script, _| script.op(|script| script.write(log).sync(log)))
    }

    fn write(&mut self, file: &str) -> &mut Script {
        self.write_at(file, 0, PAGE, PAGE)
    }

    fn write_at(&mut self, file: &str, offset: u64, asked: u64, written: u64) -> &mut Script {
        self.call(Activity::Write { inode: self.inodes[file], offset, asked, written })
    }

    /// Syncs a file, or with `.` the directory.
    fn sync(&mut self, file: &str) -> &mut Script {
        self.sync_ending(file, true)
    }

    fn sync_ending(&mut self, file: &str, is_ok: bool) -> &mut Script {
        let inode = if file == "." { ROOT } else { self.inodes[file] };
        self.call(Activity::Sync { inode, bytes: 0..u64::MAX, is_ok })
    }

    fn create(&mut self, file: &str) -> &mut Script {
        let inode = 100 + self.calls.len() as u64;
        self.inodes.insert(file.to_owned(), inode);
        self.call(Activity::Create { name: name(file), inode })
    }

    fn rename(&mut self, from: &str, to: &str) -> &mut Script {
        self.inodes.insert(to.to_owned(), self.inodes[from]);
        self.call(Activity::Rename { from: name(from), to: name(to) })
    }

    fn unlink(&mut self, file: &str) -> &mut Script {
        self.call(Activity::Unlink { name: name(file) })
    }

    fn cut(&mut self) -> &mut Script {
        self.cut = Some(self.event(Event::Mark(Mark::MustCheck)));
        self
    }

    /// These bytes of a file have just reached the disk, and survive.
    fn send(&self, crashed: &mut CrashedFiles, file: &str, bytes: std::ops::Range<u64>) {
        let at = AHEAD + self.now + 100..AHEAD + self.now + 200;
        let sent = crashed.sent.entry(format!("/v/{file}")).or_default();
        sent.push(SentRange { bytes, at, fate: Fate::Kept });
    }

    /// All calls reach the host in one batch, after everything else.
    fn trace(&self) -> Result<AlignedTrace, String> {
        let sent = self.now + STEP_MICROS;
        let mut calls = self.calls.clone();
        calls[0].during.start = AHEAD + self.latency;
        let batches = vec![(sent + self.latency, Batch { sent: AHEAD + sent, calls })];
        let event = Event::Files(Box::new(FileTrace { asked_micros: 0, batches }));
        let entries =
            [&self.entries[..], &[TimedEvent { micros: sent + self.latency, event }]].concat();
        AlignedTrace::new(&["/v".to_owned()], &entries, Some(&self.history), self.cut.unwrap())
    }

    /// What was surely unsynced at the cut.
    fn unsynced(&self) -> Vec<(String, ChangeKind)> {
        let unsynced = self.trace().unwrap().surely.unsynced_changes();
        unsynced.into_iter().map(|change| (change.path, change.kind)).collect()
    }

    /// Returns the evidence and the blamed paths, or `None` if no rule applies.
    fn blame(&self, facts: &CrashFacts<'_>) -> Option<(Evidence, String)> {
        let Cause::Found { evidence, files } = cause(&self.trace(), facts) else { return None };
        Some((evidence, files.iter().map(|file| &*file.path).collect::<Vec<_>>().join(" ")))
    }

    fn blame_for_losing(&self, op: usize) -> Option<(Evidence, String)> {
        self.blame(&CrashFacts { lost_op: Some(op), ..CrashFacts::default() })
    }
}

/// Lists the files of a crash state, each given with its inode and its length.
fn listing(files: &[(&str, u64, u64)]) -> CrashedFiles {
    let layout = |&(file, inode, length): &(&str, u64, u64)| {
        let extents = vec![FileExtent { file_offset: 0, disk_bytes: 0..length }];
        (format!("/v/{file}"), FileLayout { path: format!("/v/{file}"), inode, extents })
    };
    let files: BTreeMap<_, _> = files.iter().map(layout).collect();
    CrashedFiles { sent: files.keys().map(|path| (path.clone(), Vec::new())).collect(), files }
}
