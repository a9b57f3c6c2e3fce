//! The keys of the `requests` workload in a scenario.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::yaml::SizeRange;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Requests {
    /// The TCP port in the guest that takes the lines. Give this or `run`.
    pub port: Option<u16>,
    /// A long-lived command that takes the lines on its input. Give this or `port`.
    pub run: Option<String>,
    /// The line to send, with {key} and {value} in it.
    pub send: String,
    /// The whole line that acknowledges the write. It may hold {key} and {value}.
    pub ack: String,
    /// The start of a line that reports an error.
    pub fail: Option<String>,
    /// Operations over all clients, in each round.
    #[serde(default = "Requests::default_ops")]
    pub ops: u64,
    /// Concurrent clients, 64 at most.
    #[serde(default = "Requests::default_clients")]
    pub clients: u32,
    /// The size of the values, 8MiB at most; the seed picks from the range. Default: small, and in
    /// some recordings up to 1MiB, as far as the target takes that.
    pub value_size: Option<SizeRange>,
}

impl Requests {
    fn default_ops() -> u64 {
        100
    }

    fn default_clients() -> u32 {
        1
    }
}
