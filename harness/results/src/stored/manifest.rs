//! finding.json. Within a format, fields are only ever added, and each new one has a default.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use crashfarm_config::atomic_file::write_atomically;
use crashfarm_core::{Checks, Conditions, CrashState, Diagnosis, Phase, Shrinking, Violation};
use crashfarm_image::Cache;
use crashfarm_machine::MachineKind;
use crashfarm_scenario::Scenario;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::format::{ChecksV1, ConditionsV1, CrashStateV1, PhaseV1, Stored as _, ViolationV1};
use super::origin::{Origin, seal};
use super::part::Part;
use super::private::NamedFile;
use super::source::FindingSource;

pub const MANIFEST: &str = "finding.json";
const FORMAT: u64 = 1;
const FILE_BYTES_MAX: u64 = 256 << 20;

/// The description of a stored finding. It names the large parts by their hashes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub crashfarm_version: String,
    /// That of its programs and its kernel.
    #[serde(default = "first_architecture")]
    pub architecture: String,
    /// `None` for a finding from a sandbox.
    pub kernel_release: Option<String>,
    /// The kind of machine that checked its states. The first release did not record that.
    #[serde(default)]
    pub machine: Option<MachineKind>,
    /// The scenario, stored as a scenario file with every key written out.
    pub scenario: Scenario,
    pub seed: u64,
    pub signature: String,
    /// The number of the run's states that showed this signature.
    pub count: u64,
    #[serde(serialize_with = "PhaseV1::save", deserialize_with = "PhaseV1::load")]
    pub phase: Phase,
    #[serde(
        default,
        serialize_with = "ConditionsV1::save",
        deserialize_with = "ConditionsV1::load"
    )]
    pub conditions: Conditions,
    #[serde(default, serialize_with = "ChecksV1::save", deserialize_with = "ChecksV1::load")]
    pub checks: Checks,
    /// Whether its lost calls say which sizes they leave. Those of an earlier release are migrated.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_sizes: bool,
    /// The failing state as the run found it.
    pub found: FailingState,
    pub shrunk: Option<FailingState>,
    /// Whether shrinking has run to its end, with or without a gain.
    pub is_minimal: bool,
    /// `None` until its cause has been looked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diagnosis: Option<Diagnosis>,
    /// The line in which the target says what went wrong in the smallest failing state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_second_crash: bool,
    /// `None` for a check, and for a finding of an earlier release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) seal: Option<String>,
    pub(super) recording: RecordingParts,
    pub(super) guest: GuestParts,
}

/// A crash state, and the violation that it showed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FailingState {
    #[serde(serialize_with = "CrashStateV1::save", deserialize_with = "CrashStateV1::load")]
    pub state: CrashState,
    #[serde(serialize_with = "ViolationV1::save", deserialize_with = "ViolationV1::load")]
    pub violation: Violation,
}

/// The parts that are needed to build the disks and to judge them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RecordingParts {
    pub history: Part,
    pub timeline: Part,
    pub payloads: Part,
    /// One for each volume.
    pub bases: Vec<Part>,
}

/// The parts that only a guest needs. A finding opens without these.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct GuestParts {
    /// The kernel's files, by name. A finding from a sandbox has none.
    pub kernel: BTreeMap<String, Part>,
    /// The layers of the root that are tars, the lowest first. They lie below the others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub root_tars: Vec<Part>,
    /// The layers of the root that are ext4 images, the lowest first.
    pub root: Vec<Part>,
    /// The files that were read and that only their owner may read. Their parts are not stored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub private: Vec<NamedFile>,
}

/// The outer object of finding.json. It is the same in every format, so that any release can tell a
/// newer finding from a damaged one.
#[derive(Serialize, Deserialize)]
struct Envelope {
    format: u64,
    #[serde(default)]
    checksum: String,
    #[serde(default)]
    finding: Value,
}

/// The only one that the releases which did not record it ran on.
fn first_architecture() -> String {
    "x86-64".to_owned()
}

fn checksum(finding: &Value) -> String {
    blake3::hash(finding.to_string().as_bytes()).to_string()
}

impl RecordingParts {
    pub fn all(&self) -> impl Iterator<Item = &Part> {
        [&self.history, &self.timeline, &self.payloads].into_iter().chain(&self.bases)
    }
}

impl GuestParts {
    pub fn all(&self) -> impl Iterator<Item = &Part> {
        self.kernel.values().chain(&self.root_tars).chain(&self.root)
    }
}

impl Manifest {
    /// The smallest failing state that is known.
    pub fn failing_state(&self) -> &FailingState {
        self.shrunk.as_ref().unwrap_or(&self.found)
    }

    /// Takes in what shrinking has found.
    pub fn enter(&mut self, shrinking: &Shrinking) {
        self.is_minimal = shrinking.stop_reason.is_none();
        if let Some((state, violation, logs)) = shrinking.smaller.clone() {
            self.error = logs.error(&violation);
            self.shrunk = Some(FailingState { state, violation });
        }
    }

    /// The seal that this user gives, on this host, to all of it that can be run.
    pub(super) fn own_seal(&self, cache: &Cache) -> Result<String> {
        seal(cache, &(&self.scenario, &self.origin, &self.recording, &self.guest))
    }

    /// Whether this user has made it on this host.
    pub fn is_own(&self, cache: &Cache) -> bool {
        self.seal.is_some() && self.own_seal(cache).ok() == self.seal
    }

    pub fn is_of_this_architecture(&self) -> bool {
        self.architecture == crashfarm_image::arch::NAME
    }

    /// Whether it was made in a sandbox, and so has nothing that only a guest can use.
    pub fn fits_sandbox(&self) -> bool {
        self.scenario.is_posix() && self.guest.root.is_empty()
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &Part> {
        self.recording.all().chain(self.guest.all())
    }

    pub(super) fn read(source: &FindingSource) -> Result<Manifest> {
        let file = source.file(MANIFEST)?.with_context(|| format!("it has no {MANIFEST}"))?;
        ensure!(
            file.limit() <= FILE_BYTES_MAX,
            "{MANIFEST} is larger than any that crashfarm writes"
        );
        let mut bytes = Vec::new();
        { file }.read_to_end(&mut bytes)?;
        let envelope: Envelope = serde_json::from_slice(&bytes)
            .with_context(|| format!("{MANIFEST} is truncated or damaged"))?;
        ensure!(
            envelope.format <= FORMAT,
            "it is in format {}, and crashfarm {} reads up to format {FORMAT}; \
             install a newer crashfarm",
            envelope.format,
            env!("CARGO_PKG_VERSION")
        );
        ensure!(
            envelope.format > 0 && envelope.checksum == checksum(&envelope.finding),
            "{MANIFEST} has been altered: its checksum is wrong"
        );
        let mut manifest: Manifest = serde_json::from_value(envelope.finding).context(format!(
            "this crashfarm does not understand {MANIFEST}, which a newer one may have written"
        ))?;
        for failing in manifest.shrunk.iter_mut().chain([&mut manifest.found]) {
            failing.violation.needs_more_writes = manifest.checks.write_after;
        }
        Ok(manifest)
    }

    pub fn write(&self, dir: &Path) -> Result<()> {
        let finding = crashfarm_config::secrets::mask_json(serde_json::to_value(self)?);
        let envelope = Envelope { format: FORMAT, checksum: checksum(&finding), finding };
        write_atomically(&dir.join(MANIFEST), |out| {
            serde_json::to_writer_pretty(&mut *out, &envelope)?;
            Ok(writeln!(out)?)
        })
    }
}
