//! The backend that runs programs in QEMU guests.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use crashfarm_config::cancel::Cancel;
use crashfarm_config::settings::{Filesystem, Volume};
use crashfarm_image::{Cache, Kernel, Key, RootForm, RootImage, RootSpec};
use parking_lot::Mutex;

use super::arguments::BootSpec;
use super::guest::{BOOT_TIMEOUT, QemuGuest};
use super::{accel, installation};
use crate::disk::filesystem;
use crate::machine::{Backend, Machine, MachineKind, MachineSpec};

/// The kernel's name for the filesystem of posix volumes and of the host's files.
const FUSE: &str = "fuse";

pub struct QemuBackend {
    cache: Cache,
    kernel: Kernel,
    /// The crashfarm binary, which is also the guest's init.
    init: PathBuf,
    /// The accelerator. `None` until KVM has been tried.
    accel: Mutex<Option<MachineKind>>,
}

impl QemuBackend {
    /// Checks QEMU's installation. Without `accel`, KVM is used if it works.
    pub fn new(
        cache: Cache,
        kernel: Kernel,
        init: PathBuf,
        accel: Option<MachineKind>,
    ) -> Result<Self> {
        installation::check()?;
        Ok(Self { cache, kernel, init, accel: Mutex::new(accel) })
    }

    /// Returns what QEMU needs to run `machine` under emulation.
    fn boot_spec(&self, machine: &MachineSpec) -> Result<BootSpec> {
        let module = |fs: Filesystem| if fs == Filesystem::Posix { FUSE } else { fs.name() };
        let volumes = machine.volumes.iter().map(|&(fs, _)| module(fs));
        let filesystems: Vec<&str> = volumes.chain(machine.host_view().map(|_| FUSE)).collect();
        Ok(BootSpec {
            machine: machine.clone(),
            accel: MachineKind::Tcg,
            kernel: self.kernel.image(),
            initramfs: crashfarm_image::initramfs(
                &self.cache,
                &self.kernel,
                &self.init,
                &filesystems,
            )?,
        })
    }

    /// Tries KVM now, whatever an earlier try found. Returns why it cannot be used.
    pub fn why_not_kvm(&self, machine: &MachineSpec, cancel: &Cancel) -> Result<Option<String>> {
        accel::why_not_kvm(&self.cache, &self.boot_spec(machine)?, true, cancel)
    }

    fn accel(&self, boot: &BootSpec, cancel: &Cancel) -> Result<MachineKind> {
        let mut accel = self.accel.lock();
        if let Some(known) = *accel {
            return Ok(known);
        }
        let obstacle = accel::why_not_kvm(&self.cache, boot, false, cancel)?;
        Ok(*accel.insert(obstacle.map_or(MachineKind::Kvm, |_| MachineKind::Tcg)))
    }
}

impl Backend for QemuBackend {
    fn kind(&self) -> Option<MachineKind> {
        *self.accel.lock()
    }

    fn kernel(&self) -> Option<&Kernel> {
        Some(&self.kernel)
    }

    fn build_root(&self, spec: &RootSpec) -> Result<RootImage> {
        crashfarm_image::build_root(&self.cache, spec, RootForm::Image)
    }

    fn format(&self, volume: &Volume, path: &Path) -> Result<()> {
        filesystem::make(volume, path)
    }

    fn add_to_key(&self, key: Key, volume: &Volume) -> Result<Key> {
        let key = key.with(self.kernel.digest());
        match volume.fs {
            Filesystem::Posix => Ok(key),
            real => key.with_file(&crashfarm_image::find_program(filesystem::mkfs_program(real))?),
        }
    }

    fn start(&self, spec: &MachineSpec, cancel: &Cancel) -> Result<Arc<dyn Machine>> {
        let mut boot = self.boot_spec(spec)?;
        boot.accel = self.accel(&boot, cancel)?;
        Ok(Arc::new(QemuGuest::boot(boot, BOOT_TIMEOUT, cancel)?))
    }
}
