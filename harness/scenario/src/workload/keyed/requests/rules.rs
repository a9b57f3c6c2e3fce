//! What the keys of `requests` must satisfy.

use crashfarm_config::settings::check_not_blank;
use crashfarm_config::yaml::{Cursor, Error};

use super::expected::{Expected, ID, LENGTH, VALUE, lines_of};
use super::keys::{Answer, Requests};
use crate::workload::keyed::template::Shape;
use crate::workload::keyed::text_or::TextOr;
use crate::workload::keyed::{Verb, template};

fn check_peer(config: &Requests, at: &Cursor) -> Result<(), Error> {
    match (config.port, &config.run) {
        (None, None) => Err(at.error("needs `port` or `run`")),
        (Some(_), Some(_)) => Err(at.error("takes `port` or `run`, not both; `null` deletes one")),
        (Some(port), None) => at.at("port").ensure_within(port, 1, u16::MAX),
        (None, run) => check_not_blank(run.as_deref(), &at.at("run")),
    }
}

/// Checks the requests that stand for those of a queue.
pub fn check_queue(config: &Requests, at: &Cursor) -> Result<(), Error> {
    check_peer(config, at)?;
    let check = |verb, send: &str, at: &Cursor| {
        at.ensure(!send.trim().is_empty(), "cannot be empty")?;
        Shape::of_request(verb, true, &[send], at)
    };
    let (push, finish, pop) = (at.at("push"), at.at("finish"), at.at("pop"));
    push.ensure(
        !config.ack.text().is_empty(),
        "needs an ack, as in `{send: \"push {value}\", ack: ok}`",
    )?;
    let shape = check(Verb::Put, &config.send, &push)?;
    check_ack(&config.ack, shape, &push.at("ack"))?;
    if let Some((send, ack)) = config.exchange(Verb::Delete) {
        check_ack(ack, check(Verb::Delete, send, &finish)?, &finish.at("ack"))?;
    }
    let (send, found, absent) = config.get.as_ref().map(|it| it.parts()).unwrap_or_default();
    let none = check(Verb::Checkpoint, send, &pop)?;
    absent.map(|it| check_answer(it, none, &pop.at("absent"))).transpose()?;
    let found = found.map(|it| check_answer(it, shape, &pop.at("found"))).transpose()?;
    let found = found.unwrap_or_else(Expected::any_value);
    pop.at("found")
        .ensure(found.gives(VALUE), "must hold {value}, or as a pattern a group in brackets")?;
    pop.ensure(
        found.gives(ID) || config.delete.is_none(),
        "`finish` needs the id, so `found` must hold {id}, or as a pattern a group `(?P<id>...)`",
    )?;
    check_fail(config, shape, at)
}

pub fn check(config: &Requests, at: &Cursor) -> Result<(), Error> {
    check_peer(config, at)?;
    for (key, own, other_key, other) in [
        ("close", &config.close, "open", &config.open),
        ("open", &config.open, "close", &config.close),
    ] {
        let at = at.at(key).key();
        at.ensure(own.is_none() || config.run.is_some(), "is only for a command; give `run`")?;
        at.ensure(own.is_none() || other.is_some(), format_args!("needs `{other_key}` too"))?;
    }
    let shape = check_request(Verb::Put, &config.send, &at.at("send"))?;
    check_ack(&config.ack, shape, &at.at("ack"))?;
    for (verb, key, exchange) in [
        (Verb::Delete, "delete", &config.delete),
        (Verb::Batch, "batch", &config.batch),
        (Verb::Checkpoint, "checkpoint", &config.checkpoint),
        // Like a checkpoint, these have no key.
        (Verb::Checkpoint, "close", &config.close),
        (Verb::Checkpoint, "open", &config.open),
    ] {
        let (Some((send, ack)), at) = (exchange.as_ref().map(|it| it.parts()), at.at(key)) else {
            continue;
        };
        let shape = check_request(verb, send, &at)?;
        match ack {
            Some(ack) => check_ack(ack, shape, &at.at("ack"))?,
            None => shape.check(config.ack.text(), &at).map_err(|error| {
                error.note(format_args!(
                    "give it an ack of its own: `{key}: {{send: ..., ack: ...}}`"
                ))
            })?,
        }
    }
    if let Some((send, found, absent)) = config.get.as_ref().map(|it| it.parts()) {
        let at = at.at("get");
        let shape = check_request(Verb::Get, send, &at)?;
        absent.map(|absent| check_answer(absent, shape, &at.at("absent"))).transpose()?;
        if let Some(found) = found {
            at.at("found").ensure(
                check_answer(found, shape.with_values(true), &at.at("found"))?.gives(VALUE),
                "must hold {value}, or as a pattern a group in brackets",
            )?;
        }
    }
    check_fail(config, shape, at)
}

fn check_fail(config: &Requests, shape: Shape, at: &Cursor) -> Result<(), Error> {
    let (Some(fail), at) = (&config.fail, at.at("fail")) else { return Ok(()) };
    check_ack(fail, shape, &at)?;
    at.ensure(lines_of(fail.text()).count() == 1, "must be one line")?;
    let is_also_ack = match (Expected::failure(fail, &[]), &config.ack) {
        (Ok(fail), TextOr::Text(ack)) => lines_of(ack).any(|line| fail.ends_with(line)),
        _ => false,
    };
    at.ensure(
        !is_also_ack,
        "`ack` starts with this too, so an acknowledgement would also be a failure",
    )
}

fn check_request(verb: Verb, send: &str, at: &Cursor) -> Result<Shape, Error> {
    at.ensure(!send.trim().is_empty(), "cannot be empty")?;
    Shape::of_request(verb, false, &[send], at)
}

fn check_ack(ack: &Answer, shape: Shape, at: &Cursor) -> Result<(), Error> {
    at.ensure(!ack.text().is_empty(), "cannot be empty")?;
    check_answer(ack, shape, at).map(drop)
}

fn check_answer(answer: &Answer, shape: Shape, at: &Cursor) -> Result<Expected, Error> {
    let text = answer.text();
    at.ensure(!text.contains('\r'), "lines are compared without their CR; leave it out")?;
    at.ensure(
        matches!(answer, TextOr::Text(_)) || !template::has_value(text),
        "a pattern cannot hold {value}; write `.*`, or `(.*)` for the value that a read returns",
    )?;
    shape.check(text, at)?;
    let example = vec![("k1".to_owned(), "v1".to_owned()); template::key_count([text])];
    Expected::new(answer, &example, &[ID, VALUE, LENGTH])
        .map_err(|error| at.error(format_args!("is not a regular expression: {error}")))
}
