//! One line for each write, to a TCP port or to a command's input, and one line back.

use std::collections::{BTreeMap, VecDeque};
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use crashfarm_agent::protocol::{Request, Spawn, Stream};
use parking_lot::Mutex;
use rand::RngExt;

use super::{Length, Stage, Workload};
use crate::judge::Outcome;
use crate::scenario;
use crate::target::Shell;
use crate::text::{self, Lines};
use crate::vm::{Deadline, Process, Session};

const OVERWRITE_SHARE: f64 = 0.4;
/// A client gives up after this many requests in a row have gone unanswered.
const SILENCES_MAX: u32 = 2;
/// A program may print this much that is not an answer before the oldest of it is dropped.
const UNREAD_CHUNKS_MAX: usize = 1024;

pub struct Requests {
    pub config: scenario::Requests,
    pub shell: Shell,
}

/// Why no answer came.
enum Silence {
    Timeout,
    Broken(String),
}

/// Something that takes lines and gives lines.
enum Peer {
    Socket(TcpStream),
    Command { process: Process, output: Arc<Mutex<VecDeque<Vec<u8>>>> },
}

impl Peer {
    fn start(session: &Session, command: Spawn) -> Result<Peer> {
        let output = Arc::new(Mutex::new(VecDeque::new()));
        let (unread, log) = (output.clone(), session.log().clone());
        let process = session.spawn(
            Spawn { input: true, line_buffered: true, ..command },
            move |stream, bytes| {
                let mut unread = unread.lock();
                match stream {
                    Stream::Stdout => unread.push_back(bytes.to_vec()),
                    Stream::Stderr => log.push(bytes),
                }
                if unread.len() > UNREAD_CHUNKS_MAX {
                    unread.pop_front();
                }
            },
        )?;
        Ok(Peer::Command { process, output })
    }

    fn connect(session: &Session) -> Result<Peer> {
        let socket = TcpStream::connect(session.address()?)?;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(session.timeouts.op.0))?;
        Ok(Peer::Socket(socket))
    }

    /// A peer that cannot take the line shows why when it is read.
    fn send(&mut self, line: &str) {
        match self {
            Peer::Socket(socket) => drop(socket.write_all(line.as_bytes())),
            Peer::Command { process, .. } => drop(process.write(line.as_bytes())),
        }
    }

    /// The next bytes of the answer. There are none if the deadline has moved meanwhile.
    fn receive(&mut self, deadline: &Deadline) -> Result<Vec<u8>, Silence> {
        let patience = deadline.remaining().ok_or(Silence::Timeout)?;
        match self {
            Peer::Socket(socket) => {
                let mut bytes = vec![0; 4096];
                let read = socket.set_read_timeout(Some(patience.max(Duration::from_millis(1))));
                match read.and_then(|()| socket.read(&mut bytes)) {
                    Ok(length @ 1..) => Ok(bytes[..length].to_vec()),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(Vec::new()),
                    _ => Err(Silence::Broken("the connection was refused or closed".to_owned())),
                }
            }
            Peer::Command { process, output } => {
                let exit = process.wait_unless(patience, || !output.lock().is_empty());
                let exit = exit.map_err(|error| Silence::Broken(error.to_string()))?;
                let ended = exit.map(|exit| Silence::Broken(format!("the command {exit}")));
                output.lock().pop_front().ok_or(ended.unwrap_or(Silence::Timeout))
            }
        }
    }

    /// Ends a command: by the end of its input if there is time, else by force.
    fn hang_up(self, patience: Duration) -> Result<()> {
        if let Peer::Command { process, .. } = self {
            process.close_input()?;
            if process.wait(patience)?.is_none() {
                process.kill()?;
            }
        }
        Ok(())
    }
}

impl Requests {
    fn peer(&self, session: &Session) -> Result<Peer> {
        match &self.config.run {
            Some(run) => Peer::start(session, self.shell.command(run)),
            None => Peer::connect(session),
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
    ) -> Result<Outcome, Silence> {
        let fill = |template: &str| {
            template.trim_end_matches('\n').replace("{key}", key).replace("{value}", value)
        };
        let (ack, fail) = (fill(&self.config.ack), self.config.fail.as_deref().map(fill));
        let deadline = session.deadline(session.timeouts.op.0);
        peer.send(&format!("{}\n", fill(&self.config.send)));
        loop {
            let received = lines.push(&peer.receive(&deadline)?);
            for line in
                received.map_err(|error| Silence::Broken(format!("in the answer, {error}")))?
            {
                if line == ack {
                    return Ok(Outcome::Acked);
                }
                session.log().push(format!("answer: {}\n", text::excerpt(&line)).as_bytes());
                if fail.as_ref().is_some_and(|fail| line.starts_with(fail)) {
                    return Ok(Outcome::Failed);
                }
            }
        }
    }

    fn work(&self, stage: &Stage<'_>, client: u32) -> Result<()> {
        let session = stage.session;
        let (mut peer, mut lines) = (self.peer(session)?, Lines::default());
        let (mut keys, mut silences, mut connections) = (Vec::<String>::new(), 0, 0);
        let mut name = stage.client_name(client + 1);
        while let Some(ticket) = stage.pace.ticket() {
            let mut rng = stage.seed.rng(ticket.number);
            if keys.is_empty() || !rng.random_bool(OVERWRITE_SHARE) {
                keys.insert(0, format!("k{}", ticket.serial));
            } else {
                let chosen = rng.random_range(0..keys.len());
                keys.swap(0, chosen);
            }
            let value = format!("v{}x{:08x}", ticket.serial, rng.random::<u32>());
            let op =
                stage.ledger.begin(&name, BTreeMap::from([(keys[0].clone(), Some(value.clone()))]));
            match self.exchange(session, &mut peer, &mut lines, &keys[0], &value) {
                Ok(outcome) => {
                    stage.ledger.end(op, outcome);
                    silences = 0;
                }
                // A late answer must not pass for that of the next request, so start afresh.
                Err(Silence::Timeout) if stage.ledger.has_acks() && silences + 1 < SILENCES_MAX => {
                    peer.hang_up(Duration::ZERO)?;
                    (peer, lines) = (self.peer(session)?, Lines::default());
                    (silences, connections) = (silences + 1, connections + 1);
                    name = stage.client_name(format_args!("{}.{connections}", client + 1));
                }
                Err(silence) => {
                    stage.ledger.give_up(match silence {
                        Silence::Timeout => format!(
                            "no line equal to {:?} came within {}",
                            self.config.ack,
                            humantime::format_duration(session.timeouts.op.0)
                        ),
                        Silence::Broken(cause) => {
                            format!("{cause} before a line equal to {:?} came", self.config.ack)
                        }
                    });
                    return peer.hang_up(Duration::ZERO);
                }
            }
        }
        peer.hang_up(if stage.pace.is_halted() { Duration::ZERO } else { session.timeouts.op.0 })
    }
}

impl Workload for Requests {
    fn port(&self) -> Option<u16> {
        self.config.port
    }

    fn length(&self) -> Length {
        Length::Ops(self.config.ops)
    }

    fn drive(&self, stage: &Stage<'_>) -> Result<()> {
        if let Some(port) = self.config.port {
            stage.session.call("reaching the server's port", Request::Expose { port })?;
        }
        stage.with_clients(self.config.clients, |client| self.work(stage, client))
    }
}
