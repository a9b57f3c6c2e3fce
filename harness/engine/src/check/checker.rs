//! Checking one crash state, and confirming what it shows.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use crashfarm_config::cancel::Cancel;
use crashfarm_config::settings::Cpu;
use crashfarm_core::posix::Look;
use crashfarm_core::{
    CrashCase, JudgedState, Kind, Logs, Observation, Reason, Violation, error_patterns, text,
};
use crashfarm_image::RootImage;
use crashfarm_machine::{Session, Shortcuts};
use crashfarm_scenario::Scenario;
use parking_lot::Mutex;

use super::write_after::check_more_writes;
use crate::observe::timed;
use crate::prepared::{Boot, Engine, PreparedScenario};
use crate::recover::{self, Recoverer, Recovery, Task};

const SHOWN_STDERR_LINES: usize = 4;
/// What is usual for a target to print is learnt from this many states, or until there are this many lines.
const USUAL_STATES_MAX: u32 = 200;
const USUAL_LINES_MAX: usize = 5000;
/// A recovery is far slower than those that have passed once it has taken this long, and this many
/// times as long as the slowest.
const PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE_FACTOR: u32 = 20;
/// How many times as long as in the sandbox a recovery may take in a cold guest.
const GUEST_FACTOR: u32 = 10;

/// What came of checking one crash state.
#[derive(Default)]
pub struct Checked {
    pub judged: JudgedState,
    pub seen: Observation,
    /// What its recovery has looked at, if it was watched.
    pub(crate) looks: Vec<Look>,
    /// The violations that a guest showed, if the sandbox's verdict is to be compared with them.
    pub(crate) in_guest: Option<Vec<Violation>>,
    /// Whether `setup` was run again after the crash, and failed.
    pub(crate) has_setup_failed: bool,
    /// Those that its session could take.
    pub(crate) shortcuts: Shortcuts,
    /// Whether a driver of an earlier state has recovered it.
    pub(crate) is_reopened: bool,
    /// Whether the logs suggest that a program died for want of an instruction.
    may_lack_instruction: bool,
}

impl Checked {
    /// At most one of each kind.
    pub fn violations(&self) -> &[Violation] {
        &self.judged.violations
    }

    pub fn passes(&self) -> bool {
        self.violations().is_empty()
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.violations().iter().any(|violation| violation.kind == kind)
    }

    /// Keeps the logs of the session that has shown its violations, if there are any.
    pub(crate) fn keep_logs(&mut self, session: &Session, checker: &Checker<'_>) -> Result<()> {
        if let Some(violation) = self.judged.violations.last() {
            let (kernel, target) = (session.kernel_log()?, session.log().text());
            let logs = Logs { kernel, target, usual: checker.usual_lines() };
            ensure!(!logs.kernel.contains("Out of memory"), Reason::OutOfMemory);
            let said = format!("{violation}{}{}", logs.kernel, logs.target);
            (self.may_lack_instruction, self.judged.logs) =
                (session.machine().may_lack_instruction(&said), logs);
        }
        Ok(())
    }
}

/// It checks the crash states of one scenario.
pub struct Checker<'a> {
    pub prepared: PreparedScenario<'a>,
    recoverer: Box<dyn Recoverer>,
    /// Whether a state that is recovered in the sandbox has left a guest.
    pub(crate) needs_guest: bool,
    /// The longest that the programs of a state which has passed have taken.
    slowest_pass: Mutex<Option<Duration>>,
    /// The patterns of what the first of those states have printed, and how many they were.
    usual_lines: Mutex<(Arc<BTreeSet<String>>, u32)>,
}

impl<'a> Checker<'a> {
    /// `root` is the layers of its machines' root, lowest first.
    pub fn new(
        engine: &'a Engine,
        scenario: &'a Scenario,
        root: Vec<RootImage>,
        cancel: &Cancel,
    ) -> Self {
        Checker {
            prepared: PreparedScenario::new(engine, scenario, root, cancel),
            recoverer: recover::recoverer(scenario),
            needs_guest: crate::models::of(scenario).needs_guest(),
            slowest_pass: None.into(),
            usual_lines: Mutex::default(),
        }
    }

    /// The patterns of the lines that passing states print. `None` if no state has passed.
    pub(crate) fn usual_lines(&self) -> Option<Arc<BTreeSet<String>>> {
        let (lines, states) = &*self.usual_lines.lock();
        (*states > 0).then(|| lines.clone())
    }

    fn note_pass(&self, session: &Session, time: Duration) {
        let mut slowest = self.slowest_pass.lock();
        *slowest = slowest.max(Some(time));
        let (lines, states) = &mut *self.usual_lines.lock();
        if *states < USUAL_STATES_MAX && lines.len() < USUAL_LINES_MAX {
            *states += 1;
            Arc::make_mut(lines).extend(error_patterns(&session.log().text()));
        }
    }

    /// A timeout that has been learnt from the states which have passed. No verdict rests on it alone.
    pub(crate) fn patience(&self) -> Option<Duration> {
        self.slowest_pass.lock().map(|it| PATIENCE + it * PATIENCE_FACTOR)
    }

    /// Checks a state. A quick machine does that at native speed, if a run has shown that it can.
    pub fn check(&self, case: &CrashCase, boot: Boot) -> Result<Checked> {
        self.check_task(match boot {
            Boot::Quick(_) => Task { boot, ..Task::quick(&self.prepared, case.clone()) },
            _ => Task::new(case.clone(), boot),
        })
    }

    pub(crate) fn check_task(&self, mut task: Task) -> Result<Checked> {
        self.stage(&mut task)?;
        self.finish(&mut task)
    }

