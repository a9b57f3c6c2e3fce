//! What the loop of a run asks of its source of crash states.

use anyhow::Result;
use crashfarm_core::CrashCase;

use crate::check::Checked;
use crate::controls::Excuse;
use crate::run::Run;

pub trait StateSource: Send {
    /// What is to come, as far as it can be told before the first state.
    fn outlook(&self, run: &Run<'_>) -> Outlook;

    /// The next state. `None` if there is none, unless one that is still being checked leads to more.
    fn next(&mut self, run: &Run<'_>) -> Result<Option<Draw>>;

    /// Hears what has come of one of its states, and why any violations of it did not count.
    fn learn(&mut self, _: &Run<'_>, _: &CrashCase, _: &Checked, _: Option<Excuse>) -> Result<()> {
        Ok(())
    }

    /// Ends it. Returns whether it has given every state of the posix model's plain kinds.
    fn finish(&mut self, run: &Run<'_>) -> Result<bool>;
}

pub struct Outlook {
    /// At most this many states are to come.
    pub states: u64,
    /// How many may be checked at once.
    pub workers: usize,
    /// Whether a guest may mount the next states while a sandbox recovers this one.
    pub may_run_ahead: bool,
}

/// A state that a source gives.
pub struct Draw {
    pub case: CrashCase,
    /// Whether the source wants to hear what its recovery writes.
    pub is_recorded: bool,
    /// What has come of it, if the source had to recover it in order to go on.
    pub checked: Option<Checked>,
}

impl From<CrashCase> for Draw {
    fn from(case: CrashCase) -> Draw {
        Draw { case, is_recorded: false, checked: None }
    }
}
