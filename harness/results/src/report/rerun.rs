//! The shell command that records a finding's scenario again, and what it needs of the machine.
//!
//! A finding may be someone else's, so the paths in it are listed, and never looked at. The result
//! may be pasted into a shell: all that is not a quoted argument is a comment of one line.

use std::borrow::Cow;
use std::path::Path;

use crashfarm_config::settings::Filesystem;
use crashfarm_core::{Promise, text};
use crashfarm_scenario as scenario;
use crashfarm_scenario::Scenario;
use crashfarm_scenario::target::TargetChoice;
use crashfarm_scenario::workload::WorkloadChoice;

use crate::stored::{StoredFinding, TOP, notes};

/// What a bug report calls the export that goes with it.
const EXPORT_NAME: &str = "bug.finding";

/// Returns the command for this machine, with the same seed and the user's `--set` arguments.
pub fn run_command(stored: &StoredFinding, sets: &[String]) -> String {
    let export = stored.dir().is_none().then_some(&*stored.path);
    command(stored, export, sets)
}

/// Returns the command for someone who was sent the finding as an export.
pub fn run_command_elsewhere(stored: &StoredFinding) -> String {
    command(stored, Some(EXPORT_NAME.as_ref()), &[])
}

/// The command that tries a posix finding on real filesystems.
pub fn on_real_filesystems(finding: &Path) -> String {
    format!(
        "crashfarm retest --fs ext4,xfs,btrfs {}",
        quote(&finding.to_string_lossy()).replace('\n', "\\n")
    )
}

/// Whether a scenario takes any file from the host by its path, or the host's whole root.
pub fn names_host_paths(scenario: &Scenario) -> bool {
    !is_builtin(scenario) && !host_paths(scenario.clone()).is_empty()
}

fn command(stored: &StoredFinding, export: Option<&Path>, sets: &[String]) -> String {
    let (scenario, seed) = (&stored.manifest.scenario, stored.manifest.seed);
    if let Some(check) = check_command(scenario, seed).filter(|_| sets.is_empty()) {
        return check;
    }
    let flags: String = sets.iter().map(|set| format!(" --set {}", quote(set))).collect();
    let run = |scenario: &str| format!("crashfarm run {} --seed {seed}{flags}", quote(scenario));
    let amended = scenario::amend(scenario, sets).unwrap_or_else(|_| scenario.clone());
    let mut needs = programs(&amended);
    let mut lines = Vec::new();
    if is_builtin(scenario) {
        lines.push(run(&scenario.name));
    } else {
        let member = format!("{TOP}{}", notes::SCENARIO);
        lines.push(match export {
            Some(file) => {
                format!("tar -xf {} {member} && {}", quote(&file.to_string_lossy()), run(&member))
            }
            None => run(&stored.path.join(notes::SCENARIO).to_string_lossy()),
        });
        lines.push(comment(
            "Read that scenario first, unless it is yours: it runs on this machine.",
        ));
        needs.extend(host_paths(amended));
    }
    lines.extend(needs.iter().map(|need| comment(&format!("It needs {need}"))));
    lines.join("\n")
}

/// The `crashfarm check` that a scenario was made of, if it was.
fn check_command(scenario: &Scenario, seed: u64) -> Option<String> {
    let (TargetChoice::Files(files), WorkloadChoice::Command(command)) =
        (&scenario.target, &scenario.workload)
    else {
        return None;
    };
    let volume = scenario.volumes.values().next()?;
    let folder = volume.copy_of.as_ref()?;
    let mut words = vec![format!("crashfarm check --fs {} --seed {seed}", volume.fs)];
    let here = scenario.env.get("PWD").map_or(&**folder, |here| here.0.as_ref());
    if here != folder {
        let dir = folder.strip_prefix(here).unwrap_or(folder);
        words.push(format!("--dir={}", quote(&dir.to_string_lossy())));
    }
    let is_durable = scenario.promise == Promise::Durable;
    let switches = [
        ("--atomic", files.atomic),
        ("--rerun", files.rerun),
        ("--durable", is_durable),
        ("--disk-full", command.disk_full),
    ];
    words.extend(switches.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.to_owned()));
    words.extend(files.dump.iter().map(|dump| format!("--dump={}", quote(dump))));
    words.extend(files.verify.iter().map(|verify| format!("--verify={}", quote(verify))));
    words.extend(files.ignore.iter().map(|glob| format!("--ignore={}", quote(glob))));
    words.push("--".to_owned());
    words.extend(command.run.iter().map(|word| quote(word).into_owned()));
    let needs = format!(
        "It needs the programs that it names, and the files that were in {}",
        folder.display()
    );
    let place = format!("It was run in {}", here.display());
    Some([words.join(" "), comment(&needs), comment(&place)].join("\n"))
}

