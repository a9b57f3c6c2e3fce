//! KVM or software emulation.

use std::fs::{self, File};
use std::time::Duration;

use anyhow::Result;
use crashfarm_image::{Cache, Key};

use super::{Guest, Machine, QEMU, is_interrupted};

/// KVM that works boots in well under a second.
const PROBE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accel {
    Kvm,
    Tcg,
}

impl std::fmt::Display for Accel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Accel::Kvm => "kvm",
            Accel::Tcg => "tcg",
        })
    }
}

/// KVM if it really boots this machine: /dev/kvm can open and still never run a guest. The
/// answer is remembered for this host, its kernel and its QEMU.
pub fn probe(cache: &Cache, machine: &Machine) -> Result<Accel> {
    if File::options().read(true).write(true).open("/dev/kvm").is_err() {
        return Ok(Accel::Tcg);
    }
    let host = rustix::system::uname();
    let key = Key::new().with(host.nodename().to_bytes()).with(host.release().to_bytes());
    let key = key.with_file(&crashfarm_image::find_program(QEMU)?)?;
    let entry = cache.entry("kvm", &key, |dir| {
        let booted =
            Guest::boot_within(&Machine { accel: Accel::Kvm, ..machine.clone() }, PROBE_PATIENCE);
        anyhow::ensure!(!is_interrupted(), "interrupted");
        Ok(fs::write(dir.join("answer"), if booted.is_ok() { "works" } else { "fails" })?)
    })?;
    Ok(if fs::read_to_string(entry.join("answer"))? == "works" { Accel::Kvm } else { Accel::Tcg })
}
