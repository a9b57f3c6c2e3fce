//! `crashfarm run`.

use std::hash::{BuildHasher, RandomState};
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use crashfarm_config::cancel::Cancel;
use crashfarm_core::text::count;
use crashfarm_engine::{Engine, EngineOptions};
use crashfarm_image::Cache;
use crashfarm_results::report::terminal;
use crashfarm_results::stored::Origin;
use crashfarm_results::{
    Baseline, FailOn, Gate, PlannedScenario, ResultsFolder, RunPlan, Shard, journal, report,
};
use crashfarm_scenario as scenario;
use crashfarm_scenario::Scenario;

use super::host::{Host, default_options, jobs_or_cores};
use super::labels::Labels;
use super::status::{Failure, Status};
use crate::campaign::{Campaign, Ending};
use crate::console::{say, warn};

/// A correct engine passes; then the same engine loses an fsync, and is caught.
const DEMO: [&str; 2] = ["minidb-safe", "minidb-lost-fsync"];

#[derive(Args)]
pub struct Arguments {
    /// Files, folders or built-in names
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<String>,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
pub struct Options {
    /// The first seed [default: a random one]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Run each scenario with this many consecutive seeds [default: 1; with --budget, no limit]
    #[arg(long, value_name = "COUNT")]
    seeds: Option<NonZeroU64>,
    /// Share this much time among the scenarios, as in 10m or 6h
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    budget: Option<Duration>,
    /// Do only the Ith of N shares of the runs, for `merge`
    #[arg(long, value_name = "I/N", requires = "seed")]
    shard: Option<Shard>,
    /// Keep what the --out folder holds, and do the runs that it lacks
    #[arg(long, requires = "out")]
    resume: bool,
    /// How many machines check states at once [default: the number of cores]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Change a key of every scenario, as in crash.states=500
    #[arg(long = "set", value_name = "PATH=VALUE")]
    sets: Vec<String>,
    /// Where results go [default: a new folder under results/]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Start a new machine for every state
    #[arg(long)]
    cold: bool,
    /// Start new processes for every state, with no forks and no `close` and `open`
    #[arg(long)]
    pub fresh: bool,
    /// Check every state that the sandbox recovers in a guest too, and not only a sample
    #[arg(long)]
    cross_check: bool,
    /// End each run as soon as its verdict is known, unless its findings may be known ones
    #[arg(long)]
    fail_fast: bool,
    /// After a pass, leave out each sync in turn, and say which were needed
    #[arg(long)]
    audit_syncs: bool,
    /// Time for shrinking the findings of each run [default: 30s if it did not end as expected]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    shrink: Option<Duration>,
    #[command(flatten)]
    comparison: Comparison,
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    host: Host,
}

#[derive(Args)]
pub struct Comparison {
    /// Earlier results, or their summary.json, against which findings are marked new, known or gone
    #[arg(long, value_name = "DIR")]
    baseline: Option<PathBuf>,
    /// Which findings fail a run; those under a scenario's `known` never do
    #[arg(long, value_enum, value_name = "WHICH", default_value_t)]
    fail_on: FailOn,
}

impl Comparison {
    pub fn gate(&self) -> Result<Gate, Failure> {
        if self.fail_on == FailOn::New && self.baseline.is_none() {
            warn("there is no --baseline, so every finding that `known` does not list is new");
        }
        let baseline = self.baseline.as_deref().map(Baseline::read).transpose();
        Ok(Gate { baseline: baseline.map_err(Failure::Usage)?, fail_on: self.fail_on })
    }
}

pub fn run(arguments: &Arguments, cancel: &Cancel) -> Result<Status, Failure> {
    let demo = DEMO.map(str::to_owned);
    let names = if arguments.scenarios.is_empty() { &demo[..] } else { &arguments.scenarios };
    let (folder, ending) = run_all(names, &arguments.options, cancel)?;
    Ok(conclude(&folder, ending))
}

/// Runs the scenarios with these names, and prints the outcome of each run.
pub fn run_all(
    names: &[String],
    arguments: &Options,
    cancel: &Cancel,
) -> Result<(ResultsFolder, Ending), Failure> {
    let scenarios = scenario::load_and_warn(names, &arguments.sets, warn)?;
    let gate = arguments.comparison.gate()?;
    let excusable = scenarios.iter().filter(|scenario| gate.may_excuse(scenario));
    let jobs = jobs_or_cores(arguments.jobs);
    let options = EngineOptions {
        jobs,
        cold: arguments.cold,
        fresh: arguments.fresh,
        cross_checks_all: arguments.cross_check,
        fail_fast: arguments.fail_fast,
        audits_syncs: arguments.audit_syncs,
        shrink: arguments.shrink,
        with_known_findings: excusable.map(|scenario| scenario.name.clone()).collect(),
        ..default_options()?
    };
    let engine = arguments.host.engine(&scenarios, Cache::open()?, options)?;

    let path = arguments.out.clone().unwrap_or_else(ResultsFolder::default_path);
    let plan = arguments.plan(&scenarios, &engine, &path).map_err(Failure::Usage)?;
    // The demo tells a story, one run after the other.
    let is_demo = names == DEMO && plan.seeds == Some(1);
    let folder = ResultsFolder::open(&path, plan, gate, report::render, arguments.resume)
        .map_err(Failure::Usage)?;
    folder.begin()?;
    let origin = std::env::current_dir().ok().filter(|it| it.to_str().is_some());
    let origin =
        origin.map(|dir| Origin { dir, scenarios: names.to_vec(), sets: arguments.sets.clone() });
    let campaign = Campaign {
        origin: origin.as_ref(),
        engine: &engine,
        cancel,
        scenarios: &scenarios,
        folder: &folder,
        budget: arguments.budget,
        parallel_runs_max: if is_demo { 1 } else { jobs },
        logs_progress: true,
        on_run: &|run| say(&terminal::outcome(run)),
    };
    let ending = campaign.run();
    Ok((folder, ending))
}

impl Options {
    fn plan(&self, scenarios: &[Scenario], engine: &Engine, out: &Path) -> anyhow::Result<RunPlan> {
        // A journal that cannot be read is refused when the folder is opened.
        let resumed_seed = || Some(journal::read(out).ok()?.plan.first_seed);
        let first_seed = self.seed.or_else(resumed_seed).unwrap_or_else(random_seed);
        let seeds = self.seeds.map(NonZeroU64::get).or(self.budget.is_none().then_some(1));
        let shard = self.shard.unwrap_or(Shard::WHOLE);
        // A scenario whose guest cannot be built says why when it runs.
        let planned =
            scenarios.iter().map(|it| PlannedScenario::new(it, engine.hash_of_build(it).ok()));
        let planned = planned.collect::<anyhow::Result<_>>()?;
        let kernel = scenarios.iter().find_map(|it| Some(&*engine.kernel_of(it)?.release));
        let mut plan = RunPlan::new(planned, kernel, first_seed, seeds, shard);
        plan.labels = self.labels.with_commit();
        let runs = RunPlan { shard: Shard::WHOLE, ..plan.clone() }.runs();
        ensure!(
            runs >= u64::from(shard.count),
            "{} cannot be split into {} shards; give more --seeds, or a --budget",
            count(runs, "run"),
            shard.count
        );
        Ok(plan)
    }
}

/// A seed that is short enough to type again.
pub fn random_seed() -> u64 {
    RandomState::new().hash_one(0) % 1_000_000
}

/// Writes the reports, prints the totals, and decides the exit code.
pub fn conclude(folder: &ResultsFolder, ending: Ending) -> Status {
    let (summary, written) = folder.end(ending.is_finished, ending.notes);
    say(&terminal::totals(&summary, folder.path()));
    if let Some(error) = ending.failure.or(written.err()) {
        Failure::Harness(error).report();
    }
    if !summary.finished {
        say("To go on, repeat `crashfarm run` with --resume, and its folder as --out.");
    }
    Status::of(&summary)
}
