//! A run that is an experiment on an earlier one, and how it differs from an ordinary run.

use anyhow::Result;
use crashfarm_agent::protocol::Request;
use crashfarm_core::posix::ForcedSync;
use crashfarm_core::{Background, RunResults};
use crashfarm_image::RootImage;

use super::conditions::{RecordingPlan, hold_calls};
use crate::machine::Session;
use crate::scenario::Scenario;

/// The default is an ordinary run.
#[derive(Clone, Copy, Default)]
pub struct Variation<'a> {
    /// The layers of the root. Without them, they are built from the host's files.
    pub root: Option<&'a [RootImage]>,
    /// Whether no recording mixes in large values.
    pub has_only_small_values: bool,
    /// The syncs that the guest makes on the target's behalf.
    pub forced_syncs: &'a [ForcedSync],
    /// Says that the run has shown what it was made for, and may end.
    pub is_enough: Option<&'a (dyn Fn(&RunResults) -> bool + Sync)>,
}

impl Variation<'_> {
    pub(super) fn adapt(&self, mut plans: Vec<RecordingPlan>) -> Vec<RecordingPlan> {
        if self.has_only_small_values {
            plans.iter_mut().for_each(|plan| plan.has_large_values = false);
            plans.dedup();
        }
        plans
    }

    /// Has the machine hold file calls from now on, if this recording may act between them.
    pub(super) fn hold_calls(
        &self,
        scenario: &Scenario,
        session: &Session,
        background: Background,
    ) -> Result<()> {
        let forced = self.forced_syncs;
        if forced.is_empty() {
            return hold_calls(scenario, session, background);
        }
        session.call("holding file calls", Request::HoldCalls)?;
        session.call("forcing syncs", Request::ForceSyncs(forced.to_vec())).map(drop)
    }
}
