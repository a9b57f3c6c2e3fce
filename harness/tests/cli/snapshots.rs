//! Snapshots of what users read: the terminal's output, summary.md and junit.xml.
//!
//! The input is the stored fixtures, so even the times are fixed. After a change that is meant, run
//! the tests with `INSTA_UPDATE=always` and read the difference in `snapshots/`.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crashfarm_core::{FailingCase, Finding, Logs, RunResults, Seed};
use crashfarm_results::report::terminal;
use crashfarm_results::report::terminal::EndedRun;
use crashfarm_results::stored::StoredFinding;
use crashfarm_results::{Attachments, RunEntry, Summary, report};
use crashfarm_scenario::RunOutcome;
use insta::assert_snapshot;

use crate::folder::TestFolder;
use crate::released::{export, fixture, merge_night};

fn night() -> Summary {
    serde_json::from_slice(&fs::read(fixture("results/merged/summary.json")).unwrap()).unwrap()
}

/// Returns summary.md and junit.xml, for a folder that holds no finding.
fn render(summary: &Summary) -> (String, String) {
    let here = TestFolder::new();
    let [markdown, xml, _] = report::render(summary, &Attachments::new(here.path()).unwrap());
    (markdown, xml.replace(here.path().to_str().unwrap(), "[folder]"))
}

#[test]
fn a_night_with_every_ending() {
    let here = TestFolder::new();
    let read = |name| fs::read_to_string(here.path().join("merged").join(name)).unwrap();
    assert_snapshot!("night-terminal", merge_night(&here).exits(1).said);
    assert_snapshot!("night-markdown", read("summary.md"));
    assert_snapshot!("night-junit", read("junit.xml"));
}

#[test]
fn a_night_that_passed() {
    let here = TestFolder::new();
    let (first, second) = (fixture("results/passing-1"), fixture("results/passing-2"));
    let ran = here.crashfarm(&["merge", &first, &second, "--out", "all"]).exits(0);
    assert_snapshot!("passed-terminal", ran.said);
    let markdown = fs::read_to_string(here.path().join("all/summary.md")).unwrap();
    assert_snapshot!("passed-markdown", markdown);
}

#[test]
fn results_that_are_unfinished() {
    let summary = Summary { gaps: vec!["a shard is missing".to_owned()], ..Summary::default() };
    let (markdown, xml) = render(&summary);
    assert_snapshot!("unfinished-terminal", terminal::totals(&summary, Path::new("out")));
    assert_snapshot!("unfinished-markdown", markdown);
    assert_snapshot!("unfinished-junit", xml);
}

/// Returns as much of a run's outcome as the terminal needs besides its entry: a stored finding.
fn outcome_with(finding: &str) -> RunOutcome {
    let (here, limit) = (TestFolder::new(), "1GiB".parse().unwrap());
    let stored = StoredFinding::open(fixture(finding).as_ref(), limit, here.path()).unwrap();
    let manifest = &stored.manifest;
    let mut results = RunResults::default();
    let (case, violation) = (stored.case(&manifest.found), manifest.found.violation.clone());
    let failing = FailingCase { case, violation };
    let mut finding = Finding::new(manifest.signature.clone(), failing, Logs::default());
    finding.states = (1..=manifest.count).collect();
    results.findings.push(finding);
    RunOutcome {
        scenario: manifest.scenario.clone(),
        seed: Seed(manifest.seed),
        root: Vec::new(),
        machine: None,
        total_time: Duration::ZERO,
        results,
    }
}

#[test]
fn each_ending_of_a_run() {
    let caught = outcome_with("results/shard-1/findings/caught-1");
    let violation = outcome_with("results/shard-2/findings/violation-1");
    // A run whose entry lists no finding prints nothing of the outcome.
    let print = |entry: &RunEntry| {
        let outcome = if entry.name == "caught" { &caught } else { &violation };
        terminal::outcome(&EndedRun { outcome, entry, folder: Path::new("out") })
    };
    assert_snapshot!("runs-terminal", night().scenarios.iter().map(print).collect::<String>());
}

#[test]
fn explanations() {
    for name in ["disk-full", "minidb", "torn", "trace-hole", "volumes"] {
        let ran = TestFolder::new()
            .crashfarm(&["explain", "--no-guest", "--disk", &export(name)])
            .exits(0);
        assert_snapshot!(format!("explain-{name}"), ran.said);
    }
}

#[test]
fn the_help_names_each_command() {
    assert_snapshot!("help", TestFolder::new().crashfarm(&["--help"]).exits(0).said);
}

#[test]
fn markup_and_control_characters_stay_text_in_junit() {
    let text = "</error>]]>&\"'\x1b[2J\0\t\u{ffff}é";
    let spelt = "</error>]]>&\"'\\u{1b}[2J\\u{0}\t\\u{ffff}é";
    let mut summary = night();
    summary.scenarios.retain(|entry| entry.name == "inconclusive");
    summary.scenarios[0].name = text.to_owned();
    summary.scenarios[0].reasons = vec![text.to_owned()];
    summary.scenarios[0].seconds.total = -1.0;
    summary.gaps = vec!["two\nlines".to_owned()];
    let (_, xml) = render(&summary);
    assert_eq!(
        roxmltree::Document::parse(&xml)
            .unwrap()
            .descendants()
            .find(|it| it.has_tag_name("testsuite"))
            .unwrap()
            .attribute("name"),
        Some(spelt)
    );
    assert_snapshot!("control-characters-junit", xml);
}

/// A junit.xml counts as crashfarm's by the journal beside it, whatever its form.
#[test]
fn the_junit_file_of_another_tool_is_never_replaced() {
    let here = TestFolder::new();
    here.write("junit.xml", "<testsuites name=\"pytest\"/>");
    let (first, second) = (fixture("results/passing-1"), fixture("results/passing-2"));
    let merge = |out| here.crashfarm(&["merge", &first, &second, "--out", out]);
    merge(".").exits(2).says("move its junit.xml away");
    assert!(fs::read_to_string(here.path().join("junit.xml")).unwrap().contains("pytest"));

    merge("ours").exits(0);
    merge("ours").exits(2).says("--resume");
    here.crashfarm(&["merge", "ours/junit.xml", "--out", "again"]).exits(0);
}
