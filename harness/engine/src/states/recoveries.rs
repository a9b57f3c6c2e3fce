//! `crash_in_recovery`: the recovery from a crash is recorded, and crashed in its turn.

use anyhow::Result;
use crashfarm_config::settings::CrashBy;
use crashfarm_core::{CrashCase, Phase, PlanRequest, Recording, RunEvent};

use super::interface::{Draw, Outlook, StateSource};
use crate::check::Checked;
use crate::controls::Excuse;
use crate::prepared::Boot;
use crate::recover::Task;
use crate::run::Run;

/// How many crash states are taken from each recorded recovery.
const STATES_PER_RECOVERY: usize = 3;

/// The states of another source, each followed by those of its recovery.
pub struct Recoveries {
    inner: Box<dyn StateSource>,
    /// The states of recoveries that have yet to be given, the next one last.
    pending: Vec<Draw>,
    /// How many more states may be given. Rounds, and the states of their recoveries, have no limit.
    quota: u64,
}

impl Recoveries {
    pub fn new(run: &Run<'_>, inner: Box<dyn StateSource>) -> Recoveries {
        let crash = &run.scenario.crash;
        let quota = if crash.by == CrashBy::PowerCut { crash.states } else { u64::MAX };
        Recoveries { inner, pending: Vec::new(), quota }
    }

    /// Plans the states of the recovery from `parent`. The recovery from the first is crashed too,
    /// down to the scenario's depth.
    fn crash(&mut self, run: &Run<'_>, parent: &CrashCase, recording: &Recording) -> Result<()> {
        let depth = if let Phase::Recovery { depth, .. } = parent.phase { depth + 1 } else { 1 };
        let phase = Phase::Recovery { depth, workload_cut: parent.history_cut() };
        let request = PlanRequest::without_acks(&run.scenario.crash.unflushed, STATES_PER_RECOVERY);
        let mut rng = run.seed.rng(format_args!("recovery {} {depth}", parent.state.cut.0));
        let states = recording.plan(request, &mut rng)?;
        let first = self.pending.len();
        for (child, state) in states.enumerate() {
            let case =
                CrashCase { recording: recording.clone(), phase, ..parent.with_state(state?) };
            let is_recorded = child == 0 && depth < run.scenario.recovery_depth();
            self.pending.insert(first, Draw { is_recorded, ..case.into() });
        }

        Ok(())
    }
}

impl StateSource for Recoveries {
    fn outlook(&self, run: &Run<'_>) -> Outlook {
        let (inner, states) = (self.inner.outlook(run), run.scenario.crash.states);
        let workers = if self.quota == states { run.workers_for(states) } else { inner.workers };
        // A recovery that is recorded needs the guest too.
        Outlook { states, workers, may_run_ahead: false }
    }

    fn next(&mut self, run: &Run<'_>) -> Result<Option<Draw>> {
        if self.quota == 0 {
            return Ok(None);
        }
        let draw = match self.pending.pop() {
            Some(draw) => Some(draw),
            None => self
                .inner
                .next(run)?
                .map(|it| Draw { is_recorded: it.case.phase == Phase::Workload, ..it }),
        };
        self.quota -= u64::from(draw.is_some());
        Ok(draw)
    }

    fn learn(
        &mut self,
        run: &Run<'_>,
        case: &CrashCase,
        checked: &Checked,
        excuse: Option<Excuse>,
    ) -> Result<()> {
        self.inner.learn(run, case, checked, excuse)?;
        if let Phase::Recovery { .. } = case.phase {
            let own = run.scenario.faults.iter().position(|fault| fault.recovery_depth() > 0);
            own.into_iter().for_each(|fault| run.log.tell(RunEvent::Fired(fault, None)));
        }
        // A round's own recovery has gone on to more work, so one is made for its recording alone.
        let is_round = case.phase == Phase::Workload && run.scenario.crash.by != CrashBy::PowerCut;
        let recording = match is_round && checked.passes() && excuse.is_none() {
            true => {
                let task = || Task { is_recorded: true, ..Task::new(case.clone(), Boot::Warm) };
                run.log.with_retries(|| run.checker.check_task(task()))?.recording
            }
            false => checked.recording.clone(),
        };
        recording.map_or(Ok(()), |recording| self.crash(run, case, &recording))
    }

    fn finish(&mut self, run: &Run<'_>) -> Result<bool> {
        self.inner.finish(run).map(|_| false)
    }
}
