//! A target's server: waiting for it to start, and stopping it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use crashfarm_agent::protocol::{Exit, Spawn};
use crashfarm_config::output::Lines;
use crashfarm_core::{Symptom, TargetFailure};
use crashfarm_machine::{Process, Session};

use super::cluster::Member;
use super::sql::{Connection, DATABASE, Querier};

/// A target that has started.
#[derive(Default)]
pub struct Running {
    /// One for each member of a cluster.
    pub servers: Vec<Process>,
    /// The member that has not been started, if there is one.
    pub absent: Option<usize>,
    /// It is kept, because a new connection is the dearest part of checking a database.
    pub(super) connection: Option<Connection>,
    /// What a `dump` command last printed.
    pub last_dump: DumpOutput,
    pub(super) was_dumped: bool,
    /// Whether its dump is one that those of crash states are compared with.
    pub is_reference: bool,
    /// What the workload had printed before the crash, for the user's `check`.
    pub printed: String,
}

#[derive(Default)]
pub struct DumpOutput {
    pub first_lines: String,
    pub stderr: String,
    /// Whether the workload read the keys back, so that no `dump` ran.
    pub is_read_back: bool,
}

impl Running {
    pub(super) fn of(server: Process) -> Running {
        Running { servers: vec![server], ..Running::default() }
    }

    /// Those of a target's members that have been started.
    pub fn present<'a>(&self, members: &'a [Member]) -> Vec<&'a Member> {
        members.iter().enumerate().filter(|it| Some(it.0) != self.absent).map(|it| it.1).collect()
    }

    /// Asks the servers to stop, and after `timeout` kills whatever is left in the session. Returns
    /// whether they are known to have shut down in good order.
    pub fn stop(self, session: &Session, timeout: Duration) -> Result<bool> {
        drop(self.connection);
        let (mut is_orderly, mut may_have_children) = (true, false);
        for server in self.servers {
            let is_daemon = server.wait(Duration::ZERO)?.is_some();
            server.signal(rustix::process::Signal::TERM)?;
            let exit = server.wait(timeout)?;
            let is_clean = !is_daemon && exit.is_some_and(Exit::is_success);
            is_orderly &= is_clean;
            may_have_children |= !is_clean && exit.is_some();
        }
        // A server may be a child of the shell that has just ended, or have left its group.
        if may_have_children {
            session.terminate_all(timeout)?;
        }
        session.kill_all().map(|()| is_orderly)
    }

    /// Fails if a server's own process has ended with an error.
    pub fn check_alive(&self, session: &Session) -> Result<()> {
        self.servers.iter().try_for_each(|server| is_daemon(session, server).map(drop))
    }

    /// The same for servers that have not answered yet, though they may listen already.
    pub fn check_starting(&self, session: &Session) -> Result<()> {
        session.drain()?;
        self.servers.iter().try_for_each(|server| ensure_starting(session, server))
    }

    /// Asks the usual database questions, over the kept connection.
    pub(super) fn querier<'a>(&'a mut self, session: &'a Session) -> Querier<'a> {
        Querier::of(session, DATABASE, &mut self.connection)
    }
}

/// Whether a server's own process has ended well, as when it puts itself in the background. Fails if
/// it has ended otherwise.
pub fn is_daemon(session: &Session, server: &Process) -> Result<bool> {
    session.drain()?;
    match server.wait(Duration::ZERO)? {
        Some(exit) if !exit.is_success() => {
            let summary = format!("the server {exit} after it was ready");
            Err(TargetFailure::new(Symptom::Error, summary, session.log_tail()).into())
        }
        exit => Ok(exit.is_some()),
    }
}

/// Starts a database, and waits for the line by which both of ours say that they are ready.
pub fn start_database(session: &Session, spawn: Spawn) -> Result<Running> {
    let ready = Arc::new(AtomicBool::new(false));
    let (seen, log, mut lines) = (ready.clone(), session.log().clone(), Lines::default());
    let server = session.spawn(spawn, move |_, bytes| {
        log.push(bytes);
        let lines = lines.push(bytes).unwrap_or_default();
        let is_ready = lines.iter().any(|line| line.contains("ready to accept "));
        seen.fetch_or(is_ready, Ordering::SeqCst);
    })?;
    match server.wait_unless(session.timeouts.start.0, || ready.load(Ordering::SeqCst))? {
        Some(exit) => Err(exited_early(session, exit)),
        None if ready.load(Ordering::SeqCst) => Ok(Running::of(server)),
        None => Err(never_ready(session, "")),
    }
}

/// Fails if a server that is starting has ended with an error.
pub fn ensure_starting(session: &Session, server: &Process) -> Result<()> {
    match server.wait(Duration::ZERO)? {
        Some(exit) if !exit.is_success() => Err(exited_early(session, exit)),
        _ => Ok(()),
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
