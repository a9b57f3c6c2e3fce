//! Judging a queue. No acknowledged message is lost, none is invented, none is out of order, and no
//! finished one comes again.
//!
//! An operation writes one key, which is its verb, and the value is its message. A pop that got no
//! answer has no value, and one that found the queue empty writes nothing. A dump is the messages in the
//! order in which they come out.
//!
//! Order binds only the first time that a message is handed out. One that was never finished may come
//! back at any place.

use std::collections::{BTreeMap, HashMap};

use super::interface::Judge;
use super::violation::{Difference, Violation};
use crate::history::{Dump, History, Op, QueueRules};
use crate::text::count;
use crate::timeline::Position;
use crate::word_enum;
use crate::words::Kind;

/// A message goes by its start, which has its number.
const NAME_CHARS: usize = 16;

word_enum! {
    /// What an operation does with a message.
    pub enum QueueVerb {
        Push = "push",
        /// It is handed out, and stays until it is finished.
        Pop = "pop",
        /// It is removed. In a queue with no such request, a pop does that.
        Finish = "finish",
    }
}

impl QueueVerb {
    pub fn writes(self, message: Option<String>) -> BTreeMap<String, Option<String>> {
        [(self.name().to_owned(), message)].into()
    }

    /// The verb of an operation, and its message if that is known.
    pub fn of(op: &Op) -> Option<(QueueVerb, Option<&str>)> {
        let (key, message) = op.writes.first_key_value()?;
        Some((*QueueVerb::ALL.iter().find(|it| it.name() == key)?, message.as_deref()))
    }
}

/// The dump of a queue that has given these messages.
pub fn queue_dump(messages: impl IntoIterator<Item = String>) -> Dump {
    (1..).map(|place: u32| format!("place {place:07}")).zip(messages).collect()
}

/// When a message comes out: at a position of the history, or at its end with a place in the dump.
type Moment = (Position, usize);

struct Message<'a> {
    text: &'a str,
    /// Its push, with the index of that.
    push: (usize, &'a Op),
    /// Its pops and finishes.
    takes: Vec<(QueueVerb, &'a Op)>,
    /// Its places in the dump.
    places: Vec<usize>,
}

/// The messages of a history up to a cut, beside a dump.
struct Messages<'a> {
    rules: QueueRules,
    cut: Position,
    pushed: Vec<Message<'a>>,
    /// What has come out, and was never pushed.
    invented: Vec<&'a str>,
    /// The verbs of the operations that may have taken any message.
    unknown: Vec<QueueVerb>,
}

