//! Findings in a results folder: adding, copying and sweeping.
//!
//! The manifest is written last, so a finding that has one is complete.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use crashfarm_config::atomic_file::{make_private_folder, write_atomically};
use crashfarm_core::Finding;
use crashfarm_image::{Cache, Kernel};
use crashfarm_scenario::RunOutcome;

use super::manifest::{FailingState, MANIFEST, Manifest};
use super::origin::Origin;
use super::part::Part;
use super::recording::{self, Contents};
use super::source::FindingSource;
use super::{SHARED, guest, notes, part};

pub const FINDINGS: &str = "findings";

/// Stores a finding of a run at `relative_path` in the results, which is `findings/NAME`.
pub fn create(
    (cache, kernel): (&Cache, Option<&Kernel>),
    (outcome, origin): (&RunOutcome, Option<&Origin>),
    (finding, contents): (&Finding, Contents),
    results: &Path,
    relative_path: &str,
) -> Result<Manifest> {
    let (dir, shared) = make_folders(results, relative_path)?;
    let Finding { case, violation, .. } = finding;
    let mut manifest = Manifest {
        error: finding.error(),
        is_second_crash: case.is_second_crash,
        origin: origin.cloned(),
        seal: None,
        has_sizes: case.recording.as_posix().is_some(),
        crashfarm_version: env!("CARGO_PKG_VERSION").to_owned(),
        architecture: crashfarm_image::arch::NAME.to_owned(),
        kernel_release: kernel.map(|kernel| kernel.release.clone()),
        machine: outcome.machine,
        scenario: outcome.scenario.clone(),
        seed: outcome.seed.0,
        signature: finding.signature.clone(),
        count: finding.count(),
        phase: case.phase,
        conditions: case.conditions,
        checks: case.checks,
        found: FailingState { state: case.state.clone(), violation: violation.clone() },
        shrunk: finding.shrunk.clone().map(|(state, violation)| FailingState { state, violation }),
        is_minimal: finding.is_minimal,
        diagnosis: finding.diagnosis.clone(),
        recording: recording::put(case, contents, &shared)?,
        guest: guest::pack(cache, kernel, &outcome.root, &shared)?,
    };
    manifest.seal = Some(manifest.own_seal(cache)?);
    notes::write_scenario(&dir, &outcome.scenario)?;
    notes::write_evidence(&dir, finding.least_violation(), &finding.logs)?;
    manifest.write(&dir).map(|()| manifest)
}

/// Makes and returns the finding's own folder, and that of the shared parts.
fn make_folders(results: &Path, relative_path: &str) -> Result<(PathBuf, PathBuf)> {
    let name = Path::new(relative_path).file_name().unwrap_or_default();
    ensure!(
        Path::new(relative_path).parent() == Some(Path::new(FINDINGS))
            && !name.is_empty()
            && name != SHARED,
        "{relative_path:?} is not a place for a finding"
    );
    let (dir, shared) = (results.join(relative_path), results.join(FINDINGS).join(SHARED));
    fs::create_dir_all(results).with_context(|| format!("making {}", results.display()))?;
    make_private_folder(&dir).and_then(|()| make_private_folder(&shared))?;
    Ok((dir, shared))
}

/// Copies a finding, with the parts that it uses, to `findings/NAME` of other results.
pub fn copy(from_finding: &Path, to_results: &Path, relative_path: &str) -> Result<()> {
    let copy = || -> Result<()> {
        let source = FindingSource::open(from_finding)?;
        let manifest = Manifest::read(&source)?;
        let (dir, shared) = make_folders(to_results, relative_path)?;
        let save = |mut content: io::Take<fs::File>, path: PathBuf| {
            write_atomically(&path, |out| Ok(io::copy(&mut content, out).map(drop)?))
        };
        for part in manifest.parts().filter(|part| !shared.join(part.file_name()).exists()) {
            // A damaged part would be shared with every intact finding that comes after it.
            part.verify(&source)?;
            match &source {
                FindingSource::Folder { shared: theirs, .. } => part.share(theirs, &shared)?,
                FindingSource::Archive(_) => save(
                    source.part(&part.file_name())?.context("a part was removed meanwhile")?,
                    shared.join(part.file_name()),
                )?,
            }
        }
        for name in notes::ALL.into_iter().chain([MANIFEST]) {
            source.file(name)?.map(|content| save(content, dir.join(name))).transpose()?;
        }
        Ok(())
    };
    copy().with_context(|| format!("copying the finding {}", from_finding.display()))
}

/// Whether a finding's folder still has its manifest and every part.
pub fn is_complete(dir: &Path) -> bool {
    let look = || -> Result<bool> {
        let source = FindingSource::open(dir)?;
        Ok(Manifest::read(&source)?
            .parts()
            .all(|part| matches!(source.part(&part.file_name()), Ok(Some(_)))))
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
        if dir.join(MANIFEST).exists() {
            let manifest = FindingSource::open(&dir).and_then(|source| Manifest::read(&source));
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
