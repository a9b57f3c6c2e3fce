//! `crashfarm retest`, for the loop of editing a program and trying it again.

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use crashfarm_config::cancel::Cancel;
use crashfarm_config::settings::Filesystem;
use crashfarm_core::text::{self, count};
use crashfarm_core::{Seed, Verdict};
use crashfarm_engine::{EngineOptions, RunLimits};
use crashfarm_results::report;
use crashfarm_results::stored::{Manifest, Origin};
use crashfarm_scenario as scenario;
use crashfarm_scenario::{RunOutcome, Scenario};

use super::finding::FindingArgs;
use super::host::{Host, MachineChoice, default_options, jobs_or_cores};
use super::probe::one_of;
use super::status::{Failure, Status};
use crate::console::{ProgressMeter, say};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    finding_args: FindingArgs,
    /// Try it on these filesystems, with commas between them [default: the finding's own]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = one_of(Filesystem::ALL, Filesystem::name))]
    fs: Vec<Filesystem>,
    /// How many machines check states at once [default: the number of cores]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    host: Host,
}

pub fn retest(arguments: &Arguments, cancel: &Cancel) -> Result<Status, Failure> {
    let (stored, cache) = arguments.finding_args.open()?;
    let (manifest, is_own) = (&stored.manifest, stored.manifest.is_own(&cache));
    let whole_run = text::indent(&report::run_command(&stored, &[]), 2);
    if !is_own && report::names_host_paths(&manifest.scenario) {
        return Err(Failure::Usage(anyhow!(
            "this finding was made by another user or on another host, so the paths that it names \
             are not opened; this runs it again:\n{whole_run}"
        )));
    }
    let today = todays_scenario(manifest, is_own).map_err(Failure::Usage)?;
    let others = arguments.fs.iter().map(|&fs| today.on_filesystem(fs).validated());
    let mut scenarios = others.collect::<Result<Vec<_>, _>>()?;
    scenarios.extend(scenarios.is_empty().then_some(today));

    let mut host = arguments.host.clone();
    host.machine = if is_own { host.machine } else { MachineChoice::Vm };
    let jobs = jobs_or_cores(arguments.jobs);
    let engine = host.engine(&scenarios, cache, EngineOptions { jobs, ..default_options()? })?;
    let limits = RunLimits { workers: jobs, cancel: cancel.clone(), deadline: None };
    let (found, mut verdicts) = (stored.case(manifest.failing_state()), Vec::new());
    for (index, scenario) in scenarios.iter().enumerate() {
        let meter = ProgressMeter::new(&scenario.name, manifest.seed, false);
        let like = (&found, Seed(manifest.seed));
        let outcome =
            crashfarm_engine::retest(&engine, scenario, like, &limits, &|it| meter.show(it));
        drop(meter);
        say(&describe(&outcome, &report::title(&stored), arguments.fs.get(index)));
        verdicts.push(outcome.results.verdict());
    }
    Ok(if verdicts.contains(&Verdict::Violation) {
        Status::Unexpected
    } else if verdicts.contains(&Verdict::Inconclusive) {
        Status::Inconclusive
    } else {
        if arguments.fs.is_empty() {
            say(&format!("That is no pass yet. For a verdict, repeat the whole run:\n{whole_run}"));
        }
        Status::AsExpected
    })
}

/// The finding's scenario as its files have it now, or as it was stored if those are gone.
fn todays_scenario(manifest: &Manifest, is_own: bool) -> Result<Scenario> {
    let is_there = |Origin { dir, scenarios, .. }: &&Origin| {
        let is_builtin = |name: &String| scenario::builtins().iter().any(|it| it.name == *name);
        dir.is_dir() && scenarios.iter().all(|it| dir.join(it).exists() || is_builtin(it))
    };
    let Some(Origin { dir, scenarios, sets }) =
        manifest.origin.as_ref().filter(|it| is_own && is_there(it))
    else {
        let is_check = manifest.scenario.is_one_command();
        return Ok(if is_check {
            manifest.scenario.clone()
        } else {
            scenario::amend(&manifest.scenario, &[])?
        });
    };
    let (name, here) = (&manifest.scenario.name, std::env::current_dir()?);
    let enter = |dir: &Path| {
        std::env::set_current_dir(dir).with_context(|| format!("entering {}", dir.display()))
    };
    let loaded = enter(dir).map(|()| scenario::load(scenarios, sets))?;
    enter(&here)?;
    let own = loaded?.into_iter().find(|it| it.name == *name);
    own.with_context(|| format!("{} no longer has the scenario `{name}`", text::list(scenarios)))
}

/// `fs` is the filesystem that was asked for, if one was.
fn describe(outcome: &RunOutcome, title: &str, fs: Option<&Filesystem>) -> String {
    let (results, on) = (&outcome.results, fs.map(|fs| format!(" on {fs}")).unwrap_or_default());
    let (word, details): (_, Vec<String>) = match results.verdict() {
        Verdict::Violation => {
            let violation = &results.findings[0].violation;
            ("FAILS", vec![format!("{}: {violation}", violation.kind)])
        }
        Verdict::Pass => (if fs.is_some() { "NOT SHOWN" } else { "GONE" }, Vec::new()),
        Verdict::Inconclusive => {
            ("INCONCLUSIVE", results.reasons.iter().map(ToString::to_string).collect())
        }
    };
    let (states, seconds) =
        (count(results.states.count(), "state"), outcome.total_time.as_secs_f64());
    format!(
        "{word} {title}{on}: {states} checked in {seconds:.1} s\n{}",
        text::indent(&details.join("\n"), 2)
    )
}
