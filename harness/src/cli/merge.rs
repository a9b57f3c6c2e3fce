//! `crashfarm merge`.

use std::path::PathBuf;

use clap::Args;
use crashfarm_results::{ResultsFolder, Shards, report};

use super::labels::Labels;
use super::run::{Comparison, conclude};
use super::status::{Failure, Status};
use crate::campaign::Ending;

#[derive(Args)]
pub struct Arguments {
    /// The results folder of each shard
    #[arg(value_name = "DIR", required = true)]
    shards: Vec<PathBuf>,
    /// Where the merged results go
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    comparison: Comparison,
    #[command(flatten)]
    labels: Labels,
}

pub fn merge(arguments: &Arguments) -> Result<Status, Failure> {
    let shards = Shards::read(&arguments.shards).map_err(Failure::Usage)?;
    let gate = arguments.comparison.gate()?;
    let mut plan = shards.plan();
    plan.labels.extend(arguments.labels.given());
    let folder = ResultsFolder::open(&arguments.out, plan, gate, report::render, false)
        .map_err(Failure::Usage)?;
    folder.begin()?;
    let failure = shards.copy_to(&folder).err();
    let is_finished = failure.is_none() && shards.are_finished();
    Ok(conclude(&folder, Ending { is_finished, notes: shards.notes(), failure }))
}
