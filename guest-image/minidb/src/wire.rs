//! PostgreSQL's simple query protocol, on one blocking connection.
//!
//! A message is a letter for its type, its length, and its body. The first has no letter.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;

use crate::engine::Engine;
use crate::engine::row::{Column, Type, Value};
use crate::error::{self, Code, Error, Result};
use crate::sql::{Output, Session, Status};

const MESSAGE_BYTES_MAX: u32 = 1 << 30;
/// What the first message begins with: the protocol's version, or one of these requests.
const VERSION: u32 = 3 << 16;
const ENCRYPTION_REQUESTS: [u32; 2] = [1234 << 16 | 5679, 1234 << 16 | 5680];
const CANCEL_REQUEST: u32 = 1234 << 16 | 5678;
const SEND_BYTES: usize = 32 << 10;

const PARAMETERS: [(&str, &str); 4] = [
    ("server_version", "15.0 (minidb)"),
    ("server_encoding", "UTF8"),
    ("client_encoding", "UTF8"),
    ("standard_conforming_strings", "on"),
];

struct Connection {
    socket: BufReader<TcpStream>,
    outgoing: Vec<u8>,
}

/// Serves a client until it leaves.
pub fn serve(engine: &Engine, socket: TcpStream) {
    let mut connection = Connection { socket: BufReader::new(socket), outgoing: Vec::new() };
    if let Err(error) = connection.converse(engine) {
        error::report(&error);
        // The client may be gone already.
        connection.refuse("FATAL", &error);
        let _ = connection.send();
    }
}

impl Connection {
    fn converse(&mut self, engine: &Engine) -> Result<()> {
        self.socket.get_ref().set_nodelay(true).map_err(disconnected)?;
        let Some((version, words)) = self.startup()? else { return Ok(()) };
        let words: Vec<&str> = words.split('\0').collect();
        let parameter = |name| words.chunks_exact(2).find(|it| it[0] == name).map(|it| it[1]);
        let database = parameter("database").or(parameter("user")).unwrap_or("postgres");
        let mut session = Session::new(engine, database)?;
        if version > VERSION {
            self.queue(b'v', &[&VERSION.to_be_bytes(), &[0; 4]]);
        }
        // No password is needed.
        self.queue(b'R', &[&[0; 4]]);
        for (name, value) in PARAMETERS {
            self.queue(b'S', &[format!("{name}\0{value}\0").as_bytes()]);
        }
        session.finish(self)?;

        loop {
            match self.receive()? {
                (b'Q', body) => {
                    session.query(String::from_utf8_lossy(&body).trim_end_matches('\0'), self)?
                }
                (b'X', _) => return Ok(()),
                (b'S', _) => session.finish(self)?,
                (b'P' | b'B' | b'D' | b'E' | b'C' | b'H', _) => {
                    let message = "minidb supports only the simple query protocol";
                    session.fail(Code::Unsupported.because(message), self)?;
                    self.send()?;
                    while self.receive()?.0 != b'S' {}
                    session.finish(self)?;
                }
                _ => return Err(Code::Protocol.because("unexpected message")),
            }
        }
    }

    /// Declines encryption, and returns the client's version and its parameters. `None` means that it
    /// only came to cancel a query.
    fn startup(&mut self) -> Result<Option<(u32, String)>> {
        loop {
            let body = self.receive_body()?;
            match body.split_first_chunk().map(|(code, rest)| (u32::from_be_bytes(*code), rest)) {
                Some((code, _)) if ENCRYPTION_REQUESTS.contains(&code) => self.outgoing.push(b'N'),
                Some((CANCEL_REQUEST, _)) => return Ok(None),
                Some((version, words)) if version >> 16 == VERSION >> 16 => {
                    return Ok(Some((version, String::from_utf8_lossy(words).into_owned())));
                }
                _ => return Err(Code::Protocol.because("the client does not speak version 3")),
            }
            self.send()?;
        }
    }

