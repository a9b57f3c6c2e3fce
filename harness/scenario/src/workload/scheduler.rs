//! Handing out operations to clients, so that steps can run between them and faults can end them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

pub struct OpScheduler {
    first_serial: u64,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    begun: u64,
    done: u64,
    budget: u64,
    /// Clients wait here until the gate is moved.
    gate: u64,
    /// They also wait while this is set.
    is_held: bool,
    halted: bool,
    have_clients_ended: bool,
    is_filling: bool,
    repeats_refused_size: bool,
    last_change: Instant,
}

impl State {
    fn end_one(&mut self) {
        self.done += 1;
        self.last_change = Instant::now();
    }
}

/// Permission to do one operation. Dropping it counts the operation as done.
pub struct OpPermit<'a> {
    scheduler: &'a OpScheduler,
    /// Counts from 0 in each recording.
    pub number: u64,
    /// Unique among all recordings of a run.
    pub serial: u64,
    /// Whether a fault waits for the disk to fill, so that it should write as much as it can.
    pub is_filling: bool,
    /// Whether a write that follows a refused one should be as large as that.
    pub repeats_refused_size: bool,
}

impl Drop for OpPermit<'_> {
    fn drop(&mut self) {
        self.scheduler.change(State::end_one);
    }
}

impl OpScheduler {
    pub fn new(first_serial: u64, budget: u64) -> Arc<OpScheduler> {
        let state = State {
            begun: 0,
            done: 0,
            budget,
            gate: u64::MAX,
            is_held: false,
            halted: false,
            have_clients_ended: false,
            is_filling: false,
            repeats_refused_size: false,
            last_change: Instant::now(),
        };
        Arc::new(OpScheduler { first_serial, state: Mutex::new(state), changed: Condvar::new() })
    }

    /// `None` when the client is to stop.
    pub fn permit(&self) -> Option<OpPermit<'_>> {
        let is_over = |state: &State| state.halted || state.begun >= state.budget;
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| {
            (state.is_held || state.begun >= state.gate) && !is_over(state)
        });
        if is_over(&state) {
            return None;
        }
        state.begun += 1;
        Some(OpPermit {
            scheduler: self,
            number: state.begun - 1,
            serial: self.first_serial + state.begun,
            is_filling: state.is_filling,
            repeats_refused_size: state.repeats_refused_size,
        })
    }

    /// Counts an operation of a workload that takes no permits, such as a script.
    pub fn count_one(&self) {
        self.change(|state| {
            state.begun += 1;
            state.end_one();
        });
    }

    pub fn begun(&self) -> u64 {
        self.state.lock().begun
    }

    pub fn done(&self) -> u64 {
        self.state.lock().done
    }

    /// How long ago an operation last ended, or the clients were last set going.
    pub fn stalled_for(&self) -> Duration {
        self.state.lock().last_change.elapsed()
    }

    /// Waits until more than `done` operations are done, the clients have ended, or `timeout` is over.
    pub fn await_more_than(&self, done: u64, timeout: Duration) {
        let is_early = |state: &mut State| state.done <= done && !state.have_clients_ended;
        self.changed.wait_while_for(&mut self.state.lock(), is_early, timeout);
    }

    pub fn set_clients_ended(&self, have_ended: bool) {
        self.change(|state| state.have_clients_ended = have_ended);
    }

    pub fn remaining(&self) -> u64 {
        let state = self.state.lock();
        state.budget.saturating_sub(state.begun)
    }

    pub fn set_remaining(&self, ops: u64) {
        self.change(|state| state.budget = state.begun.saturating_add(ops));
    }

    /// No more than `ops` operations begin until the gate is moved. `None` removes it.
    pub fn set_gate(&self, ops: Option<u64>) {
        self.change(|state| state.gate = ops.unwrap_or(u64::MAX));
    }

    pub fn set_held(&self, is_held: bool) {
        self.change(|state| state.is_held = is_held);
    }

    pub fn set_halted(&self, halted: bool) {
        self.change(|state| (state.halted, state.last_change) = (halted, Instant::now()));
    }

    pub fn set_filling(&self, is_filling: bool) {
        self.change(|state| state.is_filling = is_filling);
    }

    pub fn repeat_refused_sizes(&self) {
        self.change(|state| state.repeats_refused_size = true);
    }

    pub fn is_halted(&self) -> bool {
        self.state.lock().halted
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }
}
