//! A finding as a bug report in Markdown, for a maintainer who has never heard of crashfarm.
//!
//! Whatever comes from the finding is set as code, so none of it becomes markup.

use crashfarm_config::settings::{CrashBy, Filesystem, Volume};
use crashfarm_core::text::count;
use crashfarm_core::{
    CacheMode, Contents, CrashCase, FileRule, Kind, Needs, Phase, Promise, Violation,
};
use crashfarm_scenario as scenario;
use crashfarm_scenario::Scenario;
use crashfarm_scenario::target::Access;

use super::markdown::{code, code_block};
use crate::stored::{Manifest, StoredFinding};

/// How many of the keys that differ are listed.
const DIFFERENCES_SHOWN: usize = 10;

/// `explanation` has the cause, the calls and the fix.
pub fn bug_report(stored: &StoredFinding, explanation: &str) -> String {
    let manifest = &stored.manifest;
    let (scenario, failing) = (&manifest.scenario, manifest.failing_state());
    let (case, violation) = (stored.case(failing), &failing.violation);
    let crash = crash(manifest);
    let mut blocks = vec![
        format!("# {} after {crash}", harm(violation.kind)),
        format!(
            "A crash test found this. It ran what is listed below, recorded the writes, rebuilt \
             the files as {crash} could have left them, and ran the program on those. An *ack* is \
             the program's answer that a write has succeeded."
        ),
        "## What was done".to_owned(),
    ];
    for command in scenario::commands(scenario) {
        blocks.push(format!("{}:\n\n{}", role(&command.role), code_block(&command.text)));
    }
    blocks.extend([
        moment(scenario, &case, violation),
        "## What was promised".to_owned(),
        promise(scenario, &case),
        "## What came back".to_owned(),
        code_block(&format!("{violation:.DIFFERENCES_SHOWN$}")),
    ]);
    if let Some(error) =
        stored.target_error().filter(|it| !violation.detail.contains(it.trim_end_matches('…')))
    {
        blocks.push(format!("The program printed:\n\n{}", code_block(&error)));
    }
    blocks.extend(["## The cause, the calls and the fix".to_owned(), code_block(explanation)]);
    blocks.extend(needs(manifest).map(|needs| what_it_takes(needs).to_owned()));
    blocks.extend(["## Environment".to_owned(), environment(manifest)]);
    blocks.push("## To see it again".to_owned());
    blocks.push(format!(
        "The test was made with crashfarm {}, a crash-consistency tester. `crashfarm export FINDING \
         bug.finding` packs these crashed files and the program into one file, which `crashfarm replay` runs again in \
         a virtual machine. To test a fix, make a new recording:",
        code(&manifest.crashfarm_version)
    ));
    blocks.push(code_block(&super::rerun::run_command_elsewhere(stored)));
    blocks.join("\n\n") + "\n"
}

fn needs(manifest: &Manifest) -> Option<Needs> {
    manifest.diagnosis.as_ref().and_then(|diagnosis| diagnosis.needs)
}

fn harm(kind: Kind) -> &'static str {
    match kind {
        Kind::LostAck => "Data that was reported as saved is lost",
        Kind::Partial => "A change is left half done",
        Kind::Phantom => "Wrong data comes back",
        Kind::Corrupt => "The data is damaged",
        Kind::NoStart => "The program does not start",
        Kind::Hang => "The program hangs",
    }
}

fn crash(manifest: &Manifest) -> &'static str {
    match (needs(manifest), manifest.scenario.crash.by) {
        _ if manifest.found.state.rot.is_some() => "bit rot",
        (Some(Needs::Fault), _) => "a disk fault",
        (Some(Needs::Kill), _) | (_, CrashBy::Process) => "a `kill -9`",
        _ => "a power cut",
    }
}

fn role(role: &str) -> String {
    let words = match role {
        "env" => "The environment variables",
        "setup" => "The setup, which runs once",
        "start" => "The server, which is started again after the crash",
        "ready" => "The test that the server is ready",
        "dump" => "The command that prints the data after the crash",
        "check" | "verify" => "The check after the crash",
        "target" => "What is tested",
        "workload" => "The workload, which does the writing",
        "its input" => "The requests, in which `{key}` and `{value}` are made up for each write",
        "fault" => "A fault that was injected",
        other => return format!("Also run, {other}"),
    };
    words.to_owned()
}

