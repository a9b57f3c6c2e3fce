//! Sending lines, and matching the lines that come back to them.

use std::time::{Duration, Instant};

use anyhow::Result;
use crashfarm_core::{OpOutcome, text};
use crashfarm_machine::{Deadline, Session};

use super::expected::{Expected, lines_of};
use super::keys::{Answer, Requests};
use crate::workload::keyed::text_or::TextOr;
use crate::workload::keyed::{Connection, Refusal, Reply, Request, Verb, template};
use crate::workload::peer::{LinePeer, Silence};

/// After its last answer a client waits for a surplus one: this long, and twice its slowest request.
const SURPLUS_WAIT: Duration = Duration::from_millis(100);
/// A target that splits a long line may have thousands of surplus answers still to give.
const SURPLUS_ACKS_COUNTED: usize = 5;
/// Redis answers a delete with the number of keys that it has removed.
const REDIS_DELETE_ACKS: [&str; 2] = [":0", ":1"];

/// The answers that a request may get, each with what it means.
type Answers = Vec<(Meaning, Expected)>;

pub struct LineConnection<'a> {
    config: &'a Requests,
    session: &'a Session,
    peer: LinePeer,
    last_verb: Verb,
    is_out_of_step: bool,
    slowest: Duration,
    /// The acks that look the same for every request, so that only their place tells which they answer.
    anonymous_acks: Vec<Expected>,
    /// Lines that came with no request open, and have not been looked at.
    surplus: Vec<String>,
}

#[derive(Clone, Copy)]
enum Meaning {
    Failed,
    Found,
    Absent,
    Done,
}

impl<'a> LineConnection<'a> {
    pub fn new(config: &'a Requests, session: &'a Session, peer: LinePeer) -> Result<Self> {
        let verbs = [Verb::Put, Verb::Batch, Verb::Delete, Verb::Checkpoint];
        let acks = verbs.into_iter().filter_map(|verb| Some(config.exchange(verb)?.1));
        let anonymous = acks.filter(|ack| !template::has_placeholder(ack.text()));
        let anonymous_acks =
            anonymous.map(|ack| Expected::new(ack, &[], false)).collect::<Result<_, _>>()?;
        let (slowest, surplus) = (Duration::ZERO, Vec::new());
        Ok(LineConnection {
            config,
            session,
            peer,
            last_verb: Verb::Put,
            is_out_of_step: false,
            slowest,
            anonymous_acks,
            surplus,
        })
    }

    /// The lines to send, and the answers that may come. Of two that end on one line, the first counts.
    fn prepare(&self, request: &Request) -> Result<(&'a str, Answers), regex_lite::Error> {
        let (config, pairs) = (self.config, &request.pairs);
        let expect = |answer: &Answer| Expected::new(answer, pairs, request.verb == Verb::Get);
        let fail = config.fail.as_ref().map(|fail| Expected::failure(fail, pairs)).transpose()?;
        let mut answers = Vec::from_iter(fail.map(|fail| (Meaning::Failed, fail)));
        if let (Verb::Get, Some(get)) = (request.verb, &config.get) {
            let (send, found, absent) = get.parts();
            let found = found.map_or_else(|| Ok(Expected::any_value()), expect)?;
            let absent = absent.map_or_else(|| Ok(Expected::any_absence()), expect)?;
            // A value may be followed by the very line that alone means absence.
            let place = answers.len() + usize::from(found.line_count() > absent.line_count());
            answers.push((Meaning::Found, found));
            answers.insert(place, (Meaning::Absent, absent));
            return Ok((send, answers));
        }
        let (send, ack) = config.exchange(request.verb).unwrap_or((&config.send, &config.ack));
        answers.insert(0, (Meaning::Done, expect(ack)?));
        if request.verb == Verb::Delete && matches!(config.delete, Some(TextOr::Text(_))) {
            answers.extend(REDIS_DELETE_ACKS.map(|ack| (Meaning::Done, Expected::exactly(ack))));
        }
        Ok((send, answers))
    }

    fn is_anonymous_ack(&self, line: &str) -> bool {
        self.anonymous_acks.iter().any(|ack| ack.ends_with(line))
    }

    fn log(&self, line: &str) {
        self.session.log().push(format!("answer: {}\n", text::excerpt(line)).as_bytes());
    }
}

impl Connection for LineConnection<'_> {
    /// Lines that end no answer go to the log.
    fn ask(&mut self, request: &Request, deadline: &Deadline) -> Result<Reply, Silence> {
        let (send, mut answers) =
            self.prepare(request).map_err(|it| Silence::Broken(it.to_string()))?;
        let lines = lines_of(send).map(|line| template::fill(line, &request.pairs) + "\n");
        let began = Instant::now();
        self.last_verb = request.verb;
        self.peer.send(&lines.collect::<String>());
        loop {
            let line = self.peer.line(deadline)?;
            self.slowest = self.slowest.max(began.elapsed());
            let complete = answers.iter_mut().find_map(|(meaning, expected)| {
                expected.take(&line).then(|| (*meaning, expected.value.take()))
            });
            match complete {
                Some((Meaning::Done, _)) => return Ok(Reply::Done),
                Some((Meaning::Found, value)) => {
                    return Ok(Reply::Value(Some(value.unwrap_or_default())));
                }
                Some((Meaning::Absent, _)) => return Ok(Reply::Value(None)),
                Some((Meaning::Failed, _)) => {
                    self.log(&line);
                    let text = text::excerpt(&line);
                    // The target may yet carry out the lines after the one that it has refused.
                    self.is_out_of_step = lines_of(send).count() > 1;
                    let outcome =
                        if self.is_out_of_step { OpOutcome::InDoubt } else { OpOutcome::Failed };
                    return Ok(Reply::Refused(Refusal { text, outcome, is_busy: false }));
                }
                None if request.verb == Verb::Get && line.starts_with('$') => {}
                None => self.log(&line),
            }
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
        let lines = [std::mem::take(&mut self.surplus), self.peer.take_unread()].concat();
        lines.iter().for_each(|line| self.log(line));
        let acks: Vec<&String> = lines.iter().filter(|line| self.is_anonymous_ack(line)).collect();
        let ack = text::excerpt(acks.first()?);
        Some(format!(
            "the target gave at least {} {ack:?} with no request open, such as a greeting, so acks \
             cannot be matched to requests\nhave it name the key in its answer, and write \
             `ack: {ack} {{key}}`; or if it answers each of several lines, list them all in `ack`",
            text::count(acks.len(), "surplus line")
        ))
    }

    fn linger(&mut self, may_exit: bool) -> Result<()> {
        let wait = match may_exit && self.peer.close_input()? {
            true => self.session.timeouts.op.0,
            false if self.anonymous_acks.is_empty() || self.last_verb == Verb::Get => {
                Duration::ZERO
            }
            false => SURPLUS_WAIT + 2 * self.slowest,
        };
        let (deadline, mut acks) = (self.session.deadline(wait), 0);
        while acks < SURPLUS_ACKS_COUNTED
            && let Ok(line) = self.peer.line(&deadline)
        {
            if self.is_anonymous_ack(&line) {
                acks += 1;
                self.surplus.push(line);
            } else {
                self.log(&line);
            }
        }
        Ok(())
    }

    fn leave(&mut self) -> Result<()> {
        self.peer.leave(&self.session.deadline(self.session.timeouts.check.0))
    }

    fn hang_up(&mut self) -> Result<()> {
        self.peer.hang_up()
    }
}
