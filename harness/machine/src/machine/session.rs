//! One use of a machine: a set of disks mounted, and commands run on them.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use crashfarm_agent::protocol::{
    Answer, Exit, FileLayout, Mount, Notice, Refusal, Request, Selection, Spawn, Stream,
};
use crashfarm_config::cancel::{Cancel, CancelGuard};
use crashfarm_config::output::Log;
use crashfarm_config::secrets::StreamMask;
use crashfarm_config::settings::Timeouts;
use crashfarm_core::{Event, Mark, Reason, Recording, Seed, Symptom, TargetFailure, text};
use parking_lot::Mutex;

use super::agent::{CALL_TIMEOUT, Process};
use super::deadline::{Deadline, Starvation};
use super::drivers::DriverSlot;
use super::{Machine, MachineFailure, MachineSpec};
use crate::callers::Callers;
use crate::disk::{CallWatch, PosixVolumes, ReadLog, Recorder};

/// The most that a command may print, where what it prints is kept.
const OUTPUT_BYTES_MAX: usize = 64 << 20;
const SHOWN_LINES: usize = 12;
/// The agent may itself be waiting for the sync to end, as when it kills the caller.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);

/// A machine with one set of disks. If it is dropped rather than closed, the machine ends with it.
pub struct Session {
    machine: Arc<dyn Machine>,
    cancel: Cancel,
    _killed_on_cancel: CancelGuard,
    recorder: Arc<Recorder>,
    log: Log,
    pub spec: MachineSpec,
    pub timeouts: Timeouts,
    /// Whether crash states will be taken from this session. If not, nothing need reach a disk.
    pub is_recorded: bool,
    /// The run's seed and the number of this recording, by which a target may vary its settings.
    pub recording: OnceLock<(Seed, u64)>,
    /// Whether programs are to see a new boot id, as they would after a power cut.
    pub is_new_boot: bool,
    /// Whether programs use the machine's own copy of the files. The recorder then sees no call.
    pub is_copied: bool,
    /// Whether reads are sent without waiting for each answer.
    pub hurries: bool,
    pub driver: DriverSlot,
    reads: Option<Arc<ReadLog>>,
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
    timeout: Duration,
}

impl Finished {
    pub fn is_success(&self) -> bool {
        self.exit.is_some_and(Exit::is_success) && !self.printed_too_much()
    }

    fn printed_too_much(&self) -> bool {
        self.stdout.len() > OUTPUT_BYTES_MAX
    }

    /// How it ended, as the rest of a sentence about it.
    pub fn ending(&self) -> String {
        match self.exit {
            _ if self.printed_too_much() => "printed more than the limit of 64 MiB".to_owned(),
            Some(exit) => exit.to_string(),
            None => format!("did not end within {}", humantime::format_duration(self.timeout)),
        }
    }

    /// The command's failure, if it failed. `name` is what the summary calls it.
    pub fn or_failure(self, name: &str) -> Result<Finished, TargetFailure> {
        let symptom = match self.exit {
            _ if self.is_success() => return Ok(self),
            None if !self.printed_too_much() => Symptom::TimedOut,
            _ => Symptom::Error,
        };
        Err(TargetFailure::new(symptom, format!("{name} {}", self.ending()), self.last_output()))
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// The end of what it printed.
    pub fn last_output(&self) -> String {
        let stdout = text::decode(&self.stdout[self.stdout.len().saturating_sub(4096)..]);
        text::last_lines(&format!("{stdout}\n{}", self.stderr.text()), SHOWN_LINES)
    }
}

impl Session {
    pub fn new(
        (spec, machine): (MachineSpec, Arc<dyn Machine>),
        recorder: Arc<Recorder>,
        timeouts: Timeouts,
        is_recorded: bool,
        cancel: &Cancel,
    ) -> Result<Session> {
        let in_use = Arc::downgrade(&machine);
        let _killed_on_cancel =
            cancel.on_cancel(move || in_use.upgrade().iter().for_each(|machine| machine.kill()))?;
        machine.attach(Some(recorder.clone()));
        let (cancel, log) = (cancel.clone(), Log::default());
        Ok(Session {
            hurries: spec.shortcuts.hurries,
            driver: DriverSlot::of(machine.agent()),
            machine,
            cancel,
            _killed_on_cancel,
            recorder,
            log,
            spec,
            timeouts,
            is_recorded,
            recording: OnceLock::new(),
            is_new_boot: true,
            is_copied: false,
            reads: None,
        })
    }