/// Says when the crash came.
fn moment(scenario: &Scenario, case: &CrashCase, violation: &Violation) -> String {
    if let Some(rot) = &case.state.rot {
        return format!("There was no crash. All was synced, and then {}.", code(&rot.to_string()));
    }
    let acks = case.history.acks_before(case.history_cut());
    let during_work = match (scenario.workload.access(), acks) {
        (Access::Files, 0) => "while the command was running".to_owned(),
        (Access::Files, _) => "after the command had exited".to_owned(),
        (_, 0) => "during the workload, before its first ack".to_owned(),
        (_, acks) => format!("during the workload, after {}", count(acks, "ack")),
    };
    let when = match case.phase {
        Phase::Setup => "during the setup, which was then run again".to_owned(),
        Phase::FirstStart => "while the program was starting for the first time".to_owned(),
        Phase::Workload => during_work,
        Phase::Recovery { .. } => format!("{during_work}, and another during the recovery"),
    };
    let then = if violation.needs_more_writes {
        " The program recovered, was given more writes, and was then killed and started again."
    } else {
        ""
    };
    format!("The crash came {when}.{then}")
}

fn promise(scenario: &Scenario, case: &CrashCase) -> String {
    if case.state.rot.is_some() {
        return "A program that meets damage gives the right data, or an error.".to_owned();
    }
    let promise = case.promise(scenario.promise);
    if scenario.workload.access() != Access::Files {
        let words = match promise {
            Promise::Durable if matches!(case.history.contents, Some(Contents::Queue(_))) => {
                "A message whose push was acknowledged survives a crash in its place, until it is finished."
            }
            Promise::Durable if case.history.contents.is_some() => {
                "After a crash, the data is as the last finished command left it, or as the next leaves it."
            }
            Promise::Durable => {
                "Every write that was acknowledged before the crash is there afterwards. Any other \
                 is wholly there or wholly absent, and nothing else appears."
            }
            Promise::Prefix => {
                "A crash may lose each client's last writes, but no earlier one while a later one \
                 is there. Each write is wholly there or wholly absent, and nothing else appears."
            }
            Promise::Consistent => "After a crash the program starts, and can read its own data.",
        };
        return words.to_owned();
    }
    let during = match scenario.target.file_rule() {
        _ if scenario.target.runs_command_again() => {
            "After a crash, the command's work is done, or running it again finishes that."
        }
        Some(FileRule::Anything) => "The check succeeds after any crash.",
        _ if scenario.target.runs_programs() => {
            "After a crash, the data is as it was before the command, or as it is after it."
        }
        Some(FileRule::Atomic) => "After a crash, every file is as it was, or wholly new.",
        _ => {
            "A crash loses no data: a file that is replaced is the old one or the new one, and one \
             is removed only when those that take its place are whole."
        }
    };
    let after =
        if promise == Promise::Durable { " Once the command has exited, all is new." } else { "" };
    format!("{during}{after}")
}

fn what_it_takes(needs: Needs) -> &'static str {
    match needs {
        Needs::Kill => "Killing the process is enough to show this. No power need be lost.",
        Needs::PowerCut => {
            "Killing the process does not show this, since the kernel still writes out what it was \
             given. It takes a power cut or a crash of the kernel."
        }
        Needs::StrictPosix => {
            "This takes a power cut on a filesystem that promises no more than fsync(2) does. On \
             ext4, xfs and btrfs, the fsync of a new file also saves its name."
        }
        Needs::Fault => {
            "This takes a fault of the disk, such as a full disk, an I/O error or bit rot."
        }
    }
}

fn environment(manifest: &Manifest) -> String {
    let (scenario, architecture) = (&manifest.scenario, code(&manifest.architecture));
    let mut lines = vec![match &manifest.kernel_release {
        Some(release) => format!("Linux {} on {architecture}, in a virtual machine", code(release)),
        None => format!("Linux on {architecture}"),
    }];
    let volumes = scenario.mount_points().into_iter().zip(scenario.volumes.values());
    lines.extend(volumes.map(|(path, volume)| format!("{}: {}", code(&path), filesystem(volume))));
    let programs: Vec<String> = scenario.guest.programs.iter().map(|it| code(it)).collect();
    lines.extend((!programs.is_empty()).then(|| format!("Programs: {}", programs.join(", "))));
    lines.iter().map(|line| format!("- {line}")).collect::<Vec<_>>().join("\n")
}

fn filesystem(volume: &Volume) -> String {
    if volume.fs == Filesystem::Posix {
        let names = if volume.fsync_saves_name {
            ", and the fsync of a new file saves its name"
        } else {
            ""
        };
        return format!(
            "a model of a filesystem, in which a power cut may lose what was not synced{names}"
        );
    }
    let options = match volume.mount_options.trim() {
        "" => String::new(),
        options => format!(" mounted with {}", code(options)),
    };
    let disk = match volume.cache {
        CacheMode::Volatile => "keeps what was flushed, and may lose the rest",
        CacheMode::WriteThrough => "keeps every write that it has answered",
        CacheMode::IgnoresFlush => "ignores flushes",
    };
    format!("{}{options}, on a disk that {disk}", volume.fs)
}
