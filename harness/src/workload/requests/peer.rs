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
use crate::output::Lines;

/// A program may print this much that is not an answer before the oldest of it is dropped.
const UNREAD_CHUNKS_MAX: usize = 1024;

/// Why no answer came.
pub enum Silence {
    Timeout,
    Broken(String),
}

/// Something that takes lines and gives lines.
pub struct Peer {
    channel: Channel,
    lines: Lines,
    /// The lines that have arrived, and that nobody has taken yet.
    unread: VecDeque<String>,
}

enum Channel {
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
        Ok(Peer::over(Channel::Command { process, output }))
    }

    pub fn connect(session: &Session) -> Result<Peer> {
        let socket = TcpStream::connect(session.address()?)?;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(session.timeouts.op.0))?;
        Ok(Peer::over(Channel::Socket(socket)))
    }

    fn over(channel: Channel) -> Peer {
        Peer { channel, lines: Lines::default(), unread: VecDeque::new() }
    }

    /// A peer that cannot take the line shows why when it is read.
    pub fn send(&mut self, line: &str) {
        match &mut self.channel {
            Channel::Socket(socket) => drop(socket.write_all(line.as_bytes())),
            Channel::Command { process, .. } => drop(process.write(line.as_bytes())),
        }
    }

    /// Waits for the next line.
    pub fn line(&mut self, deadline: &Deadline) -> Result<String, Silence> {
        loop {
            if let Some(line) = self.unread.pop_front() {
                return Ok(line);
            }
            let bytes = self.receive(deadline)?;
            let lines = self.lines.push(&bytes);
            self.unread
                .extend(lines.map_err(|it| Silence::Broken(format!("in the answer, {it}")))?);
        }
    }

    /// Takes the lines that have arrived along with the last one taken.
    pub fn take_unread(&mut self) -> Vec<String> {
        self.unread.drain(..).collect()
    }

    /// Ends a command's input, which asks it to exit. Returns false for a socket.
    pub fn close_input(&self) -> Result<bool> {
        let Channel::Command { process, .. } = &self.channel else { return Ok(false) };
        process.close_input().map(|()| true)
    }

    /// The next bytes of the answer. There are none if the deadline has moved meanwhile.
    fn receive(&mut self, deadline: &Deadline) -> Result<Vec<u8>, Silence> {
        let timeout = deadline.remaining().ok_or(Silence::Timeout)?;
        match &mut self.channel {
            Channel::Socket(socket) => {
                let mut bytes = vec![0; 64 << 10];
                let read = socket.set_read_timeout(Some(timeout.max(Duration::from_millis(1))));
                match read.and_then(|()| socket.read(&mut bytes)) {
                    Ok(length @ 1..) => Ok(bytes[..length].to_vec()),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(Vec::new()),
                    _ => Err(Silence::Broken("the connection was refused or closed".to_owned())),
                }
            }
            Channel::Command { process, output } => {
                let exit = process.wait_unless(timeout, || !output.lock().is_empty());
                let exit = exit.map_err(|error| Silence::Broken(error.to_string()))?;
                let ended = exit.map(|exit| Silence::Broken(format!("the command {exit}")));
                output.lock().pop_front().ok_or(ended.unwrap_or(Silence::Timeout))
            }
        }
    }

    /// Kills a command that still runs, or closes the connection.
    pub fn hang_up(self) -> Result<()> {
        if let Channel::Command { process, .. } = self.channel { process.kill() } else { Ok(()) }
    }
}
