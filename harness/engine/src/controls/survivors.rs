//! Under `prefix`: learning what each sync of a recording has saved.
//!
//! `prefix` lets a crash lose the last writes, but does not say how many. What survives the harshest
//! crash just after a sync is on the disk, so no later crash may lose it.

use std::sync::Arc;

use anyhow::Result;
use crashfarm_core::{CrashCase, History, UnflushedPolicy, note_survivors};

use crate::prepared::Boot;
use crate::run::Run;

/// Of a recording with more syncs than this and than its share of the states, some are passed over.
const SYNCS_MIN: usize = 8;

/// Enters in the history of a case what survives at about `share` of its syncs.
pub fn learn_survivors(run: &Run<'_>, case: &mut CrashCase, share: usize) -> Result<()> {
    let (recording, mut history) = (&case.recording, History::clone(&case.history));
    let mut cuts = recording.cuts_after_syncs();
    // A crash within an operation's several syncs teaches no more than one after the last.
    cuts.reverse();
    cuts.dedup_by_key(|cut| history.ops.partition_point(|op| op.tried < *cut));
    cuts.reverse();
    let may_lose = run.scenario.crash.unflushed != [UnflushedPolicy::Keep];
    for &cut in cuts.iter().step_by(cuts.len().div_ceil(share.max(SYNCS_MIN)).max(1)) {
        let state = if may_lose { recording.losing_all(cut) } else { recording.keeping_all(cut) };
        let harshest = case.with_state(state);
        let found = run.log.with_retries(|| run.checker.check(&harshest, Boot::Quick(None)))?;
        if found.seen.failure.is_some() || run.limits.is_spent() {
            break;
        }
        found.seen.dump.iter().for_each(|dump| note_survivors(&mut history, cut, dump));
    }
    case.history = Arc::new(history);
    Ok(())
}
