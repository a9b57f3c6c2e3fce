//! Random programs. They use few names and few blocks, so that their calls meet.

use std::ops::Range;

use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand_chacha::ChaCha8Rng;

use super::program::{FILE, Program};
use crate::posix::VolumeRules;
use crate::{Action, FailedCall, Inode, Seed, SyncScope};

const NAMES: [&str; 3] = ["a", "b", "c"];
const OFFSETS: [u64; 11] = [0, 0, 10, 700, 4000, 4096, 4100, 6000, 8192, 9000, 12_288];
const EVENTS_MAX: usize = 14;

/// A kind of call.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Create,
    CreateNameless,
    Mkdir,
    Link,
    Unlink,
    Rename,
    Exchange,
    Write,
    Append,
    PunchHole,
    Truncate,
    SyncFile,
    SyncFolder,
    SyncBytes,
    SyncVolume,
    FailSync,
    Ack,
}

use Step::*;

pub const NAME_STEPS: &[Step] =
    &[Create, CreateNameless, Mkdir, Mkdir, Link, Unlink, Unlink, Rename, Rename, Rename, Exchange];
pub const DATA_STEPS: &[Step] = &[Write, Write, Write, Append, Append, Truncate, Truncate];
pub const SYNC_STEPS: &[Step] = &[SyncFile, SyncFile, SyncFolder, SyncVolume, Ack, Ack];
const RARER_STEPS: &[Step] = &[PunchHole, SyncBytes, SyncBytes, FailSync];

/// Each seed with its program, and randomness to go on with. A third of the programs mostly change
/// names, and a third only data.
pub fn trials(seeds: Range<u64>) -> impl Iterator<Item = (u64, Program, ChaCha8Rng)> {
    let mixes = [
        [NAME_STEPS, DATA_STEPS, SYNC_STEPS, RARER_STEPS].concat(),
        [NAME_STEPS, &[SyncFolder, SyncFile]].concat(),
        [DATA_STEPS, RARER_STEPS, &[SyncFile]].concat(),
    ];
    seeds.map(move |seed| {
        let mut rng = Seed(seed).rng("test");
        (seed, program(&mixes[seed as usize % mixes.len()], &mut rng), rng)
    })
}

pub fn program(steps: &[Step], rng: &mut ChaCha8Rng) -> Program {
    let volumes = if rng.random_bool(0.2) { 2 } else { 1 };
    let rules = |_| VolumeRules {
        fsync_saves_name: rng.random(),
        ordered_appends: rng.random(),
        sector_bytes: if rng.random_bool(0.7) { 512 } else { 4096 },
    };
    let mut program = Program::new((0..volumes).map(rules).collect());
    for volume in 0..volumes {
        program.volume = volume;
        for step in [Mkdir, Create, Write, Mkdir, Create, Append] {
            _ = rng.random_bool(0.8) && take(step, &mut program, rng).is_some();
        }
    }
    program.begin();
    for _ in 0..rng.random_range(4..=EVENTS_MAX) {
        program.volume = rng.random_range(0..volumes);
        _ = (0..10).find_map(|_| take(*steps.choose(rng)?, &mut program, rng));
    }
    program
}

/// Returns `None` if the files as they are do not allow the call that it drew.
fn take(step: Step, program: &mut Program, rng: &mut ChaCha8Rng) -> Option<()> {
    let (files, paths) = (program.files().clone(), program.files().paths());
    let is_file = |inode: &Inode| files.bytes.contains_key(inode);
    let folders = paths.iter().filter(|it| !is_file(it.1)).map(|(path, _)| format!("{path}/"));
    let folder = folders.chain([String::new()]).choose(rng)?;
    let target = format!("{folder}{}", NAMES.choose(rng)?);
    let (to, holder) = (program.entry(&target), paths.get(&target).copied());
    let (file, source) = (files.bytes.keys().copied().choose(rng), paths.iter().choose(rng));
    let (one, other) = (*OFFSETS.choose(rng)?, *OFFSETS.choose(rng)?);
    let bytes = one.min(other)..one.max(other) + u64::from(one == other) * 50;
    let events_meanwhile = [0, 0, 0, 1, 3].choose(rng)?.min(&program.events.len()).to_owned();
    let sync = |scope| Action::Sync { scope, events_meanwhile };
    let (inode, action) = match step {
        Create | Mkdir | Link if holder.is_some() => return None,
        Create => return Some(_ = program.create(&target)),
        Mkdir => return Some(_ = program.mkdir(&target)),
        CreateNameless => return Some(_ = program.make(None, FILE)),
        Write => return Some(_ = program.write_to(file?, bytes)),
        Append => {
            let size = files.bytes[&file?].len() as u64;
            return Some(_ = program.write_to(file?, size..size + one / 2 + 1));
        }
        Ack => return Some(_ = program.ack()),
        Link => (file?, Action::Link { at: to }),
        Unlink => (*source?.1, Action::Unlink { at: program.entry(source?.0) }),
        Rename | Exchange => {
            let (from, &inode) = source?;
            let swapped = if step == Exchange { Some(holder?) } else { None };
            let fits = |it| it != inode && (step == Exchange || is_file(&it) == is_file(&inode));
            holder.is_none_or(fits).then_some(())?;
            (inode, Action::Rename { from: program.entry(from), to, swapped })
        }
        PunchHole => (file?, Action::Write { bytes, payload: None, mapped: false }),
        Truncate => (file?, Action::Resize { size: one }),
        SyncFile => (file?, sync(SyncScope::Inode)),
        SyncFolder => (to.folder, sync(SyncScope::Inode)),
        SyncBytes => (file?, sync(SyncScope::Bytes(bytes))),
        SyncVolume => (Inode::ROOT, sync(SyncScope::Volume)),
        FailSync => (file?, Action::Fail { kind: FailedCall::Flush }),
    };
    let is_possible = files.clone().change_names(&program.call(inode, action.clone()));
    is_possible.then(|| _ = program.act(inode, action))
}
