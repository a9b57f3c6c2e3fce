//! One HTTP request for each operation. A 2xx with its whole body is the ack.

mod connection;
mod keys;
mod transport;

use anyhow::{Context, Result};
use connection::HttpConnection;
use crashfarm_config::yaml::{Cursor, Error, Word};
use crashfarm_core::Dump;
use crashfarm_machine::{ServerPort, Session};
pub use keys::{Capture, Encoding, Http, HttpRequest};
use ureq::http::uri::PathAndQuery;
use ureq::http::{HeaderName, HeaderValue, Method};

use super::template::Shape;
use super::{Connection, Load, Protocol, Verb, template};
use crate::target::{Access, Member};
use crate::workload::interface::{Length, Sent, Workload, WorkloadContext};
use crate::workload::keyed;
use crate::workload::keyed::text_or::TextOr;
use crate::workload::visit::Visit;

/// The headers that say where a body ends. The client sets them.
const FRAMING_HEADERS: [&str; 2] = ["content-length", "transfer-encoding"];

impl Http {
    /// Whether the server chooses the keys.
    pub fn captures_ids(&self) -> bool {
        self.is_of_queue || matches!(&self.put, TextOr::Map(put) if put.capture.is_some())
    }

    /// Checks one request, if there is one.
    pub(super) fn validate_request(&self, verb: Verb, at: &Cursor) -> Result<(), Error> {
        self.request(verb).map_or(Ok(()), |request| request.validate(self, verb, at))
    }

    /// A request in its long form, with all its headers and its default body.
    fn request(&self, verb: Verb) -> Option<HttpRequest> {
        let written = match verb {
            Verb::Put => &self.put,
            Verb::Batch => self.batch.as_ref()?,
            Verb::Delete => self.delete.as_ref()?,
            Verb::Get => self.get.as_ref()?,
            Verb::Checkpoint => self.checkpoint.as_ref()?,
        };
        let mut request = match written {
            TextOr::Text(send) => HttpRequest { send: send.clone(), ..HttpRequest::default() },
            TextOr::Map(request) => request.clone(),
        };
        let headers = self.headers.iter().chain(&request.headers);
        request.headers =
            headers.map(|(name, it)| (name.to_ascii_lowercase(), it.clone())).collect();
        if self.captures_ids() && verb != Verb::Put {
            let headers = request.headers.values_mut().map(|it| &mut it.0);
            let texts = headers.chain([&mut request.send]).chain(&mut request.body);
            texts.for_each(|text| *text = template::with_id_as_key(text));
        }
        if verb == Verb::Put && !request.texts().into_iter().any(template::has_value) {
            request.body.get_or_insert_with(|| "{value}".to_owned());
        }
        Some(request)
    }
}

impl HttpRequest {
    /// The parts that may hold placeholders.
    fn texts(&self) -> Vec<&str> {
        let headers = self.headers.values().map(|value| &*value.0);
        [&*self.send].into_iter().chain(headers).chain(self.body.as_deref()).collect()
    }

    fn method_and_path(&self) -> (&str, &str) {
        let (method, path) = self.send.trim().split_once(' ').unwrap_or((&self.send, ""));
        (method, path.trim_start())
    }

    fn validate(&self, of: &Http, verb: Verb, at: &Cursor) -> Result<(), Error> {
        let (method, path) = self.method_and_path();
        let is_method = method.parse::<Method>().is_ok() && !method.contains(char::is_lowercase);
        at.ensure(
            is_method && path.starts_with('/'),
            "must be a method in capitals and a path, such as `PUT /kv/{key}`; `port` names the server",
        )?;
        let is_pop = of.is_of_queue && verb == Verb::Get;
        Shape::of_request(
            if is_pop { Verb::Checkpoint } else { verb },
            of.captures_ids(),
            &self.texts(),
            at,
        )?;
        let example = vec![("k".to_owned(), "v".to_owned()); template::key_count([path])];
        at.ensure(
            !path.contains('#')
                && template::fill_url(path, &example).parse::<PathAndQuery>().is_ok(),
            "the path holds a character that a URL cannot, such as a space; write that as %20",
        )?;
        for (name, value) in &self.headers {
            let is_valid =
                name.parse::<HeaderName>().is_ok() && value.0.parse::<HeaderValue>().is_ok();
            at.ensure(
                is_valid,
                format_args!("the header `{name}` must be one word, with one line of text"),
            )?;
            let is_ours = FRAMING_HEADERS.contains(&&**name);
            at.ensure(!is_ours, format_args!("the header `{name}` is set for you; leave it out"))?;
        }
        for (key, is_given) in [("value", self.value.is_some()), ("decode", self.decode.is_some())]
        {
            at.at(key)
                .key()
                .ensure(!is_given || verb == Verb::Get, "only `get` returns a value")?;
        }
        at.at("capture").key().ensure(
            self.capture.is_none() || is_pop || verb == Verb::Put && !of.is_of_queue,
            "only `put`, or a queue's `pop`, is given an id",
        )?;
        let id = match &self.capture {
            Some(Capture { id: TextOr::Text(pointer) }) => Some(pointer),
            _ => None,
        };
        [("value", self.value.as_ref()), ("capture", id)].into_iter().try_for_each(
            |(key, pointer)| {
                at.at(key).ensure(
                    pointer.is_none_or(|it| it.is_empty() || it.starts_with('/')),
                    "a JSON pointer starts with `/`, as in /kvs/0/value",
                )
            },
        )
    }
}

