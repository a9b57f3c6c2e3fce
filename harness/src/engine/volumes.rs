//! The volumes that a recording starts from: made, set up, given a schema, and cached at each step.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use crashfarm_agent::protocol::Spawn;
use crashfarm_core::Volumes;
use crashfarm_core::posix::Tree;
use crashfarm_image::Key;

use super::prepared::PreparedScenario;
use crate::disk::{host_folder, image_file, tree_file};
use crate::machine::{Session, Shell};
use crate::scenario::Scenario;
use crate::settings::Filesystem;
use crate::workload::Visit;

/// Setting up may take as long as this many starts.
const SETUP_TIMEOUT_FACTOR: u32 = 5;
/// Programs expect an empty folder, and dumps list it.
const HAND_OVER: &str = r#"rm -rf "$VOLUME/lost+found"; chown "$OWNER" "$VOLUME""#;
const FILL_FROM_HOST: &str = r#"rm -rf "$VOLUME/lost+found"
    [ -z "$REMOUNT" ] || mount -o "remount,$REMOUNT" "$VOLUME"
cp -a "/.crashfarm/host$VOLUME/." "$VOLUME"; chown -hR "$OWNER" "$VOLUME""#;

/// Volumes, and a key for all that they were made from.
struct CachedVolumes {
    key: Key,
    images: Volumes,
}

impl PreparedScenario<'_> {
    /// Volumes that belong to the scenario's user, each empty or a copy of a folder of the host.
    fn new_volumes(&self) -> Result<CachedVolumes> {
        let mut key = Key::new();
        for (name, volume) in &self.scenario.volumes {
            key = key.with(name).with(volume.size.0.to_le_bytes()).with(&volume.mkfs_options);
            key = key.with(volume.disk_bytes().to_le_bytes());
        }
        if !self.scenario.is_posix() {
            return self.new_disks(key);
        }
        let trees = self.scenario.volumes.values().map(|volume| match &volume.copy_of {
            Some(folder) => match self.engine.folders.get(folder) {
                Some(listed) => Ok(listed.clone()),
                None => host_folder::scan(folder, self.engine.cache.dir()).map(|(tree, _)| tree),
            },
            None => Ok(Tree::new(0o755, 0)),
        });
        Ok(CachedVolumes { key, images: Volumes::Trees(trees.collect::<Result<_>>()?) })
    }

    fn new_disks(&self, mut key: Key) -> Result<CachedVolumes> {
        for volume in self.scenario.volumes.values() {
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
        let owner = self.scenario.guest.user.as_deref().unwrap_or("0");
        let volumes = self.scenario.volumes.values().zip(self.scenario.mount_points());
        let commands = volumes.map(|(volume, path)| {
            let mut command = Shell::root().command(if volume.copy_of.is_some() {
                FILL_FROM_HOST
            } else {
                HAND_OVER
            });
            // A file that btrfs packs into its metadata could not be kept out of a finding.
            let remount = if volume.fs == Filesystem::Btrfs { "max_inline=0" } else { "" };
            let variables = [("VOLUME", &*path), ("OWNER", owner), ("REMOUNT", remount)];
            command.env = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
            command
        });
        let commands: Vec<Spawn> = commands.collect();
        self.after(&made, &commands, |session| {
            commands.iter().try_for_each(|it| self.must_run(session, "preparing the volumes", it))
        })
    }

    /// The starting state of the workload.
    pub fn base_volumes(&self) -> Result<Volumes> {
        let (mut set_up, setup) = (self.new_volumes()?, self.target.setup());
        if !setup.is_empty() {
            set_up = self.after(&set_up, &setup, |session| self.set_up(session))?;
        }
        let schema = self.scenario.workload.schema();
        let more = [self.target.setup_while_running(), self.target.setup_once_stopped()];
        if schema.is_empty() && more.iter().all(Vec::is_empty) {
            return Ok(set_up.images);
        }
        // The user's commands may settle for good how the tables are stored.
        let Scenario { target, workload, env, .. } = self.scenario;
        let is_users = !target.abilities().is_built_in;
        let recipe = (&schema, more, is_users.then(|| (target, workload.shell_texts(), env)));
        Ok(self.after(&set_up, &recipe, |session| self.load_schema(session))?.images)
    }

    /// The volumes before the target's setup.
    pub fn volumes_before_setup(&self) -> Result<Volumes> {
        Ok(self.new_volumes()?.images)
    }

    pub(super) fn set_up(&self, session: &Session) -> Result<()> {
        self.must_run_all(session, self.target.setup())
    }

    fn must_run_all(&self, session: &Session, setup: Vec<Spawn>) -> Result<()> {
        setup.iter().try_for_each(|command| self.must_run(session, "`setup`", command))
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

    fn load_schema(&self, session: &Session) -> Result<()> {
        let running = self.target.start_with_defaults(session)?;
        let visit = self.target.members().first().map(|member| Visit {
            session,
            running: &running,
            member,
        });
        self.scenario
            .workload
            .make_tables(session, visit)
            .context("making the workload's tables")?;
        self.must_run_all(session, self.target.setup_while_running())?;
        running.stop(session, session.timeouts.start.0)?;
        self.must_run_all(session, self.target.setup_once_stopped())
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
        let make = || {
            let recorder = self.with_session("setting up", &before.images, false, |session| {
                change(session).map(|()| session.recorder().clone())
            })?;
            recorder.take().map(|recording| recording.volumes_at_end())
        };
        // No key can stand for all the files of the host, and the cache must get no secret.
        if self.root.iter().any(|layer| layer.is_host()) || !self.scenario.secrets.is_empty() {
            return Ok(CachedVolumes { key, images: make()? });
        }
        self.cached(key, |dir| {
            let files = self.scenario.volumes.keys().map(|name| File::create(dir.join(name)));
            match make()? {
                Volumes::Disks(images) => images
                    .iter()
                    .zip(files)
                    .try_for_each(|(image, file)| Ok(image_file::save(image, &file?)?)),
                Volumes::Trees(trees) => trees
                    .iter()
                    .zip(files)
                    .try_for_each(|(tree, file)| Ok(tree_file::write(tree, &mut file?)?)),
            }
        })
    }

    fn cached(&self, key: Key, build: impl FnOnce(&Path) -> Result<()>) -> Result<CachedVolumes> {
        let dir = self.engine.cache.entry("volumes", &key, build)?;
        let files = self.scenario.volumes.keys().map(|name| File::open(dir.join(name)));
        let images = match self.scenario.is_posix() {
            true => Volumes::Trees(files.map(|it| tree_file::open(it?)).collect::<Result<_>>()?),
            false => {
                Volumes::Disks(files.map(|it| image_file::open(it?)).collect::<Result<_, _>>()?)
            }
        };
        Ok(CachedVolumes { key, images })
    }
}
