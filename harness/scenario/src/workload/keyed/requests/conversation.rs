//! Sending lines, and matching the lines that come back to them.

use anyhow::Result;
use crashfarm_config::output::Log;
use crashfarm_core::{OpOutcome, text};
use crashfarm_machine::{Deadline, Driver, Session};

use super::expected::{Expected, lines_of};
use super::keys::{Answer, Exchange, Requests};
use crate::workload::keyed::text_or::TextOr;
use crate::workload::keyed::{Refusal, Reply, Request, Verb, template};
use crate::workload::peer::{LinePeer, Silence};

/// Redis answers a delete with the number of keys that it has removed.
const REDIS_DELETE_ACKS: [&str; 2] = [":0", ":1"];

/// One with a command may outlast the session in which that was started.
pub struct Conversation {
    config: Requests,
    pub peer: LinePeer,
    log: Log,
    can_reopen: bool,
    /// The acks that look the same for every request, so that only their place tells which they answer.
    anonymous_acks: Vec<Expected>,
    /// Whether one of those has come as no part of an answer, as the next may.
    pub has_stray_ack: bool,
    /// The id in the last answer.
    pub id: Option<String>,
}

/// The lines of a request, and the answers that may come. Of two that end on one line, the first counts.
pub struct Question {
    pub lines: String,
    answers: Vec<(Meaning, Expected)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    Failed,
    Found,
    Absent,
    Done,
}

impl Conversation {
    pub fn new(config: &Requests, session: &Session, peer: LinePeer) -> Result<Conversation> {
        let verbs = [Verb::Put, Verb::Batch, Verb::Delete, Verb::Checkpoint];
        let acks = verbs.into_iter().filter_map(|verb| Some(config.exchange(verb)?.1));
        let anonymous = acks.filter(|ack| !template::has_placeholder(ack.text()));
        Ok(Conversation {
            anonymous_acks: anonymous
                .map(|ack| Expected::new(ack, &[], config.blanks(false)))
                .collect::<Result<_, _>>()?,
            config: config.clone(),
            peer,
            log: session.log().clone(),
            can_reopen: session.spec.shortcuts.reopens,
            has_stray_ack: false,
            id: None,
        })
    }

    pub fn question(&self, Request { verb, pairs }: &Request) -> Result<Question, Silence> {
        let config = &self.config;
        let (Verb::Get, Some(get)) = (verb, &config.get) else {
            let (send, ack) = config.exchange(*verb).unwrap_or((&config.send, &config.ack));
            let mut question = self.of_write(send, ack, pairs)?;
            if *verb == Verb::Delete && matches!(config.delete, Some(TextOr::Text(_))) {
                let acks = REDIS_DELETE_ACKS.map(|ack| (Meaning::Done, Expected::exactly(ack)));
                question.answers.extend(acks);
            }
            return Ok(question);
        };
        let (send, found, absent) = get.parts();
        let expect = |answer| Expected::new(answer, pairs, config.blanks(true)).map_err(broken);
        let found = found.map_or_else(|| Ok(Expected::any_value()), expect)?;
        let absent = absent.map_or_else(|| Ok(Expected::any_absence()), expect)?;
        let Question { lines, mut answers } = self.that_may_fail(send, pairs)?;
        // A value may be followed by the very line that alone means absence.
        let place = answers.len() + usize::from(found.line_count() > absent.line_count());
        answers.push((Meaning::Found, found));
        answers.insert(place, (Meaning::Absent, absent));
        Ok(Question { lines, answers })
    }

    fn of_write(
        &self,
        send: &str,
        ack: &Answer,
        pairs: &[(String, String)],
    ) -> Result<Question, Silence> {
        let mut question = self.that_may_fail(send, pairs)?;
        let ack = Expected::new(ack, pairs, self.config.blanks(false)).map_err(broken)?;
        question.answers.insert(0, (Meaning::Done, ack));
        Ok(question)
    }

