//! The other end of a line-based conversation: a TCP port, or a command's input and output.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use crashfarm_agent::protocol::{Spawn, Stream};
use crashfarm_config::output::{Lines, Log};
use crashfarm_config::yaml::Span;
use crashfarm_machine::{Deadline, Process, ServerPort, Session};
use parking_lot::Mutex;

/// A program may print this much that nobody has read yet. That is more than any answer.
const UNREAD_BYTES_MAX: usize = 64 << 20;

/// Why no answer came.
pub enum Silence {
    Timeout,
    Broken(String),
}

impl Silence {
    pub fn describe(&self, awaited: &str, timeout: Span) -> String {
        match self {
            Silence::Timeout => format!("no {awaited} came within {timeout}"),
            Silence::Broken(cause) => format!("{cause} before a {awaited} came"),
        }
    }
}

/// Something that takes lines and gives lines.
pub struct LinePeer {
    channel: Channel,
    lines: Lines,
    /// The lines that have arrived, and that nobody has taken yet.
    unread: VecDeque<String>,
}

enum Channel {
    Socket(TcpStream),
    Command { process: Process, output: Arc<Mutex<Vec<u8>>>, errors: Arc<Mutex<Log>> },
}

impl LinePeer {
    pub fn start(session: &Session, command: Spawn) -> Result<LinePeer> {
        let output = Arc::new(Mutex::new(Vec::new()));
        let errors = Arc::new(Mutex::new(session.log().clone()));
        let (unread, log) = (output.clone(), errors.clone());
        let process = session.spawn(
            Spawn { input: true, line_buffered: true, ..command },
            move |stream, bytes| {
                let mut unread = unread.lock();
                match stream {
                    Stream::Stdout if unread.len() > UNREAD_BYTES_MAX => {}
                    Stream::Stdout => unread.extend_from_slice(bytes),
                    Stream::Stderr => log.lock().push(bytes),
                }
            },
        )?;
        Ok(LinePeer::over(Channel::Command { process, output, errors }))
    }

    pub fn connect(session: &Session, port: u16) -> Result<LinePeer> {
        let socket = ServerPort::of(session, port)?.connect()?;
        socket.set_write_timeout(Some(session.timeouts.op.0))?;
        Ok(LinePeer::over(Channel::Socket(socket)))
    }

    fn over(channel: Channel) -> LinePeer {
        LinePeer { channel, lines: Lines::default(), unread: VecDeque::new() }
    }

    /// `None` for a socket.
    pub fn process(&self) -> Option<&Process> {
        if let Channel::Command { process, .. } = &self.channel { Some(process) } else { None }
    }

    /// Sends a command's errors to another log from now on.
    pub fn log_to(&self, log: &Log) {
        if let Channel::Command { errors, .. } = &self.channel {
            *errors.lock() = log.clone();
        }
    }

    /// A peer that cannot take the line shows why when it is read.
    pub fn send(&mut self, line: &str) {
        match &mut self.channel {
            Channel::Socket(socket) => drop(socket.write_all(line.as_bytes())),
            Channel::Command { process, .. } => process.send(line.into()),
        }
    }

    /// Waits for the next line.
    pub fn line(&mut self, deadline: &Deadline) -> Result<String, Silence> {
        self.line_within(usize::MAX, deadline)
    }

    /// The same, for a line that should have ended within so many bytes. One that has not is ended there.
    pub fn line_within(
        &mut self,
        bytes_max: usize,
        deadline: &Deadline,
    ) -> Result<String, Silence> {
        loop {
            if let Some(line) = self.unread.pop_front() {
                return Ok(line);
            }
            let is_overdue = self.lines.rest_bytes() >= bytes_max;
            let bytes = if is_overdue { b"\n".to_vec() } else { self.receive(deadline)? };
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
        self.process().map_or(Ok(false), |process| process.close_input().map(|()| true))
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
            Channel::Command { process, output, .. } => {
                let exit = process.wait_unless(timeout, || !output.lock().is_empty());
                let exit = exit.map_err(|error| Silence::Broken(error.to_string()))?;
                let ended = exit.map(|exit| Silence::Broken(format!("the command {exit}")));
                let bytes = std::mem::take(&mut *output.lock());
                if bytes.len() > UNREAD_BYTES_MAX {
                    return Err(Silence::Broken("the command printed more than 64 MiB".to_owned()));
                }
                if bytes.is_empty() { Err(ended.unwrap_or(Silence::Timeout)) } else { Ok(bytes) }
            }
        }
    }

    /// Lets a command exit by itself if it does so in time, and hangs up.
    pub fn leave(&mut self, deadline: &Deadline) -> Result<()> {
        if self.close_input()? {
            while self.line(deadline).is_ok() {}
        }
        self.hang_up()
    }

    /// Kills a command that still runs, or closes the connection.
    pub fn hang_up(&self) -> Result<()> {
        match &self.channel {
            Channel::Command { process, .. } => process.kill(),
            // It fails only if the other end has closed already.
            Channel::Socket(socket) => socket.shutdown(Shutdown::Both).or(Ok(())),
        }
    }
}
