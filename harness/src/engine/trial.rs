//! Deciding whether a scenario's states are checked at native speed, by trying it with no crash.
//!
//! Without that, a state of disks stays in its guest, and a posix state is served by FUSE.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, bail, ensure};
use crashfarm_core::{CacheMode, Checks, CrashCase, Kind, signature, text};

use super::check::CheckResult;
use super::run::Run;
use crate::machine::{MachineKind, MachineSpec};
use crate::scenario::Scenario;
use crate::settings::Filesystem;
use crate::target::Access;

/// Fewer states of disks do not pay for the trial, and for listing every file.
const STATES_MIN: u64 = 8;

/// What a command may use to look at its kernel or its filesystem. In the sandbox such a command
/// could pass for having nothing to look at, and no trial would show that.
const GUEST_PROGRAMS: [&str; 14] = [
    "btrfs", "chattr", "debugfs", "df", "dmesg", "dumpe2fs", "e2fsck", "filefrag", "findmnt",
    "fsck.", "lsattr", "mount", "umount", "xfs_",
];
const GUEST_PATHS: [&str; 5] = ["/dev/kmsg", "/dev/vd", "/proc/fs/", "/proc/mounts", "/sys/"];

impl Run<'_> {
    /// Decides it, unless an earlier run has. `states` are to be checked, the first with `checks`.
    pub(super) fn choose_machine(&self, states: u64, checks: Checks) {
        let (engine, scenario) = (self.prepared.engine, self.prepared.scenario);
        let Some(uncrashed) = self.results().recorded.clone() else { return };
        if !self.is_worth_a_trial(states) {
            return;
        }
        let outcome = engine.trial_of(scenario).unwrap_or_else(|| {
            let tried = self.try_sandbox(&CrashCase { checks, ..uncrashed });
            let outcome = tried.map_err(|why| format!("{why:#}"));
            engine.set_trial(scenario, outcome.clone());
            outcome
        });
        match outcome {
            Ok(_) => {}
            Err(why) if scenario.is_posix() => tracing::debug!("states are served by FUSE: {why}"),
            Err(why) => {
                let why = why.lines().next().unwrap_or_default();
                self.results().add_note(format!("states are checked in a guest, since {why}"));
            }
        }
    }

    fn is_worth_a_trial(&self, states: u64) -> bool {
        let (engine, scenario) = (self.prepared.engine, self.prepared.scenario);
        let (options, kind) = (&engine.options, engine.machine_kind(scenario));
        if scenario.is_posix() {
            // One command reads little, and FUSE spares it a copy of its whole folder.
            let is_command = scenario.workload.access() == Access::Files;
            return !options.cold && kind == Some(MachineKind::Sandbox) && !is_command;
        }
        let is_faster = kind != Some(MachineKind::Kvm) && states >= STATES_MIN;
        let is_wanted = engine.has_sandbox() || options.why_guest.is_some();
        !options.cold && is_wanted && (is_faster || options.prefers_sandbox)
    }

    /// Returns the spec of a sandbox in which the state does as it does on its own volumes.
    fn try_sandbox(&self, uncrashed: &CrashCase) -> Result<MachineSpec> {
        let (prepared, scenario) = (self.prepared, self.prepared.scenario);
        let spec =
            if scenario.is_posix() { prepared.spec.clone() } else { self.sandbox_for_disks()? };
        let files = self.with_retries(|| prepared.files_of(uncrashed))?;
        let files = files.map_err(|why| anyhow!("their files cannot be brought out: {why}"))?;
        let found = prepared.check_files(&spec, uncrashed, &files)?;
        let Some(violation) = found.violations.first() else { return Ok(spec) };
        // The target may have a bug that needs no lost write.
        let signatures = |found: &CheckResult| {
            BTreeSet::from_iter(found.violations.iter().map(|it| signature(&scenario.name, it)))
        };
        let on_own_volumes = || self.with_retries(|| prepared.check_on_own_volumes(uncrashed));
        ensure!(
            !found.has(Kind::Hang) && signatures(&found) == signatures(&on_own_volumes()?),
            "the sandbox fails with nothing lost: {}",
            text::excerpt(&violation.summary)
        );
        Ok(spec)
    }

    fn sandbox_for_disks(&self) -> Result<MachineSpec> {
        let (prepared, scenario) = (self.prepared, self.prepared.scenario);
        if let Some(why) = prepared.engine.options.why_guest.clone().or(need_of_guest(scenario)) {
            bail!(why);
        }
        let root = prepared.engine.sandbox_root_of(scenario)?;
        ensure!(
            prepared.root.iter().map(|it| it.contents_hash().ok()).eq([root.contents_hash().ok()]),
            "a program has changed on the host since the guest got its copy"
        );
        let volumes = prepared.spec.volumes.iter().map(|&(_, size)| (Filesystem::Posix, size));
        Ok(MachineSpec { root: vec![root], volumes: volumes.collect(), ..prepared.spec.clone() })
    }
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
    if scenario.workload.access() == Access::Files && scenario.target.runs_programs() {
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