impl<'a> Messages<'a> {
    fn new(
        rules: QueueRules,
        history: &'a History,
        cut: Position,
        found: &'a Dump,
    ) -> Messages<'a> {
        let (pushed, invented, unknown) = Default::default();
        let mut all = Messages { rules, cut, pushed, invented, unknown };
        let tried = || history.ops.iter().enumerate().take_while(|(_, op)| op.tried < cut);
        let ops = || tried().filter_map(|(index, op)| Some((index, op, QueueVerb::of(op)?)));
        let mut indexes = HashMap::new();
        for (index, op, verb) in ops() {
            if let (QueueVerb::Push, Some(text)) = verb {
                indexes.insert(text, all.pushed.len());
                all.pushed.push(Message {
                    text,
                    push: (index, op),
                    takes: Vec::new(),
                    places: Vec::new(),
                });
            }
        }
        for (_, op, (verb, text)) in ops().filter(|it| it.2.0 != QueueVerb::Push) {
            match text.map(|it| (it, indexes.get(it))) {
                None => all.unknown.push(verb),
                Some((_, Some(&index))) => all.pushed[index].takes.push((verb, op)),
                Some((text, None)) => all.invented.extend(op.is_acked_at(cut).then_some(text)),
            }
        }
        for (place, text) in found.values().enumerate() {
            match indexes.get(&**text) {
                Some(&index) => all.pushed[index].places.push(place),
                None => all.invented.push(text),
            }
        }
        all
    }

    fn acked_at(&self, op: &Op) -> Option<Position> {
        op.promised_at().filter(|&at| at < self.cut)
    }

    /// The messages that fit, unless there are enough pops with no answer to explain them all.
    fn beyond(&self, verb: QueueVerb, fits: impl Fn(&Message<'a>) -> bool) -> Vec<&Message<'a>> {
        let fitting = Vec::from_iter(self.pushed.iter().filter(|it| fits(it)));
        let is_explained = fitting.len() <= self.unknown.iter().filter(|it| **it == verb).count();
        if is_explained { Vec::new() } else { fitting }
    }

    fn lost(&self) -> Vec<&Message<'a>> {
        self.beyond(QueueVerb::Finish, |it| {
            self.acked_at(it.push.1).is_some()
                && it.places.is_empty()
                && it.takes.iter().all(|take| take.0 != QueueVerb::Finish)
        })
    }

    fn comes_again(&self, message: &Message<'_>) -> bool {
        let finishes = message.takes.iter().filter(|it| it.0 == QueueVerb::Finish);
        finishes.filter_map(|it| self.acked_at(it.1)).min().is_some_and(|finished| {
            let is_later = |op: &Op| finished < op.tried && self.acked_at(op).is_some();
            !message.places.is_empty() || message.takes.iter().any(|it| is_later(it.1))
        })
    }

    /// The earliest and the latest moment at which a message can first have come out.
    fn first_out(&self, message: &Message<'_>) -> [Option<Moment>; 2] {
        let in_dump = message.places.first().map(|&place| (Position::END, place));
        // A finish that has left its message in the queue has not happened.
        let possible = message.takes.iter().filter(|(verb, op)| {
            *verb == QueueVerb::Pop
                || self.rules.may_redeliver
                || in_dump.is_none()
                || self.acked_at(op).is_some()
        });
        let earliest = possible.map(|it| it.1.tried).min();
        let latest = message.takes.iter().filter_map(|it| self.acked_at(it.1)).min();
        [earliest, latest].map(|it| it.map(|at| (at, 0)).or(in_dump))
    }

    /// The messages that one has overtaken which was pushed after their ack, and comes out before `end`.
    fn overtaken(&self, end: Moment) -> Vec<&Message<'a>> {
        let mut soonest = vec![end; self.pushed.len() + 1];
        for (index, message) in self.pushed.iter().enumerate().rev() {
            soonest[index] = soonest[index + 1].min(self.first_out(message)[1].unwrap_or(end));
        }
        let may_come_back = self.unknown.contains(&QueueVerb::Finish) && self.rules.may_redeliver;
        self.beyond(if may_come_back { QueueVerb::Finish } else { QueueVerb::Pop }, |message| {
            let (acked, [out, _]) = (self.acked_at(message.push.1), self.first_out(message));
            acked.zip(out).is_some_and(|(acked, out)| {
                let later = self.pushed.partition_point(|it| it.push.1.tried < acked);
                soonest[later] < out.min(end)
            })
        })
    }
}

impl Judge for QueueRules {
    fn violations(&self, history: &History, cut: Position, found: &Dump) -> Vec<Violation> {
        let all = Messages::new(*self, history, cut, found);
        let row = |text: &str, op, expected: Option<&str>, found: Option<&str>| Difference {
            key: text.chars().take(NAME_CHARS).collect(),
            expected: expected.map(str::to_owned),
            found: found.map(str::to_owned),
            op,
        };
        let rows = |messages: Vec<&Message<'_>>, expected, found| {
            Vec::from_iter(messages.iter().map(|it| row(it.text, Some(it.push.0), expected, found)))
        };
        let once = |fits: &dyn Fn(&Message<'_>) -> bool| {
            Vec::from_iter(all.pushed.iter().filter(|it| !self.may_redeliver && fits(it)))
        };
        let overtaken = |place| {
            let messages = self.is_fifo.then(|| all.overtaken((Position::END, place)));
            rows(
                messages.unwrap_or_default(),
                Some("before those pushed later"),
                Some("after one of them"),
            )
        };
        let invented = all.invented.iter().map(|it| row(it, None, None, Some(it))).collect();
        let mut violations: Vec<Violation> = Vec::new();
        for (kind, words, rows) in [
            (Kind::LostAck, "acknowledged and lost", rows(all.lost(), Some("in the queue"), None)),
            (
                Kind::LostAck,
                "finished, and handed out again",
                rows(once(&|it| all.comes_again(it)), None, Some("in the queue")),
            ),
            (Kind::Phantom, "that nobody has pushed", invented),
            (
                Kind::Phantom,
                "in the queue twice",
                rows(once(&|it| it.places.len() > 1), Some("once"), Some("again")),
            ),
            (Kind::Corrupt, "popped out of order", overtaken(0)),
            (Kind::Partial, "out of order", overtaken(usize::MAX)),
        ] {
            let is_told = |it: &Violation| {
                it.kind == kind || (it.kind, kind) == (Kind::Corrupt, Kind::Partial)
            };
            if !rows.is_empty() && !violations.iter().any(is_told) {
                let summary = format!("{} {words}", count(rows.len(), "message"));
                violations.push(Violation::new(kind, summary, "").with_differences(rows));
            }
        }
        violations
    }
}
