//! Any SQL database, through its own command-line client.
//!
//! Each statement is followed by a `SELECT` of a marker, and is done when the marker is printed. No
//! client's error messages are known here: whatever it prints for a statement, other than the usual
//! frames and tags, counts as an error. So a message that we do not understand is never an ack.

use anyhow::Result;
use crashfarm_core::{Dump, text};
use crashfarm_machine::{Deadline, Session};

use crate::target::sql::SqlError;
use crate::target::{Member, tables};
use crate::workload::peer::{LinePeer, Silence};
use crate::workload::visit::{RetryWindow, Setback, Visit};

/// The name of the first column of each of our queries, and so the start of a header line.
const HEADER: &str = "crashfarm";
/// What that column holds in a row of a table.
const ROW_TAG: &str = "crashfarm-row";
/// The words of the lines in which clients confirm a statement, count rows or name types.
const CHATTER: [&str; 13] = [
    "BEGIN", "COMMIT", "ROLLBACK", "INSERT", "UPDATE", "CREATE", "TABLE", "row", "rows", "columns",
    "varchar", "int64", "text",
];

/// A client that is running.
pub struct SqlCommand<'a> {
    session: &'a Session,
    peer: LinePeer,
    markers: u64,
}

impl<'a> SqlCommand<'a> {
    /// Starts the client, and waits until it answers. What it prints at first only goes to the log.
    pub fn start(
        session: &'a Session,
        member: &Member,
        text: &str,
    ) -> Result<Result<Self, SqlError>> {
        // One stream, so that an error cannot arrive after the marker that follows it.
        let peer = LinePeer::start(session, member.shell.command(&format!("exec 2>&1\n{text}")))?;
        let mut client = SqlCommand { session, peer, markers: 0 };
        match client.exchange(None, &session.deadline(session.timeouts.start.0)) {
            Ok(greeting) => {
                greeting.iter().for_each(|line| client.log(line));
                Ok(Ok(client))
            }
            Err(error) => client.peer.hang_up().map(|()| Err(error)),
        }
    }

