//! What the clients asked for, and what they were told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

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
    /// What else the run of such a command has shown.
    pub command: Option<Arc<CommandFacts>>,
    /// Whether overlapping operations may have another order on each key. The first release judged
    /// so, and its findings still are.
    pub is_ordered_by_key: bool,
    /// What the target holds, if that is not keys with values.
    pub contents: Option<Contents>,
    /// The lines that the workload has printed for the user's `check`, each after the first cut that
    /// it precedes.
    pub output: Vec<(Position, String)>,
}

/// What a dump and the writes of an operation stand for. The judge of each says how.
#[derive(Clone, Debug, PartialEq)]
pub enum Contents {
    /// Any text, which each of a list of commands changes.
    Text(Arc<Transcript>),
    Queue(QueueRules),
}

/// A list of commands, and what is known of them before they are recorded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transcript {
    pub commands: Vec<String>,
    /// What the dump shows after each with no fault, with `*` for the words that may differ from run to
    /// run. It is empty if that is not known.
    pub rehearsed: Vec<String>,
    /// Whether each changes the dump then.
    pub changes: Vec<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QueueRules {
    pub is_fifo: bool,
    /// Whether a finished message may come again.
    pub may_redeliver: bool,
}

/// What must hold of a command's files while it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileRule {
    /// Nothing: the user's own command is the judge of that.
    Anything,
    /// No file that was there before is lost.
    NoLoss,
    /// Also, each file keeps its own name, and one that the command makes is absent or whole.
    Atomic,
    /// The files are judged once it has run again, and must then be those of its result.
    Result,
}

/// What a command was seen to do with no crash.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CommandFacts {
    /// For each file that it read and then changed, when it first read it.
    pub first_reads: BTreeMap<String, Position>,
    /// For each file that it leaves changed or new, when it last wrote to it.
    pub last_writes: BTreeMap<String, Position>,
    /// The patterns of the errors that its dump prints with no crash. `None` if any error may come.
    pub usual_errors: Option<BTreeSet<String>>,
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
    /// Where a read returned its write before it was acknowledged. That promises it as an ack does.
    pub read_at: Option<Position>,
    /// The first cut at which it is known to survive the harshest crash. It must at any later one.
    pub saved_at: Option<Position>,
}

/// What a client was told of one key.
#[derive(Clone, Copy, Debug)]
pub struct KeyRead<'a> {
    pub key: &'a str,
    /// `None` means absent.
    pub value: Option<&'a str>,
    /// The answer is known to take in every operation that was acknowledged before this.
    pub asked: Position,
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
    /// Answered with an error, such as a timeout in the server, after which it may yet take effect.
    InDoubt,
    RolledBack,
}

impl Op {
    /// An operation that has been sent, and of which nothing more is known.
    pub fn new(client: &str, writes: BTreeMap<String, Option<String>>, tried: Position) -> Op {
        Op { client: client.to_owned(), writes, tried, end: None, read_at: None, saved_at: None }
    }

    fn until(&self, cut: Position) -> Op {
        let read_at = self.read_at.filter(|&at| at < cut);
        let saved_at = self.saved_at.filter(|&at| at <= cut);
        Op { end: self.end.filter(|end| end.at < cut), read_at, saved_at, ..self.clone() }
    }

    /// The latest position that it names.
    pub fn last_event(&self) -> Position {
        self.end.map_or(self.tried, |end| end.at).max(self.read_at.unwrap_or_default())
    }

    pub(crate) fn outcome_at(&self, cut: Position) -> Option<OpOutcome> {
        self.end.filter(|end| end.at < cut).map(|end| end.outcome)
    }

    pub fn is_acked_at(&self, cut: Position) -> bool {
        self.outcome_at(cut) == Some(OpOutcome::Acked)
    }

    /// Where it was acknowledged or read, whichever came first. A rollback takes a read's promise back.
    pub(crate) fn promised_at(&self) -> Option<Position> {
        let ended = |outcome| self.end.filter(|end| end.outcome == outcome).map(|end| end.at);
        let read_at = self.read_at.filter(|_| ended(OpOutcome::RolledBack).is_none());
        ended(OpOutcome::Acked).into_iter().chain(read_at).min()
    }

    pub(crate) fn is_promised_at(&self, cut: Position) -> bool {
        self.promised_at().is_some_and(|at| at < cut)
    }

    /// The position by which it has taken effect, if it ever does.
    pub(crate) fn settled_at(&self) -> Position {
        let answered = self.end.filter(|end| end.outcome != OpOutcome::InDoubt).map(|end| end.at);
        answered.into_iter().chain(self.promised_at()).min().unwrap_or(Position::END)
    }

    pub(crate) fn may_exist_at(&self, cut: Position) -> bool {
        self.tried < cut && self.outcome_at(cut) != Some(OpOutcome::RolledBack)
    }

    /// Whether this operation was over before `other` began.
    pub(crate) fn precedes(&self, other: &Op) -> bool {
        self.settled_at() < other.tried
    }
}

impl History {
    pub fn acks_before(&self, cut: Position) -> u64 {
        self.ops.iter().filter(|op| op.is_acked_at(cut)).count() as u64
    }

