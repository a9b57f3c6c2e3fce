//! What the clients asked for, and what they were told.

use std::collections::BTreeMap;

use crate::timeline::Position;

/// Everything that a target holds, as keys and values.
pub type Dump = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    pub start: Dump,
    /// In the order in which they were tried.
    pub ops: Vec<Op>,
    /// Whether the guest announced the operations, so that a try may stand after its own writes.
    pub reported_by_guest: bool,
    /// For one command that changes files, each of which is judged by itself.
    pub file_rule: Option<FileRule>,
}

/// What must hold of a command's files while it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileRule {
    /// Nothing: the user's own command is the judge of that.
    Anything,
    /// A file that exists both before and after is the old one or the new one. One that the command
    /// removes is missing only if every file that it makes is whole. No other file counts.
    NoLoss,
    /// Also, a file that it makes is absent or whole.
    Atomic,
}

/// An atomic write.
#[derive(Clone, Debug, PartialEq)]
pub struct Op {
    /// A client that had to connect again counts as a new one.
    pub client: String,
    /// Each key with its new value; `None` deletes it.
    pub writes: BTreeMap<String, Option<String>>,
    pub tried: Position,
    /// `None` if no answer ever came.
    pub end: Option<OpEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OpEnd {
    pub at: Position,
    pub outcome: OpOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpOutcome {
    Acked,
    /// Answered with an error: there or not, but whole.
    Failed,
    RolledBack,
}

impl Op {
    fn until(&self, cut: Position) -> Op {
        Op { end: self.end.filter(|end| end.at < cut), ..self.clone() }
    }

    fn outcome_at(&self, cut: Position) -> Option<OpOutcome> {
        self.end.filter(|end| end.at < cut).map(|end| end.outcome)
    }

    pub fn is_acked_at(&self, cut: Position) -> bool {
        self.outcome_at(cut) == Some(OpOutcome::Acked)
    }

    pub(crate) fn may_exist_at(&self, cut: Position) -> bool {
        self.tried < cut && self.outcome_at(cut) != Some(OpOutcome::RolledBack)
    }

    /// Whether this operation was over before `other` began.
    pub(crate) fn precedes(&self, other: &Op) -> bool {
        self.end.is_some_and(|end| end.at < other.tried)
    }
}

impl History {
    pub fn acks_before(&self, cut: Position) -> u64 {
        self.ops.iter().filter(|op| op.is_acked_at(cut)).count() as u64
    }

    /// The history as far as it had come at `cut`. What was answered later was never answered.
    pub fn until(&self, cut: Position) -> History {
        let tried = self.ops.iter().take_while(|op| op.tried < cut);
        let ops = tried.map(|op| op.until(cut)).collect();
        History { start: self.start.clone(), ops, ..*self }
    }

    /// The same operations, of which none was answered after `cut`.
    pub fn unanswered_after(&self, cut: Position) -> History {
        let ops = self.ops.iter().map(|op| op.until(cut)).collect();
        History { start: self.start.clone(), ops, ..*self }
    }

    /// The history of a crash at `cut`, followed by the operations of `more`, which were done after
    /// the recovery. Earlier operations keep their indexes, and the result is judged at its end.
    pub fn continued(&self, cut: Position, more: &History) -> History {
        // The guest's lines lag, so an operation that it announced after the cut may be there too.
        let earlier = self.ops.iter().take_while(|op| self.reported_by_guest || op.tried < cut);
        let mut ops: Vec<Op> = earlier.map(|op| op.until(cut)).collect();
        let last = ops.iter().map(|op| op.end.map_or(op.tried, |end| end.at)).max();
        let offset = last.map_or(0, |last| last.next().0);
        ops.extend(more.ops.iter().map(|op| Op {
            client: format!("{} after recovery", op.client),
            writes: op.writes.clone(),
            tried: Position(offset + op.tried.0),
            end: op.end.map(|end| OpEnd { at: Position(offset + end.at.0), ..end }),
        }));
        History { start: self.start.clone(), ops, reported_by_guest: false, ..*self }
    }
}
