//! Learning what a target holds: by its own dump, or else by the workload's reads.

use anyhow::Result;
use crashfarm_core::{Dump, History, Position};

use super::prepared::PreparedScenario;
use crate::machine::Session;
use crate::target::{Member, Running, agreed_dump};
use crate::workload::Visit;

/// What a target has been sent: the part of a history before a cut.
pub type Sent<'a> = (&'a History, Position);

impl PreparedScenario<'_> {
    /// `None` if neither the target nor the workload has a way to show that.
    pub(super) fn dump(
        &self,
        session: &Session,
        running: &mut Running,
        (history, cut): Sent<'_>,
    ) -> Result<Option<Dump>> {
        let workload = &self.scenario.workload;
        if self.scenario.target.has_dump() || !workload.reads_back() {
            return self.target.dump(session, running);
        }
        running.last_dump.is_read_back = true;
        let keys = history.keys_before(cut);
        let read = |member: &Member| workload.read_back(&Visit { session, running, member }, &keys);
        agreed_dump(session, self.target.members(), read).map(Some)
    }
}
