//! A scenario that passes, recorded once, with crash states to time.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use crashfarm::disk::plan;
use crashfarm::run::{
    self, Allowance, Boot, Case, Examination, Farm, Options, Rig, Times, Verdict,
};
use crashfarm::scenario::{self, Scenario};
use crashfarm::seed::Seed;
use crashfarm_image::Cache;

const SEED: Seed = Seed(1);

/// The run that makes the recording checks a few states, which also warms its guest.
pub fn load(name: &str, sets: &[&str]) -> Result<Scenario> {
    let sets = Vec::from_iter(["crash.states=3"].iter().chain(sets).map(|&set| set.to_owned()));
    Ok(scenario::load(&[name.to_owned()], &sets)?.remove(0))
}

pub struct Subject<'a> {
    pub rig: Rig<'a>,
    pub cases: Vec<Case>,
    pub planning: Duration,
}

impl<'a> Subject<'a> {
    pub fn record(farm: &'a Farm, scenario: &'a Scenario, states: usize) -> Result<Subject<'a>> {
        let allowance = Allowance { workers: 1, deadline: None };
        let outcome = run::run(farm, scenario, SEED, allowance, &|_| ());
        ensure!(outcome.verdict() == Verdict::Pass, "{}: {:?}", scenario.name, outcome.doubts);
        let case = outcome.recorded.context("the run kept no recording")?;
        let began = Instant::now();
        let unflushed = &scenario.crash.unflushed;
        let plan = plan::plan(&case.recording, unflushed, states, &mut SEED.rng("bench"))?;
        let states: Vec<_> = plan.collect::<Result<_, _>>()?;
        let planning = began.elapsed();
        let cases = states.into_iter().map(|state| Case { state, ..case.clone() }).collect();
        Ok(Subject { rig: Rig::new(farm, scenario)?, cases, planning })
    }

    pub fn time_warm(&self, cases: &[Case]) -> Result<Vec<Times>> {
        cases.iter().map(|case| passed(self.rig.examine(case, Boot::Warm)?)).collect()
    }

    /// As with `--cold`, the guest is not kept: it would take the warm one's place.
    pub fn time_cold(&self, case: &Case) -> Result<Times> {
        let farm = self.rig.farm;
        let options = Options { cold: true, ..farm.options().clone() };
        let cold = Farm::new(Cache::open()?, farm.kernel().clone(), options)?;
        let rig = Rig::with_root(&cold, self.rig.scenario, self.rig.root.clone())?;
        passed(rig.examine(case, Boot::Cold)?)
    }
}

fn passed(found: Examination) -> Result<Times> {
    ensure!(found.violations.is_empty(), "{}", found.violations[0]);
    Ok(found.times)
}
