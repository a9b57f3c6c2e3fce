//! Judging the files of one command, each by itself. A key is a path, and its value stands for the
//! content.
//!
//! - A file that exists before and after is the old one or the new one.
//! - One that the command has read, and then removes, empties or turns into a folder, may be gone
//!   only once all that is written after that read is whole. If the command finishes a file and then
//!   reads the next such one, as `gzip a b` does, what follows belongs to that.
//! - One that it removes unread may be gone only once every new file is whole.
//! - A file whose old content is whole under another name is not lost.
//!
//! Under `durable`, the path with a slash after it is a key too, and stands for the attributes.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::io;
use std::ops::Bound::{Excluded, Unbounded};

use xxhash_rust::xxh3::Xxh3Default;

use super::interface::Judge;
use super::violation::{Difference, Violation};
use crate::history::{CommandFacts, Dump, FileRule, History, Op};
use crate::posix::{Extended, PERMISSION_BITS};
use crate::text;
use crate::text::pattern;
use crate::timeline::Position;
use crate::words::{Kind, Promise};

const JOURNAL_WORDS: [&str; 4] = ["journal", "wal", "bak", "backup"];
const ERROR_LINES_SHOWN: usize = 8;
const READ_BYTES: u64 = 128 << 10;
const EMPTY_FILE: &str = "empty";
/// What the value of a file begins with whose content a finding leaves out.
const WITHHELD: &str = "not stored, file ";
/// The value of a folder. A folder holds no data of its own, so only `durable` can miss one.
pub const FOLDER_VALUE: &str = "a folder";
/// The value of a socket, a FIFO or a device.
pub const SPECIAL_VALUE: &str = "a special file";

/// The key of a path's mode and extended attributes, and their value.
pub fn attributes_row(path: &str, mode: u32, extended: &Extended) -> (String, String) {
    let (mut hasher, mode) = (Xxh3Default::new(), mode & PERMISSION_BITS);
    extended.hash(&mut hasher);
    let hash = (!extended.is_empty()).then(|| format!(", attributes {:016x}", hasher.digest()));
    (format!("{path}/"), format!("mode {mode:o}{}", hash.unwrap_or_default()))
}

/// Whether a key is a path, and not the key of its attributes.
pub fn is_path(key: &str) -> bool {
    !key.ends_with('/')
}

pub fn link_value(target: &[u8]) -> String {
    format!("a link to {}", text::decode(target))
}

/// The value of a file with this content: its size, and a hash.
pub fn file_value(mut content: impl io::Read, size: u64) -> io::Result<String> {
    if size == 0 {
        return Ok(EMPTY_FILE.to_owned());
    }
    let (mut hasher, mut buffer) = (Xxh3Default::new(), vec![0; size.min(READ_BYTES) as usize]);
    while let length @ 1.. = content.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    // There may be very many, and this leaves no spare capacity.
    Ok([text::count(size, "byte"), format!(", hash {:016x}", hasher.digest())].concat())
}

/// Makes a history fit a finding that lacks the content of these files. Any content then passes for
/// theirs, under their own names and under those that the command moves them to.
pub fn withhold(history: &mut History, paths: &[String]) {
    let mut moved = HashMap::new();
    for (path, number) in paths.iter().zip(1..) {
        let Some(value) = history.start.get_mut(path) else { continue };
        let old = std::mem::replace(value, format!("{WITHHELD}{number}"));
        if history.ops.iter().any(|op| op.writes.contains_key(path)) {
            value.clone_from(moved.entry(old).or_insert(value.clone()));
        }
    }
    for value in history.ops.iter_mut().flat_map(|op| op.writes.values_mut().flatten()) {
        moved.get(value).into_iter().for_each(|stand_in| value.clone_from(stand_in));
    }
}

/// The paths of the files that a command makes, other than folders.
pub fn new_files(history: &History) -> Vec<&str> {
    let writes = history.ops.iter().flat_map(|op| &op.writes);
    let made = writes.filter(|(path, value)| {
        is_path(path) && !history.start.contains_key(*path) && !is_folder(value.as_ref())
    });
    made.map(|(path, _)| &**path).collect()
}

/// The paths of the files that are there before and after a command, with another content.
pub fn changed_files(history: &History) -> Vec<&str> {
    let writes = history.ops.iter().flat_map(|op| &op.writes);
    let changed = writes.filter(|(path, new)| {
        let old = history.start.get(*path);
        is_path(path) && old.zip(new.as_ref()).is_some_and(|(old, new)| old != new)
    });
    changed.map(|(path, _)| &**path).collect()
}

