//! One client: it sends its writes, reads those that other clients have open, and keeps the history.

use std::time::Duration;

use anyhow::{Context, Result};
use crashfarm_core::{KeyRead, OpOutcome, Position};

use super::choice::Chooser;
use super::{Connection, Load, Protocol, Reply, Request, Verb};
use crate::workload::interface::Batch;
use crate::workload::interface::WorkloadContext;
use crate::workload::peer::Silence;

/// A client gives up after this many requests in a row have gone unanswered.
const SILENCES_MAX: u32 = 2;
/// Before each of its writes, a client reads this many of the writes that are open, the oldest first.
const READS_PER_WRITE: usize = 2;

/// Where members come and go, a client waits this long for an answer, and twice as long after each
/// timeout in a row, up to eight times.
const PATIENCE: Duration = Duration::from_secs(1);
const DOUBLINGS_MAX: u32 = 3;
/// It goes on to the next member after this many operations, and after this pause if one has failed.
const OPS_PER_MEMBER: u64 = 8;
const FAILURE_PAUSE: Duration = Duration::from_millis(30);

/// Has all clients work, until the scheduler stops them.
pub fn drive(protocol: &dyn Protocol, context: &WorkloadContext<'_>) -> Result<()> {
    context.with_clients(protocol.load().clients, |index| {
        Client::new(protocol, context, index)?.work()
    })
}

struct Client<'a> {
    protocol: &'a dyn Protocol,
    context: &'a WorkloadContext<'a>,
    load: Load,
    /// From 0.
    index: u32,
    /// Its name in the history, which changes with each new connection.
    name: String,
    /// The first, which in some clusters is the only one that takes writes, unless members come and go.
    member: usize,
    writer: Box<dyn Connection + 'a>,
    /// Reads have a connection of their own, so that the rest of an ack cannot pass for a value.
    reader: Option<Box<dyn Connection + 'a>>,
    reads: bool,
    silences: u32,
    reconnections: u32,
}

/// The client cannot go on, and has said why.
struct GaveUp;

impl<'a> Client<'a> {
    fn new(
        protocol: &'a dyn Protocol,
        context: &'a WorkloadContext<'a>,
        index: u32,
    ) -> Result<Self> {
        let members = context.target.members();
        let member = if context.has_absences { index as usize % members.len() } else { 0 };
        let first = members.get(member).context("the target has no commands")?;
        Ok(Client {
            protocol,
            context,
            load: protocol.load(),
            index,
            name: context.client_name(index + 1),
            member,
            writer: protocol.connect(context.session, first)?,
            reader: None,
            reads: protocol.load().reads_open_writes()
                && !context.target.applies_writes_later()
                && !context.has_absences,
            silences: 0,
            reconnections: 0,
        })
    }

    fn work(mut self) -> Result<()> {
        let WorkloadContext { history, scheduler, ends_by_kill, .. } = self.context;
        let mut chooser = Chooser::new(self.load, self.context, self.index);
        let mut worked = Ok(());
        while worked.is_ok()
            && let Some(permit) = scheduler.permit().filter(|_| !history.is_invalid())
        {
            self.read_open_writes()?;
            let request = chooser.next(self.context, &permit);
            worked = self.write(&request, &mut chooser)?.map(|outcome| {
                if outcome != Some(OpOutcome::Acked) {
                    chooser.doubt(&request);
                }
            });
            if self.context.has_absences && (permit.number + 1).is_multiple_of(OPS_PER_MEMBER) {
                self.replace_writer()?;
            }
            let is_first = self.context.batch == Some(Batch::Checkpoint) && permit.number == 0;
            if worked.is_ok() && (is_first || self.load.is_checkpoint_after(permit.number)) {
                worked = self.checkpoint()?;
            }
        }
        if worked.is_ok() && !scheduler.is_halted() {
            self.reader.iter_mut().try_for_each(|reader| reader.linger(!ends_by_kill))?;
            self.writer.linger(!ends_by_kill && !self.context.has_absences)?;
            self.refuse_surplus_answers();
        }
        self.reader.into_iter().chain([self.writer]).try_for_each(|mut it| it.hang_up())
    }

    /// Returns its outcome, if it was answered.
    fn write(
        &mut self,
        request: &Request,
        chooser: &mut Chooser,
    ) -> Result<Result<Option<OpOutcome>, GaveUp>> {
        let history = self.context.history;
        let write = |(key, value): &(String, String)| {
            (key.clone(), (request.verb != Verb::Delete).then(|| value.clone()))
        };
        let awaits_id = self.load.has_ids && request.verb == Verb::Put;
        let writes = request.pairs.iter().filter(|_| !awaits_id).map(write);
        let op = history.begin(&self.name, writes.collect());
        let outcome = match self.ask(request) {
            Ok(Reply::Refused(refusal)) => {
                history.record_refusal(refusal.text);
                // A member that has passed a write on does not know what has become of it.
                if self.context.has_absences {
                    history.end(op, OpOutcome::InDoubt);
                    return self.move_on().map(|()| Ok(None));
                }
                refusal.outcome
            }
            Ok(Reply::Done | Reply::Value(_)) => OpOutcome::Acked,
            Err(silence) => return Ok(self.reconnect(silence)?.map(|()| None)),
        };
        if let Some(id) = self.writer.take_id().filter(|_| awaits_id) {
            if history.holds(&id) {
                history.give_up(format_args!(
                    "the server gave a write the id {id:?}, which another has"
                ));
                return Ok(Err(GaveUp));
            }
            chooser.adopt(&id);
            history.fill_in(op, [(id, Some(request.pairs[0].1.clone()))].into());
        }
        history.end(op, outcome);
        self.stay_in_step()?;
        Ok(Ok(Some(outcome)))
    }

