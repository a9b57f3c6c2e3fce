//! Keeping the program that takes a workload's requests between its uses, which spares it a start.
//!
//! It waits with its store open until it is needed again, or until something else needs the files.
//! One that can close its store and live on is kept for the machine's next session.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use crashfarm_agent::protocol::Spawn;
use parking_lot::Mutex;

use super::agent::{Agent, Process};
use super::deadline::Deadline;

/// A conversation with such a program.
pub trait Driver: Any + Send {
    /// Whether it can close its store and live on.
    fn can_reopen(&self) -> bool;

    /// Has it let go of its files, by closing its store or else by ending. Returns whether it lives on.
    fn let_go(&mut self, deadline: &Deadline) -> Result<bool>;
}

struct Idle {
    command: Spawn,
    process: Process,
    driver: Box<dyn Driver>,
    is_open: bool,
}

/// The place of a session's idle driver.
pub struct DriverSlot {
    idle: Mutex<Option<Idle>>,
    /// Whether drivers may be left here.
    pub is_enabled: bool,
    has_reopened: AtomicBool,
}

impl DriverSlot {
    /// It holds the driver that the machine's last session has left, if there is one.
    pub(super) fn of(agent: &Arc<Agent>) -> DriverSlot {
        let idle = agent.take_resident().and_then(|it| it.downcast().ok()).map(|it| *it);
        DriverSlot { idle: Mutex::new(idle), is_enabled: false, has_reopened: false.into() }
    }

    /// Keeps a driver whose store is open, in place of any other.
    pub fn put(&self, command: Spawn, process: Process, driver: impl Driver) -> Result<()> {
        let idle = Idle { command, process, driver: Box::new(driver), is_open: true };
        self.idle.lock().replace(idle).map_or(Ok(()), |other| other.process.kill())
    }

    /// The driver that this command has started, if it still runs, and whether its store is open.
    pub fn take<D: Driver>(&self, command: &Spawn) -> Option<(D, bool)> {
        let idle = self.idle.lock().take_if(|it| it.command == *command)?;
        idle.process.wait(Duration::ZERO).ok()?.is_none().then_some(())?;
        self.has_reopened.fetch_or(!idle.is_open, Ordering::Relaxed);
        Some((*(idle.driver as Box<dyn Any>).downcast().ok()?, idle.is_open))
    }

    /// Whether a driver has been taken whose store was closed.
    pub fn has_reopened(&self) -> bool {
        self.has_reopened.load(Ordering::Relaxed)
    }

    /// Returns once no driver here has its store open.
    pub(super) fn release(&self, deadline: impl FnOnce() -> Deadline) -> Result<()> {
        let mut slot = self.idle.lock();
        if let Some(mut idle) = slot.take_if(|it| it.is_open) {
            idle.is_open = false;
            *slot = idle.driver.let_go(&deadline())?.then_some(idle);
        }
        Ok(())
    }

    /// Ends a session. Returns the process that is to outlive it, with what [`Self::of`] needs.
    pub(super) fn end(
        &self,
        deadline: impl FnOnce() -> Deadline,
    ) -> Result<Option<(Process, Box<dyn Any + Send>)>> {
        self.idle.lock().take_if(|it| !it.driver.can_reopen());
        self.release(deadline)?;
        Ok(self.idle.lock().take().map(|it| (it.process.clone(), Box::new(it) as _)))
    }
}
