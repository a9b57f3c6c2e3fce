//! Judging an application that is its own model: a list of commands, and any text as the dump.
//!
//! A state must show what the recording itself showed after the last finished command, or after one that
//! has begun since. Under `prefix`, an earlier one will do.
//!
//! An operation writes one key, which names its command, and the value is that text. A command that
//! failed or was killed has none, so only runs with no fault tell what it would have left. Their ids and
//! times are others, so there the *outlines* are compared: the number of lines, and the words that
//! all those runs have.

use std::collections::{BTreeMap, HashSet};

use super::interface::Judge;
use super::violation::Violation;
use crate::history::{Dump, History, Op, Transcript};
use crate::text;
use crate::timeline::Position;
use crate::words::{Kind, Promise};

/// The one key of a dump that is any text.
pub const TEXT_KEY: &str = "the dump";
const KEY_START: &str = "command ";
/// A diff is made of this many lines from the first that differs, and this many of its own are shown.
const LINES_COMPARED: usize = 1000;
const LINES_SHOWN: usize = 20;
/// The words of a date begin so, or are one of the last two.
const DATE_WORDS: &str =
    "jan feb mar apr may jun jul aug sep oct nov dec mon tue wed thu fri sat sun am pm";

/// Where a list of commands goes on after a crash or a failure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Resumption {
    /// The index of the next command.
    pub next: usize,
    /// Whether that may have done its work already, which the dump does not show.
    pub may_be_done: bool,
}

fn is_of_word(letter: char) -> bool {
    letter.is_alphanumeric() || "-_".contains(letter)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it| !is_of_word(it)).filter(|it| !it.is_empty())
}

fn may_be_fixed(word: &&str) -> bool {
    let is_of_date = DATE_WORDS.split(' ').any(|it| word.to_lowercase().starts_with(it));
    !is_of_date && !word.contains(|it: char| it.is_ascii_digit())
}

fn text_of(dump: &Dump) -> &str {
    dump.get(TEXT_KEY).map_or("", |it| it)
}

/// The index of an operation's command, and what the dump showed after it.
fn step_of(op: &Op) -> Option<(usize, Option<&str>)> {
    let (key, text) = op.writes.first_key_value()?;
    Some((key.strip_prefix(KEY_START)?.parse::<usize>().ok()?.checked_sub(1)?, text.as_deref()))
}

#[derive(PartialEq)]
struct Outline<'a> {
    lines: usize,
    /// How often it has each fixed word.
    words: BTreeMap<&'a str, usize>,
}

impl<'a> Outline<'a> {
    fn of(text: &'a str, fixed: &HashSet<&str>) -> Outline<'a> {
        let mut counts = BTreeMap::new();
        words(text)
            .filter(|it| fixed.contains(it))
            .for_each(|it| *counts.entry(it).or_default() += 1);
        Outline { lines: text.lines().count(), words: counts }
    }

    fn covers(&self, other: &Outline<'_>) -> bool {
        self.lines >= other.lines
            && other.words.iter().all(|(word, count)| self.words.get(word) >= Some(count))
    }
}

impl Transcript {
    /// The writes of the command with this index.
    pub fn writes(index: usize, text: Option<String>) -> BTreeMap<String, Option<String>> {
        [(format!("{KEY_START}{}", index + 1), text)].into()
    }

    /// The same commands, with what two runs of all of them agree on.
    pub fn rehearsed_by(&self, runs: [&History; 2]) -> Transcript {
        let [one, other] =
            runs.map(|run| Vec::from_iter(run.ops.iter().filter_map(|op| step_of(op)?.1)));
        let [own, others] = [&one, &other].map(|texts| {
            HashSet::<&str>::from_iter(texts.iter().flat_map(|it| words(it)).filter(may_be_fixed))
        });
        let fixed = &own & &others;
        let agree =
            |(one, other): (&&str, &&str)| Outline::of(one, &fixed) == Outline::of(other, &fixed);
        let is_steady = [one.len(), other.len()] == [self.commands.len(); 2]
            && one.iter().zip(&other).all(agree);
        let mask = |text: &&str| -> String {
            let pieces = text.split_inclusive(|it| !is_of_word(it)).flat_map(|piece| {
                let (word, rest) =
                    piece.split_at(piece.trim_end_matches(|it| !is_of_word(it)).len());
                [if word.is_empty() || fixed.contains(word) { word } else { "*" }, rest]
            });
            pieces.collect()
        };
        let rehearsed = one.iter().filter(|_| is_steady).map(mask).collect();
        let has_changed = |run: &History, texts: &[&str], index: usize| {
            texts[index] != index.checked_sub(1).map_or(text_of(&run.start), |it| texts[it])
        };
        let changes = (0..one.len()).filter(|_| is_steady);
        let changes = changes
            .map(|it| has_changed(runs[0], &one, it) && has_changed(runs[1], &other, it))
            .collect();
        Transcript { commands: self.commands.clone(), rehearsed, changes }
    }

    /// The outlines of a text, and of what was rehearsed for a command.
    fn outlines<'a>(&'a self, found: &'a str, index: usize) -> Option<[Outline<'a>; 2]> {
        let fixed = HashSet::from_iter(self.rehearsed.iter().flat_map(|it| words(it)));
        Some([found, self.rehearsed.get(index)?].map(|it| Outline::of(it, &fixed)))
    }

