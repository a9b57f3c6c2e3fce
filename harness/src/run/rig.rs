//! A scenario made ready to run: its target, its workload, and the machine that they need.

use std::collections::BTreeSet;

use anyhow::Result;
use crashfarm_agent::protocol::Mount;
use crashfarm_image::RootImage;

use super::Farm;
use crate::disk::{Image, Recorder};
use crate::scenario::{Cpu, Scenario, Span, Volume};
use crate::target::{self, Target};
use crate::vm::{Guest, GuestTrouble, Machine, Session};
use crate::workload::{self, Workload};

/// How much longer a target gets before we believe that it hangs.
const HANG_PATIENCE: u32 = 3;

pub struct Rig<'a> {
    pub farm: &'a Farm,
    pub scenario: &'a Scenario,
    pub target: Box<dyn Target>,
    pub workload: Box<dyn Workload>,
    /// The layers of the guest's root, lowest first.
    pub root: Vec<RootImage>,
    pub machine: Machine,
}

/// Which guest a session gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boot {
    /// An idle one, if there is one.
    Warm,
    Cold,
    /// A new one, with longer timeouts: a slow guest is not a hang.
    ColdAndPatient,
    /// As `ColdAndPatient`, on a processor that has every instruction.
    FullCpu,
}

impl<'a> Rig<'a> {
    /// Builds the guest's root from what the scenario names on this host.
    pub fn new(farm: &'a Farm, scenario: &'a Scenario) -> Result<Rig<'a>> {
        Rig::with_root(farm, scenario, vec![farm.root_of(scenario)?])
    }

    /// Looks at no host path that the scenario names.
    pub fn with_root(
        farm: &'a Farm,
        scenario: &'a Scenario,
        root: Vec<RootImage>,
    ) -> Result<Rig<'a>> {
        let volumes = scenario.volumes.values();
        let filesystems: BTreeSet<&str> = volumes.clone().map(|volume| volume.fs.name()).collect();
        let layers = root.iter().map(|layer| layer.path.clone()).collect();
        let workload = workload::of(scenario);
        let machine = Machine {
            volume_bytes: volumes.map(|volume| volume.size.0).collect(),
            port: workload.port(),
            cpu: scenario.guest.cpu.max(farm.options().cpu_min),
            ..farm.machine(layers, &Vec::from_iter(filesystems), scenario.guest.memory.0)?
        };
        Ok(Rig { farm, scenario, target: target::of(scenario), workload, root, machine })
    }

    /// Everywhere, volumes are numbered in the order of their names.
    pub fn volumes(&self) -> Vec<Volume> {
        self.scenario.volumes.values().cloned().collect()
    }

    pub fn volume_index(&self, name: &str) -> usize {
        self.scenario
            .volumes
            .keys()
            .position(|known| known == name)
            .expect("validation has checked the name")
    }

    pub fn mounts(&self) -> Vec<Mount> {
        let mount = |(name, volume): (&String, &Volume)| Mount {
            path: format!("/{name}"),
            filesystem: volume.fs.name().to_owned(),
            options: volume.mount_options.clone(),
        };
        self.scenario.volumes.iter().map(mount).collect()
    }

    /// A guest with these disks in its drives, not yet mounted. The images do not change.
    pub fn open(&self, images: Vec<Image>, boot: Boot, is_recorded: bool) -> Result<Session> {
        let guest = match boot {
            Boot::Warm => self.farm.pool.take(&self.machine)?,
            Boot::Cold | Boot::ColdAndPatient => Guest::boot(&self.machine)?,
            Boot::FullCpu => Guest::boot(&Machine { cpu: Cpu::Max, ..self.machine.clone() })?,
        };
        let mut timeouts = self.scenario.timeouts.clone();
        if matches!(boot, Boot::ColdAndPatient | Boot::FullCpu) {
            timeouts.start = Span(timeouts.start.0 * HANG_PATIENCE);
            timeouts.check = Span(timeouts.check.0 * HANG_PATIENCE);
        }
        let recorder = Recorder::new(self.volumes(), images, self.farm.scratch())?;
        Ok(Session::new(guest, recorder, timeouts, is_recorded))
    }

    pub fn close(&self, session: Session) -> Result<()> {
        session.close().map(|guest| self.farm.pool.put(guest))
    }

    /// Mounts disks that no crash has touched in a warm guest, does `work`, and cleans up.
    pub fn with_session<T>(
        &self,
        phase: &str,
        images: &[Image],
        is_recorded: bool,
        work: impl FnOnce(&Session) -> Result<T>,
    ) -> Result<T> {
        let session = self.open(images.to_vec(), Boot::Warm, is_recorded)?;
        self.mount_sound(&session)?;
        match work(&session).map_err(|error| session.explain(phase, error)) {
            Err(error) if error.is::<GuestTrouble>() => Err(error),
            // A guest that a wrong scenario has used is as good as any, if it cleans up.
            result => {
                let closed = self.close(session);
                result.and_then(|value| closed.map(|()| value))
            }
        }
    }

    pub(super) fn mount_sound(&self, session: &Session) -> Result<()> {
        match session.mount(self.mounts())? {
            Ok(()) => Ok(()),
            Err(refusal) => anyhow::bail!(
                "{refusal}\n{}",
                crate::text::indent(&session.kernel_log()?, 2).trim_end()
            ),
        }
    }
}
