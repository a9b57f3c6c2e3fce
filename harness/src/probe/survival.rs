//! Whether acknowledged writes survive: record a few, and have a guest recover their crash states.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::OPS;
use crate::disk::{CrashState, Fate, Image, Recording, plan};
use crate::judge::{Dump, History};
use crate::run::{Boot, Case, Phase, Rig, end_recording};
use crate::scenario::{Kind, Treatment};
use crate::seed::Seed;
use crate::workload::{Ledger, Pace, Stage};

const STATES: usize = 10;
const SEED: Seed = Seed(1);

#[derive(Clone, Copy)]
pub enum Survival {
    /// In every one of so many distinct crash states.
    Survived(usize),
    /// One crash state showed this.
    Failed(Kind),
}

/// As in a run, the first violation of each kind must show on a cold boot too.
#[derive(Default)]
pub struct Judge {
    confirmed: Vec<Kind>,
}

impl Judge {
    pub fn survival(&mut self, rig: &Rig<'_>, base: &[Image]) -> Result<Survival> {
        let (recording, history) = record(rig, base)?;
        let (recording, history) = (Arc::new(recording), Arc::new(history));
        let plan = plan::plan(&recording, &Treatment::ALL, STATES, &mut SEED.rng("plan"))?;
        ensure!(plan.has_change, "no crash state differs from the starting one");
        let uncrashed = CrashState::uniform(&recording, recording.last_cut(), &Fate::Kept);
        let states: Vec<CrashState> = plan.collect::<Result<_, _>>()?;
        let case = |state: &CrashState| Case {
            recording: recording.clone(),
            state: state.clone(),
            history: history.clone(),
            phase: Phase::Workload,
        };

        // Unless the records are there without a crash, their absence after one says nothing.
        if let Some(violation) = rig.examine(&case(&uncrashed), Boot::Warm)?.violations.first() {
            bail!("the writes are not there even without a crash: {violation}");
        }
        for state in states.iter().filter(|&state| *state != uncrashed) {
            if let Some(kind) = self.violation(rig, &case(state))? {
                return Ok(Survival::Failed(kind));
            }
        }
        Ok(Survival::Survived(states.len()))
    }

    fn violation(&mut self, rig: &Rig<'_>, case: &Case) -> Result<Option<Kind>> {
        let found = rig.examine(case, Boot::Warm)?;
        let Some(violation) = found.violations.first() else { return Ok(None) };
        let kind = violation.kind;
        ensure!(kind != Kind::Hang, "the guest is too slow: {violation}");
        if !self.confirmed.contains(&kind) {
            let is_confirmed = rig.examine(case, Boot::Cold)?.has(kind);
            ensure!(is_confirmed, "a cold boot did not confirm this {kind}: {violation}");
            self.confirmed.push(kind);
        }
        Ok(Some(kind))
    }
}

/// Each write is sent only after the ack of the one before, so an ack's place is exact.
fn record(rig: &Rig<'_>, base: &[Image]) -> Result<(Recording, History)> {
    rig.with_session("recording the writes", base, true, |session| {
        let (ledger, pace) = (Ledger::new(session.recorder().clone()), Pace::new(0, OPS));
        let start = Dump::new();
        let stage =
            Stage { session, ledger: &ledger, pace: &pace, content: &start, seed: SEED, spell: 0 };
        rig.workload.drive(&stage)?;
        ensure!(
            ledger.ack_count() == OPS,
            "the writes failed: {}\n{}",
            ledger.complaints().join("; "),
            session.log().text()
        );
        let recording = end_recording(session)?;
        Ok((recording, History { start, ops: ledger.ops()?, lags: false }))
    })
}
