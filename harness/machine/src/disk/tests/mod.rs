//! Checks the bytes of crash states against an oracle that knows only the fault model.

mod bench;
mod host_folder;
mod live_tree;
mod oracle;
mod tree_file;

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use bench::{Bench, Recorded, sectors};
use crashfarm_config::settings::Volume;
use crashfarm_config::yaml::Size;
use crashfarm_core::UnflushedPolicy::{self, Drop, Keep, Reorder, Tear};
use crashfarm_core::{CrashState, PlanRequest, Position, Recording, Seed, StatePlan, Survivors};
use oracle::Happened;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

const STATES: usize = 16;

/// Each seed with a random recording, some allowed treatments, and randomness to go on with.
fn trials(
    seeds: Range<u64>,
    has_prelude: bool,
) -> impl Iterator<Item = (u64, Recorded, Vec<UnflushedPolicy>, ChaCha8Rng)> {
    seeds.map(move |seed| {
        let mut rng = Seed(seed).rng("test");
        let recorded = bench::random(has_prelude, &mut rng);
        let count = rng.random_range(1..=UnflushedPolicy::ALL.len());
        let allowed = UnflushedPolicy::ALL.sample(&mut rng, count).copied().collect();
        (seed, recorded, allowed, rng)
    })
}

fn plan(recorded: &Recorded, request: PlanRequest<'_>, rng: &mut ChaCha8Rng) -> StatePlan {
    Recording::Block(recorded.recording.clone()).plan(request, rng).unwrap()
}

fn first(
    count: usize,
    recorded: &Recorded,
    allowed: &[UnflushedPolicy],
    rng: &mut ChaCha8Rng,
) -> Vec<CrashState> {
    plan(recorded, PlanRequest::of_workload(allowed), rng).take(count).map(Result::unwrap).collect()
}

impl Recorded {
    fn disks(&self, state: &CrashState) -> Vec<Vec<u8>> {
        let images = state.images(&self.recording).unwrap();
        images.iter().map(|image| image.read(image.all()).unwrap()).collect()
    }

    /// Returns the disks.
    fn assert_legal(
        &self,
        state: &CrashState,
        allowed: &[UnflushedPolicy],
        seed: u64,
    ) -> Vec<Vec<u8>> {
        let (cut, disks) = (state.cut.0, self.disks(state));
        let gives = |treatment: &UnflushedPolicy| self.oracle.allows(cut, *treatment, &disks);
        assert!((self.first_cut..=self.last_cut).contains(&cut), "seed {seed}: {state:?}");
        assert!(allowed.iter().any(gives), "seed {seed}: no {allowed:?} gives {state:?}");
        let named = state.treatment(&self.recording).map_or(vec![Keep, Drop], |one| vec![one]);
        assert!(named.iter().all(gives), "seed {seed}: {state:?} is not {named:?}");
        disks
    }
}

#[test]
fn planned_states_are_legal_and_distinct() {
    let mut mildest: BTreeMap<&str, usize> = BTreeMap::new();
    for (seed, recorded, allowed, mut rng) in trials(0..120, true) {
        let plan = plan(&recorded, PlanRequest::of_workload(&allowed), &mut rng);
        let (says_it_has_change, states) =
            (plan.has_change(), Vec::from_iter(plan.take(STATES).map(Result::unwrap)));
        assert!(states.len() <= STATES);
        let (mut seen, mut has_change) = (BTreeMap::new(), false);
        for state in &states {
            let disks = recorded.assert_legal(state, &allowed, seed);
            let named = state.treatment(&recorded.recording);
            assert!(named.is_none_or(|named| allowed.contains(&named)), "seed {seed}: {state:?}");
            let gives = |treatment: &UnflushedPolicy| {
                recorded.oracle.allows(state.cut.0, *treatment, &disks)
            };
            let treatment = [Keep, Drop, Reorder, Tear].into_iter().find(gives).unwrap();
            *mildest.entry(treatment.name()).or_default() += 1;
            has_change |= !recorded.oracle.allows(recorded.first_cut, Keep, &disks);
            let earlier = recorded.recording.events().take(state.cut.0);
            let acks =
                earlier.filter(|it| matches!(it.1, crashfarm_core::Event::Ack { .. })).count();
            assert!(seen.insert(disks, acks) < Some(acks), "seed {seed}: {state:?} is there twice");
        }
        assert_eq!(says_it_has_change, has_change, "seed {seed}");
    }
    // A planner that never damaged anything would pass all of the above.
    assert!(mildest.len() == 4 && mildest.values().all(|&states| states >= 50), "{mildest:?}");
}

