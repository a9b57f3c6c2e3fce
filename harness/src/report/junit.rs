//! junit.xml: a suite for each scenario, and a case for each seed.
//!
//! It agrees with the exit code. What was not expected is a failure, an inconclusive run is an
//! error, and so are results that are incomplete.

use std::collections::BTreeSet;

use super::markup::{Element, tag};
use super::overview::{IndexedRun, Overview, RunStatus, Severity, Totals, novelty_word};
use super::terminal::{fault_line, headline};
use super::units::count;
use crate::results::{Attachments, FindingEntry};
use crate::stored::notes;

const DIFF_BYTES_MAX: u64 = 4 << 10;

pub fn render(overview: &Overview<'_>, attachments: &Attachments) -> String {
    // A diff goes with one run of each cause, which keeps the file of a long night small.
    let examples: BTreeSet<usize> = overview.causes.iter().map(|cause| cause.run.index).collect();
    let mut suites = Vec::new();
    let mut all = Vec::new();
    for group in &overview.groups {
        let severities: Vec<Severity> =
            group.runs.iter().map(|run| run.status().severity()).collect();
        let cases =
            group.runs.iter().map(|&run| case(run, attachments, examples.contains(&run.index)));
        let seconds = Totals::of(group.entries()).seconds;
        suites.push(counted("testsuite", group.name(), &severities, seconds).lines(cases));
        all.extend(severities);
    }
    let mut gaps = overview.gaps();
    if gaps.is_empty() && all.is_empty() {
        gaps.push("No run has finished.");
    }
    if let Some(first) = gaps.first() {
        let error = tag("error").set("type", "incomplete").set("message", first);
        let case = tag("testcase").set("classname", "crashfarm").set("name", "all runs finished");
        let case = case.child(error.text(gaps.join("\n")));
        suites.push(counted("testsuite", "crashfarm", &[Severity::Unsure], 0.0).lines([case]));
        all.push(Severity::Unsure);
    }
    let seconds = Totals::of(&overview.summary.scenarios).seconds;
    let root = counted("testsuites", "crashfarm", &all, seconds).lines(suites);
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{root}\n")
}

fn counted(element: &'static str, name: &str, severities: &[Severity], seconds: f64) -> Element {
    let with = |wanted| severities.iter().filter(|&&severity| severity == wanted).count();
    tag(element)
        .set("name", name)
        .set("tests", severities.len())
        .set("failures", with(Severity::Bad))
        .set("errors", with(Severity::Unsure))
        .set("time", format!("{seconds:.3}"))
}

fn case(run: IndexedRun<'_>, attachments: &Attachments, with_diffs: bool) -> Element {
    let entry = run.entry;
    let mut lines = vec![headline(entry)];
    lines.extend(entry.faults.iter().map(fault_line));
    lines.extend(entry.findings.iter().map(|finding| describe(finding, attachments, with_diffs)));
    lines.extend(entry.reasons.iter().cloned());
    let problem = |name| tag(name).set("type", run.status().word()).set("message", run.remark());
    let body = match run.status() {
        RunStatus::Violation | RunStatus::Missed => problem("failure"),
        RunStatus::Inconclusive => problem("error"),
        RunStatus::Caught | RunStatus::MissedOnce | RunStatus::Pass => tag("system-out"),
    };
    tag("testcase")
        .set("classname", &entry.name)
        .set("name", format!("{} (seed {})", entry.name, entry.seed))
        .set("time", format!("{:.3}", entry.seconds.total))
        .child(body.text(lines.join("\n")))
}

fn describe(finding: &FindingEntry, attachments: &Attachments, with_diff: bool) -> String {
    let novelty = novelty_word(finding).map(|word| format!(" ({word})")).unwrap_or_default();
    let diff = (with_diff && !finding.capped)
        .then(|| attachments.head(finding, notes::DIFF, DIFF_BYTES_MAX))
        .flatten();
    format!(
        "\n{}{novelty} in {}, such as:\n{}\n{}",
        finding.kind,
        count(finding.count, "state"),
        diff.as_ref().unwrap_or(&finding.summary),
        attachments.replay_command(finding).unwrap_or_default()
    )
}
