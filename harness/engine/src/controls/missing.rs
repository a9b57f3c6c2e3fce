//! Saying how to add a program or a file that a scenario uses, and that its guest lacks.

use std::path::Path;

use crashfarm_config::output::missing_program;
use crashfarm_core::Reason;
use crashfarm_scenario::Scenario;

/// How programs say that a file is not there, in lower case.
const NO_SUCH_FILE: [&str; 7] = [
    "no such file",
    "cannot find",
    "could not find",
    "cannot open",
    "can't open",
    "unable to access",
    "enoent",
];
/// The guest has its own of these, whatever the host holds there.
const OWN_FOLDERS: [&str; 4] = ["/dev", "/proc", "/run", "/sys"];

/// Adds the cure to a reason whose evidence tells of something missing.
pub fn with_advice(scenario: &Scenario, mut reason: Reason) -> Reason {
    if let Reason::Harness(evidence)
    | Reason::FailsWithoutCrash(evidence)
    | Reason::WorkloadFailed(evidence)
    | Reason::NothingAcknowledged(evidence) = &mut reason
        && let Some(advice) = advice(scenario, evidence)
    {
        evidence.extend(["\n", &advice]);
    }
    reason
}

fn advice(scenario: &Scenario, evidence: &str) -> Option<String> {
    let has_host_root = scenario.guest.has_host_root();
    if let Some(name) = missing_program(evidence) {
        return Some(match has_host_root {
            true => format!("the guest has no `{name}`; install it, or add it to `guest.programs`"),
            false => format!("the guest has no `{name}`; add it to `guest.programs`"),
        });
    }
    let volumes = scenario.mount_points();
    let is_lacking = |path: &&str| {
        let mut own = volumes.iter().map(String::as_str).chain(OWN_FOLDERS);
        let path = Path::new(path);
        !own.any(|folder| path.starts_with(folder))
            && !scenario.guest.files.keys().any(|there| path.starts_with(there))
    };
    let path = missing_paths(evidence).find(is_lacking)?;
    Some(match !has_host_root && Path::new(path).exists() {
        true => format!(
            "the guest has no {path}; add `{path}: {path}` to `guest.files`, or give it all the \
             host's files with `guest.rootfs: host`"
        ),
        false => format!("the guest has no {path}; add `{path}: HOST_PATH` to `guest.files`"),
    })
}

/// The last absolute path of each line that tells of a missing file, the last line first. An earlier
/// path in the line is often the program that speaks.
fn missing_paths(output: &str) -> impl Iterator<Item = &str> {
    let tells = |line: &&str| NO_SUCH_FILE.iter().any(|it| line.to_lowercase().contains(it));
    output.lines().rev().filter(tells).filter_map(|line| {
        let said = line.split_once(": ").map_or(line, |(speaker, said)| {
            if speaker.trim().contains(' ') || !said.contains('/') { line } else { said }
        });
        let mut words = said.split(|it: char| it.is_whitespace() || "'\"`‘’():,;".contains(it));
        words.rfind(|word| word.len() > 1 && word.starts_with('/'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_file_is_named_in_the_words_of_common_programs() {
        for line in [
            "/usr/bin/python3: can't open file '/a/b.c': [Errno 2] No such file or directory",
            "cat: /a/b.c: No such file or directory",
            "/a/b.c: No such file or directory",
            "Error: Cannot find module '/a/b.c'",
            "Error: Unable to access jarfile /a/b.c",
            "FATAL ERROR: Could not find /a/b.c",
        ] {
            assert_eq!(missing_paths(line).next(), Some("/a/b.c"), "{line}");
        }
        assert_eq!(missing_paths("wrote /a/b.c\nno such file").next(), None);
    }
}
