//! One client's use of a conversation, and its watch for answers that nothing has asked for.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crashfarm_agent::protocol::Spawn;
use crashfarm_core::{OpOutcome, text};
use crashfarm_machine::{Deadline, Session};

use super::conversation::{Conversation, Question};
use super::keys::Requests;
use crate::target::Member;
use crate::workload::keyed::text_or::TextOr;
use crate::workload::keyed::{Connection, Reply, Request, Verb};
use crate::workload::peer::{LinePeer, Silence};

/// After its last answer a client waits for a surplus one: this long, and twice its slowest request.
const SURPLUS_WAIT: Duration = Duration::from_millis(100);
/// A target that splits a long line may have thousands of surplus answers still to give.
const SURPLUS_ACKS_COUNTED: usize = 5;

pub struct LineConnection<'a> {
    config: &'a Requests,
    session: &'a Session,
    /// What has started the other end, unless that is a server.
    command: Option<Spawn>,
    talk: Conversation,
    /// An `open` that has been sent, and not answered.
    opening: Option<Question>,
    sent_ahead: VecDeque<Question>,
    last_verb: Verb,
    is_out_of_step: bool,
    slowest: Duration,
    /// Lines that came with no request open, and have not been looked at.
    surplus: Vec<String>,
}

impl<'a> LineConnection<'a> {
    /// It takes over the session's idle driver, if there is one.
    pub fn new(config: &'a Requests, session: &'a Session, member: &Member) -> Result<Self> {
        let command = config.run.as_ref().map(|run| member.shell.command(run));
        let idle = command.as_ref().and_then(|it| session.driver.take::<Conversation>(it));
        let (opening, talk) = match idle {
            Some((mut talk, is_open)) => (talk.resume(session, is_open), talk),
            None => {
                let peer = match command.clone() {
                    Some(command) => LinePeer::start(session, command),
                    None => LinePeer::connect(session, member.port.context("there is no port")?),
                };
                (None, Conversation::new(config, session, peer?)?)
            }
        };
        Ok(LineConnection {
            config,
            session,
            command,
            talk,
            opening,
            sent_ahead: VecDeque::new(),
            last_verb: Verb::Put,
            is_out_of_step: false,
            slowest: Duration::ZERO,
            surplus: Vec::new(),
        })
    }
}

impl Connection for LineConnection<'_> {
    fn ask(&mut self, request: &Request, deadline: &Deadline) -> Result<Reply, Silence> {
        let began = Instant::now();
        self.last_verb = request.verb;
        let question = match self.sent_ahead.pop_front() {
            Some(sent) => sent,
            None => self.talk.question(request).inspect(|it| self.talk.peer.send(&it.lines))?,
        };
        if let Some(open) = self.opening.take()
            && let refused @ Reply::Refused(_) = self.talk.answer(open, deadline)?
        {
            self.is_out_of_step = true;
            return Ok(refused);
        }
        let reply = self.talk.answer(question, deadline)?;
        self.slowest = self.slowest.max(began.elapsed());
        self.is_out_of_step =
            matches!(&reply, Reply::Refused(it) if it.outcome == OpOutcome::InDoubt);
        Ok(reply)
    }

    fn take_id(&mut self) -> Option<String> {
        self.talk.id.take()
    }

    fn send_ahead(&mut self, requests: &[Request]) {
        let questions = requests.iter().map(|it| self.talk.question(it));
        if let Ok(questions) = questions.collect::<Result<Vec<_>, _>>() {
            self.talk.peer.send(&String::from_iter(questions.iter().map(|it| &*it.lines)));
            self.sent_ahead.extend(questions);
        }
    }

    fn awaited(&self) -> String {
        match self.config.exchange(self.last_verb) {
            Some((_, TextOr::Text(ack))) => {
                format!("line equal to {:?}", ack.trim_end_matches('\n'))
            }
            Some((_, TextOr::Map(pattern))) => format!("line that matches {:?}", pattern.matches),
            None => "line that gives the value or its absence".to_owned(),
        }
    }

    fn is_out_of_step(&self) -> bool {
        self.is_out_of_step
    }

    /// An ack with no request open means that each later request would count as acknowledged too early.
    fn surplus_answers(&mut self) -> Option<String> {
        let lines = [std::mem::take(&mut self.surplus), self.talk.peer.take_unread()].concat();
        lines.iter().for_each(|line| self.talk.log(line));
        let acks = Vec::from_iter(lines.iter().filter(|line| self.talk.is_anonymous_ack(line)));
        let ack = text::excerpt(acks.first()?);
        Some(format!(
            "the target gave at least {} {ack:?} with no request open, such as a greeting, so acks \
             cannot be matched to requests\nhave it name the key in its answer, and write \
             `ack: {ack} {{key}}`; or if it answers each of several lines, list them all in `ack`",
            text::count(acks.len(), "surplus line")
        ))
    }

    fn linger(&mut self, may_exit: bool) -> Result<()> {
        let may_be_surplus = self.talk.has_anonymous_acks()
            && self.last_verb != Verb::Get
            && !self.session.spec.shortcuts.hurries;
        let wait = match may_exit && self.talk.peer.close_input()? {
            true => self.session.timeouts.op.0,
            false if may_be_surplus => SURPLUS_WAIT + 2 * self.slowest,
            false => Duration::ZERO,
        };
        let (deadline, mut acks) = (self.session.deadline(wait), 0);
        while acks < SURPLUS_ACKS_COUNTED
            && let Ok(line) = self.talk.peer.line(&deadline)
        {
            if self.talk.is_anonymous_ack(&line) {
                acks += 1;
                self.surplus.push(line);
            } else {
                self.talk.log(&line);
            }
        }
        Ok(())
    }

    fn leave(self: Box<Self>) -> Result<()> {
        let LineConnection { session, command, mut talk, .. } = *self;
        let is_kept = session.driver.is_enabled && !talk.has_stray_ack;
        match command.zip(talk.peer.process().cloned()).filter(|_| is_kept) {
            Some((command, process)) => session.driver.put(command, process, talk),
            None => talk.peer.leave(&session.deadline(session.timeouts.check.0)),
        }
    }

    fn hang_up(&mut self) -> Result<()> {
        self.talk.peer.hang_up()
    }
}
