//! A finding that has been opened and checked.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use crashfarm_image::{Cache, Kernel, RootImage};

use super::manifest::{self, Manifest, Witness};
use super::source::Source;
use super::{SHARED, Shrinking, archive, check, guest, notes, shrink, sparse};
use crate::disk::{Entry, Recording, Store, image_file};
use crate::judge::History;
use crate::run::{Case, Rig};
use crate::scenario::{self, Size};
use crate::vm;

pub struct Stored {
    pub manifest: Manifest,
    /// As the user gave it.
    pub path: PathBuf,
    source: Source,
    recording: Arc<Recording>,
    history: Arc<History>,
}

impl Stored {
    /// Opens a folder or an export that unpacks to at most `limit`. The recording goes to unnamed
    /// files in `scratch`.
    pub fn open(path: &Path, limit: Size, scratch: &Path) -> Result<Stored> {
        let open = || -> Result<Stored> {
            let source = Source::open(path)?;
            let manifest = Manifest::read(&source)?;
            let bytes = manifest.parts().fold(0_u64, |sum, part| sum.saturating_add(part.bytes));
            ensure!(
                bytes <= limit.0,
                "it unpacks to {} MiB, and the limit is {limit}; raise --unpack-limit if you \
                 trust it",
                bytes.div_ceil(1 << 20)
            );
            scenario::amend(&manifest.scenario, &[])?;
            let history = manifest.recording.history.get_json(&source);
            let stored = Stored {
                history: Arc::new(history.context("reading its history")?),
                recording: Arc::new(read_recording(&manifest, &source, scratch)?),
                path: path.to_owned(),
                manifest,
                source,
            };
            for witness in std::iter::once(&stored.manifest.found).chain(&stored.manifest.shrunk) {
                check::case(&stored.case(witness), &witness.violation)?;
            }
            Ok(stored)
        };
        open().with_context(|| format!("cannot open the finding {}", path.display()))
    }

    pub fn case(&self, witness: &Witness) -> Case {
        Case {
            recording: self.recording.clone(),
            state: witness.state.clone(),
            history: self.history.clone(),
            phase: self.manifest.phase,
        }
    }

    /// Whether the kernel and the root came with it.
    pub fn has_guest(&self) -> bool {
        self.manifest.guest.all().all(|part| !matches!(self.source.part(part), Ok(None)))
    }

    /// The kernel and the root that the run used.
    pub fn guest(&self, cache: &Cache) -> Result<(Kernel, Vec<RootImage>)> {
        let path = self.path.display();
        ensure!(
            self.has_guest(),
            "the finding {path} lacks its kernel or its root image, so no guest can boot; \
             `explain` and `export` work without them"
        );
        guest::unpack(cache, &self.manifest.guest, &self.source)
            .with_context(|| format!("cannot open the finding {path}"))
    }

    pub fn is_export(&self) -> bool {
        self.source.dir().is_none()
    }

    /// Changes only what is in memory.
    pub fn shrink(&mut self, rig: &Rig<'_>, budget: Duration) -> Shrinking {
        shrink::shrink(rig, &self.case(&self.manifest.found), &mut self.manifest, budget)
    }

    /// Without a rig, from the recording alone.
    pub fn explain(&self, rig: Option<&Rig<'_>>) -> Result<String> {
        let explanation = notes::explanation(rig, &self.case(&self.manifest.found), &self.manifest);
        // What an interrupted guest could not tell must not replace a better explanation.
        ensure!(!vm::is_interrupted(), "interrupted");
        explanation
    }

    /// Keeps what has been learnt in the finding's folder. An export stays as it is.
    pub fn save(&self, shrinking: Option<&Shrinking>, explanation: &str) -> Result<()> {
        let Some(dir) = self.source.dir() else { return Ok(()) };
        shrinking.map(|shrinking| shrinking.save(&self.manifest, dir)).transpose()?;
        notes::write_close_up(dir, &self.case(self.manifest.witness()), &self.manifest)?;
        notes::write(dir, notes::EXPLANATION, explanation)
    }

    /// Packs it into a new file. Every part is checked first, so that damage is not passed on.
    pub fn export(&self, file: &Path, with_guest: bool) -> Result<()> {
        ensure!(fs::symlink_metadata(file).is_err(), "{} already exists", file.display());
        let mut members = Vec::new();
        for name in [manifest::FILE].into_iter().chain(notes::ALL) {
            members.extend(self.source.file(name)?.map(|content| (name.to_owned(), content)));
        }
        let mut parts: BTreeSet<_> = self.manifest.recording.all().collect();
        for part in self.manifest.guest.all().filter(|_| with_guest) {
            part.verify(&self.source)
                .with_context(|| format!("cannot open the finding {}", self.path.display()))?;
            parts.insert(part);
        }
        for part in parts {
            let content = self.source.part(part)?.context("a part has vanished")?;
            members.push((format!("{SHARED}/{}", part.file_name()), content));
        }
        archive::write(file, members)
    }

    /// Writes each crashed volume to `dir` as a sparse `NAME.img`. Replaces no file.
    pub fn export_raw(&self, witness: &Witness, dir: &Path) -> Result<Vec<PathBuf>> {
        let names = self.manifest.scenario.volumes.keys();
        let paths: Vec<PathBuf> = names.map(|name| dir.join(format!("{name}.img"))).collect();
        for path in &paths {
            ensure!(fs::symlink_metadata(path).is_err(), "{} already exists", path.display());
        }
        fs::create_dir_all(dir).with_context(|| format!("making {}", dir.display()))?;
        for (image, path) in witness.state.images(&self.recording)?.iter().zip(&paths) {
            let failed = || format!("writing {}", path.display());
            let file = File::create_new(path).with_context(failed)?;
            // Half an image would pass for a whole one.
            let saved = image_file::save(image, &file).inspect_err(|_| drop(fs::remove_file(path)));
            saved.with_context(failed)?;
        }
        Ok(paths)
    }
}

fn read_recording(manifest: &Manifest, source: &Source, scratch: &Path) -> Result<Recording> {
    let (parts, volumes) = (&manifest.recording, &manifest.scenario.volumes);
    let entries: Vec<Entry> = parts.timeline.get_json(source).context("reading its timeline")?;
    check::timeline(&entries, parts.payloads.bytes)?;
    let payloads = tempfile::tempfile_in(scratch)?;
    parts.payloads.get_into(source, &payloads).context("reading its writes")?;
    ensure!(parts.bases.len() == volumes.len(), "the number of its volumes is wrong");
    let bases = parts.bases.iter().zip(volumes).map(|(part, (name, volume))| {
        part.get(source, |stream| sparse::read(stream, volume.size.0, scratch))
            .with_context(|| format!("reading its volume {name}"))
    });
    let bases = bases.collect::<Result<_>>()?;
    let volumes: Vec<_> = volumes.values().cloned().collect();
    Recording::from_parts(&volumes, bases, &Store::from_file(payloads)?, entries)
}
