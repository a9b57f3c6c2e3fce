//! Sending one request, and reading what its answer means.

use base64::prelude::{BASE64_STANDARD, Engine};
use crashfarm_config::output::Log;
use crashfarm_config::secrets;
use crashfarm_core::{OpOutcome, text};
use crashfarm_machine::{Deadline, ServerPort};
use serde::de::IgnoredAny;
use serde_json::Value;
use ureq::http::{self, Method, Response, StatusCode};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::{Agent, Error};

use super::keys::{Capture, Encoding, Http, HttpRequest, InHeader};
use super::transport::TargetConnector;
use crate::workload::keyed::text_or::TextOr;
use crate::workload::keyed::{Connection, Refusal, Reply, Request, Verb, template};
use crate::workload::peer::Silence;
use percent_encoding::percent_decode_str;

/// This holds the largest value, in base64 and with JSON around it.
const BODY_BYTES_MAX: u64 = 16 << 20;

/// A client that keeps its connection alive. It follows no redirect, and uses no proxy.
pub struct HttpConnection<'a> {
    config: &'a Http,
    agent: Agent,
    connector: TargetConnector,
    log: Log,
    id: Option<String>,
}

impl<'a> HttpConnection<'a> {
    pub fn new(config: &'a Http, port: ServerPort, log: Log) -> Self {
        let settings = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .allow_non_standard_methods(true)
            .user_agent("crashfarm");
        let connector = TargetConnector { port, deadline: Default::default() };
        let agent =
            Agent::with_parts(settings.build(), connector.clone(), DefaultResolver::default());
        HttpConnection { config, agent, connector, log, id: None }
    }

    /// Returns the whole answer.
    fn send(
        &self,
        form: &HttpRequest,
        pairs: &[(String, String)],
    ) -> Result<Response<Vec<u8>>, Error> {
        let (method, path) = form.method_and_path();
        let url = format!(
            "http://127.0.0.1:{}{}",
            self.connector.port.number,
            template::fill_url(path, pairs)
        );
        let mut head = http::Request::builder().method(method).uri(url);
        for (name, value) in &form.headers {
            head = head.header(name, secrets::expand(&template::fill(&value.0, pairs)));
        }
        let body = form.body.as_ref().map(|body| template::fill(body, pairs));
        if let Some(body) = body.as_ref().filter(|_| !form.headers.contains_key("content-type")) {
            let is_json =
                body.starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(body).is_ok();
            head = head.header(
                "content-type",
                if is_json { "application/json" } else { "application/octet-stream" },
            );
        }
        let takes_body = [Method::PUT, Method::POST, Method::PATCH].iter().any(|it| it == method);
        let mut answer = match body {
            None if !takes_body => self.agent.run(head.body(())?)?,
            body => self.agent.run(head.body(body.unwrap_or_default())?)?,
        };
        let body = answer.body_mut().with_config().limit(BODY_BYTES_MAX).read_to_vec()?;
        Ok(answer.map(|_| body))
    }
}

impl Connection for HttpConnection<'_> {
    fn ask(&mut self, request: &Request, deadline: &Deadline) -> Result<Reply, Silence> {
        let form = self.config.request(request.verb).unwrap_or_default();
        *self.connector.deadline.lock() = Some(deadline.clone());
        let answer = self.send(&form, &request.pairs).map_err(|error| match error {
            Error::Timeout(_) => Silence::Timeout,
            Error::Io(_) => Silence::Broken("the connection was refused or closed".to_owned()),
            Error::BodyExceedsLimit(_) => {
                Silence::Broken("a body passed the limit of 16 MiB".to_owned())
            }
            other => Silence::Broken(format!("the exchange failed ({other})")),
        })?;
        let (status, body) = (answer.status(), answer.body());
        let is_empty_queue = self.config.is_of_queue && status.is_success() && body.is_empty();
        self.id =
            form.capture.as_ref().filter(|_| status.is_success()).and_then(|it| id_in(&answer, it));
        let reply = match request.verb {
            Verb::Get if status == StatusCode::NOT_FOUND || is_empty_queue => {
                Ok(Reply::Value(None))
            }
            _ if !status.is_success() => Err(""),
            Verb::Get => value_in(body, &form).map(Reply::Value),
            _ => Ok(Reply::Done),
        };
        let lacks_id = form.capture.is_some() && self.id.is_none();
        let flaw = match reply {
            Ok(Reply::Done | Reply::Value(Some(_))) if lacks_id => {
                " with no id where `capture` looks"
            }
            Ok(reply) => return Ok(reply),
            Err(flaw) => flaw,
        };
        let body = secrets::mask(&text::decode(&body[..body.len().min(1 << 16)]));
        let body = text::excerpt(&body.replace('\n', " "));
        let body = if body.is_empty() { body } else { format!(": {body}") };
        let text = format!("{status}{flaw} for `{}`{body}", form.send.trim());
        self.log.push(format!("answer: {text}\n").as_bytes());
        // A server that has only given up waiting, or a proxy before it, may yet do the write.
        let outcome = if status.is_client_error() && status != StatusCode::REQUEST_TIMEOUT {
            OpOutcome::Failed
        } else {
            OpOutcome::InDoubt
        };
        Ok(Reply::Refused(Refusal {
            text,
            outcome,
            is_busy: status == StatusCode::SERVICE_UNAVAILABLE,
        }))
    }

    fn take_id(&mut self) -> Option<String> {
        self.id.take()
    }

    fn awaited(&self) -> String {
        "whole answer".to_owned()
    }
}

