//! The files of a run that has just ended: its findings, shrunk and explained, and its details.

use std::time::Duration;

use anyhow::Result;

use crate::engine::{Engine, PreparedScenario, RunLimits, RunOutcome, withhold_unread};
use crate::results::detail::Detail;
use crate::results::{ResultsFolder, RunFiles};
use crate::{stored, triage};

pub struct NewRunFiles<'a> {
    pub engine: &'a Engine,
    pub folder: &'a ResultsFolder,
    pub outcome: &'a RunOutcome,
    pub limits: &'a RunLimits,
    /// The `--shrink` argument.
    pub shrink: Option<Duration>,
}

impl RunFiles for NewRunFiles<'_> {
    fn store_finding(&self, index: usize, path: &str) -> Result<()> {
        let NewRunFiles { engine, folder, outcome, limits, .. } = *self;
        let (scenario, found) = (&outcome.scenario, &outcome.results.findings[index]);
        let guest = (&engine.cache, engine.kernel_of(scenario));
        let prepared =
            PreparedScenario::new(engine, scenario, outcome.root.clone(), &limits.cancel);
        let (volumes, history) = withhold_unread(&prepared, found)?;
        let contents = stored::Contents { volumes, history };
        let mut manifest = stored::create(guest, outcome, (found, contents), folder.path(), path)?;
        let budget = triage::shrink_budget(self.shrink, outcome).unwrap_or_default();
        let budget = budget.min(limits.time_left());
        let is_wanted = !found.is_minimal && !budget.is_zero() && !limits.cancel.is_cancelled();
        let shrinking =
            is_wanted.then(|| triage::shrink(&prepared, &found.case, &manifest, budget));
        shrinking.iter().for_each(|shrinking| shrinking.enter_in(&mut manifest));
        triage::save(&folder.path().join(path), &found.case, &manifest, shrinking.as_ref())
    }

    fn detail(&self) -> Result<Option<Vec<u8>>> {
        Ok(Some(serde_json::to_vec(&Detail::new(self.outcome))?))
    }

    fn output(&self) -> &[u8] {
        &self.outcome.results.workload_output
    }
}
