//! A booted guest, with drives whose content the controller can swap.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use crashfarm_agent::fuse::Served;
use crashfarm_agent::protocol::{Request, encode};
use crashfarm_config::cancel::Cancel;
use crashfarm_config::settings::{Cpu, Filesystem};
use crashfarm_core::Sectors;
use parking_lot::Mutex;

use super::arguments::BootSpec;
use super::fuse_bridge;
use super::process::Qemu;
use super::qmp::Qmp;
use crate::arch::board::MISSING_INSTRUCTION_SIGNS;
use crate::disk::nbd::{Device, Flushing, Refusal};
use crate::disk::{Recorder, nbd};
use crate::machine::{Agent, FuseServers, Machine, MachineFailure, MachineKind, Owners};

pub const BOOT_TIMEOUT: Duration = Duration::from_secs(120);

/// A guest whose agent is ready. Dropping it kills it.
pub struct QemuGuest {
    boot: BootSpec,
    qemu: Arc<Qemu>,
    agent: Arc<Agent>,
    servers: Arc<FuseServers>,
    host_port: Option<u16>,
    qmp: Mutex<Qmp>,
}

impl QemuGuest {
    pub fn boot(boot: BootSpec, timeout: Duration, cancel: &Cancel) -> Result<QemuGuest> {
        let ((qmp, their_qmp), (mut agent, their_agent)) =
            (UnixStream::pair()?, UnixStream::pair()?);
        let mut theirs = vec![their_qmp, their_agent];
        let servers = FuseServers::new(boot.machine.host_view(), Owners::Kept);
        for (volume, &(filesystem, size_bytes)) in boot.machine.volumes.iter().enumerate() {
            let servers = servers.clone();
            theirs.push(serve(move |socket| match filesystem {
                Filesystem::Posix => fuse_bridge::serve(socket, Served::Volume(volume), &servers),
                _ => nbd::serve(socket, &Drive { servers, volume, size_bytes }),
            })?);
        }
        if boot.machine.host_view().is_some() {
            let servers = servers.clone();
            theirs.push(serve(move |socket| fuse_bridge::serve(socket, Served::Host, &servers))?);
        }
        agent.write_all(&encode(&boot.machine.setup()))?;
        let qemu = Arc::new(Qemu::spawn(&boot, theirs)?);
        let booting = qemu.clone();
        let _killed_on_cancel = cancel.on_cancel(move || booting.kill())?;
        let agent = Agent::connect(agent, qemu.starvation.clone())?;
        let connect = || -> Result<(Qmp, Option<u16>)> {
            let mut qmp = Qmp::connect(qmp, BOOT_TIMEOUT).context("starting QEMU")?;
            let port = boot.machine.port.map(|_| qmp.forwarded_port()).transpose()?;
            agent.await_ready(timeout).context("booting the guest")?;
            Ok((qmp, port))
        };
        let connected = connect();
        cancel.check()?;
        let (qmp, host_port) = connected
            .map_err(|error| MachineFailure(format!("{error:#}{}", qemu.diagnostics())))?;
        Ok(QemuGuest { boot, qemu, agent, servers, host_port, qmp: Mutex::new(qmp) })
    }
}

/// Runs a server on a thread of its own, and returns QEMU's end of its socket.
fn serve(
    server: impl FnOnce(&UnixStream) -> io::Result<()> + Send + 'static,
) -> Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    std::thread::spawn(move || {
        // The usual end is that QEMU is killed in the middle of its connection.
        let end = server(&ours);
        tracing::debug!(?end, "QEMU has left a server");
    });
    Ok(theirs)
}

impl Machine for QemuGuest {
    fn agent(&self) -> &Arc<Agent> {
        &self.agent
    }

    fn attach(&self, disks: Option<Arc<Recorder>>) {
        self.servers.attach(disks);
    }

    fn address(&self) -> Option<SocketAddr> {
        Some((Ipv4Addr::LOCALHOST, self.host_port?).into())
    }

    fn kill(&self) {
        self.qemu.kill();
    }

    fn reset(&self) -> Result<()> {
        self.agent.send(Request::Reset)?;
        self.qmp.lock().await_reset().context("waiting for the guest to reset")
    }

    fn diagnostics(&self) -> String {
        self.qemu.diagnostics() + &self.servers.diagnostics()
    }

    fn may_lack_instruction(&self, log: &str) -> bool {
        let log = log.to_lowercase();
        (self.boot.accel, self.boot.machine.cpu) == (MachineKind::Tcg, Cpu::Basic)
            && MISSING_INSTRUCTION_SIGNS.iter().any(|sign| log.contains(sign))
    }
}

struct Drive {
    servers: Arc<FuseServers>,
    volume: usize,
    size_bytes: u64,
}

impl Drive {
    fn disks(&self) -> Option<Arc<Recorder>> {
        self.servers.disks()
    }
}

/// With no disks attached, the kernel's look for a partition table finds zeroes.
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
