//! A blocking client of the PostgreSQL protocol, with a deadline on every exchange.

use std::io::Cursor;
use std::time::Duration;

use anyhow::Result;
use crashfarm_core::{Symptom, TargetFailure};
use crashfarm_machine::{Session, Starvation};
use futures_util::SinkExt;
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage, SimpleQueryRow};

pub const PORT: u16 = 5432;
pub const USER: &str = "postgres";
pub const DATABASE: &str = "postgres";

/// The rows of one statement.
pub type Rows = Vec<SimpleQueryRow>;

#[derive(Debug, thiserror::Error)]
pub enum SqlError {
    #[error("{message} (SQLSTATE {})", code.code())]
    Refused { code: SqlState, message: String },
    /// What a command-line client printed in place of an answer.
    #[error("the SQL client printed: {0}")]
    Printed(String),
    #[error("the connection was lost: {0}")]
    Lost(String),
    #[error("no answer within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
}

impl From<tokio_postgres::Error> for SqlError {
    fn from(error: tokio_postgres::Error) -> SqlError {
        match error.as_db_error() {
            Some(refusal) => SqlError::Refused {
                code: refusal.code().clone(),
                message: refusal.message().to_owned(),
            },
            None => SqlError::Lost(error.to_string()),
        }
    }
}

impl SqlError {
    /// Whether the server promises that the transaction did not commit.
    pub fn is_rollback(&self) -> bool {
        let codes = [SqlState::T_R_SERIALIZATION_FAILURE, SqlState::T_R_DEADLOCK_DETECTED];
        matches!(self, SqlError::Refused { code, .. } if codes.contains(code))
    }

    /// The same, with the place of the statement that was refused.
    pub fn at(mut self, place: &str) -> SqlError {
        if let SqlError::Refused { message, .. } = &mut self {
            message.insert_str(0, &format!("{place}: "));
        }
        self
    }

    /// What it means when a recovered database answers so to a sound query.
    pub fn into_failure(self, session: &Session, doing: &str) -> anyhow::Error {
        let symptom =
            if matches!(self, SqlError::Timeout(_)) { Symptom::TimedOut } else { Symptom::Error };
        match session.drain() {
            Ok(()) => {
                TargetFailure::new(symptom, format!("{doing}: {self}"), session.log_tail()).into()
            }
            Err(guest_is_gone) => guest_is_gone,
        }
    }
}

pub struct Connection {
    client: Client,
    runtime: Runtime,
    timeout: Duration,
    starvation: Starvation,
}

impl Connection {
    pub fn open(
        session: &Session,
        database: &str,
        timeout: Duration,
    ) -> anyhow::Result<Result<Connection, SqlError>> {
        let (address, starvation) = (session.address()?, session.starvation().clone());
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let mut config = Config::new();
        config.hostaddr(address.ip()).port(address.port()).user(USER).dbname(database);
        let connected = within(&runtime, timeout, &starvation, config.connect(NoTls));
        Ok(connected.map(|(client, socket)| {
            runtime.spawn(socket);
            Connection { client, runtime, timeout, starvation }
        }))
    }

    /// Sends any number of statements in one message, and returns the rows of each.
    pub fn query(&mut self, sql: &str) -> Result<Vec<Rows>, SqlError> {
        let (mut statements, mut rows) = (Vec::new(), Rows::new());
        let exchange = self.client.simple_query(sql);
        for message in within(&self.runtime, self.timeout, &self.starvation, exchange)? {
            match message {
                SimpleQueryMessage::Row(row) => rows.push(row),
                SimpleQueryMessage::CommandComplete(_) => {
                    statements.push(std::mem::take(&mut rows))
                }
                _ => {}
            }
        }
        Ok(statements)
    }

    /// Runs a `COPY ... FROM STDIN` with these lines.
    pub fn copy_in(&mut self, sql: &str, lines: &str) -> Result<(), SqlError> {
        let exchange = async {
            let mut sink = std::pin::pin!(self.client.copy_in(sql).await?);
            sink.send(Cursor::new(lines.to_owned())).await?;
            sink.finish().await.map(drop)
        };
        within(&self.runtime, self.timeout, &self.starvation, exchange)
    }
}

fn within<T>(
    runtime: &Runtime,
    timeout: Duration,
    starvation: &Starvation,
    exchange: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, SqlError> {
    let (deadline, mut exchange) = (starvation.deadline(timeout), std::pin::pin!(exchange));
    while let Some(left) = deadline.remaining() {
        if let Ok(answer) =
            runtime.block_on(async { tokio::time::timeout(left, &mut exchange).await })
        {
            return Ok(answer?);
        }
    }
    Err(SqlError::Timeout(timeout))
}

/// Runs each piece of SQL in its database, and then a checkpoint.
pub fn run_schema(session: &Session, schema: &[(&str, String)]) -> Result<()> {
    let pieces = schema.iter().map(|(database, sql)| (*database, &**sql));
    for (database, sql) in pieces.chain([(DATABASE, "CHECKPOINT")]) {
        Connection::open(session, database, session.timeouts.check.0)??.query(sql)?;
    }
    Ok(())
}

/// Asks a recovered database questions that it must be able to answer.
pub struct Querier<'a> {
    session: &'a Session,
    database: &'a str,
    connection: &'a mut Option<Connection>,
}

impl<'a> Querier<'a> {
    /// Makes a querier for a database. It connects when it is first asked.
    pub fn of(
        session: &'a Session,
        database: &'a str,
        connection: &'a mut Option<Connection>,
    ) -> Querier<'a> {
        Querier { session, database, connection }
    }

    /// Runs statements that must succeed. `doing` begins the summary of a failure.
    pub fn ask(&mut self, doing: &str, sql: &str) -> Result<Vec<Rows>> {
        let session = self.session;
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => Connection::open(session, self.database, session.timeouts.check.0)?
                .map_err(|error| error.into_failure(session, "connecting"))?,
        };
        let answer = connection.query(sql).map_err(|error| error.into_failure(session, doing))?;
        *self.connection = Some(connection);
        Ok(answer)
    }
}

/// The text of a column; NULL reads as nothing.
pub fn column(row: &SimpleQueryRow, index: usize) -> &str {
    row.try_get(index).ok().flatten().unwrap_or_default()
}
