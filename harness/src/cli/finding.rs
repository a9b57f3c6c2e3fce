//! The commands that take a finding: `replay`, `explain`, `shrink`, `shell` and `export`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::anyhow;
use clap::Args;
use crashfarm_config::cancel::Cancel;
use crashfarm_config::settings::Cpu;
use crashfarm_config::yaml::Size;
use crashfarm_core::Shrinking;
use crashfarm_core::text::{self, count};
use crashfarm_engine::{Checker, Engine, causes};
use crashfarm_image::{Cache, RootForm, RootImage};
use crashfarm_machine::MachineKind;
use crashfarm_results::stored::{FailingState, StoredFinding, Unpacked};
use crashfarm_results::{FindingEntry, locate_finding, report, revise_finding};
use crashfarm_scenario::Scenario;

use super::fix::Fix;
use super::host::{Host, MachineChoice, default_options};
use super::status::{Failure, Status};
use crate::console::{say, warn};
use crate::diagnosis;

#[derive(Args)]
pub struct FindingArgs {
    /// A finding's folder, a file from `export`, or results that hold one finding
    finding: PathBuf,
    /// Refuse a finding that unpacks to more than this
    #[arg(long, value_name = "SIZE", default_value = "8GiB")]
    unpack_limit: Size,
}

#[derive(Args)]
pub struct StateArgs {
    #[command(flatten)]
    finding_args: FindingArgs,
    /// Take the state that the run found, even if there is a shrunk one
    #[arg(long)]
    original: bool,
}

#[derive(Args)]
pub struct Replay {
    #[command(flatten)]
    state_args: StateArgs,
    /// Try a fix, as in guest.files./usr/local/bin/store=target/release/store
    #[arg(long = "set", value_name = "PATH=VALUE")]
    sets: Vec<String>,
    #[command(flatten)]
    host: Host,
}

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    finding_args: FindingArgs,
    /// Time for shrinking, unless the finding is already shrunk; 0s to skip
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = humantime::parse_duration)]
    shrink: Duration,
    /// Start no machine: make no experiment, and show what the finding already holds
    #[arg(long)]
    no_guest: bool,
    /// Also list the disk writes that the crash dropped or tore, with their files and offsets
    #[arg(long)]
    disk: bool,
    /// Write a bug report for a maintainer who does not know crashfarm
    #[arg(long, conflicts_with = "disk")]
    markdown: bool,
    #[command(flatten)]
    host: Host,
}

#[derive(Args)]
pub struct Shrink {
    #[command(flatten)]
    finding_args: FindingArgs,
    /// Begin no further state after this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    budget: Duration,
    #[command(flatten)]
    host: Host,
}

#[derive(Args)]
#[command(mut_arg("original", |original| original.requires("raw")))]
pub struct Export {
    #[command(flatten)]
    state_args: StateArgs,
    /// The file to write; with --raw, the folder
    file: PathBuf,
    /// Write each crashed volume as a sparse disk image, or as a tar if it is posix
    #[arg(long)]
    raw: bool,
    /// Leave out the kernel and the root image: small, but it cannot be replayed
    #[arg(long, conflicts_with = "raw")]
    no_guest: bool,
    /// Also pack the private files that the finding only names
    #[arg(long, conflicts_with_all = ["raw", "no_guest"])]
    with_private: bool,
}

impl FindingArgs {
    pub fn open(&self) -> Result<(StoredFinding, Cache), Failure> {
        let cache = Cache::open()?;
        let stored = locate_finding(&self.finding)
            .and_then(|path| StoredFinding::open(&path, self.unpack_limit, cache.dir()));
        Ok((stored.map_err(Failure::Usage)?, cache))
    }
}

impl StateArgs {
    /// The path as it was typed.
    pub fn path(&self) -> &Path {
        &self.finding_args.finding
    }

    fn failing_state<'a>(&self, stored: &'a StoredFinding) -> &'a FailingState {
        if self.original { &stored.manifest.found } else { stored.manifest.failing_state() }
    }
}

/// What it takes to start machines for a finding.
struct Machines {
    engine: Engine,
    scenario: Scenario,
    root: Vec<RootImage>,
    /// The private files that the guest lacks.
    missing: Vec<String>,
}

