//! One line for each write, to a TCP port or to a command's input, and one line back.

mod client;
mod keys;
mod peer;

use anyhow::Result;
use crashfarm_agent::protocol::Request;

use super::interface::{CLIENTS_MAX, Length, OPS_MAX, Workload, WorkloadContext};
use crate::settings::check_not_blank;
use crate::target::Access;
use crate::yaml::{Cursor, Error, Size, SizeRange};
use client::Client;
pub use keys::Requests;

const VALUE_SIZE_MAX: Size = Size::mib(8);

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

    fn takes_any_value_size(&self) -> bool {
        self.value_size.is_none()
    }

    fn shell_texts(&self) -> Vec<(&'static str, &str)> {
        self.run.iter().map(|run| ("run", &**run)).collect()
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
        if let Some(SizeRange { min, max }) = self.value_size {
            let at = at.at("value_size");
            at.ensure(min <= max, format_args!("`min` is {min}, more than `max`, {max}"))?;
            [min, max]
                .into_iter()
                .try_for_each(|it| at.ensure_within(it, Size(1), VALUE_SIZE_MAX))?;
        }
        match (self.port, &self.run) {
            (None, None) => return Err(at.error("needs `port` or `run`")),
            (Some(_), Some(_)) => {
                return Err(at.error("takes `port` or `run`, not both; `null` deletes one"));
            }
            (Some(port), None) => at.at("port").ensure_within(port, 1, u16::MAX)?,
            (None, run) => check_not_blank(run.as_deref(), &at.at("run"))?,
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
        context.with_clients(self.clients, |client| Client::connect(self, context, client)?.work())
    }
}
