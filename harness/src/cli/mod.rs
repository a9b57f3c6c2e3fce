//! The command line.

mod authoring;
mod check;
mod clean;
mod doctor;
mod finding;
mod fix;
mod help;
mod history;
mod host;
mod kept_checks;
mod labels;
mod merge;
mod probe;
mod retest;
mod run;
mod shell;
mod status;
mod test;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};
use crashfarm_config::cancel::Cancel;
use crashfarm_scenario as scenario;
use host::GuestHost;
use status::{Failure, Status};

use crate::console;
use crate::console::say;

/// Crashes a command or a storage engine, and checks that what it promised has survived.
#[derive(Parser)]
#[command(name = "crashfarm", version, after_help = status::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Crash a command at each of its file calls, on a copy of the current folder
    #[command(after_long_help = help::CHECK)]
    Check(check::Arguments),
    /// Run scenarios; with none, the demo
    #[command(after_long_help = help::RUN)]
    Run(run::Arguments),
    /// Crash one test of a suite; the pytest plugin and the Rust crate call this
    #[command(after_long_help = help::TEST)]
    Test(test::Arguments),
    /// Recover a finding's crashed disks and judge them again; exits 1 if they still fail
    #[command(after_long_help = help::REPLAY)]
    Replay(finding::Replay),
    /// Record today's program again, and check the states like a finding's; exits 1 if one fails
    #[command(after_long_help = help::RETEST)]
    Retest(retest::Arguments),
    /// Say what a finding lost, and why
    #[command(after_long_help = help::EXPLAIN)]
    Explain(finding::Explain),
    /// Find an earlier cut and fewer lost writes that give the same violation
    #[command(after_long_help = help::SHRINK)]
    Shrink(finding::Shrink),
    /// Open a shell where a scenario's setup would run, or on a finding's crashed disks
    #[command(after_long_help = help::SHELL)]
    Shell(shell::Arguments),
    /// Pack a finding into one file, or write its volumes as images
    #[command(after_long_help = help::EXPORT)]
    Export(finding::Export),
    /// Time each way to sync a file, and crash it to see whether it is durable
    #[command(after_long_help = help::PROBE)]
    Probe(probe::Arguments),
    /// Check scenarios without booting anything
    Validate(authoring::Validate),
    /// List the built-in scenarios
    List(authoring::List),
    /// Write a commented scenario to start from
    Init(authoring::Init),
    /// Print the JSON Schema of scenario files
    Schema {
        /// Print that of summary.json instead
        #[arg(long)]
        summary: bool,
    },
    /// Check that this machine can run guests
    Doctor(GuestHost),
    /// Make one summary and report from the results of all shards
    #[command(after_long_help = help::MERGE)]
    Merge(merge::Arguments),
    /// Show many nights side by side: when each finding came and went, and how each scenario fares
    #[command(after_long_help = help::HISTORY)]
    History(history::Arguments),
    /// Empty the cache, with the results of checks that it keeps, and remove what killed runs left behind
    Clean(clean::Arguments),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Man { dir: std::path::PathBuf },
}

pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(help) if !help.use_stderr() => {
            console::note_output(help.print().and_then(|()| std::io::stdout().flush()));
            return exit_code(Status::AsExpected);
        }
        Err(error) => error.exit(),
    };
    if let Some(level) =
        std::env::var("CRASHFARM_LOG").ok().and_then(|level| level.parse::<tracing::Level>().ok())
    {
        tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr).init();
    }
    // A panic means that crashfarm itself failed, so it gets the exit code for that.
    let ended = std::panic::catch_unwind(|| dispatch(cli.command).unwrap_or_else(Failure::report));
    exit_code(ended.unwrap_or(Status::Inconclusive))
}

/// Returns the exit code. A command whose output could not be written has not succeeded.
fn exit_code(status: Status) -> ExitCode {
    let lost = console::output_error().map(|error| Failure::Harness(error).report());
    ExitCode::from(lost.filter(|_| status == Status::AsExpected).unwrap_or(status) as u8)
}

fn dispatch(command: Command) -> Result<Status, Failure> {
    let cancel = &Cancel::default();
    handle_signals(cancel.clone()).map_err(anyhow::Error::from)?;
    match command {
        Command::Run(arguments) => return run::run(&arguments, cancel),
        Command::Check(arguments) => return check::check(&arguments, cancel),
        Command::Test(arguments) => return test::test(arguments, cancel),
        Command::Doctor(host) => return Ok(doctor::doctor(&host, cancel)),
        Command::Replay(arguments) => return finding::replay(&arguments, cancel),
        Command::Retest(arguments) => return retest::retest(&arguments, cancel),
        Command::Explain(arguments) => finding::explain(&arguments, cancel)?,
        Command::Shrink(arguments) => finding::shrink(&arguments, cancel)?,
        Command::Shell(arguments) => shell::shell(&arguments, cancel)?,
        Command::Export(arguments) => finding::export(&arguments)?,
        Command::Probe(arguments) => return probe::probe(&arguments, cancel),
        Command::Validate(arguments) => authoring::validate(&arguments)?,
        Command::List(arguments) => authoring::list(&arguments)?,
        Command::History(arguments) => history::history(&arguments)?,
        Command::Man { dir } => std::fs::create_dir_all(&dir)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &dir))
            .with_context(|| format!("writing to {}", dir.display()))?,
        Command::Init(arguments) => authoring::init(&arguments)?,
        Command::Schema { summary: false } => say(&scenario::schema()),
        Command::Schema { summary: true } => say(&crashfarm_results::Summary::schema()),
        Command::Merge(arguments) => return merge::merge(&arguments),
        Command::Clean(arguments) => clean::clean(&arguments)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "crashfarm", &mut script);
            say(&String::from_utf8_lossy(&script));
        }
    }
    Ok(Status::AsExpected)
}

/// Catches SIGINT, SIGTERM and SIGHUP. A hangup that is ignored, as under `nohup`, stays so.
fn handle_signals(cancel: Cancel) -> Result<(), ctrlc::Error> {
    // SAFETY: ignoring a signal runs no code of ours.
    let ignore_hangup = || unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
    let was_ignored = ignore_hangup() == libc::SIG_IGN;
    ctrlc::set_handler(move || on_signal(&cancel))?;
    if was_ignored {
        ignore_hangup();
    }
    Ok(())
}

/// The first signal kills the guests and lets the results be written. The second exits at once.
fn on_signal(cancel: &Cancel) {
    if cancel.is_cancelled() {
        std::process::exit(Status::Inconclusive as i32);
    }
    cancel.cancel();
}