#[test]
fn a_plan_holds_the_last_ack_to_the_least_that_can_be_on_disk() {
    let mut tried = 0;
    for (seed, recorded, _, mut rng) in trials(200..260, true) {
        let mut cuts = recorded.first_cut..recorded.last_cut;
        let Some(ack) = cuts.rfind(|&at| matches!(recorded.oracle.log[at], Happened::Ack)) else {
            continue;
        };
        let plan = first(4, &recorded, &UnflushedPolicy::ALL, &mut rng);
        let is_it = |state: &CrashState| {
            state.cut.0 > ack && recorded.oracle.allows(ack + 1, Drop, &recorded.disks(state))
        };
        assert!(plan.iter().any(is_it), "seed {seed}");
        tried += 1;
    }
    assert!(tried >= 30);
}

#[test]
fn sampled_states_are_legal_distinct_and_new() {
    let mut total = 0;
    for (seed, recorded, allowed, mut rng) in trials(300..360, false) {
        let request = PlanRequest { skips_start: true, ..PlanRequest::of_workload(&allowed) };
        let states = Vec::from_iter(plan(&recorded, request, &mut rng).take(5).map(Result::unwrap));
        assert!(states.len() <= 5);
        let bases: Vec<_> = recorded.oracle.disks.iter().map(|disk| disk.base.clone()).collect();
        let mut seen = HashSet::from([bases]);
        for state in &states {
            let disks = recorded.assert_legal(state, &allowed, seed);
            assert!(seen.insert(disks), "seed {seed}: {state:?} is there twice");
        }
        total += states.len();
    }
    assert!(total >= 150, "{total}");
}

#[test]
fn the_state_at_the_end_is_legal() {
    for (seed, recorded, allowed, mut rng) in trials(400..550, true) {
        let state = Recording::Block(recorded.recording.clone()).state_at_end(&allowed, &mut rng);
        assert_eq!(state.cut.0, recorded.last_cut, "seed {seed}");
        recorded.assert_legal(&state, &allowed, seed);
    }
}

#[test]
fn the_seed_fixes_the_plan() {
    let plans = |planner: u64| -> Vec<Vec<CrashState>> {
        let plan = |(_, recorded, ..): (_, Recorded, _, _)| {
            let rng = &mut Seed(planner).rng("plan");
            first(8, &recorded, &UnflushedPolicy::ALL, rng)
        };
        trials(600..612, true).map(plan).collect()
    };
    assert_eq!(plans(1), plans(1));
    assert_ne!(plans(1), plans(2));
}

#[test]
fn a_small_recording_gives_every_state_that_it_has() {
    let mut bench = Bench::new(vec![Volume::default()]);
    bench.write(0, 16..18, Some(1));
    bench.write(0, 32..33, Some(2));
    bench.flush(0);
    let recorded = bench.finish();
    let count = |allowed: &[UnflushedPolicy]| {
        first(100, &recorded, allowed, &mut Seed(1).rng("plan")).len()
    };
    assert_eq!([count(&[Drop]), count(&[Keep]), count(&[Keep, Drop, Reorder])], [2, 3, 4]);
    assert_eq!(count(&UnflushedPolicy::ALL), 8);
}

#[test]
fn a_plan_without_end_gives_distinct_states_as_they_are_asked_for() {
    let mut bench = Bench::new(vec![Volume::default()]);
    (0..64).for_each(|index| bench.write(0, 16 + 2 * index..18 + 2 * index, Some(1)));
    let recorded = bench.finish();
    let states = first(700, &recorded, &UnflushedPolicy::ALL, &mut Seed(1).rng(0));
    let disks = states.iter().map(|state| recorded.disks(state));
    assert_eq!(disks.collect::<HashSet<_>>().len(), 700);
}

