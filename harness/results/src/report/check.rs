//! What `crashfarm check` prints.

use crashfarm_config::settings::Filesystem;
use crashfarm_core::text::{self, count};
use crashfarm_core::{
    FileRule, Kind, Needs, Promise, Verdict, Violation, changed_files, new_files,
};
use crashfarm_scenario::{RunOutcome, Scenario};

use super::coverage;
use super::rerun::on_real_filesystems;
use super::terminal::EndedRun;

/// What one filesystem has shown.
pub struct Checked {
    pub fs: Filesystem,
    /// One line.
    headline: String,
    /// The headline, and all that goes with it.
    text: String,
}

impl Checked {
    pub fn new(&EndedRun { outcome, entry, folder }: &EndedRun<'_>) -> Checked {
        let (scenario, results) = (&outcome.scenario, &outcome.results);
        let states = count(entry.states_checked, "crash state");
        let mut text = String::new();
        for (finding, listed) in results.findings.iter().zip(&entry.findings) {
            let violation = finding.least_violation();
            text += &format!(
                "UNSAFE: {} ({} of {states})\n",
                harm(listed.needs, violation),
                finding.count()
            );
            // With rows, the detail is advice. Without, it is what the user's command printed.
            let (printed, advice) = if violation.differences.is_empty() {
                (&*violation.detail, "")
            } else {
                ("", &*violation.detail)
            };
            text.extend(printed.lines().map(|line| format!("  | {line}\n")));
            let is_hidden =
                |it: &&String| !printed.is_empty() && !printed.contains(it.trim_end_matches('…'));
            text.extend(
                listed.error.iter().filter(is_hidden).map(|it| format!("It printed: {it}\n")),
            );
            text.extend(finding.diagnosis.as_ref().map(|it| format!("{}\n", it.text)));
            text += &text::indent(advice, 0);
            if listed.is_stored() {
                let path = folder.join(&listed.path).to_string_lossy().replace('\n', "\\n");
                text += &format!("Finding: {path}\n");
                if scenario.is_posix() && listed.needs != Some(Needs::Fault) {
                    let command = on_real_filesystems(&folder.join(&listed.path));
                    text += &format!("On real filesystems: {command}\n");
                }
            }
        }
        if entry.verdict == Verdict::Pass {
            let extent = entry.coverage.map_or(states, |it| coverage::words(&it, "--"));
            text += &format!("SAFE: {}\n  checked: {extent}\n", promise(scenario));
            text.extend(unjudged(outcome).map(|line| format!("  not judged: {line}\n")));
        }
        for reason in &entry.reasons {
            let label = if text.is_empty() { "INCONCLUSIVE" } else { "also" };
            text += &format!("{label}: {}\n", text::indent(reason, 2).trim());
        }
        text.extend(entry.syncs.iter().map(|it| coverage::sync_table(it) + "\n"));
        text.extend(
            entry.notes.iter().map(|note| format!("note: {}\n", text::indent(note, 2).trim())),
        );
        let fs = scenario.volumes.values().next().map_or(Filesystem::Posix, |volume| volume.fs);
        Checked { fs, headline: text.lines().next().unwrap_or_default().to_owned(), text }
    }
}

/// What a pass under the rule of no loss has let go.
fn unjudged(outcome: &RunOutcome) -> impl Iterator<Item = String> {
    let (target, results) = (&outcome.scenario.target, &outcome.results);
    let is_lenient = target.file_rule() == Some(FileRule::NoLoss) && !target.runs_programs();
    let history = results.recorded.as_ref().filter(|_| is_lenient).map(|case| &case.history);
    let new_files = history.map(|it| new_files(it)).filter(|files| !files.is_empty());
    let new_files = new_files.map(|files| {
        format!(
            "whether each new file is absent or whole ({}); `--atomic` asks for that",
            text::list(&files)
        )
    });
    let several = history.map(|it| changed_files(it)).filter(|files| files.len() > 1);
    let together = several.map(|files| {
        format!(
            "whether {} fit together, as they must if data moves between them; each is old or new by \
             itself, and `--dump` or `--verify` judges them as one",
            text::list(&files)
        )
    });
    let displaced = results.acks.displaced.iter();
    together
        .into_iter()
        .chain(new_files)
        .chain(displaced.map(|it| format!("a crash can leave {it}; `--atomic` counts that")))
}

fn harm(needs: Option<Needs>, violation: &Violation) -> String {
    let crash = match needs {
        Some(Needs::Kill) => "a kill",
        Some(Needs::Fault) => "a full disk",
        Some(Needs::PowerCut | Needs::StrictPosix) => "a power cut",
        None => "a crash",
    };
    match violation.kind {
        Kind::LostAck | Kind::Partial => format!("{crash} can leave {}", violation.summary),
        _ => format!("after {crash}, {}", violation.summary),
    }
}

fn promise(scenario: &Scenario) -> String {
    let during = match scenario.target.file_rule() {
        _ if scenario.target.runs_command_again() => {
            "each state has the command's result, or gets it when that runs again"
        }
        Some(FileRule::Anything) => "--verify succeeds after every crash",
        _ if scenario.target.runs_programs() => "--dump prints what it did before or after",
        Some(FileRule::Atomic) => "every file is as it was, or wholly new",
        _ => "no crash loses or damages a file that was there before",
    };
    let after =
        if scenario.promise == Promise::Durable { ", and the result is durable" } else { "" };
    format!("{during}{after}")
}

/// With several filesystems, the details of each come first, and then their verdicts side by side.
pub fn render(all: &[Checked]) -> String {
    if let [only] = all {
        return only.text.clone();
    }
    let with_details = all.iter().filter(|it| it.text.trim_end() != it.headline);
    let details = with_details.map(|it| format!("On {}:\n{}\n", it.fs, text::indent(&it.text, 2)));
    details.chain(all.iter().map(|it| format!("{:5}  {}\n", it.fs, it.headline))).collect()
}
