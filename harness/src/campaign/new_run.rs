//! The files of a run that has just ended: its findings, shrunk and explained, and its details.

use std::time::Duration;

use anyhow::Result;
use crashfarm_engine::{Checker, Engine, RunLimits, withhold_unread};
use crashfarm_results::detail::Detail;
use crashfarm_results::{ResultsFolder, RunFiles, stored};
use crashfarm_scenario::RunOutcome;

use crate::diagnosis;

/// The time to shrink all findings of a run that did not end as expected, without `--shrink`.
const SHRINK_TIME: Duration = Duration::from_secs(30);

pub struct NewRunFiles<'a> {
    pub engine: &'a Engine,
    pub folder: &'a ResultsFolder,
    pub outcome: &'a RunOutcome,
    pub origin: Option<&'a stored::Origin>,
    pub limits: &'a RunLimits,
}

impl RunFiles for NewRunFiles<'_> {
    fn store_finding(&self, index: usize, path: &str) -> Result<()> {
        let NewRunFiles { engine, folder, outcome, origin, limits } = *self;
        let (scenario, found) = (&outcome.scenario, &outcome.results.findings[index]);
        let guest = (&engine.cache, engine.kernel_of(scenario));
        let checker = Checker::new(engine, scenario, outcome.root.clone(), &limits.cancel);
        let (volumes, history) = withhold_unread(&checker.prepared, found)?;
        let contents = stored::Contents { volumes, history };
        let mut manifest =
            stored::create(guest, (outcome, origin), (found, contents), folder.path(), path)?;
        let total =
            engine.options.shrink.or((!outcome.results.is_as_expected()).then_some(SHRINK_TIME));
        let budget = (total.unwrap_or_default() / outcome.results.findings.len() as u32)
            .min(limits.time_left());
        let is_wanted = !found.is_minimal && !budget.is_zero() && !limits.cancel.is_cancelled();
        let shrinking =
            is_wanted.then(|| diagnosis::shrink(&checker, &found.case, &mut manifest, budget));
        diagnosis::save(&folder.path().join(path), &found.case, &manifest, shrinking.as_ref())
    }

    fn detail(&self) -> Result<Option<Vec<u8>>> {
        Ok(Some(serde_json::to_vec(&Detail::new(self.outcome))?))
    }

    fn output(&self) -> &[u8] {
        &self.outcome.results.workload_output
    }
}
