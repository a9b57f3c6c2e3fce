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

/// Decides it for this many states, unless an earlier run has. `uncrashed` is the end of a recording.
pub fn choose_machine(run: &Run<'_>, states: u64, uncrashed: &CrashCase) {
    let (engine, model) = (run.prepared.machines.engine, models::of(run.scenario));
    let Some(spec) = model.sandbox(run.prepared, states).filter(|_| !engine.options.cold) else {
        return;
    };
    let choice = engine.choice_of(run.scenario).unwrap_or_else(|| {
        let tried = spec.and_then(|spec| try_sandbox(run, &*model, spec, uncrashed));
        let choice = tried.map_err(|why| format!("{why:#}"));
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

/// Returns `spec` if the state does in such a sandbox as it does on its own volumes.
fn try_sandbox(
    run: &Run<'_>,
    model: &dyn Model,
    spec: MachineSpec,
    uncrashed: &CrashCase,
) -> Result<MachineSpec> {
    let task = || Task::new(uncrashed.clone(), Boot::Warm);
    let mut copied = Task { sandbox: Some(spec.clone()), ..task() };
    run.log.with_retries(|| run.checker.stage(&mut copied))?;
    if copied.files.is_none()
        && let Copying::Refused(why) = model.files_of(run.prepared, uncrashed)?
    {
        bail!("their files cannot be brought out: {why}");
    }
    let checked = run.checker.finish(&mut copied)?;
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