    fn receive(&mut self) -> Result<(u8, Vec<u8>)> {
        let mut letter = [0];
        self.socket.read_exact(&mut letter).map_err(disconnected)?;
        Ok((letter[0], self.receive_body()?))
    }

    fn receive_body(&mut self) -> Result<Vec<u8>> {
        let (mut length, mut body) = ([0; 4], Vec::new());
        self.socket.read_exact(&mut length).map_err(disconnected)?;
        let length =
            u32::from_be_bytes(length).checked_sub(4).filter(|&it| it <= MESSAGE_BYTES_MAX);
        let length =
            length.ok_or_else(|| Code::Protocol.because("a message has an impossible length"))?;
        let count =
            (&mut self.socket).take(length.into()).read_to_end(&mut body).map_err(disconnected)?;
        if count == length as usize {
            Ok(body)
        } else {
            Err(disconnected(io::ErrorKind::UnexpectedEof.into()))
        }
    }

    fn queue(&mut self, letter: u8, body: &[&[u8]]) {
        let length = 4 + body.iter().map(|part| part.len() as u32).sum::<u32>();
        self.outgoing.push(letter);
        self.outgoing.extend(length.to_be_bytes());
        body.iter().for_each(|part| self.outgoing.extend_from_slice(part));
    }

    fn refuse(&mut self, severity: &str, error: &Error) {
        // A message may quote a value of any length.
        let (code, message) = (error.code.sqlstate(), &error.message);
        let fields = format!("S{severity}\0V{severity}\0C{code}\0M{message:.1000}\0\0");
        self.queue(b'E', &[fields.as_bytes()]);
    }
}

impl Output for Connection {
    fn columns(&mut self, columns: &[&Column]) -> Result<()> {
        let fields = columns.iter().flat_map(|column| {
            let size: i16 = match column.kind {
                Type::Bigint => 8,
                Type::Integer => 4,
                Type::Smallint => 2,
                Type::Text => -1,
            };
            // It is of no table, its type has no modifier, and it is sent as text.
            let (kind, size) = ((column.kind as u32).to_be_bytes(), size.to_be_bytes());
            [column.name.as_bytes(), &[0; 7], &kind, &size, &[0xff; 4], &[0; 2]].concat()
        });
        self.queue(b'T', &[&(columns.len() as i16).to_be_bytes(), &Vec::from_iter(fields)]);
        Ok(())
    }

    fn row(&mut self, values: &[&Value]) -> Result<()> {
        let mut data = Vec::with_capacity(1024);
        for value in values {
            let text = match value {
                Value::Null => {
                    data.extend((-1_i32).to_be_bytes());
                    continue;
                }
                Value::Int(number) => &number.to_string(),
                Value::Text(text) => text.as_ref(),
            };
            data.extend((text.len() as i32).to_be_bytes());
            data.extend_from_slice(text.as_bytes());
        }
        self.queue(b'D', &[&(values.len() as i16).to_be_bytes(), &data]);
        if self.outgoing.len() >= SEND_BYTES { self.send() } else { Ok(()) }
    }

    fn complete(&mut self, tag: &str) -> Result<()> {
        match tag {
            "" => self.queue(b'I', &[]),
            _ => self.queue(b'C', &[tag.as_bytes(), &[0]]),
        }
        Ok(())
    }

    fn error(&mut self, error: &Error) -> Result<()> {
        error::report(error);
        self.refuse("ERROR", error);
        Ok(())
    }

    fn ready(&mut self, status: Status) -> Result<()> {
        let letter = match status {
            Status::Idle => b"I",
            Status::InBlock => b"T",
            Status::Failed => b"E",
        };
        self.queue(b'Z', &[letter]);
        Ok(())
    }

    fn send(&mut self) -> Result<()> {
        let result = self.socket.get_mut().write_all(&self.outgoing);
        self.outgoing.clear();
        result.map_err(disconnected)
    }
}

fn disconnected(cause: io::Error) -> Error {
    Code::Disconnected.because(cause.to_string())
}
