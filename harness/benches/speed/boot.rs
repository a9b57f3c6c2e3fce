//! A boot to a ready agent, against the same kernel with no devices and an init that only reboots.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use crashfarm::cancel::Cancel;
use crashfarm::engine::Engine;
use crashfarm::machine::Backend as _;
use crashfarm::qemu::{BootSpec, QEMU, bare_arguments};
use tempfile::TempDir;

use crate::native::must_run;
use crate::subject;
use crate::tables::{Goal, Tables};

const BOOTS: usize = 11;

/// `reboot(2)`, which ends QEMU.
const EMPTY_INIT: &str = ".globl _start
_start: mov $169, %eax; mov $0xfee1dead, %edi; mov $0x28121969, %esi; mov $0x01234567, %edx; syscall
";

pub fn measure(engine: &Engine, tables: &mut Tables) -> Result<()> {
    let scenario = subject::load("minidb-safe", &[])?;
    let (backend, machine) = (subject::backend()?, subject::prepare(engine, &scenario)?.spec);
    let folder = TempDir::new()?;
    let empty =
        BootSpec { initramfs: empty_initramfs(folder.path())?, ..backend.boot_spec(&machine)? };
    let (mut ours, mut bare) = (Duration::MAX, Duration::MAX);
    for _ in 0..BOOTS {
        let began = Instant::now();
        let guest = backend.start(&machine, &Cancel::default())?;
        ours = ours.min(began.elapsed());
        drop(guest);

        let began = Instant::now();
        let mut qemu = Command::new(QEMU);
        let ended = qemu.args(bare_arguments(&empty)).args(["-serial", "stdio"]).output()?;
        bare = bare.min(began.elapsed());
        let console = String::from_utf8_lossy(&ended.stdout);
        ensure!(console.contains("Restarting system"), "the empty init did not run:\n{console}");
    }
    let name = "a boot to a ready agent, against an empty init";
    tables.ratio(name, ours, bare, Goal::AtMost(1.25));
    Ok(())
}

fn empty_initramfs(folder: &Path) -> Result<PathBuf> {
    fs::write(folder.join("init.s"), EMPTY_INIT)?;
    let build = "gcc -static -nostdlib -o init init.s; echo init | busybox cpio -o -H newc > cpio";
    must_run(Command::new("sh").args(["-ec", build]).current_dir(folder))?;
    Ok(folder.join("cpio"))
}
