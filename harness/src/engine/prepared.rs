//! A scenario made ready to run, and the sessions that it gets on machines.

use std::sync::Arc;

use anyhow::{Result, bail};
use crashfarm_agent::protocol::{ANY_PORT, Mount};
use crashfarm_core::{Volumes, text};
use crashfarm_image::RootImage;
use parking_lot::Mutex;

use super::recoveries::Recoveries;
use super::shared::Engine;
use super::surveys::Surveys;
use crate::callers::Callers;
use crate::cancel::Cancel;
use crate::disk::listed::SentBytes;
use crate::disk::{ReadLog, Recorder};
use crate::machine::{MachineFailure, MachineSpec, Session, Shell};
use crate::scenario::Scenario;
use crate::settings::{Cpu, Volume};
use crate::target::{Access, Target, sql};

/// A machine that confirms a finding has timeouts this many times as long: slow is not hung.
const CONFIRMING_TIMEOUT_FACTOR: u32 = 3;

pub struct PreparedScenario<'a> {
    pub scenario: &'a Scenario,
    pub spec: MachineSpec,
    pub cancel: Cancel,
    pub engine: &'a Engine,
    pub(super) target: Box<dyn Target>,
    /// The layers of the machine's root, lowest first.
    pub root: Vec<RootImage>,
    /// It is told of every read from the volumes, if it is there.
    pub(super) reads: Option<Arc<ReadLog>>,
    pub(super) surveys: Surveys,
    pub(super) recoveries: Recoveries,
    sent_bytes: Mutex<Option<Arc<SentBytes>>>,
    callers: Arc<Mutex<Callers>>,
}

/// Which machine a session gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boot {
    /// An idle one, if there is one.
    Warm,
    /// A new one.
    Cold,
    /// A new one with longer timeouts, and at least this processor.
    Confirming(Cpu),
}

impl<'a> PreparedScenario<'a> {
    /// It looks at no host path that the scenario names.
    pub fn new(
        engine: &'a Engine,
        scenario: &'a Scenario,
        root: Vec<RootImage>,
        cancel: &Cancel,
    ) -> Self {
        let access = scenario.workload.access();
        let spec = MachineSpec {
            root: root.clone(),
            volumes: scenario
                .volumes
                .values()
                .map(|volume| (volume.fs, volume.disk_bytes()))
                .collect(),
            memory_bytes: scenario.guest.memory.0,
            cpu: scenario.guest.cpu,
            port: match access {
                _ if scenario.target.abilities().is_database() => Some(sql::PORT),
                Access::Commands { port } => port.map(|_| ANY_PORT),
                _ => None,
            },
            user: scenario.target.user().map(str::to_owned).or(scenario.guest.user.clone()),
        };
        let target = scenario.target.build(scenario.common(), access);
        let guest = scenario.guest.clone();
        let callers = Arc::new(Mutex::new(Callers::new(move |path| guest.host_path(path))));
        let (cancel, (surveys, recoveries, sent_bytes)) = (cancel.clone(), Default::default());
        Self {
            scenario,
            spec,
            cancel,
            engine,
            target,
            root,
            reads: None,
            surveys,
            recoveries,
            sent_bytes,
            callers,
        }
    }

    /// Where the bytes that guests send of their files are kept.
    pub(super) fn sent_bytes(&self) -> Result<Arc<SentBytes>> {
        match &mut *self.sent_bytes.lock() {
            Some(made) => Ok(made.clone()),
            none => Ok(none.insert(Arc::new(SentBytes::new(self.engine.cache.dir())?)).clone()),
        }
    }

    /// What runs the scenario's commands: for a cluster, those of its first member.
    pub fn first_shell(&self) -> Shell {
        let first = self.target.members().first();
        first.map_or_else(|| Shell::new(self.scenario.common()), |member| member.shell.clone())
    }

    /// What runs a script or a step: as the scenario says, and able to reach a PostgreSQL.
    pub(super) fn user_shell(&self) -> Shell {
        match self.scenario.workload.access() {
            Access::Files => Shell::of_user(self.scenario.common()),
            _ if self.target.as_postgres().is_some() => self.first_shell(),
            _ => Shell::new(self.scenario.common()),
        }
    }

