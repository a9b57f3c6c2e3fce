//! journal.jsonl: the record that every other file of a results folder is made from.
//!
//! Lines are only appended, and each is synced before the next. So after any crash all are whole
//! but perhaps the last, which is then dropped. Whoever writes holds a lock on the file.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::Read;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::layout::JOURNAL;
use super::plan::RunPlan;
use super::summary::RunEntry;

const LINE_START: &[u8] = b"{\"elapsed_ms\"";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JournalEvent {
    /// An invocation begins: the first, or one that resumes.
    Begin(RunPlan),
    /// A run has ended. It replaces an earlier one of the same scenario and seed.
    Run(Box<RunEntry>),
    End {
        finished: bool,
        notes: Vec<String>,
    },
}

#[derive(Serialize, Deserialize)]
struct Line<E> {
    /// The time that all invocations have taken so far.
    elapsed_ms: u64,
    event: E,
}

/// What a journal holds, once it has been read.
pub struct JournalContents {
    pub plan: RunPlan,
    /// The runs in the order of writing, including those that were replaced.
    pub entries: Vec<RunEntry>,
    pub time_spent: Duration,
    /// Whether the last invocation finished. The notes are also that invocation's.
    pub is_finished: bool,
    pub notes: Vec<String>,
}

impl JournalContents {
    /// The runs in the order of writing, without those that were replaced.
    pub fn latest(&self) -> Vec<RunEntry> {
        let mut seen = BTreeSet::new();
        let backwards = self.entries.iter().rev().filter(|run| seen.insert((&run.name, run.seed)));
        let mut latest = Vec::from_iter(backwards.cloned());
        latest.reverse();
        latest
    }
}

pub struct Journal {
    path: PathBuf,
    file: File,
    /// Where the last whole line ends.
    length: u64,
}

impl Journal {
    /// Opens or makes the journal of a folder, and changes nothing in it.
    pub fn open(folder: &Path) -> Result<(Journal, Option<JournalContents>)> {
        let path = folder.join(JOURNAL);
        let opened = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&path);
        let mut file = opened.with_context(|| format!("opening {}", path.display()))?;
        // Some cluster filesystems have no locks, which is no reason to refuse them.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            bail!("another crashfarm is writing to {}", folder.display());
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).with_context(|| format!("reading {}", path.display()))?;
        let (past, length) =
            parse(&bytes).with_context(|| format!("reading {}", path.display()))?;
        Ok((Journal { path, file, length }, past))
    }

    pub fn append(&mut self, elapsed: Duration, event: &JournalEvent) -> Result<()> {
        let mut line = serde_json::to_vec(&Line { elapsed_ms: elapsed.as_millis() as u64, event })?;
        line.push(b'\n');
        // A crash or a full disk may have left a part of a line.
        (self.file.set_len(self.length))
            .and_then(|()| self.file.write_all_at(&line, self.length))
            .and_then(|()| self.file.sync_data())
            .with_context(|| format!("writing {}", self.path.display()))?;
        self.length += line.len() as u64;
        Ok(())
    }
}

/// Reads a folder's journal. It takes no lock, so the folder may be read-only or in use.
pub fn read(folder: &Path) -> Result<JournalContents> {
    let path = folder.join(JOURNAL);
    let bytes = fs::read(&path).with_context(|| {
        format!("{} holds no results: reading {}", folder.display(), path.display())
    })?;
    let (past, _) = parse(&bytes).with_context(|| format!("reading {}", path.display()))?;
    past.with_context(|| format!("{} is empty", path.display()))
}

/// Parses a journal, and also returns the length of its whole lines.
fn parse(bytes: &[u8]) -> Result<(Option<JournalContents>, u64)> {
    let (mut past, mut length) = (None, 0);
    for (text, number) in bytes.split_inclusive(|byte| *byte == b'\n').zip(1..) {
        // A power cut can keep the end of a line and lose its start, which then reads as zeroes.
        let is_torn = !text.ends_with(b"\n") || text.contains(&0);
        // Another program's file of this name must not pass for a torn journal.
        let may_be_ours =
            past.is_some() || text.contains(&0) || text.iter().zip(LINE_START).all(|(a, b)| a == b);
        if is_torn && may_be_ours && length + text.len() == bytes.len() {
            break;
        }
        let line = serde_json::from_slice(text).map_err(anyhow::Error::from);
        let next = line.and_then(|line| apply(past.take(), line));
        past = Some(next.with_context(|| format!("line {number} is damaged"))?);
        length += text.len();
    }
    Ok((past, length as u64))
}

