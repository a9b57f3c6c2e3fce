//! Holds a scenario as an untyped tree, with the position of every key and value.
//!
//! A scalar is only text: the field that it is read into decides what it means. Maps keep their
//! order, and hold no key twice.

use std::fmt;

use super::error::{Error, Place, Result, Source};

#[derive(Clone, Debug)]
pub struct Node {
    pub place: Place,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// A null deletes a value. It stays in the tree after merging, to delete a default too.
    Null {
        /// This is true if nothing follows the colon, and false for `null` or `~`.
        blank: bool,
    },
    Text(String),
    List(Vec<Node>),
    Map(Vec<KeyValue>),
}

#[derive(Clone, Debug)]
pub struct KeyValue {
    pub key: String,
    pub key_place: Place,
    pub node: Node,
}

impl Value {
    pub const NULL: Self = Self::Null { blank: false };
    pub const EMPTY_MAP: Self = Self::Map(Vec::new());
}

impl Node {
    pub fn new(place: &Place, value: Value) -> Self {
        Self { place: place.clone(), value }
    }

    /// Builds the tree of a stored scenario.
    pub fn from_json(json: serde_json::Value, place: &Place) -> Self {
        use serde_json::Value as Json;
        let child = |json| Self::from_json(json, place);
        let entry = |(key, json)| KeyValue { key, key_place: place.clone(), node: child(json) };
        let value = match json {
            Json::Null => Value::NULL,
            Json::String(text) => Value::Text(text),
            Json::Array(items) => Value::List(items.into_iter().map(child).collect()),
            Json::Object(map) => Value::Map(map.into_iter().map(entry).collect()),
            other => Value::Text(other.to_string()),
        };
        Self::new(place, value)
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null { .. })
    }

    /// Returns the entries of a map, nulls included. Any other value has none.
    pub fn entries(&self) -> &[KeyValue] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn entry(&self, key: &str) -> Option<&KeyValue> {
        self.entries().iter().find(|entry| entry.key == key)
    }

    /// Returns the value at a path of keys, unless it is missing or null.
    pub fn get(&self, keys: &[&str]) -> Option<&Node> {
        let node = (keys.iter()).try_fold(self, |node, key| Some(&node.entry(key)?.node))?;
        (!node.is_null()).then_some(node)
    }

    pub fn get_mut(&mut self, keys: &[&str]) -> Option<&mut Node> {
        keys.iter().try_fold(self, |node, key| match &mut node.value {
            Value::Map(entries) => {
                let entry = entries.iter_mut().find(|entry| entry.key == *key)?;
                Some(&mut entry.node)
            }
            _ => None,
        })
    }

    /// Takes a key out of a map, and returns its value unless that is null.
    pub fn remove(&mut self, key: &str) -> Option<Node> {
        let Value::Map(entries) = &mut self.value else {
            return None;
        };
        let index = entries.iter().position(|entry| entry.key == key)?;
        Some(entries.remove(index).node).filter(|node| !node.is_null())
    }

    /// Returns the value of a key, which is added as null if missing. A non-map becomes a map.
    pub fn slot(&mut self, key: &str, key_place: &Place) -> &mut Node {
        if !matches!(self.value, Value::Map(_)) {
            *self = Node::new(key_place, Value::EMPTY_MAP);
        }
        let Value::Map(entries) = &mut self.value else {
            unreachable!("it was just made a map");
        };
        let found = entries.iter().position(|entry| entry.key == key);
        let index = found.unwrap_or_else(|| {
            entries.push(KeyValue {
                key: key.into(),
                key_place: key_place.clone(),
                node: Node::new(key_place, Value::NULL),
            });
            entries.len() - 1
        });
        &mut entries[index].node
    }

    pub fn text(&self, wanted: &str) -> Result<&str> {
        match &self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.mismatch(wanted)),
        }
    }

    /// Makes the error for a value of the wrong shape.
    pub fn mismatch(&self, wanted: &str) -> Error {
        let found = match &self.value {
            Value::Null { .. } => "nothing".into(),
            Value::Text(text) => format!("`{text}`"),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a map".into(),
        };
        (self.place).error(format_args!("expected {wanted}, found {found}"))
    }
}

/// Writes the value compactly on one line, for the names of matrix cells.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Value::Null { .. } => f.write_str("null"),
            Value::Text(text) => f.write_str(&text.trim_end().replace(char::is_control, " ")),
            Value::List(items) => {
                let items: Vec<_> = items.iter().map(Node::to_string).collect();
                write!(f, "[{}]", items.join(","))
            }
            Value::Map(entries) => {
                let pair = |entry: &KeyValue| format!("{}:{}", entry.key, entry.node);
                let pairs: Vec<_> = entries.iter().map(pair).collect();
                write!(f, "{{{}}}", pairs.join(","))
            }
        }
    }
}

/// A cursor follows a path through the tree, so that an error can point at its end. Where the path
/// leaves the tree, because a default applies, errors point at the last part that was written.
#[derive(Clone)]
pub struct Cursor<'a> {
    node: Option<&'a Node>,
    place: &'a Place,
    key_place: &'a Place,
    path: String,
}

impl<'a> Cursor<'a> {
    pub fn new(root: &'a Node) -> Self {
        Self { node: Some(root), place: &root.place, key_place: &root.place, path: String::new() }
    }

    /// A cursor whose errors all point at one place, and name their keys.
    pub fn without_tree(place: &'a Place) -> Self {
        Self { node: None, place, key_place: place, path: String::new() }
    }

    /// Steps to a key of a map or an index of a list.
    pub fn at(&self, step: impl fmt::Display) -> Self {
        let step = step.to_string();
        let found = self.node.and_then(|node| match &node.value {
            Value::List(items) => {
                let item = items.get(step.parse::<usize>().ok()?)?;
                Some((&item.place, item))
            }
            _ => (node.entry(&step)).map(|entry| (&entry.key_place, &entry.node)),
        });
        let (key_place, place) = match found {
            Some((key, node)) if matches!(node.value, Value::Text(_)) => (key, &node.place),
            Some((key, _)) => (key, key),
            None => (self.place, self.place),
        };
        let dot = if self.path.is_empty() { "" } else { "." };
        let quote = if step.contains('.') { "\"" } else { "" };
        Self {
            node: found.map(|(_, node)| node),
            place,
            key_place,
            path: format!("{}{dot}{quote}{step}{quote}", self.path),
        }
    }

    /// Returns a cursor whose errors point at the key and not at its value.
    pub fn key(&self) -> Self {
        Self { place: self.key_place, ..self.clone() }
    }

    pub fn place(&self) -> &Place {
        self.place
    }

    /// Runs `look`, which checks the host, and blames this value if it fails. A value that came from
    /// a stored scenario is a stranger's, so the host is not looked at for it.
    pub fn look_up<T>(&self, look: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        match *self.place.source {
            Source::Stored => Ok(None),
            _ => look().map(Some).map_err(|error| error.or_at(self.place)),
        }
    }

    pub fn error(&self, cause: impl fmt::Display) -> Error {
        self.place.error(format_args!("{}: {cause}", self.path))
    }

    pub fn ensure(&self, holds: bool, cause: impl fmt::Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.error(cause)) }
    }

    pub fn ensure_within<T: PartialOrd + fmt::Display>(
        &self,
        value: T,
        min: T,
        max: T,
    ) -> Result<()> {
        self.ensure(
            min <= value && value <= max,
            format_args!("must be from {min} to {max}, not {value}"),
        )
    }
}
