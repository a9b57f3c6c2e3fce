//! `crash.by: power-cut`: make a few recordings, then check many crash states of each.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use crashfarm_core::{Checks, CrashCase, Phase, Promise, Reason};
use parking_lot::Mutex;

use super::case_queue::CaseQueue;
use super::conditions::plan_recordings;
use super::options::{Purpose, WorkloadOptions};
use super::record::{Recorded, record};
use super::run::{Progress, Run};
use crate::engine::conditions::note_on_setup;
use crate::engine::survivors::learn_survivors;
use crate::target::Access;
use crate::workload::Length;

/// A further worker pays for its boot only if it gets about this many states.
const STATES_PER_WORKER_MIN: u64 = 4;
/// How many states may wait between a guest and its sandbox. Each is slow on some of them.
const STATES_AHEAD: usize = 2;
/// One in this many of the first states gets more writes after its recovery, and half as many of
/// the later ones.
const WRITE_AFTER_EVERY: u64 = 3;
const WRITE_AFTER_EARLY_STATES: u64 = 48;
/// A script runs whole each time, so a long one runs after fewer states: about this many of its
/// operations for each state of the run.
const SCRIPT_OPS_PER_STATE: u64 = 20;

pub fn run(run: &Run<'_>) -> Result<()> {
    let scenario = run.prepared.scenario;
    let (wanted, has_recoveries) = (scenario.crash.states, scenario.recovery_depth() > 0);
    let (queue, checks, write_after_every) = record_and_plan(run, workers_for(run, wanted))?;
    let states = if has_recoveries { wanted } else { queue.remaining().min(wanted) };
    (run.observer)(Progress::Planned(states));
    check_all(run, queue, (states, workers_for(run, states)), |index| {
        let write_after =
            write_after_every.is_some_and(|every| is_turn_to_write(run, index, every));
        let checkpoint_after = write_after && scenario.workload.has_checkpoint_request();
        Checks { write_after, checkpoint_after, ..checks }
    });
    Ok(())
}

/// Checks states side by side, until `states` have been taken or the run is over. Each gets the
/// checks that go with its index.
pub fn check_all(
    run: &Run<'_>,
    queue: CaseQueue,
    (states, workers): (u64, usize),
    checks: impl Fn(u64) -> Checks + Sync,
) {
    let (scenario, began) = (run.prepared.scenario, Instant::now());
    let has_recoveries = scenario.recovery_depth() > 0;
    run.choose_machine(states, checks(0));
    let has_stages = !scenario.is_posix() && run.prepared.engine.sandbox_for(scenario).is_some();
    let queue = Mutex::new((0..states, queue));
    let next = || {
        let (indexes, queue) = &mut *queue.lock();
        let next = indexes.next().and_then(|index| Some((index, queue.next()?)));
        let (index, case) = next.filter(|_| !run.is_over())?;
        run.results().is_exhaustive = queue.is_exhaustive() && !has_recoveries;
        let case = case.map_err(|error| run.results().add_reason(anyhow!(error).into())).ok()?;
        Some((index as usize, CrashCase { checks: checks(index), ..case }))
    };
    in_parallel(workers, || {
        let cases = std::iter::from_fn(&next);
        // The states of a recovery come up in between, and need the guest too.
        if has_stages && !has_recoveries {
            return check_in_stages(run, cases);
        }
        for (index, case) in cases {
            run.check(&case, has_recoveries && case.phase == Phase::Workload, index);
        }
    });
    run.results().check_time += began.elapsed();
}

/// Checks states in their order, with the guest a few states ahead of the sandbox.
fn check_in_stages(run: &Run<'_>, cases: impl Iterator<Item = (usize, CrashCase)> + Send) {
    let (hand_over, handed) = mpsc::sync_channel(STATES_AHEAD);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            cases.take_while(|_| run.admit_state()).try_for_each(|(index, case)| {
                hand_over.send((run.first_stage(&case, false), index, case)).ok()
            })
        });
        for (staged, index, case) in handed.into_iter().take_while(|_| !run.is_stopped()) {
            run.enter(&case, staged.and_then(|staged| run.second_stage(&case, staged)), index);
        }
    });
}

pub fn workers_for(run: &Run<'_>, states: u64) -> usize {
    run.limits.workers.min(states.div_ceil(STATES_PER_WORKER_MIN) as usize)
}

