//! All that the search for causes can do, and what it knows of the run.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use crashfarm_agent::protocol::FileLayout;
use crashfarm_core::{
    CrashCase, FailingCase, Finding, Image, JudgedState, RunResults, Seed, Violation, Volumes,
    signature,
};
use crashfarm_image::RootImage;
use crashfarm_machine::MachineSpec;
use crashfarm_scenario::Scenario;

use crate::check::Checker;
use crate::course::{self, RunRequest};
use crate::models::{StateFiles, spec_for_copies};
use crate::prepared::{Boot, PreparedScenario};
use crate::recover::Task;
use crate::run::{Observer, RunLimits, map_in_parallel};

const CASES_PER_WORKER: usize = 4;

/// The experiments on the findings of one scenario.
pub struct Experiments<'a> {
    checker: &'a Checker<'a>,
    pub scenario: &'a Scenario,
    pub facts: RunFacts<'a>,
}

/// What is known of the run whose findings are looked into.
#[derive(Clone)]
pub struct RunFacts<'a> {
    pub seed: Seed,
    /// The time for all experiments.
    pub limits: RunLimits,
    /// It hears of the experiments that take a while.
    pub observer: Observer<'a>,
    /// Whether the violations have not shown without the scenario's faults.
    pub is_fault_blamed: bool,
    /// Whether the scenario comes from a stored finding, so that none of its host paths may be used.
    pub is_stored: bool,
    /// Until when every failing state is traced to its cause. `None` if no gate will ever ask.
    pub traces_until: Option<Instant>,
    /// How many states the run has checked.
    pub checked: u64,
}

impl<'a> Experiments<'a> {
    pub fn new(checker: &'a Checker<'a>, facts: RunFacts<'a>) -> Self {
        Experiments { checker, scenario: checker.prepared.scenario, facts }
    }

    pub fn is_over(&self) -> bool {
        self.facts.limits.is_over()
    }

    /// Why experiments have ended early, as the start of a sentence.
    pub fn why_over(&self) -> &'static str {
        match self.facts.limits.cancel.is_cancelled() {
            true => "The search was interrupted",
            false => "The time ran out",
        }
    }

    /// The violations of a case. `None` if the time is over, or if the case cannot be checked.
    pub fn check(&self, case: &CrashCase) -> Option<Vec<Violation>> {
        let boot = Boot::Quick(self.checker.patience());
        let checked = (!self.is_over()).then(|| self.checker.check(case, boot))?;
        Some(checked.ok()?.judged.violations)
    }

    /// The files of a state of disks, if they can be brought out as they are.
    pub fn files_of(&self, case: &CrashCase) -> Option<StateFiles> {
        let task = &mut Task {
            sandbox: Some(self.spec_for_files()?),
            ..Task::new(case.clone(), Boot::Warm)
        };
        self.checker.stage(task).ok().and_then(|()| task.files.take())
    }

    /// Like `check`, with these files in place of the case's own.
    pub fn check_files(&self, case: &CrashCase, files: StateFiles) -> Option<Vec<Violation>> {
        let sandbox = Some(self.spec_for_files().filter(|_| !self.is_over())?);
        let task = Task::new(case.clone(), Boot::Quick(self.checker.patience()));
        let checked = self.checker.finish(&mut Task { sandbox, files: Some(files), ..task });
        Some(checked.ok()?.judged.violations)
    }

    fn spec_for_files(&self) -> Option<MachineSpec> {
        spec_for_copies(&self.checker.prepared).ok()
    }

    /// How many cases keep all workers busy.
    pub fn batch(&self) -> usize {
        match self.facts.limits.workers {
            1 => 1,
            workers => workers * CASES_PER_WORKER,
        }
    }

    /// Like `check`, for several cases on all workers.
    pub fn check_all(&self, cases: &[CrashCase]) -> Option<Vec<Vec<Violation>>> {
        map_in_parallel(self.facts.limits.workers, cases, |it| self.check(it)).into_iter().collect()
    }

    /// A finding for a case, if a cold boot shows a violation there.
    pub fn confirmed(&self, case: &CrashCase) -> Option<Finding> {
        let JudgedState { violations, logs, .. } = self.checker.confirm(case, &[]).ok()?.judged;
        let violation = violations.into_iter().next()?;
        let symptom = signature(&self.scenario.name, &violation);
        Some(Finding::new(symptom, FailingCase { case: case.clone(), violation }, logs))
    }

    /// The layers of the root that the scenario ran on.
    pub fn root(&self) -> &'a [RootImage] {
        &self.checker.prepared.machines.spec.root
    }

    /// Runs a variant of the scenario. `then` can make experiments on what that finds.
    pub fn run_variant(
        &self,
        request: RunRequest<'_>,
        then: impl FnOnce(&Experiments<'_>, &RunResults),
    ) -> RunResults {
        let engine = self.checker.prepared.machines.engine;
        let outcome = course::conduct(engine, request, &|_| {}, |run, _| {
            let results = run.log.results();
            let is_fault_blamed = self.facts.is_fault_blamed || results.blames_fault();
            then(
                &Experiments::new(run.checker, RunFacts { is_fault_blamed, ..self.facts.clone() }),
                &results,
            );
        });
        outcome.results
    }

    /// The files on some disks, by their paths. `None` if one will not mount.
    pub fn files_on(&self, disks: Vec<Image>) -> Result<Option<BTreeMap<String, FileLayout>>> {
        files_on(&self.checker.prepared, disks)
    }
}

/// Has a guest mount some disks, and say where their files lie. `None` if one will not mount.
pub fn files_on(
    prepared: &PreparedScenario<'_>,
    disks: Vec<Image>,
) -> Result<Option<BTreeMap<String, FileLayout>>> {
    let (machines, mut files) = (&prepared.machines, BTreeMap::new());
    let session = machines.open(Volumes::Disks(disks), Boot::Warm, false)?;
    if machines.mount(&session)?.is_some() {
        return Ok(None);
    }
    for volume in 0..prepared.scenario.volumes.len() {
        files.extend(session.layout(volume)?.into_iter().map(|file| (file.path.clone(), file)));
    }
    machines.close(session).map(|()| Some(files))
}
