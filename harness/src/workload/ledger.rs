//! Writing the history, with each step of it placed on the disks' timeline.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::disk::{Event, Recorder};
use crate::judge::{End, Op, Outcome};

pub struct Ledger {
    recorder: Arc<Recorder>,
    ops: Mutex<Vec<Op>>,
    complaints: Mutex<Vec<String>>,
    spoiled: OnceLock<String>,
    acks: AtomicU64,
    has_failures: AtomicBool,
    has_lost_client: AtomicBool,
}

impl Ledger {
    pub fn new(recorder: Arc<Recorder>) -> Arc<Ledger> {
        Arc::new(Ledger {
            recorder,
            ops: Mutex::default(),
            complaints: Mutex::default(),
            spoiled: OnceLock::new(),
            acks: AtomicU64::new(0),
            has_failures: AtomicBool::new(false),
            has_lost_client: AtomicBool::new(false),
        })
    }

    /// Call this before the operation is sent. Returns its index.
    pub fn begin(&self, client: &str, writes: BTreeMap<String, Option<String>>) -> usize {
        let mut ops = self.ops.lock();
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
    pub fn end(&self, op: usize, outcome: Outcome) {
        let event = if outcome == Outcome::Acked { Event::Ack { op } } else { Event::Nack { op } };
        let at = self.recorder.note(event);
        self.ops.lock()[op].end = Some(End { at, outcome });
        self.acks.fetch_add(u64::from(outcome == Outcome::Acked), Ordering::SeqCst);
        self.has_failures.fetch_or(outcome == Outcome::Failed, Ordering::SeqCst);
    }

    /// For an operation whose writes can be learnt only afterwards.
    pub fn fill_in(&self, op: usize, writes: BTreeMap<String, Option<String>>) {
        self.ops.lock()[op].writes = writes;
    }

    /// Notes that the target refused work, which only a fault excuses.
    pub fn complain(&self, complaint: impl std::fmt::Display) {
        self.complaints.lock().push(complaint.to_string());
    }

    /// Complains, and notes that a client can go on no longer.
    pub fn give_up(&self, cause: impl std::fmt::Display) {
        self.complain(cause);
        self.has_lost_client.store(true, Ordering::SeqCst);
    }

    /// Whether a client has given up since this was last asked.
    pub fn take_lost_client(&self) -> bool {
        self.has_lost_client.swap(false, Ordering::SeqCst)
    }

    pub fn has_refusals(&self) -> bool {
        self.has_failures.load(Ordering::SeqCst) || !self.complaints.lock().is_empty()
    }

    /// Oldest first.
    pub fn complaints(&self) -> Vec<String> {
        self.complaints.lock().clone()
    }

    /// Notes that the history is incomplete or wrong, which nothing excuses.
    pub fn spoil(&self, cause: String) {
        self.spoiled.get_or_init(|| cause);
    }

    pub fn is_spoiled(&self) -> bool {
        self.spoiled.get().is_some()
    }

    pub fn ack_count(&self) -> u64 {
        self.acks.load(Ordering::SeqCst)
    }

    pub fn has_acks(&self) -> bool {
        self.ack_count() > 0
    }

    pub fn ops(&self) -> anyhow::Result<Vec<Op>> {
        match self.spoiled.get() {
            Some(cause) => anyhow::bail!("{cause}"),
            None => Ok(self.ops.lock().clone()),
        }
    }
}
