//! Work that repeats on a thread of its own for as long as its handle lives.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

/// Dropping a task waits for its thread, so its files are closed before an unmount.
pub struct Task(Option<(Sender<()>, JoinHandle<()>)>);

impl Task {
    /// Runs `step` again and again. It returns the pause before its next run.
    pub fn repeat(mut step: impl FnMut() -> Duration + Send + 'static) -> Task {
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            while stopped.recv_timeout(step()) == Err(RecvTimeoutError::Timeout) {}
        });
        Task(Some((stop, thread)))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