fn apply(past: Option<JournalContents>, line: Line<JournalEvent>) -> Result<JournalContents> {
    let time_spent = Duration::from_millis(line.elapsed_ms);
    let past = match (past, line.event) {
        (past, JournalEvent::Begin(plan)) => {
            let entries = past.map(|past| past.entries).unwrap_or_default();
            JournalContents { plan, entries, time_spent, is_finished: false, notes: Vec::new() }
        }
        (Some(mut past), JournalEvent::Run(entry)) => {
            check(&past.plan, &entry)?;
            past.entries.push(*entry);
            past
        }
        (Some(past), JournalEvent::End { finished, notes }) => {
            JournalContents { is_finished: finished, notes, ..past }
        }
        (None, _) => bail!("the journal does not begin with a plan"),
    };
    Ok(JournalContents { time_spent, ..past })
}

/// Checks an entry. A journal may come from another host, and the files that it names get copied.
fn check(plan: &RunPlan, entry: &RunEntry) -> Result<()> {
    let (name, seed) = (&entry.name, entry.seed);
    ensure!(plan.place(name, seed).is_some(), "{name} (seed {seed}) is not in the plan");
    for path in entry.paths() {
        let is_inside =
            Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(is_inside, "{path} is outside the folder");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crashfarm_core::Verdict;

    use super::*;
    use crate::results::plan::tests::plan;
    use crate::results::summary::tests::entry;

    fn run(seed: u64) -> JournalEvent {
        JournalEvent::Run(entry("a", seed, Verdict::Pass, &[]).into())
    }

    fn written(events: &[JournalEvent]) -> Vec<u8> {
        let dir = tempfile::tempdir().unwrap();
        let (mut journal, _) = Journal::open(dir.path()).unwrap();
        events.iter().for_each(|event| journal.append(Duration::ZERO, event).unwrap());
        fs::read(dir.path().join(JOURNAL)).unwrap()
    }

    #[test]
    fn a_journal_cut_anywhere_keeps_its_whole_lines_and_is_unfinished() {
        let end = JournalEvent::End { finished: true, notes: Vec::new() };
        let bytes = written(&[JournalEvent::Begin(plan(&["a"], None)), run(10), run(11), end]);
        for cut in 0..=bytes.len() {
            let lines = bytes[..cut].iter().filter(|byte| **byte == b'\n').count();
            let told = parse(&bytes[..cut]).unwrap().0.map(|p| (p.entries.len(), p.is_finished));
            assert_eq!(told, lines.checked_sub(1).map(|runs| (runs.min(2), lines == 4)));
        }
    }

    #[test]
    fn appending_replaces_a_torn_line() {
        let dir = tempfile::tempdir().unwrap();
        let whole = written(&[JournalEvent::Begin(plan(&["a"], None))]);
        fs::write(dir.path().join(JOURNAL), [&whole[..], &[0; 4096], b"}}\n"].concat()).unwrap();
        Journal::open(dir.path()).unwrap().0.append(Duration::ZERO, &run(10)).unwrap();
        let expected = written(&[JournalEvent::Begin(plan(&["a"], None)), run(10)]);
        assert_eq!(fs::read(dir.path().join(JOURNAL)).unwrap(), expected);
    }

    #[test]
    fn damage_and_strange_entries_are_refused() {
        let refusal = |bytes: &[u8]| format!("{:#}", parse(bytes).err().unwrap());
        let begin = || JournalEvent::Begin(plan(&["a"], Some(2)));
        let mut bytes = written(&[begin(), run(10), run(11)]);
        bytes[written(&[begin()]).len()] = 0;
        assert!(refusal(&bytes).contains("line 2 is damaged"));
        assert!(refusal(&written(&[begin(), run(12)])).contains("not in the plan"));
        let detail = Some("../secret".to_owned());
        let escape =
            JournalEvent::Run(RunEntry { detail, ..entry("a", 10, Verdict::Pass, &[]) }.into());
        assert!(refusal(&written(&[begin(), escape])).contains("outside the folder"));
    }
}
