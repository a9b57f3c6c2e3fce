//! What every target, workload and fault shares: a view of the scenario, and ways to check it.

use std::collections::BTreeMap;

use crashfarm_core::Promise;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::crash::Crash;
use super::guest::{Guest, Volume};
use crate::yaml::{Cursor, Error, Span, Word};

/// Declares a key under which a scenario chooses one of several things. The enum stands in for
/// whichever was chosen, as the trait that they all implement.
#[macro_export]
macro_rules! choice {
    ($(#[$meta:meta])* pub enum $name:ident: $role:ident {
        $($(#[$variant_meta:meta])* $variant:ident($config:ty) = $key:literal,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $key)] $variant($config),)+
        }

        impl $name {
            /// The key that chooses it.
            pub fn name(&self) -> &'static str {
                match self { $(Self::$variant(_) => $key,)+ }
            }
        }

        impl std::ops::Deref for $name {
            type Target = dyn $role;

            fn deref(&self) -> &Self::Target {
                match self { $(Self::$variant(config) => config,)+ }
            }
        }

        impl std::ops::DerefMut for $name {
            fn deref_mut(&mut self) -> &mut Self::Target {
                match self { $(Self::$variant(config) => config,)+ }
            }
        }
    };
}

/// The parts of a scenario that its target, workload and faults may look at.
#[derive(Clone, Copy)]
pub struct Common<'a> {
    pub env: &'a BTreeMap<String, Word>,
    pub secrets: &'a [String],
    pub guest: &'a Guest,
    pub volumes: &'a BTreeMap<String, Volume>,
    pub promise: Promise,
    pub crash: &'a Crash,
    /// Whether the workload can read back what it wrote, so that the target need not show it.
    pub is_read_back: bool,
    /// Whether the target's dump is any text, and not keys with values.
    pub dumps_text: bool,
}

impl Common<'_> {
    /// The number of a volume. Everywhere, volumes are numbered in the order of their names.
    pub fn volume_index(&self, name: &str) -> usize {
        self.volumes
            .keys()
            .position(|known| known == name)
            .expect("validation has checked the name")
    }

    pub fn check_volume_exists(&self, name: &str, at: &Cursor) -> Result<(), Error> {
        if self.volumes.contains_key(name) {
            return Ok(());
        }
        let names: Vec<_> = self.volumes.keys().collect();
        Err((at.error(format_args!("there is no volume `{name}`"))).choose_from(name, &names))
    }
}

/// Something to do once the workload has come a certain way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// How many operations, over all clients, come first.
    pub after_ops: u64,
    /// A statement for the database.
    pub sql: Option<String>,
    /// A shell command for the guest.
    pub run: Option<String>,
    /// No crash is placed before the end of this step.
    #[serde(default)]
    pub promise_starts: bool,
}

/// How long to wait for the target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    /// For the target to become ready, recovery included.
    pub start: Span,
    /// For the answer to one operation.
    pub op: Span,
    /// For the dump and the check of one crash state.
    pub check: Span,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { start: Span::seconds(60), op: Span::seconds(30), check: Span::seconds(60) }
    }
}

pub fn check_not_blank(text: Option<&str>, at: &Cursor) -> Result<(), Error> {
    at.ensure(text.is_none_or(|text| !text.trim().is_empty()), "cannot be empty")
}

/// Whether `word` is ASCII letters, digits and `others`, and does not start like an option.
pub fn is_simple(word: &str, others: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}
