//! Keeping out of a finding the files of the user's folder that have no part in it.
//!
//! A volume with `copy_of` starts with every file of a folder. A finding keeps the bytes of those that
//! its recoveries read, or whose old content the judge compares. The others keep their names and
//! sizes, and hold zeroes.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use crashfarm_agent::protocol::FileLayout;
use crashfarm_core::posix::{CallRecording, Tree};
use crashfarm_core::{
    Extent, Finding, History, Image, Inode, Layer, Promise, Sectors, Volumes, text,
};

use super::prepared::PreparedScenario;
use crate::disk::ReadLog;
use crate::scenario::Scenario;
use crate::target::Access;

/// Returns the starting volumes and the history that a finding may store.
pub fn withhold_unread(
    prepared: &PreparedScenario<'_>,
    finding: &Finding,
) -> Result<(Volumes, Arc<History>)> {
    let (case, scenario) = (&finding.case, prepared.scenario);
    let (mut volumes, mut history) = (case.recording.volumes_at_start(), case.history.clone());
    if scenario.volumes.values().all(|it| it.copy_of.is_none()) {
        return Ok((volumes, history));
    }
    let (reads, compared) =
        (reads_of_recoveries(prepared, finding)?, compared_files(&case.history));
    let start = volumes.clone();
    let mut withheld = Vec::new();
    for (volume, _) in scenario.volumes.values().enumerate().filter(|(_, it)| it.copy_of.is_some())
    {
        withheld.extend(match (&mut volumes, case.recording.as_posix()) {
            (Volumes::Trees(trees), calls) => {
                let is_needed = |inode| reads.has_file(volume, inode);
                blank_in_tree(
                    &mut trees[volume],
                    volume,
                    calls.map(|it| &**it),
                    &compared,
                    is_needed,
                )
            }
            (Volumes::Disks(images), _) => {
                blank_on_disk(prepared, &start, (volume, &mut images[volume]), &compared, &reads)?
            }
        });
    }
    if history.file_rule.is_some() {
        crashfarm_core::withhold(Arc::make_mut(&mut history), &withheld);
    }
    Ok((volumes, history))
}

/// What the target reads in the finding's states, and at both ends of its recording.
fn reads_of_recoveries(prepared: &PreparedScenario<'_>, finding: &Finding) -> Result<Arc<ReadLog>> {
    let (case, reads) = (&finding.case, Arc::new(ReadLog::default()));
    if !prepared.scenario.target.runs_programs() {
        return Ok(reads);
    }
    // Under `durable`, crashfarm itself would read every file of a command.
    let is_command = prepared.scenario.workload.access() == Access::Files;
    let promise = if is_command { Promise::Prefix } else { prepared.scenario.promise };
    let scenario = Scenario { promise, ..prepared.scenario.clone() };
    let mut watching =
        PreparedScenario::new(prepared.engine, &scenario, prepared.root.clone(), &prepared.cancel);
    watching.reads = Some(reads.clone());
    let ends = [case.recording.first_cut(), case.recording.last_cut()]
        .map(|it| case.recording.keeping_all(it));
    let shrunk = finding.shrunk.iter().map(|(state, _)| state.clone());
    for state in ends.into_iter().chain([case.state.clone()]).chain(shrunk) {
        watching.check_on_own_volumes(&case.with_state(state))?;
    }
    Ok(reads)
}

/// The paths of a command's files whose old bytes the judge must tell from others.
fn compared_files(history: &History) -> BTreeSet<&str> {
    let replaced =
        history.ops.iter().flat_map(|op| &op.writes).filter(|(_, value)| value.is_some());
    let read = history.command.iter().flat_map(|it| it.first_reads.keys());
    replaced.map(|(path, _)| path).chain(read).map(String::as_str).collect()
}

/// Returns the paths of the files that it has blanked.
fn blank_in_tree(
    tree: &mut Tree,
    volume: usize,
    calls: Option<&CallRecording>,
    compared: &BTreeSet<&str>,
    is_read: impl Fn(Inode) -> bool,
) -> Vec<String> {
    let calls = calls.into_iter().flat_map(|it| it.calls()).map(|(_, call)| call);
    let written = calls.filter(|call| call.volume == volume && call.action.changes_data());
    let mut kept: HashSet<Inode> = written.map(|call| call.inode).collect();
    let mut files: Vec<_> =
        tree.walk().filter(|&(_, inode)| tree.sources(inode).next().is_some()).collect();
    kept.extend(
        files
            .iter()
            .filter(|(path, inode)| compared.contains(&**path) || is_read(*inode))
            .map(|it| it.1),
    );
    files.retain(|(_, inode)| !kept.contains(inode));
    files.iter().for_each(|&(_, inode)| tree.blank(inode));
    files.into_iter().map(|(path, _)| path).collect()
}

/// The same on a disk, whose files a guest finds in `start`.
fn blank_on_disk(
    prepared: &PreparedScenario<'_>,
    start: &Volumes,
    (volume, image): (usize, &mut Image),
    compared: &BTreeSet<&str>,
    reads: &ReadLog,
) -> Result<Vec<String>> {
    let mut files =
        prepared.with_session("finding the files", start, false, |it| it.layout(volume))?;
    let root = format!("{}/", prepared.scenario.mount_points()[volume]);
    files.iter_mut().for_each(|file| file.path = file.path.replacen(&root, "", 1));
    let is_needed = |file: &&FileLayout| {
        compared.contains(&*file.path)
            || file.extents.iter().any(|it| reads.has_disk_bytes(volume, &it.disk_bytes))
    };
    let kept: HashSet<u64> = files.iter().filter(is_needed).map(|file| file.inode).collect();
    files.retain(|file| {
        !kept.contains(&file.inode) && (!file.extents.is_empty() || !file.is_complete)
    });
    let mut layer = Layer::over(image.clone(), Arc::new(Vec::new()));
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
    *image = layer.into_image();
    Ok(files.into_iter().map(|file| file.path).collect())
}
