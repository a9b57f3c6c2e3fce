//! Findings in a results folder: adding, copying and sweeping.
//!
//! The manifest is written last, so a finding that has one is complete.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::manifest::{self, Manifest, RecordingParts, Witness};
use super::part::{self, Part};
use super::source::Source;
use super::{SHARED, guest, notes, shrink, sparse, write_atomically};
use crate::disk::Store;
use crate::run::{Case, Farm, Finding, Outcome, Rig};

pub const FINDINGS: &str = "findings";
const COPY_BYTES: u64 = 1 << 20;

/// Stores a finding at `relative_path`, which is `findings/NAME`, and then shrinks it for about
/// as long as `shrink` says. Trouble in shrinking leaves it as it was found.
pub fn store(
    farm: &Farm,
    outcome: &Outcome,
    finding: &Finding,
    results: &Path,
    relative_path: &str,
    shrink: Option<Duration>,
) -> Result<()> {
    let (dir, shared) = make_folders(results, relative_path)?;
    let Finding { case, violation, .. } = finding;
    let mut manifest = Manifest {
        crashfarm_version: env!("CARGO_PKG_VERSION").to_owned(),
        kernel_release: farm.kernel().release.clone(),
        machine: outcome.machine,
        scenario: outcome.scenario.clone(),
        seed: outcome.seed.0,
        signature: finding.signature.clone(),
        count: finding.count,
        phase: case.phase,
        found: Witness { state: case.state.clone(), violation: violation.clone() },
        shrunk: None,
        is_minimal: false,
        recording: put_recording(case, &shared)?,
        guest: guest::pack(farm.cache(), farm.kernel(), &outcome.root, &shared)?,
    };
    notes::write_scenario(&dir, &outcome.scenario)?;
    notes::write_evidence(&dir, violation, &finding.target_log, &finding.kernel_log)?;
    manifest.write(&dir)?;

    let rig = Rig::with_root(farm, &outcome.scenario, outcome.root.clone())?;
    if let Some(budget) = shrink {
        shrink::shrink(&rig, case, &mut manifest, budget).save(&manifest, &dir)?;
    }
    notes::write_close_up(&dir, case, &manifest)?;
    let explanation = notes::explanation(shrink.map(|_| &rig), case, &manifest);
    let explanation = explanation.unwrap_or_else(|error| format!("No explanation: {error:#}\n"));
    notes::write(&dir, notes::EXPLANATION, &explanation)
}

fn put_recording(case: &Case, shared: &Path) -> Result<RecordingParts> {
    let bases = case.recording.bases();
    let bases = bases.iter().map(|base| Part::put(shared, |out| sparse::write(base, out)));
    Ok(RecordingParts {
        history: Part::put_json(shared, &*case.history)?,
        timeline: Part::put_json(shared, case.recording.entries())?,
        payloads: put_payloads(case.recording.store(), shared)?,
        bases: bases.collect::<Result<_>>()?,
    })
}

fn put_payloads(store: &Store, shared: &Path) -> Result<Part> {
    // The session that made the recording may still be appending.
    let length = store.byte_count();
    Part::put(shared, |out| {
        let mut buffer = vec![0; COPY_BYTES as usize];
        (0..length).step_by(buffer.len()).try_for_each(|offset| {
            let piece = &mut buffer[..COPY_BYTES.min(length - offset) as usize];
            store.read(offset, piece)?;
            out.write_all(piece)
        })
    })
}

/// The finding's own folder, and that of the parts.
fn make_folders(results: &Path, relative_path: &str) -> Result<(PathBuf, PathBuf)> {
    let name = Path::new(relative_path).file_name().unwrap_or_default();
    ensure!(
        Path::new(relative_path).parent() == Some(Path::new(FINDINGS))
            && !name.is_empty()
            && name != SHARED,
        "{relative_path:?} is not a place for a finding"
    );
    let (dir, shared) = (results.join(relative_path), results.join(FINDINGS).join(SHARED));
    for folder in [&dir, &shared] {
        fs::create_dir_all(folder).with_context(|| format!("making {}", folder.display()))?;
    }
    Ok((dir, shared))
}

/// Copies a finding, with the parts that it uses, to `findings/NAME` of other results.
pub fn copy(from_finding: &Path, to_results: &Path, relative_path: &str) -> Result<()> {
    let copy = || -> Result<()> {
        let source = Source::open(from_finding)?;
        let manifest = Manifest::read(&source)?;
        let (dir, shared) = make_folders(to_results, relative_path)?;
        let save = |mut content: io::Take<fs::File>, path: PathBuf| {
            write_atomically(&path, |out| Ok(io::copy(&mut content, out).map(drop)?))
        };
        for part in manifest.parts().filter(|part| !shared.join(part.file_name()).exists()) {
            // A damaged part would be shared with every sound finding that comes after it.
            part.verify(&source)?;
            match &source {
                Source::Folder { shared: theirs, .. } => part.share(theirs, &shared)?,
                Source::Archive(_) => save(
                    source.part(part)?.context("a part has vanished")?,
                    shared.join(part.file_name()),
                )?,
            }
        }
        for name in notes::ALL.into_iter().chain([manifest::FILE]) {
            source.file(name)?.map(|content| save(content, dir.join(name))).transpose()?;
        }
        Ok(())
    };
    copy().with_context(|| format!("copying the finding {}", from_finding.display()))
}

/// Whether a finding's folder still has its manifest and every part.
pub fn is_complete(dir: &Path) -> bool {
    let look = || -> Result<bool> {
        let source = Source::open(dir)?;
        Ok(Manifest::read(&source)?.parts().all(|part| matches!(source.part(part), Ok(Some(_)))))
    };
    look().unwrap_or(false)
}

/// Removes the parts that no finding in `results` uses, and returns the bytes freed. Nothing else
/// may be storing there meanwhile. If a manifest cannot be read, nothing is removed.
pub fn remove_unused_shared(results: &Path) -> Result<u64> {
    let findings = results.join(FINDINGS);
    let shared = findings.join(SHARED);
    if !shared.is_dir() || shared.is_symlink() {
        return Ok(0);
    }
    let mut used = BTreeSet::new();
    for entry in fs::read_dir(&findings)? {
        let dir = entry?.path();
        if dir.join(manifest::FILE).exists() {
            let manifest = Source::open(&dir).and_then(|source| Manifest::read(&source));
            let manifest = manifest.with_context(|| format!("reading {}", dir.display()))?;
            used.extend(manifest.parts().map(Part::file_name));
        }
    }
    let mut freed_bytes = 0;
    for entry in fs::read_dir(&shared)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_half_written = name.starts_with(".tmp");
        if is_half_written || part::is_file_name(&name) && !used.contains(&name) {
            freed_bytes += entry.metadata()?.len();
            fs::remove_file(entry.path())?;
        }
    }
    Ok(freed_bytes)
}
