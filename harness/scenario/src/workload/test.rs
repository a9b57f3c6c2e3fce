//! A test of a suite that runs itself again, and then serves two requests: `work` and `read`.
//!
//! `crashfarm test --help` has the lines.

use anyhow::{Context, Result};
use crashfarm_agent::protocol::Spawn;
use crashfarm_config::yaml::{Cursor, Error};
use crashfarm_core::{Dump, Symptom, TargetFailure, text};
use crashfarm_machine::{Deadline, Driver, Session};
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::announcements::{Announcement, Announcer, parse};
use super::interface::{Length, Sent, Workload, WorkloadContext};
use super::peer::{LinePeer, Silence};
use super::visit::Visit;
use crate::target::{Access, Member};

/// Its `work` may be written to go on until something stops it.
const DRY_RUN_OPS: u64 = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Test {
    /// The program and its arguments. It gets crashfarm's own environment.
    pub run: Vec<String>,
}

/// A running test. Between two requests it has closed its store.
struct Served {
    peer: LinePeer,
}

impl Driver for Served {
    fn can_reopen(&self) -> bool {
        true
    }

    fn let_go(&mut self, _: &Deadline) -> Result<bool> {
        Ok(true)
    }
}

/// The text of a word. `+` is the empty one.
fn decode(word: &str) -> String {
    text::decode(&Vec::from_iter(percent_decode_str(word.trim_start_matches('+'))))
}

/// What to do after one of a test's lines.
enum Heard {
    /// It was only meant for the log.
    Other,
    Taken,
    /// The test waits for our word.
    Answer,
    Stop,
}

impl Test {
    fn command(&self, member: &Member) -> Spawn {
        member
            .shell
            .clone()
            .with_variable("CRASHFARM_CHILD", 1)
            .in_own_environment()
            .program(&self.run)
    }

    /// Has the test call one of its two functions. Returns how that has failed, if it has.
    fn call(
        &self,
        (session, member): (&Session, &Member),
        function: &str,
        mut hear: impl FnMut(&str) -> Result<Heard>,
    ) -> Result<Option<TargetFailure>> {
        let command = self.command(member);
        let mut peer = match session.driver.take::<Served>(&command) {
            Some((served, _)) => served.peer,
            None => LinePeer::start(session, command.clone())?,
        };
        peer.log_to(session.log());
        peer.send(&format!("{function} /data\n"));
        let timeout = if function == "work" { session.timeouts.op } else { session.timeouts.check };
        let mut deadline = session.deadline(timeout.0 + session.timeouts.start.0);
        let (symptom, ending) = loop {
            let line = match peer.line(&deadline) {
                Ok(line) => line,
                Err(Silence::Timeout) => {
                    break (Symptom::TimedOut, "does not return in time".to_owned());
                }
                Err(Silence::Broken(cause)) => {
                    break (Symptom::Error, format!("does not return: {cause}"));
                }
            };
            match &*line {
                "" => {}
                "@error" => break (Symptom::Error, "fails".to_owned()),
                "@done" => {
                    let process = peer.process().context("the test is no process")?.clone();
                    return match session.driver.is_enabled && session.spec.shortcuts.reopens {
                        true => {
                            session.driver.put(command, process, Served { peer }).map(|()| None)
                        }
                        false => peer.leave(&deadline).map(|()| None),
                    };
                }
                line => match hear(line)? {
                    Heard::Other => session.log().push(format!("{line}\n").as_bytes()),
                    Heard::Taken => {}
                    Heard::Answer => {
                        peer.send("go\n");
                        deadline = session.deadline(timeout.0);
                    }
                    Heard::Stop => return peer.hang_up().map(|()| None),
                },
            }
        };
        session.drain()?;
        peer.hang_up()?;
        Ok(Some(TargetFailure::new(symptom, format!("`{function}` {ending}"), session.log_tail())))
    }
}

impl Workload for Test {
    fn access(&self) -> Access {
        Access::Commands { port: None }
    }

    fn length(&self) -> Length {
        Length::SelfPaced
    }

    fn dry_run_ops(&self) -> u64 {
        DRY_RUN_OPS
    }

    fn validate(&self, at: &Cursor) -> Result<(), Error> {
        at.at("run").ensure(!self.run.is_empty(), "needs a program")
    }

    fn can_reopen(&self) -> bool {
        true
    }

    fn reads_back(&self) -> bool {
        true
    }

    fn read_back(&self, visit: &Visit<'_>, _: Sent<'_>) -> Result<Dump> {
        let (mut dump, mut repeated) = (Dump::new(), None);
        let failure = self.call((visit.session, visit.member), "read", |line| {
            let Some((key, value)) = line.strip_prefix("@pair ").and_then(|it| it.split_once(' '))
            else {
                return Ok(Heard::Other);
            };
            repeated =
                repeated.take().or(dump.insert(decode(key), decode(value)).map(|_| decode(key)));
            Ok(Heard::Taken)
        })?;
        let twice = |key| TargetFailure::new(Symptom::Inconsistent, "`read` repeats a key", key);
        failure.or(repeated.map(twice)).map_or(Ok(dump), |it| Err(it.into()))
    }

    fn drive(&self, context: &WorkloadContext<'_>) -> Result<()> {
        let WorkloadContext { session, target, history, scheduler, .. } = context;
        let mut announcer = Announcer::new(context);
        let failure = self.call((session, &target.members()[0]), "work", |line| {
            let is_over = scheduler.is_halted() || scheduler.remaining() == 0;
            let heard = parse(line, decode).and_then(|announced| match announced {
                None => Ok(Heard::Other),
                Some((_, Announcement::Try(_))) if is_over => Ok(Heard::Stop),
                Some((client, it)) => announcer.record(client, it).map(|()| Heard::Answer),
            });
            Ok(heard.unwrap_or_else(|error| {
                history.invalidate(format!(
                    "the test's line {:?} is wrong: {error:#}",
                    text::excerpt(line)
                ));
                Heard::Stop
            }))
        })?;
        failure.into_iter().for_each(|it| history.give_up(it.summary));
        Ok(())
    }
}
