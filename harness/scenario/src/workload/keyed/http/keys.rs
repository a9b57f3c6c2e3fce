//! The keys of the `http` workload in a scenario.

use std::collections::BTreeMap;

use crashfarm_config::yaml::{SizeRange, Word};
use crashfarm_core::word_enum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::workload::keyed::text_or::TextOr;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Http {
    /// Whether it stands for the requests of a queue, whose `get` is a pop.
    #[serde(skip)]
    pub is_of_queue: bool,
    /// The TCP port in the guest on which the server listens.
    pub port: u16,
    /// The request that writes {value} to {key}, such as `PUT /kv/{key}`.
    pub put: TextOr<HttpRequest>,
    /// The request that reads {key}. A 404 means absent. With it, the target needs no `dump`.
    pub get: Option<TextOr<HttpRequest>>,
    /// The request that deletes {key}.
    pub delete: Option<TextOr<HttpRequest>>,
    /// A request that writes several keys atomically: {key} and {value}, {key2} and {value2}, up to 9.
    pub batch: Option<TextOr<HttpRequest>>,
    /// A request to send now and then, which writes no key.
    pub checkpoint: Option<TextOr<HttpRequest>>,
    /// Operations between checkpoints; 0 for none. Default: 30.
    pub checkpoint_every: Option<u64>,
    /// Headers for every request. `$NAME` stands for one of the scenario's `secrets`.
    #[serde(default)]
    pub headers: BTreeMap<String, Word>,
    /// Whether a key may be written again. Default: true, unless `put` has a `capture`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overwrite: Option<bool>,
    /// Whether a value that `get` has returned must survive a crash. Default: true.
    pub promise_reads: Option<bool>,
    /// Operations over all clients, in each round. Default: 100, and in one recording as many more
    /// as are cheap.
    pub ops: Option<u64>,
    /// Concurrent clients, 64 at most.
    #[serde(default = "Http::default_clients")]
    pub clients: u32,
    /// The size of the values, 8MiB at most; the seed picks from the range. Default: small, and in
    /// some recordings up to 1MiB, as far as the target takes that.
    pub value_size: Option<SizeRange>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpRequest {
    /// The method and the path, such as `PUT /kv/{key}`.
    pub send: String,
    /// Headers for this request.
    #[serde(default)]
    pub headers: BTreeMap<String, Word>,
    /// It may hold {key} and {value}, also as {key:base64}, {key:json} or {key:url}. Default for `put`:
    /// the value, unless the path or a header holds that.
    pub body: Option<String>,
    /// For `get`: a JSON pointer to the value in the answer, such as /kvs/0/value. If it leads to
    /// nothing, the key is absent. Default: the whole body is the value.
    pub value: Option<String>,
    /// For `get`: how the value in the answer is encoded.
    pub decode: Option<Encoding>,
    /// For `put`, if the server chooses the key: where its answer has that. `get` and `delete` call it {id}.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capture: Option<Capture>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Capture {
    /// A JSON pointer, such as /upload/id; an empty one, for the whole body; or a header.
    pub id: TextOr<InHeader>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InHeader {
    /// Its name. Of `Location`, the id is the last part of the path.
    pub header: String,
}

word_enum! {
    /// How an answer encodes a value.
    pub enum Encoding {
        Base64 = "base64",
    }
}

impl Http {
    /// A read needs a second client, and a third keeps the server busy meanwhile.
    fn default_clients() -> u32 {
        3
    }
}
