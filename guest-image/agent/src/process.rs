//! The processes of a session: starting them, forwarding their output, and reaping them.
//!
//! As process 1 the agent inherits every orphan, so nothing that forks away outlives `kill_all`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::{Errno, ioctl_fionbio};
use rustix::process::{
    Pid, Signal, WaitOptions, getpgid, kill_process, kill_process_group, test_kill_process_group,
    wait,
};

use crate::forks::Forks;
use crate::launch::Launched;
use crate::link::Link;
use crate::posix::PosixVolumes;
use crate::protocol::{CallId, Exit, Message, PATH, Spawn, Stream, Window};
use crate::{procfs, terminal};

/// How long a process may leave its input full. Nothing else is served meanwhile.
const INPUT_WAIT: Duration = Duration::from_secs(5);
const KILL_WAIT: Duration = Duration::from_secs(60);
/// More than a pipe or a terminal can hold, so that a drain ends even if its writer never does.
const DRAIN_BYTES_MAX: usize = 2 << 20;

/// What a pipe holds unless it is made larger.
const PIPE_BYTES: usize = 64 << 10;

static CHILD_EVENTS_FD: AtomicI32 = AtomicI32::new(-1);

extern "C" fn on_sigchld(_: libc::c_int) {
    // SAFETY: writing to an eventfd is async-signal-safe, and the eventfd is never closed.
    unsafe { libc::eventfd_write(CHILD_EVENTS_FD.load(Ordering::Relaxed), 1) };
}

struct Output {
    process: CallId,
    group: Pid,
    stream: Stream,
    source: File,
    /// Whether it is that of a template, and so never ends.
    is_shared: bool,
}

pub struct Processes {
    link: Link,
    volumes: PosixVolumes,
    /// Readable after a child has ended. A blocked signal would be inherited by children.
    child_events: OwnedFd,
    running: BTreeMap<CallId, Pid>,
    pub forks: Forks,
    inputs: BTreeMap<CallId, File>,
    outputs: Vec<Output>,
    buffer: Vec<u8>,
}

impl Processes {
    pub fn new(link: Link, volumes: PosixVolumes) -> Result<Processes> {
        let child_events = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        CHILD_EVENTS_FD.store(child_events.as_raw_fd(), Ordering::Relaxed);
        // SAFETY: the handler does one async-signal-safe call. No thread uses the environment, and
        // with PATH in our own environment `Command` can use the cheap `posix_spawn`.
        unsafe {
            libc::signal(libc::SIGCHLD, on_sigchld as *const () as libc::sighandler_t);
            std::env::set_var("PATH", PATH);
        }
        Ok(Processes {
            link,
            volumes,
            child_events,
            running: BTreeMap::new(),
            forks: Forks::default(),
            inputs: BTreeMap::new(),
            outputs: Vec::new(),
            buffer: vec![0; 30 << 10],
        })
    }

    /// `launch` starts a command anew. With `may_fork`, that may be spared.
    pub fn spawn(
        &mut self,
        id: CallId,
        spawn: &Spawn,
        launch: impl Fn(&Spawn) -> Result<Launched>,
        may_fork: bool,
    ) -> Result<()> {
        if may_fork {
            self.reap();
            // The next copy of a template takes over the streams of the last.
            let is_alive = |it: &Output| test_kill_process_group(it.group).is_ok();
            self.outputs.retain(|it| !it.is_shared || is_alive(it));
        }
        let copy = may_fork.then(|| self.forks.start(spawn, &launch, self.child_events.as_fd()));
        let is_shared = matches!(copy, Some(Some(_)));
        let Launched { pid, input, outputs } = copy.flatten().map_or_else(|| launch(spawn), Ok)?;
        self.running.insert(id, pid);
        self.inputs.extend(input.map(|it| (id, it.into())));
        for (stream, source) in outputs {
            let source = source.into();
            self.outputs.push(Output { process: id, group: pid, stream, source, is_shared });
        }
        // Tracing may have swallowed the news of other children.
        self.reap();
        Ok(())
    }

