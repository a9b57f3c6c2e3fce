//! One line for each write, to a TCP port or to a command's input, and one line back.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use crashfarm_agent::protocol::Request;
use crashfarm_core::{OpOutcome, text};
use rand::RngExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{CLIENTS_MAX, Length, OPS_MAX, Workload, WorkloadContext};
use super::peer::{Peer, Silence};
use crate::machine::Session;
use crate::output::Lines;
use crate::settings::check_not_blank;
use crate::target::Access;
use crate::yaml::{Cursor, Error};

const OVERWRITE_SHARE: f64 = 0.4;
/// A client gives up after this many requests in a row have gone unanswered.
const SILENCES_MAX: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Requests {
    /// The TCP port in the guest that takes the lines. Give this or `run`.
    pub port: Option<u16>,
    /// A long-lived command that takes the lines on its input. Give this or `port`.
    pub run: Option<String>,
    /// The line to send, with {key} and {value} in it.
    pub send: String,
    /// The whole line that acknowledges the write. It may hold {key} and {value}.
    pub ack: String,
    /// The start of a line that reports an error.
    pub fail: Option<String>,
    /// Operations over all clients, in each round.
    #[serde(default = "Requests::default_ops")]
    pub ops: u64,
    /// Concurrent clients, 64 at most.
    #[serde(default = "Requests::default_clients")]
    pub clients: u32,
}

impl Requests {
    fn default_ops() -> u64 {
        100
    }

    fn default_clients() -> u32 {
        1
    }
}

impl Requests {
    fn peer(&self, context: &WorkloadContext<'_>) -> Result<Peer> {
        match &self.run {
            Some(run) => Peer::start(context.session, context.shell.command(run)),
            None => Peer::connect(context.session),
        }
    }

    /// Sends one write. Lines that are neither its ack nor a failure go to the log.
    fn exchange(
        &self,
        session: &Session,
        peer: &mut Peer,
        lines: &mut Lines,
        key: &str,
        value: &str,
    ) -> Result<OpOutcome, Silence> {
        let fill = |template: &str| template.replace("{key}", key).replace("{value}", value);
        let (ack, fail) = (fill(&self.ack), self.fail.as_deref().map(fill));
        let deadline = session.deadline(session.timeouts.op.0);
        peer.send(&format!("{}\n", fill(&self.send)));
        loop {
            let received = lines.push(&peer.receive(&deadline)?);
            for line in
                received.map_err(|error| Silence::Broken(format!("in the answer, {error}")))?
            {
                if line == ack {
                    return Ok(OpOutcome::Acked);
                }
                session.log().push(format!("answer: {}\n", text::excerpt(&line)).as_bytes());
                if fail.as_ref().is_some_and(|fail| line.starts_with(fail)) {
                    return Ok(OpOutcome::Failed);
                }
            }
        }
    }

    fn work(&self, context: &WorkloadContext<'_>, client: u32) -> Result<()> {
        let session = context.session;
        let (mut peer, mut lines) = (self.peer(context)?, Lines::default());
        let (mut keys, mut silences, mut connections) = (Vec::<String>::new(), 0, 0);
        let mut name = context.client_name(client + 1);
        while let Some(permit) = context.scheduler.permit() {
            let mut rng = context.seed.rng(permit.number);
            if keys.is_empty() || !rng.random_bool(OVERWRITE_SHARE) {
                keys.insert(0, format!("k{}", permit.serial));
            } else {
                let chosen = rng.random_range(0..keys.len());
                keys.swap(0, chosen);
            }
            let value = format!("v{}x{:08x}", permit.serial, rng.random::<u32>());
            let op = context
                .history
                .begin(&name, BTreeMap::from([(keys[0].clone(), Some(value.clone()))]));
            match self.exchange(session, &mut peer, &mut lines, &keys[0], &value) {
                Ok(outcome) => {
                    context.history.end(op, outcome);
                    silences = 0;
                }
                // A late answer must not pass for that of the next request, so start afresh.
                Err(Silence::Timeout)
                    if context.history.has_acks() && silences + 1 < SILENCES_MAX =>
                {
                    peer.hang_up(Duration::ZERO)?;
                    (peer, lines) = (self.peer(context)?, Lines::default());
                    (silences, connections) = (silences + 1, connections + 1);
                    name = context.client_name(format_args!("{}.{connections}", client + 1));
                }
                Err(silence) => {
                    context.history.give_up(match silence {
                        Silence::Timeout => format!(
                            "no line equal to {:?} came within {}",
                            self.ack,
                            humantime::format_duration(session.timeouts.op.0)
                        ),
                        Silence::Broken(cause) => {
                            format!("{cause} before a line equal to {:?} came", self.ack)
                        }
                    });
                    return peer.hang_up(Duration::ZERO);
                }
            }
        }
        peer.hang_up(if context.scheduler.is_halted() {
            Duration::ZERO
        } else {
            session.timeouts.op.0
        })
    }
}

