//! The programs under test. A target knows how to set itself up, start, and show what it holds.

mod amcheck;
mod command;
mod minidb;
pub mod pg_dump;
pub mod postgres;
pub mod sql;
pub mod tables;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use crashfarm_agent::protocol::{Exit, Request, Spawn};
use crashfarm_image::RootSpec;

use crate::judge::{Dump, Violation};
use crate::scenario::{self, Kind, Scenario};
use crate::text::{self, Lines};
use crate::vm::{Process, Session};

const LOG_LINES: usize = 12;

pub trait Target: Send + Sync {
    /// Adds what the target needs to the guest's root. Only this may look at the host.
    fn install(&self, root: &mut RootSpec, crashfarm: &Path) -> Result<()>;

    /// What the program on the host calls itself, if it has a version.
    fn version(&self) -> Option<String> {
        None
    }

    /// The commands that turn empty volumes into the target's starting state, in order.
    fn setup(&self) -> Vec<Spawn>;

    /// Recovers from whatever is on the volumes, and returns when the target is ready.
    fn start(&self, session: &Session) -> Result<Running, Problem>;

    /// `None` if the target has no way to show its content.
    fn dump(&self, session: &Session, running: &mut Running) -> Result<Option<Dump>, Problem>;

    /// The target's own checks of its health.
    fn check(&self, session: &Session, running: &mut Running) -> Result<(), Problem>;

    /// The same target with none of the scenario's settings, for preparing the starting state.
    fn plain(&self) -> Box<dyn Target>;
}

pub fn of(scenario: &Scenario) -> Box<dyn Target> {
    match &scenario.target {
        scenario::Target::Minidb(config) => Box::new(minidb::Minidb::new(config, scenario)),
        scenario::Target::Postgres(config) => Box::new(postgres::Postgres::new(config, scenario)),
        scenario::Target::Command(config) => Box::new(command::Commands::new(config, scenario)),
    }
}

/// Why a target could not be examined: its own fault, or ours.
#[derive(Debug)]
pub enum Problem {
    Violation(Box<Violation>),
    Trouble(anyhow::Error),
}

impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Problem {
        Problem::Trouble(error)
    }
}

impl From<Violation> for Problem {
    fn from(violation: Violation) -> Problem {
        Problem::Violation(Box::new(violation))
    }
}

impl Problem {
    /// For a session that no crash came before, where a violation too is only an error.
    pub fn into_error(self) -> anyhow::Error {
        match self {
            Problem::Violation(violation) => {
                anyhow::anyhow!("{}", violation.to_string().trim_end())
            }
            Problem::Trouble(error) => error,
        }
    }
}

/// A target that has started.
#[derive(Default)]
pub struct Running {
    pub server: Option<Process>,
    /// Kept, because a new connection is the dearest part of checking a database.
    connection: Option<sql::Connection>,
}

impl Running {
    /// Asks the server to stop, and after `patience` kills whatever is left in the session.
    pub fn stop(self, session: &Session, patience: Duration) -> Result<()> {
        drop(self.connection);
        if let Some(server) = self.server {
            server.signal(rustix::process::Signal::TERM)?;
            server.wait(patience)?;
        }
        session.call("stopping the target", Request::KillAll).map(drop)
    }
}

/// Runs shell text as the scenario's user, with the scenario's environment.
#[derive(Clone)]
pub struct Shell {
    env: Vec<(String, String)>,
    user: Option<String>,
}

impl Shell {
    pub fn new(scenario: &Scenario) -> Shell {
        let env = scenario.env.iter().map(|(name, value)| (name.clone(), value.0.clone()));
        Shell { env: env.collect(), user: scenario.guest.user.clone() }
    }

    /// For the harness's own commands, which the scenario's `env` must not steer.
    pub fn root() -> Shell {
        Shell { env: Vec::new(), user: None }
    }

    pub fn as_user(self, user: &str) -> Shell {
        Shell { user: Some(user.to_owned()), ..self }
    }

    pub fn program(&self, argv: impl IntoIterator<Item = impl Into<String>>) -> Spawn {
        let argv = argv.into_iter().map(Into::into).collect();
        Spawn { argv, env: self.env.clone(), user: self.user.clone(), ..Spawn::default() }
    }

    pub fn command(&self, text: &str) -> Spawn {
        self.program(["/bin/sh", "-e", "-c", text])
    }
}

/// Starts a database, and waits for the line by which both of ours say that they are ready.
fn start_database(session: &Session, spawn: Spawn) -> Result<Running, Problem> {
    let ready = Arc::new(AtomicBool::new(false));
    let (seen, log, mut lines) = (ready.clone(), session.log().clone(), Lines::default());
    let server = session.spawn(spawn, move |_, bytes| {
        log.push(bytes);
        let lines = lines.push(bytes).unwrap_or_default();
        seen.fetch_or(
            lines.iter().any(|line| line.contains("ready to accept connections")),
            Ordering::SeqCst,
        );
    })?;
    match server.wait_unless(session.timeouts.start.0, || ready.load(Ordering::SeqCst))? {
        Some(exit) => Err(exited_early(session, exit)),
        None if ready.load(Ordering::SeqCst) => {
            Ok(Running { server: Some(server), connection: None })
        }
        None => Err(never_ready(session, "")),
    }
}

fn log_tail(session: &Session) -> String {
    text::last_lines(&session.log().text(), LOG_LINES)
}

fn exited_early(session: &Session, exit: Exit) -> Problem {
    Violation::new(
        Kind::NoStart,
        format!("the server {exit} before it was ready"),
        log_tail(session),
    )
    .into()
}

fn never_ready(session: &Session, last_answer: &str) -> Problem {
    let summary = format!(
        "the server was not ready within {}",
        humantime::format_duration(session.timeouts.start.0)
    );
    Violation::new(Kind::Hang, summary, format!("{}\n{last_answer}", log_tail(session)).trim())
        .into()
}
