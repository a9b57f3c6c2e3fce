//! What goes wrong besides the crash.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::scenario::values::{Size, Span, word_enum};

/// A fault: one of these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// A volume runs out of space.
    DiskFull(DiskFull),
    /// A disk answers with an error.
    IoError(IoError),
    /// The recovery of a crash state is crashed too.
    CrashInRecovery(CrashInRecovery),
    /// Another program keeps syncing a file of its own.
    NeighbourFsync(NeighbourFsync),
}

impl Fault {
    /// The key that chooses this fault.
    pub fn name(&self) -> &'static str {
        match self {
            Self::DiskFull(_) => "disk_full",
            Self::IoError(_) => "io_error",
            Self::CrashInRecovery(_) => "crash_in_recovery",
            Self::NeighbourFsync(_) => "neighbour_fsync",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DiskFull {
    /// The volume that fills.
    pub volume: String,
    /// The space that is left when the workload starts; the seed picks from the range.
    pub free: SizeRange,
    pub then: Relief,
}

impl Default for DiskFull {
    fn default() -> Self {
        Self {
            volume: "data".into(),
            free: SizeRange { min: Size::mib(1), max: Size::mib(8) },
            then: Relief::Grow,
        }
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

word_enum! {
    /// How a full volume gets space back.
    pub enum Relief {
        /// The target is stopped, the volume grows, and the target starts again.
        Grow = "grow",
        /// Space returns while the target keeps running.
        Free = "free",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct IoError {
    /// The volume that fails.
    pub volume: String,
    pub on: IoKind,
    /// A glob over guest paths: only the data blocks of these files fail. Not with `on: flush`.
    pub path: Option<String>,
    /// How many requests fail.
    pub times: u32,
}

impl Default for IoError {
    fn default() -> Self {
        Self { volume: "data".into(), on: IoKind::Write, path: None, times: 1 }
    }
}

word_enum! {
    /// The kind of request that fails.
    pub enum IoKind {
        Write = "write",
        Flush = "flush",
        Read = "read",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CrashInRecovery {
    /// How many recoveries in a row are crashed, 4 at most.
    pub depth: u32,
}

impl Default for CrashInRecovery {
    fn default() -> Self {
        Self { depth: 1 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NeighbourFsync {
    /// The volume that holds the neighbour's file.
    pub volume: String,
    /// The pause between its syncs.
    pub every: Span,
}

impl Default for NeighbourFsync {
    fn default() -> Self {
        Self { volume: "data".into(), every: Span(Duration::from_millis(50)) }
    }
}
