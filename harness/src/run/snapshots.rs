//! `crash.by: snapshot`: record once, then check many crash states of that one recording.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::conductor::{Direction, conduct};
use super::examine::end_recording;
use super::rehearse::what_it_said;
use super::tally::Tally;
use super::{Boot, Case, Phase, Progress, Rig, with_retries};
use crate::disk::plan::{self, Plan};
use crate::disk::{Image, Recording};
use crate::judge::History;
use crate::scenario::Fault;
use crate::seed::Seed;

/// A further worker pays for its boot only if it gets about this many states.
const STATES_A_WORKER_MIN: u64 = 4;
/// With `during_setup`, one state in this many is from the setup.
const SETUP_SHARE: u64 = 3;
/// How many crash states are taken from each recorded recovery.
const STATES_A_RECOVERY: usize = 3;

pub fn run(rig: &Rig<'_>, seed: Seed, tally: &Tally<'_>) -> Result<()> {
    let wanted = rig.scenario.crash.states;
    let workers = tally.allowance.workers.min(wanted.div_ceil(STATES_A_WORKER_MIN) as usize);
    let (planned, cases) = rig.farm.pool.stock_during(&rig.machine, workers, || {
        with_retries(tally, || plan_cases(rig, seed, tally))
    })?;
    let has_recoveries = recovery_depth(rig) > 0;
    tally.observe(Progress::Planned(if has_recoveries { wanted } else { planned as u64 }));

    let checker = Checker::new(rig, tally, seed, wanted);
    let cases = Mutex::new(cases.enumerate());
    let next = || cases.lock().next().filter(|_| !tally.is_over());
    let began = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(|| {
                while let Some((index, case)) = checker.has_quota().then(next).flatten() {
                    match case {
                        Ok(case) => checker.check_family(&case, index),
                        Err(error) => tally.doubt(format!("planning crash states: {error}")),
                    }
                }
            });
        }
    });
    tally.add_check_time(began.elapsed());
    Ok(())
}

type Cases = Box<dyn Iterator<Item = std::io::Result<Case>> + Send>;

/// How many cases there are at most, and the cases, which are planned as they are taken.
fn plan_cases(rig: &Rig<'_>, seed: Seed, tally: &Tally<'_>) -> Result<(usize, Cases)> {
    let crash = &rig.scenario.crash;
    let base = rig.base_volumes()?;
    let (mut setup_count, mut from_setup): (usize, Cases) = (0, Box::new(std::iter::empty()));
    if crash.during_setup {
        let recording =
            rig.with_session("recording `setup`", &rig.empty_volumes()?.images, true, |session| {
                rig.set_up(session).and_then(|()| end_recording(session)).map(Arc::new)
            })?;
        let count = (crash.states / SETUP_SHARE) as usize;
        let plan = plan::sample(&recording, &crash.unflushed, count, &mut seed.rng("setup"))?;
        setup_count = plan.remaining();
        from_setup = cases(recording, plan, Arc::default(), Phase::Setup);
    }
    let (recording, history) = record(rig, &base, seed, tally)?;
    let (recording, count) = (Arc::new(recording), crash.states as usize - setup_count);
    let plan = plan::plan(&recording, &crash.unflushed, count, &mut seed.rng("plan"))?;
    let count = plan.remaining();
    ensure!(count > 0, "the recording has no state with the treatments in crash.unflushed");
    if !plan.has_change {
        tally.doubt("no crash state differs from the starting one".to_owned());
    }
    let mut from_workload = cases(recording, plan, Arc::new(history), Phase::Workload).peekable();
    if let Some(Ok(first)) = from_workload.peek() {
        tally.keep_recording(first);
    }
    // Mixed in, so that a run that ends early has had its share of both.
    let mixed = (1..).map_while(move |turn: u64| {
        let setup = turn.is_multiple_of(SETUP_SHARE).then(|| from_setup.next()).flatten();
        setup.or_else(|| from_workload.next()).or_else(|| from_setup.next())
    });
    Ok((count + setup_count, Box::new(mixed)))
}

