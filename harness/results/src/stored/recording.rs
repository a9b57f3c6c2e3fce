//! The recording of a finding and its volumes as files, for either crash model.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use crashfarm_config::atomic_file::make_private_folder;
use crashfarm_config::settings::Volume;
use crashfarm_core::posix::CallRecording;
use crashfarm_core::posix::RangeSet;
use crashfarm_core::posix::blocks_of;
use crashfarm_core::{Action, CrashState, Loss, Position, SyncScope};
use crashfarm_core::{CrashCase, DiskRecording, History, Payloads, Recording, Volumes};
use crashfarm_machine::disk::{PayloadFile, image_file, tree_file};
use crashfarm_scenario::Scenario;
use serde::Serializer;

use super::format::{HistoryV1, Stored as _, TimedEventV1};
use super::manifest::{Manifest, RecordingParts};
use super::part::Part;
use super::source::FindingSource;
use super::{check, sparse, tree_tar};

const COPY_BYTES: u64 = 1 << 20;

/// What a finding keeps of the start of its recording.
pub struct Contents {
    pub volumes: Volumes,
    pub history: Arc<History>,
}

pub fn put(case: &CrashCase, contents: Contents, shared: &Path) -> Result<RecordingParts> {
    let put_disk = |image| {
        let image = sparse::disguised(image, shared)?;
        Part::put(shared, |out| sparse::write(&image, out))
    };
    let bases: Result<_> = match contents.volumes {
        Volumes::Disks(images) => images.into_iter().map(put_disk).collect(),
        Volumes::Trees(trees) => trees
            .iter()
            .map(|it| Part::put_disguised(shared, |out| tree_file::write(it, out)))
            .collect(),
    };
    let events = || case.recording.entries().iter().map(TimedEventV1::of);
    let history = serde_json::to_vec(&HistoryV1::of(&contents.history))?;
    Ok(RecordingParts {
        history: Part::put_disguised(shared, |out| out.write_all(&history))?,
        timeline: Part::put_disguised(shared, |out| {
            let mut out = io::BufWriter::new(out);
            serde_json::Serializer::new(&mut out).collect_seq(events())?;
            out.flush()
        })?,
        payloads: put_payloads(&**case.recording.store(), shared)?,
        bases: bases?,
    })
}

fn put_payloads(store: &dyn Payloads, shared: &Path) -> Result<Part> {
    // The session that made the recording may still be appending.
    let length = store.byte_count();
    Part::put_disguised(shared, |out| {
        let mut buffer = vec![0; COPY_BYTES as usize];
        (0..length).step_by(buffer.len()).try_for_each(|offset| {
            let piece = &mut buffer[..COPY_BYTES.min(length - offset) as usize];
            store.read(offset, piece)?;
            out.write_all(piece)
        })
    })
}

pub fn read(manifest: &Manifest, source: &FindingSource, scratch: &Path) -> Result<Recording> {
    let (parts, volumes) = (&manifest.recording, &manifest.scenario.volumes);
    let entries: Vec<TimedEventV1> =
        parts.timeline.get_json(source, scratch).context("reading its timeline")?;
    let entries = entries.into_live();
    check::timeline(&entries, parts.payloads.bytes)?;
    let payloads = tempfile::tempfile_in(scratch)?;
    parts.payloads.get_into(source, &payloads).context("reading its writes")?;
    ensure!(parts.bases.len() == volumes.len(), "the number of its volumes is wrong");
    let payloads: Arc<dyn Payloads> = PayloadFile::from_file(payloads)?;
    let bases = parts.bases.iter().zip(volumes);
    let reading = |name: &str| format!("reading its volume {name}");
    if manifest.scenario.is_posix() {
        let trees = bases.map(|(part, (name, _))| {
            let file = tempfile::tempfile_in(scratch)?;
            part.get_into(source, &file)
                .and_then(|()| tree_file::open(file))
                .with_context(|| reading(name))
        });
        let rules = volumes.values().map(Volume::posix_rules).collect();
        return Ok(
            CallRecording::new(rules, trees.collect::<Result<_>>()?, payloads, entries)?.into()
        );
    }
    let images = bases.map(|(part, (name, volume))| {
        part.get(source, |stream| sparse::read(stream, volume.disk_bytes(), scratch))
            .with_context(|| reading(name))
    });
    let disks: Vec<_> = volumes.values().map(Volume::disk_model).collect();
    Ok(DiskRecording::from_parts(&disks, images.collect::<Result<_>>()?, &payloads, entries)?
        .into())
}

/// Gives the states of a finding whose losses name no sizes the files that they had. Writes then tore
/// at whole blocks, and a synced write saved the size that it had met.
pub fn migrate_states(manifest: &mut Manifest, recording: &Recording) -> Result<()> {
    let Some(calls) = recording.as_posix().filter(|_| !manifest.has_sizes) else { return Ok(()) };
    manifest.has_sizes = true;
    for state in manifest.shrunk.iter_mut().chain([&mut manifest.found]).map(|it| &mut it.state) {
        let (mut lost, at_risk) = (state.lost_calls().clone(), calls.at_risk(state.cut));
        for (at, loss) in &mut lost {
            ensure!(at_risk.contains(at), "it loses event {}, which was not at risk", at.0);
            if has_later_synced_write(calls, *at, state) {
                *loss = Loss::Part { bytes: loss.bytes(), size: Some(u64::MAX) };
            }
        }
        *state = calls.losing(state.cut, &lost).with_rot(state.rot.take());
    }
    Ok(())
}

/// Whether a sync of a range has touched this change of data, or a later write of its file.
fn has_later_synced_write(calls: &CallRecording, at: Position, state: &CrashState) -> bool {
    let mut later = calls.calls().filter(|(it, _)| (at..state.cut).contains(it)).peekable();
    let Some(&(_, lost)) = later.peek().filter(|(_, it)| it.action.changes_data()) else {
        return false;
    };
    let mut written = RangeSet::default();
    later.filter(|(_, it)| (it.volume, it.inode) == (lost.volume, lost.inode)).any(|(_, call)| {
        match &call.action {
            Action::Write { bytes, .. } => written.insert(blocks_of(bytes)),
            Action::Sync { scope: SyncScope::Bytes(bytes), .. } => {
                return written.touches(&blocks_of(bytes));
            }
            _ => {}
        }
        false
    })
}

/// Writes each volume to a new file in `dir`, and returns their paths.
pub fn export(scenario: &Scenario, volumes: &Volumes, dir: &Path) -> Result<Vec<PathBuf>> {
    let extension = if scenario.is_posix() { "tar" } else { "img" };
    let paths: Vec<PathBuf> =
        scenario.volumes.keys().map(|name| dir.join(format!("{name}.{extension}"))).collect();
    for path in &paths {
        ensure!(fs::symlink_metadata(path).is_err(), "{} already exists", path.display());
    }
    make_private_folder(dir)?;
    for (index, path) in paths.iter().enumerate() {
        let failed = || format!("writing {}", path.display());
        let file = File::options().write(true).create_new(true).mode(0o600).open(path);
        let file = file.with_context(failed)?;
        let saved = match volumes {
            Volumes::Disks(images) => image_file::save(&images[index], &file),
            Volumes::Trees(trees) => tree_tar::write(&trees[index], &file),
        };
        // Half a volume would pass for a whole one.
        saved.inspect_err(|_| drop(fs::remove_file(path))).with_context(failed)?;
    }
    Ok(paths)
}
