//! Whether acknowledged writes survive: record a few, and have a guest recover their crash states.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use crashfarm_core::{
    CrashCase, CrashState, History, Kind, PlanRequest, Recording, Seed, UnflushedPolicy, Volumes,
};

use super::OPS;
use crate::engine::{Boot, PreparedScenario};

const STATES: usize = 10;
const SEED: Seed = Seed(1);

#[derive(Clone, Copy)]
pub enum Survival {
    /// The writes survived in each of this many distinct crash states.
    Survived(usize),
    /// A crash state showed this kind of violation.
    Failed(Kind),
}

/// Checks crash states. As in a run, a cold boot must confirm the first violation of each kind.
#[derive(Default)]
pub struct SurvivalCheck {
    confirmed: Vec<Kind>,
}

impl SurvivalCheck {
    pub fn survival(
        &mut self,
        prepared: &PreparedScenario<'_>,
        base: &Volumes,
    ) -> Result<Survival> {
        let (recording, history) = record(prepared, base)?;
        let (recording, history) = (recording, Arc::new(history));
        let plan = recording
            .plan(PlanRequest::of_workload(&UnflushedPolicy::ALL, STATES), &mut SEED.rng("plan"))?;
        ensure!(plan.has_change(), "no crash state differs from the starting one");
        let uncrashed = recording.keeping_all(recording.last_cut());
        let states: Vec<CrashState> = plan.collect::<Result<_, _>>()?;
        let case =
            |state: &CrashState| CrashCase::new(recording.clone(), history.clone(), state.clone());

        // Unless the records are there without a crash, their absence after one says nothing.
        if let Some(violation) =
            prepared.check_state(&case(&uncrashed), Boot::Warm)?.violations.first()
        {
            bail!("the writes are not there even without a crash: {violation}");
        }
        for state in states.iter().filter(|&state| *state != uncrashed) {
            if let Some(kind) = self.violation(prepared, &case(state))? {
                return Ok(Survival::Failed(kind));
            }
        }
        Ok(Survival::Survived(states.len()))
    }

    fn violation(
        &mut self,
        prepared: &PreparedScenario<'_>,
        case: &CrashCase,
    ) -> Result<Option<Kind>> {
        let found = prepared.check_state(case, Boot::Warm)?;
        let Some(violation) = found.violations.first() else { return Ok(None) };
        let kind = violation.kind;
        ensure!(kind != Kind::Hang, "the guest is too slow: {violation}");
        if !self.confirmed.contains(&kind) {
            let is_confirmed = prepared.confirm(case, &found.violations)?.has(kind);
            ensure!(is_confirmed, "a cold boot did not confirm this {kind}: {violation}");
            self.confirmed.push(kind);
        }
        Ok(Some(kind))
    }
}

/// Records the writes. Each is sent after the ack of the one before, so an ack's place is exact.
fn record(prepared: &PreparedScenario<'_>, base: &Volumes) -> Result<(Recording, History)> {
    prepared.with_session("recording the writes", base, true, |session| {
        let history = prepared.run_undisturbed(session, SEED)?;
        let recording = session.end_recording()?;
        let acks = history.acks_before(recording.last_cut());
        ensure!(acks == OPS, "the writes failed{}", session.quote_log());
        Ok((recording, history))
    })
}
