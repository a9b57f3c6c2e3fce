//! A database server on the host's loopback.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use crashfarm::machine::Starvation;
use crashfarm::target::sql::{Connection, DATABASE};
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, waitpid,
};

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Server {
    child: Child,
    /// Kept open for it to write to.
    log: BufReader<ChildStderr>,
    port: u16,
    connection: Option<Connection>,
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

impl Server {
    pub fn start(mut command: Command, port: u16) -> Result<Server> {
        let mut child = command.stderr(Stdio::piped()).spawn()?;
        let log = BufReader::new(child.stderr.take().context("no log")?);
        let mut server = Server { child, log, port, connection: None };
        let mut said = String::new();
        while !said.contains("ready to accept connections") {
            ensure!(server.log.read_line(&mut said)? > 0, "{command:?} did not start:\n{said}");
        }
        Ok(server)
    }

    pub fn send(&mut self, statements: &[String]) -> Result<()> {
        let address = (Ipv4Addr::LOCALHOST, self.port).into();
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(Connection::to(address, DATABASE, TIMEOUT, Starvation::none())??),
        };
        statements.iter().try_for_each(|sql| Ok(connection.query(sql).map(drop)?))
    }

    /// SIGKILL of it and its children, each of which PostgreSQL puts in a group of its own.
    pub fn kill(mut self) -> Result<()> {
        set_child_subreaper(Some(getpid()))?;
        let id = self.child.id();
        kill_process(Pid::from_child(&self.child), Signal::STOP)?;
        let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children"))?;
        let children = children.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?));
        children.clone().try_for_each(|child| kill_process(child, Signal::KILL))?;
        self.child.kill()?;
        self.child.wait()?;
        children
            .into_iter()
            .try_for_each(|child| waitpid(Some(child), WaitOptions::empty()).map(drop))?;
        Ok(())
    }
}

/// To PostgreSQL, SIGQUIT means: stop at once, but give back the shared memory.
impl Drop for Server {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process(Pid::from_child(&self.child), Signal::QUIT);
            let _ = self.child.wait();
        }
    }
}
