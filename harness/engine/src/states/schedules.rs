//! `member_power_cut` and `member_pause`: each state is a whole schedule, played on a live cluster and
//! judged when all its members are back.
//!
//! The run ends at the first schedule that fails, since each further one takes seconds.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use crashfarm_core::text::count;
use crashfarm_core::{
    Activity, Checks, CrashCase, Effect, JudgedState, Kind, MemberFaults, Observation, Position,
    Reach, Reason, Recording, RunEvent, Schedule, WorkloadReport,
};
use parking_lot::Mutex;

use super::interface::{Draw, Next, Outlook, StateSource};
use crate::check::Checked;
use crate::controls::{dry_run, learn_checks, record_then};
use crate::observe;
use crate::prepared::Boot;
use crate::record::{Played, Purpose, Recorded, Staging, WorkloadOptions};
use crate::run::Run;

/// A cluster mostly waits for its own timeouts.
pub const SCHEDULES_PER_WORKER: usize = 3;
/// A failure that slowness could explain must come back in one of this many more tries. A crash state
/// stands for a schedule if it fails so many times in a row.
const TRIES: usize = 3;
/// Members that have not come up on such a state by then are not waited for.
const PATIENCE: Duration = Duration::from_secs(10);

/// A schedule that has been played to its end, or to a failure.
pub struct Trial {
    pub report: WorkloadReport,
    pub played: Played,
    pub checked: Checked,
}

/// `None` if it has become moot.
pub fn play(run: &Run<'_>, staging: &Staging<'_>, checks: Checks) -> Result<Option<Trial>> {
    let (schedule, promise) = (staging.schedule, run.scenario.promise);
    let mut options = WorkloadOptions {
        staging: Some(staging),
        ..WorkloadOptions::new(schedule.seed, Purpose::Recording)
    };
    options.conditions.schedule = Some(schedule.number);
    let trial = record_then(
        run,
        options,
        |_| Ok(()),
        |session, ready, Recorded { mut report, played, .. }| {
            if played.is_given_up {
                return Ok(None);
            }
            report.case.checks = checks;
            let (case, sent) = (&report.case, (&*report.case.history, Position::END));
            let seen = match played.failure.clone() {
                None => observe::inspect(run.prepared, session, &mut ready.running, sent, checks)?,
                failure => Observation { failure, ..Observation::default() },
            };
            let (violations, stakes) = (case.judge(promise, &seen), case.stakes(promise, &seen));
            let mut checked = Checked::default();
            checked.judged =
                JudgedState { violations, stakes, is_confirmed: true, ..JudgedState::default() };
            checked.keep_logs(session, run.checker)?;
            Ok(Some(Trial { report, played, checked }))
        },
    );
    trial.or_else(|error| if (staging.is_moot)() { Ok(None) } else { Err(error) })
}

#[derive(Default)]
struct Totals {
    schedules: u64,
    cuts_with_losses: u64,
    acks_meanwhile: u64,
}

/// What the workers of a run share.
struct Shared {
    checks: Checks,
    has_failed: AtomicBool,
    totals: Mutex<Totals>,
}

pub struct Schedules {
    faults: MemberFaults,
    given: u64,
    shared: Arc<Shared>,
}

impl Schedules {
    pub fn new(run: &Run<'_>, faults: MemberFaults) -> Result<Schedules> {
        run.log.tell(RunEvent::Doing(Activity::Recording));
        let checks = learn_checks(
            run,
            &[dry_run(run, WorkloadOptions::of_dry_run(run.scenario, run.seed))?],
        );
        let (has_failed, totals) = Default::default();
        Ok(Schedules { faults, given: 0, shared: Shared { checks, has_failed, totals }.into() })
    }
}

