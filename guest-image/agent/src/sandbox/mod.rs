//! The agent as the first process of a sandbox: new namespaces on the host's own kernel.
//!
//! The controller starts it with the link as its standard input, and with a socket for
//! [`descriptors`] as its standard output.

mod base;
mod confine;
mod keeper;
mod memory;
mod renames;
mod room;

use std::convert::Infallible;
use std::io::{self, stdin, stdout};
use std::os::fd::AsFd;
use std::process::{Child, Command, ExitCode};

use anyhow::{Result, bail};
use base::Base;
pub use base::PROCESSES;
use memory::KillLog;
pub use room::room_of;

use crate::account::Account;
use crate::arch::RENAMING_CALLS;
use crate::filter::Action;
use crate::fuse::{self, DIRECT_BYTES_MAX, HOST_MOUNT, Served};
use crate::link::Link;
use crate::posix::{self, PosixVolumes};
use crate::protocol::{Answer, COPY, Mount, POSIX, Request};
use crate::root::Root;
use crate::serve::{Agent, Handled, Machine};
use crate::{descriptors, intercept, network};

/// The name under which the crashfarm binary is a sandbox.
pub const NAME: &str = "crashfarm-sandbox";

pub fn main() -> ExitCode {
    let Err(error) = run();
    eprintln!("{error:#}");
    ExitCode::FAILURE
}

fn run() -> Result<Infallible> {
    keeper::enter_namespaces(stdin().as_fd())?;
    let (link, requests, setup) = Link::open(stdin().as_fd().try_clone_to_owned()?.into())?;
    let base = Base::enter(&setup.folders)?;
    (0..setup.volumes).try_for_each(room::make)?;
    // Without privileges, overlayfs can keep its notes only in attributes of the user.
    let root = Root::new(base.layers.clone(), &setup, &["userxattr"])?;
    let volumes = PosixVolumes::default();
    if let Some(port) = setup.relayed_port {
        let ((), listener) = descriptors::receive(stdout())?;
        network::relay_all(listener.into(), port, volumes.clone());
    }
    let kills = setup.process_bytes_max.map(memory::limit_processes).unwrap_or_default();
    let sandbox = Sandbox { base, volumes: volumes.clone(), mounted: Vec::new(), kills };
    if setup.has_served_files() {
        std::fs::create_dir(HOST_MOUNT)?;
        sandbox.mount(Served::Host, HOST_MOUNT)?;
    }
    let mut agent = Agent::new(sandbox, link, root, volumes)?;
    agent.forks = setup.forks;
    agent.serve(requests)
}

struct Sandbox {
    base: Base,
    volumes: PosixVolumes,
    mounted: Vec<Mount>,
    kills: KillLog,
}

impl Sandbox {
    /// Mounts a filesystem, and gives its device away. So when the controller ends, nothing waits
    /// for an answer any more.
    fn mount(&self, served: Served, path: &str) -> Result<()> {
        let device = self.base.open_fuse()?;
        served.mount(&device, path, DIRECT_BYTES_MAX)?;
        Ok(descriptors::send(stdout(), &served, device)?)
    }
}

impl Machine for Sandbox {
    fn open(&mut self, mounts: &[Mount], _: bool) -> Result<()> {
        self.kills.clear();
        for (index, mount) in mounts.iter().enumerate() {
            match &*mount.filesystem {
                POSIX => self.mount(Served::Volume(index), &mount.path)?,
                COPY => room::show(&self.base, index, &mount.path, mount.options.parse()?)?,
                other => bail!("a sandbox has no disk for {other}"),
            }
            self.mounted.push(mount.clone());
        }
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.mounted.drain(..).try_for_each(|Mount { path, filesystem, .. }| {
            if filesystem == COPY {
                room::widen(&path)?;
            }
            fuse::unmount(&path)
        })
    }

    fn start(&self, command: &mut Command, user: Option<&Account>) -> io::Result<Child> {
        confine::run_as(command, user);
        // A real `sync` would wait for the host's disks.
        let filter = match self.volumes.are_recorded() {
            true => self.volumes.holding(confine::filter()),
            false => posix::on_syncs(confine::filter(), Action::Succeed),
        };
        let volumes = self.volumes.clone();
        intercept::spawn(command, &filter.on(RENAMING_CALLS, Action::Hold), move |call| {
            renames::prepare(&call);
            volumes.answer(call);
        })
    }

    fn handle(&mut self, request: Request) -> Result<Handled> {
        match request {
            Request::Sync => {
                let volumes = self.volumes.clone();
                Ok(Handled::Later(Box::new(move || {
                    volumes.sync();
                    Ok(Answer::Done)
                })))
            }
            Request::KernelLog => Ok(Handled::Now(Answer::Text(self.kills.text()))),
            // The server's port is always relayed, and the kernel is not ours to watch.
            Request::Expose { .. } | Request::StopFaults | Request::WatchDirty => {
                Ok(Handled::Now(Answer::Done))
            }
            other => bail!("only a guest can do {other:?}"),
        }
    }
}
