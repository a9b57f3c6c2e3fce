//! Any program, described by five pieces of shell text.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use crashfarm_agent::protocol::{Answer, Exit, Request, Spawn};
use crashfarm_core::{Dump, Promise, Symptom, TargetFailure, text};
use crashfarm_image::RootSpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{Abilities, Access, Target, TargetConfig};
use super::server::{DumpOutput, Running, exited_early, never_ready};
use crate::machine::{Finished, Process, Session, Shell};
use crate::output::Lines;
use crate::settings::{Common, check_not_blank};
use crate::yaml::{Cursor, Error};

const READY_PAUSE: Duration = Duration::from_millis(20);
const CALM_LOOKS: u32 = 3;
const SHOWN_DUMP_LINES: usize = 4;
/// The status of a command whose reader, such as `head`, had had enough.
const KILLED_BY_SIGPIPE: Exit = Exit::Code(141);

/// Shell commands, each run in the guest by `sh -e`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CommandConfig {
    /// Makes the starting files on empty volumes. It may be crashed too, and then runs again.
    pub setup: Option<String>,
    /// Runs a server in the foreground, and again after each crash.
    pub start: Option<String>,
    /// Polled after `start` until it exits 0.
    pub ready: Option<String>,
    /// Prints KEY VALUE lines. An exit other than 0 is a finding.
    pub dump: Option<String>,
    /// An exit other than 0 is a finding.
    pub check: Option<String>,
}

impl TargetConfig for CommandConfig {
    fn abilities(&self) -> Abilities<'_> {
        Abilities {
            wal_volume: None,
            has_server: self.start.is_some(),
            has_repeatable_setup: self.setup.is_some(),
            has_users_check: self.check.is_some(),
            is_built_in: false,
        }
    }

    fn allows(&self, access: Access) -> bool {
        matches!(access, Access::Commands { .. })
    }

    fn shell_texts(&self) -> Vec<(&'static str, &str)> {
        let CommandConfig { setup, start, ready, dump, check } = self;
        let all = [
            ("setup", setup),
            ("start", start),
            ("ready", ready),
            ("dump", dump),
            ("check", check),
        ];
        all.into_iter().filter_map(|(key, text)| Some((key, text.as_deref()?))).collect()
    }

    fn validate(&self, common: Common<'_>, at: &Cursor) -> Result<(), Error> {
        let CommandConfig { start, ready, dump, check, .. } = self;
        for (key, text) in self.shell_texts() {
            check_not_blank(Some(text), &at.at(key))?;
        }
        at.at("ready")
            .key()
            .ensure(ready.is_none() || start.is_some(), "there is no `start` to wait for")?;
        let promise = common.promise;
        match promise {
        Promise::Durable | Promise::Prefix if dump.is_none() => Err(at
            .error(format_args!("the promise `{promise}` cannot be checked without `dump`"))
            .note("add a `dump` that prints KEY VALUE lines, or use `promise: consistent`")),
        _ => at.ensure(
            start.is_some() || dump.is_some() || check.is_some(),
            "the promise `consistent` needs `start`, `dump` or `check`, or nothing would be tested",
        ),
    }
    }

    fn install(&self, _: &mut RootSpec, _: &Path) -> Result<()> {
        Ok(())
    }

    fn build(&self, common: Common<'_>, access: Access) -> Box<dyn Target> {
        let port = if let Access::Commands { port } = access { port } else { None };
        Box::new(Commands { config: self.clone(), shell: Shell::new(common), port })
    }
}

struct Commands {
    config: CommandConfig,
    shell: Shell,
    port: Option<u16>,
}

impl Commands {
    fn await_ready(&self, session: &Session, server: &Process, ready: &str) -> Result<()> {
        let deadline = session.deadline(session.timeouts.start.0);
        loop {
            // A server that puts itself in the background exits with 0, and may yet get ready.
            if let Some(exit) = server.wait(READY_PAUSE)? {
                if !exit.is_success() {
                    return Err(exited_early(session, exit));
                }
                std::thread::sleep(READY_PAUSE);
            }
            let answer =
                session.run(self.shell.command(ready), deadline.remaining().unwrap_or_default())?;
            if answer.is_success() {
                return Ok(());
            }
            if deadline.has_passed() {
                return Err(match server.wait(Duration::ZERO)? {
                    Some(exit) => exited_early(session, exit),
                    None => never_ready(session, &format!("`ready` {}", answer.ending())),
                });
            }
        }
    }

    /// With no `ready` to ask, a server has started once it listens on the workload's port, or,
    /// if there is none, once the machine has nothing left to do.
    fn await_settled(&self, session: &Session, server: &Process) -> Result<()> {
        let (deadline, mut calm_looks) = (session.deadline(session.timeouts.start.0), 0);
        while calm_looks < CALM_LOOKS && server.wait(Duration::ZERO)?.is_none_or(Exit::is_success) {
            std::thread::sleep(READY_PAUSE);
            let ask = Request::IsSettled { port: self.port };
            let is_calm =
                matches!(session.call("watching the server start", ask)?, Answer::IsSettled(true));
            calm_looks = if is_calm { calm_looks + 1 } else { 0 };
            if deadline.has_passed() {
                return Err(never_ready(session, "the scenario has no `ready` command to ask"));
            }
        }
        Ok(())
    }

