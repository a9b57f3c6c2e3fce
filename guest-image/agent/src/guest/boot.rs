//! From an empty initramfs to a machine with its drivers, disks and network.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount};

use crate::network;
use crate::protocol::{GUEST_ADDRESS, root_serial};
use crate::system::{self, mount_new};

const DEVICE_WAIT: Duration = Duration::from_secs(60);

/// The kernel's name (`vda`) of each disk, by serial number.
pub type Disks = BTreeMap<String, String>;

pub fn bring_up() -> Result<Disks> {
    mount_new("devtmpfs", "/dev")?;
    mount_new("proc", "/proc")?;
    mount_new("sysfs", "/sys")?;
    mount_new("tmpfs", "/dev/shm")?;
    mount_new("devpts", "/dev/pts")?;
    system::set_up()?;
    tune_paging();
    load_modules()?;
    network::bring_up_with_address("eth0", GUEST_ADDRESS).context("setting up the network")?;
    disks()
}

/// Opens a serial port, once QEMU has named it and connected its other end.
pub fn open_port(name: &str) -> Result<File> {
    let port = wait_for(&format!("the serial port {name}"), || {
        let is_it = |port: &fs::DirEntry| {
            fs::read_to_string(port.path().join("name")).is_ok_and(|own| own.trim_end() == name)
        };
        let port = fs::read_dir("/sys/class/virtio-ports").ok()?.flatten().find(is_it)?;
        let node = Path::new("/dev").join(port.file_name());
        File::options().read(true).write(true).open(node).ok()
    })?;
    wait_for(&format!("the other end of the serial port {name}"), || {
        let mut polled = [PollFd::new(&port, PollFlags::OUT)];
        poll(&mut polled, Some(&Timespec::default())).ok()?;
        (!polled[0].revents().contains(PollFlags::HUP)).then_some(())
    })?;
    Ok(port)
}

/// Mounts the disks that hold the root's layers. Returns where, the lowest first.
pub fn mount_layers(disks: &Disks) -> Result<Vec<String>> {
    let mut layers = Vec::new();
    while let Some(disk) = disks.get(&root_serial(layers.len())) {
        let path = format!("/layer{}", layers.len());
        fs::create_dir(&path)?;
        mount(format!("/dev/{disk}"), &path, "ext4", MountFlags::RDONLY, None)
            .context("mounting the root image")?;
        layers.push(path);
    }
    Ok(layers)
}

/// Polls for a device that the kernel announces in its own time.
fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> Result<T> {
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
