//! The flags that say which machines are used on this host, and how.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, ValueEnum};
use crashfarm_engine::{Engine, EngineOptions};
use crashfarm_image::{Cache, Kernel};
use crashfarm_machine::MachineKind;
use crashfarm_machine::qemu::QemuBackend;
use crashfarm_machine::sandbox::SandboxBackend;
use crashfarm_scenario::Scenario;

use super::status::Failure;

/// Where scenarios run on this host.
#[derive(Args, Clone)]
pub struct Host {
    /// Where the target runs; real filesystems are always recorded and mounted in a guest
    #[arg(long, value_enum, default_value_t = MachineChoice::Auto)]
    pub machine: MachineChoice,
    #[command(flatten)]
    pub guests: GuestHost,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum MachineChoice {
    /// In the sandbox where this host allows one and it is faster, and else in a guest
    Auto,
    /// In a guest, so that nothing of the target runs on the host
    Vm,
    /// In the sandbox as far as it can; a host that allows none is an error
    Sandbox,
}

/// How guests are run on this host.
#[derive(Args, Clone)]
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

pub fn jobs_or_cores(jobs: Option<NonZeroUsize>) -> usize {
    jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
}

impl Host {
    /// An engine for these scenarios. It looks for QEMU and a kernel only if one needs a guest.
    pub fn engine(
        &self,
        scenarios: &[Scenario],
        cache: Cache,
        mut options: EngineOptions,
    ) -> Result<Engine, Failure> {
        options.prefers_sandbox = self.machine == MachineChoice::Sandbox;
        let sandbox =
            self.sandbox(scenarios.iter().any(Scenario::is_posix), &cache, &mut options)?;
        let sandbox = match sandbox {
            Some(it) if scenarios.iter().all(Scenario::is_posix) => {
                return Ok(Engine::new(it, cache, options));
            }
            other => other,
        };
        if sandbox.is_some() && self.guests.kernel.is_some() && !options.prefers_sandbox {
            options.why_guest = Some("`--kernel` names the kernel to recover under".to_owned());
        }
        let kernel = self.guests.kernel(&cache)?;
        let engine = self.guests.engine(cache, kernel, options)?;
        Ok(sandbox.into_iter().fold(engine, Engine::with_posix_backend))
    }

    /// The sandbox, if the flags and the host allow one. If only the host does not, that is said where
    /// it `is_missed`.
    pub fn sandbox(
        &self,
        is_missed: bool,
        cache: &Cache,
        options: &mut EngineOptions,
    ) -> Result<Option<SandboxBackend>, Failure> {
        if self.machine == MachineChoice::Vm {
            return Ok(None);
        }
        let obstacle = match SandboxBackend::new(cache.clone(), options.binary.clone()) {
            Ok(sandbox) => return Ok(Some(sandbox)),
            Err(it) if self.machine == MachineChoice::Sandbox => {
                return Err(Failure::Harness(it.into()));
            }
            Err(obstacle) => obstacle,
        };
        if is_missed {
            eprintln!("note: using a guest, since {obstacle}");
        } else {
            options.why_guest = Some(obstacle.to_string());
        }
        Ok(None)
    }
}

impl GuestHost {
    pub fn kernel(&self, cache: &Cache) -> Result<Kernel, Failure> {
        // Fetching one takes a while, which is wasted where no guest can run.
        crashfarm_image::find_program(crashfarm_image::arch::QEMU)?;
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