    pub fn mounts(&self) -> Vec<Mount> {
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

    /// A machine with these disks in its drives, not yet mounted. The images do not change.
    pub fn open(&self, images: Volumes, boot: Boot, is_recorded: bool) -> Result<Session> {
        let volumes = self.scenario.volumes.values().cloned().collect();
        self.open_on(&self.spec, volumes, images, boot, is_recorded)
    }

    /// Like `open`, with another spec and other volumes than the scenario's.
    pub(super) fn open_on(
        &self,
        spec: &MachineSpec,
        volumes: Vec<Volume>,
        images: Volumes,
        boot: Boot,
        is_recorded: bool,
    ) -> Result<Session> {
        let (mut spec, mut timeouts) = (spec.clone(), self.scenario.timeouts.clone());
        if let Boot::Confirming(cpu) = boot {
            spec.cpu = spec.cpu.max(cpu);
            timeouts.start.0 *= CONFIRMING_TIMEOUT_FACTOR;
            timeouts.op.0 *= CONFIRMING_TIMEOUT_FACTOR;
            timeouts.check.0 *= CONFIRMING_TIMEOUT_FACTOR;
        }
        let idle = (boot == Boot::Warm).then(|| self.engine.pool_for(&spec).take(&spec)).flatten();
        let backend = self.engine.backend_of(&spec);
        let machine = idle.map_or_else(|| backend.start(&spec, &self.cancel), Ok)?;
        let recorder = self.recorder(volumes, images)?;
        let session = Session::new(machine, recorder, timeouts, is_recorded, &self.cancel)?;
        if is_recorded && self.scenario.is_posix() {
            session.watch_calls(self.callers.clone());
        }
        Ok(session)
    }

    fn recorder(&self, volumes: Vec<Volume>, images: Volumes) -> Result<Arc<Recorder>> {
        let recorder = Recorder::new(volumes, images, self.engine.cache.dir())?;
        self.reads.iter().for_each(|reads| recorder.add_fault_hook(reads.clone()));
        Ok(recorder)
    }

    /// Kills what runs in a session, and mounts its disks again with a fresh root. Nothing that was
    /// written to them is lost.
    pub(super) fn remount(&self, session: Session, is_new_boot: bool) -> Result<Session> {
        let (recorder, timeouts) = (session.recorder().clone(), session.timeouts.clone());
        let (is_copied, machine) = (session.is_copied, session.close()?);
        let (volumes, images) = (recorder.volumes().to_vec(), recorder.take()?.volumes_at_end());
        let recorder = self.recorder(volumes, images)?;
        let mut session = Session::new(machine, recorder, timeouts, false, &self.cancel)?;
        (session.is_new_boot, session.is_copied) = (is_new_boot, is_copied);
        self.mount_sound(session)
    }

    /// Cleans up after a session, and keeps its machine for the next.
    pub fn close(&self, session: Session) -> Result<()> {
        session
            .close()
            .map(|machine| self.engine.pool_for(&self.spec).put(self.spec.clone(), machine))
    }

    /// Mounts disks that no crash has touched in a warm machine.
    pub(super) fn open_sound(&self, images: &Volumes, is_recorded: bool) -> Result<Session> {
        self.mount_sound(self.open(images.clone(), Boot::Warm, is_recorded)?)
    }

    fn mount_sound(&self, session: Session) -> Result<Session> {
        if let Err(refusal) = session.mount(self.mounts())? {
            bail!("{refusal}\n{}", text::indent(&session.kernel_log()?, 2).trim_end());
        }
        Ok(session)
    }

    /// Does `work` on disks that no crash has touched, and cleans up.
    pub fn with_session<T>(
        &self,
        phase: &str,
        images: &Volumes,
        is_recorded: bool,
        work: impl FnOnce(&Session) -> Result<T>,
    ) -> Result<T> {
        self.use_session(phase, self.open_sound(images, is_recorded)?, work)
    }

    /// Does `work` in a session whose disks no crash has touched, and cleans up.
    pub(super) fn use_session<T>(
        &self,
        phase: &str,
        session: Session,
        work: impl FnOnce(&Session) -> Result<T>,
    ) -> Result<T> {
        match work(&session).map_err(|error| session.diagnose(phase, error)) {
            Err(error) if error.is::<MachineFailure>() => Err(error),
            // A machine that a wrong scenario has used is as good as any, if it cleans up.
            result => {
                let closed = self.close(session);
                result.and_then(|value| closed.map(|()| value))
            }
        }
    }
}
