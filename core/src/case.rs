//! A crash state together with the recording and the history that it is judged against.

use std::sync::Arc;

use crate::block::{CrashState, Recording};
use crate::history::History;
use crate::timeline::Position;

/// A crash state with all that is needed to judge it.
#[derive(Clone)]
pub struct CrashCase {
    pub recording: Arc<Recording>,
    pub state: CrashState,
    pub history: Arc<History>,
    pub phase: Phase,
}

/// What the recording of a case shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Nothing is promised yet but that the target can be set up again and then works.
    Setup,
    Workload,
    /// The recovery from an earlier crash. The history is that of the workload, up to its cut.
    Recovery {
        depth: u32,
        workload_cut: Position,
    },
}

impl CrashCase {
    /// Another state of the same recording.
    pub fn with_state(&self, state: CrashState) -> CrashCase {
        CrashCase { state, ..self.clone() }
    }

    /// Where in the history the power went.
    pub fn history_cut(&self) -> Position {
        match self.phase {
            Phase::Recovery { workload_cut, .. } => workload_cut,
            Phase::Setup | Phase::Workload => self.state.cut,
        }
    }
}