    pub fn input(&mut self, id: CallId, mut bytes: &[u8]) -> Result<()> {
        let mut input = self.inputs.get(&id).context("the process has no input")?.try_clone()?;
        if bytes.len() > PIPE_BYTES / 2 {
            // Only a pipe can grow, and in a sandbox only so far.
            let _ = rustix::pipe::fcntl_setpipe_size(&input, bytes.len() + PIPE_BYTES);
        }
        let (mut last_progress, pause) = (Instant::now(), Duration::from_millis(10).try_into()?);
        while !bytes.is_empty() {
            match input.write(bytes) {
                Ok(length) => (bytes, last_progress) = (&bytes[length..], Instant::now()),
                Err(error)
                    if error.kind() == ErrorKind::WouldBlock
                        && last_progress.elapsed() < INPUT_WAIT
                        && self.inputs.contains_key(&id) =>
                {
                    self.reap();
                    self.drain();
                    let _ = poll(&mut [PollFd::new(&input, PollFlags::OUT)], Some(&pause));
                }
                Err(error) => return Err(error).context("the process does not read its input"),
            }
        }
        Ok(())
    }

    /// The work of writing to a process's input, which ends at the latest when its readers do.
    pub fn feed(
        &self,
        id: CallId,
        bytes: Vec<u8>,
    ) -> Result<impl FnOnce() -> io::Result<()> + use<>> {
        let mut input = self.inputs.get(&id).context("the process has no input")?.try_clone()?;
        Ok(move || {
            ioctl_fionbio(&input, false)
                .map_err(io::Error::from)
                .and_then(|()| input.write_all(&bytes))
        })
    }

    /// The names of the processes that are running. There is at least one unless all have ended.
    pub fn names(&mut self) -> Vec<String> {
        let templates = Vec::from_iter(self.forks.templates());
        if !self.signal_all(None, &templates) {
            return Vec::new();
        }
        // The kernel's own threads have no command line.
        let all = procfs::others().filter(|(pid, folder)| {
            templates.iter().all(|it| it.as_raw_pid() != *pid)
                && !procfs::read(folder.join("cmdline")).is_empty()
        });
        let names: Vec<String> =
            all.map(|(_, it)| procfs::read(it.join("comm")).trim_end().to_owned()).collect();
        if names.is_empty() { vec!["a process".to_owned()] } else { names }
    }

    pub fn close_input(&mut self, id: CallId) {
        self.inputs.remove(&id);
    }

    pub fn resize(&self, id: CallId, window: Window) -> Result<()> {
        terminal::resize(self.inputs.get(&id).context("the process has no terminal")?, window)
    }

    pub fn signal(&self, id: CallId, signal: i32) -> Result<()> {
        let signal = Signal::from_named_raw(signal).context("an unknown signal")?;
        match self.running.get(&id).map(|&pid| kill_process_group(pid, signal)) {
            None | Some(Ok(()) | Err(Errno::SRCH)) => Ok(()),
            Some(Err(error)) => Err(error.into()),
        }
    }

    /// Signals all processes of the member that has this server and this volume.
    pub fn signal_member(&self, id: CallId, volume: &std::path::Path, signal: i32) -> Result<()> {
        let signal = Signal::from_named_raw(signal).context("an unknown signal")?;
        crate::members::signal(self.running.get(&id).copied(), volume, signal)?;
        self.volumes.push_mappings();
        Ok(())
    }

    pub fn terminate_all(&mut self, timeout: Duration) -> Result<()> {
        let (started, pause) = (Instant::now(), Duration::from_millis(20).try_into()?);
        let templates = Vec::from_iter(self.forks.templates());
        self.signal_all(Some(Signal::TERM), &templates);
        while self.signal_all(None, &templates) && started.elapsed() < timeout {
            self.drain();
            let _ = poll(&mut [PollFd::new(&self.child_events, PollFlags::IN)], Some(&pause));
        }
        Ok(())
    }

