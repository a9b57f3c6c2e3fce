//! A booted guest, with drives whose content the controller can swap.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use crashfarm_agent::protocol::Request;
use parking_lot::Mutex;

use super::Machine;
use super::agent::Agent;
use super::qemu::Qemu;
use super::qmp::Qmp;
use crate::disk::nbd::{self, Device, Flushing, Refusal};
use crate::disk::{Recorder, Sectors};

const BOOT_PATIENCE: Duration = Duration::from_secs(120);

/// The disks that a guest's drives show. Between sessions there are none.
type Bay = Arc<Mutex<Option<Arc<Recorder>>>>;

/// Dropping a guest kills it.
pub struct Guest {
    machine: Machine,
    pub(super) qemu: Qemu,
    pub(super) agent: Arc<Agent>,
    pub(super) bay: Bay,
    pub(super) host_port: Option<u16>,
    qmp: Mutex<Qmp>,
}

impl Guest {
    pub fn boot(machine: &Machine) -> Result<Guest> {
        Guest::boot_within(machine, BOOT_PATIENCE)
    }

    pub(super) fn boot_within(machine: &Machine, patience: Duration) -> Result<Guest> {
        let ((qmp, their_qmp), (agent, their_agent)) = (UnixStream::pair()?, UnixStream::pair()?);
        let mut theirs = vec![their_qmp, their_agent];
        let bay = Bay::default();
        for (volume, &size_bytes) in machine.volume_bytes.iter().enumerate() {
            let (ours, their_volume) = UnixStream::pair()?;
            theirs.push(their_volume);
            let drive = Drive { bay: bay.clone(), volume, size_bytes };
            std::thread::spawn(move || {
                // The usual end is that QEMU is killed in the middle of its connection.
                let end = nbd::serve(&ours, &drive);
                tracing::debug!(?end, volume, "the NBD client has left");
            });
        }
        let qemu = Qemu::spawn(machine, theirs)?;
        let agent = Agent::connect(agent, qemu.starvation.clone())?;
        let blame = |phase: &'static str| |error: anyhow::Error| qemu.blame(phase, &error);
        let mut qmp = Qmp::connect(qmp, BOOT_PATIENCE).map_err(blame("starting QEMU"))?;
        let host_port = machine.port.map(|_| qmp.forwarded_port()).transpose();
        let host_port = host_port.map_err(blame("forwarding a port"))?;
        agent.await_ready(patience).map_err(blame("booting the guest"))?;
        Ok(Guest { machine: machine.clone(), qemu, agent, bay, host_port, qmp: Mutex::new(qmp) })
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    pub fn is_alive(&self) -> bool {
        !self.agent.is_gone()
    }

    /// Has the guest reset itself through sysrq, and returns when QEMU has seen it do so.
    pub(super) fn reset(&self) -> Result<()> {
        self.agent.send(Request::Reset)?;
        self.qmp.lock().await_reset().context("waiting for the guest to reset")
    }
}

struct Drive {
    bay: Bay,
    volume: usize,
    size_bytes: u64,
}

impl Drive {
    fn disks(&self) -> Option<Arc<Recorder>> {
        self.bay.lock().clone()
    }
}

/// With no disks in the bay, the kernel's look for a partition table finds zeroes.
impl Device for Drive {
    fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    fn read(&self, sectors: Sectors) -> Result<Vec<u8>, Refusal> {
        let blank = || Ok(vec![0; sectors.byte_count() as usize]);
        self.disks().map_or_else(blank, |disks| disks.read(self.volume, sectors))
    }

    fn write(&self, sectors: Sectors, bytes: Option<&[u8]>) -> Result<(), Refusal> {
        self.disks().ok_or(Refusal::Error)?.write(self.volume, sectors, bytes)
    }

    fn flush(&self) -> Result<Flushing, Refusal> {
        self.disks().ok_or(Refusal::Error)?.flush(self.volume)
    }
}
