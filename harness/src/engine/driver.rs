//! Running the workload once, with everything that is to happen during it: steps, early
//! writeback, faults, and in a round of `kill`, `sysrq` or `process` the crash itself.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use crashfarm_agent::protocol::Request;
use crashfarm_core::{Dump, Event, FaultReport, History, Mark, Reason, Seed, Violation, judge};
use rand::RngExt;

use super::check::CheckResult;
use super::prepared::PreparedScenario;
use crate::disk::Trigger;
use crate::fault::{FaultContext, FaultSet, Next};
use crate::machine::{Session, Shell};
use crate::settings::{CrashBy, Step};
use crate::target::Running;
use crate::target::sql::{Connection, DATABASE};
use crate::workload::{HistoryRecorder, Length, OpScheduler, WorkloadContext};

const TICK: Duration = Duration::from_millis(5);
/// Keeps the serial numbers of different rounds apart.
const SERIALS_PER_ROUND: u64 = 10_000_000;
/// A workload that waits for a fault gives up after this many operations.
const OPS_UNTIL_FAULT_MAX: u64 = 5_000;
/// What we take a workload's length to be if nothing tells us.
const OPS_GUESS: u64 = 30;
/// A target that keeps failing after its faults have healed gets this many tries in all.
const SEGMENTS_MAX: u32 = 4;
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct WorkloadOptions {
    pub seed: Seed,
    pub round: u64,
    /// How many operations a dry run counted.
    pub ops_seen: Option<u64>,
    /// In a dry run nothing happens but the operations, and maybe only the first of those.
    pub is_dry_run: bool,
}

impl WorkloadOptions {
    pub fn new(seed: Seed) -> WorkloadOptions {
        WorkloadOptions { seed, round: 0, ops_seen: None, is_dry_run: false }
    }
}

pub struct WorkloadResult {
    history: Arc<HistoryRecorder>,
    pub faults: Vec<FaultReport>,
    /// What went wrong after a fault had healed. Some crash state had better show it too.
    pub unexplained: Option<Reason>,
}

impl WorkloadResult {
    /// The history, which is complete once the machine's output has been drained.
    pub fn history(&self) -> Result<History> {
        self.history.history()
    }
}

/// How far the crash of a round has come.
#[derive(Clone, Copy, PartialEq)]
enum RoundCrash {
    /// There is none: the recording is cut afterwards.
    Never,
    /// Steps and faults come first.
    Unarmed,
    /// The recorder freezes the disks at its trigger.
    AtFreeze,
    AfterOps(u64),
    Done,
}

struct WorkloadDriver<'a> {
    prepared: &'a PreparedScenario<'a>,
    session: &'a Session,
    seed: Seed,
    history: Arc<HistoryRecorder>,
    scheduler: Arc<OpScheduler>,
    steps: VecDeque<&'a Step>,
    /// After how many operations to start early writeback with a seed, or without one to stop it.
    early_writeback: VecDeque<(u64, Option<u64>)>,
    faults: FaultSet<'a>,
    crash: RoundCrash,
    /// The errors that the clients had met before the crash gave them cause.
    errors: Vec<String>,
}

/// Runs the workload with its steps and faults, on a target that holds `start`. With `kill`,
/// `sysrq` or `process` it also does the crash.
pub fn run_workload(
    prepared: &PreparedScenario<'_>,
    session: &Session,
    running: &mut Running,
    start: Dump,
    options: WorkloadOptions,
) -> Result<WorkloadResult> {
    let (mut content, mut unexplained) = (start.clone(), None);
    let mut driver = WorkloadDriver::new(prepared, session, start, options)?;
    session.recorder().note(Event::Mark(Mark::PromiseStarts));
    for segment in 0..SEGMENTS_MAX {
        driver.run_segment(segment, &content)?;
        if driver.crash == RoundCrash::Done {
            break;
        }
        driver.errors = driver.history.errors();
        let is_crash_due = !matches!(driver.crash, RoundCrash::Never | RoundCrash::Unarmed);
        match driver.faults.after_segment() {
            _ if is_crash_due || segment + 1 == SEGMENTS_MAX => break,
            Next::Finish | Next::MustCrash => break,
            Next::Continue => driver.faults.heal()?,
            Next::Restart => match driver.restart(running)? {
                Ok(dump) => content = dump,
                Err(violation) => {
                    let text = violation.to_string().trim_end().to_owned();
                    unexplained = Some(Reason::FailedAfterFault(text));
                    break;
                }
            },
        }
    }
    driver.finish()?;
    let (faults, doubt) = driver.faults.finish();
    Ok(WorkloadResult { history: driver.history, faults, unexplained: unexplained.or(doubt) })
}

