//! The commands that take a finding: `replay`, `explain`, `shrink`, `shell` and `export`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::anyhow;
use clap::Args;
use crashfarm_image::{Cache, Kernel, RootImage};

use super::{Failure, Host, Status};
use crate::finding::{self, Fix, Stored, Witness};
use crate::report::terminal::say;
use crate::run::{Boot, Farm, Options, Rig};
use crate::scenario::{Cpu, Kind, Size};
use crate::text::{self, count};
use crate::vm::Accel;

#[derive(Args)]
pub struct Opening {
    /// A finding's folder, a file from `export`, or results that hold one finding
    finding: PathBuf,
    /// Refuse a finding that unpacks to more than this
    #[arg(long, value_name = "SIZE", default_value = "8GiB")]
    unpack_limit: Size,
}

#[derive(Args)]
pub struct Choice {
    #[command(flatten)]
    opening: Opening,
    /// Take the state that the run found, even if there is a shrunk one
    #[arg(long)]
    original: bool,
}

#[derive(Args)]
pub struct Replay {
    #[command(flatten)]
    choice: Choice,
    /// Try a fix, as in guest.files./usr/local/bin/store=target/release/store
    #[arg(long = "set", value_name = "PATH=VALUE")]
    sets: Vec<String>,
    #[command(flatten)]
    host: Host,
}

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    opening: Opening,
    /// Time for shrinking first, unless that is done; 0s for none
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = humantime::parse_duration)]
    shrink: Duration,
    /// Boot nothing: do not shrink, and tell only what the recording shows
    #[arg(long)]
    no_guest: bool,
    #[command(flatten)]
    host: Host,
}

#[derive(Args)]
pub struct Shrink {
    #[command(flatten)]
    opening: Opening,
    /// Begin no further state after this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    budget: Duration,
    #[command(flatten)]
    host: Host,
}

#[derive(Args)]
pub struct Shell {
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    host: Host,
}

#[derive(Args)]
#[command(mut_arg("original", |original| original.requires("raw")))]
pub struct Export {
    #[command(flatten)]
    choice: Choice,
    /// The file to write; with --raw, the folder
    file: PathBuf,
    /// Write each crashed volume as a sparse disk image
    #[arg(long)]
    raw: bool,
    /// Leave out the kernel and the root image: small, but it cannot be replayed
    #[arg(long, conflicts_with = "raw")]
    no_guest: bool,
}

impl Opening {
    fn open(&self) -> Result<(Stored, Cache), Failure> {
        let cache = Cache::open()?;
        let stored = finding::locate(&self.finding)
            .and_then(|path| Stored::open(&path, self.unpack_limit, cache.dir()));
        Ok((stored.map_err(Failure::Usage)?, cache))
    }
}

impl Choice {
    fn witness<'a>(&self, stored: &'a Stored) -> &'a Witness {
        if self.original { &stored.manifest.found } else { stored.manifest.witness() }
    }
}

/// A farm with the finding's own kernel, unless `--kernel` names another, and the finding's root.
fn farm_of(stored: &Stored, cache: Cache, host: &Host) -> Result<(Farm, Vec<RootImage>), Failure> {
    let (mut kernel, root) = stored.guest(&cache).map_err(Failure::Usage)?;
    if let Some(file) = &host.kernel {
        kernel = Kernel::find(&cache, Some(file)).map_err(Failure::Usage)?;
    }
    // Under KVM the program had the host's processor, and may have come to rely on it.
    let cpu_min = if stored.manifest.machine == Some(Accel::Kvm) { Cpu::Max } else { Cpu::Basic };
    Ok((Farm::new(cache, kernel, Options { cpu_min, ..host.options()? })?, root))
}

