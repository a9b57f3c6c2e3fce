//! The PostgreSQL protocol on one blocking connection. This is the only module that uses pgwire.
//!
//! It uses pgwire's messages and not its server: the engine blocks on the disk, so each connection
//! needs a thread anyway, and a runtime would only slow the start.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use bytes::{BufMut, BytesMut};
use pgwire::messages::data::{DataRow, FieldDescription, RowDescription};
use pgwire::messages::response::{
    CommandComplete, EmptyQueryResponse, ErrorResponse, GssEncResponse, ReadyForQuery, SslResponse,
    TransactionStatus,
};
use pgwire::messages::startup::{
    Authentication, NegotiateProtocolVersion, ParameterStatus, Startup,
};
use pgwire::messages::{
    DecodeContext, Message, PgWireFrontendMessage as Request,
    SslNegotiationMetaMessage as Encryption,
};

use crate::engine::Engine;
use crate::engine::row::{Column, Type, Value};
use crate::error::{self, Code, Error, Result};
use crate::sql::{Output, Session, Status};

const READ_BYTES: usize = 16 << 10;
const SEND_BYTES: usize = 32 << 10;

const PARAMETERS: [(&str, &str); 4] = [
    ("server_version", "15.0 (minidb)"),
    ("server_encoding", "UTF8"),
    ("client_encoding", "UTF8"),
    ("standard_conforming_strings", "on"),
];

struct Connection {
    socket: TcpStream,
    context: DecodeContext,
    incoming: BytesMut,
    outgoing: BytesMut,
}

/// Serves a client until it leaves.
pub fn serve(engine: &Engine, socket: TcpStream) {
    let mut connection = Connection {
        socket,
        context: DecodeContext::default(),
        incoming: BytesMut::new(),
        outgoing: BytesMut::new(),
    };
    if let Err(error) = connection.converse(engine) {
        error::report(&error);
        // The client may be gone already.
        let _ = connection.refuse("FATAL", &error).and_then(|()| connection.send());
    }
}

impl Connection {
    fn converse(&mut self, engine: &Engine) -> Result<()> {
        self.socket.set_nodelay(true).map_err(disconnected)?;
        let Some(startup) = self.startup()? else {
            return Ok(());
        };
        let parameter = |name| startup.parameters.get(name).map(String::as_str);
        let database = parameter("database").or(parameter("user")).unwrap_or("postgres");
        let mut session = Session::new(engine, database)?;
        if startup.protocol_number_minor > 0 {
            self.queue(NegotiateProtocolVersion::new(3 << 16, Vec::new()))?;
        }
        self.queue(Authentication::Ok)?;
        for (name, value) in PARAMETERS {
            self.queue(ParameterStatus::new(name.to_owned(), value.to_owned()))?;
        }
        session.finish(self)?;

        loop {
            match self.receive()? {
                Request::Query(query) => session.query(&query.query, self)?,
                Request::Terminate(_) => return Ok(()),
                Request::Sync(_) => session.finish(self)?,
                request if request.is_extended_query() => {
                    let message = "minidb supports only the simple query protocol";
                    session.fail(Code::Unsupported.because(message), self)?;
                    self.send()?;
                    while !matches!(self.receive()?, Request::Sync(_)) {}
                    session.finish(self)?;
                }
                _ => return Err(Code::Protocol.because("unexpected message")),
            }
        }
    }

    /// Declines encryption. `None` means that the client only came to cancel a query.
    fn startup(&mut self) -> Result<Option<Startup>> {
        loop {
            match self.receive()? {
                Request::SslNegotiation(Encryption::PostgresSsl(_)) => {
                    self.queue(SslResponse::Refuse)?
                }
                Request::SslNegotiation(Encryption::PostgresGss(_)) => {
                    self.queue(GssEncResponse::Refuse)?
                }
                Request::SslNegotiation(_) => self.context.awaiting_frontend_ssl = false,
                Request::Startup(startup) => {
                    self.context.awaiting_frontend_startup = false;
                    return Ok(Some(startup));
                }
                _ => return Ok(None),
            }
            self.send()?;
        }
    }

    fn receive(&mut self) -> Result<Request> {
        loop {
            if let Some(request) =
                Request::decode(&mut self.incoming, &self.context).map_err(protocol)?
            {
                return Ok(request);
            }
            let mut buffer = [0; READ_BYTES];
            match self.socket.read(&mut buffer).map_err(disconnected)? {
                0 => return Err(disconnected(io::ErrorKind::UnexpectedEof.into())),
                count => self.incoming.extend_from_slice(&buffer[..count]),
            }
        }
    }

    fn queue(&mut self, message: impl Message) -> Result<()> {
        let start = self.outgoing.len();
        message
            .encode(&mut self.outgoing)
            .map_err(protocol)
            .inspect_err(|_| self.outgoing.truncate(start))
    }

    fn refuse(&mut self, severity: &str, error: &Error) -> Result<()> {
        let fields = [
            (b'S', severity),
            (b'V', severity),
            (b'C', error.code.sqlstate()),
            (b'M', &error.message),
        ];
        // A message may quote a value of any length.
        self.queue(ErrorResponse::new(
            fields.map(|(tag, text)| (tag, format!("{text:.1000}"))).into(),
        ))
    }
}

impl Output for Connection {
    fn columns(&mut self, columns: &[&Column]) -> Result<()> {
        let fields = columns.iter().map(|column| {
            let size = match column.kind {
                Type::Bigint => 8,
                Type::Integer => 4,
                Type::Smallint => 2,
                Type::Text => -1,
            };
            FieldDescription::new(column.name.clone(), 0, 0, column.kind as u32, size, -1, 0)
        });
        self.queue(RowDescription::new(fields.collect()))
    }

    fn row(&mut self, values: &[&Value]) -> Result<()> {
        let mut data = BytesMut::with_capacity(1024);
        for value in values {
            let text = match value {
                Value::Null => {
                    data.put_i32(-1);
                    continue;
                }
                Value::Int(number) => &number.to_string(),
                Value::Text(text) => text.as_ref(),
            };
            data.put_i32(text.len() as i32);
            data.put_slice(text.as_bytes());
        }
        self.queue(DataRow::new(data, values.len() as i16))?;
        if self.outgoing.len() >= SEND_BYTES { self.send() } else { Ok(()) }
    }

    fn complete(&mut self, tag: &str) -> Result<()> {
        match tag {
            "" => self.queue(EmptyQueryResponse::new()),
            _ => self.queue(CommandComplete::new(tag.to_owned())),
        }
    }

    fn error(&mut self, error: &Error) -> Result<()> {
        error::report(error);
        self.refuse("ERROR", error)
    }

    fn ready(&mut self, status: Status) -> Result<()> {
        self.queue(ReadyForQuery::new(match status {
            Status::Idle => TransactionStatus::Idle,
            Status::InBlock => TransactionStatus::Transaction,
            Status::Failed => TransactionStatus::Error,
        }))
    }

    fn send(&mut self) -> Result<()> {
        let result = self.socket.write_all(&self.outgoing);
        self.outgoing.clear();
        result.map_err(disconnected)
    }
}

fn disconnected(cause: io::Error) -> Error {
    Code::Disconnected.because(cause.to_string())
}

fn protocol(cause: pgwire::error::PgWireError) -> Error {
    Code::Protocol.because(cause.to_string())
}