    /// Kills all but the templates, and the groups of `kept`.
    pub fn kill_all(&mut self, kept: &[CallId]) -> Result<()> {
        let (started, timeout) = (Instant::now(), Duration::from_millis(100).try_into()?);
        let groups = kept.iter().filter_map(|it| self.running.get(it).copied());
        let spared = Vec::from_iter(groups.chain(self.forks.templates()));
        while self.signal_all(Some(Signal::KILL), &spared) {
            ensure!(started.elapsed() < KILL_WAIT, "a process survives SIGKILL");
            let _ = poll(&mut [PollFd::new(&self.child_events, PollFlags::IN)], Some(&timeout));
        }
        self.volumes.push_mappings();
        self.drain();
        self.inputs.retain(|process, _| kept.contains(process));
        self.outputs.retain(|it| kept.contains(&it.process));
        Ok(())
    }

    /// Whether a process that the controller has started still runs.
    pub fn has_any(&mut self) -> bool {
        self.reap() && !self.running.is_empty()
    }

    /// Signals each process that is in none of the `spared` groups. Returns whether there is any.
    fn signal_all(&mut self, signal: Option<Signal>, spared: &[Pid]) -> bool {
        if !self.reap() {
            return false;
        } else if spared.is_empty() {
            // SAFETY: no memory is involved. Process -1 is everyone but process 1.
            signal.inspect(|it| _ = unsafe { libc::kill(-1, it.as_raw()) });
            return true;
        }
        let all = procfs::others().filter_map(|(pid, _)| Pid::from_raw(pid));
        let others =
            all.filter(|&it| getpgid(Some(it)).is_ok_and(|group| !spared.contains(&group)));
        others.inspect(|&pid| _ = signal.map(|it| kill_process(pid, it))).count() > 0
    }

    /// Forwards output and exits until `port` has something to read.
    pub fn pump_until_readable(&mut self, port: BorrowedFd<'_>) {
        loop {
            let outputs = self.outputs.iter().map(|output| output.source.as_fd());
            let sources = [port, self.child_events.as_fd()].into_iter().chain(outputs);
            let mut polled: Vec<PollFd> =
                sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            let _ = poll(&mut polled, None);
            let ready: Vec<bool> = polled.iter().map(|fd| !fd.revents().is_empty()).collect();
            self.forward(1, |index, _| ready[index + 2]);
            if ready[1] {
                self.reap();
            }
            if ready[0] {
                return;
            }
        }
    }

    pub fn drain(&mut self) {
        self.forward(DRAIN_BYTES_MAX, |_, _| true);
    }

    /// Reads the chosen outputs until each is empty or has given `enough` bytes.
    fn forward(&mut self, enough: usize, chosen: impl Fn(usize, CallId) -> bool) {
        let mut indexes = 0..;
        self.outputs.retain_mut(|Output { process, stream, source, .. }| {
            if !indexes.next().is_some_and(|index| chosen(index, *process)) {
                return true;
            }
            let mut total = 0;
            while total < enough {
                match source.read(&mut self.buffer) {
                    Ok(length @ 1..) => {
                        let bytes = self.buffer[..length].to_vec();
                        self.volumes.push_mappings();
                        self.link.send(&Message::Output {
                            process: *process,
                            stream: *stream,
                            bytes,
                        });
                        total += length;
                    }
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    // A pipe ends with a read of nothing, a terminal with EIO.
                    _ => return false,
                }
            }
            true
        });
    }

    /// Collects the children that have ended, and tells whether any is left.
    fn reap(&mut self) -> bool {
        let _ = rustix::io::read(&self.child_events, &mut [0; 8]);
        loop {
            let (pid, status) = match wait(WaitOptions::NOHANG) {
                Ok(Some(ended)) => ended,
                Ok(None) => return true,
                Err(_) => return false,
            };
            self.forks.end(|template| template == pid);
            let Some((&process, _)) = self.running.iter().find(|(_, known)| **known == pid) else {
                continue;
            };
            self.running.remove(&process);
            self.inputs.remove(&process);
            self.forward(DRAIN_BYTES_MAX, |_, owner| owner == process);
            let status = match status.terminating_signal() {
                Some(signal) => Exit::Signal(signal),
                None => Exit::Code(status.exit_status().unwrap_or(-1)),
            };
            self.volumes.push_mappings();
            self.link.send(&Message::Exit { process, status });
        }
    }
}