    /// Mounts the volumes, and returns the one that will not, if there is one.
    pub fn mount(&self, mut mounts: Vec<Mount>) -> Result<Option<Unmountable>> {
        self.posix_volumes().iter().for_each(|it| it.adapt_mounts(&mut mounts, self.is_copied));
        let agent = self.machine.agent();
        let open = Request::Open {
            mounts: mounts.clone(),
            flushes: self.is_recorded,
            is_new_boot: self.is_new_boot,
        };
        let error = match agent.send(open).and_then(|id| agent.reply(id, CALL_TIMEOUT)) {
            Ok(Some(Ok(_))) => {
                if self.is_recorded {
                    self.record_notices();
                }
                return Ok(None);
            }
            Ok(Some(Err(Refusal::Mount { volume, cause }))) => {
                return Ok(Some(Unmountable { volume, path: mounts[volume].path.clone(), cause }));
            }
            Ok(Some(Err(Refusal::Other(cause)))) => anyhow!(cause),
            Ok(None) => anyhow!("no answer within {CALL_TIMEOUT:?}"),
            Err(error) => error,
        };
        Err(self.failure("mounting the volumes", &error))
    }

    /// Puts on the timeline what the agent reports of dirty memory and the journal.
    fn record_notices(&self) {
        let recorder = self.recorder.clone();
        self.machine.agent().listen(Box::new(move |notice| {
            match *notice {
                Notice::Dirty { kib } => drop(recorder.note(Event::Dirty { kib })),
                Notice::JournalCommitted { after_call: Some(after_call), .. } => {
                    recorder.note(Event::Mark(Mark::JournalCommit { after_call }));
                }
                _ => {}
            }
            true
        }));
    }

    /// Has the recorder of posix volumes name their callers, and report what it refuses as an agent
    /// would. Call it before `mount`.
    pub fn watch_calls(&self, callers: Arc<Mutex<Callers>>) {
        let agent = Arc::downgrade(self.machine.agent());
        let on_refusal = Box::new(move |volume| {
            let notice = Notice::OutOfSpace { volume, is_refusal: true };
            agent.upgrade().into_iter().for_each(|agent| agent.notify(&notice));
        });
        self.recorder.call_watch.get_or_init(|| CallWatch {
            callers,
            on_refusal,
            drain: Default::default(),
        });
    }

    /// Notes every read from the volumes in `reads`.
    pub fn watch_reads(&mut self, reads: Arc<ReadLog>) {
        self.recorder.add_fault_hook(self.reads.insert(reads).clone());
    }

    pub fn reads(&self) -> Option<Arc<ReadLog>> {
        self.reads.clone()
    }

    /// Lets no sync of a posix volume return before all that was printed by then has arrived.
    pub fn drain_before_syncs(&self) {
        let agent = Arc::downgrade(self.machine.agent());
        let drain =
            move || agent.upgrade().map(|it| it.reply(it.send(Request::Drain)?, DRAIN_TIMEOUT));
        if let Some(watch) = self.recorder.call_watch.get() {
            watch.drain.get_or_init(|| Box::new(move || drop(drain())));
        }
    }

    /// Ends every process but a driver that can reopen its store, and unmounts. Only if this succeeds
    /// was the session sound.
    pub fn close(self) -> Result<Arc<dyn Machine>> {
        let resident = self.driver.end(|| self.deadline(self.timeouts.check.0));
        let resident = resident.map_err(|error| self.failure("closing the driver", &error))?;
        let kept = resident.iter().map(|(process, _)| process.id).collect();
        self.call("cleaning up", Request::Close { kept })?;
        self.recorder.health()?;
        self.machine.agent().forget_session(resident);
        self.machine.attach(None);
        Ok(self.machine)
    }

