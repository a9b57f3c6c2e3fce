//! Deciding whether a fault caused a run's findings, or only came before them.
//!
//! A fault is blamed for a kind of violation that showed after it fired, and that shows neither
//! before it fired nor in a recording without faults.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use crashfarm_config::settings::CrashBy;
use crashfarm_core::{Activity, CrashCase, Event, Kind, Phase, PlanRequest, RunEvent, Violation};
use crashfarm_scenario::Scenario;

use super::dry_run::record_checked;
use crate::prepared::Boot;
use crate::record::{Purpose, Start, WorkloadOptions};
use crate::run::Run;

/// The guest's news of a full disk can come this many acks after the write that was cut short.
const LATE_NOTICE_ACKS: usize = 3;

/// How many states the recording without faults gets. A bug that needs no fault mostly shows at once.
const STATES: usize = 12;

/// Gives the blame for lost data to the faults without which the run's violations do not show.
pub fn blame_faults(run: &Run<'_>, mut suspects: FaultSuspects) -> Result<()> {
    if let Some(example) = suspects.example.take().filter(|_| !suspects.left().is_empty()) {
        run.log.tell(RunEvent::Doing(Activity::TryingWithoutFaults));
        check_without_faults(run, &example, &mut suspects)?;
    }
    suspects.left().into_iter().for_each(|fault| run.log.tell(RunEvent::Blamed(fault)));
    Ok(())
}

/// Makes the recording of `example` again with no faults, and clears the kinds that it shows.
fn check_without_faults(
    run: &Run<'_>,
    example: &CrashCase,
    suspects: &mut FaultSuspects,
) -> Result<()> {
    let (crash, conditions) = (&run.scenario.crash, example.conditions);
    let last_step = run.scenario.steps.last().map_or(0, |step| step.after_ops);
    let options = WorkloadOptions {
        conditions,
        start: if conditions.is_setup_unsynced { Start::UnsyncedSetup } else { Start::AfterSetup },
        ops_max: (example.history.ops.len() as u64).max(last_step + 1),
        ..WorkloadOptions::new(run.seed, Purpose::RecordingWithoutFaults)
    };
    let case = CrashCase { checks: example.checks, ..record_checked(run, options)?.0.report.case };
    let (request, rng) =
        (PlanRequest::of_workload(&crash.unflushed), &mut run.seed.rng("without faults"));
    let states = match crash.by {
        // No power is lost there, so only the state that keeps everything is fair.
        CrashBy::Process => vec![case.state.clone()],
        _ => case.recording.plan(request, rng)?.take(STATES).collect::<Result<_, _>>()?,
    };
    for state in states {
        if suspects.left().is_empty() || run.limits.is_spent() {
            break;
        }
        let case = case.with_state(state);
        let checked = run.log.with_retries(|| run.checker.check(&case, Boot::Quick(None)))?;
        suspects.without_fault.extend(checked.violations().iter().map(|it| it.kind));
    }
    Ok(())
}

/// The faults that may be to blame for the violations so far.
#[derive(Default)]
pub struct FaultSuspects {
    /// For each kind of violation, the faults that had fired before a state showed it, by index.
    faults: BTreeMap<Kind, BTreeSet<usize>>,
    /// The kinds that have shown with no fault.
    without_fault: BTreeSet<Kind>,
    /// The first case that showed a violation after a fault.
    example: Option<CrashCase>,
}

impl FaultSuspects {
    pub fn add(&mut self, scenario: &Scenario, case: &CrashCase, violation: &Violation) {
        let is_of_fault = !case.is_second_crash || scenario.kills_target();
        if case.phase != Phase::Workload || scenario.faults.is_empty() || !is_of_fault {
            return;
        }
        let mut later_acks = 0;
        let until_soon_after = case.recording.events().take_while(|(at, event)| {
            later_acks += usize::from(*at >= case.state.cut && matches!(event, Event::Ack { .. }));
            later_acks < LATE_NOTICE_ACKS
        });
        let signs: Vec<_> = until_soon_after.filter(|(_, event)| event.is_fault()).collect();
        if signs.is_empty() {
            return self.without_fault.extend([violation.kind]);
        }
        let earlier = || signs.iter().filter(|(at, _)| *at < case.state.cut);
        let fired = (scenario.faults.iter().enumerate()).filter(|(_, fault)| {
            earlier().any(|(_, event)| fault.shows_in(event, scenario.common()))
        });
        self.faults.entry(violation.kind).or_default().extend(fired.map(|(index, _)| index));
        self.example.get_or_insert_with(|| case.clone());
    }

    /// The faults that nothing has cleared, by index.
    fn left(&self) -> BTreeSet<usize> {
        let unexplained = self.faults.iter().filter(|(kind, _)| !self.without_fault.contains(kind));
        unexplained.flat_map(|(_, faults)| faults).copied().collect()
    }
}