/// Braces are common in JSON and in Redis keys, so only near misses of a placeholder are refused.
fn check_line(line: &str, at: &Cursor) -> Result<(), Error> {
    at.ensure(!line.is_empty(), "cannot be empty")?;
    at.ensure(!line.contains(['\n', '\r']), "must be one line; the line end is added for you")?;
    for (inside, _) in line.split('{').skip(1).filter_map(|rest| rest.split_once('}')) {
        let word = inside.trim().to_lowercase();
        let resembles = |name: &&str| {
            inside != *name
                && word.len() >= 2
                && word.len() <= name.len() + 2
                && word.bytes().all(|byte| byte.is_ascii_alphanumeric())
                && (name.starts_with(&word) || strsim::damerau_levenshtein(&word, name) <= 1)
        };
        if let Some(name) = ["key", "value"].into_iter().find(resembles) {
            return Err((at.error(format_args!("unknown placeholder {{{inside}}}")))
                .note(format_args!("did you mean `{{{name}}}`?")));
        }
    }
    Ok(())
}

impl Workload for Requests {
    fn access(&self) -> Access {
        Access::Commands { port: self.port }
    }

    fn length(&self) -> Length {
        Length::Ops(self.ops)
    }

    fn dry_run_ops(&self) -> u64 {
        self.ops
    }

    fn normalize(&mut self) {
        // A block scalar ends in a newline that its author did not mean to send.
        for line in [&mut self.send, &mut self.ack].into_iter().chain(&mut self.fail) {
            line.truncate(line.trim_end_matches('\n').len());
        }
    }

    fn validate(&self, at: &Cursor) -> Result<(), Error> {
        at.at("ops").ensure_within(self.ops, 1, OPS_MAX)?;
        at.at("clients").ensure_within(self.clients, 1, CLIENTS_MAX)?;
        match (self.port, &self.run) {
            (None, None) => return Err(at.error("needs `port` or `run`")),
            (Some(_), Some(_)) => {
                return Err(at.error("takes `port` or `run`, not both; `null` deletes one"));
            }
            (Some(port), None) => at.at("port").ensure_within(port, 1, u16::MAX)?,
            (None, run) => check_not_blank(run.as_ref(), &at.at("run"))?,
        }
        let lines =
            [("send", Some(&self.send)), ("ack", Some(&self.ack)), ("fail", self.fail.as_ref())];
        for (key, line) in lines {
            if let Some(line) = line {
                check_line(line, &at.at(key))?;
            }
        }
        for placeholder in ["{key}", "{value}"] {
            at.at("send")
                .ensure(self.send.contains(placeholder), format_args!("must hold {placeholder}"))?;
        }
        at.at("fail").ensure(
            (self.fail.as_ref()).is_none_or(|fail| !self.ack.starts_with(fail)),
            "`ack` starts with this too, so an acknowledgement would also be a failure",
        )
    }

    fn drive(&self, context: &WorkloadContext<'_>) -> Result<()> {
        if let Some(port) = self.port {
            context.session.call("reaching the server's port", Request::Expose { port })?;
        }
        context.with_clients(self.clients, |client| self.work(context, client))
    }
}