    /// Starts the client on a server that may still be starting, and does `work` with it.
    pub fn visit<T>(
        visit: &Visit<'a>,
        text: &str,
        work: impl FnOnce(&mut SqlCommand<'a>) -> Result<T>,
    ) -> Result<T> {
        let session = visit.session;
        let mut client = visit.patiently(|| {
            Ok(SqlCommand::start(session, visit.member, text)?.map_err(|error| Setback {
                failure: error.into_failure(session, "starting the SQL client"),
                retry_window: RetryWindow::Brief,
            }))
        })?;
        let result = work(&mut client);
        client.end(result.is_ok()).and(result)
    }

    /// With `may_exit`, the client gets the time to end by itself.
    pub fn end(mut self, may_exit: bool) -> Result<()> {
        match may_exit {
            true => self.peer.leave(&self.session.deadline(self.session.timeouts.op.0)),
            false => self.peer.hang_up(),
        }
    }

    /// Runs our own statements, which `; ` separates, up to the first that fails. A client that went
    /// on might do the rest outside their transaction.
    pub fn execute(&mut self, sql: &str) -> Result<(), SqlError> {
        sql.split("; ").try_for_each(|statement| {
            let deadline = self.session.deadline(self.session.timeouts.op.0);
            let printed = self.exchange(Some(statement), &deadline)?;
            self.refuse(&printed)
        })
    }

    /// Runs a statement of the user's, which may print rows. Only a line that says so is an error.
    pub fn execute_any(&mut self, sql: &str) -> Result<(), SqlError> {
        let deadline = self.session.deadline(self.session.timeouts.op.0);
        let mut printed = self.exchange(Some(sql.trim().trim_end_matches(';')), &deadline)?;
        printed.retain(|line| line.to_lowercase().contains("error"));
        self.refuse(&printed)
    }

    /// Reads each table as it lies and in the order of its key, which may go through an index.
    pub fn dump(&mut self, names: &[String]) -> Result<Dump> {
        let (session, mut dump) = (self.session, Dump::new());
        let deadline = session.deadline(session.timeouts.check.0);
        for table in names {
            let mut select = |rest: String| {
                let lines =
                    self.select(&format!("SELECT '{ROW_TAG}' AS {HEADER}, {rest}"), &deadline);
                lines.map_err(|error| error.into_failure(session, "reading the tables"))
            };
            let heap = select(format!("id, v, pad FROM {table}"))?;
            let index = select(format!("id, v FROM {table} ORDER BY id"))?;
            dump.extend(tables::agreed_rows(table, &rows_in(&heap), &rows_in(&index))?);
        }
        Ok(dump)
    }

    fn select(&mut self, sql: &str, deadline: &Deadline) -> Result<Vec<String>, SqlError> {
        let printed = self.exchange(Some(sql), deadline)?.into_iter();
        let (rows, others): (Vec<_>, Vec<_>) =
            printed.partition(|it| cells(it).next() == Some(ROW_TAG));
        self.refuse(&others).map(|()| rows)
    }

    /// Sends a statement, and returns what the client prints for it, less the chatter.
    fn exchange(
        &mut self,
        statement: Option<&str>,
        deadline: &Deadline,
    ) -> Result<Vec<String>, SqlError> {
        self.markers += 1;
        let marker = format!("crashfarm-done-{}", self.markers);
        let statement = statement.map(|sql| format!("{sql};\n")).unwrap_or_default();
        self.peer.send(&format!("{statement}SELECT '{marker}' AS {HEADER};\n"));
        let mut printed = Vec::new();
        let silence = loop {
            match self.peer.line(deadline) {
                Ok(line) if cells(&line).eq([&*marker]) => return Ok(printed),
                Ok(line) if is_chatter(&line) => {}
                Ok(line) => printed.push(line),
                Err(silence) => break silence,
            }
        };
        printed.iter().for_each(|line| self.log(line));
        Err(match silence {
            Silence::Timeout => SqlError::Timeout(deadline.timeout()),
            Silence::Broken(cause) => SqlError::Lost(cause),
        })
    }

    fn refuse(&self, printed: &[String]) -> Result<(), SqlError> {
        printed.iter().for_each(|line| self.log(line));
        printed.first().map_or(Ok(()), |line| Err(SqlError::Printed(text::excerpt(line))))
    }

    fn log(&self, line: &str) {
        self.session.log().push(format!("{}\n", text::excerpt(line)).as_bytes());
    }
}

/// The values of a line, in any of the usual formats. Ours hold none of these separators.
fn cells(line: &str) -> impl Iterator<Item = &str> {
    line.split(|it: char| it.is_whitespace() || "|│,\"'".contains(it)).filter(|it| !it.is_empty())
}

fn is_chatter(line: &str) -> bool {
    let mut words = line.split(|it: char| !it.is_alphanumeric()).filter(|it| !it.is_empty());
    cells(line).next() == Some(HEADER)
        || words.all(|word| CHATTER.contains(&word) || word.parse::<u64>().is_ok())
}

fn rows_in(lines: &[String]) -> Vec<tables::Row<'_>> {
    let rows = lines.iter().map(|line| {
        let mut cells = cells(line).skip(1);
        std::array::from_fn(|_| cells.next().unwrap_or_default())
    });
    rows.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_frames_and_tags_are_chatter() {
        for line in
            ["", "+---+", "└───┘", " crashfarm | id", "│ varchar │", "INSERT 0 1", "(1 row)"]
        {
            assert!(is_chatter(line), "{line}");
        }
        for line in
            ["ERROR 1213 (40001)", "Runtime error near line 3", "Fehler", "crashfarm-done-1"]
        {
            assert!(!is_chatter(line), "{line}");
        }
    }

    #[test]
    fn a_row_is_read_in_any_of_the_usual_formats() {
        let lines = [
            "r|7|-5@t1.2|ab",
            "r\t7\t-5@t1.2\tab",
            "│ r │  7 │ -5@t1.2 │ ab │",
            "'r',7,\"-5@t1.2\",ab",
        ];
        assert_eq!(rows_in(&lines.map(str::to_owned)), [["7", "-5@t1.2", "ab"]; 4]);
    }
}
