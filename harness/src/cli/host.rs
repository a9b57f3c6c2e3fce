//! The flags that say which machines are used on this host, and how.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, ValueEnum};
use crashfarm_image::{Cache, Kernel};

use super::status::Failure;
use crate::engine::{Engine, EngineOptions};
use crate::machine::MachineKind;
use crate::qemu::QemuBackend;
use crate::sandbox::SandboxBackend;
use crate::scenario::Scenario;

/// Where scenarios run on this host.
#[derive(Args)]
pub struct Host {
    /// Where scenarios with posix volumes run; the others always get a guest
    #[arg(long, value_enum, default_value_t = MachineChoice::Auto)]
    pub machine: MachineChoice,
    #[command(flatten)]
    pub guests: GuestHost,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum MachineChoice {
    /// In the sandbox if this host allows one, and else in a guest
    Auto,
    /// In a guest, so that nothing of the target runs on the host
    Vm,
    /// In the sandbox, or not at all
    Sandbox,
}

/// How guests are run on this host.
#[derive(Args)]
pub struct GuestHost {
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
    /// An engine for these scenarios. It looks for QEMU and a kernel only if one needs a guest.
    pub fn engine(
        &self,
        scenarios: &[Scenario],
        cache: Cache,
        options: EngineOptions,
    ) -> Result<Engine, Failure> {
        let sandbox = match scenarios.iter().any(Scenario::is_posix) {
            true => self.sandbox(&cache, &options)?,
            false if self.machine == MachineChoice::Vm => None,
            // The causes of findings are looked for on posix volumes.
            false => SandboxBackend::new(cache.clone(), options.binary.clone()).ok(),
        };
        match sandbox {
            Some(sandbox) if scenarios.iter().all(Scenario::is_posix) => {
                Ok(Engine::new(sandbox, cache, options))
            }
            sandbox => {
                let kernel = self.guests.kernel(&cache)?;
                let engine = self.guests.engine(cache, kernel, options)?;
                Ok(sandbox.into_iter().fold(engine, Engine::with_posix_backend))
            }
        }
    }

    /// `None` if a guest is to do the sandbox's work.
    fn sandbox(
        &self,
        cache: &Cache,
        options: &EngineOptions,
    ) -> Result<Option<SandboxBackend>, Failure> {
        if self.machine == MachineChoice::Vm {
            return Ok(None);
        }
        match SandboxBackend::new(cache.clone(), options.binary.clone()) {
            Ok(sandbox) => Ok(Some(sandbox)),
            Err(obstacle) if self.machine == MachineChoice::Sandbox => {
                Err(Failure::Harness(obstacle.into()))
            }
            Err(obstacle) => {
                eprintln!("note: using a guest, since {obstacle}");
                Ok(None)
            }
        }
    }
}

impl GuestHost {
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
