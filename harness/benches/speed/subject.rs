//! A scenario that passes, recorded once, with crash states to time.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use crashfarm::cancel::Cancel;
use crashfarm::engine::{Boot, CheckResult, Engine, EngineOptions, PreparedScenario, RunLimits};
use crashfarm::machine::MachineKind;
use crashfarm::qemu::QemuBackend;
use crashfarm::scenario;
use crashfarm::scenario::Scenario;
use crashfarm_core::{CrashCase, PlanRequest, Seed, StateTimes, Verdict};
use crashfarm_image::{Cache, Kernel};

const SEED: Seed = Seed(1);

/// The run that makes the recording checks a few states, which also warms its guest.
pub fn load(name: &str, sets: &[&str]) -> Result<Scenario> {
    let sets = Vec::from_iter(["crash.states=3"].iter().chain(sets).map(|&set| set.to_owned()));
    Ok(scenario::load(&[name.to_owned()], &sets)?.remove(0))
}

/// QEMU with software emulation.
pub fn backend() -> Result<QemuBackend> {
    let cache = Cache::open()?;
    let kernel = Kernel::find(&cache, None)?;
    QemuBackend::new(cache, kernel, crate::BINARY.into(), Some(MachineKind::Tcg))
}

pub fn engine(options: EngineOptions) -> Result<Engine> {
    Ok(Engine::new(backend()?, Cache::open()?, options))
}

pub fn prepare<'a>(engine: &'a Engine, scenario: &'a Scenario) -> Result<PreparedScenario<'a>> {
    Ok(PreparedScenario::new(engine, scenario, vec![engine.root_of(scenario)?], &Cancel::default()))
}

pub struct Subject<'a> {
    pub prepared: PreparedScenario<'a>,
    pub cases: Vec<CrashCase>,
    pub planning: Duration,
}

impl<'a> Subject<'a> {
    pub fn record(
        engine: &'a Engine,
        scenario: &'a Scenario,
        states: usize,
    ) -> Result<Subject<'a>> {
        let outcome =
            crashfarm::engine::run(engine, scenario, SEED, &RunLimits::default(), &|_| ()).results;
        ensure!(outcome.verdict() == Verdict::Pass, "{}: {:?}", scenario.name, outcome.reasons);
        let case = outcome.recorded.context("the run kept no recording")?;
        let began = Instant::now();
        let request = PlanRequest::of_workload(&scenario.crash.unflushed, states);
        let plan = case.recording.plan(request, &mut SEED.rng("bench"))?;
        let states: Vec<_> = plan.collect::<Result<_, _>>()?;
        let planning = began.elapsed();
        let cases = states.into_iter().map(|state| CrashCase { state, ..case.clone() }).collect();
        Ok(Subject { prepared: prepare(engine, scenario)?, cases, planning })
    }

    pub fn time_warm(&self, cases: &[CrashCase]) -> Result<Vec<StateTimes>> {
        cases.iter().map(|case| passed(self.prepared.check_state(case, Boot::Warm)?)).collect()
    }

    /// As with `--cold`, the guest is not kept: it would take the warm one's place.
    pub fn time_cold(&self, case: &CrashCase) -> Result<StateTimes> {
        let cold =
            engine(EngineOptions { cold: true, ..EngineOptions::new(crate::BINARY.into()) })?;
        let prepared = prepare(&cold, self.prepared.scenario)?;
        passed(prepared.check_state(case, Boot::Cold)?)
    }
}

fn passed(found: CheckResult) -> Result<StateTimes> {
    ensure!(found.violations.is_empty(), "{}", found.violations[0]);
    Ok(found.times)
}
