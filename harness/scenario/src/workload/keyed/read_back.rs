//! Making a dump by reading every key that may have been written.

use std::collections::BTreeSet;

use anyhow::Result;
use crashfarm_core::{Dump, Symptom, TargetFailure, text};
use crashfarm_machine::Deadline;

use super::{Connection, Protocol, Reply, Request, Verb};
use crate::workload::interface::Sent;
use crate::workload::peer::Silence;
use crate::workload::values::CHOSEN_BYTES_MAX;
use crate::workload::visit::{RetryWindow, Setback, Visit};

/// No client writes this key. Reading it shows that the server answers, and what absence looks like.
const UNWRITTEN_KEY: &str = "k0";
/// The same where the server chooses the keys. It may refuse this one for its form.
const UNUSED_ID: &str = "2147483646";
const DUMP_BYTES_MAX: usize = 256 << 20;
/// Reads are sent ahead of their answers up to this number, which a pipe takes at once, and for as long
/// as their values stay within this size.
const AHEAD_MAX: u64 = 256;
const AHEAD_BYTES_MAX: u64 = 32 << 20;

/// What one server holds of the keys that it was sent.
pub fn read_back(
    protocol: &dyn Protocol,
    visit: &Visit<'_>,
    (history, cut): Sent<'_>,
) -> Result<Dump> {
    let keys = history.keys_before(cut);
    Reader::visit(protocol, visit, "get", |reader| reader.read_all(&keys))
}

/// One connection of a reading, which turns what goes wrong into a failure of the target.
pub struct Reader<'a> {
    protocol: &'a dyn Protocol,
    visit: &'a Visit<'a>,
    pub connection: Box<dyn Connection + 'a>,
    /// What the scenario calls its request.
    name: &'static str,
    has_answered: bool,
}

impl<'a> Reader<'a> {
    /// Does `read` on a new connection, and again while the server may still be starting.
    pub fn visit(
        protocol: &'a dyn Protocol,
        visit: &'a Visit<'a>,
        name: &'static str,
        read: impl Fn(&mut Reader<'a>) -> Result<Result<Dump, Setback>>,
    ) -> Result<Dump> {
        visit.patiently(|| {
            let connection = protocol.connect(visit.session, visit.member)?;
            let mut reader = Reader { protocol, visit, connection, name, has_answered: false };
            let dump = read(&mut reader)?;
            if dump.is_ok() {
                reader.connection.leave()?;
            } else {
                reader.connection.hang_up()?;
            }
            Ok(dump)
        })
    }

    fn read_all(&mut self, keys: &BTreeSet<&str>) -> Result<Result<Dump, Setback>> {
        let session = self.visit.session;
        let unwritten = if self.protocol.load().has_ids { UNUSED_ID } else { UNWRITTEN_KEY };
        let all = [unwritten].into_iter().chain(keys.iter().copied());
        let requests = Vec::from_iter(all.map(|key| Request::of_key(Verb::Get, key)));
        let value_bytes = self.protocol.load().value_size.map_or(CHOSEN_BYTES_MAX, |it| it.max.0);
        let ahead = (AHEAD_BYTES_MAX / value_bytes).min(AHEAD_MAX) as usize;
        let read = |reader: &mut Self, index: usize, deadline: &Deadline| {
            if session.hurries && index.is_multiple_of(ahead) {
                reader.connection.send_ahead(&requests[index..requests.len().min(index + ahead)]);
            }
            reader.read(&requests[index], deadline)
        };
        match read(self, 0, &session.deadline(session.timeouts.start.0))? {
            Ok(None) => {}
            Ok(Some(value)) => {
                let evidence = format!(
                    "it returned {:?} for {unwritten}; check that `get` can tell absence from a value",
                    text::excerpt(&value)
                );
                let summary = "`get` finds a key that was never written";
                let failure = TargetFailure::new(Symptom::Inconsistent, summary, evidence).into();
                return Ok(Err(Setback { failure, retry_window: RetryWindow::Brief }));
            }
            Err(setback) => return Ok(Err(setback)),
        }
        let (mut dump, mut bytes) = (Dump::new(), 0);
        let deadline = session.deadline(session.timeouts.check.0);
        for (index, &key) in (1..).zip(keys) {
            let value = match read(self, index, &deadline)? {
                Ok(value) => value,
                Err(setback) => return Ok(Err(setback)),
            };
            bytes += value.as_ref().map_or(0, String::len);
            if bytes > DUMP_BYTES_MAX {
                let cause = "the values are more than the limit of 256 MiB";
                return self.setback(Symptom::Error, key, cause, RetryWindow::None).map(Err);
            }
            dump.extend(value.map(|value| (key.to_owned(), value)));
        }
        Ok(Ok(dump))
    }

    /// The value that a request returns, if it returns one.
    pub fn read(
        &mut self,
        request: &Request,
        deadline: &Deadline,
    ) -> Result<Result<Option<String>, Setback>> {
        let key = request.pairs.first().map_or(self.name, |(key, _)| key);
        let is_first = !std::mem::replace(&mut self.has_answered, true);
        let mut reply = self.connection.ask(request, deadline);
        // A server may close a connection that it has kept alive, just as the next request leaves.
        if matches!(reply, Err(Silence::Broken(_))) && !is_first && self.protocol.load().reconnects
        {
            self.connection = self.protocol.connect(self.visit.session, self.visit.member)?;
            reply = self.connection.ask(request, deadline);
        }
        let if_first = |retry_window| if is_first { retry_window } else { RetryWindow::None };
        let (symptom, cause, retry_window) = match reply {
            Ok(Reply::Value(value)) => return Ok(Ok(value)),
            Ok(Reply::Done) => return Ok(Ok(None)),
            Ok(Reply::Refused(refusal)) if key == UNUSED_ID && !refusal.is_busy => {
                return Ok(Ok(None));
            }
            Ok(Reply::Refused(refusal)) => {
                let retry_window = if refusal.is_busy
                    && (is_first || !request.pairs.is_empty() && request.verb == Verb::Get)
                {
                    RetryWindow::Full
                } else {
                    if_first(RetryWindow::Brief)
                };
                (Symptom::Error, refusal.text, retry_window)
            }
            Err(Silence::Broken(cause)) => {
                let has_port = self.visit.member.port.is_some();
                (
                    Symptom::Error,
                    cause,
                    if_first(if has_port { RetryWindow::Full } else { RetryWindow::Brief }),
                )
            }
            Err(Silence::Timeout) => {
                let cause = format!("no {} came in time", self.connection.awaited());
                (Symptom::TimedOut, cause, RetryWindow::None)
            }
        };
        self.setback(symptom, key, &cause, retry_window).map(Err)
    }

    fn setback(
        &self,
        symptom: Symptom,
        key: &str,
        cause: &str,
        retry_window: RetryWindow,
    ) -> Result<Setback> {
        let session = self.visit.session;
        session.drain()?;
        let evidence = format!("{key}: {cause}\n{}", session.log_tail());
        let ending = if symptom == Symptom::TimedOut { "has no answer" } else { "fails" };
        let summary = format!("`{}` {ending}", self.name);
        let failure = TargetFailure::new(symptom, summary, evidence.trim_end()).into();
        Ok(Setback { failure, retry_window })
    }
}
