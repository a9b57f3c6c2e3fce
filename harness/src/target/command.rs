//! Any program, described by five pieces of shell text.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use crashfarm_agent::protocol::{Exit, Request, Spawn};
use crashfarm_image::RootSpec;

use super::{Problem, Running, Shell, Target, exited_early, never_ready};
use crate::judge::{Dump, Violation};
use crate::scenario::{self, Kind, Scenario, Workload};
use crate::text::{self, Lines};
use crate::vm::{Finished, Process, Session};

const READY_PAUSE: Duration = Duration::from_millis(20);
const CALM_LOOKS: u32 = 3;

#[derive(Clone)]
pub struct Commands {
    config: scenario::Command,
    shell: Shell,
    port: Option<u16>,
}

impl Commands {
    pub fn new(config: &scenario::Command, scenario: &Scenario) -> Commands {
        let port = match &scenario.workload {
            Workload::Requests(requests) => requests.port,
            _ => None,
        };
        Commands { config: config.clone(), shell: Shell::new(scenario), port }
    }

    fn await_ready(&self, session: &Session, server: &Process, ready: &str) -> Result<(), Problem> {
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
    /// if there is none, once the guest has nothing left to do.
    fn await_settled(&self, session: &Session, server: &Process) -> Result<(), Problem> {
        let read = |path: &str| {
            session.text("watching the server start", Request::Read { path: path.to_owned() })
        };
        let (deadline, mut calm_looks) = (session.deadline(session.timeouts.start.0), 0);
        while calm_looks < CALM_LOOKS && server.wait(Duration::ZERO)?.is_none_or(Exit::is_success) {
            std::thread::sleep(READY_PAUSE);
            let is_calm = match self.port {
                Some(port) => {
                    is_listening(&(read("/proc/net/tcp")? + &read("/proc/net/tcp6")?), port)
                }
                // The one process that runs is the agent.
                None => read("/proc/stat")?.contains("procs_running 1\nprocs_blocked 0\n"),
            };
            calm_looks = if is_calm { calm_looks + 1 } else { 0 };
            if deadline.has_passed() {
                return Err(never_ready(session, "the scenario has no `ready` command to ask"));
            }
        }
        Ok(())
    }

    /// Runs `dump` or `check`, whose failure is a finding.
    fn examine(&self, session: &Session, name: &str, text: &str) -> Result<Finished, Problem> {
        let finished = session.run(self.shell.command(text), session.timeouts.check.0)?;
        if finished.is_success() {
            return Ok(finished);
        }
        let hung = finished.exit.is_none() && !finished.printed_too_much();
        let kind = if hung { Kind::Hang } else { Kind::Corrupt };
        Err(Violation::new(kind, format!("`{name}` {}", finished.ending()), finished.complaint())
            .into())
    }
}

impl Target for Commands {
    fn install(&self, _: &mut RootSpec, _: &Path) -> Result<()> {
        Ok(())
    }

    fn setup(&self) -> Vec<Spawn> {
        self.config.setup.iter().map(|text| self.shell.command(text)).collect()
    }

    fn start(&self, session: &Session) -> Result<Running, Problem> {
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
            _ => Ok(Running { server: Some(server), connection: None }),
        }
    }

    fn dump(&self, session: &Session, _: &mut Running) -> Result<Option<Dump>, Problem> {
        let Some(dump) = &self.config.dump else {
            return Ok(None);
        };
        let output = self.examine(session, "dump", dump)?.stdout;
        Ok(Some(
            parse_dump(output).map_err(|cause| Violation::new(Kind::Corrupt, cause.0, cause.1))?,
        ))
    }

    fn check(&self, session: &Session, _: &mut Running) -> Result<(), Problem> {
        self.config
            .check
            .iter()
            .try_for_each(|check| self.examine(session, "check", check).map(drop))
    }

    fn plain(&self) -> Box<dyn Target> {
        Box::new(self.clone())
    }
}

/// Reads a table in the format of /proc/net/tcp, where state 0A is "listening".
fn is_listening(table: &str, port: u16) -> bool {
    let local_end = format!(":{port:04X}");
    table.lines().any(|row| {
        matches!(row.split_whitespace().collect::<Vec<_>>()[..], [_, local, _, "0A", ..] if local.ends_with(&local_end))
    })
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
