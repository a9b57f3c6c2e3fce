//! The agent's loop: take a request, do it, answer.
//!
//! A request that may wait for a disk runs on its own thread, so that output keeps flowing and
//! `Drain` and `Reset` are heard while the controller has the disks frozen.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::background::Task;
use crate::boot::Disks;
use crate::busy_machine::BusyMachine;
use crate::files::{self, Stamp};
use crate::identity::Identity;
use crate::journal::Journal;
use crate::kernel_log::KernelLog;
use crate::link::Link;
use crate::process::Processes;
use crate::protocol::{self, Answer, Call, CallId, Message, Mount, Refusal, Request, VolumeUsage};
use crate::root::Root;
use crate::trace::Trace;
use crate::writeback::EarlyWriteback;
use crate::{network, space, volume, writeback};

pub fn serve(disks: Disks) -> Result<Infallible> {
    let (link, mut port) = Link::open()?;
    let mut agent = Agent {
        processes: Processes::new(link.clone())?,
        identity: Identity::new()?,
        root: Root::new(&disks)?,
        busy_machine: None,
        session: None,
        disks,
        link,
    };
    agent.link.send(&Message::Ready);
    loop {
        if port.buffer().is_empty() {
            agent.processes.pump_until_readable(port.get_ref().as_fd());
        }
        let Call { id, request } = protocol::decode(&mut port).context("reading a request")?;
        if let Some(result) = agent.handle(id, request).transpose() {
            reply(&agent.link, id, result);
        }
    }
}

fn reply(link: &Link, id: CallId, result: Result<Answer>) {
    let result = result.map_err(|error| match error.downcast_ref::<MountOf>() {
        Some(&MountOf(volume)) => Refusal::Mount { volume, cause: error.root_cause().to_string() },
        None => Refusal::Other(format!("{error:#}")),
    });
    link.send(&Message::Reply { id, result });
}

/// Marks an error as the kernel's refusal to mount a volume.
#[derive(Debug)]
struct MountOf(usize);

impl std::fmt::Display for MountOf {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "mounting volume {}", self.0)
    }
}

struct Agent {
    link: Link,
    disks: Disks,
    identity: Identity,
    root: Root,
    /// It is there while calls are held.
    busy_machine: Option<BusyMachine>,
    processes: Processes,
    session: Option<Session>,
}

struct Session {
    /// Each mounted volume with its disk.
    mounted: Vec<(String, Mount)>,
    opened: Stamp,
    /// For each volume, the change time of every file at the last `Usage`.
    stamps: BTreeMap<String, Vec<(std::path::PathBuf, Stamp)>>,
    kernel_log: KernelLog,
    ballast: BTreeMap<usize, Vec<File>>,
    space_watch: Option<Task>,
    trace: Option<Trace>,
    tasks: Vec<Task>,
    slow_requests: Vec<JoinHandle<()>>,
}

impl Agent {
    /// `None` means that the answer follows from another thread.
    fn handle(&mut self, id: CallId, request: Request) -> Result<Option<Answer>> {
        match request {
            Request::Open { mounts, flushes, is_new_boot } => {
                if is_new_boot {
                    self.identity.renew_boot_id()?;
                }
                self.open(mounts, flushes)?
            }
            Request::HoldCalls => {
                self.busy_machine.get_or_insert_with(|| BusyMachine::start(self.link.clone()));
            }
            Request::Close => self.close()?,
            Request::Spawn(spawn) => {
                self.processes.spawn(id, &spawn, self.busy_machine.as_ref())?
            }
            Request::Input { process, bytes } => self.processes.input(process, &bytes)?,
            Request::CloseInput { process } => self.processes.close_input(process),
            Request::Resize { process, window } => self.processes.resize(process, window)?,
            Request::Signal { process, signal } => self.processes.signal(process, signal)?,
            Request::KillAll => self.processes.kill_all()?,
            Request::TerminateAll { timeout } => self.processes.terminate_all(timeout)?,
            Request::Drain => {
                self.processes.drain();
                self.session.iter().flat_map(|session| &session.trace).for_each(Trace::drain);
            }
            Request::Remove { path } => match fs::remove_file(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed.with_context(|| format!("removing {path}"))?,
            },
            Request::Read { path } => {
                let text = fs::read_to_string(&path).with_context(|| format!("reading {path}"))?;
                return Ok(Some(Answer::Text(text)));
            }
            Request::Write { path, text } => {
                fs::write(&path, text).with_context(|| format!("writing {path}"))?
            }
            Request::Reset => fs::write("/proc/sysrq-trigger", "b")?,
            request => {
                let session = self.session.as_mut().context("no session is open")?;
                return session.handle(&self.link, self.busy_machine.as_ref(), id, request);
            }
        }
        Ok(Some(Answer::Done))
    }

