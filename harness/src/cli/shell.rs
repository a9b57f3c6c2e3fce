//! `crashfarm shell`, for a scenario or a finding.

use std::path::Path;

use anyhow::anyhow;
use clap::Args;
use crashfarm_config::cancel::Cancel;
use crashfarm_engine::PreparedScenario;
use crashfarm_image::Cache;
use crashfarm_scenario as scenario;

use super::finding;
use super::finding::StateArgs;
use super::host::{Host, default_options};
use super::status::Failure;
use crate::console::warn;

#[derive(Args)]
#[command(mut_arg("finding", |path| {
    path.value_name("SCENARIO|FINDING")
        .help("A .yaml file or a built-in name; or a finding's folder, export or results")
}))]
pub struct Arguments {
    #[command(flatten)]
    state_args: StateArgs,
    /// Change a key of the scenario, as in volumes.data.fs=xfs
    #[arg(long = "set", value_name = "PATH=VALUE")]
    sets: Vec<String>,
    #[command(flatten)]
    host: Host,
}

pub fn shell(
    Arguments { state_args, sets, host }: &Arguments,
    cancel: &Cancel,
) -> Result<(), Failure> {
    let path = state_args.path();
    if !is_scenario(path) {
        if !sets.is_empty() {
            return Err(Failure::Usage(anyhow!(
                "a finding opens as it was stored; --set is for a scenario"
            )));
        }
        return finding::shell(state_args, host, cancel);
    }
    let mut scenarios = scenario::load_and_warn(&[path.to_string_lossy().into()], sets, warn)?;
    if scenarios.len() > 1 {
        warn(&format!("this is {}; --set chooses another cell of the matrix", scenarios[0].name));
        scenarios.truncate(1);
    }
    let engine = host.engine(&scenarios, Cache::open()?, default_options()?)?;
    let root = vec![engine.root_of(&scenarios[0])?];
    Ok(crate::shell::shell_before_setup(&PreparedScenario::new(
        &engine,
        &scenarios[0],
        root,
        cancel,
    ))?)
}

fn is_scenario(path: &Path) -> bool {
    let is_built_in = || scenario::builtins().iter().any(|it| path == Path::new(&it.name));
    path.extension().is_some_and(|it| it == "yaml" || it == "yml")
        || !path.exists() && is_built_in()
}
