//! Lines for each request, to a TCP port or to a command's input, and lines back.

mod connection;
mod conversation;
mod expected;
mod keys;
mod rules;

use anyhow::Result;
use connection::LineConnection;
use crashfarm_config::yaml::{Cursor, Error};
use crashfarm_core::Dump;
use crashfarm_machine::Session;
use expected::{ID, LENGTH, VALUE};
pub use keys::{Answer, Exchange, Lookup, Requests};
pub(super) use rules::check_queue;

use super::{Connection, Load, Protocol, Verb, template};
use crate::target::{Access, Member};
use crate::workload::interface::{Length, Sent, Workload, WorkloadContext};
use crate::workload::keyed;
use crate::workload::keyed::text_or::TextOr;
use crate::workload::visit::Visit;

impl Requests {
    /// The placeholders that stand for whatever an answer has there.
    fn blanks(&self, is_read: bool) -> &'static [&'static str] {
        match (self.is_of_queue, is_read) {
            (true, true) => &[ID, VALUE, LENGTH],
            (true, false) => &[ID],
            (false, true) => &[VALUE, LENGTH],
            (false, false) => &[],
        }
    }

    /// What to send for anything but a read, and its ack. `None` if the scenario has no such request.
    fn exchange(&self, verb: Verb) -> Option<(&str, &Answer)> {
        let (send, ack) = match verb {
            Verb::Put => (&*self.send, None),
            Verb::Batch => self.batch.as_ref()?.parts(),
            Verb::Delete => self.delete.as_ref()?.parts(),
            Verb::Checkpoint => self.checkpoint.as_ref()?.parts(),
            Verb::Get => return None,
        };
        Some((send, ack.unwrap_or(&self.ack)))
    }
}

impl Protocol for Requests {
    fn load(&self) -> Load {
        Load {
            ops: self.ops.unwrap_or(super::USUAL_OPS),
            clients: self.clients,
            value_size: self.value_size,
            has_delete: self.delete.is_some(),
            has_get: self.get.is_some(),
            has_checkpoint: self.checkpoint.is_some(),
            batch_keys: self.batch.as_ref().map(|batch| template::key_count([batch.parts().0])),
            checkpoint_every: self.checkpoint_every,
            promise_reads: self.promise_reads,
            reconnects: false,
            overwrites: self.overwrite != Some(false),
            has_ids: false,
        }
    }

    fn connect<'a>(
        &'a self,
        session: &'a Session,
        member: &Member,
    ) -> Result<Box<dyn Connection + 'a>> {
        Ok(Box::new(LineConnection::new(self, session, member)?))
    }
}

impl Workload for Requests {
    fn access(&self) -> Access {
        Access::Commands { port: self.port }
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

    fn shell_texts(&self) -> Vec<(&'static str, &str)> {
        self.run.iter().map(|run| ("run", &**run)).collect()
    }

    fn normalize(&mut self) {
        let answers = [&mut self.ack].into_iter().chain(&mut self.fail);
        let texts =
            answers.filter_map(|it| if let TextOr::Text(text) = it { Some(text) } else { None });
        // A block scalar ends in a newline that its author did not mean to send.
        for text in texts.chain([&mut self.send]) {
            text.truncate(text.trim_end_matches('\n').len());
        }
    }

    fn validate(&self, at: &Cursor) -> Result<(), Error> {
        self.load().validate(at)?;
        rules::check(self, at)
    }

    fn has_checkpoint_request(&self) -> bool {
        self.load().has_checkpoint
    }

    fn can_reopen(&self) -> bool {
        self.open.is_some()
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
