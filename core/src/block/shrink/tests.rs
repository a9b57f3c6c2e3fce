//! The search, on written-out timelines whose violation is a rule over the disk's bytes.

use std::collections::BTreeSet;
use std::sync::Arc;

use proptest::prelude::*;

use super::{ShrinkLimits, Shrinker};
use crate::block::{DiskModel, DiskRecording, Fate, Image};
use crate::sectors::Sectors;
use crate::timeline::{Event, Mark, Position, TimedEvent};
use crate::words::{CacheMode, UnflushedPolicy};
use crate::{CrashState, Payloads, Survivors};

const ANY: ShrinkLimits<'static> =
    ShrinkLimits { may_move_cut: true, treatments: &[UnflushedPolicy::Tear] };

struct Ones;

impl Payloads for Ones {
    fn byte_count(&self) -> u64 {
        4096
    }

    fn read(&self, _: u64, buffer: &mut [u8]) -> std::io::Result<()> {
        buffer.fill(1);
        Ok(())
    }
}

/// `w` writes ones to the next eight sectors, `f` flushes, `a` acks, and `p` starts the promise.
fn record(script: &str) -> DiskRecording {
    let store: Arc<dyn Payloads> = Arc::new(Ones);
    let mut writes = 0..;
    let entries = script.chars().enumerate().map(|(at, letter)| {
        let event = match letter {
            'w' => Event::Write {
                volume: 0,
                sectors: sectors_of(writes.next().unwrap()),
                payload: Some(0),
                whole: false,
            },
            'f' => Event::Flush { volume: 0, arrived: Position(at) },
            'a' => Event::Ack { op: 0 },
            _ => Event::Mark(Mark::PromiseStarts),
        };
        TimedEvent { micros: 0, event }
    });
    let disk = DiskModel { cache: CacheMode::Volatile, sector_bytes: 512 };
    let bases = vec![Image::zeroes(1 << 20)];
    DiskRecording::from_parts(&[disk], bases, &store, entries.collect()).unwrap()
}

fn sectors_of(write: usize) -> Sectors {
    Sectors { first: write as u64 * 8, end: write as u64 * 8 + 8 }
}

fn has_sector(recording: &DiskRecording, state: &CrashState, first: u64) -> bool {
    let disk = &state.images(recording).unwrap()[0];
    disk.read(Sectors { first, end: first + 1 }).unwrap()[0] == 1
}

fn at_end(recording: &DiskRecording, fate_of: impl FnMut(usize) -> Fate) -> CrashState {
    let cut = recording.last_cut();
    CrashState::of_disks(cut, vec![Survivors::choose(&recording.volume_logs()[0], cut, fate_of)])
}

fn damage(recording: &DiskRecording, state: &CrashState) -> Vec<(usize, Fate)> {
    let fates = state.fates(recording).map(|(_, write, fate)| (write, fate));
    fates.filter(|(_, fate)| *fate != Fate::Kept).collect()
}

fn shrink(
    recording: &DiskRecording,
    limits: ShrinkLimits<'_>,
    start: CrashState,
    fails: impl Fn(&CrashState) -> bool,
) -> CrashState {
    assert!(fails(&start));
    let mut oracle = |state: &CrashState| {
        state.check(recording).unwrap();
        assert!(state.cut >= recording.first_cut());
        Some(fails(state))
    };
    let best = Shrinker::new(recording, limits, start, &mut oracle).run();
    assert!(fails(&best));
    best
}

#[test]
fn many_tears_shrink_to_one_lost_sector_of_one_write() {
    let recording = record(&"w".repeat(40));
    let first_half = |write| Sectors { end: sectors_of(write).first + 4, ..sectors_of(write) };
    let start = at_end(&recording, |write| Fate::Torn(vec![first_half(write)]));
    let page = sectors_of(17);
    let best = shrink(&recording, ANY, start, |state| {
        has_sector(&recording, state, page.first) && !has_sector(&recording, state, page.end - 1)
    });
    let all_but_last = Fate::Torn(vec![Sectors { end: page.end - 1, ..page }]);
    assert_eq!(damage(&recording, &best), [(17, all_but_last)]);
    assert_eq!(best.cut, Position(18));
}

#[test]
fn a_loss_that_recurs_moves_to_the_first_ack_of_the_promise() {
    let recording = record(&format!("wafp{}wa", "waf".repeat(30)));
    let start = at_end(&recording, |_| Fate::Dropped);
    let best = shrink(&recording, ANY, start, |state| {
        let acks = recording.events().filter(|(_, event)| matches!(event, Event::Ack { .. }));
        let acked = acks.filter(|(at, _)| *at < state.cut).count();
        (0..acked).any(|write| !has_sector(&recording, state, sectors_of(write).first))
    });
    assert_eq!(best.cut, Position("wafpwa".len()));
    assert_eq!(damage(&recording, &best), [(1, Fate::Dropped)]);
}

#[test]
fn a_real_crash_keeps_its_cut_and_its_treatments() {
    let recording = record("wwwwa");
    let start = at_end(&recording, |_| Fate::Dropped);
    let limits = ShrinkLimits {
        may_move_cut: false,
        treatments: &[UnflushedPolicy::Keep, UnflushedPolicy::Drop],
    };
    let fails = |state: &CrashState| !has_sector(&recording, state, 0);
    assert_eq!(shrink(&recording, limits, start.clone(), fails), start);
}

#[test]
fn out_of_time_it_gives_the_best_that_it_has_seen() {
    let recording = record(&"w".repeat(32));
    let start = at_end(&recording, |write| if write < 31 { Fate::Dropped } else { Fate::Kept });
    let fails = |state: &CrashState| {
        !has_sector(&recording, state, 0) && has_sector(&recording, state, 31 * 8)
    };
    let mut turns = 0..4;
    let mut oracle = |state: &CrashState| turns.next().map(|_| fails(state));
    let best = Shrinker::new(&recording, ANY, start, &mut oracle).run();
    assert!(fails(&best));
    assert!((2..31).contains(&damage(&recording, &best).len()));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn only_the_writes_that_matter_stay_dropped(
        culprits in prop::collection::btree_set(0..20_usize, 1..4),
        bystanders in prop::collection::btree_set(0..20_usize, 0..20),
    ) {
        let recording = record(&"w".repeat(30));
        let dropped: BTreeSet<_> = culprits.union(&bystanders).collect();
        let start = at_end(&recording, |write| {
            if dropped.contains(&write) { Fate::Dropped } else { Fate::Kept }
        });
        // Write 24 points at the writes that matter.
        let best = shrink(&recording, ANY, start, |state| {
            let has = |write| has_sector(&recording, state, sectors_of(write).first);
            has(24) && !culprits.iter().any(|&write| has(write))
        });
        let expected: Vec<_> = culprits.iter().map(|&write| (write, Fate::Dropped)).collect();
        prop_assert_eq!(damage(&recording, &best), expected);
        prop_assert_eq!(best.cut, Position(25));
    }
}
