//! The flags that say how guests are run on this host.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, ValueEnum};
use crashfarm_image::{Cache, Kernel};

use super::status::Failure;
use crate::engine::{Engine, EngineOptions};
use crate::machine::MachineKind;
use crate::qemu::QemuBackend;

/// How guests are run on this host.
#[derive(Args)]
pub struct Host {
    /// Hardware or software virtualisation
    #[arg(long, value_enum, default_value_t = Accel::Auto)]
    pub accel: Accel,
    /// A vmlinuz, a kernel .deb or a folder of those, in place of the distribution's kernel
    #[arg(long, value_name = "FILE")]
    pub kernel: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Accel {
    Auto,
    Kvm,
    Tcg,
}

/// Returns the options for one worker, with the binary that is running.
pub fn default_options() -> anyhow::Result<EngineOptions> {
    std::env::current_exe().map(EngineOptions::new).context("finding the crashfarm binary")
}

impl Host {
    pub fn kernel(&self, cache: &Cache) -> Result<Kernel, Failure> {
        let failure = if self.kernel.is_some() { Failure::Usage } else { Failure::Harness };
        Kernel::find(cache, self.kernel.as_deref()).map_err(failure)
    }

    pub fn engine(
        &self,
        cache: Cache,
        kernel: Kernel,
        options: EngineOptions,
    ) -> anyhow::Result<Engine> {
        let accel = match self.accel {
            Accel::Auto => None,
            Accel::Kvm => Some(MachineKind::Kvm),
            Accel::Tcg => Some(MachineKind::Tcg),
        };
        let backend = QemuBackend::new(cache.clone(), kernel, options.binary.clone(), accel)?;
        Ok(Engine::new(backend, cache, options))
    }
}
