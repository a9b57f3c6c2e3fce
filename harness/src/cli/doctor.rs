//! `crashfarm doctor`: checks what this host has, by trying it.

use std::time::Instant;

use anyhow::{Result, anyhow};
use crashfarm_config::cancel::Cancel;
use crashfarm_config::settings::Cpu;
use crashfarm_image::{Cache, Kernel, RootSpec, find_program};
use crashfarm_machine::qemu::{QemuBackend, installation};
use crashfarm_machine::sandbox::SandboxBackend;
use crashfarm_machine::{Backend as _, MachineKind, MachineSpec};
use crashfarm_scenario::target::postgres::host::find_bindir;

use super::host::{Accel, GuestHost, default_options};
use super::status::Status;
use crate::console::say;

const TRIAL_MEMORY_BYTES: u64 = 256 << 20;

/// Programs that only some scenarios need.
const OPTIONAL: [&str; 5] = ["mkfs.xfs", "mkfs.btrfs", "sqlite3", "redis-server", "git"];

pub fn doctor(host: &GuestHost, cancel: &Cancel) -> Status {
    let path_of = |program: &str| find_program(program).map(|path| path.display().to_string());
    let needed = [
        ("qemu", installation::check()),
        ("mke2fs", path_of("mke2fs")),
        ("busybox", path_of("busybox")),
    ];
    let are_found = needed.map(|(name, found)| line(name, "MISSING", found));
    let is_fit = !are_found.contains(&false) && line("guest", "FAILED", boot(host, cancel));
    line("sandbox", "unused", start_sandbox());

    let bindir = find_bindir(None).map_err(|error| anyhow!("{error}"));
    line("postgres", "absent", bindir.map(|path| path.display().to_string()));
    for program in OPTIONAL {
        line(program, "absent", path_of(program));
    }
    if is_fit { Status::AsExpected } else { Status::Inconclusive }
}

fn line(name: &str, otherwise: &str, found: Result<String>) -> bool {
    match &found {
        Ok(text) => say(&format!("{:8}{name:14}{text}", "ok")),
        Err(error) => say(&format!("{otherwise:8}{name:14}{error:#}")),
    }
    found.is_ok()
}

fn start_sandbox() -> Result<String> {
    let (cache, binary, began) = (Cache::open()?, default_options()?.binary, Instant::now());
    SandboxBackend::new(cache, binary)?;
    Ok(format!("started in {} ms; posix scenarios need no guest", began.elapsed().as_millis()))
}

/// Prints a line about KVM, and then boots a guest as a run would.
fn boot(host: &GuestHost, cancel: &Cancel) -> Result<String> {
    let (cache, init) = (Cache::open()?, default_options()?.binary);
    let kernel = Kernel::find(&cache, host.kernel.as_deref())?;
    let backend =
        |accel| QemuBackend::new(cache.clone(), kernel.clone(), init.clone(), Some(accel));
    let emulator = backend(MachineKind::Tcg)?;
    let root = vec![emulator.build_root(&RootSpec::default())?];
    let spec = MachineSpec {
        root,
        volumes: Vec::new(),
        memory_bytes: TRIAL_MEMORY_BYTES,
        cpu: Cpu::Basic,
        port: None,
        user: None,
        shortcuts: Default::default(),
        core: None,
    };
    let has_kvm = host.accel != Accel::Tcg && {
        let obstacle = emulator.why_not_kvm(&spec, cancel)?;
        let why = obstacle.map(|reason| anyhow!("guests are emulated, which is slower: {reason}"));
        line("kvm", "unused", why.map_or(Ok("a trial boot works".to_owned()), Err))
    };
    let accel =
        if has_kvm || host.accel == Accel::Kvm { MachineKind::Kvm } else { MachineKind::Tcg };
    let (backend, began) = (backend(accel)?, Instant::now());
    backend.start(&spec, cancel)?;
    let (release, seconds, images) =
        (&kernel.release, began.elapsed().as_secs_f64(), cache.dir().display());
    Ok(format!("Linux {release} booted by {accel} in {seconds:.1} s; images are in {images}"))
}
