//! `crashfarm test`, which the pytest plugin and the Rust crate call. A test becomes a scenario, which runs
//! as any does.

use std::fs;

use anyhow::Context;
use clap::Args;
use crashfarm_config::cancel::Cancel;
use crashfarm_image::Cache;
use serde_json::json;

use super::check::own_surroundings;
use super::kept_checks;
use super::run::{Options, random_seed, run_all};
use super::status::{Failure, Status};
use crate::console::say;

/// A suite has many tests, so each has less time than a run.
const BUDGET: &str = "3s";
const SEED_VARIABLE: &str = "CRASHFARM_SEED";

#[derive(Args)]
pub struct Arguments {
    /// What reports call the test
    #[arg(long, default_value = "test")]
    name: String,
    #[command(flatten)]
    options: Options,
    /// The program that serves the test's `work` and `read`, and its arguments
    #[arg(value_name = "COMMAND", required = true, last = true)]
    command: Vec<String>,
}

pub fn test(
    Arguments { name, mut options, command }: Arguments,
    cancel: &Cancel,
) -> Result<Status, Failure> {
    let given = std::env::var(SEED_VARIABLE)
        .ok()
        .map(|it| it.parse().context("CRASHFARM_SEED is not a number"));
    let seed =
        options.seed.or(given.transpose().map_err(Failure::Usage)?).unwrap_or_else(random_seed);
    let ((env, guest), is_kept) = (own_surroundings()?, options.out.is_some());
    let out = options.out.take().map_or_else(|| kept_checks::new_path(&Cache::open()?), Ok)?;
    (options.seed, options.out) = (Some(seed), Some(out));
    options.fresh |= std::env::var_os("CRASHFARM_FRESH").is_some_and(|it| it == "1");

    let scenario = json!({
        "name": name,
        "env": env,
        "guest": guest,
        "volumes": {"data": {"fs": "posix"}},
        "target": "command",
        "workload": {"test": {"run": command}},
        "crash": {"budget": BUDGET},
    });
    let file = tempfile::Builder::new().prefix("crashfarm-test").suffix(".yaml").tempfile();
    let file = file.and_then(|it| fs::write(&it, format!("{scenario:#}")).map(|()| it));
    let file = file.context("writing the test's scenario")?;
    let (folder, ending) =
        run_all(&[file.path().to_string_lossy().into_owned()], &options, cancel)?;

    let (summary, written) = folder.end(ending.is_finished, ending.notes);
    ending
        .failure
        .or(written.err())
        .into_iter()
        .for_each(|error| _ = Failure::Harness(error).report());
    let status = Status::of(&summary);
    if status != Status::AsExpected {
        say(&format!("To repeat this, set {SEED_VARIABLE}={seed}."));
    }
    if !is_kept && summary.scenarios.iter().all(|run| run.findings.is_empty()) {
        let _ = fs::remove_dir_all(folder.path());
    }
    Ok(status)
}
