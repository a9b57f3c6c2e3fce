//! A finding is someone else's file, so its calls and its state may be anything.

use std::ops::Range;
use std::sync::Arc;

use rand::RngExt;
use rand::seq::{IndexedMutRandom, IndexedRandom};
use rand_chacha::ChaCha8Rng;

use super::plan;
use super::program::{FILE, Program};
use super::random::trials;
use crate::posix::build;
use crate::{
    Action, Call, CrashState, Entry, Event, Inode, Loss, LostCalls, Mark, Position, Survivors,
    SyncScope,
};

const NUMBERS: [u64; 8] = [0, 1, 2, 3, 4096, i64::MAX as u64, u64::MAX - 1, u64::MAX];

#[test]
fn each_kind_of_impossible_event_is_refused() {
    let start = || Program::with_files(&["d/", "d/a", "e/"], 5);
    let program = start();
    let [folder, file, empty] = ["d", "d/a", "e"].map(|path| program.inode(path));
    let (at, new) = (|path| program.entry(path), Inode(4));
    let named = |folder, name: &[u8]| Entry { folder, name: name.into() };
    let create = |at| Action::Create { at: Some(at), mode: FILE, link_target: None };
    let rename = |from, to, swapped| Action::Rename { from: at(from), to: at(to), swapped };
    let write = |start, end, payload| Action::Write { bytes: start..end, payload, mapped: false };
    let actions = [
        (Inode(5), create(at("b"))),
        (new, create(at("d/a"))),
        (new, create(named(file, b"b"))),
        (new, create(named(Inode(u32::MAX), b"b"))),
        (new, create(named(folder, b".."))),
        (new, create(named(folder, b"b/c"))),
        (new, create(named(folder, b"b\0"))),
        (new, create(named(folder, b""))),
        (folder, Action::Link { at: at("b") }),
        (file, Action::Unlink { at: at("b") }),
        (file, Action::Unlink { at: named(Inode(u32::MAX), b"b") }),
        (folder, Action::Unlink { at: at("d") }),
        (empty, rename("e", "d", None)),
        (folder, rename("d", "d/b", None)),
        (file, rename("d/a", "d", Some(folder))),
        (file, rename("d/a", "b", Some(Inode(u32::MAX)))),
        (folder, write(0, 1, None)),
        (file, write(2, 1, Some(0))),
        (file, write(0, u64::MAX, None)),
        (file, write(0, 1, Some(u64::MAX))),
        (file, write(0, 6, Some(0))),
        (file, Action::Resize { size: u64::MAX }),
        (new, Action::Resize { size: 0 }),
        (file, Action::Sync { scope: SyncScope::Inode, events_meanwhile: usize::MAX }),
    ];
    let elsewhere = Call { volume: 1, ..program.call(file, Action::Resize { size: 0 }) };
    let calls = actions.into_iter().map(|(inode, action)| program.call(inode, action));
    let events = calls.chain([elsewhere]).map(|call| Event::Call(call.into())).chain([
        Event::Flush { volume: 0, arrived: Position(0) },
        Event::Mark(Mark::OutOfSpace { volume: 1 }),
    ]);
    for event in events {
        let mut program = start();
        program.events.push(event);
        let error = program.try_recording().err().map(|error| error.to_string());
        assert!(error.is_some_and(|it| it.starts_with("event 0 ")), "{:?}", program.events);
    }
}

#[test]
fn each_kind_of_impossible_state_is_refused() {
    let recording =
        Program::with_files(&["a"], 5).write("a", 0..9000).unlink("a").ack().recording();
    let losing = |at, loss| CrashState::of_calls(Position(3), [(Position(at), loss)].into());
    let bytes = |start, end| Loss::of_bytes([Range { start, end }]);
    assert!(recording.check(&losing(0, bytes(512, 1024))).is_ok());
    for state in [
        keeping_all(Position(4)),
        keeping_all(Position::END),
        CrashState::of_disks(Position(0), vec![Survivors::default()]),
        CrashState::of_calls(Position(1), losing(1, Loss::Whole).lost_calls().clone()),
        losing(2, Loss::Whole),
        losing(usize::MAX, Loss::Whole),
        losing(1, bytes(0, 512)),
        losing(0, bytes(512, u64::MAX)),
        losing(0, bytes(512, 600)),
        losing(0, bytes(1024, 512)),
        losing(0, Loss::of_bytes([])),
        losing(0, Loss::of_bytes([1024..1536, 0..512])),
        losing(0, Loss::Part { bytes: Vec::new(), size: Some(5000) }),
    ] {
        assert!(
            recording.check(&state).is_err() && build::trees(&recording, &state).is_err(),
            "{state:?}"
        );
    }
}

fn keeping_all(cut: Position) -> CrashState {
    CrashState::of_calls(cut, LostCalls::new())
}

fn damage(call: &mut Call, rng: &mut ChaCha8Rng) {
    let [one, other] = [(); 2].map(|()| *NUMBERS.choose(rng).unwrap());
    match &mut call.action {
        _ if rng.random_bool(0.2) => call.inode = Inode(one as u32),
        Action::Create { mode, .. } => *mode = rng.random(),
        Action::Link { at } | Action::Unlink { at } => at.folder = Inode(one as u32),
        Action::Rename { from, to, .. } if rng.random() => *to = from.clone(),
        Action::Rename { to, swapped, .. } => {
            (to.folder, *swapped) =
                (Inode(one as u32), rng.random_bool(0.3).then_some(Inode(other as u32)));
        }
        Action::Write { bytes, payload, .. } => (*bytes, *payload) = (one..other, None),
        Action::Resize { size } | Action::Reserve { size } => *size = one,
        Action::Sync { scope, .. } => *scope = SyncScope::Bytes(one..other),
        Action::SetAttributes { .. } | Action::SetExtended { .. } | Action::Fail { .. } => {
            call.volume = one as usize
        }
    }
}

#[test]
fn a_damaged_timeline_is_refused_or_can_be_used() {
    let (mut used, mut refused) = (0, 0);
    for (seed, mut program, mut rng) in trials(8000..9000) {
        match program.events.choose_mut(&mut rng) {
            Some(Event::Call(call)) => damage(call, &mut rng),
            _ => continue,
        }
        let Ok(recording) = program.try_recording().map(Arc::new) else {
            refused += 1;
            continue;
        };
        let smaller = recording.without_untouched(None);
        for state in plan(&recording, 6, &mut rng) {
            let trees = [
                build::trees(&recording, &state).unwrap(),
                build::trees(&smaller, &state).unwrap(),
            ]
            .concat();
            assert!(trees.iter().all(|tree| tree.walk().nth(100).is_none()), "seed {seed}");
        }
        used += 1;
    }
    assert!(used >= 200 && refused >= 200, "{used} were used, {refused} refused");
}
