//! Mounting and unmounting the disks under test.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};
use rustix::mount::{MountFlags, UnmountFlags};

use crate::protocol::Mount;

const BLKFLSBUF: libc::c_ulong = 0x1261;

/// Readies a disk whose bytes the controller has just swapped.
pub fn prepare(disk: &str, flushes: bool) -> Result<()> {
    let device = File::open(format!("/dev/{disk}"))?;
    // SAFETY: this ioctl takes no argument.
    let dropped = unsafe { libc::ioctl(device.as_raw_fd(), BLKFLSBUF, 0) };
    ensure!(dropped == 0, "dropping the cache of {disk}: {}", std::io::Error::last_os_error());

    // A recording without flushes would make every correct program look broken: read it back.
    let setting = format!("/sys/block/{disk}/queue/write_cache");
    let wanted = if flushes { "write back\n" } else { "write through\n" };
    if fs::read_to_string(&setting)? != wanted {
        fs::write(&setting, wanted).with_context(|| format!("writing {setting}"))?;
        ensure!(fs::read_to_string(&setting)? == wanted, "{setting} did not change");
    }
    Ok(())
}

pub fn mount(disk: &str, volume: &Mount) -> Result<()> {
    let (flags, options) = split_options(&volume.options);
    let options = CString::new(options)?;
    let device = format!("/dev/{disk}");
    Ok(rustix::mount::mount(device, &volume.path, &volume.filesystem, flags, options.as_c_str())?)
}

pub fn unmount(disk: &str, volume: &Mount) -> Result<()> {
    rustix::mount::unmount(&volume.path, UnmountFlags::empty())
        .with_context(|| format!("unmounting {}", volume.path))?;
    // A second mount made by the target would keep the filesystem, and its cache, alive.
    let exclusive = rustix::fs::OFlags::EXCL | rustix::fs::OFlags::CLOEXEC;
    rustix::fs::open(format!("/dev/{disk}"), exclusive, rustix::fs::Mode::empty())
        .with_context(|| format!("{} is still in use", volume.path))?;
    Ok(())
}

/// Separates the options that `mount(2)` takes as flags from those for the filesystem.
fn split_options(options: &str) -> (MountFlags, String) {
    let mut flags = MountFlags::empty();
    let mut rest = Vec::new();
    for option in options.split(',').map(str::trim) {
        flags |= match option {
            "" | "defaults" => continue,
            "noatime" => MountFlags::NOATIME,
            "nodiratime" => MountFlags::NODIRATIME,
            "relatime" => MountFlags::RELATIME,
            "strictatime" => MountFlags::STRICTATIME,
            "nodev" => MountFlags::NODEV,
            "noexec" => MountFlags::NOEXEC,
            "nosuid" => MountFlags::NOSUID,
            _ => {
                rest.push(option);
                continue;
            }
        };
    }
    (flags, rest.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generic_options_become_flags() {
        let (flags, rest) = split_options("defaults,noatime, data=journal,nodev,commit=1");
        assert_eq!(flags, MountFlags::NOATIME | MountFlags::NODEV);
        assert_eq!(rest, "data=journal,commit=1");
    }
}
