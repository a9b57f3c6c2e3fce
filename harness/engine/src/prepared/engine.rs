//! What all runs of one invocation share: the backends, the cache and the idle machines.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use crashfarm_core::posix::Tree;
use crashfarm_image::{Cache, Kernel, Key, RootImage, RootSpec};
use crashfarm_machine::{Backend, MachineKind, MachineSpec, Pool};
use crashfarm_scenario::Scenario;
use parking_lot::Mutex;

use super::cores::Cores;

/// One starts fresh processes, one takes shortcuts, and one does that on the job's own core.
const SANDBOXES_PER_JOB: usize = 3;

#[derive(Clone, Debug)]
pub struct EngineOptions {
    /// The crashfarm binary, which is also minidb.
    pub binary: PathBuf,
    /// How many machines check states at once.
    pub jobs: usize,
    /// Whether each state gets a new machine.
    pub cold: bool,
    /// Whether each state gets new processes.
    pub fresh: bool,
    /// Whether a run ends as soon as its verdict is known.
    pub fail_fast: bool,
    /// The names of the scenarios in which a finding may turn out to be known, and not to count.
    pub with_known_findings: BTreeSet<String>,
    /// Whether a run that finds nothing goes on to leave out each sync.
    pub audits_syncs: bool,
    /// The `--shrink` argument, of which 0 skips the search for causes.
    pub shrink: Option<Duration>,
    /// Whether states of disks are recovered in the sandbox even where that is no faster.
    pub prefers_sandbox: bool,
    /// Whether a guest checks all of those states too, and not only a sample.
    pub cross_checks_all: bool,
    /// Why they never are, as the rest of a sentence for a run that would gain by it.
    pub why_guest: Option<String>,
}

impl EngineOptions {
    /// The options for one warm worker that checks every state.
    pub fn new(binary: PathBuf) -> EngineOptions {
        EngineOptions {
            binary,
            jobs: 1,
            cold: false,
            fresh: false,
            fail_fast: false,
            with_known_findings: BTreeSet::new(),
            audits_syncs: false,
            shrink: None,
            prefers_sandbox: false,
            cross_checks_all: false,
            why_guest: None,
        }
    }

    /// Whether a run of this scenario ends at the finding that decides it. A cause is learnt only
    /// after the last state, so one whose findings may be known checks all its states.
    pub fn fails_fast(&self, scenario: &Scenario) -> bool {
        self.fail_fast && !self.may_excuse(scenario)
    }

    /// Whether a finding of this scenario can be a known one.
    pub fn may_excuse(&self, scenario: &Scenario) -> bool {
        self.with_known_findings.contains(&scenario.name)
    }

    fn pool(&self, machines_per_job: usize) -> Pool {
        Pool::new(if self.cold { 0 } else { self.jobs * machines_per_job })
    }
}

/// The spec of the sandboxes that check a scenario's states at native speed, or why none does.
pub type SandboxChoice = Result<MachineSpec, String>;

pub struct Engine {
    pub options: EngineOptions,
    /// Its folder also takes the unnamed temporary files: /tmp is often memory, and recordings are large.
    pub cache: Cache,
    pub(crate) backend: Box<dyn Backend>,
    pool: Pool,
    pub(crate) cores: Cores,
    /// It takes the place of `backend` wherever the volumes are trees of files.
    sandboxes: Option<(Box<dyn Backend>, Pool)>,
    choices: Mutex<Vec<(Scenario, SandboxChoice)>>,
    /// The root that was built for each scenario, by its name.
    roots: Mutex<BTreeMap<String, (Scenario, RootImage)>>,
    /// The host's folders that have been listed already, for posix volumes that are copies of them.
    pub folders: BTreeMap<PathBuf, Tree>,
}

impl Engine {
    pub fn new(backend: impl Backend + 'static, cache: Cache, options: EngineOptions) -> Engine {
        let is_sandbox = backend.kind() == Some(MachineKind::Sandbox);
        let pool = options.pool(if is_sandbox { SANDBOXES_PER_JOB } else { 1 });
        let (backend, roots) = (Box::new(backend), Mutex::default());
        Engine {
            cores: Cores::for_jobs(options.jobs),
            options,
            cache,
            backend,
            sandboxes: None,
            choices: Mutex::default(),
            pool,
            roots,
            folders: BTreeMap::new(),
        }
    }

    /// Adds a backend for the scenarios with posix volumes, and for files brought out of disks.
    pub fn with_posix_backend(self, backend: impl Backend + 'static) -> Engine {
        let pool = self.options.pool(SANDBOXES_PER_JOB);
        Engine { sandboxes: Some((Box::new(backend), pool)), ..self }
    }

    pub(crate) fn has_sandbox(&self) -> bool {
        self.sandboxes.is_some()
    }

    fn machines(&self, has_trees: bool) -> (&dyn Backend, &Pool) {
        match &self.sandboxes {
            Some((backend, pool)) if has_trees => (&**backend, pool),
            _ => (&*self.backend, &self.pool),
        }
    }

    pub(crate) fn backend_of(&self, spec: &MachineSpec) -> &dyn Backend {
        self.machines(spec.has_posix_volumes()).0
    }

    pub(crate) fn pool_for(&self, spec: &MachineSpec) -> &Pool {
        self.machines(spec.has_posix_volumes()).1
    }

    /// What has been decided for a scenario, if anything has.
    pub(crate) fn choice_of(&self, scenario: &Scenario) -> Option<SandboxChoice> {
        self.choices.lock().iter().find(|(of, _)| of == scenario).map(|(_, it)| it.clone())
    }

    pub(crate) fn choose(&self, scenario: &Scenario, choice: SandboxChoice) {
        let mut choices = self.choices.lock();
        choices.retain(|(of, _)| of != scenario);
        choices.push((scenario.clone(), choice));
    }

    /// The spec of the sandboxes that check a scenario's states at native speed, if any do.
    pub(crate) fn sandbox_for(&self, scenario: &Scenario) -> Option<MachineSpec> {
        self.choice_of(scenario)?.ok()
    }

    pub(crate) fn backend_for(&self, scenario: &Scenario) -> &dyn Backend {
        self.machines(scenario.is_posix()).0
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
        let root = self.backend_for(scenario).build_root(&self.root_spec(scenario)?)?;
        self.roots.lock().insert(scenario.name.clone(), (scenario.clone(), root.clone()));
        Ok(root)
    }

    /// The same files, for a sandbox that recovers the states of a scenario's disks.
    pub(crate) fn sandbox_root_of(&self, scenario: &Scenario) -> Result<RootImage> {
        let (backend, _) = self.sandboxes.as_ref().context("there is no sandbox")?;
        backend.build_root(&self.root_spec(scenario)?)
    }

    fn root_spec(&self, scenario: &Scenario) -> Result<RootSpec> {
        let guest = &scenario.guest;
        let mut spec = RootSpec {
            rootfs: guest.rootfs.clone().filter(|_| !guest.has_host_root()),
            programs: guest.programs.clone(),
            files: guest.files.clone().into_iter().collect(),
            installed: Vec::new(),
            users: guest.user.iter().cloned().collect(),
            bare: false,
            on_host: guest.has_host_root(),
        };
        scenario.target.install(&mut spec, &self.options.binary)?;
        Ok(spec)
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
