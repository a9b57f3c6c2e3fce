//! The keys of the `queue` workload in a scenario, and the requests of lines or of HTTP that they stand for.

use std::collections::BTreeMap;

use crashfarm_config::yaml::{Cursor, Error, SizeRange, Span, Word};
use crashfarm_core::word_enum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::workload::keyed::http::{Capture, Encoding, Http, HttpRequest};
use crate::workload::keyed::requests::{Answer, Exchange, Lookup, Requests};
use crate::workload::keyed::template;
use crate::workload::keyed::text_or::TextOr;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    /// The TCP port in the guest. It speaks HTTP, unless `push` has an `ack`. Give this or `run`.
    pub port: Option<u16>,
    /// A long-lived command that takes the lines on its input. Give this or `port`.
    pub run: Option<String>,
    /// The request that adds the message {value}.
    pub push: TextOr<QueueRequest>,
    /// The request that hands out a message, and does not wait for one.
    pub pop: TextOr<QueueRequest>,
    /// The request that removes the message {id}. Without it, a pop finishes its message.
    pub finish: Option<TextOr<QueueRequest>>,
    /// The start of a line that reports an error.
    pub fail: Option<Answer>,
    /// Headers for every HTTP request. `$NAME` stands for one of the scenario's `secrets`.
    #[serde(default)]
    pub headers: BTreeMap<String, Word>,
    #[serde(default)]
    pub order: Order,
    /// Whether a finished message may come again.
    #[serde(default)]
    pub redelivery: bool,
    /// How long a message that was popped and not finished stays hidden, if it does after a restart.
    pub lease: Option<Span>,
    /// Operations over all clients. Default: 100, and in one recording as many more as are cheap.
    pub ops: Option<u64>,
    /// Concurrent clients, 64 at most. Default: 1.
    pub clients: Option<u32>,
    /// The size of the messages, from 16 bytes to 8MiB. Default: as for the values of `requests`.
    pub value_size: Option<SizeRange>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QueueRequest {
    /// The lines to send, or the method and the path.
    pub send: String,
    /// The lines that acknowledge a push or a finish. {id} in them stands for anything.
    pub ack: Option<Answer>,
    /// For `pop`: the lines that give a message, with {value} and {id}. Default: a whole line.
    pub found: Option<Answer>,
    /// For `pop`: the lines that say that there is none. Default: an empty line, or a word such as nil.
    pub absent: Option<Answer>,
    /// Over HTTP: the body. Default for `push`: the message.
    pub body: Option<String>,
    /// Over HTTP, for `pop`: a JSON pointer to the message. Default: the whole body. A 404, an empty body
    /// or a pointer that leads to nothing says that there is none.
    pub value: Option<String>,
    /// Over HTTP, for `pop`: how the message is encoded.
    pub decode: Option<Encoding>,
    /// Over HTTP, for `pop`: where the answer has the id.
    pub capture: Option<Capture>,
}

word_enum! {
    /// The order in which messages must come out.
    #[derive(Default)]
    pub enum Order {
        /// That of their pushes.
        #[default]
        Fifo = "fifo",
        Any = "any",
    }
}

fn long_form(request: &TextOr<QueueRequest>) -> QueueRequest {
    match request {
        TextOr::Text(send) => QueueRequest { send: send.clone(), ..QueueRequest::default() },
        TextOr::Map(request) => request.clone(),
    }
}

impl Queue {
    /// `None` if it speaks lines.
    pub(super) fn as_http(&self) -> Option<Http> {
        let request = |it| {
            let QueueRequest { send, body, value, decode, capture, .. } = long_form(it);
            TextOr::Map(HttpRequest {
                send,
                body,
                value,
                decode,
                capture,
                headers: BTreeMap::new(),
            })
        };
        Some(Http {
            port: self
                .port
                .filter(|_| self.run.is_none() && long_form(&self.push).ack.is_none())?,
            put: request(&self.push),
            get: Some(request(&self.pop)),
            delete: self.finish.as_ref().map(request),
            headers: self.headers.clone(),
            ops: self.ops,
            clients: self.clients.unwrap_or(1),
            value_size: self.value_size,
            is_of_queue: true,
            ..Http::default()
        })
    }

    pub(super) fn as_lines(&self) -> Requests {
        let (push, QueueRequest { send, found, absent, .. }) =
            (long_form(&self.push), long_form(&self.pop));
        let finish =
            |it: QueueRequest| Exchange { send: template::with_id_as_key(&it.send), ack: it.ack };
        Requests {
            port: self.port,
            run: self.run.clone(),
            send: push.send,
            ack: push.ack.unwrap_or_default(),
            fail: self.fail.clone(),
            get: Some(TextOr::Map(Lookup { send, found, absent })),
            delete: self.finish.as_ref().map(|it| TextOr::Map(finish(long_form(it)))),
            ops: self.ops,
            clients: self.clients.unwrap_or(1),
            value_size: self.value_size,
            is_of_queue: true,
            ..Requests::default()
        }
    }

    /// Refuses the keys that its requests would pass over.
    pub(super) fn check_unused(&self, at: &Cursor) -> Result<(), Error> {
        let is_http = self.as_http().is_some();
        let why = match is_http {
            true => "is for lines, and this queue speaks HTTP, since its `push` has no `ack`",
            false => {
                "is for HTTP, and this queue speaks lines, since it has `run` or its `push` an `ack`"
            }
        };
        at.at("fail").key().ensure(!is_http || self.fail.is_none(), why)?;
        at.at("headers").key().ensure(is_http || self.headers.is_empty(), why)?;
        for (name, request) in
            [("push", Some(&self.push)), ("pop", Some(&self.pop)), ("finish", self.finish.as_ref())]
        {
            let (it, is_pop) = (request.map(long_form).unwrap_or_default(), name == "pop");
            for (key, is_given, is_of_http, suits) in [
                ("ack", it.ack.is_some(), false, !is_pop),
                ("found", it.found.is_some(), false, is_pop),
                ("absent", it.absent.is_some(), false, is_pop),
                ("body", it.body.is_some(), true, true),
                ("value", it.value.is_some(), true, is_pop),
                ("decode", it.decode.is_some(), true, is_pop),
                ("capture", it.capture.is_some(), true, is_pop),
            ] {
                let at = at.at(name).at(key).key();
                at.ensure(!is_given || is_of_http == is_http, why)?;
                at.ensure(!is_given || suits, format_args!("`{name}` has no use for this"))?;
            }
        }
        let lacks_id = is_http && self.finish.is_some() && long_form(&self.pop).capture.is_none();
        at.at("pop").ensure(!lacks_id, "`finish` needs the id, so this needs a `capture`")
    }
}
