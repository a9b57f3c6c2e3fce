//! The small values of a scenario: sizes, lengths of time and words.
//!
//! Each prints in a form that reads back to exactly the same value, because findings store them.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Stores a type as the text that it prints.
macro_rules! stored_as_text {
    ($name:ident) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(Parse(PhantomData))
            }
        }
    };
}

/// Parses while the deserializer is still at the value, so that an error gets its position.
struct Parse<T>(PhantomData<T>);

impl<T: FromStr<Err = String>> de::Visitor<'_> for Parse<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number with its unit")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub u64);

const UNITS: [(&str, u32); 4] = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];

impl Size {
    pub const fn kib(count: u64) -> Self {
        Self(count << 10)
    }

    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = |(_, shift): &(&str, u32)| self.0 != 0 && self.0.trailing_zeros() >= *shift;
        match UNITS.into_iter().find(exact) {
            Some((unit, shift)) => write!(f, "{}{unit}", self.0 >> shift),
            None => write!(f, "{}B", self.0),
        }
    }
}

impl FromStr for Size {
    type Err = String;

    /// Every suffix is binary: `4K`, `4 kB` and `4KiB` are all 4096.
    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || format!("`{text}` is not a size; write it like 512, 64KiB or 1.5GiB");
        let trimmed = text.trim();
        let unit_at = trimmed.find(char::is_alphabetic).unwrap_or(trimmed.len());
        let (number, unit) = trimmed.split_at(unit_at);
        let shift = match unit.to_ascii_lowercase().as_str() {
            "" | "b" | "byte" | "bytes" => 0,
            "k" | "kb" | "ki" | "kib" => 10,
            "m" | "mb" | "mi" | "mib" => 20,
            "g" | "gb" | "gi" | "gib" => 30,
            "t" | "tb" | "ti" | "tib" => 40,
            _ => return Err(wrong()),
        };
        let number = number.trim_end().replace('_', "");
        let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
        let digits = format!("{whole}{fraction}");
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(wrong());
        }
        let too_large = || format!("the size `{text}` has too many digits");
        let scaled = u128::from(digits.parse::<u64>().map_err(|_| too_large())?) << shift;
        let scale = u32::try_from(fraction.len()).ok();
        let scale = scale.and_then(|places| 10u128.checked_pow(places));
        let scale = scale.ok_or_else(too_large)?;
        if scaled % scale != 0 {
            return Err(format!("`{text}` is not a whole number of bytes; use a smaller unit"));
        }
        u64::try_from(scaled / scale).map(Self).map_err(|_| too_large())
    }
}

stored_as_text!(Size);

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "Bytes. Every suffix is binary: 512MiB, 512 MB and 512M are the same.",
            "type": ["string", "integer"],
            "pattern": "^[0-9_.]+ *([KkMmGgTt][Ii]?)?([Bb](ytes?)?)?$",
            "minimum": 0,
        })
    }
}

/// A range of sizes, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct SizeRange {
    pub min: Size,
    pub max: Size,
}

/// A range of sizes, both ends included.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Bounds {
    min: Size,
    max: Size,
}

impl<'de> Deserialize<'de> for SizeRange {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RangeVisitor)
    }
}

struct RangeVisitor;

impl<'de> de::Visitor<'de> for RangeVisitor {
    type Value = SizeRange;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a size, or {min: SIZE, max: SIZE}")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<SizeRange, E> {
        let size = text.parse().map_err(E::custom)?;
        Ok(SizeRange { min: size, max: size })
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<SizeRange, A::Error> {
        let Bounds { min, max } = Bounds::deserialize(MapAccessDeserializer::new(map))?;
        Ok(SizeRange { min, max })
    }
}

impl JsonSchema for SizeRange {
    fn schema_name() -> Cow<'static, str> {
        "SizeRange".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "anyOf": [generator.subschema_for::<Size>(), generator.subschema_for::<Bounds>()],
        })
    }
}

/// A length of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub Duration);

impl Span {
    pub const fn seconds(count: u64) -> Self {
        Self(Duration::from_secs(count))
    }

    /// Checks that it is neither nothing, nor more than a clock can add.
    pub fn check(self, at: &super::Cursor) -> Result<(), super::Error> {
        at.ensure_within(self, Span(Duration::from_millis(1)), Span::seconds(24 * 60 * 60))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        humantime::parse_duration(text.trim()).map(Self).map_err(|_| {
            format!("`{text}` is not a length of time; give it a unit, as in 50ms, 30s or 2m")
        })
    }
}

stored_as_text!(Span);

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A length of time with its unit, such as 50ms, 30s or 2m.",
            "type": "string",
        })
    }
}

/// Text, kept as it was typed even where it looks like a number or a boolean.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub struct Word(pub String);

impl Word {
    /// Spells any word for yes or no as `on` or `off`.
    pub fn spell_switch(&mut self) {
        if let Some(on) = switch(&self.0) {
            self.0 = if on { "on" } else { "off" }.into();
        }
    }
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Reads the words that people write for true and false.
pub fn switch(word: &str) -> Option<bool> {
    match word.to_ascii_lowercase().as_str() {
        "true" | "on" | "yes" => Some(true),
        "false" | "off" | "no" => Some(false),
        _ => None,
    }
}
