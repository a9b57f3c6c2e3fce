//! Builds a tree, with the position of every key and value, from the YAML parser's events.
//!
//! Aliases and merge keys are expanded here. Every copy is counted against the limits before it
//! is made, so a small file cannot become a large or deep tree.

use std::collections::BTreeMap;

use granit_parser::{Event, Marker, Parser, ScalarStyle, StrInput, Tag};

use super::error::{Error, Place, Result};
use super::text::MAX_FILE;
use super::tree::{KeyValue, Node, Value};

pub const MAX_DEPTH: usize = 32;
const MAX_NODES: usize = 10_000;

/// Parses one YAML document into a tree. An empty document is null.
pub fn parse(text: &str, start: &Place) -> Result<Node> {
    let mut builder = TreeBuilder {
        parser: Parser::new_from_str(text),
        text,
        start,
        event_end: 0,
        anchors: BTreeMap::new(),
        nodes: 0,
        bytes: 0,
    };
    let mut document = Node::new(start, Value::Null { blank: true });
    loop {
        let (event, place) = builder.next()?;
        if matches!(event, Event::StreamEnd { .. }) {
            return Ok(document);
        }
        let node = builder.node(event, place, 0)?;
        if document.is_null() {
            document = node;
        } else if !node.is_null() {
            return Err(
                (node.place).error("this is a second YAML document; a file holds one scenario")
            );
        }
    }
}

struct TreeBuilder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a str,
    start: &'a Place,
    /// This is the byte offset at which the latest event ended.
    event_end: usize,
    anchors: BTreeMap<usize, Node>,
    nodes: usize,
    bytes: usize,
}

impl<'a> TreeBuilder<'a> {
    /// Returns the next event that starts or ends a value, or ends the input.
    fn next(&mut self) -> Result<(Event<'a>, Place)> {
        let place = |marker: &Marker| self.start.moved_to(marker.line(), marker.col() + 1);
        for step in self.parser.by_ref() {
            let (event, span) = step
                .map_err(|error| syntax_error(self.text, &place(error.marker()), &error.info()))?;
            let ends = matches!(
                event,
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } | Event::StreamEnd { .. }
            );
            if ends || event.is_node() || event.is_alias() {
                self.event_end = span.end.byte_offset().unwrap_or(self.event_end);
                let bytes = span.start.byte_offset().unwrap_or(self.event_end)..self.event_end;
                let start = place(span.tag_start().as_ref().unwrap_or(&span.start));
                return Ok((event, Place { bytes, ..start }));
            }
        }
        Err(self.start.error("not valid YAML: it ends too early"))
    }

    fn node(&mut self, event: Event<'a>, place: Place, depth: usize) -> Result<Node> {
        // In `check: ! grep x f`, YAML takes the `!` for a tag. Dropping it would invert the test.
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
            return Err(place
                .error("YAML tags are not supported")
                .note("text that starts with `!` needs quotes"));
        }
        let anchor = event.anchor_id();
        self.count(event.scalar().map_or(0, |(text, _)| text.len()), depth, &place)?;
        let value = match event {
            Event::Scalar { value, style, tag, .. } => scalar(&value, style, tag.as_deref()),
            Event::SequenceStart { .. } => self.list(depth)?,
            Event::MappingStart { .. } => self.map(depth)?,
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, &place, depth),
            _ => return Err(place.error("not valid YAML: a value is missing")),
        };
        let node = Node { place, value };
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Value> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Ok(Value::List(items)),
                (event, place) => items.push(self.node(event, place, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Value> {
        let mut entries: Vec<KeyValue> = Vec::new();
        let mut merged = Vec::new();
        loop {
            let (event, key_place) = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                break;
            }
            let is_merge = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let key = self.node(event, key_place.clone(), depth + 1)?;
            let key = key.text("a key")?.to_owned();
            // YAML reads `{fsync:off}` and the `b` of `{X: a,b}` as keys whose value is null, which
            // here would quietly mean "delete".
            if !self.text[self.event_end..].trim_start().starts_with(':') {
                return Err(key_place
                    .error(format_args!("`{key}` reads as a key with no value"))
                    .note("put a space after a colon, and quotes around text with a comma"));
            }
            let (event, place) = self.next()?;
            let node = self.node(event, place, depth + 1)?;
            if is_merge {
                merged.extend(entries_to_merge(node)?);
            } else if let Some(first) = entries.iter().find(|entry| entry.key == key) {
                return Err(key_place
                    .error(format_args!("the key `{key}` is given twice"))
                    .note(format_args!("first at {}", first.key_place)));
            } else {
                entries.push(KeyValue { key, key_place, node });
            }
        }
        // A map's own keys win over merged ones, and an earlier merge over a later one.
        for entry in merged {
            if entries.iter().all(|own| own.key != entry.key) {
                entries.push(entry);
            }
        }
        Ok(Value::Map(entries))
    }

    fn alias(&mut self, anchor: usize, place: &Place, depth: usize) -> Result<Node> {
        let Some(original) = self.anchors.remove(&anchor) else {
            return Err(place.error("this alias is inside the value that it stands for"));
        };
        self.count_copy(&original, depth, place)?;
        self.anchors.insert(anchor, original.clone());
        Ok(original)
    }

    fn count_copy(&mut self, node: &Node, depth: usize, alias: &Place) -> Result<()> {
        match &node.value {
            Value::Null { .. } => self.count(0, depth, alias),
            Value::Text(text) => self.count(text.len(), depth, alias),
            Value::List(items) => {
                self.count(0, depth, alias)?;
                (items.iter()).try_for_each(|item| self.count_copy(item, depth + 1, alias))
            }
            Value::Map(entries) => {
                self.count(0, depth, alias)?;
                entries.iter().try_for_each(|entry| {
                    self.count(entry.key.len(), depth, alias)?;
                    self.count_copy(&entry.node, depth + 1, alias)
                })
            }
        }
    }

    fn count(&mut self, bytes: usize, depth: usize, place: &Place) -> Result<()> {
        self.nodes += 1;
        self.bytes += bytes;
        let limit = if depth > MAX_DEPTH {
            format!("{MAX_DEPTH} levels of nesting")
        } else if self.nodes > MAX_NODES {
            format!("{MAX_NODES} keys and values")
        } else if self.bytes as u64 > MAX_FILE.0 {
            format!("{MAX_FILE} of text")
        } else {
            return Ok(());
        };
        Err(place
            .error(format_args!("a scenario holds at most {limit}, with its aliases expanded")))
    }
}

