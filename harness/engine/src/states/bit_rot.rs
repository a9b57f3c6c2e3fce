//! `bit_rot`: record the workload, sync, and check many states with one damaged block.
//!
//! The state with no damage is checked first. It shows which blocks a recovery reads, and it is the
//! control: only if it passes can a violation be put down to the damage.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Result, ensure};
use crashfarm_core::{
    Activity, Background, CrashCase, FileBlock, Reach, Reason, RotOutcome, RotPlan, RotTargets,
    RunEvent,
};
use crashfarm_machine::disk::ReadLog;
use crashfarm_scenario::Scenario;
use crashfarm_scenario::fault::bit_rot::BitRot;

use super::interface::{Draw, Next, Outcome, Outlook, StateSource};
use super::recordings::record_all;
use crate::controls::{Uncrashed, learn_checks};
use crate::models;
use crate::prepared::Boot;
use crate::record::{Purpose, Recorded, RecordingPlan, Start, WorkloadOptions};
use crate::recover::Task;
use crate::run::Run;

/// With fewer states than this, a second recording does not pay.
const STATES_FOR_TWO_RECORDINGS: u64 = 8;

#[derive(Default)]
pub struct RotStates {
    /// The recordings take turns.
    plans: VecDeque<(RotPlan, CrashCase)>,
    /// A state with no damage. If that fails, it is the only one.
    control: Option<Draw>,
    taken: u64,
}

impl RotStates {
    pub fn new(run: &Run<'_>) -> Result<RotStates> {
        let (recordings, uncrashed) = make_recordings(run)?;
        let (checks, mut states) = (learn_checks(run, &uncrashed), RotStates::default());
        for (turn, Recorded { report, .. }) in recordings.into_iter().enumerate() {
            let case = CrashCase { checks, ..report.case.clone() };
            run.log.tell(RunEvent::Recorded(report.into()));
            run.log.tell(RunEvent::Shown(case.clone()));
            let reads = Arc::new(ReadLog::default());
            let task =
                || Task { reads: Some(reads.clone()), ..Task::new(case.clone(), Boot::Warm) };
            let checked = run.log.with_retries(|| run.checker.check_task(task()))?;
            if !checked.passes() {
                let control = Some(Draw { checked: Some(checked), ..case.into() });
                return Ok(RotStates { control, ..RotStates::default() });
            }
            let files = run.log.with_retries(|| targets(run, &case, &reads))?;
            let plan =
                RotPlan::new(&case.recording, files, run.seed.rng(format_args!("rot {turn}")))?;
            // With nothing to damage, this one shows that the scenario works.
            if run.scenario.is_of_all_faults && states.control.is_none() {
                states.control = Some(Draw { checked: Some(checked), ..case.clone().into() });
            }
            states.plans.push_back((plan, case));
        }
        Ok(states)
    }
}

/// One recording leaves the data where a running target keeps it, as in its log. The other has large
/// values and ends with a shutdown, so that the data is in the target's main files.
fn make_recordings(run: &Run<'_>) -> Result<(Vec<Recorded>, Vec<Uncrashed>)> {
    run.log.tell(RunEvent::Doing(Activity::Recording));
    let Scenario { target, workload, .. } = run.scenario;
    let (has_server, sizes_vary) = (target.abilities().has_server, workload.takes_any_value_size());
    let has_two =
        (has_server || sizes_vary) && run.scenario.usual_states() >= STATES_FOR_TWO_RECORDINGS;
    let plan = |has_large_values| RecordingPlan {
        background: Background::Quiet,
        has_large_values,
        start: Start::AfterSetup,
    };
    let plans = [false].into_iter().chain(has_two.then_some(sizes_vary)).map(plan).collect();
    let options = WorkloadOptions::new(run.seed, Purpose::Recording);
    record_all(run, plans, |turn| WorkloadOptions {
        stops_target: turn > 0 && has_server,
        ..options
    })
}

/// The blocks that may rot: those of the chosen files that a recovery has read.
fn targets(run: &Run<'_>, case: &CrashCase, reads: &ReadLog) -> Result<Vec<RotTargets>> {
    let (volumes, model, mut files) = (case.volumes()?, models::of(run.scenario), Vec::new());
    for rot in run.scenario.bit_rot() {
        let (volume, covers) = (run.scenario.common().volume_index(&rot.volume), rot.covers()?);
        let all = model.blocks(run.prepared, &volumes, volume)?.into_iter();
        for mut blocks in all.filter(|it| it.first().is_some_and(|it| covers(&it.path))) {
            blocks.retain(|block| reads.has(block));
            files.push(RotTargets { blocks, kinds: rot.how.clone() });
        }
    }
    Ok(files)
}

impl StateSource for RotStates {
    fn outlook(&self, run: &Run<'_>) -> Outlook {
        Outlook { workers: run.workers(), may_run_ahead: false }
    }

    fn next(&mut self, run: &Run<'_>) -> Result<Next> {
        while self.taken < run.scenario.usual_states()
            && let Some((mut plan, template)) = self.plans.pop_front()
        {
            if let Some(state) = plan.next() {
                let case = template.with_state(state?);
                self.plans.push_back((plan, template));
                self.taken += 1;
                return Ok(Draw::from(case).into());
            }
        }
        Ok(self.control.take().filter(|_| self.taken == 0).map_or(Next::End, Next::from))
    }

    fn learn(&mut self, run: &Run<'_>, &Outcome { case, checked, .. }: &Outcome<'_>) -> Result<()> {
        let Some(FileBlock { volume, path, .. }) = case.state.rot.as_ref().map(|it| &it.block)
        else {
            return Ok(());
        };
        let is_own = |fault: &BitRot| run.scenario.common().volume_index(&fault.volume) == *volume;
        let outcome = RotOutcome::of(&checked.seen, checked.violations());
        if let Some(fault) = run.scenario.bit_rot().position(is_own) {
            run.log.tell(RunEvent::Fired(fault, Some((path.clone(), outcome))));
        }
        Ok(())
    }

    fn finish(&mut self, run: &Run<'_>) -> Result<Reach> {
        let results = run.log.results();
        ensure!(results.states.count() > 0 || !results.reasons.is_empty(), Reason::NothingToDamage);
        Ok(Reach::default())
    }
}
