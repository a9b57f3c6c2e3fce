//! The property that a gate rests on: a second bug always has a site that the first lacks, and the
//! same code never has one, whatever its seed and the names that it makes up.

use rand::prelude::*;

use super::causes::{SEARCH, bytes, causes_by};
use super::listings;
use super::oracle::Listing;
use super::program::Program;
use crate::{CauseKind, CrashState, Event, Position, Seed, Site};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    PutLacksSync,
    CompactLacksSync,
    CompactLacksFolderSync,
    ShardLacksSync,
    BlobLacksSync,
    MetaInPlace,
    IndexInPlace,
    AckComesFirst,
}

use Bug::*;

const BUGS: [Bug; 8] = [
    PutLacksSync,
    CompactLacksSync,
    CompactLacksFolderSync,
    ShardLacksSync,
    BlobLacksSync,
    MetaInPlace,
    IndexInPlace,
    AckComesFirst,
];

struct Store<'a> {
    program: Program,
    bugs: &'a [Bug],
    log_bytes: u64,
}

impl Store<'_> {
    fn sync_unless(&mut self, bug: Bug, path: &str) {
        if !self.bugs.contains(&bug) {
            self.program.fsync(path);
        }
    }

    fn put(&mut self) {
        self.program.write("log", self.log_bytes..self.log_bytes + 8);
        self.log_bytes += 8;
        self.sync_unless(PutLacksSync, "log");
    }

    fn compact(&mut self) {
        self.log_bytes = 8;
        self.program.create("next").write("next", 0..8);
        self.sync_unless(CompactLacksSync, "next");
        self.program.rename("next", "log");
        self.sync_unless(CompactLacksFolderSync, "");
    }

    fn add_blob(&mut self, rng: &mut impl Rng) {
        let shard = format!("blobs/{:02x}", rng.random_range(0xa0..=0xff));
        let name: String = (0..6).map(|_| rng.random_range('a'..='z')).collect();
        if !self.program.files().paths().contains_key(&shard) {
            self.program.mkdir(&shard);
        }
        self.sync_unless(ShardLacksSync, "blobs");
        let path = format!("{shard}/{name}");
        self.program.create(&path).write(&path, 0..8).fsync(&shard);
        self.sync_unless(BlobLacksSync, &path);
    }

    fn replace(&mut self, bug: Bug, path: &str) {
        match self.bugs.contains(&bug) {
            true => self.program.truncate(path, 0).write(path, 0..8).fsync(path),
            false => self
                .program
                .create("etc/t")
                .write("etc/t", 0..8)
                .fsync("etc/t")
                .rename("etc/t", path)
                .fsync("etc"),
        };
    }
}

/// Returns a run of the store, and the cut at which each operation is complete.
fn run(bugs: &[Bug], seed: Seed) -> (Program, Vec<Position>) {
    let mut program =
        Program::with_files(&["log", "blobs/", "etc/", "etc/meta", "etc/index", "etc/count"], 8);
    // Its log has no checksums, which would be one more bug.
    program.rules[0].ordered_appends = true;
    let (mut store, mut rng, mut ends) =
        (Store { program, bugs, log_bytes: 8 }, seed.rng("store"), vec![Position(0)]);
    let mut ops = [0, 0, 0, 1, 1, 2, 2, 2, 3, 3, 4, 5];
    ops.shuffle(&mut rng);
    for op in ops {
        let is_early = op == 5 && bugs.contains(&AckComesFirst);
        if is_early {
            store.program.ack();
        }
        match op {
            0 => store.put(),
            1 => store.compact(),
            2 => store.add_blob(&mut rng),
            3 => store.replace(IndexInPlace, "etc/index"),
            4 => store.replace(MetaInPlace, "etc/meta"),
            _ => _ = store.program.write("etc/count", 0..8).fsync("etc/count"),
        }
        if !is_early {
            store.program.ack();
        }
        ends.push(store.program.end());
    }
    assert_eq!(
        store.program.events.iter().filter(|it| matches!(it, Event::Ack { .. })).count(),
        ops.len()
    );
    (store.program, ends)
}

/// The sites of the causes that one night finds.
fn sites(bugs: &[Bug], seed: Seed) -> Vec<(CauseKind, Site)> {
    let ((program, ends), other) = (run(bugs, seed), run(bugs, seed.derive("other")).0.recording());
    let recording = program.recording();
    let at = |&cut| listings(&recording, &CrashState::of_calls(cut, Default::default())).remove(0);
    let after: Vec<Listing> = ends.iter().map(at).collect();
    // Each acknowledged file is there, as it was then or as the next operation leaves it.
    let breaks = |files: &Listing, acks: u64| {
        let (acked, next) = (&after[acks as usize], after.get(acks as usize + 1));
        let is_kept = |path: &String| {
            [Some(acked), next].iter().flatten().any(|it| bytes(it, path) == bytes(files, path))
        };
        !acked.keys().all(is_kept)
    };
    let causes = causes_by(
        &program,
        &breaks,
        crate::CauseSearch { other_recording: Some(&crate::Recording::Posix(other)), ..SEARCH },
    )
    .into_iter();
    causes
        .flat_map(|cause| cause.sites.into_iter().map(move |it| (cause.diagnosis.cause.kind, it)))
        .collect()
}

fn new_sites(
    baseline: &[(CauseKind, Site)],
    mut tonight: Vec<(CauseKind, Site)>,
) -> Vec<(CauseKind, Site)> {
    assert!(tonight.iter().any(|(_, site)| site.failed));
    tonight.retain(|(kind, site)| {
        site.failed && !baseline.iter().any(|old| old.0 == *kind && old.1.is(site))
    });
    tonight
}

#[test]
fn unchanged_code_is_never_new() {
    for (turn, bug) in (0..).zip(BUGS.repeat(2)) {
        let baseline = sites(&[bug], Seed(turn));
        for seed in 1..4 {
            assert_eq!(
                new_sites(&baseline, sites(&[bug], Seed(100 * seed + turn))),
                [],
                "{bug:?}: {baseline:#?}"
            );
        }
    }
}

#[test]
fn a_second_bug_is_always_new() {
    for (turn, known) in (0..).zip(BUGS) {
        let baseline = sites(&[known], Seed(turn));
        for (seed, second) in (10 * turn..).zip(BUGS).filter(|&(_, it)| it != known) {
            let found = new_sites(&baseline, sites(&[known, second], Seed(seed)));
            assert!(!found.is_empty(), "{second:?} beside {known:?}: {baseline:#?}");
        }
    }
}
