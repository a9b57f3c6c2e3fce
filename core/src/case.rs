//! A crash state together with the recording and the history that it is judged against.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use crate::history::History;
use crate::judge::{Observation, Stakes, Violation, judge, judge_rot};
use crate::model::{Recording, Volumes};
use crate::state::CrashState;
use crate::timeline::Position;
use crate::words::{Background, Kind, Promise};

/// A crash state with all that is needed to judge it.
#[derive(Clone)]
pub struct CrashCase {
    pub recording: Recording,
    pub state: CrashState,
    pub history: Arc<History>,
    pub phase: Phase,
    pub conditions: Conditions,
    pub checks: Checks,
    /// Whether the workload ran a second time in its recording, on data of its own making.
    pub has_run_again: bool,
    /// Whether its recording goes on from a crash state of another.
    pub is_second_crash: bool,
}

/// A case, and a violation that it has shown.
#[derive(Clone)]
pub struct FailingCase {
    pub case: CrashCase,
    pub violation: Violation,
}

/// What was special about the recording of a case. Each condition shows bugs that another hides.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Conditions {
    pub background: Background,
    /// The size of the largest values, if crashfarm chose to mix large ones among the small.
    pub value_bytes_max: Option<u64>,
    /// Whether the setup was left to sync its own files, with no `sync` from outside.
    pub is_setup_unsynced: bool,
    /// The number of a schedule of faults of members, if this is the end of one.
    pub schedule: Option<u64>,
}

/// The checks of a state beyond starting the target, its dump and its own check. A run makes each
/// only if the scenario passes it without a crash.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Checks {
    /// The server must still be running after the dump.
    pub server_stays_up: bool,
    /// No command within a pipe of the dump may fail with an error message.
    pub dump_pipes: bool,
    /// The target must take more writes, and keep them when it is killed and started again.
    pub write_after: bool,
    /// With `write_after`, it must then also take a delete and a checkpoint.
    pub checkpoint_after: bool,
    /// With `write_after`, the driver that has recovered takes those writes, and does not end in between.
    pub keeps_driver: bool,
}

/// Lists what differs from a quiet recording of small values, for a sentence about a finding.
impl fmt::Display for Conditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let background = match self.background {
            Background::Quiet => "no background activity",
            Background::JournalCommits => "journal commits between the target's calls",
            Background::EarlyWriteback => "early writeback",
        };
        f.write_str(background)?;
        if let Some(bytes) = self.value_bytes_max {
            write!(f, ", values of up to {bytes} bytes")?;
        }
        self.schedule.iter().try_for_each(|it| write!(f, ", in schedule {}", it + 1))?;
        f.write_str(if self.is_setup_unsynced { ", no sync after `setup`" } else { "" })
    }
}

/// What the recording of a case shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    /// Nothing is promised yet but that the target can be set up again and then works.
    Setup,
    /// The target's first start, up to its first ack. Nothing is promised but that it works.
    FirstStart,
    Workload,
    /// The recovery from an earlier crash. The history is that of the workload, up to its cut.
    Recovery {
        depth: u32,
        workload_cut: Position,
    },
}

impl Phase {
    /// Whether the target is still making its first files.
    pub fn is_creation(self) -> bool {
        matches!(self, Phase::Setup | Phase::FirstStart)
    }
}

impl CrashCase {
    /// Whether another crash has come before this one.
    pub fn follows_crash(&self) -> bool {
        self.is_second_crash || matches!(self.phase, Phase::Recovery { .. })
    }

    /// Whether a violation is the loss of an acknowledged write. A key that comes back damaged is
    /// one too, if no write of it was under way, which the lagging lines of a script cannot tell.
    pub(crate) fn loses_ack(&self, violation: &Violation) -> bool {
        let (history, cut) = (&self.history, self.history_cut());
        let is_settled = |key: &str| {
            let mut writers = history.ops.iter().filter(|op| op.writes.contains_key(key));
            writers.all(|op| op.tried >= cut || op.is_acked_at(cut))
        };
        match violation.kind {
            Kind::Phantom if !history.reported_by_guest && history.file_rule.is_none() => {
                !violation.needs_more_writes
                    && violation
                        .differences
                        .iter()
                        .any(|row| row.expected.is_some() && is_settled(&row.key))
            }
            kind => kind == Kind::LostAck,
        }
    }

