//! `crashfarm run`.

use std::hash::{BuildHasher, RandomState};
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::{Failure, Host, Status};
use crate::report::folder::Folder;
use crate::report::terminal::{self, Meter, say};
use crate::run::{self, Options};
use crate::seed::Seed;
use crate::{scenario, vm};

/// A correct engine passes; then the same engine loses an fsync, and is caught.
const DEMO: [&str; 2] = ["minidb-safe", "minidb-lost-fsync"];

#[derive(Args)]
pub struct Arguments {
    /// Files, folders or built-in names
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<String>,
    /// The first seed [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Run each scenario with this many consecutive seeds
    #[arg(long, value_name = "COUNT", default_value = "1")]
    seeds: NonZeroU64,
    /// How many guests check states at once [default: the number of cores]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Change a key of every scenario, as in crash.states=500
    #[arg(long = "set", value_name = "PATH=VALUE")]
    sets: Vec<String>,
    /// Where results go [default: a new folder under results/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Boot a new guest for every state
    #[arg(long)]
    cold: bool,
    /// End each run as soon as its verdict is known
    #[arg(long)]
    fail_fast: bool,
    /// Time for shrinking the findings of each run [default: 30s if it did not end as expected]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    shrink: Option<Duration>,
    #[command(flatten)]
    host: Host,
}

pub fn run(arguments: &Arguments) -> Result<Status, Failure> {
    let demo = DEMO.map(str::to_owned);
    let names = if arguments.scenarios.is_empty() { &demo[..] } else { &arguments.scenarios };
    let scenarios = scenario::load(names, &arguments.sets)?;
    let jobs = arguments
        .jobs
        .or_else(|| std::thread::available_parallelism().ok())
        .map_or(1, NonZeroUsize::get);
    let options = Options {
        jobs,
        cold: arguments.cold,
        fail_fast: arguments.fail_fast,
        ..arguments.host.options()
    };
    let farm = arguments.host.farm(options)?;
    let mut folder = Folder::create(arguments.out.as_deref()).map_err(Failure::Usage)?;
    let path = folder.path().to_owned();

    // Short enough to type again.
    let first_seed = arguments.seed.unwrap_or_else(|| RandomState::new().hash_one(0) % 1_000_000);
    let seeds = (0..arguments.seeds.get()).map(|offset| Seed(first_seed.wrapping_add(offset)));
    let runs =
        scenarios.iter().flat_map(|scenario| seeds.clone().map(move |seed| (scenario, seed)));
    for (scenario, seed) in runs.take_while(|_| !vm::is_interrupted()) {
        let meter = Meter::new(&scenario.name, seed.0);
        let outcome = run::run(&farm, scenario, seed, &|progress| meter.show(progress));
        drop(meter);
        say(&terminal::outcome(&outcome, folder.add(&farm, &outcome, arguments.shrink)?, &path));
    }
    say(&terminal::totals(folder.summary(), &path));
    Ok(match Status::of(&folder.summary().scenarios) {
        Status::AsExpected if vm::is_interrupted() => Status::Inconclusive,
        status => status,
    })
}
