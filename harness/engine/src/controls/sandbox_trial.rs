//! Deciding whether a scenario's states are checked at native speed, by trying it with no crash.
//!
//! Without that, a state of disks stays in its guest, and a posix state is served by FUSE.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use crashfarm_core::{CrashCase, Kind, signature, text};
use crashfarm_machine::MachineSpec;

use crate::check::Checked;
use crate::models::{self, Copying, Model};
use crate::prepared::Boot;
use crate::recover::Task;
use crate::run::Run;

/// Decides it, unless an earlier run has. `uncrashed` is the end of a recording.
pub fn choose_machine(run: &Run<'_>, uncrashed: &CrashCase) {
    let (engine, model) = (run.prepared.machines.engine, models::of(run.scenario));
    if engine.options.cold || !model.pays_to_copy(run.prepared) {
        return;
    }
    let choice = engine.choice_of(run.scenario).unwrap_or_else(|| {
        let choice = try_sandbox(run, &*model, uncrashed).map_err(|why| format!("{why:#}"));
        engine.choose(run.scenario, choice.clone());
        choice
    });
    match choice {
        Ok(_) => {}
        Err(why) if !model.needs_guest() => tracing::debug!("states are served by FUSE: {why}"),
        Err(why) => {
            let why = why.lines().next().unwrap_or_default();
            run.log.note(format!("states are checked in a guest, since {why}"));
        }
    }
}

/// Returns the spec of a sandbox in which the state does as it does on its own volumes.
fn try_sandbox(run: &Run<'_>, model: &dyn Model, uncrashed: &CrashCase) -> Result<MachineSpec> {
    let spec = model.sandbox(run.prepared)?;
    let files = match run.log.with_retries(|| model.files_of(run.prepared, uncrashed))? {
        Copying::Done(files) => Some(files),
        Copying::Refused(why) => bail!("their files cannot be brought out: {why}"),
    };
    let task = || Task::new(uncrashed.clone(), Boot::Warm);
    let checked = run.checker.check_task(Task { sandbox: Some(spec.clone()), files, ..task() })?;
    let Some(violation) = checked.violations().first() else { return Ok(spec) };
    // The target may have a bug that needs no lost write.
    let signatures = |checked: &Checked| {
        BTreeSet::from_iter(checked.violations().iter().map(|it| signature(&run.scenario.name, it)))
    };
    let on_own_volumes = || run.log.with_retries(|| run.checker.check_task(task()));
    ensure!(
        !checked.has(Kind::Hang) && signatures(&checked) == signatures(&on_own_volumes()?),
        "the sandbox fails with nothing lost: {}",
        text::excerpt(&violation.summary)
    );
    Ok(spec)
}