fn record(
    rig: &Rig<'_>,
    base: &[Image],
    seed: Seed,
    tally: &Tally<'_>,
) -> Result<(Recording, History)> {
    // After a fault, a wrong dump may be the target's doing. The scenario is then tried before.
    let may_hurt = rig
        .scenario
        .faults
        .iter()
        .any(|fault| matches!(fault, Fault::DiskFull(_) | Fault::IoError(_)));
    tally.observe(Progress::Doing("recording"));
    let ops_seen = may_hurt.then(|| rig.rehearse(base, seed)).transpose()?;
    let (recording, history, performance) =
        rig.with_session("recording the workload", base, true, |session| {
            let (mut running, start) = rig.start_fresh(session)?;
            rig.volumes_changed(session)?;
            let direction = Direction { seed, round: 0, ops_seen, rehearsal_ops: None };
            let performance = conduct(rig, session, &mut running, start, direction)?;
            let recording = end_recording(session)?;
            let history = performance.history()?;
            if !may_hurt {
                rig.check_uncrashed(session, &mut running, &history)?;
            }
            ensure!(
                history.acks_before(recording.last_cut()) > 0,
                "no operation was acknowledged{}",
                what_it_said(session)
            );
            Ok((recording, history, performance))
        })?;
    tally.add_performance(performance);
    Ok((recording, history))
}

fn cases(recording: Arc<Recording>, plan: Plan, history: Arc<History>, phase: Phase) -> Cases {
    Box::new(plan.map(move |state| {
        Ok(Case { recording: recording.clone(), state: state?, history: history.clone(), phase })
    }))
}

fn recovery_depth(rig: &Rig<'_>) -> u32 {
    let depths = rig.scenario.faults.iter().map(|fault| match fault {
        Fault::CrashInRecovery(config) => config.depth,
        _ => 0,
    });
    depths.max().unwrap_or(0)
}

/// Checks states, and with `crash_in_recovery` the states of their recoveries, up to a quota.
pub(super) struct Checker<'a> {
    rig: &'a Rig<'a>,
    tally: &'a Tally<'a>,
    seed: Seed,
    quota: AtomicU64,
}

impl<'a> Checker<'a> {
    pub fn new(rig: &'a Rig<'a>, tally: &'a Tally<'a>, seed: Seed, quota: u64) -> Checker<'a> {
        Checker { rig, tally, seed, quota: AtomicU64::new(quota) }
    }

    fn has_quota(&self) -> bool {
        self.quota.load(Ordering::Relaxed) > 0
    }

    fn check_family(&self, case: &Case, index: usize) {
        let goes_deeper = case.phase == Phase::Workload && recovery_depth(self.rig) > 0;
        if let Some(recovery) = self.check(case, goes_deeper) {
            self.check_recovery(case, recovery, index);
        }
    }

    /// Crashes the recovery from `parent`, and the recovery from the first such crash, and so on.
    pub fn check_recovery(&self, parent: &Case, recovery: Recording, index: usize) {
        let depth = if let Phase::Recovery { depth, .. } = parent.phase { depth + 1 } else { 1 };
        let mut rng = self.seed.rng(format_args!("recovery {index} {depth}"));
        let (recovery, unflushed) = (Arc::new(recovery), &self.rig.scenario.crash.unflushed);
        let phase = Phase::Recovery { depth, workload_cut: parent.history_cut() };
        let planned = plan::sample(&recovery, unflushed, STATES_A_RECOVERY, &mut rng)
            .and_then(|plan| cases(recovery, plan, parent.history.clone(), phase).collect());
        let children: Vec<Case> = match planned {
            Ok(children) => children,
            Err(error) => {
                return self.tally.doubt(format!("planning crashes in a recovery: {error}"));
            }
        };
        for (child, case) in children.iter().enumerate() {
            if let Some(recovery) = self.check(case, child == 0 && depth < recovery_depth(self.rig))
            {
                self.check_recovery(case, recovery, index);
            }
        }
    }

    /// The recording of a recovery from `case`, for a caller that has judged that case itself.
    pub fn record_recovery(&self, case: &Case) -> Result<Option<Recording>> {
        if recovery_depth(self.rig) == 0 {
            return Ok(None);
        }
        Ok(with_retries(self.tally, || self.rig.examine_recording(case, Boot::Warm, true))?.1)
    }

    fn check(&self, case: &Case, record: bool) -> Option<Recording> {
        let take_one = |left: u64| left.checked_sub(1);
        if self.tally.is_over()
            || self.quota.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_one).is_err()
        {
            return None;
        }
        let boot = if self.rig.farm.options().cold { Boot::Cold } else { Boot::Warm };
        let examined = with_retries(self.tally, || self.rig.examine_recording(case, boot, record));
        let admitted = examined.and_then(|(found, recovery)| {
            self.tally.admit(self.rig, case, found, boot).map(|()| recovery)
        });
        admitted.unwrap_or_else(|error| {
            self.tally.lose_state(&error);
            None
        })
    }
}