/// This thread is one of the workers, so that the memory which it has freed is used again.
pub fn in_parallel(workers: usize, work: impl Fn() + Sync) {
    std::thread::scope(|scope| {
        (1..workers).for_each(|_| drop(scope.spawn(&work)));
        work();
    });
}

/// One state of each `every` is picked by the seed, so that no recording is always passed over.
fn is_turn_to_write(run: &Run<'_>, index: u64, every: u64) -> bool {
    let every = if index < WRITE_AFTER_EARLY_STATES { every } else { 2 * every };
    let pick = run.seed.derive(format_args!("write after {}", index / every)).0 % every;
    // The first state has the last ack, and the most for a recovery to get wrong.
    run.writes_after_recovery() && index % every == if index < every { 0 } else { pick }
}

/// Returns the states, what is checked in all of them, and how often more is written after one.
fn record_and_plan(run: &Run<'_>, workers: usize) -> Result<(CaseQueue, Checks, Option<u64>)> {
    let (prepared, scenario) = (run.prepared, run.prepared.scenario);
    (run.observer)(Progress::Doing("recording"));
    // After a fault, a wrong dump may be the target's doing. The scenario is then tried before.
    let dry_run =
        || run.with_retries(|| prepared.dry_run(&run.base, prepared.dry_run_options(run.seed)));
    let dry = scenario.has_harmful_fault().then(dry_run).transpose()?;
    let ops_seen = dry.as_ref().map(|dry| dry.ops);
    let mut recordings = record_all(run, workers, ops_seen)?;
    note_on_setup(scenario).into_iter().for_each(|note| run.results().add_note(note));
    let uncrashed = dry.iter().chain(recordings.iter().flat_map(|it| &it.uncrashed));
    let checks = run.learn_from(uncrashed.collect());

    let first = &recordings[0].case;
    let ops = ops_seen.unwrap_or(first.history.ops.len() as u64);
    let write_after_every = match scenario.workload.length() {
        _ if !scenario.crash.write_after || scenario.workload.access() == Access::PgDump => None,
        // It was stopped, and may have no end.
        Length::SelfPaced if ops_seen >= Some(scenario.workload.dry_run_ops()) => None,
        Length::SelfPaced => Some((ops / SCRIPT_OPS_PER_STATE).max(WRITE_AFTER_EVERY)),
        Length::Ops(_) | Length::UntilFault => Some(WRITE_AFTER_EVERY),
    };
    run.results().keep_recording(CrashCase { checks, ..first.clone() });
    if scenario.promise == Promise::Prefix {
        let write_after = write_after_every.is_some();
        run.choose_machine(scenario.crash.states, Checks { write_after, ..checks });
        let share = scenario.crash.states as usize / recordings.len();
        recordings.iter_mut().try_for_each(|it| learn_survivors(run, &mut it.case, share))?;
        run.results().keep_recording(CrashCase { checks, ..recordings[0].case.clone() });
    }
    let queue = CaseQueue::new(scenario, run.seed, &recordings, scenario.crash.states)?;
    ensure!(queue.remaining() > 0, Reason::NoStateAllowed);
    if !queue.has_change {
        run.results().add_reason(Reason::NoStateDiffers);
    }
    recordings
        .into_iter()
        .for_each(|Recorded { case, result, .. }| run.enter_recording(&case, result));
    Ok((queue, checks, write_after_every))
}

/// Makes the recordings side by side. If some fail, the error is that of the plainest.
fn record_all(run: &Run<'_>, workers: usize, ops_seen: Option<u64>) -> Result<Vec<Recorded>> {
    let plans = Mutex::new((0..).zip(run.variation.adapt(plan_recordings(run.prepared.scenario))));
    let (made, has_failed) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    let next = || {
        let may_go_on = |(turn, _): &(u64, _)| *turn == 0 || !run.limits.is_spent();
        plans.lock().next().filter(|_| !has_failed.load(Ordering::SeqCst)).filter(may_go_on)
    };
    in_parallel(workers, || {
        while let Some((turn, plan)) = next() {
            let options = WorkloadOptions {
                turn,
                ops_seen,
                ..WorkloadOptions::new(run.seed, Purpose::Recording)
            };
            let recorded = record(run, plan, options);
            has_failed.fetch_or(recorded.is_err(), Ordering::SeqCst);
            made.lock().push((turn, recorded));
        }
    });
    let mut made = made.into_inner();
    made.sort_by_key(|(turn, _)| *turn);
    made.into_iter().map(|(_, recorded)| recorded).collect()
}
