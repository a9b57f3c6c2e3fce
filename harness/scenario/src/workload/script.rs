//! The user's program does the writing, and announces it in lines that begin with `@`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use crashfarm_agent::protocol::{Spawn, Stream};
use crashfarm_config::output::{Lines, Log};
use crashfarm_config::settings::check_not_blank;
use crashfarm_config::yaml::{Cursor, Error};
use crashfarm_core::{OpOutcome, Promise, text};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::announcements::{Announcement, Announcer, parse};
use super::interface::{Length, Workload, WorkloadContext};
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

/// Turns the script's lines into history, in the order in which it printed them.
struct Listener {
    announcer: Announcer,
    lines: Lines,
    keeps_output: bool,
    /// Whether each line counts as an ack, as it does while only the user's `check` knows what is promised.
    are_lines_acks: bool,
    /// The last line that had an announcement somewhere other than at its start.
    misplaced: Option<String>,
}

impl Listener {
    /// Takes some of the script's output, and logs the lines that announce nothing.
    fn take(&mut self, bytes: &[u8], log: &Log) {
        if self.announcer.history.is_invalid() {
            return log.push(bytes);
        }
        match self.read(bytes) {
            Ok(other) => log.push(other.as_bytes()),
            Err(error) => self
                .announcer
                .history
                .invalidate(format!("the script's output is wrong: {error:#}")),
        }
    }

    /// Takes the end of a script that has exited well. Its last line needs no line end.
    fn finish(&mut self, log: &Log) {
        if self.lines.rest_bytes() > 0 {
            self.take(b"\n", log);
        }
        if self.announcer.has_open_try() {
            let cure = self.misplaced.as_ref().map_or_else(
                || "end each operation with @ack, @fail or @abort".to_owned(),
                |line| format!("in {line:?}, the @ must start the line"),
            );
            self.announcer
                .history
                .record_error(format_args!("the script ended with a @try open; {cure}"));
        }
    }

    /// Returns the lines for the log.
    fn read(&mut self, bytes: &[u8]) -> Result<String> {
        let mut other = String::new();
        for line in self.lines.push(bytes)? {
            let at_line = || format!("the line {:?}", text::excerpt(&line));
            match parse(&line, str::to_owned).with_context(at_line)? {
                Some((client, announcement)) => {
                    self.are_lines_acks = false;
                    self.announcer.record(client, announcement).with_context(at_line)?
                }
                None => {
                    if ["@ack", "@fail", "@abort"].iter().any(|word| line.contains(word)) {
                        self.misplaced = Some(text::excerpt(&line));
                    }
                    other.extend([&line, "\n"]);
                    if self.are_lines_acks {
                        self.announcer.record("output", Announcement::Try(BTreeMap::new()))?;
                        self.announcer.record("output", Announcement::End(OpOutcome::Acked))?;
                    }
                    if self.keeps_output {
                        self.announcer.history.print(&line);
                    }
                }
            }
        }
        Ok(other)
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

    fn announces_late(&self) -> bool {
        true
    }

    fn drive(&self, context: &WorkloadContext<'_>) -> Result<()> {
        let listener = Arc::new(Mutex::new(Listener {
            announcer: Announcer::new(context),
            lines: Lines::default(),
            keeps_output: context.keeps_output,
            are_lines_acks: context.keeps_output && context.promise == Promise::Consistent,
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
            let announcements = listener.lock().announcer.count;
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
                    context.session.timeouts.op
                )),
                _ => continue,
            }
            // This also ends the jobs that it left in the background.
            return process.kill();
        }
    }
}