/// A stored state may have been edited, so `check` has to stand on its own.
#[test]
fn whatever_passes_the_check_is_legal() {
    let (mut passed, mut refused) = (0, 0);
    for (seed, recorded, _, mut rng) in trials(700..760, false) {
        let recording = &recorded.recording;
        for state in first(4, &recorded, &UnflushedPolicy::ALL, &mut rng) {
            for _ in 0..8 {
                let state = mutated(state.clone(), &recorded, &mut rng);
                if state.check(recording).is_ok() {
                    recorded.assert_legal(&state, &[Tear], seed);
                    passed += 1;
                } else {
                    assert!(state.images(recording).is_err());
                    refused += 1;
                }
            }
        }
    }
    assert!(passed >= 200 && refused >= 200, "{passed} passed, {refused} were refused");
}

fn mutated(mut state: CrashState, recorded: &Recorded, rng: &mut ChaCha8Rng) -> CrashState {
    let volume = rng.random_range(0..state.volumes().len());
    let mut survivors = state.volumes()[volume].clone();
    let mut near = |value: usize| (value + rng.random_range(0..=6)).saturating_sub(3);
    let (index, cut) = (near(survivors.intact_prefix + 1), near(state.cut.0));
    match recorded.recording.volume_logs()[volume].writes().get(index) {
        Some(write) if rng.random_bool(0.5) => {
            let mut bound =
                || rng.random_range(write.sectors.first..=write.sectors.end + 1) as usize;
            survivors.kept_after_prefix.insert(index, vec![sectors(bound()..bound())]);
        }
        _ if rng.random_bool(0.5) => survivors.intact_prefix = index,
        _ => state.cut = Position(cut),
    }
    state.with_volume(volume, survivors)
}

#[test]
fn the_check_refuses_each_kind_of_illegal_state() {
    let mut bench = Bench::new(vec![Volume { sector_size: Size(4096), ..Volume::default() }]);
    bench.write(0, 16..32, Some(1));
    let held = bench.hold_flush(0);
    bench.write(0, 0..16, Some(2));
    bench.answer(held);
    bench.write(0, 32..48, Some(3));
    let recording = bench.finish().recording;
    let check = |cut: usize,
                 intact_prefix: usize,
                 kept_after_prefix: Option<(usize, Range<usize>)>| {
        let kept_after_prefix =
            kept_after_prefix.into_iter().map(|(write, run)| (write, vec![sectors(run)])).collect();
        let state = CrashState::of_disks(
            Position(cut),
            vec![Survivors { intact_prefix, kept_after_prefix }],
        );
        state.check(&recording).map_or_else(|error| error.to_string(), |()| "legal".to_owned())
    };
    assert_eq!(check(2, 0, None), "legal", "the flush is not yet answered");
    assert_eq!(check(4, 1, Some((2, 32..40))), "legal", "the flush came before write 1");
    assert_eq!(check(3, 0, None), "it loses write 0, which was durable");
    assert_eq!(check(3, 3, None), "it keeps a write from after the cut");
    assert_eq!(check(3, 1, Some((2, 32..48))), "write 2 is not in flight");
    assert_eq!(check(4, 1, Some((2, 32..56))), "it changes bytes outside write 2");
    assert_eq!(check(4, 1, Some((2, 32..33))), "write 2 cannot tear at sector 33");
    assert_eq!(check(4, 1, Some((1, 0..8))), "write 1 cannot tear at sector 8");
    assert_eq!(check(5, 3, None), "the cut lies after the recording");
    assert!(CrashState::of_disks(Position(0), Vec::new()).check(&recording).is_err());
}

#[test]
fn the_oracle_refuses_what_no_disk_could_hold() {
    let mut bench = Bench::new(vec![Volume::default()]);
    bench.write(0, 0..8, Some(1));
    bench.write(0, 16..18, Some(2));
    bench.flush(0);
    let recorded = bench.finish();
    let all = CrashState::uniform(&recorded.recording, Position(3), &crashfarm_core::Fate::Kept);
    let allows = |cut: usize, treatment: UnflushedPolicy, undone: usize| {
        let (mut disks, bytes) = (recorded.disks(&all), undone * 512..(undone + 1) * 512);
        disks[0][bytes.clone()].copy_from_slice(&recorded.oracle.disks[0].base[bytes]);
        recorded.oracle.allows(cut, treatment, &disks)
    };
    assert!(allows(2, Tear, 17));
    assert!(!allows(2, Reorder, 17), "a torn write");
    assert!(!allows(3, Tear, 17), "a flushed write");
    assert!(!allows(1, Tear, 17), "a write from after the cut");
    assert!(!allows(2, Tear, 7), "a torn superblock");
}
