//! The volumes that a recording starts from: made, set up, given a schema, and cached at each step.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use crashfarm_agent::protocol::Spawn;
use crashfarm_core::Image;
use crashfarm_image::Key;

use super::prepared::PreparedScenario;
use crate::disk::image_file;
use crate::machine::{Session, Shell};
use crate::target::sql::Connection;

/// Setting up may take as long as this many starts.
const SETUP_TIMEOUT_FACTOR: u32 = 5;

/// Volumes, and a key for all that they were made from.
struct CachedVolumes {
    key: Key,
    images: Vec<Image>,
}

impl PreparedScenario<'_> {
    /// Empty filesystems that belong to the scenario's user.
    fn empty_volumes(&self) -> Result<CachedVolumes> {
        let mut key = Key::new();
        for (name, volume) in &self.scenario.volumes {
            key = key.with(name).with(volume.size.0.to_le_bytes()).with(&volume.mkfs_options);
            key = self.engine.backend.add_to_key(key, volume)?;
        }
        let made = self.cached(key, |dir| {
            self.scenario.volumes.iter().try_for_each(|(name, volume)| {
                self.engine
                    .backend
                    .format(volume, &dir.join(name))
                    .with_context(|| format!("making the volume {name}"))
            })
        })?;
        // Programs expect an empty folder, and dumps list it.
        let paths = self.scenario.mount_points().join(" ");
        let hand_over = "for v in $VOLUMES; do rm -rf $v/lost+found; chown \"$OWNER\" $v; done";
        let mut hand_over = Shell::root().command(hand_over);
        let owner = self.scenario.guest.user.clone().unwrap_or_else(|| "0".to_owned());
        hand_over.env = vec![("VOLUMES".to_owned(), paths), ("OWNER".to_owned(), owner)];
        self.after(&made, &hand_over, |session| {
            self.must_run(session, "preparing the volumes", &hand_over)
        })
    }

    /// The starting state of the workload.
    pub fn base_volumes(&self) -> Result<Vec<Image>> {
        let set_up = self
            .after(&self.empty_volumes()?, &self.target.setup(), |session| self.set_up(session))?;
        let schema = self.scenario.workload.schema();
        if schema.is_empty() {
            return Ok(set_up.images);
        }
        Ok(self.after(&set_up, &schema, |session| self.load_schema(session, &schema))?.images)
    }

    /// The volumes before the target's setup.
    pub(super) fn volumes_before_setup(&self) -> Result<Vec<Image>> {
        Ok(self.empty_volumes()?.images)
    }

    pub(super) fn set_up(&self, session: &Session) -> Result<()> {
        self.target
            .setup()
            .iter()
            .try_for_each(|command| self.must_run(session, "`setup`", command))
    }

    /// Runs `setup` after a crash in it, as an operator would. Returns whether it succeeded: what
    /// it had already done may make it fail.
    pub(super) fn set_up_again(&self, session: &Session) -> Result<bool> {
        let (timeout, mut has_succeeded) = (session.timeouts.start.0 * SETUP_TIMEOUT_FACTOR, true);
        for command in self.target.setup_again() {
            has_succeeded &= session.run(command, timeout)?.is_success();
        }
        Ok(has_succeeded)
    }

    fn must_run(&self, session: &Session, name: &str, command: &Spawn) -> Result<()> {
        session
            .must_run(name, command.clone(), session.timeouts.start.0 * SETUP_TIMEOUT_FACTOR)
            .map(drop)
    }

    fn load_schema(&self, session: &Session, schema: &[(&str, String)]) -> Result<()> {
        let running = self.target.start_with_defaults(session)?;
        for (database, sql) in schema
            .iter()
            .map(|(database, sql)| (*database, &**sql))
            .chain([("postgres", "CHECKPOINT")])
        {
            let mut connection = Connection::open(session, database, session.timeouts.check.0)??;
            connection.query(sql).context("making the workload's tables")?;
        }
        running.stop(session, session.timeouts.start.0).map(drop)
    }

    /// The volumes as `change` leaves them. `recipe` stands for what it does.
    fn after(
        &self,
        before: &CachedVolumes,
        recipe: &impl serde::Serialize,
        change: impl FnOnce(&Session) -> Result<()>,
    ) -> Result<CachedVolumes> {
        let mut key = before.key.clone().with(serde_json::to_vec(&(recipe, self.mounts()))?);
        for layer in &self.root {
            key = key.with(&layer.digest);
        }
        self.cached(key, |dir| {
            let recorder = self.with_session("setting up", &before.images, false, |session| {
                change(session).map(|()| session.recorder().clone())
            })?;
            let mut volumes = self.scenario.volumes.keys().zip(recorder.take()?.final_images());
            volumes.try_for_each(|(name, image)| {
                Ok(image_file::save(&image, &File::create(dir.join(name))?)?)
            })
        })
    }

    fn cached(&self, key: Key, build: impl FnOnce(&Path) -> Result<()>) -> Result<CachedVolumes> {
        let dir = self.engine.cache.entry("volumes", &key, build)?;
        let open = |name: &String| image_file::open(File::open(dir.join(name))?);
        Ok(CachedVolumes {
            key,
            images: self.scenario.volumes.keys().map(open).collect::<Result<_, _>>()?,
        })
    }
}
