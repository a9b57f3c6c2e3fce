//! A queue, whose push, pop and finish are sent as the put, get and delete of `requests` or of `http`.

mod client;
mod keys;

use std::collections::HashSet;

use anyhow::Result;
use crashfarm_config::yaml::{Cursor, Error, Size, Word};
use crashfarm_core::{Contents, Dump, OpOutcome, QueueRules, QueueVerb, queue_dump};
pub use keys::Queue;

use super::read_back::Reader;
use super::{Protocol, Request, Verb, requests};
use crate::target::Access;
use crate::workload::interface::{Length, Sent, Workload, WorkloadContext};
use crate::workload::visit::Visit;

/// A shorter message could be the same as another.
const MESSAGE_SIZE_MIN: Size = Size(16);

impl Queue {
    fn protocol(&self) -> Box<dyn Protocol> {
        self.as_http().map_or_else(|| Box::new(self.as_lines()) as _, |it| Box::new(it) as _)
    }
}

/// Whether a message may have been popped and not finished.
fn has_message_out((history, cut): Sent<'_>) -> bool {
    let mut out = HashSet::new();
    for op in history.ops.iter().take_while(|op| op.tried < cut) {
        match QueueVerb::of(op) {
            Some((QueueVerb::Pop, message)) => _ = out.insert(message),
            Some((QueueVerb::Finish, message)) if op.is_acked_at(cut) => _ = out.remove(&message),
            _ => {}
        }
    }
    !out.is_empty()
}

impl Workload for Queue {
    fn access(&self) -> Access {
        Access::Commands { port: self.port }
    }

    fn length(&self) -> Length {
        Length::Ops(self.dry_run_ops())
    }

    fn contents(&self) -> Option<Contents> {
        let is_fifo = self.order == keys::Order::Fifo;
        Some(Contents::Queue(QueueRules { is_fifo, may_redeliver: self.redelivery }))
    }

    fn headers(&self) -> Vec<(String, Word)> {
        self.as_http().map(|it| it.headers()).unwrap_or_default()
    }

    fn is_open_ended(&self) -> bool {
        self.ops.is_none()
    }

    fn dry_run_ops(&self) -> u64 {
        self.ops.unwrap_or(super::USUAL_OPS)
    }

    fn takes_any_value_size(&self) -> bool {
        self.value_size.is_none()
    }

    fn shell_texts(&self) -> Vec<(&'static str, &str)> {
        self.run.iter().map(|run| ("run", &**run)).collect()
    }

    fn validate(&self, at: &Cursor) -> Result<(), Error> {
        self.protocol().load().validate(at)?;
        self.check_unused(at)?;
        self.lease.map(|it| it.check(&at.at("lease"))).transpose()?;
        at.at("value_size").ensure(
            self.value_size.is_none_or(|it| it.min >= MESSAGE_SIZE_MIN),
            "messages need at least 16 bytes, to be told apart",
        )?;
        let Some(http) = self.as_http() else { return requests::check_queue(&self.as_lines(), at) };
        at.at("port").ensure_within(http.port, 1, u16::MAX)?;
        let verbs = [(Verb::Put, "push"), (Verb::Get, "pop"), (Verb::Delete, "finish")];
        verbs.into_iter().try_for_each(|(verb, key)| http.validate_request(verb, &at.at(key)))
    }

    fn reads_back(&self) -> bool {
        true
    }

    fn is_emptied_by_reading(&self) -> bool {
        true
    }

    fn wake(&self, visit: &Visit<'_>) -> Result<()> {
        self.protocol().connect(visit.session, visit.member)?.leave()
    }

    fn read_back(&self, visit: &Visit<'_>, sent: Sent<'_>) -> Result<Dump> {
        self.lease.filter(|_| has_message_out(sent)).inspect(|it| std::thread::sleep(it.0));
        // A queue that gives more than this would never be empty.
        let (protocol, most) = (self.protocol(), 2 * sent.0.ops.len() + 1);
        Reader::visit(&*protocol, visit, "pop", |reader| {
            let (session, mut messages) = (visit.session, Vec::new());
            let deadline = session.deadline(session.timeouts.start.0 + session.timeouts.check.0);
            while messages.len() < most {
                match reader.read(&Request { verb: Verb::Get, pairs: Vec::new() }, &deadline)? {
                    Ok(Some(message)) => messages.push(message),
                    Ok(None) => break,
                    Err(setback) => return Ok(Err(setback)),
                }
                if let Some(id) = reader.connection.take_id().filter(|_| self.finish.is_some())
                    && let Err(setback) =
                        reader.read(&Request::of_key(Verb::Delete, &id), &deadline)?
                {
                    return Ok(Err(setback));
                }
            }
            Ok(Ok(queue_dump(messages)))
        })
    }

    fn drive(&self, context: &WorkloadContext<'_>) -> Result<()> {
        let (history, protocol) = (context.history, self.protocol());
        if context.earlier.is_none() && !context.content.is_empty() {
            history.invalidate(
                "the queue holds messages before the first push; have `setup` leave it empty"
                    .to_owned(),
            );
        }
        // Reading them has finished them.
        for message in context.content.values() {
            let op = history.begin("the reading", QueueVerb::Finish.writes(Some(message.clone())));
            history.end(op, OpOutcome::Acked);
        }
        context.with_clients(protocol.load().clients, |index| {
            client::Consumer::work(&*protocol, context, index)
        })
    }
}