/// What a scenario looks for on `PATH`.
fn programs(scenario: &Scenario) -> Vec<String> {
    let named = scenario.guest.programs.iter().filter(|program| !program.contains('/')).cloned();
    let mkfs = scenario.volumes.values().map(|volume| volume.fs);
    let mkfs = mkfs.filter(|fs| matches!(fs, Filesystem::Xfs | Filesystem::Btrfs));
    let mut names: Vec<String> = named.chain(mkfs.map(|fs| format!("mkfs.{fs}"))).collect();
    names.dedup();
    Vec::from_iter((!names.is_empty()).then(|| format!("{} on PATH", names.join(", "))))
}

/// Each path on the host that a scenario names, with the `--set` that names another.
fn host_paths(mut scenario: Scenario) -> Vec<String> {
    let mut paths: Vec<(String, String)> = Vec::new();
    let mut add = |path: &Path, key: String| paths.push((path.display().to_string(), key));
    let guest = &scenario.guest;
    for (index, program) in guest.programs.iter().enumerate().filter(|(_, it)| it.contains('/')) {
        add(program.as_ref(), format!("guest.programs.{index}"));
    }
    for (inside, host) in &guest.files {
        add(host, format!("guest.files.\"{}\"", inside.display()));
    }
    if let Some(rootfs) = guest.rootfs.as_ref().filter(|_| !guest.has_host_root()) {
        add(rootfs, "guest.rootfs".to_owned());
    }
    for (name, volume) in &scenario.volumes {
        volume.copy_of.iter().for_each(|folder| add(folder, format!("volumes.{name}.copy_of")));
    }
    if let Some(key) = scenario.workload.host_key() {
        let name = scenario.workload.name();
        let keys = serde_json::to_value(&scenario.workload).unwrap_or_default();
        let files = keys[name][key].as_array().into_iter().flatten().filter_map(|it| it.as_str());
        for (index, file) in files.enumerate() {
            add(file.as_ref(), format!("workload.{name}.{key}.{index}"));
        }
    }
    let (target, has_host_root) = (scenario.target.name(), guest.has_host_root());
    if let Some((key, Some(folder))) = scenario.target.host_folder() {
        add(folder, format!("target.{target}.{key}"));
    }
    let need = |(path, key): (String, String)| {
        format!("{path}; name another with --set {}", quote(&format!("{key}=PATH")))
    };
    let own_programs = "the programs that its commands name: it takes this machine's own";
    paths.into_iter().map(need).chain(has_host_root.then(|| own_programs.to_owned())).collect()
}

fn is_builtin(stored: &Scenario) -> bool {
    // Any other name would be loaded as a host path.
    scenario::builtins().iter().any(|builtin| builtin.name == stored.name)
        && scenario::load(std::slice::from_ref(&stored.name), &[])
            .is_ok_and(|loaded| loaded == std::slice::from_ref(stored))
}

fn comment(line: &str) -> String {
    format!("# {}", text::printable(line).replace('\n', "\\n"))
}

fn quote(word: &str) -> Cow<'_, str> {
    // Only a NUL cannot be quoted, and no argument can hold one.
    shlex::try_quote(word).unwrap_or(Cow::Borrowed("''"))
}