    fn that_may_fail(&self, send: &str, pairs: &[(String, String)]) -> Result<Question, Silence> {
        let fail = self.config.fail.as_ref().map(|fail| Expected::failure(fail, pairs));
        let fail = fail.transpose().map_err(broken)?.map(|fail| (Meaning::Failed, fail));
        let lines = lines_of(send).map(|line| template::fill(line, pairs) + "\n").collect();
        Ok(Question { lines, answers: Vec::from_iter(fail) })
    }

    /// Waits for the answer to a question that has been sent. Lines that end no answer go to the log.
    pub fn answer(
        &mut self,
        mut question: Question,
        deadline: &Deadline,
    ) -> Result<Reply, Silence> {
        let is_read = question.answers.iter().any(|it| it.0 == Meaning::Found);
        loop {
            // A damaged value may have lost its line end too.
            let length = question.answers.iter().find_map(|it| it.1.awaited_length());
            let line = self
                .peer
                .line_within(length.map_or(usize::MAX, |it| it.saturating_add(2)), deadline)?;
            let complete = question.answers.iter_mut().find_map(|(meaning, expected)| {
                expected.take(&line).then(|| {
                    self.id = expected.id.take();
                    (*meaning, expected.value.take())
                })
            });
            return Ok(match complete {
                Some((Meaning::Done, _)) => Reply::Done,
                Some((Meaning::Found, value)) => Reply::Value(Some(value.unwrap_or_default())),
                Some((Meaning::Absent, _)) => Reply::Value(None),
                Some((Meaning::Failed, _)) => {
                    self.log(&line);
                    // The target may yet carry out the lines after the one that it has refused.
                    let outcome = match lines_of(&question.lines).count() {
                        1 => OpOutcome::Failed,
                        _ => OpOutcome::InDoubt,
                    };
                    Reply::Refused(Refusal { text: text::excerpt(&line), outcome, is_busy: false })
                }
                None if is_read && line.starts_with('$') => continue,
                None => {
                    self.has_stray_ack |= self.is_anonymous_ack(&line);
                    self.log(&line);
                    continue;
                }
            });
        }
    }

    /// Goes on in another session, or later in the same. If the store is closed, this sends `open`,
    /// whose answer is then the next.
    pub fn resume(&mut self, session: &Session, is_open: bool) -> Option<Question> {
        self.log = session.log().clone();
        self.peer.log_to(&self.log);
        self.order(|config| config.open.as_ref().filter(|_| !is_open))
    }

    fn order(&mut self, pick: impl Fn(&Requests) -> Option<&TextOr<Exchange>>) -> Option<Question> {
        let (send, ack) = pick(&self.config)?.parts();
        let question = self.of_write(send, ack.unwrap_or(&self.config.ack), &[]).ok()?;
        self.peer.send(&question.lines);
        Some(question)
    }

    pub fn has_anonymous_acks(&self) -> bool {
        !self.anonymous_acks.is_empty()
    }

    pub fn is_anonymous_ack(&self, line: &str) -> bool {
        self.anonymous_acks.iter().any(|ack| ack.ends_with(line))
    }

    pub fn log(&self, line: &str) {
        self.log.push(format!("answer: {}\n", text::excerpt(line)).as_bytes());
    }
}

impl Driver for Conversation {
    fn can_reopen(&self) -> bool {
        self.can_reopen
    }

    fn let_go(&mut self, deadline: &Deadline) -> Result<bool> {
        let can_reopen = self.can_reopen;
        let close = self.order(|config| config.close.as_ref().filter(|_| can_reopen));
        let is_closed =
            close.is_some_and(|it| matches!(self.answer(it, deadline), Ok(Reply::Done)));
        if is_closed { Ok(true) } else { self.peer.leave(deadline).map(|()| false) }
    }
}

fn broken(error: regex_lite::Error) -> Silence {
    Silence::Broken(error.to_string())
}
