//! A target's server: waiting for it to start, and stopping it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use crashfarm_agent::protocol::{Exit, Request, Spawn};
use crashfarm_core::{Symptom, TargetFailure};

use super::sql::{Connection, DATABASE, Querier};
use crate::machine::{Process, Session};
use crate::output::Lines;

/// A target that has started.
#[derive(Default)]
pub struct Running {
    pub server: Option<Process>,
    /// It is kept, because a new connection is the dearest part of checking a database.
    pub(super) connection: Option<Connection>,
    /// What a `dump` command last printed.
    pub last_dump: DumpOutput,
}

#[derive(Default)]
pub struct DumpOutput {
    pub first_lines: String,
    pub stderr: String,
}

impl Running {
    pub(super) fn of(server: Process) -> Running {
        Running { server: Some(server), ..Running::default() }
    }

    /// Asks the server to stop, and after `timeout` kills whatever is left in the session. Returns
    /// whether it is known to have shut down in good order.
    pub fn stop(self, session: &Session, timeout: Duration) -> Result<bool> {
        drop(self.connection);
        let mut is_orderly = true;
        if let Some(server) = self.server {
            let is_daemon = server.wait(Duration::ZERO)?.is_some();
            server.signal(rustix::process::Signal::TERM)?;
            let exit = server.wait(timeout)?;
            is_orderly = !is_daemon && exit.is_some_and(Exit::is_success);
            // The server may be a child of the shell that has just ended, or have left its group.
            if !is_orderly && exit.is_some() {
                session.call("stopping the target", Request::TerminateAll { timeout })?;
            }
        }
        session.call("stopping the target", Request::KillAll).map(|_| is_orderly)
    }

    /// How the server's own process ended, if it has.
    pub(super) fn exit(&self, session: &Session) -> Result<Option<Exit>> {
        let Some(server) = &self.server else { return Ok(None) };
        session.drain()?;
        server.wait(Duration::ZERO)
    }

    pub(super) fn check_alive(&self, session: &Session) -> Result<()> {
        let Some(exit) = self.exit(session)?.filter(|exit| !exit.is_success()) else {
            return Ok(());
        };
        let summary = format!("the server {exit} after it was ready");
        Err(TargetFailure::new(Symptom::Error, summary, session.log_tail()).into())
    }

    /// Asks the usual database questions, over the kept connection.
    pub(super) fn querier<'a>(&'a mut self, session: &'a Session) -> Querier<'a> {
        Querier::of(session, DATABASE, &mut self.connection)
    }
}

/// Starts a database, and waits for the line by which both of ours say that they are ready.
pub fn start_database(session: &Session, spawn: Spawn) -> Result<Running> {
    let ready = Arc::new(AtomicBool::new(false));
    let (seen, log, mut lines) = (ready.clone(), session.log().clone(), Lines::default());
    let server = session.spawn(spawn, move |_, bytes| {
        log.push(bytes);
        let lines = lines.push(bytes).unwrap_or_default();
        let is_ready = lines.iter().any(|line| line.contains("ready to accept connections"));
        seen.fetch_or(is_ready, Ordering::SeqCst);
    })?;
    match server.wait_unless(session.timeouts.start.0, || ready.load(Ordering::SeqCst))? {
        Some(exit) => Err(exited_early(session, exit)),
        None if ready.load(Ordering::SeqCst) => Ok(Running::of(server)),
        None => Err(never_ready(session, "")),
    }
}

pub fn exited_early(session: &Session, exit: Exit) -> anyhow::Error {
    let summary = format!("the server {exit} before it was ready");
    TargetFailure::new(Symptom::ExitedEarly, summary, session.log_tail()).into()
}

pub fn never_ready(session: &Session, last_answer: &str) -> anyhow::Error {
    let summary = format!("the server was not ready within {}", session.timeouts.start);
    let output = format!("{}\n{last_answer}", session.log_tail());
    TargetFailure::new(Symptom::TimedOut, summary, output.trim()).into()
}
