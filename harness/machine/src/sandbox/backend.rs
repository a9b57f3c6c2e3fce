//! The backend that runs programs in sandboxes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use crashfarm_config::cancel::Cancel;
use crashfarm_config::settings::Volume;
use crashfarm_image::{Cache, Key, RootForm, RootImage, RootSpec};

use super::machine::Sandbox;
use super::obstacle;
use super::obstacle::Obstacle;
use crate::machine::{Backend, Machine, MachineKind, MachineSpec};

/// A process may hold this many times a guest's memory. Some, such as Java, size themselves by the
/// host's memory, and the limit is only there to stop one that runs away.
const MEMORY_FACTOR: u64 = 8;

pub struct SandboxBackend {
    cache: Cache,
    /// The crashfarm binary, which is also the sandbox's agent.
    binary: PathBuf,
}

impl SandboxBackend {
    /// Checks that this host allows a sandbox, by starting one.
    pub fn new(cache: Cache, binary: PathBuf) -> Result<Self, Obstacle> {
        obstacle::check(&binary).map(|()| Self { cache, binary })
    }
}

impl Backend for SandboxBackend {
    fn kind(&self) -> Option<MachineKind> {
        Some(MachineKind::Sandbox)
    }

    fn build_root(&self, spec: &RootSpec) -> Result<RootImage> {
        crashfarm_image::build_root(&self.cache, spec, RootForm::Folder)
    }

    fn format(&self, volume: &Volume, _: &Path) -> Result<()> {
        bail!("a sandbox has no disk for {}", volume.fs)
    }

    fn add_to_key(&self, key: Key, _: &Volume) -> Result<Key> {
        Ok(key)
    }

    fn start(&self, spec: &MachineSpec, cancel: &Cancel) -> Result<Arc<dyn Machine>> {
        cancel.check()?;
        let folders = spec.root.iter().map(|layer| layer.path.clone().into()).collect();
        let process_bytes_max = Some(spec.memory_bytes.saturating_mul(MEMORY_FACTOR));
        let setup = crashfarm_agent::protocol::Setup { folders, process_bytes_max, ..spec.setup() };
        Ok(Arc::new(Sandbox::start(&self.binary, &setup, spec.host_view())?))
    }
}
