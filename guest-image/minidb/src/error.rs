//! The one error type. Callers and clients both branch on its SQLSTATE.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::path::Path;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Aborted,
    BadValue,
    Conflict,
    Corrupt,
    DiskFull,
    Disconnected,
    DuplicateColumn,
    DuplicateDatabase,
    DuplicateKey,
    DuplicateTable,
    InTransaction,
    Io,
    NullKey,
    OutOfRange,
    Protocol,
    /// A sync failed, so the engine no longer knows what is on the disk. The process must end.
    Stopped,
    Syntax,
    TooLarge,
    UnknownColumn,
    UnknownDatabase,
    UnknownTable,
    Unsupported,
}

impl Code {
    pub fn sqlstate(self) -> &'static str {
        match self {
            Code::Aborted => "25P02",
            Code::BadValue => "22P02",
            Code::Conflict => "40001",
            Code::Corrupt => "XX001",
            Code::DiskFull => "53100",
            Code::Disconnected => "08006",
            Code::DuplicateColumn => "42701",
            Code::DuplicateDatabase => "42P04",
            Code::DuplicateKey => "23505",
            Code::DuplicateTable => "42P07",
            Code::InTransaction => "25001",
            Code::Io | Code::Stopped => "58030",
            Code::NullKey => "23502",
            Code::OutOfRange => "22003",
            Code::Protocol => "08P01",
            Code::Syntax => "42601",
            Code::TooLarge => "54000",
            Code::UnknownColumn => "42703",
            Code::UnknownDatabase => "3D000",
            Code::UnknownTable => "42P01",
            Code::Unsupported => "0A000",
        }
    }

    pub fn because(self, message: impl Into<String>) -> Error {
        Error { code: self, message: message.into() }
    }
}

#[derive(Clone, Debug)]
pub struct Error {
    pub code: Code,
    pub message: String,
}

impl Error {
    pub fn corrupt(what: impl Display, why: impl Display) -> Error {
        Code::Corrupt.because(format!("{what} is corrupt: {why}"))
    }

    pub fn os(action: &str, path: &Path, cause: &io::Error) -> Error {
        let code = match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Code::DiskFull,
            _ => Code::Io,
        };
        code.because(format!("could not {action} {}: {cause}", path.display()))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Logs a line in one write, so that threads do not interleave.
pub fn log(line: impl Display) {
    // The log may be on the disk that just filled up, which is no reason to stop.
    let _ = io::stderr().write_all(format!("minidb: {line}\n").as_bytes());
}

/// Logs what an operator needs to know about, and ends the process if the engine has stopped.
pub fn report(error: &Error) {
    match error.code {
        Code::Stopped => {
            log(format_args!("PANIC: {error}"));
            std::process::exit(1);
        }
        Code::Corrupt | Code::DiskFull | Code::Io => log(format_args!("ERROR: {error}")),
        _ => {}
    }
}
