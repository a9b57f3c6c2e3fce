//! Recovering a state at native speed, on a copy of its files in a sandbox's memory.

use anyhow::Result;
use crashfarm_core::Volumes;

use super::interface::{Recoverer, Recovery, Task};
use super::own_volumes::{Mounting, recover_in};
use crate::models::{Copying, Model, StateFiles};
use crate::observe::timed;
use crate::prepared::PreparedScenario;

/// It leaves to `inner` each state whose files cannot be copied as they are.
pub struct Copies<R> {
    pub model: Box<dyn Model>,
    pub inner: R,
}

impl<R: Recoverer> Recoverer for Copies<R> {
    fn stage(&self, prepared: &PreparedScenario<'_>, task: &mut Task) -> Result<()> {
        if task.sandbox.is_some()
            && task.files.is_none()
            && !task.is_watched
            && let Copying::Done(files) = self.model.files_of(prepared, &task.case)?
        {
            task.files = Some(files);
        }
        self.inner.stage(prepared, task)
    }

    fn recover(&self, prepared: &PreparedScenario<'_>, task: &Task) -> Result<Recovery> {
        let (Some(sandbox), Some(StateFiles { trees, volumes, times })) =
            (&task.sandbox, &task.files)
        else {
            return self.inner.recover(prepared, task);
        };
        let (mut times, volumes) = (*times, (volumes.clone(), Volumes::Trees(trees.clone())));
        let open = || prepared.machines.open_on(sandbox, volumes, task.boot, false);
        let mut session = timed(&mut times.boot, open)?;
        // What a command leaves when it runs again is read from the recorder.
        let target = &prepared.scenario.target;
        let copy = || {
            target.runs_programs()
                && !target.runs_command_again()
                && session.machine().copy_in(trees)
        };
        session.is_copied = timed(&mut times.build, copy);
        recover_in(prepared, (session, Mounting::Due), &task.case, times)
    }
}