    /// What a command usually leaves, if it has now left less, or has changed nothing.
    pub fn shortfall(&self, index: usize, [before, after]: [&str; 2]) -> Option<&String> {
        let is_short =
            self.outlines(after, index).is_some_and(|[found, usual]| !found.covers(&usual));
        self.rehearsed
            .get(index)
            .filter(|_| is_short || before == after && self.changes.get(index) == Some(&true))
    }

    fn shows(&self, op: &Op, found: &str) -> bool {
        match step_of(op) {
            Some((_, Some(text))) => text == found,
            Some((index, None)) => {
                self.outlines(found, index).is_some_and(|[one, other]| one == other)
            }
            None => false,
        }
    }

    /// Where to go on in a state that has this dump. `None` if it breaks the promise `durable`.
    pub fn resumption(&self, history: &History, cut: Position, found: &Dump) -> Option<Resumption> {
        let judge = TextJudge { transcript: self, promise: Promise::Durable };
        let after = |point: usize| {
            point.checked_sub(1).and_then(|op| step_of(&history.ops[op])).map_or(0, |it| it.0 + 1)
        };
        let nexts = Vec::from_iter(judge.legal_points(history, cut, found).map(after));
        let next = *nexts.first()?;
        Some(Resumption { next, may_be_done: nexts.iter().any(|&it| it != next) })
    }
}

/// A *point* is a number of operations that have taken effect.
pub struct TextJudge<'a> {
    pub transcript: &'a Transcript,
    pub promise: Promise,
}

impl TextJudge<'_> {
    /// The earliest and the latest point that a crash may leave.
    fn bounds(&self, history: &History, cut: Position) -> (usize, usize) {
        let is_due = |op: &Op| match self.promise {
            Promise::Prefix => op.saved_at.is_some_and(|at| at <= cut),
            _ => op.is_acked_at(cut),
        };
        let earliest = history.ops.iter().rposition(is_due).map_or(0, |op| op + 1);
        (earliest, history.ops.partition_point(|op| op.tried < cut))
    }

    fn is_at(&self, history: &History, point: usize, found: &Dump) -> bool {
        match point.checked_sub(1) {
            None => text_of(&history.start) == text_of(found),
            Some(op) => self.transcript.shows(&history.ops[op], text_of(found)),
        }
    }

    fn legal_points(
        &self,
        history: &History,
        cut: Position,
        found: &Dump,
    ) -> impl Iterator<Item = usize> {
        let (earliest, latest) = self.bounds(history, cut);
        (earliest..=latest).filter(|&point| self.is_at(history, point, found))
    }

    /// The words for a point's last command, and the text that it should have left.
    fn describe<'a>(&'a self, history: &'a History, point: usize) -> (String, &'a str) {
        let Transcript { commands, rehearsed, .. } = self.transcript;
        let Some((index, text)) = point.checked_sub(1).and_then(|op| step_of(&history.ops[op]))
        else {
            return ("the start".to_owned(), text_of(&history.start));
        };
        let command = text::first_line(commands.get(index).map_or("", |it| it));
        let text = text.or(rehearsed.get(index).map(|it| &**it)).unwrap_or_default();
        (format!("command {} (`{command}`)", index + 1), text)
    }
}

impl Judge for TextJudge<'_> {
    fn violations(&self, history: &History, cut: Position, found: &Dump) -> Vec<Violation> {
        if self.legal_points(history, cut, found).next().is_some() {
            return Vec::new();
        }
        let (earliest, latest) = self.bounds(history, cut);
        let older = (0..earliest).rfind(|&point| self.is_at(history, point, found));
        let is_under_way = history.ops[..latest].last().is_some_and(|op| !op.is_acked_at(cut));
        let point = if older.is_none() && is_under_way { latest } else { earliest };
        let (name, expected) = self.describe(history, point);
        let (kind, summary) = match older.map(|it| self.describe(history, it).0) {
            Some(older) => {
                (Kind::LostAck, format!("{name} has finished, and the dump is back at {older}"))
            }
            None if is_under_way => (
                Kind::Partial,
                format!("the dump is neither that of before {name} nor that of after it"),
            ),
            None => (Kind::Phantom, format!("the dump is not what it was after {name}")),
        };
        vec![Violation::new(kind, summary, diff(expected, text_of(found)))]
    }

    fn survivors(&self, history: &History, cut: Position, found: &Dump) -> Vec<usize> {
        Vec::from_iter(0..self.legal_points(history, cut, found).next().unwrap_or(0))
    }
}

fn diff(expected: &str, found: &str) -> String {
    let same = expected.lines().zip(found.lines()).take_while(|(one, other)| one == other).count();
    let [old, new] = [expected, found].map(|text| -> String {
        text.split_inclusive('\n').skip(same.saturating_sub(1)).take(LINES_COMPARED).collect()
    });
    let whole =
        similar::TextDiff::from_lines(&old, &new).unified_diff().context_radius(1).to_string();
    let mut lines = whole.lines().map(|it| if it.starts_with("@@") { "@@" } else { it }).skip(1);
    let shown = lines.by_ref().take(LINES_SHOWN).map(text::excerpt).collect::<Vec<_>>().join("\n");
    format!("--- expected\n+++ found\n{shown}{}", if lines.next().is_some() { "\n…" } else { "" })
}
