//! The volumes that a recording starts from: made, set up, given a schema, and cached at each step.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use crashfarm_agent::protocol::Spawn;
use crashfarm_image::Key;

use super::Rig;
use crate::disk::{Image, filesystem, image_file};
use crate::target::sql::Connection;
use crate::target::{Problem, Shell};
use crate::vm::Session;

/// Setting up may take as long as this many starts.
const SETUP_PATIENCE: u32 = 5;

/// Volumes, and a key for all that they were made from.
pub struct Prepared {
    key: Key,
    pub images: Vec<Image>,
}

impl Rig<'_> {
    /// Empty filesystems that belong to the scenario's user.
    pub(super) fn empty_volumes(&self) -> Result<Prepared> {
        let mut key = Key::new().with(self.farm.kernel().digest());
        for (name, volume) in &self.scenario.volumes {
            let mkfs = crashfarm_image::find_program(filesystem::mkfs_program(volume.fs))?;
            key = key
                .with(name)
                .with(volume.size.0.to_le_bytes())
                .with(&volume.mkfs_options)
                .with_file(&mkfs)?;
        }
        let made = self.cached(key, |dir| {
            self.scenario.volumes.iter().try_for_each(|(name, volume)| {
                filesystem::make(volume, &dir.join(name))
                    .with_context(|| format!("making the volume {name}"))
            })
        })?;
        // Programs expect an empty folder, and dumps list it.
        let paths = self.mounts().into_iter().map(|mount| mount.path).collect::<Vec<_>>().join(" ");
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
        let schema = self.workload.schema();
        if schema.is_empty() {
            return Ok(set_up.images);
        }
        Ok(self.after(&set_up, &schema, |session| self.load_schema(session, &schema))?.images)
    }

    pub(super) fn set_up(&self, session: &Session) -> Result<()> {
        self.target
            .setup()
            .iter()
            .try_for_each(|command| self.must_run(session, "`setup`", command))
    }

    /// After a crash in `setup`, as an operator would. What it had already done may make it fail.
    pub(super) fn set_up_again(&self, session: &Session) -> Result<()> {
        let patience = session.timeouts.start.0 * SETUP_PATIENCE;
        self.target
            .setup()
            .into_iter()
            .try_for_each(|command| session.run(command, patience).map(drop))
    }

    fn must_run(&self, session: &Session, name: &str, command: &Spawn) -> Result<()> {
        session.must_run(name, command.clone(), session.timeouts.start.0 * SETUP_PATIENCE).map(drop)
    }

    fn load_schema(&self, session: &Session, schema: &[(&str, String)]) -> Result<()> {
        let running = self.target.plain().start(session).map_err(Problem::into_error)?;
        for (database, sql) in schema
            .iter()
            .map(|(database, sql)| (*database, &**sql))
            .chain([("postgres", "CHECKPOINT")])
        {
            let mut connection = Connection::open(session, database, session.timeouts.check.0)??;
            connection.query(sql).context("making the workload's tables")?;
        }
        running.stop(session, session.timeouts.start.0)
    }

    /// The volumes as `change` leaves them. `recipe` stands for what it does.
    fn after(
        &self,
        before: &Prepared,
        recipe: &impl serde::Serialize,
        change: impl FnOnce(&Session) -> Result<()>,
    ) -> Result<Prepared> {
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

    fn cached(&self, key: Key, build: impl FnOnce(&Path) -> Result<()>) -> Result<Prepared> {
        let dir = self.farm.cache().entry("volumes", &key, build)?;
        let open = |name: &String| image_file::open(File::open(dir.join(name))?);
        Ok(Prepared {
            key,
            images: self.scenario.volumes.keys().map(open).collect::<Result<_, _>>()?,
        })
    }
}