pub fn replay(arguments: &Replay) -> Result<Status, Failure> {
    let (stored, cache) = arguments.choice.opening.open()?;
    let witness = arguments.choice.witness(&stored);
    let fix = Fix::new(&stored.manifest.scenario, &arguments.sets, &cache);
    let Fix { scenario, layer } = fix.map_err(Failure::Usage)?;
    let (farm, mut root) = farm_of(&stored, cache, &arguments.host)?;
    root.extend(layer);
    let (rig, case) = (Rig::with_root(&farm, &scenario, root)?, stored.case(witness));
    let mut found = rig.examine(&case, Boot::Cold)?;
    if found.has(Kind::Hang) {
        found = rig.examine(&case, Boot::ColdAndPatient)?;
    }

    let (kind, title) = (witness.violation.kind, stored.title());
    say(&match found.violations.len() {
        0 => format!("GONE {title}: the {kind} no longer shows, and the promise holds"),
        _ if found.has(kind) => format!("REPRODUCED {title}"),
        _ => format!("DIFFERENT {title}: the {kind} no longer shows, but this state still fails"),
    });
    for violation in &found.violations {
        say(&text::indent(&format!("{}: {violation}", violation.kind), 2));
    }
    say(&format!(
        "A replay tests recovery on the recorded disks. To test a fix to how they are written:\n  {}",
        stored.run_command(&arguments.sets)
    ));
    Ok(if found.violations.is_empty() { Status::AsExpected } else { Status::Unexpected })
}

pub fn explain(arguments: &Explain) -> Result<(), Failure> {
    let (mut stored, cache) = arguments.opening.open()?;
    let (shrinking, explanation) = if arguments.no_guest || !stored.has_guest() {
        (None, stored.explain(None)?)
    } else {
        let (farm, root) = farm_of(&stored, cache, &arguments.host)?;
        let scenario = stored.manifest.scenario.clone();
        let rig = Rig::with_root(&farm, &scenario, root)?;
        let shrinking = shrink_if_needed(&mut stored, &rig, arguments.shrink);
        let explanation = stored.explain(Some(&rig))?;
        // A finding that cannot be written to can still be explained.
        if let Err(error) = stored.save(shrinking.as_ref(), &explanation) {
            eprintln!("warning: {}", text::printable(&format!("{error:#}")));
        }
        (shrinking, explanation)
    };

    let violation = &stored.manifest.witness().violation;
    say(&format!("{}\n{}: {violation}", stored.title(), violation.kind));
    say(&format!("\n{}\n\n{explanation}", stored.describe_state(shrinking.as_ref())));
    if !stored.has_guest() {
        say("\nThis finding lacks its kernel or its root image, so no guest was booted.");
    }
    Ok(())
}

pub fn shrink(arguments: &Shrink) -> Result<(), Failure> {
    let (mut stored, cache) = arguments.opening.open()?;
    if stored.is_export() {
        return Err(Failure::Usage(anyhow!(
            "an export is never changed; unpack it with `tar -xf`, and shrink the folder `finding`"
        )));
    }
    let (farm, root) = farm_of(&stored, cache, &arguments.host)?;
    let scenario = stored.manifest.scenario.clone();
    let rig = Rig::with_root(&farm, &scenario, root)?;
    let shrinking = shrink_if_needed(&mut stored, &rig, arguments.budget);
    if shrinking.is_some() {
        stored.save(shrinking.as_ref(), &stored.explain(Some(&rig))?)?;
    }
    say(&stored.describe_state(shrinking.as_ref()));
    Ok(())
}

fn shrink_if_needed(
    stored: &mut Stored,
    rig: &Rig<'_>,
    budget: Duration,
) -> Option<finding::Shrinking> {
    (!stored.manifest.is_minimal && !budget.is_zero()).then(|| {
        eprintln!("shrinking for up to {}", humantime::format_duration(budget));
        let shrinking = stored.shrink(rig, budget);
        eprintln!("tried {}", count(shrinking.states_tried, "state"));
        shrinking
    })
}

pub fn shell(arguments: &Shell) -> Result<(), Failure> {
    let (stored, cache) = arguments.choice.opening.open()?;
    let (farm, root) = farm_of(&stored, cache, &arguments.host)?;
    let rig = Rig::with_root(&farm, &stored.manifest.scenario, root)?;
    Ok(finding::shell(&rig, &stored.case(arguments.choice.witness(&stored)))?)
}

pub fn export(arguments: &Export) -> Result<(), Failure> {
    let (stored, _) = arguments.choice.opening.open()?;
    let wrote = |path: &Path| say(&format!("Wrote {}", path.display()));
    if arguments.raw {
        let paths = stored.export_raw(arguments.choice.witness(&stored), &arguments.file);
        paths.map_err(Failure::Usage)?.iter().for_each(|path| wrote(path));
        return Ok(());
    }
    let with_guest = !arguments.no_guest && stored.has_guest();
    stored.export(&arguments.file, with_guest).map_err(Failure::Usage)?;
    wrote(&arguments.file);
    if !with_guest {
        say("It lacks the kernel and the root image, so it can be explained but not replayed.");
    }
    Ok(())
}
