//! The user's program does the writing, and announces it in lines that begin with `@`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use crashfarm_agent::protocol::{Spawn, Stream};
use crashfarm_config::output::{Lines, Log};
use crashfarm_config::settings::check_not_blank;
use crashfarm_config::yaml::{Cursor, Error};
use crashfarm_core::{KeyRead, OpOutcome, Position, text};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{Length, OPS_MAX, Workload, WorkloadContext};
use super::recorder::HistoryRecorder;
use super::scheduler::OpScheduler;
use crate::target::Access;

/// A script may be written to go on until something stops it.
const DRY_RUN_OPS: u64 = 200;
const HALT_POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Script {
    /// The shell command that does the writing.
    pub run: String,
}

#[derive(Debug, PartialEq)]
enum Announcement {
    Try(BTreeMap<String, Option<String>>),
    End(OpOutcome),
    /// A read has returned this key and value.
    Read(String, Option<String>),
}

/// The client and what it announces. `None` for a line that is only meant for the log.
fn parse(line: &str) -> Result<Option<(&str, Announcement)>> {
    let mut words = line.split_ascii_whitespace();
    let first = words.next().filter(|_| line.starts_with('@')).unwrap_or_default();
    let (verb, client) = first.split_once(':').unwrap_or((first, ""));
    let value_of = |word: &str| (word != "-").then(|| word.to_owned());
    let outcome = match verb {
        "@read" => {
            let [key, value] = words.collect::<Vec<_>>()[..] else {
                bail!("@read takes one key and its value, which is - if the key is absent")
            };
            return Ok(Some((client, Announcement::Read(key.to_owned(), value_of(value)))));
        }
        "@ack" => OpOutcome::Acked,
        "@fail" => OpOutcome::Failed,
        "@abort" => OpOutcome::RolledBack,
        "@try" => {
            let words: Vec<&str> = words.collect();
            ensure!(
                !words.is_empty() && words.len().is_multiple_of(2),
                "@try takes pairs of a key and a value"
            );
            let write = |pair: &[&str]| (pair[0].to_owned(), value_of(pair[1]));
            return Ok(Some((client, Announcement::Try(words.chunks(2).map(write).collect()))));
        }
        _ => return Ok(None),
    };
    Ok(Some((client, Announcement::End(outcome))))
}

/// Turns the script's lines into history, in the order in which it printed them.
struct Listener {
    history: Arc<HistoryRecorder>,
    scheduler: Arc<OpScheduler>,
    /// What makes client names differ from those of earlier runs of the script.
    suffix: String,
    lines: Lines,
    open: BTreeMap<String, usize>,
    /// Where each client's last line stands. Its next read was sent after that.
    last_lines: BTreeMap<String, Position>,
    announcements: u64,
    /// The last line that had an announcement somewhere other than at its start.
    misplaced: Option<String>,
}

impl Listener {
    /// Takes some of the script's output, and logs the lines that announce nothing.
    fn take(&mut self, bytes: &[u8], log: &Log) {
        if self.history.is_invalid() {
            return log.push(bytes);
        }
        match self.read(bytes) {
            Ok(other) => log.push(other.as_bytes()),
            Err(error) => {
                self.history.invalidate(format!("the script's output is wrong: {error:#}"))
            }
        }
    }

    /// Takes the end of a script that has exited well. Its last line needs no line end.
    fn finish(&mut self, log: &Log) {
        self.take(b"\n", log);
        if !self.open.is_empty() {
            let cure = self.misplaced.as_ref().map_or_else(
                || "end each operation with @ack, @fail or @abort".to_owned(),
                |line| format!("in {line:?}, the @ must start the line"),
            );
            self.history.record_error(format_args!("the script ended with a @try open; {cure}"));
        }
    }

    /// Returns the lines for the log.
    fn read(&mut self, bytes: &[u8]) -> Result<String> {
        let mut other = String::new();
        for line in self.lines.push(bytes)? {
            let at_line = || format!("the line {:?}", text::excerpt(&line));
            match parse(&line).with_context(at_line)? {
                Some((client, announcement)) => {
                    self.record(client, announcement).with_context(at_line)?
                }
                None => {
                    if ["@ack", "@fail", "@abort"].iter().any(|word| line.contains(word)) {
                        self.misplaced = Some(text::excerpt(&line));
                    }
                    other.extend([&line, "\n"]);
                }
            }
        }
        Ok(other)
    }

