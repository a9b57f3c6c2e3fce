//! Whether a recovery repeats itself. One that does not may do otherwise on a state that it has passed.

use anyhow::Result;
use crashfarm_core::CrashCase;
use crashfarm_core::posix::digest;

use crate::prepared::Boot;
use crate::recover::Task;
use crate::run::Run;

const TRIES: usize = 4;

/// Whether the recoveries of one state read the same bytes, and show the same.
pub fn is_repeatable(run: &Run<'_>, case: &CrashCase) -> Result<bool> {
    let recover = |_| {
        let task =
            || Task { is_watched: true, ..Task::new(case.without_more_writes(), Boot::Warm) };
        let checked = run.log.with_retries(|| run.checker.check_task(task()))?;
        Ok(digest(&checked.looks, checked.seen.dump.as_ref()))
    };
    let digests = (0..TRIES).map(recover).collect::<Result<Vec<u64>>>()?;
    Ok(digests.iter().all(|it| *it == digests[0]))
}
