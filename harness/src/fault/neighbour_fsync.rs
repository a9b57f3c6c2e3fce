//! `neighbour_fsync`: another program syncs a file of its own, which commits the journal.

use std::time::Duration;

use anyhow::Result;
use crashfarm_agent::protocol::{Notice, Request};
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{Fault, FaultConfig, FaultContext};
use crate::settings::Common;
use crate::yaml::{Cursor, Error, Span};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NeighbourFsync {
    /// The volume that holds the neighbour's file.
    pub volume: String,
    /// The pause between its syncs.
    pub every: Span,
}

impl Default for NeighbourFsync {
    fn default() -> Self {
        Self { volume: "data".into(), every: Span(Duration::from_millis(50)) }
    }
}

impl FaultConfig for NeighbourFsync {
    fn volume(&self) -> Option<&str> {
        Some(&self.volume)
    }

    fn error_text(&self) -> Option<&'static str> {
        None
    }

    fn checks_midway(&self) -> bool {
        false
    }

    fn validate(&self, _: Common<'_>, at: &Cursor) -> Result<(), Error> {
        self.every.check(&at.at("every"))
    }

    fn start(&self, context: &FaultContext<'_>, _: ChaCha8Rng) -> Result<Box<dyn Fault>> {
        let (session, ours) = (context.session, context.common.volume_index(&self.volume));
        let syncs = session.count_notices(move |notice, _| {
            matches!(notice, &Notice::NeighbourSynced { volume } if volume == ours)
        });
        let request = Request::Neighbour { volume: ours, every: self.every.0 };
        session.call("starting the neighbour", request)?;
        Ok(Box::new(syncs))
    }
}
