//! What `requests` and `http` share: clients that make up keys and values, write, delete and read
//! them, and read them all back after a crash. Each of the two is a [`Protocol`].

mod choice;
mod client;
pub mod http;
pub mod queue;
mod read_back;
pub mod requests;
pub mod template;
mod text_or;

use anyhow::Result;
pub use client::drive;
use crashfarm_config::yaml::{Cursor, Error, Size, SizeRange};
use crashfarm_core::OpOutcome;
use crashfarm_machine::{Deadline, Session};
pub use read_back::read_back;

use super::interface::OPS_MAX;
use super::peer::Silence;
use super::recorder::CLIENTS_MAX;
use crate::target::Member;

/// The operations of a recording, unless the scenario says.
pub const USUAL_OPS: u64 = 100;
const VALUE_SIZE_MAX: Size = Size::mib(8);
/// Operations between two checkpoints, unless the scenario says. A recording of the usual length
/// then has three, and some work after the last.
const CHECKPOINT_EVERY: u64 = 30;

/// A way to send requests to a target.
pub trait Protocol: Sync {
    fn load(&self) -> Load;

    fn connect<'a>(
        &'a self,
        session: &'a Session,
        member: &Member,
    ) -> Result<Box<dyn Connection + 'a>>;
}

/// One client's conversation with one server.
pub trait Connection {
    /// Sends a request, and waits for its answer. After a silence, the connection is of no more use.
    fn ask(&mut self, request: &Request, deadline: &Deadline) -> Result<Reply, Silence>;

    /// The id that the server has given in its last answer.
    fn take_id(&mut self) -> Option<String>;

    /// May send the requests that will be asked next, in this order.
    fn send_ahead(&mut self, _: &[Request]) {}

    /// What the last request waited for, as in "no ... came".
    fn awaited(&self) -> String;

    /// Whether the rest of a refused request's answer may still come, and pass for that of the next.
    fn is_out_of_step(&self) -> bool {
        false
    }

    /// Says what is wrong, if answers have come that no request had asked for.
    fn surplus_answers(&mut self) -> Option<String> {
        None
    }

    /// Waits for whatever may still come after the last answer. With `may_exit`, a program that takes
    /// the requests is asked to end, and so can tidy up.
    fn linger(&mut self, _may_exit: bool) -> Result<()> {
        Ok(())
    }

    /// Ends it in good order. A program that takes the requests may serve the next connection.
    fn leave(self: Box<Self>) -> Result<()> {
        Ok(())
    }

    fn hang_up(&mut self) -> Result<()> {
        Ok(())
    }
}

/// What the clients send, and how much of it.
#[derive(Clone, Copy)]
pub struct Load {
    pub ops: u64,
    pub clients: u32,
    pub value_size: Option<SizeRange>,
    pub has_delete: bool,
    pub has_get: bool,
    pub has_checkpoint: bool,
    /// How many keys a batch writes, if there are batches.
    pub batch_keys: Option<usize>,
    pub checkpoint_every: Option<u64>,
    pub promise_reads: Option<bool>,
    /// Whether a client whose connection has broken makes a new one.
    pub reconnects: bool,
    /// Whether a key may be written again.
    pub overwrites: bool,
    /// Whether the server chooses the key of each write.
    pub has_ids: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Put,
    /// One atomic write of several keys.
    Batch,
    Delete,
    Get,
    Checkpoint,
}

pub struct Request {
    pub verb: Verb,
    /// The keys, each with the value that is written or else an empty one.
    pub pairs: Vec<(String, String)>,
}

pub enum Reply {
    Done,
    /// The answer to a `Get`. `None` means absent.
    Value(Option<String>),
    Refused(Refusal),
}

pub struct Refusal {
    pub text: String,
    /// What that makes of a write.
    pub outcome: OpOutcome,
    /// Whether the server says that it is not ready, and may be later.
    pub is_busy: bool,
}

impl Request {
    fn of_key(verb: Verb, key: &str) -> Request {
        Request { verb, pairs: vec![(key.to_owned(), String::new())] }
    }
}

impl Load {
    pub fn validate(self, at: &Cursor) -> Result<(), Error> {
        at.at("ops").ensure_within(self.ops, 1, OPS_MAX)?;
        at.at("clients").ensure_within(self.clients, 1, CLIENTS_MAX)?;
        if let Some(SizeRange { min, max }) = self.value_size {
            let at = at.at("value_size");
            at.ensure(min <= max, format_args!("`min` is {min}, more than `max`, {max}"))?;
            at.ensure_within(min, Size(1), VALUE_SIZE_MAX)?;
            at.ensure_within(max, Size(1), VALUE_SIZE_MAX)?;
        }
        at.at("checkpoint_every").key().ensure(
            self.checkpoint_every.is_none() || self.has_checkpoint,
            "there is no `checkpoint` to send",
        )?;
        at.at("promise_reads").key().ensure(
            self.promise_reads != Some(true) || self.has_get,
            "there is no `get` to read with",
        )
    }

    fn is_checkpoint_after(self, op: u64) -> bool {
        let every = self.checkpoint_every.unwrap_or(CHECKPOINT_EVERY.min(self.ops.div_ceil(2)));
        self.has_checkpoint && (op + 1).is_multiple_of(every)
    }

    /// A read can promise something only while another client's write is open.
    fn reads_open_writes(self) -> bool {
        self.has_get && self.promise_reads != Some(false) && self.clients > 1 && !self.has_ids
    }
}