    /// A state of a quiet recording of the workload, with no further checks.
    pub fn new(recording: Recording, history: Arc<History>, state: CrashState) -> CrashCase {
        let (conditions, checks, has_run_again, is_second_crash) = Default::default();
        CrashCase {
            recording,
            state,
            history,
            phase: Phase::Workload,
            conditions,
            checks,
            has_run_again,
            is_second_crash,
        }
    }

    /// Judges what was seen after its crash, for a scenario that promises `promise`.
    pub fn judge(&self, promise: Promise, seen: &Observation) -> Vec<Violation> {
        let judge = if self.state.rot.is_some() { judge_rot } else { judge };
        judge(&self.history, self.promise(promise), self.history_cut(), seen)
    }

    /// What the judge would have missed in it, had that been lost.
    pub fn stakes(&self, promise: Promise, seen: &Observation) -> Stakes {
        Stakes::of(&self.history, self.promise(promise), self.history_cut(), seen.dump.as_ref())
    }

    /// Whether a command's files would pass whatever bytes those with unsynced data held. `seen` has the
    /// value of each file.
    pub fn passes_with_any_data(
        &self,
        promise: Promise,
        seen: &Observation,
    ) -> anyhow::Result<bool> {
        let (Some(calls), Some(dump)) = (self.recording.as_posix(), &seen.dump) else {
            return Ok(false);
        };
        if self.history.file_rule == Some(crate::FileRule::Result) {
            return Ok(false);
        }
        let at_risk = calls.at_risk(self.state.cut).into_iter().map(|at| calls.call(at));
        let unsynced: HashSet<_> =
            at_risk.filter(|it| it.action.changes_data()).map(|it| it.inode).collect();
        let mut dump = dump.clone();
        for (path, inode) in self.volumes()?.into_trees()[0].walk() {
            if unsynced.contains(&inode) {
                dump.entry(path).and_modify(|value| *value = format!("any bytes, {}", inode.0));
            }
        }
        Ok(self
            .judge(promise, &Observation { dump: Some(dump), ..Observation::default() })
            .is_empty())
    }

    /// What the workload had printed when the crash came.
    pub fn printed(&self) -> String {
        self.history.printed_before(self.history_cut())
    }

    /// Whether its one command had succeeded when the crash came.
    pub fn has_command_succeeded(&self) -> bool {
        self.history.file_rule.is_some() && self.history.acks_before(self.history_cut()) > 0
    }

    /// The same case, with no writes after its recovery.
    pub fn without_more_writes(&self) -> CrashCase {
        CrashCase { checks: Checks { write_after: false, ..self.checks }, ..self.clone() }
    }

    /// What must hold in this state, of a scenario that promises `promise`.
    pub fn promise(&self, promise: Promise) -> Promise {
        match self.phase {
            Phase::Setup | Phase::FirstStart => Promise::Consistent,
            Phase::Workload | Phase::Recovery { .. } => promise,
        }
    }

    pub fn volumes(&self) -> anyhow::Result<Volumes> {
        self.recording.volumes_in(&self.state)
    }

    /// Another state of the same recording.
    pub fn with_state(&self, state: CrashState) -> CrashCase {
        CrashCase { state, ..self.clone() }
    }

    /// Whether a fault had done harm before the cut.
    pub fn follows_fault(&self) -> bool {
        self.recording.first_fault().is_some_and(|fault| fault < self.state.cut)
    }

    /// Where in the history the power went. Bit rot is judged like a cut in the last write.
    pub fn history_cut(&self) -> Position {
        match self.phase {
            _ if self.state.rot.is_some() => self.history.within_last_write().min(self.state.cut),
            Phase::Recovery { workload_cut, .. } => workload_cut,
            Phase::Setup | Phase::FirstStart | Phase::Workload => self.state.cut,
        }
    }
}
