//! Talking to a server outside the workload's operations, as to read back what they wrote.

use std::time::Duration;

use anyhow::Result;
use crashfarm_machine::Session;

use crate::target::{Member, Running};

/// A server that has only just started may refuse work for this share of `timeouts.start`.
const BRIEF_SHARE: u32 = 12;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// One server of a command target that has started.
pub struct Visit<'a> {
    pub session: &'a Session,
    pub running: &'a Running,
    pub member: &'a Member,
}

/// A failure of the target, and for how long it may pass.
pub struct Setback {
    pub failure: anyhow::Error,
    pub retry_window: RetryWindow,
}

#[derive(Clone, Copy)]
pub enum RetryWindow {
    None,
    /// The server may still be starting, or may mean it.
    Brief,
    /// The server says that it is not ready, or does not take connections yet.
    Full,
}

impl Visit<'_> {
    /// Tries again while a setback may pass. A server can listen before it has recovered, and that
    /// must not be taken for damage.
    pub fn patiently<T>(
        &self,
        mut attempt: impl FnMut() -> Result<Result<T, Setback>>,
    ) -> Result<T> {
        let timeout = self.session.timeouts.start.0;
        let [brief, full] = [timeout / BRIEF_SHARE, timeout].map(|it| self.session.deadline(it));
        loop {
            let Setback { failure, retry_window } = match attempt()? {
                Ok(value) => return Ok(value),
                Err(setback) => setback,
            };
            match retry_window {
                RetryWindow::None => self.running.check_alive(self.session)?,
                _ => self.running.check_starting(self.session)?,
            }
            match retry_window {
                _ if self.running.servers.is_empty() => return Err(failure),
                RetryWindow::Brief if !brief.has_passed() => {}
                RetryWindow::Full if !full.has_passed() => {}
                _ => return Err(failure),
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }
}
