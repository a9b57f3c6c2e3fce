//! The states that a run has checked, in memory that does not grow with their number.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::event::{JudgedState, StateTimes};
use crate::case::{CrashCase, Phase};
use crate::history::History;
use crate::timeline::Position;
use crate::words::{Kind, UnflushedPolicy};

/// This many states are kept one by one, for the charts of a report.
const KEPT_MAX: usize = 20_000;

/// One crash state that was recovered and judged.
#[derive(Clone, Debug)]
pub struct CheckedState {
    pub phase: Phase,
    pub cut: Position,
    /// It tells which recording the state comes from.
    pub history: Weak<History>,
    /// The kinds of its violations; none if it passed.
    pub kinds: Vec<Kind>,
    pub times: StateTimes,
}

impl CheckedState {
    /// Whether it comes from the recording of this case, or from a recovery after a cut in that.
    pub fn is_of(&self, case: &CrashCase) -> bool {
        self.history.as_ptr() == Arc::as_ptr(&case.history)
    }
}

/// What states have in common that are counted together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StateSort {
    /// That of a recovery has no depth and no cut.
    pub phase: Phase,
    pub is_second_crash: bool,
    /// `None` if nothing was unflushed at the cut.
    pub treatment: Option<UnflushedPolicy>,
    pub has_failed: bool,
    /// Whether it was judged by the recovery of another state, which had the same files.
    pub is_inferred: bool,
}

#[derive(Default)]
pub struct StateTally {
    /// The first ones, in the order in which they were judged.
    pub first: Vec<CheckedState>,
    pub counts: HashMap<StateSort, u64>,
}

impl StateTally {
    pub(super) fn add(&mut self, case: &CrashCase, judged: &JudgedState) {
        let sort = StateSort {
            phase: match case.phase {
                Phase::Recovery { .. } => Phase::Recovery { depth: 0, workload_cut: Position(0) },
                phase => phase,
            },
            is_second_crash: case.is_second_crash,
            treatment: case.recording.treatment(&case.state),
            has_failed: !judged.violations.is_empty(),
            is_inferred: judged.is_inferred,
        };
        *self.counts.entry(sort).or_default() += 1;
        self.first.extend((self.first.len() < KEPT_MAX).then(|| CheckedState {
            phase: case.phase,
            cut: case.state.cut,
            history: Arc::downgrade(&case.history),
            kinds: judged.violations.iter().map(|violation| violation.kind).collect(),
            times: judged.times,
        }));
    }

    pub fn count(&self) -> u64 {
        self.count_of(|_| true)
    }

    pub fn count_of(&self, picks: impl Fn(&StateSort) -> bool) -> u64 {
        self.counts.iter().filter(|(sort, _)| picks(sort)).map(|(_, count)| count).sum()
    }
}