impl Machines {
    /// Uses the finding's own root, and its own kernel if it has one and `--kernel` names no other. Only
    /// one that this user has made on this host may run in the sandbox.
    fn new(
        stored: &StoredFinding,
        cache: Cache,
        host: &Host,
        sets: &[String],
    ) -> Result<Machines, Failure> {
        let (mut options, manifest) = (default_options()?, &stored.manifest);
        let may_leave_guest =
            manifest.fits_sandbox() && manifest.is_own(&cache) && host.guests.kernel.is_none();
        if host.machine == MachineChoice::Sandbox && !may_leave_guest {
            return Err(Failure::Usage(anyhow!(
                "this finding opens only in a guest: the sandbox is for those that you have made in it, on this host"
            )));
        }
        let sandbox = may_leave_guest.then(|| host.sandbox(true, &cache, &mut options));
        let (sandbox, host) = (sandbox.transpose()?.flatten(), &host.guests);
        let form = if sandbox.is_some() { RootForm::Folder } else { RootForm::Image };
        let fix = Fix::new(&manifest.scenario, sets, &cache, &options.binary, form);
        let Fix { mut scenario, layer } = fix.map_err(Failure::Usage)?;
        let Unpacked { kernel: own_kernel, mut root, missing } =
            stored.guest(&cache, form).map_err(Failure::Usage)?;
        for path in &missing {
            warn(&format!(
                "the private file {} is missing or has changed, so the guest lacks it; `export --with-private` packs it",
                text::one_line(path)
            ));
        }
        root.extend(layer);
        if let Some(sandbox) = sandbox {
            return Ok(Machines {
                engine: Engine::new(sandbox, cache, options),
                scenario,
                root,
                missing,
            });
        }
        let own_kernel = own_kernel.filter(|_| host.kernel.is_none());
        let kernel = own_kernel.map_or_else(|| host.kernel(&cache), Ok)?;
        // Unless emulated, the program had the host's processor, and may have come to rely on it.
        if matches!(stored.manifest.machine, Some(MachineKind::Kvm | MachineKind::Sandbox)) {
            scenario.guest.cpu = Cpu::Max;
        }
        Ok(Machines { engine: host.engine(cache, kernel, options)?, scenario, root, missing })
    }

    fn checker(&self, cancel: &Cancel) -> Checker<'_> {
        Checker::new(&self.engine, &self.scenario, self.root.clone(), cancel)
    }
}

pub fn replay(arguments: &Replay, cancel: &Cancel) -> Result<Status, Failure> {
    let (stored, cache) = arguments.state_args.finding_args.open()?;
    let failing_state = arguments.state_args.failing_state(&stored);
    let machines = Machines::new(&stored, cache, &arguments.host, &arguments.sets)?;
    let (checker, case) = (machines.checker(cancel), stored.case(failing_state));
    let found = checker.confirm(&case, &[])?;
    if !machines.missing.is_empty() && !found.violations().is_empty() {
        let sound = case.with_state(case.recording.last_state());
        if !checker.confirm(&sound, &[])?.violations().is_empty() {
            let files = text::list(&machines.missing);
            return Err(anyhow!("without {files}, the program fails even with nothing lost, so the replay shows nothing").into());
        }
    }

    let (kind, title) = (failing_state.violation.kind, report::title(&stored));
    if found.violations().is_empty() && case.conditions.schedule.is_some() {
        say(&format!(
            "NOT SHOWN {title}: its members recover from their last disks. The {kind} may need the live \
             cluster, so `crashfarm retest` plays its faults again."
        ));
        return Ok(Status::Inconclusive);
    }
    say(&match found.violations().len() {
        0 => format!("GONE {title}: the {kind} no longer shows, and the promise holds"),
        _ if found.has(kind) => format!("REPRODUCED {title}"),
        _ => format!("DIFFERENT {title}: the {kind} no longer shows, but this state still fails"),
    });
    for violation in found.violations() {
        say(&text::indent(&format!("{}: {violation}", violation.kind), 2));
    }
    say(&format!(
        "A replay tests recovery on the recorded disks. `crashfarm retest` tests a fix to how they are written, and so does the whole run:\n{}",
        text::indent(&report::run_command(&stored, &arguments.sets), 2)
    ));
    Ok(if found.violations().is_empty() { Status::AsExpected } else { Status::Unexpected })
}

pub fn explain(arguments: &Explain, cancel: &Cancel) -> Result<(), Failure> {
    let (mut stored, cache) = arguments.finding_args.open()?;
    let has_guest =
        !arguments.no_guest && stored.has_guest() && stored.manifest.is_of_this_architecture();
    let machines =
        has_guest.then(|| Machines::new(&stored, cache, &arguments.host, &[])).transpose()?;
    let (checker, mut shrinking) = (machines.as_ref().map(|it| it.checker(cancel)), None);
    if let Some(checker) = &checker {
        shrinking = diagnosis::diagnose(checker, &mut stored)
            .or_else(|| shrink_if_needed(&mut stored, checker, arguments.shrink));
        // An explanation that was interrupted must not replace a better one.
        cancel.check().map_err(anyhow::Error::from)?;
        // A finding that cannot be written to can still be explained.
        save(&stored, shrinking.as_ref()).unwrap_or_else(|error| warn(&format!("{error:#}")));
    }

    if arguments.markdown {
        say(&report::bug_report(&stored, &diagnosis::explanation(&stored)));
        return Ok(());
    }
    let (manifest, least) = (&stored.manifest, stored.manifest.failing_state());
    let violation = &least.violation;
    say(&format!("{}\n{}: {violation}", report::title(&stored), violation.kind));
    say(&format!("\n{}", diagnosis::explanation(&stored)));
    say(&format!("\n{}", report::describe_state(&stored, shrinking.as_ref())));
    if arguments.disk {
        let case = stored.case(least);
        let disks = causes::describe_disks(
            checker.as_ref().map(|it| &it.prepared),
            &manifest.scenario,
            &case,
            violation,
        );
        say(&format!("\n{}", disks?));
    }
    if !stored.has_guest() {
        say("\nThis finding lacks its kernel or its root image, so no guest was booted.");
    } else if !manifest.is_of_this_architecture() {
        let made_on = text::one_line(&manifest.architecture);
        say(&format!("\nThis finding needs a host with {made_on}, so no guest was booted."));
    }
    Ok(())
}

