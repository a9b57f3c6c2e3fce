//! What all runs of one invocation share: the cache, the kernel and the idle guests.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::Result;
use crashfarm_image::{Cache, Kernel};

use super::pool::Pool;
use crate::vm::{self, Accel, Machine};

#[derive(Clone, Debug)]
pub struct Options {
    /// The crashfarm binary, which is also the guest's init and minidb.
    pub binary: PathBuf,
    /// How many guests check states at once.
    pub jobs: usize,
    /// `None` probes for KVM.
    pub accel: Option<Accel>,
    /// Whether each state gets a new guest.
    pub cold: bool,
    /// Whether a run ends as soon as its verdict is known.
    pub fail_fast: bool,
}

impl Options {
    /// One warm worker that checks every state.
    pub fn new(binary: PathBuf) -> Options {
        Options { binary, jobs: 1, accel: None, cold: false, fail_fast: false }
    }
}

pub struct Farm {
    options: Options,
    cache: Cache,
    kernel: Kernel,
    accel: OnceLock<Accel>,
    pub(super) pool: Pool,
}

impl Farm {
    pub fn new(cache: Cache, kernel: Kernel, options: Options) -> Result<Farm> {
        crashfarm_image::find_program(vm::QEMU)?;
        let pool = Pool::new(if options.cold { 0 } else { options.jobs });
        Ok(Farm {
            accel: options.accel.map(OnceLock::from).unwrap_or_default(),
            options,
            cache,
            kernel,
            pool,
        })
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// Where unnamed temporary files go. /tmp is often memory, and recordings are large.
    pub fn scratch(&self) -> &Path {
        self.cache.dir()
    }

    /// `None` until a guest has been needed.
    pub fn accel(&self) -> Option<Accel> {
        self.accel.get().copied()
    }

    /// A machine with our kernel and agent, and the fastest way to run it here.
    pub fn machine(
        &self,
        root: Vec<PathBuf>,
        filesystems: &[&str],
        memory_bytes: u64,
    ) -> Result<Machine> {
        let mut machine = Machine {
            accel: Accel::Tcg,
            kernel: self.kernel.image(),
            initramfs: crashfarm_image::initramfs(
                &self.cache,
                &self.kernel,
                &self.options.binary,
                filesystems,
            )?,
            root,
            memory_bytes,
            volume_bytes: Vec::new(),
            port: None,
        };
        machine.accel = match self.accel() {
            Some(known) => known,
            None => {
                let probed = vm::probe(&self.cache, &machine)?;
                *self.accel.get_or_init(|| probed)
            }
        };
        Ok(machine)
    }
}
