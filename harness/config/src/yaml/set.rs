//! Parses dotted paths, and the `--set` arguments that give them values.

use super::error::{Place, Result, Source};
use super::tree::{Node, Value};
use super::{merge, parse};

/// This is one parsed `--set PATH=VALUE` argument.
pub struct Set {
    pub path: Vec<String>,
    pub place: Place,
    value: Node,
}

impl Set {
    pub fn parse_all(arguments: &[String]) -> Result<Vec<Self>> {
        arguments.iter().map(|argument| Self::parse(argument)).collect()
    }

    fn parse(argument: &str) -> Result<Self> {
        let place = Place::start_of(Source::Set(argument.into()));
        let (path, rest) = split_path(argument, &place)?;
        let Some(value) = rest.strip_prefix('=') else {
            return Err(place.error("expected PATH=VALUE, as in crash.states=500"));
        };
        if path[0] == "extends" {
            return Err(place.error("`extends` can only be given in a file"));
        }
        let value = parse::parse(value.trim_start_matches(' '), &place)?;
        Ok(Self { path, place, value })
    }

    pub fn apply(&self, root: &mut Node) -> Result<()> {
        merge::assign(root, &self.path, &self.place, self.value.clone())
    }

    /// Tells whether this argument replaces the whole value at `path`.
    pub fn replaces(&self, path: &[String]) -> bool {
        let Some(below) = path.strip_prefix(self.path.as_slice()) else {
            return false;
        };
        let is_map = |node: &Node| matches!(node.value, Value::Map(_));
        let mut node = &self.value;
        for step in below {
            match node.entry(step) {
                Some(entry) => node = &entry.node,
                None => break,
            }
        }
        !is_map(node)
    }
}

/// Reads a whole text as a dotted path.
pub fn parse_path(text: &str, place: &Place) -> Result<Vec<String>> {
    match split_path(text, place)? {
        (path, "") => Ok(path),
        _ => Err(place.error(format_args!("`{text}` is not a dotted path"))),
    }
}

/// Splits a path such as `faults[0].x`, `faults.0.x` or `guest.files."/a.b"` off the front of
/// `text`. The path is never empty.
fn split_path<'a>(text: &'a str, place: &Place) -> Result<(Vec<String>, &'a str)> {
    let wrong = |why| place.error(format_args!("this dotted path {why}"));
    let mut path = Vec::new();
    let mut rest = text.trim_start();
    loop {
        let bracketed = rest.starts_with('[');
        rest = rest.strip_prefix('[').unwrap_or(rest);
        let step;
        (step, rest) = match rest.chars().next() {
            Some(quote @ ('"' | '\'')) => {
                (rest[1..].split_once(quote)).ok_or_else(|| wrong("has an unclosed quote"))?
            }
            _ => {
                let (step, rest) =
                    rest.split_at(rest.find(['.', '[', ']', '=']).unwrap_or(rest.len()));
                (step.trim(), rest)
            }
        };
        if bracketed {
            rest = (rest.strip_prefix(']')).ok_or_else(|| wrong("has an unclosed bracket"))?;
        }
        if step.is_empty() {
            return Err(wrong("has an empty part"));
        }
        if path.len() == parse::MAX_DEPTH {
            return Err(wrong("has too many parts"));
        }
        path.push(step.to_owned());
        match rest.strip_prefix('.') {
            Some(next) => rest = next,
            None if rest.starts_with('[') => {}
            None => return Ok((path, rest.trim_start())),
        }
    }
}