pub fn shrink(arguments: &Shrink, cancel: &Cancel) -> Result<(), Failure> {
    let (mut stored, cache) = arguments.finding_args.open()?;
    if stored.dir().is_none() {
        return Err(Failure::Usage(anyhow!(
            "an export is never changed; unpack it with `tar -xf`, and shrink the folder `finding`"
        )));
    }
    let machines = Machines::new(&stored, cache, &arguments.host, &[])?;
    let checker = machines.checker(cancel);
    let shrinking = shrink_if_needed(&mut stored, &checker, arguments.budget);
    if shrinking.is_some() {
        let shrunk_further = diagnosis::diagnose(&checker, &mut stored);
        cancel.check().map_err(anyhow::Error::from)?;
        save(&stored, shrunk_further.as_ref().or(shrinking.as_ref()))?;
    }
    say(&report::describe_state(&stored, shrinking.as_ref()));
    Ok(())
}

fn shrink_if_needed(
    stored: &mut StoredFinding,
    checker: &Checker<'_>,
    budget: Duration,
) -> Option<Shrinking> {
    (!stored.manifest.is_minimal && !budget.is_zero()).then(|| {
        eprintln!("shrinking for up to {}", humantime::format_duration(budget));
        let case = stored.case(&stored.manifest.found);
        let shrinking = diagnosis::shrink(checker, &case, &mut stored.manifest, budget);
        eprintln!("tried {}", count(shrinking.states_tried, "state"));
        shrinking
    })
}

/// Saves what has been learnt in the finding's folder, and in the reports of its results. An export
/// is never changed.
fn save(stored: &StoredFinding, shrinking: Option<&Shrinking>) -> anyhow::Result<()> {
    let (manifest, case) = (&stored.manifest, stored.case(&stored.manifest.found));
    let Some(dir) = stored.dir() else { return Ok(()) };
    diagnosis::save(dir, &case, manifest, shrinking)?;
    let error = stored.target_error();
    let change = |entry: &mut FindingEntry| {
        let violation = &manifest.failing_state().violation;
        (entry.kind, entry.summary) = (violation.kind, violation.summary.clone());
        entry.error = error.clone();
        if let Some(diagnosis) = &manifest.diagnosis {
            (entry.needs, entry.cause) = (diagnosis.needs, Some(diagnosis.cause.clone()));
        }
    };
    revise_finding(dir, change, report::render).unwrap_or_else(|error| {
        warn(&format!("the reports still show the finding as it was: {error:#}"));
    });
    Ok(())
}

pub fn shell(arguments: &StateArgs, host: &Host, cancel: &Cancel) -> Result<(), Failure> {
    let (stored, cache) = arguments.finding_args.open()?;
    let machines = Machines::new(&stored, cache, host, &[])?;
    Ok(crate::shell::shell(
        &machines.checker(cancel).prepared,
        &stored.case(arguments.failing_state(&stored)),
    )?)
}

pub fn export(arguments: &Export) -> Result<(), Failure> {
    let (stored, cache) = arguments.state_args.finding_args.open()?;
    let wrote = |path: &Path| say(&format!("Wrote {}", path.display()));
    if arguments.raw {
        let paths = stored.export_raw(arguments.state_args.failing_state(&stored), &arguments.file);
        paths.map_err(Failure::Usage)?.iter().for_each(|path| wrote(path));
        return Ok(());
    }
    let with_guest = !arguments.no_guest && stored.has_guest();
    let private = arguments.with_private.then(|| cache.dir());
    stored.export(&arguments.file, with_guest, private).map_err(Failure::Usage)?;
    wrote(&arguments.file);
    if with_guest && !arguments.with_private && !stored.private_files().is_empty() {
        let files = text::list(&stored.private_files());
        say(&format!(
            "It only names these private files, which `--with-private` would pack: {files}"
        ));
    }
    if !with_guest {
        say("It lacks the kernel and the root image, so it can be explained but not replayed.");
    }
    Ok(())
}
