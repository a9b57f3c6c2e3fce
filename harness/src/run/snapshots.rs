//! `crash.by: snapshot`: record once, then check many crash states of that one recording.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::{Result, ensure};

use super::conductor::{Direction, conduct};
use super::examine::end_recording;
use super::rehearse::what_it_said;
use super::tally::Tally;
use super::{Boot, Case, Phase, Progress, Rig, with_retries};
use crate::disk::{CrashState, Image, Recording, plan};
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
    let cases = rig.farm.pool.stock_during(&rig.machine, workers, || {
        with_retries(tally, || plan_cases(rig, seed, tally))
    })?;
    let has_recoveries = recovery_depth(rig) > 0;
    tally.observe(Progress::Planned(if has_recoveries { wanted } else { cases.len() as u64 }));

    let checker = Checker::new(rig, tally, seed, wanted);
    let next = AtomicUsize::new(0);
    let began = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(|| {
                let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                for (index, case) in indexes.map_while(|index| Some((index, cases.get(index)?))) {
                    checker.check_family(case, index);
                }
            });
        }
    });
    tally.add_check_time(began.elapsed());
    Ok(())
}

fn plan_cases(rig: &Rig<'_>, seed: Seed, tally: &Tally<'_>) -> Result<Vec<Case>> {
    let crash = &rig.scenario.crash;
    let base = rig.base_volumes()?;
    let mut from_setup = Vec::new();
    if crash.during_setup {
        let recording =
            rig.with_session("recording `setup`", &rig.empty_volumes()?.images, true, |session| {
                rig.set_up(session).and_then(|()| end_recording(session))
            })?;
        let states = plan::sample(
            &recording,
            &crash.unflushed,
            (crash.states / SETUP_SHARE) as usize,
            &mut seed.rng("setup"),
        )?;
        from_setup = cases(recording, states, &Arc::default(), Phase::Setup);
    }
    let (recording, history) = record(rig, &base, seed, tally)?;
    let count = crash.states as usize - from_setup.len();
    let plan = plan::plan(&recording, &crash.unflushed, count, &mut seed.rng("plan"))?;
    ensure!(
        !plan.states.is_empty(),
        "the recording has no state with the treatments in crash.unflushed"
    );
    if !plan.has_change {
        tally.doubt("no crash state differs from the starting one".to_owned());
    }
    let mut all = cases(recording, plan.states, &Arc::new(history), Phase::Workload);
    tally.keep_recording(&all[0]);
    // Mixed in, so that a run that ends early has had its share of both.
    for (index, case) in from_setup.into_iter().enumerate() {
        all.insert(((index + 1) * SETUP_SHARE as usize - 1).min(all.len()), case);
    }
    Ok(all)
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

fn cases(
    recording: Recording,
    states: Vec<CrashState>,
    history: &Arc<History>,
    phase: Phase,
) -> Vec<Case> {
    let recording = Arc::new(recording);
    states
        .into_iter()
        .map(|state| Case { recording: recording.clone(), state, history: history.clone(), phase })
        .collect()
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
        let states = match plan::sample(
            &recovery,
            &self.rig.scenario.crash.unflushed,
            STATES_A_RECOVERY,
            &mut rng,
        ) {
            Ok(states) => states,
            Err(error) => {
                return self.tally.doubt(format!("planning crashes in a recovery: {error}"));
            }
        };
        let phase = Phase::Recovery { depth, workload_cut: parent.history_cut() };
        for (child, case) in cases(recovery, states, &parent.history, phase).iter().enumerate() {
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
