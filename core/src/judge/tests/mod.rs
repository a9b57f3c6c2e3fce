//! Small histories, written out, and what the judge must say of them.

mod enumeration;
mod files;
mod queue;
mod rot;
mod transcript;

use super::judge_dump;
use super::violation::{Difference, Violation};
use crate::history::{Dump, History, KeyRead, Op, OpEnd, OpOutcome};
use crate::timeline::Position;
use crate::words::Kind::{self, LostAck, Partial, Phantom};
use crate::words::Promise::{self, Consistent, Durable, Prefix};

const LEGAL: [Kind; 0] = [];

struct Example {
    history: History,
    promise: Promise,
    cut: Position,
}

fn pairs(text: &str) -> impl Iterator<Item = (String, String)> {
    let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned()))
}

/// Events are `CLIENT try KEY=VALUE...`, `CLIENT ack`, `fail`, `doubt` or `abort`,
/// `CLIENT read KEY=VALUE`, and `cut`, which otherwise comes last. The value `-` is absence.
fn example(promise: Promise, start: &str, events: &str) -> Example {
    let mut history = History { start: pairs(start).collect(), ..History::default() };
    let mut cut = Position::END;
    for (at, event) in (0..).map(Position).zip(events.split(", ")) {
        let Some((client, event)) = event.split_once(' ') else {
            cut = at;
            continue;
        };
        let outcome = match event {
            "ack" => OpOutcome::Acked,
            "fail" => OpOutcome::Failed,
            "doubt" => OpOutcome::InDoubt,
            "abort" => OpOutcome::RolledBack,
            _ if event.starts_with("read ") => {
                let (key, value) = event["read ".len()..].split_once('=').unwrap();
                let value = Some(value).filter(|&value| value != "-");
                note_read(&mut history, KeyRead { key, value, asked: at }, at);
                continue;
            }
            _ => {
                let writes = pairs(event.strip_prefix("try ").unwrap());
                let writes = writes.map(|(key, value)| (key, (value != "-").then_some(value)));
                history.ops.push(Op::new(client, writes.collect(), at));
                continue;
            }
        };
        let op = history.ops.iter_mut().rfind(|op| op.client == client).unwrap();
        op.end = Some(OpEnd { at, outcome });
    }
    Example { history, promise, cut }
}

/// Enters a read that was answered at `at`, as a recording does.
fn note_read(history: &mut History, read: KeyRead<'_>, at: Position) {
    let writers =
        (0..history.ops.len()).filter(|&op| history.ops[op].writes.contains_key(read.key));
    if let Some(op) = history.promised_by(read, &writers.collect::<Vec<_>>()) {
        history.ops[op].read_at = Some(at);
    }
}

impl Example {
    fn lagging(mut self) -> Example {
        self.history.reported_by_guest = true;
        self
    }

    fn violations(&self, found: &str) -> Vec<Violation> {
        judge_dump(&self.history, self.promise, self.cut, &pairs(found).collect::<Dump>())
    }

    fn kinds(&self, found: &str) -> Vec<Kind> {
        self.violations(found).iter().map(|violation| violation.kind).collect()
    }
}

#[test]
fn an_acknowledged_write_must_be_there() {
    let example = example(Durable, "a=0", "x try a=1, x ack, x try a=2, x ack");
    assert_eq!(example.kinds("a=2"), LEGAL);
    for found in ["a=1", "a=0", ""] {
        assert_eq!(example.kinds(found), [LostAck], "{found}");
    }
    let (expected, found) = (Some("2".to_owned()), Some("1".to_owned()));
    let row = Difference { key: "a".to_owned(), expected, found, op: Some(1) };
    assert_eq!(example.violations("a=1")[0].differences, [row]);
}

#[test]
fn an_acknowledged_delete_must_hold() {
    let example = example(Durable, "a=0", "x try a=-, x ack");
    assert_eq!(example.kinds(""), LEGAL);
    assert_eq!(example.kinds("a=0"), [LostAck]);
}

