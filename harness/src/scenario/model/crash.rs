//! How the crash comes, and what it is expected to show.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{SeqAccessDeserializer, StrDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::scenario::values::word_enum;

/// How to crash, and how often.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Crash {
    pub by: CrashBy,
    /// Crash states to check; other than for snapshot, rounds of work, crash and check.
    /// Default: 100 for snapshot, else 5.
    pub states: u64,
    /// What becomes of writes that were not flushed. Default: all four for snapshot, else keep.
    pub unflushed: Vec<Treatment>,
    /// Crash during a command target's `setup` too.
    pub during_setup: bool,
}

impl Crash {
    /// The defaults that go with a way to crash.
    pub fn defaults(by: CrashBy) -> Self {
        let (states, unflushed) = match by {
            CrashBy::Snapshot => (100, Treatment::ALL.to_vec()),
            _ => (5, vec![Treatment::Keep]),
        };
        Self { by, states, unflushed, during_setup: false }
    }
}

impl Default for Crash {
    fn default() -> Self {
        Self::defaults(CrashBy::Snapshot)
    }
}

word_enum! {
    /// The way to crash.
    pub enum CrashBy {
        /// Record one run, and cut the recording in many places.
        Snapshot = "snapshot",
        /// Kill the virtual machine.
        Kill = "kill",
        /// The guest resets itself without syncing.
        Sysrq = "sysrq",
        /// Kill the target alone.
        Process = "process",
    }
}

word_enum! {
    /// What becomes of the writes that were not flushed at the crash.
    pub enum Treatment {
        /// All of them survive.
        Keep = "keep",
        /// None of them survives.
        Drop = "drop",
        /// Some survive, whatever their order.
        Reorder = "reorder",
        /// Some survive only in part.
        Tear = "tear",
    }
}

word_enum! {
    /// A kind of finding.
    pub enum Kind {
        /// An acknowledged operation is missing.
        LostAck = "lost-ack",
        /// An atomic operation is there in part.
        Partial = "partial",
        /// Something is there that was never written, or was rolled back.
        Phantom = "phantom",
        /// A dump or a check failed.
        Corrupt = "corrupt",
        /// The target does not start.
        NoStart = "no-start",
        /// The target does not answer.
        Hang = "hang",
    }
}

/// How the scenario should end.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Expect {
    #[default]
    Pass,
    Violation,
    /// One of these must be found.
    Kinds(Vec<Kind>),
}

impl Serialize for Expect {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Pass => serializer.serialize_str("pass"),
            Self::Violation => serializer.serialize_str("violation"),
            Self::Kinds(kinds) => kinds.serialize(serializer),
        }
    }
}

// Written out because an untagged enum would lose the position and the wording of an error.
impl<'de> Deserialize<'de> for Expect {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ExpectVisitor)
    }
}

struct ExpectVisitor;

impl<'de> de::Visitor<'de> for ExpectVisitor {
    type Value = Expect;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("pass, violation, or a list of kinds")
    }

    fn visit_str<E: de::Error>(self, word: &str) -> Result<Expect, E> {
        const WORDS: &[&str] =
            &["pass", "violation", "lost-ack", "partial", "phantom", "corrupt", "no-start", "hang"];
        match word {
            "pass" => Ok(Expect::Pass),
            "violation" => Ok(Expect::Violation),
            _ => Kind::deserialize(StrDeserializer::<E>::new(word))
                .map(|kind| Expect::Kinds(vec![kind]))
                .map_err(|_| E::unknown_variant(word, WORDS)),
        }
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, kinds: A) -> Result<Expect, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(kinds)).map(Expect::Kinds)
    }
}

impl JsonSchema for Expect {
    fn schema_name() -> Cow<'static, str> {
        "Expect".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let kind = generator.subschema_for::<Kind>();
        json_schema!({
            "description": "How the scenario should end. Of a list of kinds, one must be found.",
            "anyOf": [
                {"enum": ["pass", "violation"]},
                kind,
                {"type": "array", "items": kind, "minItems": 1},
            ],
        })
    }
}