    /// Does the part of a check that may run ahead.
    pub(crate) fn stage(&self, task: &mut Task) -> Result<()> {
        self.recoverer.stage(&self.prepared, task)
    }

    /// Does the rest: recovers the state, judges it, and if it passes goes on as its task asks.
    pub(crate) fn finish(&self, task: &mut Task) -> Result<Checked> {
        let mut recovery = self.recoverer.recover(&self.prepared, task)?;
        let mut checked = self.judge(&task.case, &mut recovery);
        let promise = self.prepared.scenario.promise;
        checked.in_guest = task.seen_in_guest.as_ref().map(|seen| task.case.judge(promise, seen));
        checked.judged.has_left_guest = self.needs_guest && task.files.is_some();
        let Some(mut session) = recovery.session else {
            // A violation needs the logs of a recovery of its own.
            task.may_reuse = checked.passes();
            return if checked.passes() { Ok(checked) } else { self.finish(task) };
        };
        (checked.looks, checked.shortcuts) = (recovery.looks, session.spec.shortcuts);
        checked.is_reopened = session.driver.has_reopened();
        let goes_on = task.case.checks.write_after && checked.passes();
        if let Some(running) = recovery.started.running.filter(|_| goes_on) {
            let recovered = (running, checked.seen.dump.clone());
            let write = || check_more_writes(&self.prepared, session, recovered, &task.case);
            (session, checked.judged.violations) =
                timed(&mut checked.judged.times.write_after, write)?;
        }
        checked.keep_logs(&session, self)?;
        if checked.passes() {
            self.note_pass(&session, checked.judged.times.of_programs());
        }
        timed(&mut checked.judged.times.clean_up, || self.prepared.machines.close(session))?;
        recovery.is_sound.store(true, Ordering::Relaxed);
        Ok(checked)
    }

    /// Judges what a recovery has shown, which it takes from that.
    pub(crate) fn judge(&self, case: &CrashCase, recovery: &mut Recovery) -> Checked {
        let (seen, mut times) =
            (std::mem::take(&mut recovery.started.seen), recovery.started.times);
        let promise = self.prepared.scenario.promise;
        let (mut violations, stakes) =
            timed(&mut times.judge, || (case.judge(promise, &seen), case.stakes(promise, &seen)));
        // A dump that printed an error and went on may tell why rows are missing.
        let stderr = recovery.started.running.as_ref().map_or("", |it| &it.last_dump.stderr);
        for violation in violations.iter_mut().filter(|it| it.detail.is_empty()) {
            violation.detail = text::last_lines(stderr, SHOWN_STDERR_LINES);
        }
        let is_inferred = recovery.session.is_none();
        let judged =
            JudgedState { violations, stakes, times, is_inferred, ..JudgedState::default() };
        Checked { judged, seen, has_setup_failed: recovery.has_setup_failed, ..Checked::default() }
    }

    /// The one rule of confirming: what a state shows on a new machine with long timeouts is what
    /// counts. Every replay, and every finding but those of schedules, rests on what this returns.
    ///
    /// It fails if something `suspected` of the state, other than a hang, has vanished without
    /// trace, or if a fuller processor makes the violation go away. A suspected kind comes first.
    /// A hang has had its whole timeout already, and need only be far slower than any pass again.
    pub fn confirm(&self, case: &CrashCase, suspected: &[Violation]) -> Result<Checked> {
        let hang = suspected.iter().find(|it| it.kind == Kind::Hang);
        let factor = PATIENCE_FACTOR * if self.needs_guest { GUEST_FACTOR } else { 1 };
        let patience = hang.and(*self.slowest_pass.lock()).map(|it| PATIENCE + it * factor);
        let mut checked = self.check(case, Boot::Confirming(Cpu::Basic, patience))?;
        let again = checked.judged.violations.iter_mut().find(|it| it.kind == Kind::Hang);
        again
            .zip(hang)
            .into_iter()
            .for_each(|(again, first)| again.summary.clone_from(&first.summary));
        checked.judged.violations.sort_by_key(|it| suspected.iter().all(|own| own.kind != it.kind));
        checked.judged.is_confirmed = true;
        let expected = suspected.iter().find(|violation| violation.kind != Kind::Hang);
        match (checked.violations().first(), expected) {
            (None, Some(violation)) => {
                bail!(Reason::NotConfirmed(violation.kind, violation.text()))
            }
            // A program may also trap on purpose, when it meets damage.
            (Some(violation), _)
                if checked.may_lack_instruction
                    && self.check(case, Boot::Confirming(Cpu::Max, None))?.passes() =>
            {
                bail!(Reason::MissingInstruction(format!("in a crash state, {}", violation.text())))
            }
            _ => Ok(checked),
        }
    }

    /// The same, for what only the sandbox has shown of a state of disks.
    pub(crate) fn confirm_in_guest(
        &self,
        case: &CrashCase,
        suspected: &[Violation],
    ) -> Result<Checked> {
        self.confirm(case, suspected).map_err(|error| match error.downcast_ref() {
            Some(Reason::NotConfirmed(kind, text)) => {
                self.disagreement(format!("only the sandbox shows this {kind}: {text}")).into()
            }
            _ => error,
        })
    }

    /// The reason for a run whose machines disagree. All further states stay in the guest.
    pub(crate) fn disagreement(&self, how: String) -> Reason {
        let why = "the sandbox has disagreed with a guest".to_owned();
        self.prepared.machines.engine.choose(self.prepared.scenario, Err(why));
        Reason::MachinesDisagree(how)
    }
}
