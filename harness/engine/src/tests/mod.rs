//! Whole runs on the fake machine: the run loop, and every guard against a verdict that lies.

mod causes;
mod crashes;
mod defaults;
mod fake;
mod guards;
mod mistakes;

use std::sync::Arc;
use std::time::Duration;

use crashfarm_core::{Kind, Reason, RunResults, Seed, Verdict};
use crashfarm_image::Cache;
use crashfarm_scenario as scenario;
use crashfarm_scenario::Scenario;
use fake::{FakeBackend, Mishap, Situation};
use tempfile::TempDir;

use crate::prepared::{Engine, EngineOptions};
use crate::run::RunLimits;

const BASE: &str = "
volumes: {data: {size: 16MiB}}
target: {command: {dump: dump, check: check}}
workload: {requests: {run: synced, send: '{key} {value}', ack: ok, fail: 'no', ops: 12, value_size: 16}}
crash: {states: 8, background: quiet}
";

const UNFLUSHED: &str = "workload.requests.run=unflushed";

/// Writing after a recovery mounts the disk a second time, which a script cannot tell from another
/// crash state on a warm machine.
const ONE_MOUNT_A_STATE: &str = "crash.write_after=false";

/// The base scenario with these `--set` arguments, and an engine in which `script` decides the
/// mishaps. Their files last as long as the folder.
fn prepare(
    sets: &[&str],
    script: impl Fn(&Situation<'_>) -> Option<Mishap> + Send + Sync + 'static,
) -> (Scenario, Engine, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("fake.yaml");
    std::fs::write(&file, BASE).unwrap();
    let sets: Vec<String> = sets.iter().map(ToString::to_string).collect();
    let scenario = scenario::load(&[file.display().to_string()], &sets).unwrap().remove(0);
    let cache = Cache::at(&dir.path().join("cache")).unwrap();
    let options =
        EngineOptions { shrink: Some(Duration::ZERO), ..EngineOptions::new("crashfarm".into()) };
    let engine = Engine::new(FakeBackend(Arc::new(script)), cache, options);
    (scenario, engine, dir)
}

fn run_within(
    limits: &RunLimits,
    sets: &[&str],
    script: impl Fn(&Situation<'_>) -> Option<Mishap> + Send + Sync + 'static,
) -> RunResults {
    let (scenario, engine, _dir) = prepare(sets, script);
    super::run(&engine, &scenario, Seed(1), limits, &|_| ()).results
}

fn run_with(
    sets: &[&str],
    script: impl Fn(&Situation<'_>) -> Option<Mishap> + Send + Sync + 'static,
) -> RunResults {
    run_within(&RunLimits::default(), sets, script)
}

fn run_plain(sets: &[&str]) -> RunResults {
    run_with(sets, |_| None)
}

/// A script in which one action goes wrong, and only on a crashed disk.
fn after_crash(action: &'static str, mishap: Mishap) -> impl Fn(&Situation<'_>) -> Option<Mishap> {
    move |now| (now.action == action && now.is_after_crash).then_some(mishap)
}

/// A script in which one action always goes wrong.
fn always(action: &'static str, mishap: Mishap) -> impl Fn(&Situation<'_>) -> Option<Mishap> {
    move |now| (now.action == action).then_some(mishap)
}

#[track_caller]
fn assert_passes(results: &RunResults) {
    assert_eq!(results.verdict(), Verdict::Pass, "{:?} {:?}", results.reasons, kinds(results));
}

/// The first reason of a run that must be inconclusive.
#[track_caller]
fn reason(mut results: RunResults) -> Reason {
    assert_eq!(results.verdict(), Verdict::Inconclusive, "{:?}", kinds(&results));
    results.reasons.remove(0)
}

fn kinds(results: &RunResults) -> Vec<Kind> {
    results.findings.iter().map(|finding| finding.violation.kind).collect()
}
