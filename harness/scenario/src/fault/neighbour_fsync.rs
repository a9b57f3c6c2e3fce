//! `neighbour_fsync`: another program syncs a file of its own, which commits the journal.

use anyhow::Result;
use crashfarm_agent::protocol::Notice;
use crashfarm_config::settings::Common;
use crashfarm_config::yaml::{Cursor, Error, Span};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{Fault, FaultConfig, FaultContext};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NeighbourFsync {
    /// The volume that holds the neighbour's file.
    pub volume: String,
    /// It syncs between the target's file calls, and with this also after each such pause.
    pub every: Option<Span>,
}

impl Default for NeighbourFsync {
    fn default() -> Self {
        Self { volume: "data".into(), every: None }
    }
}

impl FaultConfig for NeighbourFsync {
    fn volume(&self) -> Option<&str> {
        Some(&self.volume)
    }

    fn error_text(&self) -> Option<&'static str> {
        None
    }

    fn needs_held_calls(&self) -> bool {
        true
    }

    fn checks_midway(&self) -> bool {
        false
    }

    fn validate(&self, _: Common<'_>, at: &Cursor) -> Result<(), Error> {
        self.every.map_or(Ok(()), |every| every.check(&at.at("every")))
    }

    fn start(&self, context: &FaultContext<'_>, mut rng: ChaCha8Rng) -> Result<Box<dyn Fault>> {
        let (session, ours) = (context.session, context.common.volume_index(&self.volume));
        let syncs = session.count_notices(move |notice, _| {
            matches!(notice, &Notice::JournalCommitted { volume, .. } if volume == ours)
        });
        self.every.iter().try_for_each(|every| session.commit_journal_every(ours, every.0))?;
        session.commit_journal(ours, true, rng.random())?;
        Ok(Box::new(syncs))
    }
}
