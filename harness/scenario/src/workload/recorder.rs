//! Writing the history, with each step of it placed on the disks' timeline.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use crashfarm_core::text::{excerpt, without_colours};
use crashfarm_core::{Dump, Event, History, KeyRead, Mark, Op, OpEnd, OpOutcome, Position, Reason};
use crashfarm_machine::disk::Recorder;
use parking_lot::Mutex;

/// No workload has more clients, and so no more operations are under way at once.
pub const CLIENTS_MAX: u32 = 64;

const OUTPUT_BYTES_MAX: usize = 64 << 20;
const PRINTED_BYTES_MAX: usize = 16 << 20;

/// What a workload has to tell a reader, besides its history.
#[derive(Default)]
pub struct Remarks {
    pub notes: Vec<String>,
    /// The start of what it printed.
    pub output: Vec<u8>,
}

/// The history of one recording while it is written. All clients share it.
pub struct HistoryRecorder {
    recorder: Arc<Recorder>,
    history: Mutex<History>,
    /// The operations that have written each key. It is locked only under `history`.
    writers: Mutex<HashMap<String, Vec<usize>>>,
    errors: Mutex<Vec<String>>,
    remarks: Mutex<Remarks>,
    invalid: OnceLock<String>,
    first_refusal: OnceLock<String>,
    printed_bytes: AtomicUsize,
    acks: AtomicU64,
    promises_at_first_ack: AtomicBool,
    is_target_killed: AtomicBool,
    has_failures: AtomicBool,
    has_lost_client: AtomicBool,
}

impl HistoryRecorder {
    /// `empty` is the history before its first operation.
    pub fn new(recorder: Arc<Recorder>, empty: History) -> Arc<HistoryRecorder> {
        Arc::new(HistoryRecorder {
            recorder,
            history: Mutex::new(empty),
            printed_bytes: AtomicUsize::new(0),
            writers: Mutex::default(),
            errors: Mutex::default(),
            remarks: Mutex::default(),
            invalid: OnceLock::new(),
            first_refusal: OnceLock::new(),
            acks: AtomicU64::new(0),
            promises_at_first_ack: AtomicBool::new(false),
            is_target_killed: AtomicBool::new(false),
            has_failures: AtomicBool::new(false),
            has_lost_client: AtomicBool::new(false),
        })
    }

    /// Has the promise start with the first ack, for a target whose setup may not be on disk yet.
    pub fn start_promise_at_first_ack(&self) {
        self.promises_at_first_ack.store(true, Ordering::SeqCst);
    }

    /// While we have killed the target, what its clients meet is no error of its own.
    pub fn set_target_killed(&self, is_killed: bool) {
        self.is_target_killed.store(is_killed, Ordering::SeqCst);
    }

    /// Call this before the operation is sent. Returns its index.
    pub fn begin(&self, client: &str, writes: BTreeMap<String, Option<String>>) -> usize {
        let ops = &mut self.history.lock().ops;
        let op = ops.len();
        let mut writers = self.writers.lock();
        writes.keys().for_each(|key| writers.entry(key.clone()).or_default().push(op));
        ops.push(Op::new(client, writes, self.recorder.note(Event::Try { op })));
        op
    }

    /// A position that the timeline has reached already.
    pub fn now(&self) -> Position {
        let history = self.history.lock();
        history.ops.last().map_or(Position(0), |op| op.last_event().next())
    }

    /// Call this after the answer to a read has arrived. It promises the write that it has returned.
    pub fn note_read(&self, read: KeyRead<'_>) {
        let mut history = self.history.lock();
        let writers = self.writers.lock();
        if let Some(op) = writers.get(read.key).and_then(|ops| history.promised_by(read, ops)) {
            history.ops[op].read_at = Some(self.recorder.note(Event::Ack { op }));
        }
    }

    /// Promises the writes that a dump has shown.
    pub fn note_dump(&self, dump: &Dump) {
        let mut history = self.history.lock();
        for op in history.shown_by(dump) {
            history.ops[op].read_at = Some(self.recorder.note(Event::Ack { op }));
        }
    }