/// The lines of a dump's errors, less the numbers that may differ each time.
pub fn error_patterns(errors: &str) -> impl Iterator<Item = String> {
    errors.lines().map(str::trim).filter(|line| !line.is_empty()).map(pattern)
}

/// The violation of a command's dump that prints an error which it does not print without a crash.
pub fn unusual_errors(history: &History, errors: &str) -> Option<Violation> {
    let usual = history.command.as_ref()?.usual_errors.as_ref()?;
    let summary = "--dump printed an error that it does not print without a crash";
    let is_unusual = error_patterns(errors).any(|line| !usual.contains(&line));
    is_unusual.then(|| {
        Violation::new(Kind::Corrupt, summary, text::last_lines(errors, ERROR_LINES_SHOWN))
    })
}

/// The judge of a command's files. Under `durable`, all must be new once it has succeeded.
pub struct FileJudge {
    pub rule: FileRule,
    pub promise: Promise,
}

impl Judge for FileJudge {
    fn violations(&self, history: &History, cut: Position, found: &Dump) -> Vec<Violation> {
        Vec::from_iter(Files::new(history, found).and_then(|files| self.violation(&files, cut)))
    }
}

impl FileJudge {
    /// Returns the one violation, if there is any. Its summary goes on from "a crash can leave".
    fn violation(&self, files: &Files<'_>, cut: Position) -> Option<Violation> {
        let damaged = files.damaged(self.rule);
        if !damaged.is_empty() {
            let hint = files.journal_beside(damaged[0]).map(|journal| {
                let cure = "If the program recovers from that, judge by `--dump` or `--verify`.";
                format!("{} lies beside it. {cure}", text::one_line(journal))
            });
            let violation = files.violation(Kind::Partial, &damaged, "");
            return Some(Violation { detail: hint.unwrap_or_default(), ..violation });
        }
        let is_promised = self.promise == Promise::Durable && files.command.is_acked_at(cut);
        if self.rule == FileRule::Result && !is_promised {
            let (unfinished, when) = (files.unfinished(), ", even after the command has run again");
            return (!unfinished.is_empty())
                .then(|| files.violation(Kind::Partial, &unfinished, when));
        }
        let passing = files.found.keys().map(|it| &**it).filter(|path| files.is_passing(path));
        let stale: Vec<&str> = files
            .paths()
            .chain(passing)
            .filter(|path| is_promised && is_path(path) && !files.is_new(path))
            .chain(files.stale_attributes().filter(|_| is_promised))
            .collect();
        (!stale.is_empty())
            .then(|| files.violation(Kind::LostAck, &stale, ", after the command has succeeded"))
    }
}

/// Whether a state has all that a command leaves. It may have more.
pub fn is_result(history: &History, found: &Dump) -> bool {
    Files::new(history, found).is_some_and(|files| files.unfinished().is_empty())
}

/// Tells of a file that is neither old nor new in a state which passes, since it has a backup.
pub fn displaced(history: &History, found: &Dump) -> Option<String> {
    let files =
        Files::new(history, found).filter(|_| history.file_rule == Some(FileRule::NoLoss))?;
    let is_displaced =
        |path: &&str| !files.is_old(path) && !files.is_new(path) && !files.is_given_up(path);
    let path = files.old_files().find(is_displaced)?;
    let backup = files.backups().remove(&files.before[path])?.pop()?;
    Some(format!("{}, with its old content in {}", files.describe(path), text::one_line(backup)))
}

struct Files<'a> {
    before: &'a Dump,
    command: &'a Op,
    facts: Option<&'a CommandFacts>,
    found: &'a Dump,
}

/// The order in which a command works through the files that it gives up.
struct Turns {
    /// When it first reads each of them.
    reads: BTreeSet<Position>,
    /// When it finishes each file that it leaves.
    writes: BTreeSet<Position>,
}

impl Turns {
    /// Where the work on the file that is read at `read` ends: at the next such read after a finished file.
    fn end_of(&self, read: Position) -> Position {
        let finished = self.writes.range(read..).next();
        let next = finished.and_then(|&it| self.reads.range((Excluded(it), Unbounded)).next());
        next.copied().unwrap_or(Position::END)
    }
}

fn is_folder(value: Option<&String>) -> bool {
    value.is_some_and(|it| it == FOLDER_VALUE)
}