/// Makes an error from the parser's message, and adds the likely fix.
fn syntax_error(text: &str, place: &Place, cause: &str) -> Error {
    let error = place.error(format_args!("not valid YAML: {cause}"));
    let lines: Vec<_> = text.lines().take(place.line).collect();
    let line = lines.last().copied().unwrap_or_default();
    // Text pasted from a web page brings these, and the parser often trips only on a later line.
    let odd_space = lines.iter().rposition(|line| {
        line.contains(":\u{a0}") || line.trim_start_matches([' ', '-']).starts_with('\u{a0}')
    });
    if let Some(index) = odd_space {
        let number = index + 1;
        error.note(format_args!("line {number} has a no-break space; type a plain one there"))
    } else if line.trim_start_matches(' ').starts_with('\t') {
        error.note("indent with spaces, not tabs")
    } else if line.starts_with("```") {
        error.note("this is Markdown; delete the lines with ```")
    } else {
        error.note(
            "check the indentation, and quote text that holds `: ` or starts with punctuation",
        )
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Value {
    let is_string = tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
    match (style, text) {
        (ScalarStyle::Plain { implicit: true, .. }, _) => Value::Null { blank: true },
        (ScalarStyle::Plain { .. }, "~" | "null" | "Null" | "NULL") if !is_string => Value::NULL,
        _ => Value::Text(text.into()),
    }
}

/// Returns the entries that a `<<` key brings in.
fn entries_to_merge(node: Node) -> Result<Vec<KeyValue>> {
    let maps = match node.value {
        Value::List(items) => items,
        _ => vec![node],
    };
    let mut all = Vec::new();
    for map in maps {
        match map.value {
            Value::Map(entries) => all.extend(entries),
            _ => return Err(map.mismatch("a map to merge after `<<`")),
        }
    }
    Ok(all)
}
