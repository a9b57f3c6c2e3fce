//! What all runs of one invocation share: the backends, the cache and the idle machines.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use crashfarm_core::posix::Tree;
use crashfarm_image::{Cache, Kernel, Key, RootImage, RootSpec};
use parking_lot::Mutex;

use crate::machine::{Backend, MachineKind, Pool};
use crate::scenario::Scenario;

#[derive(Clone, Debug)]
pub struct EngineOptions {
    /// The crashfarm binary, which is also minidb.
    pub binary: PathBuf,
    /// How many machines check states at once.
    pub jobs: usize,
    /// Whether each state gets a new machine.
    pub cold: bool,
    /// Whether a run ends as soon as its verdict is known.
    pub fail_fast: bool,
    /// The names of the scenarios in which a finding may turn out to be known, and not to count.
    pub with_known_findings: BTreeSet<String>,
}

impl EngineOptions {
    /// The options for one warm worker that checks every state.
    pub fn new(binary: PathBuf) -> EngineOptions {
        EngineOptions {
            binary,
            jobs: 1,
            cold: false,
            fail_fast: false,
            with_known_findings: BTreeSet::new(),
        }
    }

    /// Whether a run of this scenario ends at the finding that decides it. A cause is learnt only
    /// after the run, so one whose findings may be known checks all its states.
    pub fn fails_fast(&self, scenario: &Scenario) -> bool {
        self.fail_fast && !self.with_known_findings.contains(&scenario.name)
    }
}

pub struct Engine {
    pub options: EngineOptions,
    /// Its folder also takes the unnamed temporary files: /tmp is often memory, and recordings are large.
    pub cache: Cache,
    pub(super) backend: Box<dyn Backend>,
    /// It takes the place of `backend` for scenarios with posix volumes.
    posix_backend: Option<Box<dyn Backend>>,
    pub(super) pool: Pool,
    /// The root that was built for each scenario, by its name.
    roots: Mutex<BTreeMap<String, (Scenario, RootImage)>>,
    /// The host's folders that have been listed already, for posix volumes that are copies of them.
    pub folders: BTreeMap<PathBuf, Tree>,
}

impl Engine {
    pub fn new(backend: impl Backend + 'static, cache: Cache, options: EngineOptions) -> Engine {
        let pool = Pool::new(if options.cold { 0 } else { options.jobs });
        let (backend, roots) = (Box::new(backend), Mutex::default());
        Engine {
            options,
            cache,
            backend,
            posix_backend: None,
            pool,
            roots,
            folders: BTreeMap::new(),
        }
    }

    /// Gives the scenarios with posix volumes a backend of their own.
    pub fn with_posix_backend(self, backend: impl Backend + 'static) -> Engine {
        Engine { posix_backend: Some(Box::new(backend)), ..self }
    }

    pub(super) fn backend_for(&self, scenario: &Scenario) -> &dyn Backend {
        self.posix_backend.as_deref().filter(|_| scenario.is_posix()).unwrap_or(&*self.backend)
    }

    pub fn machine_kind(&self, scenario: &Scenario) -> Option<MachineKind> {
        self.backend_for(scenario).kind()
    }

    /// The kernel that a scenario's machines boot. `None` in a sandbox.
    pub fn kernel_of(&self, scenario: &Scenario) -> Option<&Kernel> {
        self.backend_for(scenario).kernel()
    }

    /// The root image for a scenario. It is built once and then kept, so that a program which is
    /// rebuilt during a night does not take the place of the one that the results name.
    pub fn root_of(&self, scenario: &Scenario) -> Result<RootImage> {
        let kept = self.roots.lock().get(&scenario.name).cloned();
        if let Some((_, root)) = kept.filter(|(of, root)| of == scenario && root.path.exists()) {
            return Ok(root);
        }
        let guest = &scenario.guest;
        let mut spec = RootSpec {
            rootfs: guest.rootfs.clone().filter(|_| !guest.has_host_root()),
            programs: guest.programs.clone(),
            files: guest.files.clone().into_iter().collect(),
            users: guest.user.iter().cloned().collect(),
            bare: false,
            on_host: guest.has_host_root(),
        };
        scenario.target.install(&mut spec, &self.options.binary)?;
        let root = self.backend_for(scenario).build_root(&spec)?;
        self.roots.lock().insert(scenario.name.clone(), (scenario.clone(), root.clone()));
        Ok(root)
    }

    /// A hash of every file that a scenario takes from the host, libraries included. Of a host
    /// root it covers only what lies above that.
    pub fn hash_of_build(&self, scenario: &Scenario) -> Result<String> {
        let key = Key::new().with(self.root_of(scenario)?.contents_hash()?);
        let key = scenario
            .workload
            .host_files()?
            .iter()
            .try_fold(key, |key, file| key.with_file(file))?;
        Ok(key.hex()[..16].to_owned())
    }
}
