//! Timeouts that allow for a busy host.
//!
//! A guest that gets no processor cannot answer, and that says nothing about the program in it.
//! So the time that QEMU spends waiting for one of the host's processors does not count. A program
//! that hangs either sleeps or spins, and in both cases its timeout still passes.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// However busy the host is, a timeout lasts at most this many times its length.
const STRETCH_MAX: u32 = 20;
/// How long one reading of the scheduler's statistics is reused.
const READING_AGE_MAX: Duration = Duration::from_millis(50);

/// The total time for which a guest has been ready to run, and was not given a processor.
#[derive(Clone)]
pub struct Starvation(Arc<dyn Fn() -> Duration + Send + Sync>);

impl Starvation {
    /// For something that does not run in a guest.
    pub fn none() -> Starvation {
        Starvation(Arc::new(Duration::default))
    }

    pub fn of_process(pid: u32) -> Starvation {
        Starvation::by(move || longest_wait(format!("/proc/{pid}").as_ref()))
    }

    /// For the processes of a sandbox, whose /proc is at `proc`.
    pub fn of_all_in(proc: PathBuf) -> Starvation {
        Starvation::by(move || {
            let entries = fs::read_dir(&proc).into_iter().flatten().flatten();
            let processes =
                entries.filter(|it| it.file_name().to_string_lossy().parse::<u32>().is_ok());
            processes.map(|process| longest_wait(&process.path())).max().unwrap_or_default()
        })
    }

    fn by(measure: impl Fn() -> Duration + Send + Sync + 'static) -> Starvation {
        let reading = Mutex::new((Instant::now(), Duration::ZERO));
        Starvation(Arc::new(move || {
            let mut reading = reading.lock();
            if reading.0.elapsed() > READING_AGE_MAX {
                *reading = (Instant::now(), reading.1.max(measure()));
            }
            reading.1
        }))
    }

    /// Starts a timeout.
    pub fn deadline(&self, timeout: Duration) -> Deadline {
        Deadline { timeout, began: Instant::now(), starved_before: self.0(), guest: self.clone() }
    }
}

/// The run-queue time of the thread that has waited longest. A kernel that keeps no such
/// statistics gives zero, and timeouts then follow the wall clock.
fn longest_wait(process: &Path) -> Duration {
    let threads = fs::read_dir(process.join("task")).into_iter().flatten().flatten();
    let nanos = threads.filter_map(|thread| {
        let statistics = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        statistics.split(' ').nth(1)?.parse().ok()
    });
    Duration::from_nanos(nanos.max().unwrap_or(0))
}

/// The end of a timeout. It moves later while the guest is starved.
#[derive(Clone)]
pub struct Deadline {
    timeout: Duration,
    began: Instant,
    starved_before: Duration,
    guest: Starvation,
}

impl Deadline {
    /// How long to wait before asking again. `None` once the timeout has passed.
    pub fn remaining(&self) -> Option<Duration> {
        let starved = self.guest.0().saturating_sub(self.starved_before);
        remaining(self.timeout, self.began.elapsed(), starved)
    }

    /// How long it was meant to last.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub fn has_passed(&self) -> bool {
        self.remaining().is_none()
    }
}

fn remaining(timeout: Duration, elapsed: Duration, starved: Duration) -> Option<Duration> {
    let allowed = timeout.saturating_add(starved).min(timeout.saturating_mul(STRETCH_MAX));
    allowed.checked_sub(elapsed).filter(|left| !left.is_zero())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn starved_time_does_not_count_up_to_a_limit() {
        let left = |elapsed, starved| {
            let [timeout, elapsed, starved] = [30, elapsed, starved].map(Duration::from_secs);
            remaining(timeout, elapsed, starved).map(|left| left.as_secs())
        };
        assert_eq!([left(10, 0), left(30, 0)], [Some(20), None]);
        assert_eq!([left(100, 80), left(110, 80)], [Some(10), None]);
        assert_eq!([left(599, 598), left(600, 599)], [Some(1), None]);
    }
}
