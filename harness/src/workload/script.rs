//! The user's program does the writing, and announces it in lines that begin with `@`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use crashfarm_agent::protocol::{Spawn, Stream};
use parking_lot::Mutex;

use super::{Ledger, Length, Pace, Stage, Workload};
use crate::judge::Outcome;
use crate::text::{self, Lines};

const OPS_MAX: usize = 1_000_000;
const HALT_POLL: Duration = Duration::from_millis(20);

pub struct Script {
    pub run: Spawn,
}

#[derive(Debug, PartialEq)]
enum Announcement {
    Try(BTreeMap<String, Option<String>>),
    End(Outcome),
}

/// The client and what it announces. `None` for a line that is only meant for the log.
fn parse(line: &str) -> Result<Option<(&str, Announcement)>> {
    let mut words = line.split_ascii_whitespace();
    let first = words.next().filter(|_| line.starts_with('@')).unwrap_or_default();
    let (verb, client) = first.split_once(':').unwrap_or((first, ""));
    let outcome = match verb {
        "@ack" => Outcome::Acked,
        "@fail" => Outcome::Failed,
        "@abort" => Outcome::RolledBack,
        "@try" => {
            let words: Vec<&str> = words.collect();
            ensure!(
                !words.is_empty() && words.len().is_multiple_of(2),
                "@try takes pairs of a key and a value"
            );
            let write =
                |pair: &[&str]| (pair[0].to_owned(), (pair[1] != "-").then(|| pair[1].to_owned()));
            return Ok(Some((client, Announcement::Try(words.chunks(2).map(write).collect()))));
        }
        _ => return Ok(None),
    };
    Ok(Some((client, Announcement::End(outcome))))
}

/// Turns the script's lines into history, in the order in which it printed them.
struct Listener {
    ledger: Arc<Ledger>,
    pace: Arc<Pace>,
    /// What makes client names differ from those of earlier runs of the script.
    suffix: String,
    lines: Lines,
    open: BTreeMap<String, usize>,
    announcements: u64,
}

impl Listener {
    /// Returns the lines for the log.
    fn hear(&mut self, bytes: &[u8]) -> Result<String> {
        let mut other = String::new();
        for line in self.lines.push(bytes)? {
            let at_line = || format!("the line {:?}", text::excerpt(&line));
            match parse(&line).with_context(at_line)? {
                Some((client, announcement)) => {
                    self.record(client, announcement).with_context(at_line)?
                }
                None => other.extend([&line, "\n"]),
            }
        }
        Ok(other)
    }

    fn record(&mut self, client: &str, announcement: Announcement) -> Result<()> {
        self.announcements += 1;
        match (announcement, self.open.remove(client)) {
            (Announcement::Try(writes), None) => {
                let op = self.ledger.begin(&format!("{client}{}", self.suffix), writes);
                ensure!(op < OPS_MAX, "a script may do at most {OPS_MAX} operations");
                self.open.insert(client.to_owned(), op);
            }
            (Announcement::End(outcome), Some(op)) => {
                self.ledger.end(op, outcome);
                self.pace.count_one();
            }
            (Announcement::Try(_), Some(_)) => {
                bail!("the @try before it has had no @ack, @fail or @abort")
            }
            (Announcement::End(_), None) => bail!("no @try is open"),
        }
        Ok(())
    }
}

impl Workload for Script {
    fn port(&self) -> Option<u16> {
        None
    }

    fn length(&self) -> Length {
        Length::OwnChoice
    }

    fn drive(&self, stage: &Stage<'_>) -> Result<()> {
        let listener = Arc::new(Mutex::new(Listener {
            ledger: stage.ledger.clone(),
            pace: stage.pace.clone(),
            suffix: stage.client_name(""),
            lines: Lines::default(),
            open: BTreeMap::new(),
            announcements: 0,
        }));
        let (shared, log) = (listener.clone(), stage.session.log().clone());
        let spawn = Spawn { line_buffered: true, ..self.run.clone() };
        let process = stage.session.spawn(spawn, move |stream, bytes| {
            let mut listener = shared.lock();
            if stream == Stream::Stderr || listener.ledger.is_spoiled() {
                return log.push(bytes);
            }
            match listener.hear(bytes) {
                Ok(other) => log.push(other.as_bytes()),
                Err(breach) => {
                    listener.ledger.spoil(format!("the script's output is wrong: {breach:#}"))
                }
            }
        })?;

        let patience = stage.session.timeouts.op.0;
        let (mut heard, mut deadline) = (0, stage.session.deadline(patience));
        loop {
            let exit = process.wait(HALT_POLL)?;
            let announcements = listener.lock().announcements;
            if announcements > heard {
                (heard, deadline) = (announcements, stage.session.deadline(patience));
            }
            match exit {
                Some(exit) if exit.is_success() => {}
                Some(exit) => stage.ledger.give_up(format_args!("the script {exit}")),
                _ if stage.pace.is_halted()
                    || stage.pace.remaining() == 0
                    || stage.ledger.is_spoiled() => {}
                _ if deadline.has_passed() => stage.ledger.give_up(format_args!(
                    "the script neither ended nor printed @try or @ack within {}",
                    humantime::format_duration(patience)
                )),
                _ => continue,
            }
            // This also ends the jobs that it left in the background.
            return process.kill();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn announcements_are_told_from_other_lines() {
        let writes =
            BTreeMap::from([("a".to_owned(), Some("1".to_owned())), ("b".to_owned(), None)]);
        assert_eq!(parse("@try:2 a 1  b -").unwrap(), Some(("2", Announcement::Try(writes))));
        assert_eq!(parse("@abort").unwrap(), Some(("", Announcement::End(Outcome::RolledBack))));
        for other in ["", "say @ack", " @ack", "@acknowledged", "@@ -1 +1 @@"] {
            assert_eq!(parse(other).unwrap(), None, "{other:?}");
        }
        assert!(parse("@try key").is_err());
        assert!(parse("@try").is_err());
    }
}
