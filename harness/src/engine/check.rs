//! Recovering one crash state on a machine, and having the judge look at what comes back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use crashfarm_core::{
    CacheMode, Checks, CrashCase, Harm, JudgedState, Kind, Logs, Observation, Phase, Reason,
    Recording, Stakes, StateTimes, Symptom, TargetFailure, Violation, judge, judge_rot, text,
};

use super::dump::Sent;
use super::prepared::{Boot, PreparedScenario};
use crate::disk::Unreadable;
use crate::machine::Session;
use crate::settings::Cpu;
use crate::target::Running;

const SHOWN_STDERR_LINES: usize = 4;

/// What came of checking one crash state.
#[derive(Default)]
pub struct CheckResult {
    /// At most one of each kind.
    pub violations: Vec<Violation>,
    pub seen: Observation,
    pub stakes: Stakes,
    pub times: StateTimes,
    /// They are fetched only if there is a violation.
    pub logs: Logs,
    /// Whether it is a state of disks that was recovered in the sandbox.
    pub has_left_guest: bool,
    /// Whether what was seen comes from the recovery of another state, which had the same files.
    pub is_inferred: bool,
    /// Whether the logs suggest that a program died for want of an instruction.
    may_lack_instruction: bool,
    /// Whether `setup` was run again after the crash, and failed.
    pub(super) has_setup_failed: bool,
}

impl CheckResult {
    pub(super) fn new(times: StateTimes, has_left_guest: bool) -> CheckResult {
        CheckResult { times, has_left_guest, ..CheckResult::default() }
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.violations.iter().any(|violation| violation.kind == kind)
    }

    pub(super) fn into_judged(self) -> JudgedState {
        let CheckResult { violations, stakes, logs, is_inferred, has_left_guest, times, .. } = self;
        JudgedState { violations, stakes, logs, is_inferred, awaits_guest: has_left_guest, times }
    }

    /// Keeps the logs of the session that has shown its violations, if there are any.
    pub(super) fn keep_logs(&mut self, session: &Session) -> Result<()> {
        if let Some(violation) = self.violations.last() {
            let logs = Logs { kernel: session.kernel_log()?, target: session.log().text() };
            ensure!(!logs.kernel.contains("Out of memory"), Reason::OutOfMemory);
            let said = format!("{violation}{}{}", logs.kernel, logs.target);
            (self.may_lack_instruction, self.logs) =
                (session.machine().may_lack_instruction(&said), logs);
        }
        Ok(())
    }

    /// Times a call of the target. Its failure becomes part of what was seen; ours is passed on.
    fn observe<T>(
        &mut self,
        total: fn(&mut StateTimes) -> &mut Duration,
        call: impl FnOnce() -> Result<T>,
    ) -> Result<Option<T>> {
        match timed(total(&mut self.times), call) {
            Ok(value) => return Ok(Some(value)),
            Err(error) => self.seen.failure = Some(error.downcast()?),
        }
        Ok(None)
    }
}

pub(super) fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let result = work();
    *total += began.elapsed();
    result
}

