//! The machines of one scenario, and the sessions on them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use crashfarm_agent::protocol::{ANY_PORT, Mount};
use crashfarm_config::cancel::Cancel;
use crashfarm_config::settings::{Cpu, Volume};
use crashfarm_config::yaml::Span;
use crashfarm_core::{Volumes, text};
use crashfarm_image::RootImage;
use crashfarm_machine::callers::Callers;
use crashfarm_machine::disk::Recorder;
use crashfarm_machine::{MachineFailure, MachineSpec, Session, Shortcuts, Unmountable};
use crashfarm_scenario::Scenario;
use crashfarm_scenario::target::{Access, minidb, sql};
use parking_lot::Mutex;

use super::cores::Cores;
use super::engine::Engine;

/// A machine that confirms a finding has timeouts this many times as long: slow is not hung.
const CONFIRMING_TIMEOUT_FACTOR: u32 = 3;

/// Which machine a session gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boot {
    /// An idle one, if there is one.
    Warm,
    /// An idle one that takes the run's shortcuts. With a time, none of its timeouts is longer.
    Quick(Option<Duration>),
    /// A new one.
    Cold,
    /// A new one with at least this processor, and with longer timeouts, up to the time if there is one.
    Confirming(Cpu, Option<Duration>),
}

pub struct Machines<'a> {
    pub engine: &'a Engine,
    pub spec: MachineSpec,
    pub cancel: Cancel,
    pub(super) scenario: &'a Scenario,
    callers: Arc<Mutex<Callers>>,
    /// `None` until a run has decided.
    pub(crate) shortcuts: Mutex<Option<Shortcuts>>,
}