fn id_in(answer: &Response<Vec<u8>>, Capture { id }: &Capture) -> Option<String> {
    let id = match id {
        TextOr::Text(pointer) => {
            let form = HttpRequest { value: Some(pointer.clone()), ..HttpRequest::default() };
            let whole =
                || pointer.is_empty().then(|| text::decode(answer.body()).trim().to_owned());
            value_in(answer.body(), &form).unwrap_or_else(|_| whole())?
        }
        TextOr::Map(InHeader { header }) if header.eq_ignore_ascii_case("location") => {
            let url = answer.headers().get(header)?.to_str().ok()?;
            let last = url.split(['?', '#']).next()?.trim_end_matches('/').rsplit('/').next()?;
            percent_decode_str(last).decode_utf8().ok()?.into_owned()
        }
        TextOr::Map(InHeader { header }) => answer.headers().get(header)?.to_str().ok()?.to_owned(),
    };
    Some(id).filter(|it| !it.is_empty())
}

/// The value in the body of a 2xx, or `None` if that says that the key is absent.
fn value_in(body: &[u8], form: &HttpRequest) -> Result<Option<String>, &'static str> {
    let value = match &form.value {
        None => text::decode(body),
        Some(pointer) => {
            let mut json: Value = serde_json::from_slice(body).map_err(|_| " with no JSON")?;
            match json.pointer_mut(pointer).map(Value::take) {
                None | Some(Value::Null) => return Ok(None),
                Some(Value::String(value)) => value,
                Some(other) => other.to_string(),
            }
        }
    };
    match form.decode {
        None => Ok(Some(value)),
        Some(Encoding::Base64) => match BASE64_STANDARD.decode(value.trim()) {
            Ok(bytes) => Ok(Some(text::decode(&bytes))),
            Err(_) => Err(" with a value that is not base64"),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_in_the_body_or_in_a_header() {
        let id = |body: &str, id| {
            let answer = Response::builder().header("Location", "http://h/files/a%20b/?v=1");
            id_in(&answer.body(body.into()).unwrap(), &Capture { id })
        };
        let pointer = |text: &str| TextOr::Text(text.to_owned());
        assert_eq!(id(r#"{"row": {"id": 7}}"#, pointer("/row/id")).unwrap(), "7");
        assert_eq!(id("f3a\n", pointer("")).unwrap(), "f3a");
        assert_eq!(id("", TextOr::Map(InHeader { header: "location".to_owned() })).unwrap(), "a b");
        assert_eq!(id("{}", pointer("/id")), None);
    }

    #[test]
    fn a_pointer_that_leads_to_nothing_means_absent() {
        let (value, decode) = (Some("/kvs/0/value".to_owned()), Some(Encoding::Base64));
        let form = HttpRequest { value, decode, ..HttpRequest::default() };
        assert_eq!(value_in(br#"{"kvs": [{"value": "djE="}]}"#, &form), Ok(Some("v1".to_owned())));
        assert_eq!(value_in(br#"{"header": {}}"#, &form), Ok(None));
        assert!(value_in(br#"{"kvs": [{"value": "?"}]}"#, &form).is_err());
        assert!(value_in(br#"{"kvs": ["#, &form).is_err());
    }
}
