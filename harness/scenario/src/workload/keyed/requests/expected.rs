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

/// The lines of one answer, which must come in order. Others may come between them.
pub struct Expected {
    lines: Vec<Line>,
    /// How many have come.
    seen: usize,
    pub value: Option<String>,
}

enum Line {
    Exactly(String),
    StartingWith(String),
    /// The value, with this before it and that after it.
    Around(String, String),
    /// Its first group, if it has one, is the value.
    Pattern(Regex),
    /// Any line but the length that Redis sends ahead of a value.
    Value,
    WordForAbsence,
}

impl Expected {
    fn of_line(line: Line) -> Expected {
        Expected { lines: vec![line], seen: 0, value: None }
    }

    /// `pairs` fill its placeholders. With `takes_value`, `{value}` stands for whatever is there.
    pub fn new(
        answer: &Answer,
        pairs: &[(String, String)],
        takes_value: bool,
    ) -> Result<Expected, regex_lite::Error> {
        let fill = |text: &str| template::fill(text, pairs);
        let line = |text: &str| match (answer, text.split_once("{value}")) {
            (TextOr::Map(_), _) => {
                let filled =
                    template::fill_escaped(text, pairs, |it| Cow::Owned(regex_lite::escape(it)));
                // Alone first, so that a stray bracket cannot pair with ours.
                Regex::new(&filled).and(Regex::new(&format!("^(?:{filled})$"))).map(Line::Pattern)
            }
            (_, Some((before, after))) if takes_value => {
                Ok(Line::Around(fill(before), fill(after)))
            }
            _ => Ok(Line::Exactly(fill(text))),
        };
        let lines = lines_of(answer.text()).map(line).collect::<Result<_, _>>()?;
        Ok(Expected { lines, seen: 0, value: None })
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
            TextOr::Map(_) => Expected::new(fail, pairs, false),
        }
    }

    pub fn exactly(line: &str) -> Expected {
        Expected::of_line(Line::Exactly(line.to_owned()))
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

    /// Whether one of its lines gives a value.
    pub fn gives_value(&self) -> bool {
        self.lines.iter().any(|line| match line {
            Line::Pattern(pattern) => pattern.captures_len() > 1,
            other => matches!(other, Line::Around(..) | Line::Value),
        })
    }

    /// Takes the next line that the target has printed. Returns whether the answer is now complete.
    pub fn take(&mut self, printed: &str) -> bool {
        if let Some(value) = self.lines.get(self.seen).and_then(|line| line.find_in(printed)) {
            self.seen += 1;
            self.value = value.map(str::to_owned).or(self.value.take());
        }
        self.seen == self.lines.len()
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

impl Line {
    /// `None` if `printed` is some other line. Otherwise the value in it, if it gives one.
    fn find_in<'a>(&self, printed: &'a str) -> Option<Option<&'a str>> {
        let bare = |is_it: bool| is_it.then_some(None);
        match self {
            Line::Exactly(line) => bare(printed == line),
            Line::StartingWith(start) => bare(printed.starts_with(start)),
            Line::Around(before, after) => {
                printed.strip_prefix(before)?.strip_suffix(after).map(Some)
            }
            Line::Pattern(pattern) => Some(pattern.captures(printed)?.get(1).map(|it| it.as_str())),
            Line::Value => {
                let is_length =
                    printed.strip_prefix('$').is_some_and(|it| it.parse::<u64>().is_ok());
                (!is_length).then_some(Some(printed))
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
            Expected::new(&answer, &[("k.1".to_owned(), String::new())], true).unwrap();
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
    fn a_pattern_matches_a_whole_line_and_takes_the_key_as_it_is() {
        let pattern = |text: &str| TextOr::Map(Pattern { matches: text.to_owned() });
        assert_eq!(read(pattern(r"ok|:\d{1,3}"), "not ok\nok?\n:12"), Some((3, None)));
        assert_eq!(
            read(pattern("{key} (.*)"), "kx1 no\nk.1 yes"),
            Some((2, Some("yes".to_owned())))
        );
    }
}
