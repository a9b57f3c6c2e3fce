//! One client of a queue: it pushes, and pops and finishes.

use std::collections::BTreeMap;

use anyhow::Result;
use crashfarm_core::{OpOutcome, QueueVerb};
use rand::RngExt;

use crate::workload::interface::WorkloadContext;
use crate::workload::keyed::{Connection, Protocol, Reply, Request, Verb};
use crate::workload::scheduler::OpPermit;

/// More is pushed than popped, so that the queue holds something to lose.
const PUSH_SHARE: f64 = 0.65;
const FIRST_PUSHES: u64 = 3;

pub struct Consumer<'a> {
    protocol: &'a dyn Protocol,
    context: &'a WorkloadContext<'a>,
    name: String,
    connection: Box<dyn Connection + 'a>,
    /// The message that it has popped and not finished, with its id. Pushes come between the two, so that a
    /// crash can too.
    out: Option<(String, String)>,
    has_given_up: bool,
}

impl<'a> Consumer<'a> {
    pub fn work(
        protocol: &'a dyn Protocol,
        context: &'a WorkloadContext<'a>,
        index: u32,
    ) -> Result<()> {
        let WorkloadContext { session, target, history, scheduler, .. } = context;
        let (name, connection) =
            (context.client_name(index + 1), protocol.connect(session, &target.members()[0])?);
        let mut client =
            Consumer { protocol, context, name, connection, out: None, has_given_up: false };
        while !client.has_given_up
            && let Some(permit) = scheduler.permit().filter(|_| !history.is_invalid())
        {
            client.operate(&permit)?;
        }
        if !client.has_given_up && !scheduler.is_halted() {
            client.finish()?;
            client.connection.linger(!context.ends_by_kill)?;
            client.connection.surplus_answers().into_iter().for_each(|it| history.invalidate(it));
        }
        client.connection.hang_up()
    }

    fn operate(&mut self, permit: &OpPermit<'_>) -> Result<()> {
        let (load, rng) = (self.protocol.load(), &mut self.context.seed.rng(permit.number));
        if permit.number < FIRST_PUSHES || permit.is_filling || rng.random_bool(PUSH_SHARE) {
            let sizes = self.context.value_sizes.or_between(load.value_size);
            let message = sizes
                .draw(permit.number, load.ops, permit.is_filling, rng)
                .value(permit.serial, rng);
            let push = Request {
                verb: Verb::Put,
                pairs: vec![(format!("k{}", permit.serial), message.clone())],
            };
            return self.send(QueueVerb::Push, Some(message), &push).map(drop);
        }
        self.finish()?;
        if !self.has_given_up {
            let verb = if load.has_delete { QueueVerb::Pop } else { QueueVerb::Finish };
            let popped = self.send(verb, None, &Request { verb: Verb::Get, pairs: Vec::new() })?;
            self.out = popped.zip(self.connection.take_id()).filter(|_| load.has_delete);
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let Some((message, id)) = self.out.take() else { return Ok(()) };
        self.send(QueueVerb::Finish, Some(message), &Request::of_key(Verb::Delete, &id)).map(drop)
    }

    /// Does one operation of the history. Returns the message that it has popped.
    fn send(
        &mut self,
        verb: QueueVerb,
        message: Option<String>,
        request: &Request,
    ) -> Result<Option<String>> {
        let WorkloadContext { session, target, history, .. } = self.context;
        let op = history.begin(&self.name, verb.writes(message));
        let (outcome, popped) =
            match self.connection.ask(request, &session.deadline(session.timeouts.op.0)) {
                Ok(Reply::Done) => (OpOutcome::Acked, None),
                Ok(Reply::Value(popped)) => {
                    history.fill_in(
                        op,
                        popped.clone().map_or_else(BTreeMap::new, |it| verb.writes(Some(it))),
                    );
                    (OpOutcome::Acked, popped)
                }
                Ok(Reply::Refused(refusal)) => {
                    history.record_refusal(refusal.text);
                    (refusal.outcome, None)
                }
                Err(silence) => {
                    history
                        .give_up(silence.describe(&self.connection.awaited(), session.timeouts.op));
                    self.has_given_up = true;
                    return Ok(None);
                }
            };
        history.end(op, outcome);
        if self.connection.is_out_of_step() {
            self.connection.hang_up()?;
            self.connection = self.protocol.connect(session, &target.members()[0])?;
        }
        self.connection.surplus_answers().into_iter().for_each(|it| history.invalidate(it));
        Ok(popped)
    }
}