    fn record(&mut self, client: &str, announcement: Announcement) -> Result<()> {
        self.announcements += 1;
        match (announcement, self.open.get(client).copied()) {
            (Announcement::Read(key, value), _) => {
                let asked = self.last_lines.get(client).copied().unwrap_or_default();
                self.history.note_read(KeyRead { key: &key, value: value.as_deref(), asked });
            }
            (Announcement::Try(writes), None) => {
                let op = self.history.begin(&format!("{client}{}", self.suffix), writes);
                ensure!((op as u64) < OPS_MAX, "a script may do at most {OPS_MAX} operations");
                self.open.insert(client.to_owned(), op);
            }
            (Announcement::End(outcome), Some(op)) => {
                self.open.remove(client);
                self.history.end(op, outcome);
                self.scheduler.count_one();
            }
            (Announcement::Try(_), Some(_)) => {
                bail!("the @try before it has had no @ack, @fail or @abort")
            }
            (Announcement::End(_), None) => bail!("no @try is open"),
        }
        self.last_lines.insert(client.to_owned(), self.history.now());
        Ok(())
    }
}

impl Workload for Script {
    fn access(&self) -> Access {
        Access::Commands { port: None }
    }

    fn dry_run_ops(&self) -> u64 {
        DRY_RUN_OPS
    }

    fn validate(&self, at: &Cursor) -> Result<(), Error> {
        check_not_blank(Some(&*self.run), &at.at("run"))
    }

    fn shell_texts(&self) -> Vec<(&'static str, &str)> {
        vec![("run", &self.run)]
    }

    fn length(&self) -> Length {
        Length::SelfPaced
    }

    fn drive(&self, context: &WorkloadContext<'_>) -> Result<()> {
        let listener = Arc::new(Mutex::new(Listener {
            history: context.history.clone(),
            scheduler: context.scheduler.clone(),
            suffix: context.client_name(""),
            lines: Lines::default(),
            open: BTreeMap::new(),
            last_lines: BTreeMap::new(),
            announcements: 0,
            misplaced: None,
        }));
        context.session.drain_before_syncs();
        let (shared, log) = (listener.clone(), context.session.log().clone());
        let spawn = Spawn { line_buffered: true, ..context.shell.command(&self.run) };
        let process = context.session.spawn(spawn, move |stream, bytes| match stream {
            Stream::Stdout => shared.lock().take(bytes, &log),
            Stream::Stderr => log.push(bytes),
        })?;

        let timeout = context.session.timeouts.op.0;
        let (mut heard, mut deadline) = (0, context.session.deadline(timeout));
        loop {
            let exit = process.wait(HALT_POLL)?;
            let announcements = listener.lock().announcements;
            if announcements > heard {
                (heard, deadline) = (announcements, context.session.deadline(timeout));
            }
            match exit {
                Some(exit) if exit.is_success() => listener.lock().finish(context.session.log()),
                Some(exit) => context.history.give_up(format_args!("the script {exit}")),
                _ if context.scheduler.is_halted()
                    || context.scheduler.remaining() == 0
                    || context.history.is_invalid() => {}
                _ if deadline.has_passed() => context.history.give_up(format_args!(
                    "the script neither ended nor printed @try or @ack within {}",
                    humantime::format_duration(timeout)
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
        assert_eq!(parse("@abort").unwrap(), Some(("", Announcement::End(OpOutcome::RolledBack))));
        for other in ["", "say @ack", " @ack", "@acknowledged", "@@ -1 +1 @@"] {
            assert_eq!(parse(other).unwrap(), None, "{other:?}");
        }
        assert_eq!(
            parse("@read:r a -").unwrap(),
            Some(("r", Announcement::Read("a".into(), None)))
        );
        assert!(parse("@read a").is_err());
        assert!(parse("@try key").is_err());
        assert!(parse("@try").is_err());
    }
}
