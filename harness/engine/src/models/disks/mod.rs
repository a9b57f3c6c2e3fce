//! The block model, whose volumes are disks with a real filesystem.

mod listings;
mod sandbox;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use crashfarm_agent::protocol::{FileLayout, Spawn};
use crashfarm_config::settings::Filesystem;
use crashfarm_core::posix::BLOCK_BYTES;
use crashfarm_core::{BlockHome, CrashCase, Extent, FileBlock, Layer, Sectors, Volumes, text};
use crashfarm_image::Key;
use crashfarm_machine::{MachineSpec, Shell};
use listings::FileLister;
pub use sandbox::spec_for_copies;

use super::interface::{Copying, Model, NeededFiles};
use crate::prepared::{CachedVolumes, PreparedScenario};

/// Programs expect an empty folder, and dumps list it.
const HAND_OVER: &str = r#"rm -rf "$VOLUME/lost+found"; chown "$OWNER" "$VOLUME""#;
const FILL_FROM_HOST: &str = r#"rm -rf "$VOLUME/lost+found"
[ -z "$REMOUNT" ] || mount -o "remount,$REMOUNT" "$VOLUME"
cp -a "/.crashfarm/host$VOLUME/." "$VOLUME"; chown -hR "$OWNER" "$VOLUME""#;

#[derive(Default)]
pub struct Disks(FileLister);

impl Model for Disks {
    fn new_volumes(&self, prepared: &PreparedScenario<'_>, key: Key) -> Result<CachedVolumes> {
        let (scenario, machines) = (prepared.scenario, &prepared.machines);
        let backend = &machines.engine.backend;
        let key = scenario.volumes.values().try_fold(key, |key, it| backend.add_to_key(key, it))?;
        let made = CachedVolumes::get(machines, key, |dir| {
            scenario.volumes.iter().try_for_each(|(name, volume)| {
                backend
                    .format(volume, &dir.join(name))
                    .with_context(|| format!("making the volume {name}"))
            })
        })?;
        let owner = scenario.guest.user.as_deref().unwrap_or("0");
        let commands =
            scenario.volumes.values().zip(scenario.mount_points()).map(|(volume, path)| {
                let text = if volume.copy_of.is_some() { FILL_FROM_HOST } else { HAND_OVER };
                // A file that btrfs packs into its metadata could not be kept out of a finding.
                let remount = if volume.fs == Filesystem::Btrfs { "max_inline=0" } else { "" };
                let shell =
                    Shell::root().with_variable("VOLUME", path).with_variable("OWNER", owner);
                shell.with_variable("REMOUNT", remount).command(text)
            });
        let commands: Vec<Spawn> = commands.collect();
        made.after(machines, &commands, |it| {
            prepared.set_up(it, &commands).context("preparing the volumes")
        })
    }

    fn needs_guest(&self) -> bool {
        true
    }

    fn pays_to_copy(&self, prepared: &PreparedScenario<'_>) -> bool {
        sandbox::pays(prepared)
    }

    fn sandbox(&self, prepared: &PreparedScenario<'_>) -> Result<MachineSpec> {
        sandbox::spec(prepared)
    }

    fn files_of(&self, prepared: &PreparedScenario<'_>, case: &CrashCase) -> Result<Copying> {
        self.0.files_of(prepared, case)
    }

    fn blocks(
        &self,
        prepared: &PreparedScenario<'_>,
        volumes: &Volumes,
        volume: usize,
    ) -> Result<Vec<Vec<FileBlock>>> {
        let blocks = |file: &FileLayout| {
            let places = file.extents.iter().flat_map(|extent| {
                let Range { start: first, end } = extent.disk_bytes;
                let starts = (first..end).step_by(BLOCK_BYTES as usize);
                starts.filter(move |start| start + BLOCK_BYTES <= end).filter_map(move |start| {
                    let home = BlockHome::Disk(Sectors::from_bytes(start, BLOCK_BYTES)?);
                    Some((extent.file_offset + (start - first), home))
                })
            });
            places
                .map(|(offset, home)| FileBlock { volume, path: file.path.clone(), offset, home })
                .collect()
        };
        Ok(layout(prepared, volumes, volume)?.iter().map(blocks).collect())
    }

    fn blank(
        &self,
        prepared: &PreparedScenario<'_>,
        volumes: &mut Volumes,
        volume: usize,
        needed: &NeededFiles<'_>,
    ) -> Result<Vec<String>> {
        let mut files = layout(prepared, volumes, volume)?;
        let root = format!("{}/", prepared.scenario.mount_points()[volume]);
        files.iter_mut().for_each(|file| file.path = file.path.replacen(&root, "", 1));
        let is_needed = |file: &&FileLayout| {
            needed.compared.contains(&*file.path)
                || file.extents.iter().any(|it| needed.reads.has_disk_bytes(volume, &it.disk_bytes))
        };
        let kept: HashSet<u64> = files.iter().filter(is_needed).map(|file| file.inode).collect();
        files.retain(|file| {
            !kept.contains(&file.inode) && (!file.extents.is_empty() || !file.is_complete)
        });
        let Volumes::Disks(images) = volumes else { unreachable!("they are disks") };
        let mut layer = Layer::over(images[volume].clone(), Arc::new(Vec::new()));
        for file in &files {
            ensure!(
                file.is_complete,
                "it would hold {}, which nothing read, since the filesystem keeps that among its own data",
                text::one_line(&file.path)
            );
            let runs = file.extents.iter().map(|it| &it.disk_bytes);
            let runs =
                runs.filter_map(|bytes| Sectors::from_bytes(bytes.start, bytes.end - bytes.start));
            runs.for_each(|sectors| layer.push(Extent { sectors, payload: None }));
        }
        images[volume] = layer.into_image();
        Ok(files.into_iter().map(|file| file.path).collect())
    }
}

fn layout(
    prepared: &PreparedScenario<'_>,
    volumes: &Volumes,
    volume: usize,
) -> Result<Vec<FileLayout>> {
    prepared.machines.with_session("finding the files", volumes, false, |it| it.layout(volume))
}