    pub fn machine(&self) -> &dyn Machine {
        &*self.machine
    }

    pub fn recorder(&self) -> &Arc<Recorder> {
        &self.recorder
    }

    /// Its volumes, unless they are disks.
    pub fn posix_volumes(&self) -> Option<PosixVolumes<'_>> {
        PosixVolumes::of(&self.recorder)
    }

    /// What the session's processes have printed.
    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn starvation(&self) -> &Starvation {
        &self.machine.agent().starvation
    }

    /// Starts a timeout for something that the guest is to do.
    pub fn deadline(&self, timeout: Duration) -> Deadline {
        self.starvation().deadline(timeout)
    }

    /// Where the controller reaches the guest's port.
    pub fn address(&self) -> Result<SocketAddr> {
        self.machine.address().context("the guest has no forwarded port")
    }

    /// Has the agent serve a request, or the controller if that is about posix volumes. `phase` says what
    /// it is for, should it fail.
    pub(super) fn call(&self, phase: &str, request: Request) -> Result<Answer> {
        if let Some(volumes) = self.posix_volumes()
            && let Some(answer) = volumes.answer(&request).context(phase.to_owned())?
        {
            return Ok(answer);
        }
        self.machine.agent().call(request).map_err(|error| self.failure(phase, &error))
    }

    /// Something that can ask where files lie on a volume, from any thread, for as long as it
    /// likes. It answers `None` if there is no disk, or if the guest does not within the time given.
    pub fn locator(
        &self,
    ) -> impl Fn(usize, Selection, Duration) -> Option<Vec<FileLayout>> + Send + Sync + use<> {
        let (agent, has_disks) =
            (Arc::downgrade(self.machine.agent()), self.posix_volumes().is_none());
        move |volume, select, timeout| {
            let agent = agent.upgrade().filter(|_| has_disks)?;
            match agent.reply(agent.send(Request::Layout { volume, select }).ok()?, timeout) {
                Ok(Some(Ok(Answer::Layout(files)))) => Some(files),
                _ => None,
            }
        }
    }

    /// Counts the agent's notices that `counts` picks, for as long as the counter is kept. It is
    /// given the count so far.
    pub fn count_notices(
        &self,
        counts: impl Fn(&Notice, u64) -> bool + Send + 'static,
    ) -> Arc<AtomicU64> {
        let counter = Arc::new(AtomicU64::new(0));
        let weak = Arc::downgrade(&counter);
        self.machine.agent().listen(Box::new(move |notice| {
            let Some(counter) = weak.upgrade() else { return false };
            let is_counted = counts(notice, counter.load(Ordering::SeqCst));
            counter.fetch_add(is_counted.into(), Ordering::SeqCst);
            true
        }));
        counter
    }

    /// Starts a process. The listener runs on the thread that reads from the agent, and must not
    /// call the agent.
    pub fn spawn(
        &self,
        spawn: Spawn,
        mut listener: impl FnMut(Stream, &[u8]) + Send + 'static,
    ) -> Result<Process> {
        let mut masks: [StreamMask; 2] = Default::default();
        let masking = move |stream: Stream, bytes: &[u8]| match masks[stream as usize].push(bytes) {
            bytes if bytes.is_empty() => {}
            bytes => listener(stream, &bytes),
        };
        self.release_driver()?;
        let started = self.machine.agent().spawn(spawn, Box::new(masking));
        started.map_err(|error| self.failure("starting a process", &error))
    }

    /// Has an idle driver close its store, or else end in good order.
    pub fn release_driver(&self) -> Result<()> {
        let released = self.driver.release(|| self.deadline(self.timeouts.check.0));
        released.map_err(|error| self.failure("closing the driver", &error))
    }

    /// Runs a command to its end. What it prints as errors goes to the log as well.
    pub fn run(&self, spawn: Spawn, timeout: Duration) -> Result<Finished> {
        self.run_logging_to(self.log.clone(), spawn, timeout, |_| {})
    }

