//! The other end of a line-based conversation: a TCP port, or a command's input and output.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use crashfarm_agent::protocol::{Spawn, Stream};
use parking_lot::Mutex;

use crate::machine::{Deadline, Process, Session};

/// A program may print this much that is not an answer before the oldest of it is dropped.
const UNREAD_CHUNKS_MAX: usize = 1024;

/// Why no answer came.
pub enum Silence {
    Timeout,
    Broken(String),
}

/// Something that takes lines and gives lines.
pub enum Peer {
    Socket(TcpStream),
    Command { process: Process, output: Arc<Mutex<VecDeque<Vec<u8>>>> },
}

impl Peer {
    pub fn start(session: &Session, command: Spawn) -> Result<Peer> {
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

    pub fn connect(session: &Session) -> Result<Peer> {
        let socket = TcpStream::connect(session.address()?)?;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(session.timeouts.op.0))?;
        Ok(Peer::Socket(socket))
    }

    /// A peer that cannot take the line shows why when it is read.
    pub fn send(&mut self, line: &str) {
        match self {
            Peer::Socket(socket) => drop(socket.write_all(line.as_bytes())),
            Peer::Command { process, .. } => drop(process.write(line.as_bytes())),
        }
    }

    /// The next bytes of the answer. There are none if the deadline has moved meanwhile.
    pub fn receive(&mut self, deadline: &Deadline) -> Result<Vec<u8>, Silence> {
        let timeout = deadline.remaining().ok_or(Silence::Timeout)?;
        match self {
            Peer::Socket(socket) => {
                let mut bytes = vec![0; 4096];
                let read = socket.set_read_timeout(Some(timeout.max(Duration::from_millis(1))));
                match read.and_then(|()| socket.read(&mut bytes)) {
                    Ok(length @ 1..) => Ok(bytes[..length].to_vec()),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(Vec::new()),
                    _ => Err(Silence::Broken("the connection was refused or closed".to_owned())),
                }
            }
            Peer::Command { process, output } => {
                let exit = process.wait_unless(timeout, || !output.lock().is_empty());
                let exit = exit.map_err(|error| Silence::Broken(error.to_string()))?;
                let ended = exit.map(|exit| Silence::Broken(format!("the command {exit}")));
                output.lock().pop_front().ok_or(ended.unwrap_or(Silence::Timeout))
            }
        }
    }

    /// Ends a command: by the end of its input if there is time, else by force.
    pub fn hang_up(self, timeout: Duration) -> Result<()> {
        if let Peer::Command { process, .. } = self {
            process.close_input()?;
            if process.wait(timeout)?.is_none() {
                process.kill()?;
            }
        }
        Ok(())
    }
}
