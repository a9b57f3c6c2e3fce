//! One use of a guest: a set of disks mounted, and commands run on them.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use crashfarm_agent::protocol::{
    Answer, Exit, FileLayout, Mount, Notice, Refusal, Request, Selection, Spawn, Stream,
};
use parking_lot::Mutex;

use super::agent::CALL_PATIENCE;
use super::{CPU_ADVICE, Deadline, Guest, GuestTrouble, Process, Starvation};
use crate::disk::Recorder;
use crate::scenario::Timeouts;
use crate::text::{self, Log};

/// The most that a command may print, where what it prints is kept.
const OUTPUT_BYTES_MAX: usize = 64 << 20;
const COMPLAINT_LINES: usize = 12;

/// A session that is dropped rather than closed takes its guest with it.
pub struct Session {
    guest: Guest,
    recorder: Arc<Recorder>,
    log: Log,
    pub timeouts: Timeouts,
    /// Whether crash states will be taken from this session. If not, nothing need reach a disk.
    pub is_recorded: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{path} will not mount: {cause}")]
pub struct Unmountable {
    pub volume: usize,
    pub path: String,
    pub cause: String,
}

/// A command that has ended, or was ended.
pub struct Finished {
    /// `None` if it was stopped, for taking too long or for printing too much.
    pub exit: Option<Exit>,
    pub stdout: Vec<u8>,
    stderr: Log,
    patience: Duration,
}

impl Finished {
    pub fn is_success(&self) -> bool {
        self.exit.is_some_and(Exit::is_success) && !self.printed_too_much()
    }

    pub fn printed_too_much(&self) -> bool {
        self.stdout.len() > OUTPUT_BYTES_MAX
    }

    /// How it ended, as the rest of a sentence about it.
    pub fn ending(&self) -> String {
        match self.exit {
            _ if self.printed_too_much() => "printed more than the limit of 64 MiB".to_owned(),
            Some(exit) => exit.to_string(),
            None => format!("did not end within {}", humantime::format_duration(self.patience)),
        }
    }

    /// The end of what it printed.
    pub fn complaint(&self) -> String {
        let stdout = text::decode(&self.stdout[self.stdout.len().saturating_sub(4096)..]);
        text::last_lines(&format!("{stdout}\n{}", self.stderr.text()), COMPLAINT_LINES)
    }
}

impl Session {
    pub fn new(
        guest: Guest,
        recorder: Arc<Recorder>,
        timeouts: Timeouts,
        is_recorded: bool,
    ) -> Session {
        *guest.bay.lock() = Some(recorder.clone());
        Session { guest, recorder, log: Log::default(), timeouts, is_recorded }
    }

    /// The first thing to do in a session.
    pub fn mount(&self, mounts: Vec<Mount>) -> Result<Result<(), Unmountable>> {
        let agent = &self.guest.agent;
        let open = Request::Open { mounts: mounts.clone(), flushes: self.is_recorded };
        let error = match agent.send(open).and_then(|id| agent.reply(id, CALL_PATIENCE)) {
            Ok(Some(Ok(_))) if self.is_recorded => return self.trace_files().map(Ok),
            Ok(Some(Ok(_))) => return Ok(Ok(())),
            Ok(Some(Err(Refusal::Mount { volume, cause }))) => {
                return Ok(Err(Unmountable { volume, path: mounts[volume].path.clone(), cause }));
            }
            Ok(Some(Err(Refusal::Other(cause)))) => anyhow!(cause),
            Ok(None) => anyhow!("no answer within {CALL_PATIENCE:?}"),
            Err(error) => error,
        };
        Err(self.blame("mounting the volumes", &error))
    }

    /// Whoever calls `listen` afterwards must go on passing `Notice::Files` to the recorder.
    fn trace_files(&self) -> Result<()> {
        let recorder = self.recorder.clone();
        self.listen(move |notice| {
            if let Notice::Files(batch) = notice {
                recorder.note_files(batch);
            }
        });
        self.recorder.expect_files();
        self.call("tracing the files", Request::Trace { on: true }).map(drop)
    }

    /// Ends every process and unmounts. Only if this succeeds was the session sound.
    pub fn close(self) -> Result<Guest> {
        self.call("cleaning up", Request::Close)?;
        self.recorder.health()?;
        self.guest.agent.forget_session();
        *self.guest.bay.lock() = None;
        Ok(self.guest)
    }

    pub fn recorder(&self) -> &Arc<Recorder> {
        &self.recorder
    }

    /// What the session's processes have printed.
    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn starvation(&self) -> &Starvation {
        &self.guest.qemu.starvation
    }

    /// Starts a timeout for something that the guest is to do.
    pub fn deadline(&self, timeout: Duration) -> Deadline {
        self.starvation().deadline(timeout)
    }

    /// Where the controller reaches the guest's port.
    pub fn address(&self) -> Result<SocketAddr> {
        let port = self.guest.host_port.context("the guest has no forwarded port")?;
        Ok((Ipv4Addr::LOCALHOST, port).into())
    }