impl<'a> Files<'a> {
    fn new(history: &'a History, found: &'a Dump) -> Option<Files<'a>> {
        let (command, facts) = (history.ops.first()?, history.command.as_deref());
        Some(Files { before: &history.start, command, facts, found })
    }

    fn after(&self, path: &str) -> Option<&'a String> {
        self.command.writes.get(path).map_or(self.before.get(path), Option::as_ref)
    }

    /// The value that a path has in this state.
    fn now(&self, path: &str) -> Option<&'a String> {
        let (found, known) = (self.found.get(path)?, [self.before.get(path), self.after(path)]);
        let withheld = known.into_iter().flatten().find(|value| value.starts_with(WITHHELD));
        withheld.filter(|_| !known.contains(&Some(found)) && found != EMPTY_FILE).or(Some(found))
    }

    fn is_old(&self, path: &str) -> bool {
        self.now(path) == self.before.get(path)
    }

    fn is_new(&self, path: &str) -> bool {
        self.now(path) == self.after(path)
    }

    /// Whether it exists neither before nor after.
    fn is_passing(&self, path: &str) -> bool {
        !self.before.contains_key(path) && self.after(path).is_none()
    }

    fn first_read(&self, path: &str) -> Option<Position> {
        self.facts?.first_reads.get(path).copied()
    }

    /// Whether the command leaves nothing of an old file's content under its name.
    fn is_given_up(&self, path: &str) -> bool {
        let is_emptied = |value: &String| value == EMPTY_FILE && self.first_read(path).is_some();
        self.after(path).is_none_or(|value| value == FOLDER_VALUE || is_emptied(value))
    }

    fn old_files(&self) -> impl Iterator<Item = &'a str> {
        let files =
            self.before.iter().filter(|(path, value)| is_path(path) && *value != FOLDER_VALUE);
        files.map(|(path, _)| &**path)
    }

    /// The keys of the attributes that are not yet new, of the command's files that are so in all else.
    fn stale_attributes(&self) -> impl Iterator<Item = &'a str> {
        self.paths().filter(|key| {
            let Some(path) = key.strip_suffix('/') else { return false };
            let is_touched = [key, path].iter().any(|it| self.command.writes.contains_key(*it));
            is_touched && self.after(key).is_some() && self.is_new(path) && !self.is_new(key)
        })
    }

    /// The keys of the command's result that this state lacks, or has otherwise.
    fn unfinished(&self) -> Vec<&'a str> {
        let is_wrong =
            |path: &&str| is_path(path) && self.after(path).is_some() && !self.is_new(path);
        self.paths().filter(is_wrong).chain(self.stale_attributes()).collect()
    }

    fn made(&self) -> impl Iterator<Item = &'a str> {
        self.command.writes.keys().filter(|path| !self.before.contains_key(*path)).map(|it| &**it)
    }

    /// Every path that exists before or after.
    fn paths(&self) -> impl Iterator<Item = &'a str> {
        self.before.keys().map(|it| &**it).chain(self.made())
    }

    /// For each value, the names that have it in this state and did not have it before.
    fn backups(&self) -> HashMap<&'a String, Vec<&'a str>> {
        let mut backups: HashMap<_, Vec<_>> = HashMap::new();
        for path in self.found.keys().filter(|path| !self.is_old(path)) {
            backups.entry(self.now(path).expect("it was found")).or_default().push(&**path);
        }
        backups
    }

    fn turns(&self) -> Turns {
        let (reads, writes) = self.facts.map(|it| (&it.first_reads, &it.last_writes)).unzip();
        let has_data = |path: &str| {
            is_path(path)
                && self.after(path).is_some_and(|it| it != FOLDER_VALUE && it != EMPTY_FILE)
        };
        let reads = reads.into_iter().flatten().filter(|it| self.is_given_up(it.0));
        let writes = writes.into_iter().flatten().filter(|it| has_data(it.0));
        Turns { reads: reads.map(|it| *it.1).collect(), writes: writes.map(|it| *it.1).collect() }
    }

    /// The paths that break the rule. After a file that went too early come those that were to
    /// take its place.
    fn damaged(&self, rule: FileRule) -> Vec<&'a str> {
        if matches!(rule, FileRule::Anything | FileRule::Result) {
            return Vec::new();
        }
        let is_unfinished = |path: &&str| {
            is_path(path)
                && !self.is_new(path)
                && self.after(path).is_some_and(|it| it != FOLDER_VALUE)
        };
        let unfinished = self.command.writes.keys().map(|it| &**it).filter(is_unfinished);
        let unfinished: Vec<&str> = unfinished
            .filter(|it| !self.before.contains_key(*it) || !self.is_given_up(it))
            .collect();
        let last_write = |path: &str| self.facts?.last_writes.get(path).copied();
        let is_made =
            |path: &str| !self.before.contains_key(path) || is_folder(self.before.get(path));
        let unfinished_writes =
            BTreeSet::from_iter(unfinished.iter().filter_map(|it| last_write(it)));
        let turns = LazyCell::new(|| self.turns());
        let is_awaited = |read| {
            // A file with a made-up name has no known place, and may be of any turn.
            unfinished_writes.contains(&Position::END)
                || unfinished_writes.range(read..).next().is_some_and(|&it| it < turns.end_of(read))
        };
        let has_unfinished_new = unfinished.iter().any(|path| is_made(path));

        let (mut backups, mut damaged) = (self.backups(), Vec::new());
        let (mut reads, mut has_unread) = (Vec::new(), false);
        for path in self.old_files().filter(|path| !self.is_old(path)) {
            let (is_given_up, read) = (self.is_given_up(path), self.first_read(path));
            let is_too_early = is_given_up && read.map_or(has_unfinished_new, is_awaited);
            let keeps_name = self.after(path).is_some() && !is_folder(self.after(path));
            let must_be_new = keeps_name && (rule == FileRule::Atomic || !is_given_up);
            let is_wrong = must_be_new && !self.is_new(path);
            let mut has_backup =
                || backups.get_mut(&self.before[path]).and_then(Vec::pop).is_some();
            if is_wrong && rule == FileRule::Atomic || (is_wrong || is_too_early) && !has_backup() {
                damaged.push(path);
                reads.extend(read.filter(|_| is_too_early));
                has_unread |= is_too_early && read.is_none();
            }
        }
        let is_listed: BTreeSet<&str> = damaged.iter().copied().collect();
        let (first, last) = (reads.iter().min(), reads.iter().max());
        let awaited = first.zip(last).map(|(&first, &last)| first..turns.end_of(last));
        let is_missed = |path: &&str| {
            let write = last_write(path).zip(awaited.as_ref());
            write.is_some_and(|(write, awaited)| write == Position::END || awaited.contains(&write))
                || is_made(path)
                    && (has_unread
                        || rule == FileRule::Atomic
                            && !self.before.contains_key(*path)
                            && !self.is_old(path))
        };
        damaged.extend(
            unfinished.into_iter().filter(|path| !is_listed.contains(path)).filter(is_missed),
        );
        damaged
    }

    /// A file of this state that may be a journal or a backup of the one at `path`.
    fn journal_beside(&self, path: &str) -> Option<&str> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        self.found.keys().map(|it| &**it).find(|other| {
            let (other_folder, other_name) = other.rsplit_once('/').unwrap_or(("", other));

            let has_old_content =
                !self.is_old(other) && self.found.get(*other) == self.before.get(path);
            let mut words = other_name.split(|it: char| !it.is_alphabetic());
            let is_named_so = words.any(|word| JOURNAL_WORDS.contains(&&*word.to_lowercase()));
            other_folder == folder
                && is_path(other)
                && other_name != name
                && (self.is_passing(other) || has_old_content || is_named_so)
        })
    }

    fn describe(&self, path: &str) -> String {
        if let Some((file, value)) = path.strip_suffix('/').zip(self.found.get(path)) {
            return format!("{} with {value}", text::one_line(file));
        }
        let state = match self.found.get(path) {
            None => "missing",
            Some(_) if self.is_passing(path) => "still there",
            Some(_) if self.is_old(path) && self.after(path).is_none() => "still there",
            Some(_) if self.is_old(path) => "as it was",
            Some(value) if value == EMPTY_FILE => "empty",
            Some(value) if value == FOLDER_VALUE => "replaced by a folder",
            Some(_) if self.before.contains_key(path) => "neither old nor new",
            Some(_) => "incomplete",
        };
        format!("{} {state}", text::one_line(path))
    }

    fn violation(&self, kind: Kind, paths: &[&str], when: &str) -> Violation {
        let describe = |path: &str| self.describe(path);
        let summary = match paths {
            [one] => describe(one),
            [one, other] => format!("{} and {}", describe(one), describe(other)),
            _ => format!(
                "{}, and {} wrong",
                describe(paths[0]),
                text::count(paths.len() - 1, "more file")
            ),
        };
        let row = |&path: &&str| Difference {
            key: path.to_owned(),
            expected: self
                .after(path)
                .or(self.before.get(path).filter(|_| kind == Kind::Partial))
                .cloned(),
            found: self.found.get(path).cloned(),
            op: Some(0),
        };
        Violation::new(kind, summary + when, "").with_differences(paths.iter().map(row))
    }
}
