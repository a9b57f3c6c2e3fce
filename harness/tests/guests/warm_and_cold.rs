//! A guest that has checked other states judges a state as a new guest does.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use crashfarm_core::{
    CrashCase, CrashState, Dump, Event, Fate, Kind, PlanRequest, Recording, Seed,
};
use crashfarm_engine::{Boot, Checker, Engine, EngineOptions, RunLimits};
use crashfarm_image::{Cache, Kernel};
use crashfarm_machine::qemu::QemuBackend;
use crashfarm_scenario as scenario;
use crashfarm_scenario::RunOutcome;
use rand::seq::SliceRandom;

const SEED: Seed = Seed(1);

fn judged(checker: &Checker<'_>, case: &CrashCase, boot: Boot) -> (BTreeSet<Kind>, Option<Dump>) {
    let found = checker.check(case, boot).unwrap();
    (found.violations().iter().map(|violation| violation.kind).collect(), found.seen.dump)
}

fn agree(name: &str, sets: &[&str]) {
    let cache = Cache::open().unwrap();
    let kernel = Kernel::find(&cache, None).unwrap();
    let binary = PathBuf::from(env!("CARGO_BIN_EXE_crashfarm"));
    let backend = QemuBackend::new(cache.clone(), kernel, binary.clone(), None).unwrap();
    let engine = Engine::new(
        backend,
        cache,
        EngineOptions {
            fail_fast: true,
            shrink: Some(Duration::ZERO),
            ..EngineOptions::new(binary)
        },
    );
    // Only the first recording is used.
    let sets = sets.iter().chain(&["crash.background=quiet"]);
    let sets: Vec<String> = sets.map(|set| set.to_string()).collect();
    let scenario = scenario::load(&[name.to_owned()], &sets).unwrap().remove(0);
    let limits = RunLimits::default();
    let RunOutcome { results, root, .. } =
        crashfarm_engine::run(&engine, &scenario, SEED, &limits, &|_| ());
    let recorded = results.recorded.unwrap_or_else(|| panic!("{:?}", results.reasons));
    let checker = Checker::new(&engine, &scenario, root, &limits.cancel);

    // A plan starts with the last ack and the least on disk. A journal commit can save that state,
    // but hardly the one at the first ack too.
    let recording = recorded.recording.as_block().unwrap();
    let planned = Recording::Block(recording.clone())
        .plan(PlanRequest::of_workload(&scenario.crash.unflushed), &mut SEED.rng("plan"));
    let untouched = CrashState::uniform(recording, recording.first_cut(), &Fate::Kept);
    let first_ack = recording.events().find(|(_, event)| matches!(event, Event::Ack { .. }));
    let early = CrashState::uniform(recording, first_ack.unwrap().0.next(), &Fate::Dropped);
    let mut all = Vec::new();
    for state in planned.unwrap().take(3).map(Result::unwrap).chain([untouched, early]) {
        let case = recorded.with_state(state);
        all.push((judged(&checker, &case, Boot::Quick(None)), case));
    }
    let good = all.iter().filter(|((kinds, _), _)| kinds.is_empty()).count();
    assert!(0 < good && good < all.len(), "{good} of {} states are good", all.len());

    for order in 0..2 {
        all.shuffle(&mut SEED.rng(order));
        for (verdict, case) in &all {
            assert_eq!(
                judged(&checker, case, Boot::Quick(None)),
                *verdict,
                "warm, {:?}",
                case.state
            );
        }
    }
    for (verdict, case) in &all {
        assert_eq!(judged(&checker, case, Boot::Cold), *verdict, "cold, {:?}", case.state);
    }
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn on_minidb() {
    agree("minidb-bug-skip-wal-fsync", &["workload.bank.ops=60"]);
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn on_sqlite() {
    agree("sqlite-default", &["workload.requests={ops: 30, value_size: 16}"]);
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn on_postgres() {
    agree("postgres-fsync-off", &["workload.bank.ops=60"]);
}
