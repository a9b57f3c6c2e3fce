//! `crashfarm check`: the arguments become one scenario for each filesystem, which run as any do.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::IsTerminal;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use crashfarm_config::cancel::Cancel;
use crashfarm_config::settings::{Crash, Filesystem, Guest, Timeouts, Volume};
use crashfarm_config::yaml::{Size, Span, Word};
use crashfarm_core::Promise;
use crashfarm_engine::EngineOptions;
use crashfarm_image::Cache;
use crashfarm_machine::disk::host_folder;
use crashfarm_results::report::check::{Checked, render};
use crashfarm_results::{Gate, PlannedScenario, ResultsFolder, RunPlan, Shard};
use crashfarm_scenario::Scenario;
use crashfarm_scenario::target::TargetChoice;
use crashfarm_scenario::target::files::FilesConfig;
use crashfarm_scenario::workload::{OneCommand, PipedInput, WorkloadChoice};
use parking_lot::Mutex;

use super::host::{Host, default_options, jobs_or_cores};
use super::kept_checks;
use super::probe::one_of;
use super::run::random_seed;
use super::status::{Failure, Status};
use crate::campaign::Campaign;
use crate::console::say;

/// The variables that a finding needs to replay. The others may hold secrets, and are not stored.
const STORED_VARIABLES: [&str; 6] = ["PATH", "HOME", "USER", "LANG", "LC_ALL", "LD_LIBRARY_PATH"];
/// The space that the command has on a volume, besides twice what the folder takes.
const SPARE_BYTES: u64 = 4 << 30;
const GUEST_MEMORY: Size = Size::mib(2048);

#[derive(Args)]
pub struct Arguments {
    /// The folder whose files are watched [default: the current one]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// The filesystems to try, with commas between them
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "posix", value_parser = one_of(Filesystem::ALL, Filesystem::name))]
    fs: Vec<Filesystem>,
    /// New files, too, must be absent or whole
    #[arg(long, conflicts_with_all = ["dump", "verify"])]
    atomic: bool,
    /// Each state must be the command's result, or become it when the command runs again
    #[arg(long, conflicts_with = "atomic")]
    rerun: bool,
    /// Once the command has exited 0, everything must be new
    #[arg(long)]
    durable: bool,
    /// Judge by this command's output, which must be that of before or of after
    #[arg(long, value_name = "CMD", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    dump: Option<String>,
    /// Judge by this command's exit code
    #[arg(long, value_name = "CMD", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    verify: Option<String>,
    /// Files that do not matter
    #[arg(long, value_name = "GLOB")]
    ignore: Vec<String>,
    /// Also run it with the disk filling up at each of its writes
    #[arg(long)]
    disk_full: bool,
    /// Check at most this many crash states on each filesystem
    #[arg(long, value_name = "N")]
    states: Option<NonZeroU64>,
    /// The time for checking states on each filesystem [default: 30s, unless --states is given]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    budget: Option<Duration>,
    /// How many states are checked at once [default: the number of cores]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Check no further state after the first that is unsafe
    #[arg(long)]
    fail_fast: bool,
    /// If it is safe, leave out each sync in turn, and say which were needed
    #[arg(long)]
    audit_syncs: bool,
    /// [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Give up on the command, --dump or --verify after this long
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Where results go [default: the cache, and only if something is found]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    host: Host,
    /// The program and its arguments; for a pipe or a redirection, use sh -c '...'
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

pub fn check(arguments: &Arguments, cancel: &Cancel) -> Result<Status, Failure> {
    let dir = arguments.checked_dir().map_err(Failure::Usage)?;
    let cache = Cache::open()?;
    let (tree, bytes) = host_folder::scan(&dir, cache.dir()).map_err(Failure::Usage)?;
    let input = (!std::io::stdin().is_terminal()).then(Arc::default);
    let mut seen = BTreeSet::new();
    let filesystems = arguments.fs.iter().filter(|fs| seen.insert(**fs));
    let scenarios = filesystems.map(|&fs| arguments.scenario(fs, (&dir, bytes), input.clone()));
    let scenarios = scenarios.collect::<Result<Vec<_>>>().map_err(Failure::Usage)?;

    let Arguments { fail_fast, audit_syncs: audits_syncs, .. } = *arguments;
    let jobs = jobs_or_cores(arguments.jobs);
    let options = EngineOptions { jobs, fail_fast, audits_syncs, ..default_options()? };
    let mut engine = arguments.host.engine(&scenarios, cache, options)?;
    engine.folders.insert(dir.clone(), tree);
    let planned =
        scenarios.iter().map(|it| PlannedScenario::new(it, None)).collect::<Result<_>>()?;
    let kernel = scenarios.iter().find_map(|it| Some(&*engine.kernel_of(it)?.release));
    let seed = arguments.seed.unwrap_or_else(random_seed);
    let plan = RunPlan::new(planned, kernel, seed, Some(1), Shard::WHOLE);
    let out = arguments.out.clone().map_or_else(|| kept_checks::new_path(&engine.cache), Ok)?;
    let folder =
        ResultsFolder::open(&out, plan, Gate::default(), crashfarm_results::report::render, false)
            .map_err(Failure::Usage)?;

    folder.begin_journal()?;
    let checked = Mutex::new(Vec::new());
    let campaign = Campaign {
        engine: &engine,
        cancel,
        scenarios: &scenarios,
        origin: None,
        folder: &folder,
        budget: None,
        parallel_runs_max: jobs,

        logs_progress: false,
        on_run: &|run| checked.lock().push(Checked::new(run)),
    };
    let ending = campaign.run();
    let (summary, written) = folder.end(ending.is_finished, ending.notes);
    let mut checked = checked.into_inner();
    checked.sort_by_key(|it| arguments.fs.iter().position(|fs| *fs == it.fs));
    if !checked.is_empty() {
        say(&render(&checked));
    }
    if arguments.out.is_none() && summary.scenarios.iter().all(|run| run.findings.is_empty()) {
        let _ = fs::remove_dir_all(&out);
    }
    let interrupted = (!summary.finished).then(|| anyhow!("interrupted"));
    if let Some(error) = ending.failure.or(written.err()).or(interrupted) {
        Failure::Harness(error).report();
    }
    Ok(Status::of(&summary))
}

