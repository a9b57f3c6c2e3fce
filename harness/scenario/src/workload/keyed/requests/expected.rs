//! Recognising an answer among the lines that a target prints.

use std::borrow::Cow;

use regex_lite::Regex;

use super::keys::Answer;
use crate::workload::keyed::template;
use crate::workload::keyed::text_or::TextOr;

/// What common servers print for a key that they lack.
const WORDS_FOR_ABSENCE: [&str; 12] = [
    "",
    "-",
    "$-1",
    "nil",
    "(nil)",
    "null",
    "none",
    "not found",
    "not_found",
    "notfound",
    "missing",
    "end",
];

/// The placeholders that may stand for whatever an answer has in their place.
pub const VALUE: &str = "{value}";
pub const LENGTH: &str = "{value:len}";
pub const ID: &str = "{id}";

/// The lines of one answer, which must come in order. Others may come between them.
pub struct Expected {
    lines: Vec<Line>,
    /// How many have come.
    seen: usize,
    pub value: Option<String>,
    pub id: Option<String>,
    length: Option<String>,
}

/// What a line gives, after the placeholder of each part.
type Parts<'a> = Vec<(&'static str, &'a str)>;

enum Line {
    /// Its start, and then each placeholder that stands for anything, with the text after that.
    Text(String, Vec<(&'static str, String)>),
    StartingWith(String),
    /// Its group named `id` is the id, and its first other one the value.
    Pattern(Regex),
    /// Any line but the length that Redis sends ahead of a value.
    Value,
    WordForAbsence,
}

impl Expected {
    fn of_line(line: Line) -> Expected {
        Expected { lines: vec![line], seen: 0, value: None, id: None, length: None }
    }

    /// `pairs` fill its placeholders. Those among `blanks` stand for whatever is there.
    pub fn new(
        answer: &Answer,
        pairs: &[(String, String)],
        blanks: &[&'static str],
    ) -> Result<Expected, regex_lite::Error> {
        let fill = |text: &str| template::fill(text, pairs);
        let line = |text: &str| match answer {
            TextOr::Map(_) => {
                let filled =
                    template::fill_escaped(text, pairs, |it| Cow::Owned(regex_lite::escape(it)));
                // Alone first, so that a stray bracket cannot pair with ours.
                Regex::new(&filled).and(Regex::new(&format!("^(?:{filled})$"))).map(Line::Pattern)
            }
            TextOr::Text(_) => {
                let (mut start, mut parts) = (text, Vec::new());
                while let Some((at, blank)) =
                    blanks.iter().filter_map(|&it| Some((start.rfind(it)?, it))).max()
                {
                    parts.insert(0, (blank, fill(&start[at + blank.len()..])));
                    start = &start[..at];
                }
                Ok(Line::Text(fill(start), parts))
            }
        };
        let lines = lines_of(answer.text()).map(line).collect::<Result<_, _>>()?;
        Ok(Expected { lines, seen: 0, value: None, id: None, length: None })
    }

    /// The line that reports an error. Text need only be its start.
    pub fn failure(
        fail: &Answer,
        pairs: &[(String, String)],
    ) -> Result<Expected, regex_lite::Error> {
        match fail {
            TextOr::Text(start) => Ok(Expected::of_line(Line::StartingWith(template::fill(
                start.trim_end_matches('\n'),
                pairs,
            )))),
            TextOr::Map(_) => Expected::new(fail, pairs, &[]),
        }
    }

    pub fn exactly(line: &str) -> Expected {
        Expected::of_line(Line::Text(line.to_owned(), Vec::new()))
    }

    pub fn any_value() -> Expected {
        Expected::of_line(Line::Value)
    }

    pub fn any_absence() -> Expected {
        Expected::of_line(Line::WordForAbsence)
    }

    pub fn line_count(&self) -> usize {
        self.lines.len()
    }

    /// Whether one of its lines gives the value, or the id.
    pub fn gives(&self, blank: &str) -> bool {
        self.lines.iter().any(|line| match line {
            Line::Pattern(pattern) => groups(pattern).any(|it| it.0 == blank),
            Line::Text(_, parts) => parts.iter().any(|it| it.0 == blank),
            other => matches!(other, Line::Value) && blank == VALUE,
        })
    }

    /// Takes the next line that the target has printed. Returns whether the answer is now complete.
    pub fn take(&mut self, printed: &str) -> bool {
        if let Some(parts) = self.lines.get(self.seen).and_then(|line| line.find_in(printed)) {
            self.seen += 1;
            for (blank, own) in
                [(VALUE, &mut self.value), (ID, &mut self.id), (LENGTH, &mut self.length)]
            {
                *own =
                    parts.iter().find(|it| it.0 == blank).map(|it| it.1.to_owned()).or(own.take());
            }
        }
        self.seen == self.lines.len()
    }

    /// The length of the next line, if that is just the value and an earlier one has told it.
    pub fn awaited_length(&self) -> Option<usize> {
        let Line::Text(start, parts) = self.lines.get(self.seen)? else { return None };
        let is_value = start.is_empty() && *parts == [(VALUE, String::new())];
        self.length.as_ref().filter(|_| is_value)?.parse().ok()
    }

    /// Whether a line could end this answer.
    pub fn ends_with(&self, printed: &str) -> bool {
        self.lines.last().is_some_and(|line| line.find_in(printed).is_some())
    }
}

/// The lines of a request or an answer. A block scalar ends in a line end that its author did not mean.
pub fn lines_of(text: &str) -> impl Iterator<Item = &str> {
    text.trim_end_matches('\n').split('\n')
}

/// The placeholder that each group of a pattern stands for, with the group's number.
fn groups(pattern: &Regex) -> impl Iterator<Item = (&'static str, usize)> {
    let names = pattern.capture_names().enumerate().skip(1);
    names.map(|(number, name)| (if name == Some("id") { ID } else { VALUE }, number))
}

impl Line {
    /// `None` if `printed` is some other line.
    fn find_in<'a>(&self, printed: &'a str) -> Option<Parts<'a>> {
        let bare = |is_it: bool| is_it.then(Vec::new);
        match self {
            Line::StartingWith(start) => bare(printed.starts_with(start)),
            Line::Text(start, parts) => {
                let (mut rest, mut found) = (printed.strip_prefix(start)?, Vec::new());
                for (number, (blank, after)) in (1..).zip(parts) {
                    let is_last = number == parts.len();
                    let (part, later) = if is_last {
                        (rest.strip_suffix(after)?, "")
                    } else {
                        rest.split_once(after)?
                    };
                    found.push((*blank, part));
                    rest = later;
                }
                rest.is_empty().then_some(found)
            }
            Line::Pattern(pattern) => {
                let found = pattern.captures(printed)?;
                Some(
                    groups(pattern)
                        .filter_map(|(blank, it)| Some((blank, found.get(it)?.as_str())))
                        .collect(),
                )
            }
            Line::Value => {
                let is_length =
                    printed.strip_prefix('$').is_some_and(|it| it.parse::<u64>().is_ok());
                (!is_length).then(|| vec![(VALUE, printed)])
            }
            Line::WordForAbsence => {
                bare(WORDS_FOR_ABSENCE.iter().any(|word| printed.eq_ignore_ascii_case(word)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::keys::Pattern;
    use super::*;

    /// How many lines complete the answer, and the value in them.
    fn read(answer: Answer, printed: &str) -> Option<(usize, Option<String>)> {
        let mut expected =
            Expected::new(&answer, &[("k.1".to_owned(), String::new())], &[VALUE, LENGTH]).unwrap();
        let count = printed.lines().position(|line| expected.take(line))? + 1;
        Some((count, expected.value))
    }

    #[test]
    fn the_lines_of_an_answer_come_whole_and_in_order() {
        let text = |text: &str| TextOr::Text(text.to_owned());
        assert_eq!(read(text("a\nb\n"), "b\na\nnoise\nb"), Some((4, None)));
        assert_eq!(read(text("ok"), "not ok\nokay"), None);
        assert_eq!(
            read(text("{key}=[{value}]\nEND"), "k.1=[x]\nEND"),
            Some((2, Some("x".to_owned())))
        );
    }

    #[test]
    fn a_line_may_have_several_blanks() {
        let answer = TextOr::Text("job {id} {value:len} {value}".to_owned());
        let mut expected = Expected::new(&answer, &[], &[ID, VALUE, LENGTH]).unwrap();
        assert!(!expected.take("job 7") && expected.take("job 7 3 a b"));
        assert_eq!((expected.id.unwrap(), expected.value.unwrap()), ("7".into(), "a b".into()));
    }

    #[test]
    fn a_pattern_matches_a_whole_line_and_takes_the_key_as_it_is() {
        let pattern = |text: &str| TextOr::Map(Pattern { matches: text.to_owned() });
        assert_eq!(read(pattern(r"ok|:\d{1,3}"), "not ok\nok?\n:12"), Some((3, None)));
        assert_eq!(
            read(pattern("{key} (.*)"), "kx1 no\nk.1 yes"),
            Some((2, Some("yes".to_owned())))
        );
    }
}
