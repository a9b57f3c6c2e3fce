//! A finding that has been opened and checked.

use std::collections::BTreeSet;
use std::fs::{self};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use crashfarm_config::secrets;
use crashfarm_config::yaml::Size;
use crashfarm_core::{CrashCase, History, Logs, Recording, text};
use crashfarm_image::{Cache, RootForm, arch};
use crashfarm_scenario as scenario;

use super::format::{HistoryV1, Stored as _};
use super::guest::Unpacked;
use super::manifest::{FailingState, MANIFEST, Manifest};
use super::source::FindingSource;
use super::{SHARED, archive, check, guest, notes, recording};

const LOG_BYTES_MAX: u64 = 4 << 20;

pub struct StoredFinding {
    pub manifest: Manifest,
    /// The finding's path, as the user gave it.
    pub path: PathBuf,
    source: FindingSource,
    recording: Recording,
    history: Arc<History>,
}

impl StoredFinding {
    /// Opens a folder or an export that unpacks to at most `limit`. The recording goes to unnamed
    /// files in `scratch`.
    pub fn open(path: &Path, limit: Size, scratch: &Path) -> Result<StoredFinding> {
        let open = || -> Result<StoredFinding> {
            let source = FindingSource::open(path)?;
            let mut manifest = Manifest::read(&source)?;
            let bytes = manifest.parts().fold(0_u64, |sum, part| sum.saturating_add(part.bytes));
            ensure!(
                bytes <= limit.0,
                "it unpacks to {} MiB, and the limit is {limit}; raise --unpack-limit if you \
                 trust it",
                bytes.div_ceil(1 << 20)
            );
            scenario::check_stored(&manifest.scenario)?;
            manifest.scenario.admit_credentials();
            // Only a guest needs them, and `guest` says which are missing.
            manifest.scenario.secrets.iter().for_each(|name| drop(secrets::admit(name)));
            let history =
                manifest.recording.history.get_json(&source, scratch).map(HistoryV1::into_live);
            let history = Arc::new(history.context("reading its history")?);
            let recording = recording::read(&manifest, &source, scratch)?;
            recording::migrate_states(&mut manifest, &recording)?;
            let stored =
                StoredFinding { history, recording, path: path.to_owned(), manifest, source };
            for failing_state in
                std::iter::once(&stored.manifest.found).chain(&stored.manifest.shrunk)
            {
                check::case(&stored.case(failing_state), &failing_state.violation)?;
            }
            Ok(stored)
        };
        open().with_context(|| format!("cannot open the finding {}", path.display()))
    }

    pub fn case(&self, failing_state: &FailingState) -> CrashCase {
        CrashCase {
            recording: self.recording.clone(),
            state: failing_state.state.clone(),
            history: self.history.clone(),
            phase: self.manifest.phase,
            conditions: self.manifest.conditions,
            checks: self.manifest.checks,
            has_run_again: false,
            is_second_crash: self.manifest.is_second_crash,
        }
    }

    /// The line in which the target says what went wrong in the smallest failing state.
    pub fn target_error(&self) -> Option<String> {
        if self.manifest.error.is_some() {
            return self.manifest.error.clone();
        }
        let mut log = Vec::new();
        if let Ok(Some(file)) = self.source.file(notes::TARGET_LOG) {
            // No checksum covers the log, and a finding is whole without it.
            let _ = file.take(LOG_BYTES_MAX).read_to_end(&mut log);
        }
        let logs = Logs { target: text::decode(&log), ..Logs::default() };
        logs.error(&self.manifest.failing_state().violation)
    }

    /// Whether the kernel and the root came with it.
    pub fn has_guest(&self) -> bool {
        self.manifest
            .guest
            .all()
            .all(|part| !matches!(self.source.part(&part.file_name()), Ok(None)))
    }

    /// Unpacks the root that the run used, and its kernel if it had one.
    pub fn guest(&self, cache: &Cache, form: RootForm) -> Result<Unpacked> {
        let (path, made_on) = (self.path.display(), text::one_line(&self.manifest.architecture));
        ensure!(
            self.manifest.is_of_this_architecture(),
            "the finding {path} holds programs for {made_on}, and this host is {}; open it on \
             {made_on}, or run its scenario again here. `explain` and `export` work anywhere",
            arch::NAME
        );
        ensure!(
            self.has_guest(),
            "the finding {path} lacks its kernel or its root image, so no guest can boot; \
             `explain` and `export` work without them"
        );
        self.manifest.scenario.secrets.iter().try_for_each(|name| secrets::admit(name))?;
        guest::unpack(cache, &self.manifest.guest, &self.source, form)
            .with_context(|| format!("cannot open the finding {path}"))
    }

    /// One of the plain texts beside its manifest.
    pub fn note(&self, name: &str) -> Option<String> {
        std::io::read_to_string(self.source.file(name).ok()??).ok()
    }

    /// Returns its folder. An export has none, and is never changed.
    pub fn dir(&self) -> Option<&Path> {
        self.source.dir()
    }

    /// Packs it into a new file. Every part is checked first, so that damage is not passed on.
    /// With `private`, which is a scratch folder, its private files go in too.
    pub fn export(&self, file: &Path, with_guest: bool, private: Option<&Path>) -> Result<()> {
        ensure!(fs::symlink_metadata(file).is_err(), "{} already exists", file.display());
        let mut members = Vec::new();
        for name in [MANIFEST].into_iter().chain(notes::ALL) {
            members.extend(self.source.file(name)?.map(|content| (name.to_owned(), content)));
        }
        let mut parts: BTreeSet<_> = self.manifest.recording.all().collect();
        for part in self.manifest.guest.all().filter(|_| with_guest) {
            part.verify(&self.source)
                .with_context(|| format!("cannot open the finding {}", self.path.display()))?;
            parts.insert(part);
        }
        for part in parts {
            let content =
                self.source.part(&part.file_name())?.context("a part was removed meanwhile")?;
            members.push((format!("{SHARED}/{}", part.file_name()), content));
        }
        for (scratch, named) in private
            .iter()
            .flat_map(|it| self.manifest.guest.private.iter().map(move |file| (it, file)))
        {
            let missing = || {
                format!(
                    "the private file {} is missing or has changed",
                    text::one_line(&named.host_path)
                )
            };
            let bytes = named.fetch(&self.source, scratch)?.with_context(missing)?;
            let mut packed = tempfile::tempfile_in(scratch)?;
            zstd::stream::copy_encode(bytes, &mut packed, 0)?;
            let length = packed.stream_position()?;
            packed.rewind()?;
            members.push((format!("{SHARED}/{}", named.content.file_name()), packed.take(length)));
        }
        archive::write(file, members)
    }

    /// The host's paths of the private files that it only names.
    pub fn private_files(&self) -> Vec<&str> {
        self.manifest.guest.private.iter().map(|file| &*file.host_path).collect()
    }

    /// Writes each crashed volume to `dir`: a disk as a sparse `NAME.img`, and a posix volume as a
    /// `NAME.tar`. Replaces no file.
    pub fn export_raw(&self, failing_state: &FailingState, dir: &Path) -> Result<Vec<PathBuf>> {
        recording::export(
            &self.manifest.scenario,
            &self.recording.volumes_in(&failing_state.state)?,
            dir,
        )
    }
}