    /// The cut just after the last promised write was sent. Any operation that is unanswered there
    /// may be the last in a log.
    pub(crate) fn within_last_write(&self) -> Position {
        let last = self.ops.iter().rfind(|op| op.promised_at().is_some() && !op.writes.is_empty());
        last.map_or(Position::END, |op| op.tried.next())
    }

    /// The keys that a crash at `cut` may have left.
    pub fn keys_before(&self, cut: Position) -> BTreeSet<&str> {
        let tried = self.ops.iter().take_while(|op| op.tried < cut);
        self.start.keys().chain(tried.flat_map(|op| op.writes.keys())).map(String::as_str).collect()
    }

    /// The operation that a read promises, which has just been answered: the only one whose write it
    /// can have returned, unless that is promised already. `writers` are those of its key, in order.
    pub fn promised_by(&self, read: KeyRead<'_>, writers: &[usize]) -> Option<usize> {
        let ops = || writers.iter().map(|&index| (index, &self.ops[index]));
        let newest = ops().map(|(_, op)| op).rfind(|op| op.is_promised_at(read.asked));
        if newest.is_none() && self.start.get(read.key).map(String::as_str) == read.value {
            return None;
        }
        let mut sources = ops().filter(|(_, op)| {
            op.writes[read.key].as_deref() == read.value
                && op.may_exist_at(Position::END)
                && newest.is_none_or(|newest| !op.precedes(newest))
        });
        let (index, source) = sources.next()?;
        (sources.next().is_none() && source.promised_at().is_none()).then_some(index)
    }

    /// The history as far as it had come at `cut`. What was answered later was never answered.
    pub fn until(&self, cut: Position) -> History {
        let tried = self.ops.iter().take_while(|op| op.tried < cut);
        self.with_ops(tried.map(|op| op.until(cut)).collect(), cut)
    }

    /// The same operations, of which none was answered after `cut`.
    pub fn unanswered_after(&self, cut: Position) -> History {
        self.with_ops(self.ops.iter().map(|op| op.until(cut)).collect(), cut)
    }

    /// What the workload had printed by `cut`.
    pub fn printed_before(&self, cut: Position) -> String {
        let lines = self.output.iter().take_while(|(at, _)| *at <= cut);
        lines.flat_map(|(_, line)| [line, "\n"]).collect()
    }

    /// The history of a crash at `cut`, followed by the operations of `more`, which were done after
    /// the recovery. Earlier operations keep their indexes, and the result is judged at its end.
    pub fn continued(&self, cut: Position, more: &History) -> History {
        // The guest's lines lag, so an operation that it announced after the cut may be there too.
        let earlier =
            if self.reported_by_guest { self.unanswered_after(cut) } else { self.until(cut) };
        let printed = earlier.output.last().map(|(at, _)| *at);
        let last = earlier.ops.iter().map(Op::last_event).chain(printed).max();
        earlier.followed_by(more, last.map_or(Position(0), Position::next))
    }

    /// These operations, and then those of `more`, whose timeline begins at `start`.
    pub fn followed_by(mut self, more: &History, Position(offset): Position) -> History {
        let ops = &mut self.ops;
        ops.extend(more.ops.iter().map(|op| Op {
            client: format!("{} after the recovery at {offset}", op.client),
            writes: op.writes.clone(),
            tried: Position(offset + op.tried.0),
            end: op.end.map(|end| OpEnd { at: Position(offset + end.at.0), ..end }),
            read_at: op.read_at.map(|at| Position(offset + at.0)),
            saved_at: None,
        }));
        let later = more.output.iter().map(|(at, line)| (Position(offset + at.0), line.clone()));
        self.output.extend(later);
        History { reported_by_guest: false, ..self }
    }

    /// The operations that were never promised, and whose writes a dump has shown all the same.
    pub fn shown_by(&self, dump: &Dump) -> BTreeSet<usize> {
        let open =
            self.ops.iter().filter(|op| op.promised_at().is_none() && self.contents.is_none());
        let shown = open.flat_map(|op| op.writes.keys()).filter_map(|key| {
            let writers = (0..self.ops.len()).filter(|&it| self.ops[it].writes.contains_key(key));
            let (value, asked) = (dump.get(key).map(String::as_str), Position::END);
            self.promised_by(KeyRead { key, value, asked }, &Vec::from_iter(writers))
        });
        shown.collect()
    }

    /// The same with other operations, and with its output up to `cut`.
    fn with_ops(&self, ops: Vec<Op>, cut: Position) -> History {
        let output = self.output.iter().take_while(|(at, _)| *at <= cut).cloned().collect();
        let (start, command) = (self.start.clone(), self.command.clone());
        History { start, ops, command, contents: self.contents.clone(), output, ..*self }
    }

    /// Whether every operation only writes what was there at the start, as a compaction does.
    pub(crate) fn keeps_its_start(&self) -> bool {
        let mut writes = self.ops.iter().flat_map(|op| &op.writes);
        !self.start.is_empty() && writes.all(|(key, value)| self.start.get(key) == value.as_ref())
    }
}