/// The variables and the guest in which a program finds what it would here.
pub fn own_surroundings() -> Result<(BTreeMap<String, Word>, Guest)> {
    let stored =
        STORED_VARIABLES.iter().filter_map(|&name| Some((name, std::env::var(name).ok()?)));
    let here = std::env::current_dir()?.to_string_lossy().into_owned();
    let env = stored.chain([("PWD", here)]).map(|(name, value)| (name.to_owned(), Word(value)));
    let uid = rustix::process::getuid();
    let guest = Guest {
        rootfs: Some(Guest::HOST_ROOT.into()),
        user: (!uid.is_root()).then(|| uid.as_raw().to_string()),
        memory: GUEST_MEMORY,
        cpu: crashfarm_config::settings::Cpu::Max,
        ..Guest::default()
    };
    Ok((env.collect(), guest))
}

impl Arguments {
    /// Refuses what cannot work, and returns the real path of the folder to watch.
    fn checked_dir(&self) -> Result<PathBuf> {
        let program = &self.command[0];
        let is_found = match program.contains('/') {
            true => Path::new(program).exists(),
            false => crashfarm_image::find_program(program).is_ok(),
        };
        let cure = match program.contains([' ', '>', '|', ';']) {
            true => "give each word as an argument of its own, or use sh -c '...'",
            false => "check its spelling, and that it is on PATH",
        };
        ensure!(is_found, "the command `{program}` was not found; {cure}");
        ensure!(
            !self.disk_full || self.fs.contains(&Filesystem::Posix),
            "--disk-full works only on posix; add that to --fs"
        );
        ensure!(
            !self.timeout.is_zero() && self.timeout.as_secs() <= 24 * 60 * 60,
            "--timeout must be more than 0s, and at most a day"
        );
        ensure!(
            self.budget.is_none_or(|it| it.as_millis() > 0 && it.as_secs() <= 24 * 60 * 60),
            "--budget must be more than 0s, and at most a day"
        );
        let given = self.dir.as_deref().unwrap_or(".".as_ref());
        let dir =
            given.canonicalize().with_context(|| format!("cannot read {}", given.display()))?;
        ensure!(dir.parent().is_some(), "/ is too large to watch; name a folder with --dir");
        ensure!(dir.to_str().is_some(), "the path {} is not UTF-8; move the folder", dir.display());
        Ok(dir)
    }

    fn scenario(
        &self,
        fs: Filesystem,
        (dir, folder_bytes): (&Path, u64),
        input: Option<Arc<PipedInput>>,
    ) -> Result<Scenario> {
        let files = FilesConfig {
            atomic: self.atomic,
            rerun: self.rerun,
            ignore: self.ignore.clone(),
            dump: self.dump.clone(),
            verify: self.verify.clone(),
        };
        files.ignored().context("--ignore")?;
        let (mut env, guest) = own_surroundings()?;
        // The folder becomes a mount, at which Git would stop looking for its repository.
        env.insert("GIT_DISCOVERY_ACROSS_FILESYSTEM".to_owned(), Word("1".to_owned()));
        let size = Size((2 * folder_bytes + SPARE_BYTES).next_multiple_of(1 << 20));
        let volume = Volume { fs, size, copy_of: Some(dir.to_owned()), ..Volume::default() };
        let disk_full = self.disk_full && fs == Filesystem::Posix;
        let timeout = Span(self.timeout);
        let workload =
            WorkloadChoice::Command(OneCommand { run: self.command.clone(), disk_full, input });
        let scenario = Scenario {
            description: shlex::try_join(self.command.iter().map(|it| &**it))?,
            env,
            guest,
            volumes: BTreeMap::from([("data".to_owned(), volume)]),
            promise: if self.durable { Promise::Durable } else { Promise::Prefix },
            crash: Crash {
                states: self.states.map(NonZeroU64::get),
                budget: self.budget.map(Span),
                ..Crash::default()
            },
            timeouts: Timeouts { op: timeout, check: timeout, ..Timeouts::default() },
            ..Scenario::new(&format!("check-{fs}"), TargetChoice::Files(files), workload)
        };
        Ok(scenario.validated()?)
    }
}
