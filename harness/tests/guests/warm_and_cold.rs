//! A guest that has checked other states judges a state as a new guest does.

use std::collections::BTreeSet;

use crashfarm::disk::{CrashState, Event, Fate, plan};
use crashfarm::judge::Dump;
use crashfarm::run::{self, Allowance, Boot, Case, Farm, Options, Rig};
use crashfarm::scenario::{self, Kind};
use crashfarm::seed::Seed;
use crashfarm_image::{Cache, Kernel};
use rand::seq::SliceRandom;

const SEED: Seed = Seed(1);

fn judged(rig: &Rig<'_>, case: &Case, boot: Boot) -> (BTreeSet<Kind>, Option<Dump>) {
    let found = rig.examine(case, boot).unwrap();
    (found.violations.iter().map(|violation| violation.kind).collect(), found.dump)
}

fn agree(name: &str, sets: &[&str]) {
    let cache = Cache::open().unwrap();
    let kernel = Kernel::find(&cache, None).unwrap();
    let options =
        Options { fail_fast: true, ..Options::new(env!("CARGO_BIN_EXE_crashfarm").into()) };
    let farm = Farm::new(cache, kernel, options).unwrap();
    let sets: Vec<String> = sets.iter().map(|set| set.to_string()).collect();
    let scenario = scenario::load(&[name.to_owned()], &sets).unwrap().remove(0);
    let outcome =
        run::run(&farm, &scenario, SEED, Allowance { workers: 1, deadline: None }, &|_| ());
    let recorded = outcome.recorded.unwrap_or_else(|| panic!("{:?}", outcome.doubts));
    let rig = Rig::new(&farm, &scenario).unwrap();

    // A plan starts with the last ack and the least on disk. Early writeback and a journal commit
    // can save that state, but the writeback covers at most one end of the work.
    let recording = &recorded.recording;
    let planned = plan::plan(recording, &scenario.crash.unflushed, 3, &mut SEED.rng("plan"));
    let untouched = CrashState::uniform(recording, recording.first_cut(), &Fate::Kept);
    let first_ack = recording.events().find(|(_, event)| matches!(event, Event::Ack { .. }));
    let early = CrashState::uniform(recording, first_ack.unwrap().0.next(), &Fate::Dropped);
    let mut all = Vec::new();
    for state in planned.unwrap().map(Result::unwrap).chain([untouched, early]) {
        let case = Case { state, ..recorded.clone() };
        all.push((judged(&rig, &case, Boot::Warm), case));
    }
    let good = all.iter().filter(|((kinds, _), _)| kinds.is_empty()).count();
    assert!(0 < good && good < all.len(), "{good} of {} states are good", all.len());

    for order in 0..2 {
        all.shuffle(&mut SEED.rng(order));
        for (verdict, case) in &all {
            assert_eq!(judged(&rig, case, Boot::Warm), *verdict, "warm, {:?}", case.state);
        }
    }
    for (verdict, case) in &all {
        assert_eq!(judged(&rig, case, Boot::Cold), *verdict, "cold, {:?}", case.state);
    }
}

#[test]
fn on_minidb() {
    agree("minidb-bug-skip-wal-fsync", &["workload.bank.ops=60"]);
}

#[test]
fn on_sqlite() {
    agree("sqlite-default", &["workload.requests.ops=30"]);
}

#[test]
fn on_postgres() {
    agree("postgres-fsync-off", &["workload.bank.ops=60"]);
}