#[test]
fn the_starting_state_must_survive() {
    let example = example(Prefix, "old=0", "x try a=1, x ack");
    assert_eq!(
        example.violations("a=1")[0].summary,
        "data from before the workload lost: old is missing"
    );
    assert_eq!(example.kinds("old=9 a=1"), [Phantom]);
}

#[test]
fn a_violation_says_in_plain_words_what_is_wrong() {
    let example = example(Durable, "", "x try a=long b=2, x ack, x try c=3, x abort, x try d=4");
    let said = |found: &str| example.violations(found).pop().unwrap().text();
    assert_eq!(
        said("a= b=2 d="),
        "a and d are empty\n  a: expected \"long\", but it is empty\n  \
         d: expected a whole value or none, but it is empty"
    );
    for (found, summary) in [
        ("a= b= d=", "3 keys are empty"),
        ("a=lo b=\0", "b holds only zeroes, and a is cut short"),
        ("a=x b=y", "a and b have values that nobody wrote"),
        ("a=l\0\0g b=2", "a has a hole of zeroes in its value"),
        ("a=long b=2 c=3", "c has a value that was never committed"),
        ("", "1 operation acknowledged and lost: a and b are missing"),
    ] {
        assert_eq!(said(found).lines().next(), Some(summary));
    }
}

#[test]
fn an_unknown_write_is_there_or_not_but_whole() {
    for ending in ["cut", "x fail", "cut, x ack"] {
        let example = example(Durable, "b=0", &format!("x try a=1 b=-, {ending}"));
        assert_eq!([example.kinds("b=0"), example.kinds("a=1")], [LEGAL, LEGAL], "{ending}");
        assert_eq!(
            [example.kinds("a=1 b=0"), example.kinds("")],
            [[Partial], [Partial]],
            "{ending}"
        );
    }
}

#[test]
fn half_of_an_acknowledged_write_is_both_lost_and_partial() {
    assert_eq!(example(Durable, "", "x try a=1 b=1, x ack").kinds("a=1"), [LostAck, Partial]);
}

#[test]
fn what_was_rolled_back_not_yet_sent_or_never_written_is_a_phantom() {
    let example = example(Durable, "", "x try a=1, x abort, cut, x try b=1, x ack");
    assert_eq!(example.kinds(""), LEGAL);
    for found in ["a=1", "b=1", "c=1"] {
        assert_eq!(example.kinds(found), [Phantom], "{found}");
    }
}

#[test]
fn the_order_of_acks_is_not_the_order_of_writes() {
    let example = example(Durable, "", "x try a=1, y try a=2, x ack, y ack");
    assert_eq!([example.kinds("a=1"), example.kinds("a=2")], [LEGAL, LEGAL]);
}

#[test]
fn only_a_write_that_was_never_answered_may_land_late() {
    assert_eq!(example(Durable, "", "x try a=1, y try a=2, y ack").kinds("a=1"), LEGAL);
    assert_eq!(example(Durable, "", "x try a=1, x fail, y try a=2, y ack").kinds("a=1"), [LostAck]);
}

#[test]
fn a_prefix_may_lose_a_tail_but_have_no_hole() {
    let example = example(Prefix, "", "x try a=1, x ack, x try b=1, x ack, y try c=1, y ack");
    for found in ["", "a=1", "c=1", "a=1 b=1"] {
        assert_eq!(example.kinds(found), LEGAL, "{found}");
    }
    assert_eq!(example.kinds("b=1"), [LostAck]);
}

#[test]
fn an_unknown_write_is_no_hole() {
    assert_eq!(example(Prefix, "", "x try a=1, x fail, x try b=1, x ack").kinds("b=1"), LEGAL);
}

