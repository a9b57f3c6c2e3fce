//! Running the workload once, with everything that is to happen during it: steps, faults,
//! and in a round of `kill`, `sysrq` or `process` the crash itself.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use crashfarm_agent::protocol::Spawn;
use crashfarm_config::settings::{CrashBy, Step};
use crashfarm_core::{
    Checks, Dump, Event, FaultReport, History, Mark, Position, Reason, Seed, judge,
};
use crashfarm_machine::Session;
use crashfarm_machine::disk::FreezePoint;
use crashfarm_scenario::fault::{AfterSegment, FaultContext, FaultSet};
use crashfarm_scenario::target::Running;
use crashfarm_scenario::workload::{HistoryRecorder, Length, OpScheduler, WorkloadContext};
use rand::RngExt;

use super::conditions::start_background;
use super::options::{Purpose, WorkloadOptions};
use super::play::{Play, Played};
use crate::observe;
use crate::prepared::PreparedScenario;

const TICK: Duration = Duration::from_millis(5);
/// A workload that waits for a fault gives up after this many operations.
const OPS_UNTIL_FAULT_MAX: u64 = 5_000;
/// What we take a workload's length to be if nothing tells us.
const OPS_GUESS: u64 = 30;
/// A target that keeps failing after its faults have healed gets this many tries in all.
const TRIES_MAX: u32 = 4;
pub const STOP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct WorkloadResult {
    /// It is complete once the machine's output has been drained.
    pub history: Arc<HistoryRecorder>,
    pub faults: Vec<FaultReport>,
    /// What went wrong after a fault had healed. Some crash state had better show it too.
    pub unexplained: Option<Reason>,
    /// Whether a fault made the workload start again, on the data that it had written.
    pub has_run_again: bool,
    pub played: Played,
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

/// A target that has started again in the middle of a recording.
enum Restarted {
    Holds(Dump),
    /// It has broken its promise.
    Broken(Reason),
}

struct WorkloadDriver<'a> {
    prepared: &'a PreparedScenario<'a>,
    session: &'a Session,
    options: WorkloadOptions<'a>,
    seed: Seed,
    history: Arc<HistoryRecorder>,
    scheduler: Arc<OpScheduler>,
    steps: VecDeque<&'a Step>,
    faults: FaultSet<'a>,
    play: Option<Play<'a>>,
    crash: RoundCrash,
    began: Instant,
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
    options: WorkloadOptions<'_>,
) -> Result<WorkloadResult> {
    let (mut content, mut unexplained) = (start.clone(), None);
    let mut driver = WorkloadDriver::new(prepared, session, start, options)?;
    let clients = (driver.history.clone(), driver.scheduler.clone());
    driver.play = options.staging.map(|it| Play::new((prepared, session, running), it, clients));
    let (mut segment, mut tries) = (0, 1);
    loop {
        driver.run_segment(segment, &content)?;
        if driver.crash == RoundCrash::Done {
            break;
        }
        driver.errors = driver.history.errors();
        let is_crash_due = !matches!(driver.crash, RoundCrash::Never | RoundCrash::Unarmed);
        match driver.faults.after_segment() {
            _ if is_crash_due || tries == TRIES_MAX => break,
            AfterSegment::Finish | AfterSegment::MustCrash => break,
            AfterSegment::Continue => {
                driver.faults.heal()?;
                tries += 1;
            }
            next @ (AfterSegment::Recover | AfterSegment::Restart) => {
                match driver.restart(running, next)? {
                    Restarted::Holds(dump) => {
                        (content, tries) = (dump, tries + u32::from(next == AfterSegment::Restart))
                    }
                    // Without the start of the promise, no crash state can be judged.
                    Restarted::Broken(reason)
                        if driver.steps.iter().any(|step| step.promise_starts) =>
                    {
                        bail!(reason)
                    }
                    Restarted::Broken(reason) => {
                        driver.steps.clear();
                        unexplained = Some(reason);
                        break;
                    }
                }
            }
        }
        segment += 1;
    }
    driver.finish()?;
    let (faults, doubt) = driver.faults.finish();
    let (history, has_run_again) = (driver.history, segment > 0);
    let played = driver.play.map(|it| it.finish(running)).unwrap_or_default();
    Ok(WorkloadResult {
        history,
        faults,
        unexplained: unexplained.or(doubt),
        has_run_again,
        played,
    })
}

