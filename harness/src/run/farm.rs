//! What all runs of one invocation share: the cache, the kernel and the idle guests.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::Result;
use crashfarm_image::{Cache, Kernel, Key, RootImage, RootSpec};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::pool::Pool;
use crate::scenario::{Cpu, Scenario, Workload};
use crate::target;
use crate::vm::{self, Accel, Machine};

#[derive(Clone, Debug)]
pub struct Options {
    /// The crashfarm binary, which is also the guest's init and minidb.
    pub binary: PathBuf,
    /// How many guests check states at once.
    pub jobs: usize,
    /// `None` probes for KVM.
    pub accel: Option<Accel>,
    /// The least processor that an emulated guest gets, whatever its scenario says.
    pub cpu_min: Cpu,
    /// Whether each state gets a new guest.
    pub cold: bool,
    /// Whether a run ends as soon as its verdict is known.
    pub fail_fast: bool,
}

impl Options {
    /// One warm worker that checks every state.
    pub fn new(binary: PathBuf) -> Options {
        Options { binary, jobs: 1, accel: None, cpu_min: Cpu::Basic, cold: false, fail_fast: false }
    }
}

/// The build of the program under test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Build {
    /// Stands for every file that the scenario takes from the host, libraries included.
    pub hash: String,
    /// What the target calls itself, if it has a version.
    pub version: Option<String>,
}

impl std::fmt::Display for Build {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.version {
            Some(version) => write!(f, "{} ({version})", self.hash),
            None => f.write_str(&self.hash),
        }
    }
}

pub struct Farm {
    options: Options,
    cache: Cache,
    kernel: Kernel,
    accel: OnceLock<Accel>,
    /// By the scenario's name.
    roots: Mutex<BTreeMap<String, (Scenario, RootImage)>>,
    pub(super) pool: Pool,
}

impl Farm {
    pub fn new(cache: Cache, kernel: Kernel, options: Options) -> Result<Farm> {
        vm::installation::check()?;
        let pool = Pool::new(if options.cold { 0 } else { options.jobs });
        Ok(Farm {
            accel: options.accel.map(OnceLock::from).unwrap_or_default(),
            options,
            cache,
            kernel,
            roots: Mutex::default(),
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

    /// The guest's root for a scenario. It is built once and then kept, so that a program which is
    /// rebuilt during a night does not take the place of the one that the results name.
    pub fn root_of(&self, scenario: &Scenario) -> Result<RootImage> {
        let kept = self.roots.lock().get(&scenario.name).cloned();
        if let Some((_, root)) = kept.filter(|(of, root)| of == scenario && root.path.exists()) {
            return Ok(root);
        }
        let guest = &scenario.guest;
        let mut spec = RootSpec {
            rootfs: guest.rootfs.clone(),
            programs: guest.programs.clone(),
            files: guest.files.clone().into_iter().collect(),
            users: guest.user.iter().cloned().collect(),
            bare: false,
        };
        target::of(scenario).install(&mut spec, &self.options.binary)?;
        let root = crashfarm_image::root_image(&self.cache, &spec)?;
        self.roots.lock().insert(scenario.name.clone(), (scenario.clone(), root.clone()));
        Ok(root)
    }

    /// Identifies what a scenario tests on this host.
    pub fn build_of(&self, scenario: &Scenario) -> Result<Build> {
        let mut key = Key::new().with(self.root_of(scenario)?.contents_hash()?);
        if let Workload::Sql(sql) = &scenario.workload {
            key = sql.list()?.iter().try_fold(key, |key, file| key.with_file(file))?;
        }
        Ok(Build { hash: key.hex()[..16].to_owned(), version: target::of(scenario).version() })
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
            cpu: Cpu::Basic,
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
                let obstacle = vm::why_not_kvm(&self.cache, &machine, false)?;
                *self.accel.get_or_init(|| obstacle.map_or(Accel::Kvm, |_| Accel::Tcg))
            }
        };
        Ok(machine)
    }
}