    /// The same, for a command that is handed to `on_start` once it runs.
    pub fn run_with(
        &self,
        spawn: Spawn,
        timeout: Duration,
        on_start: impl FnOnce(&Process),
    ) -> Result<Finished> {
        self.run_logging_to(self.log.clone(), spawn, timeout, on_start)
    }

    /// Runs a command that is expected to fail at first. Its errors stay out of the log.
    pub fn poll(&self, spawn: Spawn, timeout: Duration) -> Result<Finished> {
        self.run_logging_to(Log::default(), spawn, timeout, |_| {})
    }

    fn run_logging_to(
        &self,
        log: Log,
        spawn: Spawn,
        timeout: Duration,
        on_start: impl FnOnce(&Process),
    ) -> Result<Finished> {
        let (stdout, stderr) = (Arc::new(Mutex::new(Vec::new())), Log::default());
        let (kept, logs) = (stdout.clone(), [stderr.clone(), log]);
        let process = self.spawn(spawn, move |stream, bytes| match stream {
            Stream::Stdout if kept.lock().len() > OUTPUT_BYTES_MAX => {}
            Stream::Stdout => kept.lock().extend_from_slice(bytes),
            Stream::Stderr => logs.iter().for_each(|log| log.push(bytes)),
        })?;
        on_start(&process);
        let exit = process.wait_unless(timeout, || stdout.lock().len() > OUTPUT_BYTES_MAX);
        let exit = exit.map_err(|error| self.failure("running a command", &error))?;
        if exit.is_none() {
            process.kill()?;
        }
        let stdout = std::mem::take(&mut *stdout.lock());
        Ok(Finished { exit, stdout, stderr, timeout })
    }

    /// Runs a command that has no reason to fail. `name` is what an error calls it.
    pub fn must_run(&self, name: &str, spawn: Spawn, timeout: Duration) -> Result<Finished> {
        // As text, since this is not a failure of the target that the judge should hear of.
        self.run(spawn, timeout)?.or_failure(name).map_err(|failure| anyhow!("{failure}"))
    }

    /// Ends a recording with a `sync`, since unsynced data might otherwise never reach the timeline.
    pub fn end_recording(&self) -> Result<Recording> {
        let recorder = self.recorder();
        recorder.note(Event::Mark(Mark::Sync));
        self.sync()?;
        recorder.note(Event::Mark(Mark::End));
        self.drain()?;
        recorder.take()
    }

    /// The machine resets itself without syncing, and is gone afterwards.
    pub fn reset(&self) -> Result<()> {
        let reset =
            self.machine.reset().map_err(|error| self.failure("resetting the guest", &error));
        self.machine.kill();
        reset
    }

    pub fn log_tail(&self) -> String {
        text::last_lines(&self.log.text(), SHOWN_LINES)
    }

    /// The end of the log, to append to a reason.
    pub fn quote_log(&self) -> String {
        match self.log_tail() {
            lines if lines.is_empty() => String::new(),
            lines => format!("\nthe end of the log:\n{}", text::indent(&lines, 2).trim_end()),
        }
    }

    /// Looks for the true cause of an error: the machine's death, the host's disk, or an
    /// instruction that the processor lacks.
    pub fn diagnose(&self, phase: &str, error: anyhow::Error) -> anyhow::Error {
        if error.is::<MachineFailure>() {
            return error;
        }
        if let Err(gone) = self.machine.agent().call(Request::Drain) {
            return self.failure(phase, &gone);
        }
        let logs = self.kernel_log().unwrap_or_default() + &self.log.text();
        match self.recorder.health() {
            Err(trouble) => trouble,
            Ok(()) if self.machine.may_lack_instruction(&format!("{error:#}{logs}")) => {
                Reason::MissingInstruction(format!("{error:#}")).into()
            }
            Ok(()) => error,
        }
    }

    /// The error for a request that the machine did not serve.
    fn failure(&self, phase: &str, error: &anyhow::Error) -> anyhow::Error {
        let outside = self.cancel.check().map_err(Into::into).and(self.recorder.health()).err();
        outside.unwrap_or_else(|| {
            MachineFailure(format!("{phase}: {error:#}{}", self.machine.diagnostics())).into()
        })
    }
}