    fn open(&mut self, mounts: Vec<Mount>, flushes: bool) -> Result<()> {
        ensure!(self.session.is_none(), "a session is already open");
        self.root.refresh(&mounts)?;
        self.identity.clean_devices()?;
        let session = self.session.insert(Session {
            mounted: Vec::new(),
            opened: Stamp::now(),
            stamps: BTreeMap::new(),
            kernel_log: KernelLog::from_now()?,
            ballast: BTreeMap::new(),
            space_watch: None,
            trace: None,
            tasks: Vec::new(),
            slow_requests: Vec::new(),
        });
        for (index, mount) in mounts.into_iter().enumerate() {
            let disk = self.disks.get(&protocol::volume_serial(index));
            let disk = disk.with_context(|| format!("no disk for {}", mount.path))?;
            volume::prepare(disk, flushes)?;
            volume::mount(disk, &mount).context(MountOf(index))?;
            session.mounted.push((disk.clone(), mount));
        }
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.processes.kill_all()?;
        self.busy_machine = None;
        let mut session = self.session.take().context("no session is open")?;
        for request in session.slow_requests.drain(..) {
            let _ = request.join();
        }
        let mounted = std::mem::take(&mut session.mounted);
        drop(session);
        mounted.iter().try_for_each(|(disk, mount)| volume::unmount(disk, mount))
    }
}

impl Session {
    fn handle(
        &mut self,
        link: &Link,
        busy_machine: Option<&BusyMachine>,
        id: CallId,
        request: Request,
    ) -> Result<Option<Answer>> {
        let between_calls = || busy_machine.context("no calls are held");
        match request {
            Request::Sync => {
                return self.in_thread(link, id, || {
                    rustix::fs::sync();
                    Ok(Answer::Done)
                });
            }
            Request::Layout { volume, select } => {
                let (root, opened) = (self.root(volume)?, self.opened);
                let find = move || files::layout(&root, &select, opened).map(Answer::Layout);
                return self.in_thread(link, id, find);
            }
            Request::Usage => {
                let usage = self.roots().into_iter().map(|root| self.usage(root));
                return Ok(Some(Answer::Usage(usage.collect())));
            }
            Request::KernelLog => return Ok(Some(Answer::Text(self.kernel_log.read()))),
            Request::Expose { port } => self.tasks.extend(network::expose(port)?),
            Request::Fill { volume, free_bytes } => {
                self.space_watch = None;
                space::ensure_free(&self.root(volume)?, free_bytes)?;
                self.ballast.insert(volume, vec![space::ballast(&self.root(volume)?, free_bytes)?]);
                let filled = self.ballast.keys().map(|&it| (it, self.mounted[it].1.clone()));
                self.space_watch = Some(space::watch(link.clone(), filled.collect())?);
            }
            Request::FillFurther { volume, free_bytes } => {
                // A volume that has no room for the ballast's own file is full enough.
                let more = space::ballast(&self.root(volume)?, free_bytes);
                self.ballast.entry(volume).or_default().extend(more);
            }
            Request::Unfill { volume } => drop(self.ballast.remove(&volume)),
            Request::EarlyWriteback { seed } => {
                between_calls()?.write_back(EarlyWriteback::new(self.roots(), self.opened, seed));
            }
            Request::CommitJournal { volume, after_any_call, seed } => {
                between_calls()?.commit(self.journal(volume)?, after_any_call, seed);
            }
            Request::CommitJournalEvery { volume, every } => {
                self.tasks.push(self.journal(volume)?.commit_every(every, link.clone()));
            }
            Request::WatchDirty => self.tasks.push(writeback::watch_dirty(link.clone())),
            Request::Trace { on } => {
                // The old one first, or its end would switch the new one off.
                self.trace = None;
                self.trace = on.then(|| Trace::begin(link, &self.mounted)).flatten();
            }
            Request::StopFaults => {
                busy_machine.into_iter().for_each(BusyMachine::stop);
                self.space_watch = None;
                self.tasks.clear();
                self.ballast.clear();
            }
            other => unreachable!("{other:?} needs no session"),
        }
        Ok(Some(Answer::Done))
    }

    fn in_thread(
        &mut self,
        link: &Link,
        id: CallId,
        work: impl FnOnce() -> Result<Answer> + Send + 'static,
    ) -> Result<Option<Answer>> {
        let link = link.clone();
        self.slow_requests.retain(|request| !request.is_finished());
        self.slow_requests.push(std::thread::spawn(move || reply(&link, id, work())));
        Ok(None)
    }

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

    fn journal(&self, volume: usize) -> Result<Journal> {
        Journal::of(volume, &self.mounted.get(volume).context("no such volume")?.1)
    }

    fn root(&self, volume: usize) -> Result<String> {
        Ok(self.mounted.get(volume).context("no such volume")?.1.path.clone())
    }

    fn roots(&self) -> Vec<String> {
        self.mounted.iter().map(|(_, mount)| mount.path.clone()).collect()
    }
}