impl<'a> WorkloadDriver<'a> {
    fn new(
        prepared: &'a PreparedScenario<'a>,
        session: &'a Session,
        start: Dump,
        options: WorkloadOptions<'a>,
    ) -> Result<WorkloadDriver<'a>> {
        let (scenario, seed) = (prepared.scenario, options.seed.derive(options.turn));
        let length = scenario.workload.length();
        let (budget, expected_ops) = match length {
            Length::Ops(ops) if options.duration.is_some() || options.staging.is_some() => {
                (u64::MAX, ops)
            }
            Length::Ops(ops) => (ops, ops),
            Length::UntilFault => (OPS_UNTIL_FAULT_MAX, OPS_GUESS),
            Length::SelfPaced => (u64::MAX, options.ops_seen.unwrap_or(OPS_GUESS)),
        };
        let has_faults = options.purpose == Purpose::Recording;
        let faults = if has_faults { &scenario.faults[..] } else { &[] };
        let steps = scenario.steps.iter().filter(|_| options.is_recording()).collect();
        if options.is_recording() && options.duration.is_none() {
            session.recorder().hold_flushes(seed.derive("holds").0);
            session.watch_dirty_memory()?;
        }
        let known = options.earlier.map_or(prepared.rehearsed.get(), |it| it.0.contents.as_ref());
        let empty = History {
            start,
            reported_by_guest: scenario.workload.announces_late(),
            contents: known.cloned().or_else(|| scenario.workload.contents()),
            ..History::default()
        };
        let history = HistoryRecorder::new(session.recorder().clone(), empty);
        let scheduler = OpScheduler::new(options.first_serial, budget.min(options.ops_max));
        let context = FaultContext {
            common: scenario.common(),
            session,
            history: history.clone(),
            scheduler: scheduler.clone(),
            expected_ops,
            length,
            turn: options.seed.derive("turns").0 / 2 + options.turn,
        };
        let faults = FaultSet::start(faults, context, seed)?;
        session.recorder().note(Event::Mark(Mark::PromiseStarts));
        if options.conditions.is_setup_unsynced {
            history.start_promise_at_first_ack();
        }
        let crash =
            if options.is_round(scenario) { RoundCrash::Unarmed } else { RoundCrash::Never };
        let errors = Vec::new();
        Ok(WorkloadDriver {
            prepared,
            session,
            options,
            seed,
            history,
            scheduler,
            steps,
            faults,
            play: None,
            crash,
            began: Instant::now(),
            errors,
        })
    }

    /// Has the clients work until they stop, and does meanwhile whatever falls due.
    fn run_segment(&mut self, segment: u32, content: &Dump) -> Result<()> {
        let (scenario, history, scheduler) =
            (self.prepared.scenario, self.history.clone(), self.scheduler.clone());
        let context = WorkloadContext {
            session: self.session,
            target: &*self.prepared.target,
            shell: self.prepared.client_shell(),
            history: &history,
            scheduler: &scheduler,
            content,
            seed: self.seed.derive(format_args!("segment {segment}")),
            segment,
            value_sizes: self.options.value_sizes(),
            ends_by_kill: self.options.purpose == Purpose::WriteAfterCrash,
            batch: self.options.batch,
            earlier: self.options.earlier,
            promise: scenario.promise,
            has_absences: self.play.is_some(),
            has_harmful_fault: self.options.purpose == Purpose::Recording
                && scenario.has_harmful_fault(),
            keeps_output: scenario.target.abilities().has_users_check,
        };
        scheduler.set_halted(false);
        scheduler.set_clients_ended(false);
        self.tick()?;
        std::thread::scope(|scope| {
            let clients = scope.spawn(|| {
                let driven = scenario.workload.drive(&context);
                scheduler.set_clients_ended(true);
                driven
            });
            let mut ticked = Ok(());
            while ticked.is_ok() && self.crash != RoundCrash::Done && !clients.is_finished() {
                let done = scheduler.done();
                ticked = self.tick();
                scheduler.await_more_than(done, TICK);
            }
            // The clients may have done all their work between two ticks.
            if ticked.is_ok() && self.crash == RoundCrash::Never {
                ticked = self.faults.tick();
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
        self.run_due_steps()?;
        if self.options.duration.is_some_and(|it| self.began.elapsed() > it) {
            self.scheduler.set_remaining(0);
        }
        self.play.iter_mut().filter(|_| self.steps.is_empty()).try_for_each(Play::tick)?;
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

    fn run_due_steps(&mut self) -> Result<()> {
        let done = self.scheduler.done();
        while let Some(step) = self.steps.pop_front_if(|step| step.after_ops <= done) {
            self.run_step(step)?;
        }
        self.scheduler.set_gate(self.steps.front().map(|step| step.after_ops));
        Ok(())
    }

    fn run_step(&self, step: &Step) -> Result<()> {
        let (session, timeout) = (self.session, self.session.timeouts.check.0);
        let run = || -> Result<()> {
            if let Some(sql) = &step.sql {
                self.prepared.target.run_sql(session, sql)?;
            }
            if let Some(text) = &step.run {
                // A step keeps the scenario's user, who may be root.
                let user = self.prepared.scenario.guest.user.clone();
                let command = Spawn { user, ..self.prepared.client_shell().command(text) };
                session.must_run("it", command, timeout)?;
            }
            Ok(())
        };
        run().with_context(|| format!("the step after {} operations failed", step.after_ops))?;
        if step.promise_starts {
            session.recorder().note(Event::Mark(Mark::PromiseStarts));
            start_background(self.prepared.scenario, session, &self.options)?;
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
            recorder.freeze_at(FreezePoint { acks: recorder.counts().acks + ahead, events });
            RoundCrash::AtFreeze
        };
    }

    fn crash_now(&mut self) -> Result<()> {
        self.errors = self.history.errors();
        self.crash = RoundCrash::Done;
        let by = self.prepared.scenario.crash.by;
        if by == CrashBy::Process {
            self.session.kill_all()?;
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

    /// Heals the faults while the target is down, and starts it again.
    fn restart(&mut self, running: &mut Running, next: AfterSegment) -> Result<Restarted> {
        let (session, stopped) = (self.session, std::mem::take(running));
        let after = if next == AfterSegment::Recover {
            // A client may have started its program again just as the kill came.
            session.kill_all()?;
            self.faults.heal()?;
            "a kill and a restart"
        } else {
            stopped.stop(session, STOP_TIMEOUT)?;
            self.faults.heal()?;
            session.sync()?;
            session.recorder().note(Event::Mark(Mark::MustCheck));
            "space came back"
        };
        let (history, promise) = (self.history.history()?, self.prepared.scenario.promise);
        let workload = &self.prepared.scenario.workload;
        let started = match workload.is_emptied_by_reading() {
            true => observe::start_unread(self.prepared, session)?,
            false => observe::start_again(self.prepared, session, &history, Checks::default())?,
        };
        *running = started.running.unwrap_or_default();
        Ok(match judge(&history, promise, Position::END, &started.seen).first() {
            Some(violation) => Restarted::Broken(Reason::FailedAfterFault(after, violation.text())),
            None => {
                let is_read = next == AfterSegment::Recover && workload.promises_reads();
                started
                    .seen
                    .dump
                    .iter()
                    .filter(|_| is_read)
                    .for_each(|it| self.history.note_dump(it));
                Restarted::Holds(started.seen.dump.unwrap_or_default())
            }
        })
    }

    /// Makes sure that all that was to happen has happened.
    fn finish(&mut self) -> Result<()> {
        let is_excused = self.faults.excuses_errors();
        // A step after the last operation falls due just as the clients stop.
        if self.crash != RoundCrash::Done && (self.errors.is_empty() || is_excused) {
            self.run_due_steps()?;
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
