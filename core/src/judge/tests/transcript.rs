//! The judge of a list of commands.

use crate::judge::{Observation, Resumption, TEXT_KEY, judge, note_survivors};
use crate::{
    Contents, Dump, History, Kind, Op, OpEnd, OpOutcome, Position, Promise, Transcript, Violation,
};

fn dump(text: &str) -> Dump {
    [(TEXT_KEY.to_owned(), text.to_owned())].into()
}

fn unrehearsed() -> Transcript {
    Transcript {
        commands: ["add", "add", "done"].map(str::to_owned).into(),
        ..Transcript::default()
    }
}

/// Command N is tried at 2N, and acknowledged just after if it has a text.
fn history(transcript: &Transcript, texts: [Option<&str>; 3]) -> History {
    let op = |(index, text): (usize, Option<&str>)| Op {
        end: text.map(|_| OpEnd { at: Position(2 * index + 1), outcome: OpOutcome::Acked }),
        ..Op::new("", Transcript::writes(index, text.map(str::to_owned)), Position(2 * index))
    };
    let contents = Some(Contents::Text(transcript.clone().into()));
    History {
        start: dump(""),
        ops: texts.into_iter().enumerate().map(op).collect(),
        contents,
        ..History::default()
    }
}

fn verdict(history: &History, promise: Promise, cut: usize, found: &str) -> Option<Violation> {
    let seen = Observation { dump: Some(dump(found)), ..Observation::default() };
    judge(history, promise, Position(cut), &seen).pop()
}

const TEXTS: [Option<&str>; 3] = [Some("a\n"), Some("a\nb\n"), Some("A\nb\n")];

#[test]
fn a_state_is_that_of_the_last_finished_command_or_of_the_next() {
    let history = history(&unrehearsed(), TEXTS);
    let kind = |cut, found| verdict(&history, Promise::Durable, cut, found).map(|it| it.kind);
    assert_eq!([kind(5, "a\nb\n"), kind(5, "A\nb\n"), kind(0, "")], [None; 3]);
    assert_eq!([kind(6, "a\nb\n"), kind(5, "a\n")], [Some(Kind::LostAck); 2]);
    assert_eq!(kind(4, "A\nb\n"), Some(Kind::Phantom));
    let torn = verdict(&history, Promise::Durable, 5, "b\n").unwrap();
    assert_eq!((torn.kind, &*torn.detail), (Kind::Partial, "--- expected\n+++ found\n-A\n b"));
}

#[test]
fn under_prefix_it_may_be_older_but_not_than_what_has_survived() {
    let mut history = history(&unrehearsed(), TEXTS);
    assert_eq!(verdict(&history, Promise::Prefix, 6, ""), None);
    note_survivors(&mut history, Position(4), &dump("a\n"));
    assert!(verdict(&history, Promise::Prefix, 6, "").is_some());
    assert_eq!(verdict(&history, Promise::Prefix, 6, "a\n"), None);
}

#[test]
fn a_command_that_never_finished_is_compared_without_ids_and_times() {
    let run = |id: &str, day: &str| {
        let texts = ["open", "open", "done"]
            .map(|state| format!("{id} {state} {day} 12:0{}\nend\n", id.len()));
        history(&unrehearsed(), texts.each_ref().map(|it| Some(&**it)))
    };
    let transcript = unrehearsed().rehearsed_by([&run("xQz", "Mon"), &run("kk-Lm", "Mon")]);
    assert_eq!(transcript.rehearsed[2], "* done * *:*\nend\n");
    let history = history(&transcript, [Some("1"), Some("2"), None]);
    assert_eq!(verdict(&history, Promise::Durable, 5, "abc done Tue 1:00\nend\n"), None);
    assert!(verdict(&history, Promise::Durable, 5, "abc done Tue 1:00\n").is_some());
    assert!(verdict(&history, Promise::Durable, 5, "abc do\nend\n").is_some());
}

#[test]
fn the_list_goes_on_where_the_dump_says() {
    let history = history(&unrehearsed(), [Some("a"), Some("a"), Some("b")]);
    let resume = |cut, found| unrehearsed().resumption(&history, Position(cut), &dump(found));
    assert_eq!(resume(3, "a"), Some(Resumption { next: 1, may_be_done: true }));
    assert_eq!(resume(5, "a"), Some(Resumption { next: 2, may_be_done: false }));
    assert_eq!(resume(5, "b"), Some(Resumption { next: 3, may_be_done: false }));
    assert_eq!(resume(5, "c"), None);
}
