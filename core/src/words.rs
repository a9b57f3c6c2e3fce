//! The words that scenarios and results share with the core.
//!
//! Their spellings are part of the released formats. The doc comments are also the descriptions
//! in the JSON Schema, so they address people who write scenarios.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{SeqAccessDeserializer, StrDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Declares an enum whose values are words, so that serde, `Display` and the schema agree on them.
#[macro_export]
macro_rules! word_enum {
    ($(#[$meta:meta])* pub enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)+
    }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        $(#[$meta])*
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            /// Every value, in the order of declaration.
            pub const ALL: [Self; [$($word),+].len()] = [$(Self::$variant),+];

            /// The word that people type and read.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

word_enum! {
    /// What becomes of the writes that were not flushed at the crash.
    pub enum UnflushedPolicy {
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

word_enum! {
    /// What must hold after a crash.
    #[derive(Default)]
    pub enum Promise {
        /// Every acknowledged operation is there, and nothing is partial or invented.
        #[default]
        Durable = "durable",
        /// As `durable`, but for some prefix of each client's operations.
        Prefix = "prefix",
        /// The target starts, and `dump` and `check` succeed.
        Consistent = "consistent",
    }
}

word_enum! {
    /// What a disk's write cache does in a power cut.
    pub enum CacheMode {
        /// Only flushed writes are safe.
        Volatile = "volatile",
        /// Every answered write is safe, as with a battery.
        WriteThrough = "write-through",
        /// A lying disk: a flush makes nothing safe.
        IgnoresFlush = "ignores-flush",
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

word_enum! {
    /// What the rest of the machine does during a recording.
    #[derive(Default)]
    pub enum Background {
        /// Nothing. Only what the target syncs, and what that takes along, reaches the disk.
        #[default]
        Quiet = "quiet",
        /// The journal is committed after the target's calls that change a name or a size.
        JournalCommits = "journal-commits",
        /// Dirty data starts for the disk before the target asks for that.
        EarlyWriteback = "early-writeback",
    }
}
