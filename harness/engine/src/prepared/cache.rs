//! Volumes that are made step by step, and cached after each step.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::Result;
use crashfarm_core::Volumes;
use crashfarm_image::Key;
use crashfarm_machine::Session;
use crashfarm_machine::disk::volume_files;

use super::machines::Machines;

/// Volumes, and a key for all that they were made from.
pub struct CachedVolumes {
    pub key: Key,
    pub images: Volumes,
}

impl CachedVolumes {
    /// The volumes under `key`. If the cache lacks them, `build` makes a file for each in a folder.
    pub fn get(
        machines: &Machines<'_>,
        key: Key,
        build: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Self> {
        let dir = machines.engine.cache.entry("volumes", &key, build)?;
        let files = machines.scenario.volumes.keys().map(|name| File::open(dir.join(name)));
        let images =
            volume_files::open(machines.spec.volumes[0].0, files.collect::<io::Result<_>>()?)?;
        Ok(CachedVolumes { key, images })
    }

    /// The volumes as `change` leaves them. `recipe` stands for what it does.
    pub fn after(
        &self,
        machines: &Machines<'_>,
        recipe: &impl serde::Serialize,
        change: impl FnOnce(&Session) -> Result<()>,
    ) -> Result<Self> {
        let (scenario, root) = (machines.scenario, &machines.spec.root);
        let key = self.key.clone().with(serde_json::to_vec(&(recipe, machines.mounts()))?);
        let key = root.iter().fold(key, |key, layer| key.with(&layer.digest));
        let make = || {
            let recorder = machines.with_session("setting up", &self.images, false, |session| {
                change(session).map(|()| session.recorder().clone())
            })?;
            recorder.take().map(|recording| recording.volumes_at_end())
        };
        // No key can stand for all the files of the host, and the cache must get no secret.
        if root.iter().any(|layer| layer.is_host()) || !scenario.secrets.is_empty() {
            return Ok(CachedVolumes { key, images: make()? });
        }
        Self::get(machines, key, |dir| {
            let files = scenario.volumes.keys().map(|name| File::create(dir.join(name)));
            volume_files::save(&make()?, files.collect::<io::Result<_>>()?)
        })
    }
}