    /// Runs `dump` or `check`.
    fn run(&self, session: &Session, name: &str, text: &str) -> Result<Finished> {
        let finished = session.run(self.shell.command(text), session.timeouts.check.0)?;
        Ok(finished.or_failure(&format!("`{name}`"))?)
    }
}

impl Target for Commands {
    fn setup(&self) -> Vec<Spawn> {
        self.config.setup.iter().map(|text| self.shell.command(text)).collect()
    }

    fn setup_again(&self) -> Vec<Spawn> {
        // A folder that is already there must not keep the rest from running, unless that is how
        // the setup means to learn that it has run before.
        let tests_mkdir = |command: &str| {
            command.contains("mkdir ")
                && (command.trim().starts_with("if ") || command.contains("||"))
        };
        let again = |text: &str| match text.split([';', '\n']).any(tests_mkdir) {
            true => text.to_owned(),
            false => format!("mkdir() {{ command mkdir -p \"$@\"; }}\n{text}"),
        };
        self.config.setup.iter().map(|text| self.shell.command(&again(text))).collect()
    }

    fn start(&self, session: &Session) -> Result<Running> {
        let Some(start) = &self.config.start else {
            return Ok(Running::default());
        };
        let log = session.log().clone();
        let server = session.spawn(self.shell.command(start), move |_, bytes| log.push(bytes))?;
        match &self.config.ready {
            Some(ready) => self.await_ready(session, &server, ready)?,
            None => self.await_settled(session, &server)?,
        }
        match server.wait(Duration::ZERO)? {
            Some(exit) if !exit.is_success() => Err(exited_early(session, exit)),
            _ => Ok(Running::of(server)),
        }
    }

    fn dump(&self, session: &Session, running: &mut Running) -> Result<Option<Dump>> {
        let Some(dump) = &self.config.dump else {
            return Ok(None);
        };
        let finished = self.run(session, "dump", dump)?;
        let lines = finished.stdout.split(|&byte| byte == b'\n').take(SHOWN_DUMP_LINES);
        let first_lines = lines.map(|line| text::excerpt(&text::decode(line)) + "\n").collect();
        running.last_dump = DumpOutput { first_lines, stderr: finished.stderr() };
        Ok(Some(
            parse_dump(finished.stdout)
                .map_err(|cause| TargetFailure::new(Symptom::Inconsistent, cause.0, cause.1))?,
        ))
    }

    fn check(&self, session: &Session, _: &mut Running) -> Result<()> {
        self.config.check.iter().try_for_each(|check| self.run(session, "check", check).map(drop))
    }

    fn check_alive(&self, session: &Session, running: &Running) -> Result<()> {
        match &self.config.ready {
            // A server that has put itself in the background can only be asked.
            Some(ready) if running.exit(session)?.is_some_and(Exit::is_success) => {
                self.run(session, "ready", ready).map(drop)
            }
            _ => running.check_alive(session),
        }
    }

    fn check_dump_pipes(&self, session: &Session, running: &Running) -> Result<()> {
        // A missing file is something that a dump shows, and the judge weighs.
        let is_error = |line: &str| !line.trim().is_empty() && !line.contains("No such file");
        let has_error = running.last_dump.stderr.lines().any(is_error);
        let Some(dump) = self.config.dump.as_ref().filter(|dump| has_error && dump.contains('|'))
        else {
            return Ok(());
        };
        let again =
            session.run(self.shell.command_with_pipefail(dump), session.timeouts.check.0)?;
        if again.exit == Some(KILLED_BY_SIGPIPE) {
            return Ok(());
        }
        Ok(again.or_failure("a command in a pipe of `dump`").map(drop)?)
    }
}

/// `KEY VALUE` lines. The error is what is wrong, and the line that shows it.
fn parse_dump(mut output: Vec<u8>) -> Result<Dump, (String, String)> {
    output.push(b'\n');
    let lines = Lines::default()
        .push(&output)
        .map_err(|error| (format!("in the dump, {error}"), String::new()))?;
    let mut dump = Dump::new();
    for line in lines.iter().map(|line| line.trim()).filter(|line| !line.is_empty()) {
        let (key, value) = line.split_once([' ', '\t']).unwrap_or((line, ""));
        if dump.insert(key.to_owned(), value.trim_start().to_owned()).is_some() {
            return Err(("the dump repeats a key".to_owned(), text::excerpt(line)));
        }
    }
    Ok(dump)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dump_is_keys_and_values() {
        let dump = parse_dump(b"a 1\r\n\n  \nb\t\xff\nempty \nlast  2 3".to_vec()).unwrap();
        let rows: Vec<_> = dump.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        assert_eq!(rows, [("a", "1"), ("b", "\\xff"), ("empty", ""), ("last", "2 3")]);
    }

    #[test]
    fn a_repeated_key_is_refused() {
        assert_eq!(parse_dump(b"a 1\na 1\n".to_vec()).unwrap_err().0, "the dump repeats a key");
    }
}
