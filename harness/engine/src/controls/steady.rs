//! Whether the program that is its own model still gives what it gave when it was recorded. If it shows
//! the time, or makes something up anew, every state differs from the recording and no crash is to blame.

use std::time::Duration;

use anyhow::{Result, bail};
use crashfarm_core::Reason;

use crate::prepared::Boot;
use crate::run::Run;

/// After this, a clock that counts seconds has moved.
const PAUSE: Duration = Duration::from_millis(1100);

/// Fails if a state that has lost nothing differs.
pub fn check_steady(run: &Run<'_>) -> Result<()> {
    let (scenario, is_text) = (run.scenario, run.scenario.common().dumps_text);
    let recorded = run.log.results().recorded.clone();
    let Some(case) = recorded.filter(|_| is_text || scenario.target.runs_command_again()) else {
        return Ok(());
    };
    std::thread::sleep(PAUSE);
    // A server may hold back what a command has given it.
    let has_sound_end = is_text && !scenario.target.abilities().has_server && !case.follows_fault();
    let end = has_sound_end.then(|| case.recording.last_cut());
    for cut in [case.recording.first_cut()].into_iter().chain(end) {
        let unharmed = case.with_state(case.recording.keeping_all(cut)).without_more_writes();
        let checked = run.log.with_retries(|| run.checker.check(&unharmed, Boot::Warm))?;
        let Some(violation) = checked.violations().first() else { continue };
        let (flaw, cure) = match is_text {
            true if checked.seen.failure.is_some() => continue,
            true => (
                "`dump` prints something else for the same files",
                "have it leave out the present time, and ages",
            ),
            false => (
                "the command's result differs from run to run",
                "pass over such files with --ignore, or judge by --dump or --verify",
            ),
        };
        bail!(Reason::FailsWithoutCrash(format!("{flaw}: {}\n{cure}", violation.text())));
    }
    Ok(())
}
