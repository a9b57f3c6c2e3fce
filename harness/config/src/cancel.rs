//! Ending a run from outside.

use std::collections::BTreeMap;
use std::sync::Arc;

use crashfarm_core::Reason;
use parking_lot::Mutex;

/// A request to stop, shared by its clones. Runs that were given another one go on.
#[derive(Clone, Default)]
pub struct Cancel(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    is_cancelled: bool,
    next_id: u64,
    stops: BTreeMap<u64, Box<dyn Fn() + Send>>,
}

/// Keeps a function registered with a [`Cancel`] until it is dropped.
pub struct CancelGuard(Cancel, u64);

impl Cancel {
    /// Stops every machine that is in use, which ends every wait on one.
    pub fn cancel(&self) {
        let mut state = self.0.lock();
        state.is_cancelled = true;
        state.stops.values().for_each(|stop| stop());
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.lock().is_cancelled
    }

    pub fn check(&self) -> Result<(), Reason> {
        if self.is_cancelled() { Err(Reason::Interrupted) } else { Ok(()) }
    }

    /// Has `stop` called on cancelling. It fails if that has already happened.
    pub fn on_cancel(&self, stop: impl Fn() + Send + 'static) -> Result<CancelGuard, Reason> {
        let mut state = self.0.lock();
        if state.is_cancelled {
            return Err(Reason::Interrupted);
        }
        state.next_id += 1;
        let id = state.next_id;
        state.stops.insert(id, Box::new(stop));
        Ok(CancelGuard(self.clone(), id))
    }
}

impl Drop for CancelGuard {
    fn drop(&mut self) {
        self.0.0.lock().stops.remove(&self.1);
    }
}
