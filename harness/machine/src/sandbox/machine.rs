//! A sandbox that has started.

use std::io::{self, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Context, Result};
use crashfarm_agent::caller::Snapshots;
use crashfarm_agent::fuse::DIRECT_BYTES_MAX;
use crashfarm_agent::protocol::{Setup, encode};
use crashfarm_agent::{descriptors, sandbox};
use crashfarm_config::output::Log;
use crashfarm_core::posix::Tree;
use crashfarm_core::{Inode, text};
use crashfarm_image::HostView;
use parking_lot::Mutex;

use super::copy;
use super::copy::VolumeCopy;
use crate::disk::Recorder;
use crate::disk::fuse::Connection;
use crate::machine::{Agent, FuseServers, Machine, MachineFailure, Owners, Starvation};

/// It takes milliseconds, so this only has to outlast a badly overloaded host.
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long an error waits for the last words of a sandbox that may be ending.
const LAST_WORDS_WAIT: Duration = Duration::from_millis(500);
const SHOWN_LINES: usize = 15;

/// A sandbox whose agent is ready. Dropping it kills it.
pub struct Sandbox {
    agent: Arc<Agent>,
    /// The agent's line. The sandbox ends when it closes.
    link: UnixStream,
    servers: Arc<FuseServers>,
    /// One for each volume, once one is needed. `None` if they could not be made or changed.
    copies: Mutex<Option<Vec<VolumeCopy>>>,
    /// The sandbox's base, as the controller reaches it.
    base: PathBuf,
    address: Option<SocketAddr>,
    stderr: Log,
    /// It is disconnected once the sandbox has ended, and `stderr` is whole.
    ended: Mutex<Receiver<()>>,
}

impl Sandbox {
    pub fn start(binary: &Path, setup: &Setup, host: Option<Arc<HostView>>) -> Result<Sandbox> {
        let (mut link, their_link) = UnixStream::pair()?;
        link.write_all(&encode(setup))?;
        let (files, their_files) = descriptors::packet_sockets()?;
        let address = setup.relayed_port.map(|_| send_listener(&files)).transpose()?;
        let mut keeper = Command::new(binary)
            .arg0(sandbox::NAME)
            .stdin(OwnedFd::from(their_link))
            .stdout(their_files)
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("starting {}", binary.display()))?;
        let base = PathBuf::from(format!("/proc/{}/root", keeper.id()));
        let processes = base.join(sandbox::PROCESSES);

        let (stderr, (running, ended)) = (Log::default(), mpsc::channel());
        let mut sink = stderr.clone();
        std::thread::spawn(move || {
            let _ = keeper.stderr.take().map(|mut pipe| io::copy(&mut pipe, &mut sink));
            let _ = keeper.wait();
            drop(running);
        });
        let servers = FuseServers::new(host, Owners::One);
        serve_mounts(files, servers.clone(), processes.clone());

        let agent = Agent::connect(link.try_clone()?, Starvation::of_all_in(processes))?;
        let (copies, ended) = (Mutex::new(Some(Vec::new())), Mutex::new(ended));
        let sandbox = Sandbox { agent, link, servers, copies, base, address, stderr, ended };
        match sandbox.agent.await_ready(START_TIMEOUT) {
            Ok(()) => Ok(sandbox),
            Err(error) => {
                let cause = sandbox.last_words().unwrap_or_else(|| error.to_string());
                Err(MachineFailure(cause)).context("starting the sandbox")
            }
        }
    }

    fn hold(&self, mut copies: Vec<VolumeCopy>, trees: &[Tree]) -> io::Result<Vec<VolumeCopy>> {
        for volume in copies.len()..trees.len() {
            copies.push(VolumeCopy::new(&self.base.join(sandbox::room_of(volume)))?);
        }
        copies.iter_mut().zip(trees).try_for_each(|(copy, tree)| copy.hold(tree))?;
        Ok(copies)
    }

    fn last_words(&self) -> Option<String> {
        let _ = self.ended.lock().recv_timeout(LAST_WORDS_WAIT);
        Some(text::last_lines(&self.stderr.text(), SHOWN_LINES)).filter(|lines| !lines.is_empty())
    }
}

/// Gives the agent a socket that listens on the host's loopback, and returns its address.
fn send_listener(files: &OwnedFd) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    descriptors::send(files, &(), &listener)?;
    listener.local_addr()
}

/// Serves each FUSE device that the agent sends. `processes` is the sandbox's /proc.
fn serve_mounts(files: OwnedFd, servers: Arc<FuseServers>, processes: PathBuf) {
    std::thread::spawn(move || {
        while let Ok((served, device)) = descriptors::receive(&files) {
            let mut snapshots = Snapshots::new(processes.clone());
            let snapshot = Box::new(move |thread| snapshots.take(thread));
            let (transfer_bytes_max, owner) = (DIRECT_BYTES_MAX, (0, 0));
            servers.start(served, Connection { device, transfer_bytes_max, owner, snapshot });
        }
    });
}

impl Machine for Sandbox {
    fn agent(&self) -> &Arc<Agent> {
        &self.agent
    }

    fn attach(&self, disks: Option<Arc<Recorder>>) {
        self.servers.attach(disks);
    }

    fn copy_in(&self, trees: &[Tree]) -> bool {
        if !trees.iter().all(copy::fits) {
            return false;
        }
        let mut copies = self.copies.lock();
        // The host may have run out of inotify's watches, or a tree may hold a device.
        let complain = |error: &io::Error| tracing::warn!("a sandbox goes on by FUSE: {error}");
        *copies = copies.take().and_then(|it| self.hold(it, trees).inspect_err(complain).ok());
        copies.is_some()
    }

    fn opened_files(&self) -> Option<Vec<Vec<Inode>>> {
        self.copies.lock().as_mut()?.iter_mut().map(VolumeCopy::opened).collect()
    }

    fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    fn kill(&self) {
        let _ = self.link.shutdown(Shutdown::Both);
    }

    /// A sandbox has no kernel of its own to reset, and nothing is synced when it is killed.
    fn reset(&self) -> Result<()> {
        self.kill();
        Ok(())
    }

    fn diagnostics(&self) -> String {
        let quote =
            |lines: String| format!("\nthe sandbox said:\n{}", text::indent(&lines, 2).trim_end());
        self.last_words().map(quote).unwrap_or_default() + &self.servers.diagnostics()
    }

    fn may_lack_instruction(&self, _: &str) -> bool {
        false
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.kill();
    }
}
