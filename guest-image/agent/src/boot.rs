//! From an empty initramfs to a machine with its drivers, disks and network.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::io::Errno;
use rustix::mount::MountFlags;
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::network;

const DEVICE_WAIT: Duration = Duration::from_secs(60);
const OPEN_FILES_MAX: u64 = 65_536;

/// The kernel's name (`vda`) of each disk, by serial number.
pub type Disks = BTreeMap<String, String>;

pub fn bring_up() -> Result<Disks> {
    mount_new("devtmpfs", "/dev")?;
    mount_new("proc", "/proc")?;
    mount_new("sysfs", "/sys")?;
    mount_new("tmpfs", "/dev/shm")?;
    mount_new("devpts", "/dev/pts")?;
    symlink("/proc/self/fd", "/dev/fd")?;
    for (fd, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{fd}"), format!("/dev/{name}"))?;
    }
    let limit = Some(OPEN_FILES_MAX);
    setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit })?;
    rustix::system::sethostname(b"localhost")?;
    tune_paging();
    load_modules()?;
    network::bring_up().context("setting up the network")?;
    disks()
}

/// Mounts a filesystem that needs no device, making its mount point first.
pub fn mount_new(filesystem: &str, path: &str) -> Result<()> {
    fs::create_dir_all(path)?;
    rustix::mount::mount(filesystem, path, filesystem, MountFlags::empty(), None)
        .with_context(|| format!("mounting {filesystem} on {path}"))
}

/// Polls for a device that the kernel announces in its own time.
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> Result<T> {
    let started = Instant::now();
    while started.elapsed() < DEVICE_WAIT {
        if let Some(found) = look() {
            return Ok(found);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    bail!("{what} did not appear")
}

/// Under emulation a page fault, or a flush of the whole TLB, costs as much as mapping or
/// flushing very many pages. A kernel without these settings is only slower.
fn tune_paging() {
    if mount_new("debugfs", "/sys/kernel/debug").is_ok() {
        let _ = fs::write("/sys/kernel/debug/fault_around_bytes", "524288");
        let _ = fs::write("/sys/kernel/debug/x86/tlb_single_page_flush_ceiling", "600");
    }
}

fn load_modules() -> Result<()> {
    let Ok(entries) = fs::read_dir("/modules") else {
        return Ok(());
    };
    let mut modules: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    modules.sort();
    for module in modules {
        match rustix::system::finit_module(File::open(&module)?, c"", 0) {
            // A driver for a CPU feature that this machine lacks declines with NODEV.
            Ok(()) | Err(Errno::EXIST | Errno::NODEV) => {}
            Err(error) => bail!("loading {}: {error}", module.display()),
        }
    }
    Ok(())
}

pub fn disks() -> Result<Disks> {
    let mut disks = Disks::new();
    for entry in fs::read_dir("/sys/block")?.flatten() {
        if let Ok(serial) = fs::read_to_string(entry.path().join("serial")) {
            disks.insert(serial, entry.file_name().to_string_lossy().into_owned());
        }
    }
    Ok(disks)
}
