//! `crashfarm doctor`: what this machine has, tried rather than assumed.

use std::time::Instant;

use anyhow::{Result, anyhow};
use crashfarm_image::{RootSpec, find_program};

use super::{Failure, Host, Status};
use crate::report::terminal::say;
use crate::run::{Farm, Options};
use crate::scenario;
use crate::vm::{self, Accel, Guest, Machine};

const PROBE_MEMORY_BYTES: u64 = 256 << 20;

/// Programs that only some scenarios need.
const OPTIONAL: [&str; 5] = ["mkfs.xfs", "mkfs.btrfs", "sqlite3", "redis-server", "git"];

pub fn doctor(host: &Host) -> Status {
    let path_of = |program: &str| find_program(program).map(|path| path.display().to_string());
    let needed = [
        ("qemu", vm::installation::check()),
        ("mke2fs", path_of("mke2fs")),
        ("busybox", path_of("busybox")),
    ];
    let mut is_fit = needed
        .into_iter()
        .fold(true, |is_fit, (name, found)| line(name, "MISSING", found) && is_fit);
    is_fit = is_fit && line("guest", "FAILED", boot(host));

    let bindir = scenario::postgres_bindir(&scenario::Postgres::default());
    line(
        "postgres",
        "absent",
        bindir.map(|path| path.display().to_string()).map_err(|error| anyhow!("{error}")),
    );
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

/// Prints the line about KVM.
fn has_kvm(farm: &Farm, machine: &Machine) -> Result<bool> {
    let answer = match vm::why_not_kvm(farm.cache(), machine, true)? {
        None => Ok("a trial boot works".to_owned()),
        Some(reason) => Err(anyhow!("guests are emulated, which is slower: {reason}")),
    };
    Ok(line("kvm", "unused", answer))
}

fn boot(host: &Host) -> Result<String> {
    // KVM is probed below, afresh and in the open.
    let options = host.options()?;
    let forced = options.accel;
    let farm = host
        .farm(Options { accel: forced.or(Some(Accel::Tcg)), ..options })
        .map_err(|(Failure::Usage(error) | Failure::Trouble(error))| error)?;
    let root = crashfarm_image::root_image(farm.cache(), &RootSpec::default())?;
    let mut machine = farm.machine(vec![root.path], &[], PROBE_MEMORY_BYTES)?;
    if forced != Some(Accel::Tcg) && has_kvm(&farm, &machine)? {
        machine.accel = Accel::Kvm;
    }
    let began = Instant::now();
    Guest::boot(&machine)?;
    let (release, cache) = (&farm.kernel().release, farm.cache().dir().display());
    Ok(format!(
        "Linux {release} booted by {} in {:.1} s; images are in {cache}",
        machine.accel,
        began.elapsed().as_secs_f64()
    ))
}
