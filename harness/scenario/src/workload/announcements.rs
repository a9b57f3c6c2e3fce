//! The lines, such as `@try k v` and `@ack`, by which a program tells of its own operations.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use crashfarm_core::{KeyRead, OpOutcome, Position};

use super::interface::{OPS_MAX, WorkloadContext};
use super::recorder::HistoryRecorder;
use super::scheduler::OpScheduler;

#[derive(Debug, PartialEq)]
pub enum Announcement {
    Try(BTreeMap<String, Option<String>>),
    End(OpOutcome),
    /// A read has returned this key and value.
    Read(String, Option<String>),
}

/// The client and what it announces. `None` for any other line. `decode` gives the text of a word.
pub fn parse(line: &str, decode: fn(&str) -> String) -> Result<Option<(&str, Announcement)>> {
    let mut words = line.split_ascii_whitespace();
    let first = words.next().filter(|_| line.starts_with('@')).unwrap_or_default();
    let (verb, client) = first.split_once(':').unwrap_or((first, ""));
    let value_of = |word: &str| (word != "-").then(|| decode(word));
    let outcome = match verb {
        "@read" => {
            let [key, value] = words.collect::<Vec<_>>()[..] else {
                bail!("@read takes one key and its value, which is - if the key is absent")
            };
            return Ok(Some((client, Announcement::Read(decode(key), value_of(value)))));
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
            let write = |pair: &[&str]| (decode(pair[0]), value_of(pair[1]));
            return Ok(Some((client, Announcement::Try(words.chunks(2).map(write).collect()))));
        }
        _ => return Ok(None),
    };
    Ok(Some((client, Announcement::End(outcome))))
}

/// Turns announcements into history, in the order in which they come.
pub struct Announcer {
    pub history: Arc<HistoryRecorder>,
    scheduler: Arc<OpScheduler>,
    /// What makes client names differ from those of earlier runs of the program.
    suffix: String,
    open: BTreeMap<String, usize>,
    /// Where each client's last line stands. Its next read was sent after that.
    last_lines: BTreeMap<String, Position>,
    pub count: u64,
}

impl Announcer {
    pub fn new(context: &WorkloadContext<'_>) -> Announcer {
        let (history, scheduler) = (context.history.clone(), context.scheduler.clone());
        let (open, last_lines, count) = Default::default();
        Announcer { history, scheduler, suffix: context.client_name(""), open, last_lines, count }
    }

    pub fn has_open_try(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn record(&mut self, client: &str, announcement: Announcement) -> Result<()> {
        self.count += 1;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn announcements_are_told_from_other_lines() {
        let parse = |line| parse(line, str::to_owned);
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