#[test]
fn lagging_lines_need_one_position_that_explains_every_key() {
    let events = "x try a=1, x ack, cut, x try b=1, x ack, x try c=1, x ack";
    let example = example(Durable, "", events).lagging();
    for found in ["a=1", "a=1 b=1", "a=1 b=1 c=1"] {
        assert_eq!(example.kinds(found), LEGAL, "{found}");
    }
    assert_eq!([example.kinds(""), example.kinds("a=1 c=1")], [[LostAck], [LostAck]]);
}

#[test]
fn consistent_promises_no_content() {
    assert_eq!(example(Consistent, "a=0", "x try b=1, x ack").kinds("c=1"), LEGAL);
}

#[test]
fn a_write_in_doubt_may_land_late() {
    let example = example(Durable, "", "x try a=1, x doubt, y try a=2, y ack");
    assert_eq!([example.kinds("a=1"), example.kinds("a=2")], [LEGAL, LEGAL]);
    assert_eq!(example.kinds(""), [LostAck]);
}

#[test]
fn a_value_that_was_read_is_promised_from_then_on() {
    assert_eq!(example(Durable, "a=0", "x try a=1, cut, y read a=1").kinds("a=0"), LEGAL);
    assert_eq!(example(Durable, "a=0", "x try a=1, y read a=0").kinds("a=0"), LEGAL);
    let example = example(Durable, "a=0", "x try a=1 b=1, y read a=1, cut, x ack");
    assert_eq!(example.kinds("a=1 b=1"), LEGAL);
    let summary = &example.violations("a=0")[0].summary;
    assert_eq!(
        summary,
        "1 operation returned by a read and then lost: b is missing, and a has an older value"
    );
}

#[test]
fn absence_promises_a_delete_only_if_nothing_else_explains_it() {
    let deleted = "x try a=1, x ack, x try a=-, y read a=-";
    assert_eq!(example(Durable, "", deleted).kinds("a=1"), [LostAck]);
    let never_written = "x try a=1, x fail, x try a=-, y read a=-";
    assert_eq!(example(Durable, "", never_written).kinds("a=1"), LEGAL);
}

#[test]
fn a_read_of_what_is_then_rolled_back_promises_nothing() {
    assert_eq!(example(Durable, "", "x try a=1, y read a=1, cut, x abort").kinds(""), LEGAL);
}

#[test]
fn overlapping_writes_have_one_order_on_all_keys() {
    let mut example = example(Durable, "", "x try a=1 b=1, y try a=2 b=2, x ack, y ack");
    assert_eq!([example.kinds("a=1 b=1"), example.kinds("a=2 b=2")], [LEGAL, LEGAL]);
    assert_eq!(example.kinds("a=1 b=2"), [Partial]);
    assert_eq!(example.violations("a=1 b=2")[0].differences.len(), 2);
    example.history.is_ordered_by_key = true;
    assert_eq!(example.kinds("a=1 b=2"), LEGAL);
}

#[test]
fn under_prefix_what_has_survived_the_harshest_crash_must_survive_later_ones() {
    let events = "x try a=1, x ack, x try b=2, x ack, x try c=3, x ack, cut";
    for mut example in [example(Prefix, "", events), example(Prefix, "", events).lagging()] {
        super::note_survivors(&mut example.history, Position(4), &pairs("a=1 b=2").collect());
        assert_eq!(["a=1 b=2 c=3", "a=1 b=2"].map(|it| example.kinds(it)), [LEGAL; 2]);
        assert_eq!(["a=1", ""].map(|it| example.kinds(it)), [[LostAck]; 2]);
        assert!(example.violations("")[0].summary.contains("had survived an earlier crash"));
        example.cut = Position(3);
        assert_eq!(example.kinds(""), LEGAL);
    }
}

#[test]
fn a_compaction_has_its_starting_rows_at_stake() {
    let is_at_stake = |start, events| {
        let history = example(Durable, start, events).history;
        crate::Stakes::of(&history, Durable, Position::END, None).forbids_total_loss
    };
    assert!(is_at_stake("a=1", "x try a=1, x ack"));
    assert!(!is_at_stake("a=1", "x try b=1, x ack, x try b=-, x ack"));
}
