//! Recovering one crash state in a guest, and judging what comes back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use crashfarm_agent::protocol::Request;
use serde::{Deserialize, Serialize};

use super::{Boot, Rig};
use crate::disk::{CrashState, Event, Mark, Position, Recording};
use crate::judge::{self, Dump, History, Violation};
use crate::scenario::{CacheMode, Kind, Promise};
use crate::target::{Problem, Running};
use crate::text;
use crate::vm::Session;

/// A crash state with all that is needed to judge it.
#[derive(Clone)]
pub struct Case {
    pub recording: Arc<Recording>,
    pub state: CrashState,
    pub history: Arc<History>,
    pub phase: Phase,
}

/// What the recording of a case shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// Nothing is promised yet but that the target can be set up again and then works.
    Setup,
    Workload,
    /// The recovery from an earlier crash. The history is that of the workload, up to its cut.
    Recovery {
        depth: u32,
        workload_cut: Position,
    },
}

impl Case {
    /// Where in the history the power went.
    pub fn history_cut(&self) -> Position {
        match self.phase {
            Phase::Recovery { workload_cut, .. } => workload_cut,
            Phase::Setup | Phase::Workload => self.state.cut,
        }
    }
}

/// Where the time of one state went.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    pub build: Duration,
    /// Next to nothing in a warm guest.
    pub boot: Duration,
    pub mount: Duration,
    pub recover: Duration,
    /// The dump, and the target's own checks.
    pub dump: Duration,
    pub judge: Duration,
    pub clean_up: Duration,
}

impl Times {
    pub fn total(&self) -> Duration {
        self.build + self.boot + self.mount + self.recover + self.dump + self.judge + self.clean_up
    }
}

#[derive(Default)]
pub struct Examination {
    /// At most one of each kind.
    pub violations: Vec<Violation>,
    pub dump: Option<Dump>,
    pub times: Times,
    /// Both logs are fetched only if there is a violation.
    pub target_log: String,
    pub kernel_log: String,
}

impl Examination {
    /// Keeps the target's own fault, and passes on ours.
    fn note<T>(&mut self, result: Result<T, Problem>) -> Result<Option<T>> {
        match result {
            Ok(value) => return Ok(Some(value)),
            Err(Problem::Trouble(error)) => return Err(error),
            Err(Problem::Violation(violation)) => self.violations.push(*violation),
        }
        Ok(None)
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.violations.iter().any(|violation| violation.kind == kind)
    }
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let result = work();
    *total += began.elapsed();
    result
}

impl Rig<'_> {
    pub fn examine(&self, case: &Case, boot: Boot) -> Result<Examination> {
        Ok(self.examine_recording(case, boot, false)?.0)
    }

    /// With `record`, and if the recovery succeeds, also returns what it wrote.
    pub(super) fn examine_recording(
        &self,
        case: &Case,
        boot: Boot,
        record: bool,
    ) -> Result<(Examination, Option<Recording>)> {
        let mut found = Examination::default();
        let images = timed(&mut found.times.build, || case.state.images(&case.recording))?;
        let session = timed(&mut found.times.boot, || self.open(images, boot, record))?;
        let running = self.recover(&session, case, &mut found)?;
        let recording =
            (record && found.violations.is_empty()).then(|| end_recording(&session)).transpose()?;
        drop(running);
        timed(&mut found.times.clean_up, || self.close(session))?;
        Ok((found, recording))
    }

    /// Mounts the disks of a new session, and goes on as `restart` does.
    pub(super) fn recover(
        &self,
        session: &Session,
        case: &Case,
        found: &mut Examination,
    ) -> Result<Option<Running>> {
        let Err(refusal) = timed(&mut found.times.mount, || session.mount(self.mounts()))? else {
            return self.restart(session, case, found);
        };
        found.kernel_log = session.kernel_log()?;
        let detail = text::last_lines(&found.kernel_log, 8);
        // On a disk that keeps its promises, that is the kernel's failure or ours.
        if self.volumes()[refusal.volume].cache != CacheMode::IgnoresFlush {
            bail!("in a crash state, {refusal}\n{}", text::indent(&detail, 2).trim_end());
        }
        found.violations.push(Violation::new(
            Kind::Corrupt,
            format!("{} will not mount", refusal.path),
            detail,
        ));
        Ok(None)
    }

    /// Starts the target after a crash, and inspects it. Returns it if it started.
    pub(super) fn restart(
        &self,
        session: &Session,
        case: &Case,
        found: &mut Examination,
    ) -> Result<Option<Running>> {
        let mut start_and_inspect = || -> Result<Option<Running>> {
            if case.phase == Phase::Setup {
                self.set_up_again(session)?;
            }
            let started = timed(&mut found.times.recover, || self.target.start(session));
            let Some(mut running) = found.note(started)? else { return Ok(None) };
            let promise = if case.phase == Phase::Setup {
                Promise::Consistent
            } else {
                self.scenario.promise
            };
            self.inspect(
                session,
                &mut running,
                (&case.history, promise, case.history_cut()),
                found,
            )?;
            Ok(Some(running))
        };
        let running = start_and_inspect()
            .map_err(|error| session.explain("checking a crash state", error))?;
        if !found.violations.is_empty() {
            found.kernel_log = session.kernel_log()?;
            found.target_log = session.log().text();
            ensure!(
                !found.kernel_log.contains("Out of memory"),
                "the guest ran out of memory: raise guest.memory"
            );
        }
        Ok(running)
    }

    /// Dumps and checks a running target, and holds it to a promise at a cut of a history.
    pub(super) fn inspect(
        &self,
        session: &Session,
        running: &mut Running,
        (history, promise, cut): (&History, Promise, Position),
        found: &mut Examination,
    ) -> Result<()> {
        let dumped = timed(&mut found.times.dump, || self.target.dump(session, running));
        let Some(dump) = found.note(dumped)? else { return Ok(()) };
        if let Some(dump) = &dump {
            found.violations.extend(timed(&mut found.times.judge, || {
                judge::judge(history, promise, cut, dump)
            }));
        }
        found.dump = dump;
        let checked = timed(&mut found.times.dump, || self.target.check(session, running));
        found.note(checked).map(drop)
    }
}

/// Ends a recording with a `sync`, since unsynced data might otherwise never reach the timeline.
pub fn end_recording(session: &Session) -> Result<Recording> {
    let recorder = session.recorder();
    recorder.note(Event::Mark(Mark::Sync));
    session.call("syncing", Request::Sync)?;
    recorder.note(Event::Mark(Mark::End));
    session.drain()?;
    session.call("ending the trace", Request::Trace { on: false })?;
    recorder.take()
}
