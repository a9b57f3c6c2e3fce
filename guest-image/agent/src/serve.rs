//! The agent's loop: take a request, do it, answer.
//!
//! A request that may wait for a disk runs on its own thread, so that output keeps flowing and
//! `Drain` and `Reset` are heard while the controller has the disks frozen.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind};
use std::os::fd::AsFd;
use std::process::{Child, Command};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::account::Account;
use crate::files::{self, Stamp};
use crate::identity::Identity;
use crate::ipc::Ipc;
use crate::launch::launch;
use crate::link::Link;
use crate::posix::PosixVolumes;
use crate::process::Processes;
use crate::protocol::{self, Answer, Call, CallId, Message, Mount, Refusal, Request, VolumeUsage};
use crate::root::Root;
use crate::{fuse, members, settled};

/// What a guest and a sandbox do each in their own way.
pub trait Machine {
    /// Begins a session by mounting its volumes.
    fn open(&mut self, mounts: &[Mount], is_recorded: bool) -> Result<()>;

    /// Undoes as much as `open` has done. No process is left by then.
    fn close(&mut self) -> Result<()>;

    /// Starts a command as a user, or else as root.
    fn start(&self, command: &mut Command, user: Option<&Account>) -> io::Result<Child>;

    /// Serves a request that is not the same on every machine.
    fn handle(&mut self, request: Request) -> Result<Handled>;
}

/// An answer, or the way to get it.
pub enum Handled {
    Now(Answer),
    /// Work that may wait for a disk.
    Later(Box<dyn FnOnce() -> Result<Answer> + Send>),
}

/// Marks an error as the kernel's refusal to mount a volume.
#[derive(Debug)]
pub struct MountOf(pub usize);

impl std::fmt::Display for MountOf {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "mounting volume {}", self.0)
    }
}

pub struct Agent<M> {
    machine: M,
    link: Link,
    identity: Identity,
    ipc: Ipc,
    /// Whether commands may be forks of templates.
    pub forks: bool,
    root: Root,
    volumes: PosixVolumes,
    processes: Processes,
    session: Option<Session>,
    slow_requests: Vec<JoinHandle<()>>,
}

struct Session {
    mounts: Vec<Mount>,
    /// For each volume, the change time of every file at the last `Usage`.
    stamps: BTreeMap<String, Vec<(std::path::PathBuf, Stamp)>>,
}

impl<M: Machine> Agent<M> {
    pub fn new(machine: M, link: Link, root: Root, volumes: PosixVolumes) -> Result<Self> {
        Ok(Agent {
            processes: Processes::new(link.clone(), volumes.clone())?,
            identity: Identity::new()?,
            ipc: Ipc::new()?,
            forks: false,
            session: None,
            slow_requests: Vec::new(),
            machine,
            link,
            root,
            volumes,
        })
    }

    pub fn serve(mut self, mut requests: BufReader<File>) -> Result<Infallible> {
        self.link.send(&Message::Ready);
        loop {
            if requests.buffer().is_empty() {
                self.processes.pump_until_readable(requests.get_ref().as_fd());
            }
            let Call { id, request } =
                protocol::decode(&mut requests).context("reading a request")?;
            match self.handle(id, request) {
                Ok(Handled::Now(answer)) => reply(&self.link, id, Ok(answer)),
                Ok(Handled::Later(work)) => {
                    let link = self.link.clone();
                    self.slow_requests.retain(|request| !request.is_finished());
                    self.slow_requests.push(std::thread::spawn(move || reply(&link, id, work())));
                }
                Err(error) => reply(&self.link, id, Err(error)),
            }
        }
    }