impl<'a> WorkloadDriver<'a> {
    fn new(
        prepared: &'a PreparedScenario<'a>,
        session: &'a Session,
        start: Dump,
        options: WorkloadOptions,
    ) -> Result<WorkloadDriver<'a>> {
        let (scenario, seed) = (prepared.scenario, options.seed.derive(options.round));
        let length = scenario.workload.length();
        let (mut budget, expected_ops) = match length {
            Length::Ops(ops) => (ops, ops),
            Length::UntilFault => (OPS_UNTIL_FAULT_MAX, OPS_GUESS),
            Length::SelfPaced => (u64::MAX, options.ops_seen.unwrap_or(OPS_GUESS)),
        };
        let (mut steps, mut faults) = (&scenario.steps[..], &scenario.faults[..]);
        let is_round = scenario.crash.by != CrashBy::PowerCut && !options.is_dry_run;
        if options.is_dry_run {
            (steps, faults, budget) = (&[], &[], budget.min(scenario.workload.dry_run_ops()));
        } else {
            session.recorder().hold_flushes(seed.derive("holds").0);
            session.call("watching dirty memory", Request::WatchDirty)?;
        }
        let history =
            HistoryRecorder::new(session.recorder().clone(), start, length == Length::SelfPaced);
        let scheduler = OpScheduler::new(options.round * SERIALS_PER_ROUND, budget);
        let context = FaultContext {
            common: scenario.common(),
            session,
            history: history.clone(),
            scheduler: scheduler.clone(),
            expected_ops,
        };
        let mut driver = WorkloadDriver {
            prepared,
            session,
            seed,
            history,
            scheduler,
            steps: steps.iter().collect(),
            early_writeback: VecDeque::new(),
            faults: FaultSet::start(faults, context, length, seed)?,
            crash: if is_round { RoundCrash::Unarmed } else { RoundCrash::Never },
            errors: Vec::new(),
        };
        if !options.is_dry_run {
            driver.plan_early_writeback(expected_ops);
        }
        Ok(driver)
    }

    /// Early writeback shows some bugs and hides others, so it covers only a part of the work.
    /// Before the promise starts there is no cut, so there it could only hide them.
    fn plan_early_writeback(&mut self, expected_ops: u64) {
        let mut rng = self.seed.rng("stirring");
        let promise = self.steps.iter().find(|step| step.promise_starts);
        let earliest = promise.map_or(0, |step| step.after_ops.min(expected_ops));
        let length = (expected_ops - earliest).div_ceil(3);
        let from = rng.random_range(earliest..=expected_ops - length);
        if self.crash == RoundCrash::Never {
            self.early_writeback = [(from, Some(rng.random())), (from + length, None)].into();
        } else if rng.random_ratio(1, 3) {
            // Stopping it would wait for disks that may have frozen.
            self.early_writeback = [(earliest, Some(rng.random()))].into();
        }
    }

    /// Has the clients work until they stop, and does meanwhile whatever falls due.
    fn run_segment(&mut self, segment: u32, content: &Dump) -> Result<()> {
        let (scenario, history, scheduler) =
            (self.prepared.scenario, self.history.clone(), self.scheduler.clone());
        let context = WorkloadContext {
            session: self.session,
            target: &*self.prepared.target,
            shell: Shell::new(scenario.common()),
            history: &history,
            scheduler: &scheduler,
            content,
            seed: self.seed.derive(format_args!("spell {segment}")),
            segment,
        };
        scheduler.set_halted(false);
        self.tick()?;
        std::thread::scope(|scope| {
            let clients = scope.spawn(|| scenario.workload.drive(&context));
            let mut ticked = Ok(());
            while ticked.is_ok() && self.crash != RoundCrash::Done && !clients.is_finished() {
                let done = scheduler.done();
                ticked = self.tick();
                scheduler.await_more_than(done, TICK);
            }
            if ticked.is_err() {
                scheduler.set_halted(true);
            }
            let driven = clients.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            // The crash takes away the guest that the clients were talking to.
            ticked.and(if self.crash == RoundCrash::Done { Ok(()) } else { driven })
        })
    }

    fn tick(&mut self) -> Result<()> {
        let done = self.scheduler.done();
        while let Some(step) = self.steps.pop_front_if(|step| step.after_ops <= done) {
            self.run_step(step)?;
        }
        self.scheduler.set_gate(self.steps.front().map(|step| step.after_ops));
        while let Some((_, seed)) = self.early_writeback.pop_front_if(|(after, _)| *after <= done) {
            self.session.call("starting early writeback", Request::EarlyWriteback { seed })?;
        }
        match self.crash {
            RoundCrash::Never | RoundCrash::Unarmed => self.faults.tick()?,
            RoundCrash::AtFreeze if self.session.recorder().counts().frozen => self.crash_now()?,
            RoundCrash::AfterOps(ops) if done >= ops => self.crash_now()?,
            RoundCrash::AtFreeze | RoundCrash::AfterOps(_) | RoundCrash::Done => {}
        }
        if self.crash == RoundCrash::Unarmed
            && self.steps.is_empty()
            && let Some(ops) = self.faults.ops_left_for_crash()
        {
            self.arm_crash(ops);
        }
        Ok(())
    }

    fn run_step(&self, step: &Step) -> Result<()> {
        let (session, timeout) = (self.session, self.session.timeouts.check.0);
        let run = || -> Result<()> {
            if let Some(sql) = &step.sql {
                Connection::open(session, DATABASE, timeout)??.query(sql)?;
            }
            if let Some(text) = &step.run {
                let shell = Shell::new(self.prepared.scenario.common());
                session.must_run("it", shell.command(text), timeout)?;
            }
            Ok(())
        };
        run().with_context(|| format!("the step after {} operations failed", step.after_ops))?;
        if step.promise_starts {
            session.recorder().note(Event::Mark(Mark::PromiseStarts));
        }
        Ok(())
    }

    /// Picks the point of the crash, within the next `ops` operations.
    fn arm_crash(&mut self, ops: u64) {
        let mut rng = self.seed.rng("crash");
        let ahead = rng.random_range(ops.min(1)..=ops);
        self.crash = if self.prepared.scenario.crash.by == CrashBy::Process {
            RoundCrash::AfterOps(self.scheduler.done() + ahead)
        } else {
            let recorder = self.session.recorder();
            // Often right at an ack, when a promise is newest.
            let events = if rng.random_bool(0.5) { 0 } else { rng.random_range(1..16) };
            recorder.freeze_at(Trigger { acks: recorder.counts().acks + ahead, events });
            RoundCrash::AtFreeze
        };
    }

    fn crash_now(&mut self) -> Result<()> {
        self.errors = self.history.errors();
        self.crash = RoundCrash::Done;
        let by = self.prepared.scenario.crash.by;
        if by == CrashBy::Process {
            self.session.call("killing the target", Request::KillAll)?;
            self.scheduler.set_halted(true);
            return Ok(());
        }
        // The cut comes first; then the lines that announce what lies before it; then the crash.
        self.session.recorder().freeze();
        self.scheduler.set_halted(true);
        self.session.drain()?;
        if by == CrashBy::Sysrq {
            return self.session.reset();
        }
        self.session.machine().kill();
        Ok(())
    }

    /// Stops the target, heals the faults, and starts it again. Returns what it holds, or how it
    /// has broken its promise.
    fn restart(&mut self, running: &mut Running) -> Result<Result<Dump, Violation>> {
        let (session, mut found) = (self.session, CheckResult::default());
        std::mem::take(running).stop(session, STOP_TIMEOUT)?;
        self.faults.heal()?;
        session.call("syncing", Request::Sync)?;
        let now = session.recorder().note(Event::Mark(Mark::MustCheck));
        *running = self.prepared.start_and_inspect(session, &mut found)?.unwrap_or_default();
        let violations =
            judge(&self.history.history()?, self.prepared.scenario.promise, now, &found.seen);
        Ok(violations.into_iter().next().map_or(Ok(found.seen.dump.unwrap_or_default()), Err))
    }

    /// Makes sure that all that was to happen has happened.
    fn finish(&mut self) -> Result<()> {
        let is_excused = self.faults.excuses_errors();
        if self.crash != RoundCrash::Done && self.errors.is_empty() {
            self.tick()?;
        }
        if !matches!(self.crash, RoundCrash::Never | RoundCrash::Done) {
            self.crash_now()?;
        }
        self.history.check_valid()?;
        if let Some(error) = self.errors.first().filter(|_| !is_excused) {
            let evidence = format!("{error}{}", self.session.quote_log());
            bail!(match self.history.has_acks() {
                true => Reason::WorkloadFailed(evidence),
                false => Reason::NothingAcknowledged(format!(": {evidence}")),
            });
        }
        self.steps.front().map_or(Ok(()), |step| bail!(Reason::StepNeverRan(step.after_ops)))
    }
}
