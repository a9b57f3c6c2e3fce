//! Writing the history, with each step of it placed on the disks' timeline.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use crashfarm_core::{Dump, Event, History, Op, OpEnd, OpOutcome};
use parking_lot::Mutex;

use crate::disk::Recorder;

pub struct HistoryRecorder {
    recorder: Arc<Recorder>,
    history: Mutex<History>,
    errors: Mutex<Vec<String>>,
    invalid: OnceLock<String>,
    acks: AtomicU64,
    has_failures: AtomicBool,
    has_lost_client: AtomicBool,
}

impl HistoryRecorder {
    /// `start` is what the target holds before the first operation.
    pub fn new(
        recorder: Arc<Recorder>,
        start: Dump,
        reported_by_guest: bool,
    ) -> Arc<HistoryRecorder> {
        Arc::new(HistoryRecorder {
            recorder,
            history: Mutex::new(History { start, ops: Vec::new(), reported_by_guest }),
            errors: Mutex::default(),
            invalid: OnceLock::new(),
            acks: AtomicU64::new(0),
            has_failures: AtomicBool::new(false),
            has_lost_client: AtomicBool::new(false),
        })
    }

    /// Call this before the operation is sent. Returns its index.
    pub fn begin(&self, client: &str, writes: BTreeMap<String, Option<String>>) -> usize {
        let ops = &mut self.history.lock().ops;
        let op = ops.len();
        ops.push(Op {
            client: client.to_owned(),
            writes,
            tried: self.recorder.note(Event::Try { op }),
            end: None,
        });
        op
    }

    /// Call this after the answer has arrived.
    pub fn end(&self, op: usize, outcome: OpOutcome) {
        let event =
            if outcome == OpOutcome::Acked { Event::Ack { op } } else { Event::Nack { op } };
        let at = self.recorder.note(event);
        self.history.lock().ops[op].end = Some(OpEnd { at, outcome });
        self.acks.fetch_add(u64::from(outcome == OpOutcome::Acked), Ordering::SeqCst);
        self.has_failures.fetch_or(outcome == OpOutcome::Failed, Ordering::SeqCst);
    }

    /// For an operation whose writes can be learnt only afterwards.
    pub fn fill_in(&self, op: usize, writes: BTreeMap<String, Option<String>>) {
        self.history.lock().ops[op].writes = writes;
    }

    /// Notes that the target refused work, which only a fault excuses.
    pub fn record_error(&self, complaint: impl std::fmt::Display) {
        self.errors.lock().push(complaint.to_string());
    }

    /// Complains, and notes that a client can go on no longer.
    pub fn give_up(&self, cause: impl std::fmt::Display) {
        self.record_error(cause);
        self.has_lost_client.store(true, Ordering::SeqCst);
    }

    /// Whether a client has given up since this was last asked.
    pub fn take_lost_client(&self) -> bool {
        self.has_lost_client.swap(false, Ordering::SeqCst)
    }

    pub fn has_refusals(&self) -> bool {
        self.has_failures.load(Ordering::SeqCst) || !self.errors.lock().is_empty()
    }

    /// Oldest first.
    pub fn errors(&self) -> Vec<String> {
        self.errors.lock().clone()
    }

    /// Notes that the history is incomplete or wrong, which nothing excuses.
    pub fn invalidate(&self, cause: String) {
        self.invalid.get_or_init(|| cause);
    }

    pub fn is_invalid(&self) -> bool {
        self.invalid.get().is_some()
    }

    pub fn ack_count(&self) -> u64 {
        self.acks.load(Ordering::SeqCst)
    }

    pub fn has_acks(&self) -> bool {
        self.ack_count() > 0
    }

    pub fn check_valid(&self) -> anyhow::Result<()> {
        self.invalid.get().map_or(Ok(()), |cause| anyhow::bail!("{cause}"))
    }

    /// The history so far.
    pub fn history(&self) -> anyhow::Result<History> {
        self.check_valid().map(|()| self.history.lock().clone())
    }
}
