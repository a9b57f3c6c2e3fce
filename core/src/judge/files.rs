//! Judging the files of one command, each by itself. A key is a path, and its value stands for the
//! content.

use std::collections::BTreeSet;
use std::io;

use xxhash_rust::xxh3::Xxh3Default;

use super::violation::{Difference, Violation};
use crate::history::{Dump, FileRule, History, Op};
use crate::text;
use crate::timeline::Position;
use crate::words::{Kind, Promise};

const JOURNAL_WORDS: [&str; 4] = ["journal", "wal", "bak", "backup"];
const READ_BYTES: u64 = 128 << 10;
const EMPTY_FILE: &str = "empty";
/// The value of a folder. A folder holds no data of its own, so only `durable` can miss one.
pub const FOLDER_VALUE: &str = "a folder";
/// The value of a socket, a FIFO or a device.
pub const SPECIAL_VALUE: &str = "a special file";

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

/// Whether two values are those of files of one size.
pub fn have_same_size(one: &str, other: &str) -> bool {
    one.split(',').next() == other.split(',').next()
}

/// Returns the one violation, if there is any. Its summary goes on from "a crash can leave".
pub fn judge_files(
    history: &History,
    (rule, promise): (FileRule, Promise),
    cut: Position,
    found: &Dump,
) -> Option<Violation> {
    let files = Files { before: &history.start, command: history.ops.first()?, found };
    let damaged = files.damaged(rule);
    if !damaged.is_empty() {
        let hint = files.journal_beside(damaged[0]).map(|journal| {
            format!(
                "{} lies beside it. If the program recovers from that, judge by `--dump` or `--verify`.",
                text::excerpt(journal)
            )
        });
        let violation = files.violation(Kind::Partial, &damaged, "");
        return Some(Violation { detail: hint.unwrap_or_default(), ..violation });
    }
    let is_promised = promise == Promise::Durable && files.command.is_acked_at(cut);
    let stale: Vec<&str> =
        files.paths().filter(|path| is_promised && !files.is_new(path)).collect();
    (!stale.is_empty())
        .then(|| files.violation(Kind::LostAck, &stale, ", after the command has succeeded"))
}

struct Files<'a> {
    before: &'a Dump,
    command: &'a Op,
    found: &'a Dump,
}

impl Files<'_> {
    fn after(&self, path: &str) -> Option<&String> {
        self.command.writes.get(path).map_or(self.before.get(path), Option::as_ref)
    }

    fn is_old(&self, path: &str) -> bool {
        self.found.get(path) == self.before.get(path)
    }

    fn is_new(&self, path: &str) -> bool {
        self.found.get(path) == self.after(path)
    }

    fn made(&self) -> impl Iterator<Item = &str> {
        self.command.writes.keys().filter(|path| !self.before.contains_key(*path)).map(|it| &**it)
    }

    /// Every path that exists before or after.
    fn paths(&self) -> impl Iterator<Item = &str> {
        self.before.keys().map(|it| &**it).chain(self.made())
    }

    /// The paths that break the rule. After a file that went too early come those that were to
    /// take its place.
    fn damaged(&self, rule: FileRule) -> Vec<&str> {
        let is_folder = |value: Option<&String>| value.is_some_and(|it| it == FOLDER_VALUE);
        let unfinished: BTreeSet<&str> =
            self.made().filter(|path| !self.is_new(path) && !is_folder(self.after(path))).collect();
        let is_removed = |path: &str| self.after(path).is_none();
        // A removed file is not lost if it is whole in one that the command makes of it, as when it
        // is one of several that are renamed.
        let whole = self.made().filter(|path| self.is_new(path));
        let moved: BTreeSet<&String> = whole.filter_map(|path| self.after(path)).collect();
        let is_damaged = |path: &&str| match (rule, self.before.contains_key(*path)) {
            _ if self.is_old(path) || is_folder(self.before.get(*path)) => false,
            // On its way to becoming a folder, a file must be gone for a moment.
            _ if is_folder(self.after(path)) => false,
            (FileRule::Anything, _) | (FileRule::NoLoss, false) => false,
            (_, true) if is_removed(path) => {
                !unfinished.is_empty() && !moved.contains(&self.before[*path])
            }
            _ => !self.is_new(path),
        };
        let mut damaged: Vec<&str> = self.paths().filter(is_damaged).collect();
        if damaged.iter().any(|path| is_removed(path)) {
            damaged.retain(|path| !unfinished.contains(path));
            damaged.extend(unfinished);
        }
        damaged
    }

    /// A file of this state that may be a journal or a backup of the one at `path`.
    fn journal_beside(&self, path: &str) -> Option<&str> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        self.found.keys().map(|it| &**it).find(|other| {
            let (other_folder, other_name) = other.rsplit_once('/').unwrap_or(("", other));
            let is_passing = !self.before.contains_key(*other) && self.after(other).is_none();
            let has_old_content =
                !self.is_old(other) && self.found.get(*other) == self.before.get(path);
            let mut words = other_name.split(|it: char| !it.is_alphabetic());
            let is_named_so = words.any(|word| JOURNAL_WORDS.contains(&&*word.to_lowercase()));
            other_folder == folder
                && other_name != name
                && (is_passing || has_old_content || is_named_so)
        })
    }

    fn violation(&self, kind: Kind, paths: &[&str], when: &str) -> Violation {
        let describe = |path: &str| {
            let state = match self.found.get(path) {
                None => "missing",
                Some(_) if self.is_old(path) && self.after(path).is_none() => "still there",
                Some(_) if self.is_old(path) => "as it was",
                Some(value) if value == EMPTY_FILE => "empty",
                Some(_) if self.before.contains_key(path) => "neither old nor new",
                Some(_) => "incomplete",
            };
            format!("{} {state}", text::excerpt(path))
        };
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
