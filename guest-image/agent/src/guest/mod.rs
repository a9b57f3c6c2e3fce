//! The agent as the init of a QEMU guest, with real disks and a kernel of its own.

pub(crate) mod boot;
mod busy_machine;
mod disk;
mod forced_syncs;
mod journal;
mod kernel_log;
mod lister;
mod refusals;
mod relay;
mod resize;
mod session;
pub(crate) mod space;
mod tracefs;
mod writeback;

use std::collections::btree_map::{BTreeMap, Entry};
use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode};
use std::sync::Arc;

use anyhow::{Context, Result};
use boot::Disks;
use busy_machine::BusyMachine;
use lister::Lister;
use relay::Relay;
use session::Session;

use crate::account::Account;
use crate::caller::Snapshots;
use crate::filter::Filter;
use crate::fuse::{HOST_MOUNT, Served};
use crate::link::Link;
use crate::listing::Listing;
use crate::posix::PosixVolumes;
use crate::protocol::{self, AGENT_PORT, Answer, GUEST_ADDRESS, Mount, RELAY_PORT, Request, Setup};
use crate::root::Root;
use crate::serve::{Agent, Handled, Machine, MountOf};
use crate::{intercept, network};

/// Runs as process 1. Returning makes the kernel panic, which ends QEMU.
pub fn main() -> ExitCode {
    if !rustix::process::getpid().is_init() {
        eprintln!("the crashfarm agent runs only as the first process of a guest");
        return ExitCode::FAILURE;
    }
    let Err(error) = run();
    eprintln!("agent: {error:#}");
    ExitCode::FAILURE
}

fn run() -> Result<Infallible> {
    let disks = boot::bring_up()?;
    let (link, requests, setup) = Link::open(boot::open_port(AGENT_PORT)?)?;
    if setup.has_served_files() {
        fs::create_dir(HOST_MOUNT)?;
        let port = Arc::new(boot::open_port(&Served::Host.port_name())?);
        Relay::mount(Served::Host, HOST_MOUNT, port, (0, 0), None)?;
    }
    let root = Root::new(boot::mount_layers(&disks)?, &setup, &["redirect_dir=on"])?;
    let volumes = PosixVolumes::default();
    if let Some(port) = setup.relayed_port {
        network::relay_all(TcpListener::bind((GUEST_ADDRESS, RELAY_PORT))?, port, volumes.clone());
    }
    let guest = Guest {
        link: link.clone(),
        volumes: volumes.clone(),
        ports: BTreeMap::new(),
        busy_machine: None,
        session: None,
        setup,
        disks,
    };
    Agent::new(guest, link, root, volumes)?.serve(requests)
}

struct Guest {
    link: Link,
    setup: Setup,
    disks: Disks,
    volumes: PosixVolumes,
    /// The serial port of each posix volume that has been mounted.
    ports: BTreeMap<usize, Arc<File>>,
    /// It is there while calls are held.
    busy_machine: Option<BusyMachine>,
    session: Option<Session>,
}

impl Guest {
    fn relay(&mut self, volume: usize, path: &str, is_recorded: bool) -> Result<Relay> {
        let served = Served::Volume(volume);
        let owner = self.owner()?;
        let port = match self.ports.entry(volume) {
            Entry::Occupied(port) => port.into_mut(),
            Entry::Vacant(slot) => slot.insert(Arc::new(boot::open_port(&served.port_name())?)),
        };
        let snapshots = is_recorded.then(|| Snapshots::new("/proc".into()));
        Relay::mount(served, path, port.clone(), owner, snapshots)
    }

    /// The user and the group that the target runs as.
    fn owner(&self) -> Result<(u32, u32)> {
        let user = self.setup.user.as_deref().map(Account::find).transpose()?;
        Ok(user.map_or((0, 0), |user| (user.uid, user.gid)))
    }

    fn list_files(&mut self, skipped: &[Vec<u64>], with_content: bool) -> Result<Vec<Listing>> {
        let owner = self.owner()?.0;
        let volumes = self.session()?.mounted.iter().zip(skipped);
        volumes
            .map(|((_, mount), skipped)| Lister { mount, skipped, with_content, owner }.list())
            .collect()
    }

    fn session(&mut self) -> Result<&mut Session> {
        self.session.as_mut().context("no session is open")
    }
}

impl Machine for Guest {
    fn open(&mut self, mounts: &[Mount], is_recorded: bool) -> Result<()> {
        self.session = Some(Session::new()?);
        for (index, mount) in mounts.iter().enumerate() {
            if mount.is_posix() {
                let relay = self.relay(index, &mount.path, is_recorded)?;
                self.session()?.relays.push(relay);
            } else {
                let disk = self.disks.get(&protocol::volume_serial(index)).cloned();
                let disk = disk.with_context(|| format!("no disk for {}", mount.path))?;
                disk::prepare(&disk, is_recorded)?;
                disk::mount(&disk, mount).context(MountOf(index))?;
                self.session()?.mounted.push((disk, mount.clone()));
            }
        }
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.busy_machine = None;
        self.session.take().map_or(Ok(()), Session::close)
    }

    fn start(&self, command: &mut Command, user: Option<&Account>) -> io::Result<Child> {
        if let Some(user) = user {
            command.uid(user.uid).gid(user.gid);
        }
        if self.volumes.are_recorded() {
            let (filter, volumes) = (self.volumes.holding(Filter::default()), self.volumes.clone());
            return intercept::spawn(command, &filter, move |call| volumes.answer(call));
        }
        match &self.busy_machine {
            Some(machine) => intercept::spawn(command, &machine.filter(), machine.inbox()),
            None => command.spawn(),
        }
    }

    fn handle(&mut self, request: Request) -> Result<Handled> {
        match request {
            Request::HoldCalls => {
                self.busy_machine.get_or_insert_with(|| BusyMachine::start(self.link.clone()));
            }
            Request::Sync => {
                let volumes = self.volumes.clone();
                return Ok(Handled::Later(Box::new(move || {
                    rustix::fs::sync();
                    volumes.sync();
                    Ok(Answer::Done)
                })));
            }
            Request::Expose { .. } if self.setup.relayed_port.is_some() => {}
            Request::ListFiles { skipped, with_content } => {
                let listings = self.list_files(&skipped, with_content);
                return Ok(Handled::Now(Answer::Listings(
                    listings.map_err(|it| format!("{it:#}")),
                )));
            }
            Request::Reset => fs::write("/proc/sysrq-trigger", "b")?,
            request => {
                let session = self.session.as_mut().context("no session is open")?;
                return session.handle(&self.link, self.busy_machine.as_mut(), request);
            }
        }
        Ok(Handled::Now(Answer::Done))
    }
}
