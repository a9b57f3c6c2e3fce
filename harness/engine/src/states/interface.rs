//! What the loop of a run asks of its source of crash states.

use anyhow::Result;
use crashfarm_core::{CrashCase, Reach};

use crate::check::Checked;
use crate::controls::Excuse;
use crate::run::Run;

pub trait StateSource: Send {
    /// What is to come, as far as it can be told before the first state.
    fn outlook(&self, run: &Run<'_>) -> Outlook {
        Outlook { workers: run.workers(), may_run_ahead: true }
    }

    fn next(&mut self, run: &Run<'_>) -> Result<Next>;

    /// Whether some kind of window has yet to be given. A source that has no kinds always says so.
    fn has_kinds_left(&self) -> bool {
        true
    }

    /// Hears what has come of one of its states.
    fn learn(&mut self, _: &Run<'_>, _: &Outcome<'_>) -> Result<()> {
        Ok(())
    }

    /// Ends it, and says how far the states go that it has heard of.
    fn finish(&mut self, run: &Run<'_>) -> Result<Reach>;
}

pub struct Outlook {
    /// How many states may be checked at once.
    pub workers: usize,
    /// Whether a guest may mount the next states while a sandbox recovers this one.
    pub may_run_ahead: bool,
}

pub type SlowState = Box<dyn FnOnce(&Run<'_>) -> Result<Option<Draw>>>;

/// What a source has to give.
pub enum Next {
    State(Box<Draw>),
    /// A state that takes long to make, which is done while other workers go on. It may come to nothing.
    Slow(SlowState),
    /// Nothing yet. It has done some work, and is to be asked again.
    Later,
    /// Nothing yet. This is to be done while other workers go on, and then it is to be asked again.
    Work(Box<dyn FnOnce(&Run<'_>)>),
    /// Nothing until it hears of a state that is being checked, or until such work is done.
    Waiting,
    End,
}

/// A state that a source gives.
pub struct Draw {
    pub case: CrashCase,
    /// The number by which the source knows it.
    pub ticket: u64,
    /// Whether it is the first of its kind of window.
    pub is_of_new_kind: bool,
    /// Whether the source must hear what its recovery looks at.
    pub is_watched: bool,
    /// What has come of it, if the source had to recover it in order to go on.
    pub checked: Option<Checked>,
}

/// What has come of a state.
pub struct Outcome<'a> {
    pub ticket: u64,
    pub case: &'a CrashCase,
    pub checked: &'a Checked,
    /// Why any violations of it did not count.
    pub excuse: Option<Excuse>,
}

impl From<CrashCase> for Draw {
    fn from(case: CrashCase) -> Draw {
        Draw { case, ticket: 0, is_of_new_kind: false, is_watched: false, checked: None }
    }
}

impl From<Draw> for Next {
    fn from(draw: Draw) -> Next {
        Next::State(draw.into())
    }
}