impl Protocol for Http {
    fn load(&self) -> Load {
        Load {
            ops: self.ops.unwrap_or(super::USUAL_OPS),
            clients: self.clients,
            value_size: self.value_size,
            has_delete: self.delete.is_some(),
            has_get: self.get.is_some(),
            has_checkpoint: self.checkpoint.is_some(),
            batch_keys: self.request(Verb::Batch).map(|batch| template::key_count(batch.texts())),
            checkpoint_every: self.checkpoint_every,
            promise_reads: self.promise_reads,
            reconnects: true,
            overwrites: self.overwrite.unwrap_or(!self.captures_ids()),
            has_ids: self.captures_ids(),
        }
    }

    fn connect<'a>(
        &'a self,
        session: &'a Session,
        member: &Member,
    ) -> Result<Box<dyn Connection + 'a>> {
        let port = ServerPort::of(session, member.port.context("the workload has no port")?)?;
        Ok(Box::new(HttpConnection::new(self, port, session.log().clone())))
    }
}

impl Workload for Http {
    fn access(&self) -> Access {
        Access::Commands { port: Some(self.port) }
    }

    fn length(&self) -> Length {
        Length::Ops(self.load().ops)
    }

    fn is_open_ended(&self) -> bool {
        self.ops.is_none()
    }

    fn promises_reads(&self) -> bool {
        self.promise_reads != Some(false)
    }

    fn dry_run_ops(&self) -> u64 {
        self.load().ops
    }

    fn takes_any_value_size(&self) -> bool {
        self.value_size.is_none()
    }

    fn validate(&self, at: &Cursor) -> Result<(), Error> {
        self.load().validate(at)?;
        at.at("port").ensure_within(self.port, 1, u16::MAX)?;
        for (verb, key) in [
            (Verb::Put, "put"),
            (Verb::Get, "get"),
            (Verb::Delete, "delete"),
            (Verb::Batch, "batch"),
            (Verb::Checkpoint, "checkpoint"),
        ] {
            self.validate_request(verb, &at.at(key))?;
        }
        if !self.captures_ids() {
            return Ok(());
        }
        let why = "the server chooses each key, since `put` has a `capture`";
        at.at("batch").key().ensure(self.batch.is_none(), why)?;
        at.at("overwrite").ensure(self.overwrite != Some(true), why)?;
        at.ensure(self.get.is_some(), "with a `capture`, it needs a `get` that reads {id}")
    }

    fn headers(&self) -> Vec<(String, Word)> {
        let verbs = [Verb::Put, Verb::Batch, Verb::Delete, Verb::Get, Verb::Checkpoint];
        verbs.into_iter().filter_map(|verb| self.request(verb)).flat_map(|it| it.headers).collect()
    }

    fn has_checkpoint_request(&self) -> bool {
        self.load().has_checkpoint
    }

    fn reads_back(&self) -> bool {
        self.get.is_some()
    }

    fn read_back(&self, visit: &Visit<'_>, sent: Sent<'_>) -> Result<Dump> {
        keyed::read_back(self, visit, sent)
    }

    fn drive(&self, context: &WorkloadContext<'_>) -> Result<()> {
        keyed::drive(self, context)
    }
}