impl Shared {
    fn draw(&self, run: &Run<'_>, schedule: &Schedule) -> Result<Option<Draw>> {
        let is_moot = || self.has_failed.load(Ordering::SeqCst) || run.is_stopped();
        let Some(trial) = play(run, &Staging { schedule, is_moot: &is_moot }, self.checks)? else {
            return Ok(None);
        };
        if !trial.checked.passes() && self.has_failed.swap(true, Ordering::SeqCst) {
            return Ok(None);
        }
        let Trial { mut report, played, checked } = trial;
        let mut draw = Draw { checked: Some(checked), ..report.case.clone().into() };
        let violation = draw.checked.as_ref().and_then(|it| it.violations().first()).cloned();
        for fault in &mut report.faults {
            let is_cut = fault.fault == "member_power_cut";
            fault.fired = if is_cut { played.outages.len() as u64 } else { played.pauses };
            let effect = match violation.as_ref().map(|it| it.kind) {
                None => Effect::KeptWorking,
                Some(Kind::Hang) => Effect::Stopped,
                Some(_) => Effect::LostData,
            };
            fault.effect = (fault.fired > 0).then_some(effect);
        }
        let mut totals = self.totals.lock();
        totals.schedules += 1;
        totals.cuts_with_losses +=
            played.outages.iter().filter(|it| !it.state.lost_calls().is_empty()).count() as u64;
        totals.acks_meanwhile += played.acks_meanwhile;
        if totals.schedules == 1 || violation.is_some() {
            run.log.tell(RunEvent::Shown(draw.case.clone()));
        }
        drop(totals);
        run.log.tell(RunEvent::Recorded(WorkloadReport { is_round: true, ..report }.into()));
        let Some(violation) = violation else { return Ok(Some(draw)) };

        run.log.note(format!("the schedule that failed: {}", schedule.words()));
        run.log.tell(RunEvent::Doing(Activity::Confirming));
        if let Some(state) = failing_outage(run, &draw.case, &played)? {
            draw = state;
        } else if matches!(violation.kind, Kind::Hang | Kind::Corrupt)
            && !self.fails_again(run, schedule)?
        {
            bail!(Reason::ScheduleNotRepeated(violation.text()));
        }
        if run.prepared.machines.engine.options.may_excuse(run.scenario) {
            run.log.tell(RunEvent::Doubted(Reason::EndedAtSchedule));
        }
        Ok(Some(draw))
    }

    fn fails_again(&self, run: &Run<'_>, schedule: &Schedule) -> Result<bool> {
        let staging = Staging { schedule, is_moot: &|| run.is_stopped() };
        for _ in 0..TRIES {
            if play(run, &staging, self.checks)?.is_some_and(|it| !it.checked.passes()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The disks at a member's last power cut that lost something, if they fail by themselves and for that
/// loss. The usual experiments can then name the call.
fn failing_outage(run: &Run<'_>, end: &CrashCase, played: &Played) -> Result<Option<Draw>> {
    let Some(outage) = played.outages.iter().rfind(|it| !it.state.lost_calls().is_empty()) else {
        return Ok(None);
    };
    let history = Arc::new(end.history.until(outage.state.cut));
    let case =
        CrashCase::new(Recording::Posix(outage.recording.clone()), history, outage.state.clone());
    let check = |case: &CrashCase| {
        run.log.with_retries(|| run.checker.check(case, Boot::Quick(Some(PATIENCE))))
    };
    let mut checked = Checked::default();
    for _ in 0..TRIES {
        checked = check(&case)?;
        if checked.passes()
            || checked.has(Kind::Hang)
            || checked.judged.times.total() > PATIENCE / 2
        {
            return Ok(None);
        }
    }
    if !check(&case.with_state(outage.clone().narrowed(|_| false).state))?.passes() {
        return Ok(None);
    }
    checked.judged.is_confirmed = true;
    Ok(Some(Draw { checked: Some(checked), ..case.into() }))
}

impl StateSource for Schedules {
    fn outlook(&self, run: &Run<'_>) -> Outlook {
        Outlook { workers: run.limits.workers * SCHEDULES_PER_WORKER, may_run_ahead: false }
    }

    fn next(&mut self, run: &Run<'_>) -> Result<Next> {
        if self.shared.has_failed.load(Ordering::SeqCst) {
            return Ok(Next::End);
        }
        let (schedule, shared) = (self.faults.schedule(run.seed, self.given), self.shared.clone());
        self.given += 1;
        Ok(Next::Slow(Box::new(move |run| shared.draw(run, &schedule))))
    }

    fn finish(&mut self, run: &Run<'_>) -> Result<Reach> {
        let Totals { schedules, cuts_with_losses, acks_meanwhile } = *self.shared.totals.lock();
        let cuts = self
            .faults
            .cuts
            .map(|_| format!(", and {} lost something", count(cuts_with_losses, "power cut")));
        run.log.note(format!(
            "each state is a schedule; over all {schedules}, {} came while a member was away{}",
            count(acks_meanwhile, "ack"),
            cuts.unwrap_or_default()
        ));
        if acks_meanwhile == 0
            && self.faults.members > 2
            && !self.shared.has_failed.load(Ordering::SeqCst)
        {
            bail!(Reason::NoAckWhileAway);
        }
        Ok(Reach::default())
    }
}
