//! The results of a night, made up: real ones of this size would take hours.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crashfarm_core::{
    CheckedState, CrashCase, Event, Image, Kind, Phase, Position, RunResults, Sectors, Seed,
    StateSort, StateTally, StateTimes, Volumes,
};
use crashfarm_machine::disk::Recorder;
use crashfarm_results::Summary;
use crashfarm_results::detail::Detail;
use crashfarm_scenario as scenario;
use crashfarm_scenario::RunOutcome;
use serde_json::{Value, json};

pub const STATES: usize = 10_000;
pub const SCENARIOS: usize = 40;
pub const SEEDS: usize = 50;

/// A write, a flush and an ack for each state. Every tenth state fails.
fn long_run(scratch: &Path) -> RunOutcome {
    let scenario = scenario::load(&["script-replace-file".to_owned()], &[]).unwrap().remove(0);
    let volumes = scenario.volumes.values().cloned().collect();
    let blank = Volumes::Disks(vec![Image::zeroes(1 << 20)]);
    let recorder = Recorder::new(volumes, blank, scratch).unwrap();
    let (mut states, history) = (Vec::new(), Arc::default());
    for op in 0..STATES {
        assert!(recorder.write(0, Sectors { first: 8, end: 16 }, None).is_ok());
        assert!(recorder.flush(0).and_then(|flushing| (flushing.finish)()).is_ok());
        recorder.note(Event::Dirty { kib: op as u64 % 1025 });
        states.push(CheckedState {
            phase: Phase::Workload,
            cut: recorder.note(Event::Ack { op }).next(),
            history: Arc::downgrade(&history),
            kinds: Vec::from_iter((op % 10 == 0).then_some(Kind::LostAck)),
            times: StateTimes {
                recover: Duration::from_millis(op as u64 + 1),
                ..StateTimes::default()
            },
        });
    }
    let recording = recorder.take().unwrap();
    let state = recording.keeping_all(Position(0));
    let case = CrashCase::new(recording, history, state);
    let mut results = RunResults::default();
    let sort = |has_failed| StateSort {
        phase: Phase::Workload,
        is_second_crash: false,
        treatment: None,
        has_failed,
        is_inferred: false,
    };
    let counts = [(sort(true), STATES as u64 / 10), (sort(false), STATES as u64 / 10 * 9)].into();
    (results.states, results.recorded) = (StateTally { first: states, counts }, Some(case));
    RunOutcome {
        scenario,
        seed: Seed(1),
        root: Vec::new(),
        machine: None,
        total_time: Duration::ZERO,
        results,
    }
}

/// Scenario 0 has a new finding on every seed and 1 a known one, which it expects. Once each, 2
/// misses its violation and 3 is inconclusive. Every run has the details of the long one.
fn entry(scenario: usize, seed: usize) -> Value {
    let finding = |novelty| {
        json!([{"kind": "lost-ack", "count": STATES / 10, "first_at": 1, "novelty": novelty,
                "signature": novelty, "summary": "1 row lost", "path": "findings/one"}])
    };
    let (verdict, expect, findings) = match (scenario, seed) {
        (0, _) => ("violation", "pass", finding("new")),
        (1, _) => ("violation", "violation", finding("known")),
        (2, 7) => ("pass", "violation", json!([])),
        (3, 7) => ("inconclusive", "pass", json!([])),
        _ => ("pass", "pass", json!([])),
    };
    json!({"name": format!("scenario-{scenario}"), "seed": seed, "verdict": verdict,
           "expect": expect, "as_expected": verdict == expect, "states_checked": STATES,
           "acks_checked": STATES, "treatments": {}, "seconds": {"total": 10, "check": 9},
           "findings": findings, "faults": [], "retries": 0, "detail": "detail.json",
           "reasons": Vec::from_iter((verdict == "inconclusive").then_some("the guest died"))})
}

pub fn store(folder: &Path) -> Summary {
    let detail = serde_json::to_vec(&Detail::new(&long_run(folder))).unwrap();
    fs::write(folder.join("detail.json"), detail).unwrap();
    fs::create_dir_all(folder.join("findings/one")).unwrap();
    let log = "a line of the log\n".repeat(100_000) + "the last line";
    fs::write(folder.join("findings/one/target.log"), log).unwrap();
    let runs = (0..SCENARIOS).rev().flat_map(|name| (0..SEEDS).map(move |seed| entry(name, seed)));
    let gone =
        json!({"name": "scenario-4", "kind": "corrupt", "signature": "", "summary": "mended"});
    let summary =
        json!({"format": 1, "finished": true, "gone": [gone], "scenarios": Vec::from_iter(runs)});
    serde_json::from_value(summary).unwrap()
}
