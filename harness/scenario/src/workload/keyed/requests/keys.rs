//! The keys of the `requests` workload in a scenario.

use crashfarm_config::yaml::SizeRange;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::workload::keyed::text_or::TextOr;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Requests {
    /// Whether it stands for the requests of a queue, whose `get` is a pop.
    #[serde(skip)]
    pub is_of_queue: bool,
    /// The TCP port in the guest that takes the lines. Give this or `run`.
    pub port: Option<u16>,
    /// A long-lived command that takes the lines on its input. Give this or `port`.
    pub run: Option<String>,
    /// The lines that write a key, with {key} and {value} in them.
    pub send: String,
    /// The whole lines that acknowledge the write, in order. They may hold {key} and {value}.
    pub ack: Answer,
    /// The start of a line that reports an error.
    pub fail: Option<Answer>,
    /// The lines that delete {key}.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete: Option<TextOr<Exchange>>,
    /// The lines that write several keys atomically: {key} and {value}, {key2} and {value2}, up to 9.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<TextOr<Exchange>>,
    /// The lines that read {key}. With them, the target needs no `dump`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub get: Option<TextOr<Lookup>>,
    /// Whether a key may be written again. Default: true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overwrite: Option<bool>,
    /// Whether a value that `get` has returned must survive a crash. Default: true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub promise_reads: Option<bool>,
    /// Lines to send now and then, which write no key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<TextOr<Exchange>>,
    /// Operations between checkpoints; 0 for none. Default: 30.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint_every: Option<u64>,
    /// The lines that make `run` let go of its files. With `open`, one process serves many states.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub close: Option<TextOr<Exchange>>,
    /// The lines that make it open its store again after `close`, as it does when it starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open: Option<TextOr<Exchange>>,
    /// Operations over all clients, in each round. Default: 100, and in one recording as many more
    /// as are cheap.
    pub ops: Option<u64>,
    /// Concurrent clients, 64 at most.
    #[serde(default = "Requests::default_clients")]
    pub clients: u32,
    /// The size of the values, 8MiB at most; the seed picks from the range. Default: small, and in
    /// some recordings up to 1MiB, as far as the target takes that.
    pub value_size: Option<SizeRange>,
}

/// The lines to wait for, as they are or as patterns.
pub type Answer = TextOr<Pattern>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pattern {
    /// For each line, a regular expression that matches all of it. It may hold {key}.
    pub matches: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Exchange {
    /// The lines to send.
    pub send: String,
    /// The lines that say that it is done. Default: the workload's `ack`.
    pub ack: Option<Answer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lookup {
    /// The lines to send.
    pub send: String,
    /// The lines that give the value: at {value}, or in a pattern's first group. Default: a whole line.
    pub found: Option<Answer>,
    /// The lines that say that the key is absent. Default: an empty line, or a word such as nil.
    pub absent: Option<Answer>,
}

impl Requests {
    /// Writes that are sent to a long-lived command as the line `send`, and answered with `ack`.
    pub fn to_command(run: String, send: &str, ack: &str) -> Requests {
        let (run, send, ack) = (Some(run), send.to_owned(), TextOr::Text(ack.to_owned()));
        Requests { run, send, ack, clients: Self::default_clients(), ..Requests::default() }
    }

    fn default_clients() -> u32 {
        1
    }
}

impl Answer {
    pub fn text(&self) -> &str {
        let (TextOr::Text(text) | TextOr::Map(Pattern { matches: text })) = self;
        text
    }
}

impl TextOr<Exchange> {
    pub fn parts(&self) -> (&str, Option<&Answer>) {
        match self {
            TextOr::Text(send) => (send, None),
            TextOr::Map(Exchange { send, ack }) => (send, ack.as_ref()),
        }
    }
}

impl TextOr<Lookup> {
    /// What to send, and the answers `found` and `absent`.
    pub fn parts(&self) -> (&str, Option<&Answer>, Option<&Answer>) {
        match self {
            TextOr::Text(send) => (send, None, None),
            TextOr::Map(Lookup { send, found, absent }) => (send, found.as_ref(), absent.as_ref()),
        }
    }
}
