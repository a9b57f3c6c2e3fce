//! The posix model, whose volumes are trees of files.

use std::collections::HashSet;
use std::time::Instant;

use anyhow::Result;
use crashfarm_core::posix::{BLOCK_BYTES, Tree, blocks_of};
use crashfarm_core::{BlockHome, CrashCase, FileBlock, Inode, StateTimes, Volumes};
use crashfarm_image::Key;
use crashfarm_machine::disk::host_folder;
use crashfarm_machine::{MachineKind, MachineSpec};

use super::interface::{Copying, Model, NeededFiles, StateFiles};
use crate::prepared::{CachedVolumes, PreparedScenario};

pub struct Trees;

impl Model for Trees {
    fn new_volumes(&self, prepared: &PreparedScenario<'_>, key: Key) -> Result<CachedVolumes> {
        let engine = prepared.machines.engine;
        let trees = prepared.scenario.volumes.values().map(|volume| match &volume.copy_of {
            Some(folder) => match engine.folders.get(folder) {
                Some(listed) => Ok(listed.clone()),
                None => host_folder::scan(folder, engine.cache.dir()).map(|(tree, _)| tree),
            },
            None => Ok(Tree::new(0o755, 0)),
        });
        Ok(CachedVolumes { key, images: Volumes::Trees(trees.collect::<Result<_>>()?) })
    }

    fn needs_guest(&self) -> bool {
        false
    }

    fn pays_to_copy(&self, prepared: &PreparedScenario<'_>) -> bool {
        let kind = prepared.machines.engine.machine_kind(prepared.scenario);
        // One command reads little, and FUSE spares it a copy of its whole folder.
        kind == Some(MachineKind::Sandbox) && !prepared.scenario.is_one_command()
    }

    fn sandbox(&self, prepared: &PreparedScenario<'_>) -> Result<MachineSpec> {
        Ok(prepared.machines.spec.clone())
    }

    fn files_of(&self, prepared: &PreparedScenario<'_>, case: &CrashCase) -> Result<Copying> {
        let began = Instant::now();
        let trees = case.volumes()?.into_trees();
        let volumes = prepared.scenario.volumes.values().cloned().collect();
        let times = StateTimes { build: began.elapsed(), ..StateTimes::default() };
        Ok(Copying::Done(StateFiles { trees, volumes, times }))
    }

    fn blocks(
        &self,
        prepared: &PreparedScenario<'_>,
        volumes: &Volumes,
        volume: usize,
    ) -> Result<Vec<Vec<FileBlock>>> {
        let (tree, root) =
            (&volumes.clone().into_trees()[volume], &prepared.scenario.mount_points()[volume]);
        let files = tree.walk().map(|(path, inode)| {
            let mut numbers =
                Vec::from_iter(tree.sources(inode).flat_map(|it| blocks_of(&it.bytes)));
            numbers.dedup();
            let (path, home) = (format!("{root}/{path}"), BlockHome::File(inode));
            let block = |number| FileBlock {
                volume,
                path: path.clone(),
                offset: number * BLOCK_BYTES,
                home,
            };
            numbers.into_iter().map(block).collect()
        });
        Ok(files.collect())
    }

    fn blank(
        &self,
        _: &PreparedScenario<'_>,
        volumes: &mut Volumes,
        volume: usize,
        needed: &NeededFiles<'_>,
    ) -> Result<Vec<String>> {
        let Volumes::Trees(trees) = volumes else { unreachable!("they are posix volumes") };
        let tree = &mut trees[volume];
        let calls = needed.recording.events().filter_map(|(_, event)| event.as_call());
        let written = calls.filter(|call| call.volume == volume && call.action.changes_data());
        let mut kept: HashSet<Inode> = written.map(|call| call.inode).collect();
        let has_content =
            |inode| tree.sources(inode).next().is_some() || !tree.node(inode).extended.is_empty();
        let mut files: Vec<_> = tree.walk().filter(|&(_, inode)| has_content(inode)).collect();
        let is_needed = |(path, inode): &&(String, Inode)| {
            needed.compared.contains(&**path) || needed.reads.has_file(volume, *inode)
        };
        kept.extend(files.iter().filter(is_needed).map(|it| it.1));
        files.retain(|(_, inode)| !kept.contains(inode));
        for (path, inode) in &files {
            tree.blank(*inode);
            if !needed.compared.contains(&*format!("{path}/")) {
                tree.blank_extended(*inode);
            }
        }
        Ok(files.into_iter().map(|(path, _)| path).collect())
    }
}