impl PreparedScenario<'_> {
    /// Builds a crash state's volumes, recovers from them, and judges the result. A warm check is
    /// made at native speed, if a run of the scenario has shown that it can be.
    pub fn check_state(&self, case: &CrashCase, boot: Boot) -> Result<CheckResult> {
        if let Some(sandbox) = self.engine.sandbox_for(self.scenario).filter(|_| boot == Boot::Warm)
            && let Ok(files) = self.files_of(case)?
        {
            return self.check_files(&sandbox, case, &files);
        }
        Ok(self.check_and_record(case, boot, false)?.0)
    }

    /// Checks a state on a warm machine like the one that recorded it, and on volumes of its kind.
    pub fn check_on_own_volumes(&self, case: &CrashCase) -> Result<CheckResult> {
        Ok(self.check_and_record(case, Boot::Warm, false)?.0)
    }

    /// Checks a state on a new machine with long timeouts. Every finding, and every replay, rests
    /// on what this returns. It fails if something `suspected` of the state, other than a hang,
    /// has vanished without trace, or if a fuller processor makes the violation go away.
    pub fn confirm(&self, case: &CrashCase, suspected: &[Violation]) -> Result<CheckResult> {
        let found = self.check_state(case, Boot::Confirming(Cpu::Basic))?;
        let expected = suspected.iter().find(|violation| violation.kind != Kind::Hang);
        match (found.violations.first(), expected) {
            (None, Some(violation)) => {
                bail!(Reason::NotConfirmed(violation.kind, violation.text()))
            }
            // A program may also trap on purpose, when it meets damage.
            (Some(violation), _)
                if found.may_lack_instruction
                    && self
                        .check_state(case, Boot::Confirming(Cpu::Max))?
                        .violations
                        .is_empty() =>
            {
                bail!(Reason::MissingInstruction(format!("in a crash state, {}", violation.text())))
            }
            _ => Ok(found),
        }
    }

    /// With `record`, and if the state passes, this also returns what its recovery wrote.
    pub(super) fn check_and_record(
        &self,
        case: &CrashCase,
        boot: Boot,
        record: bool,
    ) -> Result<(CheckResult, Option<Recording>)> {
        let mut found = CheckResult::default();
        let images = timed(&mut found.times.build, || case.volumes())?;
        let session = timed(&mut found.times.boot, || self.open(images, boot, record))?;
        let (session, recording) = self.check_in(session, case, record, &mut found)?;
        // A machine with another processor must not join the idle ones.
        if boot != Boot::Confirming(Cpu::Max) {
            timed(&mut found.times.clean_up, || self.close(session))?;
        }
        Ok((found, recording))
    }

    /// Makes every check of a state in a new session that holds it. Returns the session to close.
    pub(super) fn check_in(
        &self,
        mut session: Session,
        case: &CrashCase,
        record: bool,
        found: &mut CheckResult,
    ) -> Result<(Session, Option<Recording>)> {
        if let Some(rot) = case.state.rot.as_ref().filter(|rot| rot.harm == Harm::ReadError) {
            session.recorder().add_fault_hook(Arc::new(Unreadable(rot.block.clone())));
        }
        let running = self.mount_and_recover(&session, case, found)?;
        let recording =
            (record && found.violations.is_empty()).then(|| session.end_recording()).transpose()?;
        if let Some(running) =
            running.filter(|_| case.checks.write_after && found.violations.is_empty())
        {
            let began = Instant::now();
            session = self.check_more_writes(session, running, case, found)?;
            found.times.write_after = began.elapsed();
        }
        Ok((session, recording))
    }

    /// Mounts the crashed disks of a new session, and goes on as `recover` does.
    pub(super) fn mount_and_recover(
        &self,
        session: &Session,
        case: &CrashCase,
        found: &mut CheckResult,
    ) -> Result<Option<Running>> {
        let Err(refusal) = timed(&mut found.times.mount, || session.mount(self.mounts()))? else {
            return self.recover(session, case, found);
        };
        let output = text::last_lines(&session.kernel_log()?, 8);
        let cache = self.scenario.volumes.values().nth(refusal.volume).map(|volume| volume.cache);
        ensure!(
            cache == Some(CacheMode::IgnoresFlush),
            Reason::Unmountable(format!("{refusal}\n{}", text::indent(&output, 2).trim_end()))
        );
        let summary = format!("{} will not mount", refusal.path);
        found.seen.failure = Some(TargetFailure::new(Symptom::Unmountable, summary, output));
        self.judge_case(session, case, found).map(|()| None)
    }

    /// Starts the target after a crash, and judges it. Returns it if it started.
    pub(super) fn recover(
        &self,
        session: &Session,
        case: &CrashCase,
        found: &mut CheckResult,
    ) -> Result<Option<Running>> {
        let set_up = if case.phase == Phase::Setup { self.set_up_again(session) } else { Ok(true) };
        let running = set_up.and_then(|has_succeeded| {
            found.has_setup_failed = !has_succeeded;
            self.start_and_inspect(session, (&case.history, case.history_cut()), case.checks, found)
        });
        let running = running.map_err(|error| session.diagnose("checking a crash state", error))?;
        self.judge_case(session, case, found)?;
        // A dump that printed an error and went on may tell why rows are missing.
        let stderr = running.as_ref().map_or("", |running| &running.last_dump.stderr);
        for violation in found.violations.iter_mut().filter(|it| it.detail.is_empty()) {
            violation.detail = text::last_lines(stderr, SHOWN_STDERR_LINES);
        }
        Ok(running)
    }

    fn judge_case(
        &self,
        session: &Session,
        case: &CrashCase,
        found: &mut CheckResult,
    ) -> Result<()> {
        self.judge_seen(case, found);
        found.keep_logs(session)
    }

    pub(super) fn judge_seen(&self, case: &CrashCase, found: &mut CheckResult) {
        let (promise, cut) = (case.promise(self.scenario.promise), case.history_cut());
        let judge = if case.state.rot.is_some() { judge_rot } else { judge };
        timed(&mut found.times.judge, || {
            found.violations = judge(&case.history, promise, cut, &found.seen);
            found.stakes = Stakes::of(&case.history, promise, cut, found.seen.dump.as_ref());
        });
    }

    /// Starts the target, and goes on as `inspect` does. Returns it if it started.
    pub(super) fn start_and_inspect(
        &self,
        session: &Session,
        sent: Sent<'_>,
        checks: Checks,
        found: &mut CheckResult,
    ) -> Result<Option<Running>> {
        let mut running =
            found.observe(|times| &mut times.recover, || self.target.start(session))?;
        running
            .iter_mut()
            .try_for_each(|running| self.inspect(session, running, sent, checks, found))?;
        Ok(running)
    }

    /// Dumps and checks a running target, and notes what it shows.
    pub(super) fn inspect(
        &self,
        session: &Session,
        running: &mut Running,
        sent: Sent<'_>,
        checks: Checks,
        found: &mut CheckResult,
    ) -> Result<()> {
        let dumped =
            found.observe(|times| &mut times.dump, || self.dump(session, running, sent))?;
        let Some(dump) = dumped else { return Ok(()) };
        (found.seen.dump, found.seen.errors) = (dump, running.last_dump.stderr.clone());
        let check = || {
            if checks.dump_pipes {
                self.target.check_dump_pipes(session, running)?;
            }
            self.target.check(session, running)?;
            if checks.server_stays_up { self.target.check_alive(session, running) } else { Ok(()) }
        };
        found.observe(|times| &mut times.dump, check).map(drop)
    }
}