    /// `phase` says what the request is for, should it fail.
    pub fn call(&self, phase: &str, request: Request) -> Result<Answer> {
        self.guest.agent.call(request).map_err(|error| self.blame(phase, &error))
    }

    pub fn text(&self, phase: &str, request: Request) -> Result<String> {
        match self.call(phase, request)? {
            Answer::Text(text) => Ok(text),
            other => bail!("{phase}: the agent answered {other:?}"),
        }
    }

    pub fn kernel_log(&self) -> Result<String> {
        self.text("reading the kernel's log", Request::KernelLog)
    }

    /// Returns once everything that processes have printed so far has reached its listener.
    pub fn drain(&self) -> Result<()> {
        self.call("draining the guest's output", Request::Drain).map(drop)
    }

    /// Something that can ask where files lie on a volume, from any thread, for as long as it
    /// likes. It answers `None` if the guest does not within the time given.
    pub fn locator(
        &self,
    ) -> impl Fn(usize, Selection, Duration) -> Option<Vec<FileLayout>> + Send + Sync + use<> {
        let agent = Arc::downgrade(&self.guest.agent);
        move |volume, select, patience| {
            let agent = agent.upgrade()?;
            match agent.reply(agent.send(Request::Layout { volume, select }).ok()?, patience) {
                Ok(Some(Ok(Answer::Layout(files)))) => Some(files),
                _ => None,
            }
        }
    }

    /// The listener runs on the thread that reads from the agent, and must not call the agent.
    pub fn listen(&self, listener: impl FnMut(Notice) + Send + 'static) {
        self.guest.agent.listen(Box::new(listener));
    }

    /// Starts a process. The rule for the listener is that of `listen`.
    pub fn spawn(
        &self,
        spawn: Spawn,
        listener: impl FnMut(Stream, &[u8]) + Send + 'static,
    ) -> Result<Process> {
        let started = self.guest.agent.spawn(spawn, Box::new(listener));
        started.map_err(|error| self.blame("starting a process", &error))
    }

    /// Runs a command to its end. What it prints as errors goes to the log as well.
    pub fn run(&self, spawn: Spawn, patience: Duration) -> Result<Finished> {
        let (stdout, stderr) = (Arc::new(Mutex::new(Vec::new())), Log::default());
        let (kept, logs) = (stdout.clone(), [stderr.clone(), self.log.clone()]);
        let process = self.spawn(spawn, move |stream, bytes| match stream {
            Stream::Stdout if kept.lock().len() > OUTPUT_BYTES_MAX => {}
            Stream::Stdout => kept.lock().extend_from_slice(bytes),
            Stream::Stderr => logs.iter().for_each(|log| log.push(bytes)),
        })?;
        let exit = process.wait_unless(patience, || stdout.lock().len() > OUTPUT_BYTES_MAX);
        let exit = exit.map_err(|error| self.blame("running a command", &error))?;
        if exit.is_none() {
            process.kill()?;
        }
        let stdout = std::mem::take(&mut *stdout.lock());
        Ok(Finished { exit, stdout, stderr, patience })
    }

    /// Runs a command that has no reason to fail. `name` is what an error calls it.
    pub fn must_run(&self, name: &str, spawn: Spawn, patience: Duration) -> Result<Finished> {
        let finished = self.run(spawn, patience)?;
        if !finished.is_success() {
            bail!(
                "{name} {}\n{}",
                finished.ending(),
                text::indent(&finished.complaint(), 2).trim_end()
            );
        }
        Ok(finished)
    }

    /// SIGKILL of QEMU.
    pub fn kill_guest(&self) {
        self.guest.qemu.kill();
    }

    /// The guest resets itself without syncing, and is gone afterwards.
    pub fn reset_guest(&self) -> Result<()> {
        let reset = self.guest.reset().map_err(|error| self.blame("resetting the guest", &error));
        self.kill_guest();
        reset
    }

    /// An error that came of the guest's death becomes one that says so.
    pub fn explain(&self, phase: &str, error: anyhow::Error) -> anyhow::Error {
        if error.is::<GuestTrouble>() {
            return error;
        }
        match self.guest.agent.call(Request::Drain) {
            Ok(_) => self.recorder.health().err().unwrap_or_else(|| self.with_cpu_advice(error)),
            Err(gone) => self.blame(phase, &gone),
        }
    }

    fn with_cpu_advice(&self, error: anyhow::Error) -> anyhow::Error {
        let said = format!("{error:#}{}{}", self.kernel_log().unwrap_or_default(), self.log.text());
        if self.guest.machine().may_lack_instruction(&said) {
            return anyhow!("{error:#}\n{CPU_ADVICE}");
        }
        error
    }

    fn blame(&self, phase: &str, error: &anyhow::Error) -> anyhow::Error {
        self.recorder.health().err().unwrap_or_else(|| self.guest.qemu.blame(phase, error))
    }
}