    fn checkpoint(&mut self) -> Result<Result<(), GaveUp>> {
        match self.ask(&Request { verb: Verb::Checkpoint, pairs: Vec::new() }) {
            Ok(Reply::Refused(refusal)) => {
                self.context.history.record_error(format_args!("`checkpoint`: {}", refusal.text));
            }
            Ok(Reply::Done | Reply::Value(_)) => {}
            Err(silence) => {
                self.context
                    .history
                    .record_error(format_args!("`checkpoint`: {}", self.describe(&silence)));
                return self.reconnect(silence);
            }
        }
        self.stay_in_step().map(Ok)
    }

    fn ask(&mut self, request: &Request) -> Result<Reply, Silence> {
        let session = self.context.session;
        let patience = PATIENCE * (1 << self.silences.min(DOUBLINGS_MAX));
        let timeout = if self.context.has_absences { patience } else { session.timeouts.op.0 };
        let reply = self.writer.ask(request, &session.deadline(timeout))?;
        self.silences = 0;
        Ok(reply)
    }

    /// A late answer must not pass for that of the next request, so this starts afresh.
    fn reconnect(&mut self, silence: Silence) -> Result<Result<(), GaveUp>> {
        let history = self.context.history;
        if self.context.has_absences {
            self.silences += u32::from(matches!(silence, Silence::Timeout));
            return self.move_on().map(Ok);
        }
        self.silences += 1;
        let may_pass = matches!(silence, Silence::Timeout) || self.load.reconnects;
        if !may_pass || !history.has_acks() || self.silences == SILENCES_MAX {
            history.give_up(self.describe(&silence));
            return Ok(Err(GaveUp));
        }
        if let Silence::Broken(cause) = &silence {
            history.record_refusal(cause);
        }
        self.replace_writer().map(Ok)
    }

    /// Makes sure, after an answer, that the next line belongs to the next request.
    fn stay_in_step(&mut self) -> Result<()> {
        if self.writer.is_out_of_step() {
            return self.replace_writer();
        }
        self.refuse_surplus_answers();
        Ok(())
    }

    /// Leaves a member that has failed a request.
    fn move_on(&mut self) -> Result<()> {
        std::thread::sleep(FAILURE_PAUSE);
        self.replace_writer()
    }

    fn replace_writer(&mut self) -> Result<()> {
        let WorkloadContext { session, target, .. } = self.context;
        // A program may hold a lock that its successor needs.
        self.writer.hang_up()?;
        self.member =
            (self.member + usize::from(self.context.has_absences)) % target.members().len();
        self.writer = self.protocol.connect(session, &target.members()[self.member])?;
        self.reconnections += 1;
        self.name =
            self.context.client_name(format_args!("{}.{}", self.index + 1, self.reconnections));
        Ok(())
    }

    /// Reads keys whose writes are not acknowledged yet. A read that fails promises nothing.
    fn read_open_writes(&mut self) -> Result<()> {
        let WorkloadContext { history, session, target, .. } = self.context;
        if !self.reads {
            return Ok(());
        }
        let member = self.index as usize % target.members().len();
        for key in history.unpromised_keys().iter().take(READS_PER_WRITE) {
            let connect = || self.protocol.connect(session, &target.members()[member]);
            let mut reader = self.reader.take().map_or_else(connect, Ok)?;
            // Another member may lag behind the one that gives the acks.
            let asked = if member == 0 { history.now() } else { Position(0) };
            let request = Request::of_key(Verb::Get, key);
            match reader.ask(&request, &session.deadline(session.timeouts.op.0)) {
                Ok(Reply::Value(value)) => {
                    history.note_read(KeyRead { key, value: value.as_deref(), asked })
                }
                Ok(Reply::Done | Reply::Refused(_)) => return reader.hang_up(),
                Err(silence) => {
                    // Each further one would cost a whole timeout.
                    self.reads = !matches!(silence, Silence::Timeout);
                    return reader.hang_up();
                }
            }
            self.reader = Some(reader);
        }
        Ok(())
    }

    fn refuse_surplus_answers(&mut self) {
        self.writer
            .surplus_answers()
            .into_iter()
            .for_each(|it| self.context.history.invalidate(it));
    }

    fn describe(&self, silence: &Silence) -> String {
        silence.describe(&self.writer.awaited(), self.context.session.timeouts.op)
    }
}
