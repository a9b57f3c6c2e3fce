//! Running the workload once, with everything that is to happen during it: steps, early
//! writeback, faults, and in a round of `kill`, `sysrq` or `process` the crash itself.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use crashfarm_agent::protocol::Request;
use rand::RngExt;

use super::faults::{FaultReport, Faults, Next};
use super::rehearse::what_it_said;
use super::{Examination, Rig};
use crate::disk::{Event, Mark, Trigger};
use crate::judge::{Dump, History};
use crate::scenario::{CrashBy, Step};
use crate::seed::Seed;
use crate::target::sql::{Connection, DATABASE};
use crate::target::{Problem, Running, Shell};
use crate::vm::Session;
use crate::workload::{Ledger, Length, Pace, Stage};

const TICK: Duration = Duration::from_millis(5);
/// Keeps the serial numbers of different rounds apart.
const SERIALS_A_ROUND: u64 = 10_000_000;
/// A workload that waits for a fault gives up after this many operations.
const OPS_UNTIL_FAULT_MAX: u64 = 5_000;
/// What we take a workload's length to be if nothing tells us.
const OPS_GUESS: u64 = 30;
const STOP_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Direction {
    pub seed: Seed,
    pub round: u64,
    /// How many operations a rehearsal counted.
    pub ops_seen: Option<u64>,
    /// In a rehearsal nothing happens but this many operations at most.
    pub rehearsal_ops: Option<u64>,
}

impl Direction {
    pub fn rehearsal(seed: Seed, ops_max: u64) -> Direction {
        Direction { seed, round: 0, ops_seen: None, rehearsal_ops: Some(ops_max) }
    }
}

pub struct Performance {
    start: Dump,
    lags: bool,
    ledger: Arc<Ledger>,
    pub faults: Vec<FaultReport>,
    /// What went wrong after space came back. Some crash state had better show it too.
    pub unexplained: Option<String>,
}

impl Performance {
    /// Complete once the guest's output has been drained.
    pub fn history(&self) -> Result<History> {
        Ok(History { start: self.start.clone(), ops: self.ledger.ops()?, lags: self.lags })
    }
}

/// How far the crash of a round has come.
#[derive(Clone, Copy, PartialEq)]
enum Crash {
    /// There is none: the crashes are snapshots.
    Never,
    /// Steps and faults come first.
    Unarmed,
    /// The recorder freezes the disks at its trigger.
    AtFreeze,
    AfterOps(u64),
    Done,
}

struct Conductor<'a> {
    rig: &'a Rig<'a>,
    session: &'a Session,
    seed: Seed,
    ledger: Arc<Ledger>,
    pace: Arc<Pace>,
    expected_ops: u64,
    steps: VecDeque<&'a Step>,
    /// After how many operations to turn early writeback on or off.
    stirring: VecDeque<(u64, Option<u64>)>,
    faults: Faults<'a>,
    crash: Crash,
    /// What the clients had complained of before the crash gave them cause.
    complaints: Vec<String>,
}

/// In a round, the crash has happened when this returns.
pub fn conduct(
    rig: &Rig<'_>,
    session: &Session,
    running: &mut Running,
    start: Dump,
    direction: Direction,
) -> Result<Performance> {
    let mut conductor = Conductor::new(rig, session, direction)?;
    let (lags, mut content) = (rig.workload.length() == Length::OwnChoice, start.clone());
    let mut unexplained = None;
    session.recorder().note(Event::Mark(Mark::PromiseStarts));
    for spell in 0.. {
        conductor.spell(spell, &content)?;
        if conductor.crash == Crash::Done {
            break;
        }
        conductor.complaints = conductor.ledger.complaints();
        let has_crash_armed = !matches!(conductor.crash, Crash::Never | Crash::Unarmed);
        match conductor.faults.after_spell(spell, has_crash_armed)? {
            Next::Finish => break,
            Next::GoOn => conductor.faults.give_space_back()?,
            Next::Restart => match conductor.restart(running, &start, lags) {
                Ok(dump) => content = dump,
                Err(Problem::Trouble(error)) => return Err(error),
                Err(violation) => {
                    unexplained =
                        Some(format!("after space came back: {}", violation.into_error()));
                    break;
                }
            },
        }
    }
    conductor.finish()?;
    let Conductor { ledger, faults, .. } = conductor;
    let unexplained = unexplained.or_else(|| faults.still_refuses());
    Ok(Performance { start, lags, faults: faults.reports(), ledger, unexplained })
}

