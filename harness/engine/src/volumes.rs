//! The volumes that a recording starts from: made, set up, and given the workload's tables.

use anyhow::{Context, Result};
use crashfarm_core::Volumes;
use crashfarm_image::Key;
use crashfarm_machine::Session;
use crashfarm_scenario::Scenario;
use crashfarm_scenario::workload::Visit;

use crate::models;
use crate::prepared::{CachedVolumes, PreparedScenario};

fn new_volumes(prepared: &PreparedScenario<'_>) -> Result<CachedVolumes> {
    let mut key = Key::new();
    for (name, volume) in &prepared.scenario.volumes {
        key = key.with(name).with(volume.size.0.to_le_bytes()).with(&volume.mkfs_options);
        key = key.with(volume.disk_bytes().to_le_bytes());
    }
    models::of(prepared.scenario).new_volumes(prepared, key)
}

/// The volumes before the target's setup.
pub fn volumes_before_setup(prepared: &PreparedScenario<'_>) -> Result<Volumes> {
    Ok(new_volumes(prepared)?.images)
}

/// The starting state of the workload.
pub fn base_volumes(prepared: &PreparedScenario<'_>) -> Result<Volumes> {
    let (mut volumes, setup) = (new_volumes(prepared)?, prepared.target.setup());
    if !setup.is_empty() {
        volumes = volumes.after(&prepared.machines, &setup, |it| prepared.set_up(it, &setup))?;
    }
    let Scenario { target, workload, env, .. } = prepared.scenario;
    let schema = workload.schema();
    let more = [prepared.target.setup_while_running(), prepared.target.setup_once_stopped()];
    if schema.is_empty() && more.iter().all(Vec::is_empty) {
        return Ok(volumes.images);
    }
    // The user's commands may settle for good how the tables are stored.
    let is_users = !target.abilities().is_built_in;
    let recipe = (&schema, more, is_users.then(|| (target, workload.shell_texts(), env)));
    Ok(volumes.after(&prepared.machines, &recipe, |it| load_schema(prepared, it))?.images)
}

fn load_schema(prepared: &PreparedScenario<'_>, session: &Session) -> Result<()> {
    let (target, workload) = (&prepared.target, &prepared.scenario.workload);
    let running = target.start_with_defaults(session)?;
    let visit = target.members().first().map(|member| Visit { session, running: &running, member });
    workload.make_tables(session, visit).context("making the workload's tables")?;
    prepared.set_up(session, &target.setup_while_running())?;
    running.stop(session, session.timeouts.start.0)?;
    prepared.set_up(session, &target.setup_once_stopped())
}
