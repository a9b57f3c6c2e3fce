//! Reads typed values out of the tree, through serde.
//!
//! Every error leaves here with the position of the innermost key or value that caused it. A
//! null entry is absent, but its key must still be a valid one.

use std::fmt::Display;

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserializer, IntoDeserializer, Visitor};

use super::error::{Error, Result};
use super::tree::{KeyValue, Node, Value};
use super::values::{Size, switch};

/// This is the limit on one value. Linux refuses a program argument of twice this size.
const MAX_TEXT: Size = Size::kib(64);

/// These top-level keys are valid, but are removed before the tree is deserialized.
const FILE_KEYS: [&str; 2] = ["extends", "matrix"];

impl de::Error for Error {
    fn custom<T: Display>(cause: T) -> Self {
        Self::new(cause)
    }

    fn invalid_type(_: de::Unexpected<'_>, wanted: &dyn de::Expected) -> Self {
        Self::new(format_args!("expected {wanted}"))
    }

    fn unknown_variant(word: &str, valid: &'static [&'static str]) -> Self {
        Self::new(format_args!("unknown value `{word}`")).choose_from(word, valid)
    }

    fn unknown_field(key: &str, valid: &'static [&'static str]) -> Self {
        unknown_key(key, valid)
    }

    fn missing_field(key: &'static str) -> Self {
        Self::new(format_args!("`{key}` is missing"))
    }
}

fn unknown_key(key: &str, valid: &[&str]) -> Error {
    Error::new(format_args!("unknown key `{key}`")).choose_from(key, valid)
}

/// Gives errors from a visitor the node's position.
fn locate<T>(node: &Node, result: Result<T>) -> Result<T> {
    result.map_err(|error| error.or_at(&node.place))
}

fn non_null_entries(node: &Node) -> impl Iterator<Item = &KeyValue> {
    node.entries().iter().filter(|entry| !entry.node.is_null())
}

fn check_keys(node: &Node, valid: &[&str]) -> Result<()> {
    let unknown = (node.entries().iter()).find(|entry| !valid.contains(&entry.key.as_str()));
    unknown.map_or(Ok(()), |entry| Err(unknown_key(&entry.key, valid).or_at(&entry.key_place)))
}

fn map_access<'de>(node: &'de Node) -> impl de::MapAccess<'de, Error = Error> {
    MapDeserializer::new(non_null_entries(node).map(|entry| (entry.key.as_str(), &entry.node)))
}

fn whole_number<T: TryFrom<u64>>(node: &Node) -> Result<T> {
    const WANTED: &str = "a whole number";
    let text = node.text(WANTED)?;
    let digits = text.trim().replace('_', "");
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(node.mismatch(WANTED));
    }
    let number = digits.parse::<u64>().ok().and_then(|n| n.try_into().ok());
    number.ok_or_else(|| node.place.error(format_args!("{text} is too large")))
}

impl<'de> IntoDeserializer<'de, Error> for &'de Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for &'de Node {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.value {
            Value::Null { .. } => Err(self.mismatch("a value")),
            Value::Text(_) => self.deserialize_str(visitor),
            Value::List(_) => self.deserialize_seq(visitor),
            // This is what YAML makes of the text `{key}`.
            Value::Map(entries) if entries.len() == 1 && entries[0].node.is_null() => {
                self.deserialize_str(visitor)
            }
            Value::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        const WANTED: &str = "true or false";
        visitor.visit_bool(switch(self.text(WANTED)?).ok_or_else(|| self.mismatch(WANTED))?)
    }

    fn deserialize_u16<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_u16(whole_number(self)?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_u32(whole_number(self)?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_u64(whole_number(self)?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let text = self.text("a single value").map_err(|error| {
            error
                .note("quote text that starts with `{` or `[`, or holds `: `")
                .note("in a dotted path, quote a key that holds a dot")
        })?;
        if text.contains('\0') {
            return Err(self.place.error("text cannot hold a NUL character"));
        }
        if text.len() as u64 > MAX_TEXT.0 {
            return Err((self.place).error(format_args!(
                "a value is at most {MAX_TEXT} long; put a long script in `guest.files`"
            )));
        }
        locate(self, visitor.visit_str(text))
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    /// Refuses a value after a word that takes none, as in `by: {kill: 1}`.
    fn deserialize_unit<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        Err(self.place.error("this takes no value; write the word alone"))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let items = match &self.value {
            Value::List(items) => items.as_slice(),
            Value::Text(_) => std::slice::from_ref(self),
            _ => {
                return Err(self.mismatch("a list").note("each item of a list starts with `- `"));
            }
        };
        locate(self, visitor.visit_seq(SeqDeserializer::new(items.iter())))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.value {
            Value::Map(_) => locate(self, visitor.visit_map(map_access(self))),
            _ => Err(self.mismatch("a map of `key: value` pairs")),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let more: &[&str] = if name == "Scenario" { &FILE_KEYS } else { &[] };
        check_keys(self, &[keys, more].concat())?;
        match &self.value {
            Value::Map(_) => self.deserialize_map(visitor),
            _ => Err((self.mismatch("a map of `key: value` pairs"))
                .note(format_args!("valid keys here: {}", keys.join(", ")))),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        choices: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        if let Value::Text(word) = &self.value {
            return locate(self, visitor.visit_enum(word.as_str().into_deserializer()));
        }
        check_keys(self, choices)?;
        let wanted = format!("one of {}", choices.join(", "));
        match non_null_entries(self).collect::<Vec<_>>()[..] {
            [] => Err(self.place.error(format_args!("expected {wanted}"))),
            [_] => locate(self, visitor.visit_enum(MapAccessDeserializer::new(map_access(self)))),
            [first, second, ..] => Err(second.key_place.error(format_args!(
                "`{}` and `{}` exclude each other; give {wanted}",
                first.key, second.key
            ))),
        }
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 f32 f64 char bytes byte_buf unit_struct newtype_struct tuple
        tuple_struct identifier ignored_any
    }
}