impl<'a> Conductor<'a> {
    fn new(rig: &'a Rig<'a>, session: &'a Session, direction: Direction) -> Result<Conductor<'a>> {
        let (scenario, seed) = (rig.scenario, direction.seed.derive(direction.round));
        let (budget, expected_ops) = match rig.workload.length() {
            Length::Ops(ops) => (ops, ops),
            Length::UntilFault => (OPS_UNTIL_FAULT_MAX, OPS_GUESS),
            Length::OwnChoice => (u64::MAX, direction.ops_seen.unwrap_or(OPS_GUESS)),
        };
        let budget = budget.min(direction.rehearsal_ops.unwrap_or(u64::MAX));
        let (ledger, pace) = (
            Ledger::new(session.recorder().clone()),
            Pace::new(direction.round * SERIALS_A_ROUND, budget),
        );
        let faults = Faults::none(rig, session, &ledger, &pace);
        let mut conductor = Conductor {
            rig,
            session,
            seed,
            ledger,
            pace,
            expected_ops,
            steps: VecDeque::new(),
            stirring: VecDeque::new(),
            faults,
            crash: Crash::Never,
            complaints: Vec::new(),
        };
        if direction.rehearsal_ops.is_none() {
            session.recorder().hold_flushes(seed.derive("holds").0);
            conductor.steps.extend(&scenario.steps);
            conductor.faults.begin(seed, expected_ops)?;
            if scenario.crash.by != CrashBy::Snapshot {
                conductor.crash = Crash::Unarmed;
            }
            conductor.plan_stirring();
        }
        Ok(conductor)
    }

    /// Early writeback shows some bugs and hides others, so it covers only a part of the work.
    /// Before the promise starts there is no cut, so there it could only hide them.
    fn plan_stirring(&mut self) {
        let mut rng = self.seed.rng("stirring");
        let promise = self.steps.iter().find(|step| step.promise_starts);
        let earliest = promise.map_or(0, |step| step.after_ops.min(self.expected_ops));
        let length = (self.expected_ops - earliest).div_ceil(3);
        let from = rng.random_range(earliest..=self.expected_ops - length);
        if self.crash == Crash::Never {
            self.stirring = [(from, Some(rng.random())), (from + length, None)].into();
        } else if rng.random_ratio(1, 3) {
            // Stopping it would wait for disks that may have frozen.
            self.stirring = [(earliest, Some(rng.random()))].into();
        }
    }

    /// Has the clients work until they stop, and does meanwhile whatever falls due.
    fn spell(&mut self, spell: u32, content: &Dump) -> Result<()> {
        let (rig, session, ledger, pace) =
            (self.rig, self.session, self.ledger.clone(), self.pace.clone());
        let seed = self.seed.derive(format_args!("spell {spell}"));
        let stage = Stage { session, ledger: &ledger, pace: &pace, content, seed, spell };
        pace.set_halted(false);
        self.tick()?;
        std::thread::scope(|scope| {
            let clients = scope.spawn(|| rig.workload.drive(&stage));
            let mut ticked = Ok(());
            while ticked.is_ok() && self.crash != Crash::Done && !clients.is_finished() {
                let done = pace.done();
                ticked = self.tick();
                pace.await_more_than(done, TICK);
            }
            if ticked.is_err() {
                pace.set_halted(true);
            }
            let driven = clients.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            // The crash takes away the guest that the clients were talking to.
            ticked.and(if self.crash == Crash::Done { Ok(()) } else { driven })
        })
    }

    fn tick(&mut self) -> Result<()> {
        let done = self.pace.done();
        while let Some(step) = self.steps.pop_front_if(|step| step.after_ops <= done) {
            self.perform(step)?;
        }
        self.pace.set_gate(self.steps.front().map(|step| step.after_ops));
        while let Some((_, seed)) = self.stirring.pop_front_if(|(after_ops, _)| *after_ops <= done)
        {
            self.session.call("starting early writeback", Request::Stir { seed })?;
        }
        match self.crash {
            Crash::Never | Crash::Unarmed => self.faults.tick()?,
            Crash::AtFreeze if self.session.recorder().counts().frozen => self.crash_now()?,
            Crash::AfterOps(ops) if done >= ops => self.crash_now()?,
            Crash::AtFreeze | Crash::AfterOps(_) | Crash::Done => {}
        }
        if self.crash == Crash::Unarmed
            && self.steps.is_empty()
            && let Some(ops) = self.faults.ops_left_for_crash(self.expected_ops)
        {
            self.arm_crash(ops);
        }
        Ok(())
    }

    fn perform(&self, step: &Step) -> Result<()> {
        let (session, patience) = (self.session, self.session.timeouts.check.0);
        let performed = || -> Result<()> {
            if let Some(sql) = &step.sql {
                Connection::open(session, DATABASE, patience)??.query(sql)?;
            }
            if let Some(run) = &step.run {
                session.must_run("it", Shell::new(self.rig.scenario).command(run), patience)?;
            }
            Ok(())
        };
        performed()
            .with_context(|| format!("the step after {} operations failed", step.after_ops))?;
        if step.promise_starts {
            session.recorder().note(Event::Mark(Mark::PromiseStarts));
        }
        Ok(())
    }

    /// Picks the point of the crash, within the next `ops` operations.
    fn arm_crash(&mut self, ops: u64) {
        let mut rng = self.seed.rng("crash");
        let ahead = rng.random_range(ops.min(1)..=ops);
        self.crash = if self.rig.scenario.crash.by == CrashBy::Process {
            Crash::AfterOps(self.pace.done() + ahead)
        } else {
            let recorder = self.session.recorder();
            // Often right at an ack, when a promise is newest.
            let events = if rng.random_bool(0.5) { 0 } else { rng.random_range(1..16) };
            recorder.freeze_at(Trigger { acks: recorder.counts().acks + ahead, events });
            Crash::AtFreeze
        };
    }

    fn crash_now(&mut self) -> Result<()> {
        self.complaints = self.ledger.complaints();
        self.crash = Crash::Done;
        let by = self.rig.scenario.crash.by;
        if by == CrashBy::Process {
            self.session.call("killing the target", Request::KillAll)?;
            self.pace.set_halted(true);
            return Ok(());
        }
        // The cut comes first; then the lines that announce what lies before it; then the crash.
        self.session.recorder().freeze();
        self.pace.set_halted(true);
        self.session.drain()?;
        if by == CrashBy::Sysrq {
            return self.session.reset_guest();
        }
        self.session.kill_guest();
        Ok(())
    }

    /// Stops a target whose disk is full, gives it room, starts it, and returns what it holds.
    fn restart(
        &mut self,
        running: &mut Running,
        start: &Dump,
        lags: bool,
    ) -> Result<Dump, Problem> {
        let session = self.session;
        std::mem::take(running).stop(session, STOP_PATIENCE)?;
        self.faults.give_space_back()?;
        session.call("syncing", Request::Sync)?;
        let now = session.recorder().note(Event::Mark(Mark::MustCheck));
        *running = self.rig.target.start(session)?;
        let history = History { start: start.clone(), ops: self.ledger.ops()?, lags };
        let mut found = Examination::default();
        self.rig.inspect(
            session,
            running,
            (&history, self.rig.scenario.promise, now),
            &mut found,
        )?;
        match found.violations.into_iter().next() {
            Some(violation) => Err(violation.into()),
            None => Ok(found.dump.unwrap_or_default()),
        }
    }

    /// Makes sure that all that was to happen has happened.
    fn finish(&mut self) -> Result<()> {
        let is_excused = self.faults.has_hurt();
        if self.crash != Crash::Done && self.complaints.is_empty() {
            self.tick()?;
        }
        if !matches!(self.crash, Crash::Never | Crash::Done) {
            self.crash_now()?;
        }
        self.faults.end();
        self.ledger.ops()?;
        if let Some(complaint) = self.complaints.first().filter(|_| !is_excused) {
            let lead = if self.ledger.has_acks() {
                "the workload failed with no fault to excuse it"
            } else {
                "no operation was acknowledged"
            };
            bail!("{lead}: {complaint}{}", what_it_said(self.session));
        }
        let unreached = self.steps.front().map(|step| step.after_ops);
        ensure!(
            unreached.is_none(),
            "the workload ended before the step after {} operations",
            unreached.unwrap_or(0)
        );
        Ok(())
    }
}