impl<'a> Machines<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        scenario: &'a Scenario,
        root: Vec<RootImage>,
        cancel: &Cancel,
    ) -> Self {
        let spec = MachineSpec {
            root,
            volumes: scenario.volumes.values().map(|it| (it.fs, it.disk_bytes())).collect(),
            memory_bytes: scenario.guest.memory.0,
            cpu: scenario.guest.cpu,
            port: match scenario.workload.access() {
                _ if scenario.target.abilities().is_database() => Some(sql::PORT),
                Access::Commands { port } => port.map(|_| ANY_PORT),
                _ => None,
            },
            user: scenario.target.user().map(str::to_owned).or(scenario.guest.user.clone()),
            shortcuts: Shortcuts::default(),
            core: None,
        };
        let mut guest = scenario.guest.clone();
        guest.files.entry(minidb::PROGRAM.into()).or_insert_with(|| engine.options.binary.clone());
        let callers = Arc::new(Mutex::new(Callers::new(move |path| {
            crashfarm_image::library_on_host(path).unwrap_or_else(|| guest.host_path(path))
        })));
        Machines { engine, spec, cancel: cancel.clone(), scenario, callers, shortcuts: None.into() }
    }

    /// Those that a sandbox takes now.
    pub(crate) fn shortcuts_for(&self, boot: Boot) -> Shortcuts {
        self.shortcuts.lock().filter(|_| matches!(boot, Boot::Quick(_))).unwrap_or_default()
    }

    /// A machine with these volumes in its drives, not yet mounted. The images do not change.
    pub fn open(&self, images: Volumes, boot: Boot, is_recorded: bool) -> Result<Session> {
        let volumes = self.scenario.volumes.values().cloned().collect();
        self.open_on(&self.spec, (volumes, images), boot, is_recorded)
    }

    /// Like `open`, with another spec and other volumes than the scenario's.
    pub(crate) fn open_on(
        &self,
        spec: &MachineSpec,
        (volumes, images): (Vec<Volume>, Volumes),
        boot: Boot,
        is_recorded: bool,
    ) -> Result<Session> {
        let (mut spec, mut timeouts) = (spec.clone(), self.scenario.timeouts.clone());
        if spec.has_posix_volumes() {
            spec.shortcuts = self.shortcuts_for(boot);
            spec.core = Cores::own().filter(|_| spec.shortcuts.is_any());
        }
        for Span(timeout) in [&mut timeouts.start, &mut timeouts.op, &mut timeouts.check] {
            if let Boot::Confirming(..) = boot {
                *timeout *= CONFIRMING_TIMEOUT_FACTOR;
            }
            if let Boot::Quick(Some(patience)) | Boot::Confirming(_, Some(patience)) = boot {
                *timeout = patience.min(*timeout);
            }
        }
        if let Boot::Confirming(cpu, _) = boot {
            spec.cpu = spec.cpu.max(cpu);
        }
        let is_warm = matches!(boot, Boot::Warm | Boot::Quick(_));
        let idle = is_warm.then(|| self.engine.pool_for(&spec).take(&spec)).flatten();
        let backend = self.engine.backend_of(&spec);
        let start = || self.engine.cores.on(spec.core, || backend.start(&spec, &self.cancel));
        let machine = idle.map_or_else(start, Ok)?;
        let recorder = Recorder::new(volumes, images, self.engine.cache.dir())?;
        let session = Session::new((spec, machine), recorder, timeouts, is_recorded, &self.cancel)?;
        if is_recorded {
            session.watch_calls(self.callers.clone());
        }
        Ok(session)
    }

    pub(crate) fn mounts(&self) -> Vec<Mount> {
        let mount = |(path, volume): (String, &Volume)| Mount {
            path,
            filesystem: volume.fs.name().to_owned(),
            options: volume.mount_options.clone(),
        };
        self.scenario
            .mount_points()
            .into_iter()
            .zip(self.scenario.volumes.values())
            .map(mount)
            .collect()
    }

    /// Mounts the volumes of a session, and returns the one that will not, if there is one.
    pub fn mount(&self, session: &Session) -> Result<Option<Unmountable>> {
        session.mount(self.mounts())
    }

    fn mount_sound(&self, session: Session) -> Result<Session> {
        if let Some(refusal) = self.mount(&session)? {
            bail!("{refusal}\n{}", text::indent(&session.kernel_log()?, 2).trim_end());
        }
        Ok(session)
    }

    /// Mounts volumes that no crash has touched in a warm machine.
    pub(crate) fn open_sound(&self, images: &Volumes, is_recorded: bool) -> Result<Session> {
        self.mount_sound(self.open(images.clone(), Boot::Warm, is_recorded)?)
    }

    /// Kills what runs in a session, and mounts its volumes again with a fresh root. Nothing that was
    /// written to them is lost.
    pub(crate) fn remount(&self, session: Session, is_new_boot: bool) -> Result<Session> {
        let (old, timeouts) = (session.recorder().clone(), session.timeouts.clone());
        let (spec, is_copied, reads) = (session.spec.clone(), session.is_copied, session.reads());
        let (keeps_drivers, machine) = (session.driver.is_enabled, session.close()?);
        let (volumes, images) = (old.volumes().to_vec(), old.take()?.volumes_at_end());
        let recorder = Recorder::new(volumes, images, self.engine.cache.dir())?;
        let mut session = Session::new((spec, machine), recorder, timeouts, false, &self.cancel)?;
        (session.is_new_boot, session.is_copied) = (is_new_boot, is_copied);
        session.driver.is_enabled = keeps_drivers;
        reads.into_iter().for_each(|reads| session.watch_reads(reads));
        self.mount_sound(session)
    }

    /// Cleans up after a session, and keeps its machine for the next.
    pub(crate) fn close(&self, session: Session) -> Result<()> {
        let (spec, machine) = (session.spec.clone(), session.close()?);
        // A machine with another processor would only take the place of a useful one.
        if spec.cpu == self.spec.cpu {
            self.engine.pool_for(&spec).put(spec, machine);
        }
        Ok(())
    }

    /// Does `work` on volumes that no crash has touched, and cleans up. `phase` says what it is for.
    pub fn with_session<T>(
        &self,
        phase: &str,
        images: &Volumes,
        is_recorded: bool,
        work: impl FnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let mut session = self.open_sound(images, is_recorded)?;
        match work(&mut session).map_err(|error| session.diagnose(phase, error)) {
            Err(error) if error.is::<MachineFailure>() => Err(error),
            // A machine that a wrong scenario has used is as good as any, if it cleans up.
            result => {
                let closed = self.close(session);
                result.and_then(|value| closed.map(|()| value))
            }
        }
    }
}