    /// A key of each of the newest operations that are not promised yet, and that a read may see.
    pub fn unpromised_keys(&self) -> Vec<String> {
        let history = self.history.lock();
        let newest = &history.ops[history.ops.len().saturating_sub(CLIENTS_MAX as usize)..];
        let open = newest.iter().filter(|op| op.end.is_none() && op.read_at.is_none());
        open.filter_map(|op| op.writes.keys().next().cloned()).collect()
    }

    /// Call this after the answer has arrived.
    pub fn end(&self, op: usize, outcome: OpOutcome) {
        if outcome == OpOutcome::Acked && self.promises_at_first_ack.swap(false, Ordering::SeqCst) {
            self.recorder.note(Event::Mark(Mark::PromiseStarts));
        }
        let event =
            if outcome == OpOutcome::Acked { Event::Ack { op } } else { Event::Nack { op } };
        let at = self.recorder.note(event);
        self.history.lock().ops[op].end = Some(OpEnd { at, outcome });
        self.acks.fetch_add(u64::from(outcome == OpOutcome::Acked), Ordering::SeqCst);
        let is_failure = matches!(outcome, OpOutcome::Failed | OpOutcome::InDoubt);
        self.has_failures.fetch_or(is_failure, Ordering::SeqCst);
    }

    /// For an operation whose writes can be learnt only afterwards.
    pub fn fill_in(&self, op: usize, writes: BTreeMap<String, Option<String>>) {
        let (mut history, mut writers) = (self.history.lock(), self.writers.lock());
        for key in writes.keys().filter(|key| !history.ops[op].writes.contains_key(*key)) {
            writers.entry(key.clone()).or_default().push(op);
        }
        history.ops[op].writes = writes;
    }

    /// Whether a key is known to have a value, which nothing has tried to change.
    pub fn holds(&self, key: &str) -> bool {
        let history = self.history.lock();
        match self.writers.lock().get(key).and_then(|ops| ops.last()) {
            None => history.start.contains_key(key),
            Some(&op) => {
                let op = &history.ops[op];
                op.is_acked_at(Position::END) && op.writes[key].is_some()
            }
        }
    }

    /// Keeps a line that the workload has printed, for the user's `check`.
    pub fn print(&self, line: &str) {
        if self.printed_bytes.fetch_add(line.len() + 1, Ordering::SeqCst) < PRINTED_BYTES_MAX {
            self.history.lock().output.push((self.recorder.end(), line.to_owned()));
        } else if self.remarks.lock().notes.is_empty() {
            self.add_note(
                "$CRASHFARM_OUTPUT holds only the first 16 MiB that the workload printed"
                    .to_owned(),
            );
        }
    }

    /// Notes that the target refused work, which only a fault excuses.
    pub fn record_error(&self, error: impl std::fmt::Display) {
        if !self.is_target_killed.load(Ordering::SeqCst) {
            self.record_refusal(&error);
            self.errors.lock().push(error.to_string());
        }
    }

    /// Keeps the answer to a failed operation, if it is the first.
    pub fn record_refusal(&self, answer: impl std::fmt::Display) {
        self.first_refusal.get_or_init(|| excerpt(&without_colours(&answer.to_string())));
    }

    pub fn add_note(&self, note: String) {
        self.remarks.lock().notes.push(note);
    }

    pub fn add_output(&self, bytes: &[u8]) {
        let output = &mut self.remarks.lock().output;
        output.extend(bytes.iter().take(OUTPUT_BYTES_MAX - output.len()));
    }

    pub fn take_remarks(&self) -> Remarks {
        std::mem::take(&mut self.remarks.lock())
    }

    pub fn first_refusal(&self) -> Option<String> {
        self.first_refusal.get().cloned()
    }

    /// Notes an error after which a client cannot go on.
    pub fn give_up(&self, cause: impl std::fmt::Display) {
        self.record_error(cause);
        let is_its_fault = !self.is_target_killed.load(Ordering::SeqCst);
        self.has_lost_client.fetch_or(is_its_fault, Ordering::SeqCst);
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
        self.invalid.get().map_or(Ok(()), |cause| Err(Reason::WrongAnswers(cause.clone()).into()))
    }

    /// The history so far.
    pub fn history(&self) -> anyhow::Result<History> {
        self.check_valid().map(|()| self.history.lock().clone())
    }
}
