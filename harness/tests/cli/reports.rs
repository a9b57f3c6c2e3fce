//! What the reports and the bug report say of stored findings.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use crashfarm_core::{CrashCase, JudgedState, RunEvent, RunResults, Seed};
use crashfarm_results::detail::Detail;
use crashfarm_results::report::run_command;
use crashfarm_results::stored::StoredFinding;
use crashfarm_results::{Attachments, FindingEntry, RunEntry, Summary, report, revise_finding};
use crashfarm_scenario as scenario;
use crashfarm_scenario::RunOutcome;
use insta::assert_snapshot;

use crate::folder::TestFolder;
use crate::released::{export, fixture, merge_night};

fn open(name: &str, here: &TestFolder) -> StoredFinding {
    StoredFinding::open(export(name).as_ref(), "1GiB".parse().unwrap(), here.path()).unwrap()
}

#[test]
fn a_finding_from_another_recording_gets_its_own_timeline_and_notes_are_listed() {
    let here = TestFolder::new();
    let stored = open("torn", &here);
    let (found, mut results) = (&stored.manifest.found, RunResults::default());
    let first = stored.case(found);
    let second = CrashCase { history: Arc::new((*first.history).clone()), ..first.clone() };
    let failing =
        JudgedState { violations: vec![found.violation.clone()], ..JudgedState::default() };
    results.apply(RunEvent::Shown(first.clone()));
    results.apply(RunEvent::Checked(first, Box::default()));
    results.apply(RunEvent::Checked(second, failing.into()));
    results.apply(RunEvent::Noted("values had to be <small>".to_owned()));
    let (scenario, total_time) = (stored.manifest.scenario.clone(), Duration::ZERO);
    let outcome =
        RunOutcome { scenario, seed: Seed(1), root: vec![], machine: None, total_time, results };
    here.write("detail.json", &serde_json::to_string(&Detail::new(&outcome)).unwrap());
    let entry = RunEntry { detail: Some("detail.json".to_owned()), ..RunEntry::new(&outcome) };
    let summary = Summary { scenarios: vec![entry], ..Summary::default() };

    let [markdown, _, html] = report::render(&summary, &Attachments::new(here.path()).unwrap());
    let (of_run, of_finding) = html.split_once("Timeline of its own recording").unwrap();
    assert!(of_run.contains("0 of 1 failed") && of_finding.contains("1 of 1 failed"));
    assert!(markdown.contains("- `torn`, seed 1: `values had to be <small>`"), "{markdown}");
}

#[test]
fn the_reports_and_a_later_merge_follow_a_revised_finding() {
    let here = TestFolder::new();
    merge_night(&here).exits(1);
    here.write("merged/findings/violation-1/explanation.txt", "a better explanation");
    let change = |entry: &mut FindingEntry| entry.summary = "a smaller loss".to_owned();
    revise_finding(&here.path().join("merged/findings/violation-1"), change, report::render)
        .unwrap();

    here.crashfarm(&["merge", "merged", "--out", "again"]).exits(1).says("5 of 8 runs");
    let read = |name| fs::read_to_string(here.path().join(name)).unwrap();
    for name in ["merged/summary.json", "merged/summary.md", "again/summary.json"] {
        assert_eq!(read(name).matches("a smaller loss").count(), 1, "{name}");
    }
    assert!(read("merged/report.html").contains("a better explanation"));
    assert!(read("merged/summary.md").contains("1 new, 1 known, 1 gone"));
}

#[test]
fn old_runs_are_known_to_an_old_baseline_but_never_pass_by_that() {
    let here = TestFolder::new();
    merge_night(&here).exits(1);
    let baseline = fixture("results/merged");
    let gated = ["merge", "merged", "--baseline", &baseline, "--fail-on", "new", "--out", "gated"];
    here.crashfarm(&gated).exits(1).says("known: phantom in violation");
    let markdown = fs::read_to_string(here.path().join("gated/summary.md")).unwrap();
    assert!(markdown.contains("❌ violation | `violation`"), "{markdown}");
}

#[test]
fn a_bug_report_stands_alone_and_foreign_text_stays_text() {
    let here = TestFolder::new();
    let mut stored = open("recovery", &here);
    assert_snapshot!("bug-report", report::bug_report(&stored, "The cause.\nThe fix."));

    let markup = "````\n# @all <img> [x](y)";
    stored.manifest.scenario.guest.programs = vec![markup.to_owned()];
    let report = report::bug_report(&stored, markup);
    assert!(report.contains(&format!("`````text\n{markup}\n`````")), "{report}");
    assert!(report.contains("- Programs: ````` ```` # @all <img> [x](y) `````"), "{report}");
}

#[test]
fn the_command_to_record_again_says_what_it_needs_of_the_machine() {
    let here = TestFolder::new();
    let mut stored = open("torn", &here);
    let guest = &mut stored.manifest.scenario.guest;
    guest.programs = vec!["sqlite3".to_owned(), "/theirs/a\nreboot".to_owned()];
    guest.files.insert("/etc/a.conf".into(), "/theirs/a.conf".into());
    let command = run_command(&stored, &[]);
    let (first, needs) = command.split_once('\n').unwrap();
    assert!(
        first.ends_with("finding/scenario.yaml && crashfarm run finding/scenario.yaml --seed 1")
    );
    assert!(needs.lines().all(|line| line.starts_with("# ")), "{needs}");
    assert!(
        needs.contains("sqlite3 on PATH") && needs.contains("guest.programs.1=PATH"),
        "{needs}"
    );

    // The `--set` that it offers does replace the path.
    let line = needs.lines().find(|line| line.contains("/theirs/a.conf")).unwrap();
    let set = shlex::split(line.split_once("--set ").unwrap().1).unwrap().remove(0);
    stored.manifest.scenario.guest.programs.clear();
    let amended = scenario::amend(&stored.manifest.scenario, &[set.replace("PATH", "/bin/sh")]);
    assert_eq!(
        Vec::from_iter(amended.unwrap().guest.files.into_values()),
        ["/bin/sh"].map(std::path::PathBuf::from)
    );
}