    fn handle(&mut self, id: CallId, request: Request) -> Result<Handled> {
        match request {
            Request::Open { mounts, flushes, is_new_boot } => {
                if is_new_boot {
                    self.identity.renew_boot_id()?;
                }
                self.open(mounts, flushes)?
            }
            Request::Close { kept } => self.close(&kept)?,
            Request::Spawn(spawn) => {
                // A template may have read a file that has been changed since.
                let may_fork = self.forks && !self.root.is_written()?;
                let start = |command: &mut _, user: Option<&_>| self.machine.start(command, user);
                self.processes.spawn(id, &spawn, |it| launch(it, start), may_fork)?
            }
            Request::Input { process, bytes } => self.processes.input(process, &bytes)?,
            Request::Feed { process, bytes } => {
                let feed = self.processes.feed(process, bytes)?;
                return Ok(Handled::Later(Box::new(move || Ok(feed().map(|()| Answer::Done)?))));
            }
            Request::Processes => return Ok(Handled::Now(Answer::Names(self.processes.names()))),
            Request::ChangedPaths => {
                return Ok(Handled::Now(Answer::Names(self.root.changed_paths())));
            }
            Request::CloseInput { process } => self.processes.close_input(process),
            Request::Resize { process, window } => self.processes.resize(process, window)?,
            Request::Signal { process, signal } => self.processes.signal(process, signal)?,
            Request::SignalMember { process, volume, signal } => {
                self.processes.signal_member(process, self.mount_point(volume)?.as_ref(), signal)?
            }
            Request::Change { volume, path, change } => {
                let path = std::path::Path::new(self.mount_point(volume)?).join(path);
                members::change(&path, change)
                    .with_context(|| format!("changing {}", path.display()))?
            }
            Request::KillAll => self.processes.kill_all(&[])?,
            Request::TerminateAll { timeout } => self.processes.terminate_all(timeout)?,
            Request::OrderStores => self.volumes.order_stores(),
            Request::Drain => self.processes.drain(),
            Request::Remove { path } => match fs::remove_file(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed.with_context(|| format!("removing {path}"))?,
            },
            Request::Write { path, text } => {
                fs::write(&path, text).with_context(|| format!("writing {path}"))?
            }
            Request::IsSettled { port } => {
                let is_settled = port.map_or_else(settled::is_idle, settled::is_listening);
                return Ok(Handled::Now(Answer::IsSettled(is_settled)));
            }
            Request::FileValues { volume, with_modes } => {
                let values = files::values(self.mount_point(volume)?, with_modes)?;
                return Ok(Handled::Now(Answer::FileValues(values)));
            }
            Request::Usage => {
                let session = self.session.as_mut().context("no session is open")?;
                let usage = session.mounts.clone().into_iter().map(|it| session.usage(it.path));
                return Ok(Handled::Now(Answer::Usage(usage.collect())));
            }
            request => return self.machine.handle(request),
        }
        Ok(Handled::Now(Answer::Done))
    }

    fn mount_point(&self, volume: usize) -> Result<&str> {
        Ok(&self.session.as_ref().context("no session is open")?.mounts[volume].path)
    }

    fn open(&mut self, mounts: Vec<Mount>, is_recorded: bool) -> Result<()> {
        ensure!(self.session.is_none(), "a session is already open");
        if !self.processes.has_any() {
            let is_new_root = self.root.refresh(&mounts)?;
            self.processes.forks.end(|_| is_new_root);
            if self.forks { self.ipc.clear() } else { self.ipc.replace() }?;
            self.identity.clean_devices()?;
        }
        let Session { mounts, .. } =
            self.session.insert(Session { mounts, stamps: BTreeMap::new() });
        for mount in &*mounts {
            // The root has it already, unless it lies behind a link or in /dev.
            fs::create_dir_all(&mount.path).with_context(|| format!("making {}", mount.path))?;
        }
        self.machine.open(mounts, is_recorded)?;
        self.volumes.open(mounts, is_recorded)
    }

    fn close(&mut self, kept: &[CallId]) -> Result<()> {
        self.processes.kill_all(kept)?;
        let Session { mounts, .. } = self.session.take().context("no session is open")?;
        if !kept.is_empty() && mounts.iter().any(|it| fuse::is_busy(&it.path)) {
            self.processes.kill_all(&[])?;
        }
        for request in self.slow_requests.drain(..) {
            let _ = request.join();
        }
        self.volumes.close();
        self.machine.close()
    }
}

impl Session {
    fn usage(&mut self, root: String) -> VolumeUsage {
        let all = files::walk(&root).into_iter();
        let stamps: Vec<_> = all.map(|(path, meta)| (path, Stamp::of_change(&meta))).collect();
        // Files are stamped by the tick, and on a busy host a tick can come seconds late. A change
        // in the tick of the one before would not show.
        while stamps.iter().any(|(_, stamp)| *stamp == Stamp::now()) {
            std::thread::sleep(Duration::from_millis(1));
        }
        let usage = match self.stamps.get(&root) {
            Some(before) if *before != stamps => VolumeUsage::Changed,
            _ if stamps.len() > 1 => VolumeUsage::Unchanged,
            _ => VolumeUsage::Empty,
        };
        self.stamps.insert(root, stamps);
        usage
    }
}

fn reply(link: &Link, id: CallId, result: Result<Answer>) {
    let result = result.map_err(|error| match error.downcast_ref::<MountOf>() {
        Some(&MountOf(volume)) => Refusal::Mount { volume, cause: error.root_cause().to_string() },
        None => Refusal::Other(format!("{error:#}")),
    });
    if id != CallId::UNANSWERED {
        link.send(&Message::Reply { id, result });
    }
}
