//! Whether the states of a scenario's disks may be recovered in the sandbox.

use anyhow::{Result, bail, ensure};
use crashfarm_config::settings::Filesystem;
use crashfarm_core::CacheMode;
use crashfarm_machine::{MachineKind, MachineSpec};
use crashfarm_scenario::Scenario;

use crate::prepared::PreparedScenario;

/// Fewer states of disks do not pay for the trial, and for listing every file.
const STATES_MIN: u64 = 8;

/// What a command may use to look at its kernel or its filesystem. In the sandbox such a command
/// could pass for having nothing to look at, and no trial would show that.
const GUEST_PROGRAMS: [&str; 14] = [
    "btrfs", "chattr", "debugfs", "df", "dmesg", "dumpe2fs", "e2fsck", "filefrag", "findmnt",
    "fsck.", "lsattr", "mount", "umount", "xfs_",
];
const GUEST_PATHS: [&str; 5] = ["/dev/kmsg", "/dev/vd", "/proc/fs/", "/proc/mounts", "/sys/"];

/// Whether that would be faster for the scenario's states, or has been asked for.
pub fn pays(prepared: &PreparedScenario<'_>) -> bool {
    let (engine, states) = (prepared.machines.engine, prepared.scenario.usual_states());
    let is_faster =
        engine.machine_kind(prepared.scenario) != Some(MachineKind::Kvm) && states >= STATES_MIN;
    let is_wanted = engine.has_sandbox() || engine.options.why_guest.is_some();
    is_wanted && (is_faster || engine.options.prefers_sandbox)
}

/// The spec of such a sandbox. The error says why the states must stay in their guest.
pub fn spec(prepared: &PreparedScenario<'_>) -> Result<MachineSpec> {
    let why = prepared.machines.engine.options.why_guest.clone();
    why.or(need_of_guest(prepared.scenario))
        .map_or_else(|| spec_for_copies(prepared), |it| bail!(it))
}

/// The spec of a machine that takes the files of a state of disks: a sandbox, or else a guest.
pub fn spec_for_copies(prepared: &PreparedScenario<'_>) -> Result<MachineSpec> {
    let (engine, own) = (prepared.machines.engine, &prepared.machines.spec);
    let volumes = own.volumes.iter().map(|&(_, size)| (Filesystem::Posix, size)).collect();
    if !engine.has_sandbox() {
        return Ok(MachineSpec { volumes, ..own.clone() });
    }
    let root = engine.sandbox_root_of(prepared.scenario)?;
    ensure!(
        own.root.iter().map(|it| it.contents_hash().ok()).eq([root.contents_hash().ok()]),
        "a program has changed on the host since the guest got its copy"
    );
    Ok(MachineSpec { root: vec![root], volumes, ..own.clone() })
}

/// Why a scenario needs its own kernel or filesystem during recovery, if it shows that it does.
fn need_of_guest(scenario: &Scenario) -> Option<String> {
    if let Some((name, _)) =
        scenario.volumes.iter().find(|it| it.1.cache == CacheMode::IgnoresFlush)
    {
        return Some(format!(
            "the volume `{name}` ignores flushes, so its filesystem may be damaged"
        ));
    }
    if scenario.is_one_command() && scenario.target.runs_programs() {
        return Some("a command's output may depend on its filesystem".to_owned());
    }
    let texts = scenario.target.shell_texts().into_iter().filter(|(key, _)| *key != "setup");
    texts.into_iter().find_map(|(key, text)| Some(format!("`{key}` uses {}", guest_word(text)?)))
}

fn guest_word(text: &str) -> Option<&str> {
    let is_program = |word: &str, name: &str| {
        let word = word.rsplit_once("bin/").map_or(word, |(_, program)| program);
        word == name || name.ends_with(['.', '_']) && word.starts_with(name)
    };
    text.split(|it: char| it.is_whitespace() || "|&;()<>`'\"=".contains(it)).find(|word| {
        GUEST_PROGRAMS.iter().any(|name| is_program(word, name))
            || GUEST_PATHS.iter().any(|path| word.starts_with(path))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_looks_at_its_kernel_is_known_by_a_whole_word() {
        let texts = ["! dmesg|grep EXT4", "/sbin/fsck.ext4 -n x", "x=$(cat </proc/mounts)"];
        assert_eq!(texts.map(guest_word), ["dmesg", "/sbin/fsck.ext4", "/proc/mounts"].map(Some));
        let texts = ["git fsck", "select amount from t", "cat /data/sys/df"];
        assert_eq!(texts.map(guest_word), [None; 3]);
    }
}
