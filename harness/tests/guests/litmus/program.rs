//! Short programs of file calls. They use few names and few blocks, so that their calls meet.

use std::collections::BTreeSet;
use std::fmt;

use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, RngExt};

const FILES: [&str; 7] = ["a", "b", "c", "d/a", "d/b", "e/a", "d/f/a"];
const FOLDERS: [&str; 5] = ["d", "e", "f", "d/f", "e/f"];
const OFFSETS: [u64; 10] = [0, 0, 10, 700, 4000, 4096, 4100, 6000, 8192, 13_000];
const LENGTHS: [u64; 7] = [4, 100, 600, 1500, 4096, 5000, 12_288];

const WRITES: &[&str] = &[
    "write", "write", "write", "append", "append", "append", "direct", "store", "truncate",
    "truncate", "create", "allocate", "reserve", "punch", "zero",
];
const SYNCED_WRITES: &[&str] =
    &["write-dsync", "write-sync", "write-rwf", "append-dsync", "direct-dsync", "msync"];
const NAMES: &[&str] = &[
    "create", "create", "mkdir", "symlink", "link", "remove", "remove", "rename", "rename",
    "rename", "exchange", "tmpfile",
];
const ATTRIBUTES: &[&str] = &["chmod", "chmod", "touch", "setxattr", "setxattr", "removexattr"];
const SYNCS: &[&str] = &["fsync", "fsync", "fsync", "fdatasync", "fdatasync"];

const ON_NAMELESS: &[&str] = &["append", "fsync", "fdatasync", "link", "link"];

/// The files with which every program starts.
pub const SETUP: &str = "mkdir d; mkdir e; create a; write a . 0 6000; create b; write b . 0 100; \
                         create d/a; write d/a . 0 8192";

/// One call, as programs/litmus.c takes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub verb: String,
    path: String,
    other: String,
    offset: u64,
    length: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Program(pub Vec<Call>);

impl Call {
    /// Whether it syncs less than `fsync` does.
    pub fn is_lesser_sync(&self) -> bool {
        self.verb == "fdatasync" || SYNCED_WRITES.contains(&&*self.verb)
    }
}

impl Program {
    /// Reads calls as they are displayed. Words that do not matter may be left off the end of each.
    pub fn parse(text: &str) -> Program {
        let call = |text: &str| {
            let words = Vec::from_iter(text.split_whitespace());
            let word = |index: usize| words.get(index).copied().unwrap_or(".").to_owned();
            let number = |index: usize| words.get(index).map_or(0, |it| it.parse().unwrap());
            Call {
                verb: word(0),
                path: word(1),
                other: word(2),
                offset: number(3),
                length: number(4),
            }
        };
        Program(text.split(';').map(call).collect())
    }

    /// A quarter of the programs mostly change data, a quarter names, and a quarter the rest. Some calls fail.
    pub fn draw(rng: &mut impl Rng) -> Program {
        let mixes = [
            [WRITES, SYNCED_WRITES, NAMES, ATTRIBUTES, SYNCS, SYNCS, &["syncfs"]].concat(),
            [WRITES, SYNCED_WRITES, &["fsync", "fdatasync"]].concat(),
            [NAMES, SYNCS, &["append", "chmod"]].concat(),
            [ATTRIBUTES, &["tmpfile", "tmpfile", "write", "fdatasync", "fdatasync", "write-sync"]]
                .concat(),
        ];
        let (verbs, mut calls) = (mixes.choose(rng).unwrap(), Vec::<Call>::new());
        let mut existing = BTreeSet::from(["a", "b", "d", "d/a", "e"]);
        let mut last_file = "a";
        for _ in 0..rng.random_range(4..=10) {
            let may_sync = calls.last().is_some_and(|it| !SYNCS.contains(&&*it.verb));
            let verbs = match last_file {
                "T" => ON_NAMELESS,
                _ if may_sync && rng.random_bool(0.2) => SYNCS,
                _ => verbs,
            };
            let verb = *verbs.choose(rng).unwrap();
            let takes_folder = ["remove", "rename", "exchange", "chmod", "fsync", "fdatasync"];
            let is_folder = verb == "mkdir" || takes_folder.contains(&verb) && rng.random_bool(0.3);
            let names = if is_folder { &FOLDERS[..] } else { &FILES[..] };
            let old = names.iter().copied().filter(|it| existing.contains(it)).choose(rng);
            let (any, other) = (*names.choose(rng).unwrap(), *names.choose(rng).unwrap());
            let path = match verb {
                _ if verb == "tmpfile" || last_file == "T" && !is_folder => "T",
                "create" | "mkdir" | "symlink" => any,
                "fsync" | "fdatasync" if is_folder && rng.random() => ".",
                _ if !is_folder && rng.random_bool(0.7) => last_file,
                _ => old.unwrap_or(any),
            };
            let (mut offset, mut length) =
                (*OFFSETS.choose(rng).unwrap(), *LENGTHS.choose(rng).unwrap());
            if verb.starts_with("direct") {
                (offset, length) = (offset / 512 * 512, length.next_multiple_of(512));
            }
            let named = if ["link", "rename"].contains(&verb) { other } else { path };
            existing.retain(|it| *it != path || !["remove", "rename"].contains(&verb));
            existing.extend(["create", "mkdir", "link", "rename"].contains(&verb).then_some(named));
            last_file = if is_folder || verb == "symlink" { last_file } else { named };
            calls.push(Call {
                verb: verb.into(),
                path: path.into(),
                other: other.into(),
                offset,
                length,
            });
        }
        Program(calls)
    }

    /// The programs that lack one of its calls.
    pub fn shorter(&self) -> Vec<Program> {
        let without = |index| Program([&self.0[..index], &self.0[index + 1..]].concat());
        (0..self.0.len()).map(without).filter(|it| !it.0.is_empty()).collect()
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Call { verb, path, other, offset, length } = self;
        write!(f, "{verb} {path} {other} {offset} {length}")
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(Call::to_string)).join("; "))
    }
}
