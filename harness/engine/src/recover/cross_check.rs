//! Having a guest also recover a sample of the states of disks that go to the sandbox.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;

use super::interface::{Recoverer, Recovery, Task};
use crate::prepared::{Boot, PreparedScenario};

/// One in this many is of the sample, beginning with the second. That costs about a sixth of the
/// guest's time.
const SAMPLE_EVERY: u64 = 32;

pub struct CrossChecks<R> {
    inner: R,
    staged: AtomicU64,
}

impl<R> CrossChecks<R> {
    pub fn new(inner: R) -> Self {
        CrossChecks { inner, staged: AtomicU64::new(0) }
    }
}

impl<R: Recoverer> Recoverer for CrossChecks<R> {
    fn stage(&self, prepared: &PreparedScenario<'_>, task: &mut Task) -> Result<()> {
        self.inner.stage(prepared, task)?;
        if !task.may_cross_check || task.files.is_none() {
            return Ok(());
        }
        let turn = *task.turn.get_or_insert_with(|| self.staged.fetch_add(1, Ordering::Relaxed));
        if prepared.machines.engine.options.cross_checks_all || turn % SAMPLE_EVERY == 1 {
            let in_guest = Task::new(task.case.clone(), Boot::Warm);
            let Recovery { session, started, .. } = self.inner.recover(prepared, &in_guest)?;
            drop(started.running);
            session.into_iter().try_for_each(|it| prepared.machines.close(it))?;
            task.seen_in_guest = Some(started.seen);
        }
        Ok(())
    }

    fn recover(&self, prepared: &PreparedScenario<'_>, task: &Task) -> Result<Recovery> {
        self.inner.recover(prepared, task)
    }
}
