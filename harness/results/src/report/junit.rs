//! junit.xml: a suite for each scenario, and a case for each seed.
//!
//! It agrees with the exit code. What was not expected is a failure, an inconclusive run is an
//! error, and so are results that are incomplete.

use std::time::Duration;

use super::markup::{Element, tag};
use super::overview::{
    IndexedRun, Overview, Severity, Totals, cause_line, known_line, novelty_word,
};
use super::terminal::{extent_lines, fault_line, headline};
use super::units::count;
use crate::results::{Attachments, FindingEntry, RunEntry};
use crate::stored::notes;

const NOTE_BYTES_MAX: u64 = 4 << 10;

pub fn render(overview: &Overview<'_>, attachments: &Attachments) -> String {
    // A diff and an explanation go with one run of each signature, which keeps the file of a long night small.
    let examples = overview.example_runs();
    let mut suites = Vec::from_iter(overview.groups.iter().map(|group| {
        let first = group.runs.iter().map(|run| run.index).min().unwrap_or_default();
        let cases = group.runs.iter().map(|&run| {
            case(run, run.index - first + 1, attachments, examples.contains(&run.index))
        });
        let seconds = Totals::of(group.entries()).seconds;
        counted("testsuite", group.name(), seconds, cases.collect())
    }));
    let mut gaps = overview.gaps();
    if gaps.is_empty() && overview.groups.is_empty() {
        gaps.push("No run has finished.");
    }
    if let Some(first) = gaps.first() {
        let case = tag("testcase").set("name", "all runs finished").set("classname", "crashfarm");
        let error = problem("error", "incomplete", first, &gaps.join("\n"));
        let case = Tests { element: case.lines([error]), severities: vec![Severity::Unsure] };
        suites.push(counted("testsuite", "crashfarm", 0.0, vec![case]));
    }
    let report =
        counted("testsuites", "crashfarm", Totals::of(&overview.summary.scenarios).seconds, suites);
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n", report.element)
}

/// An element, with how each of the test cases in it has ended.
struct Tests {
    element: Element,
    severities: Vec<Severity>,
}

fn counted(kind: &'static str, name: &str, seconds: f64, parts: Vec<Tests>) -> Tests {
    let severities: Vec<Severity> = parts.iter().flat_map(|it| it.severities.clone()).collect();
    let count = |severity| severities.iter().filter(|&&it| it == severity).count();
    let element = tag(kind).set("name", name).set("tests", severities.len());
    let element =
        element.set("failures", count(Severity::Bad)).set("errors", count(Severity::Unsure));
    let element = element.set("time", time(seconds)).lines(parts.into_iter().map(|it| it.element));
    Tests { element, severities }
}

/// A case is named by its run's number, since a CI system follows it by name and the seeds change.
fn case(run: IndexedRun<'_>, number: usize, attachments: &Attachments, with_diffs: bool) -> Tests {
    let entry = run.entry;
    let mut lines = vec![headline(entry)];
    lines.extend(extent_lines(entry));
    lines.extend(entry.syncs.as_deref().map(super::coverage::sync_table));
    lines.extend(entry.faults.iter().map(fault_line));
    lines.extend(
        entry.findings.iter().map(|finding| describe(entry, finding, attachments, with_diffs)),
    );
    lines.extend(entry.reasons.iter().cloned());
    lines.extend(entry.notes.iter().map(|note| format!("note: {note}")));
    let (body, word) = (lines.join("\n"), run.status().word());
    let severity = run.status().severity();
    let content = match severity {
        Severity::Bad => problem("failure", word, &run.remark(), &body),
        Severity::Unsure => problem("error", word, &run.remark(), &body),
        Severity::Good => tag("system-out").text(body),
    };
    let case = tag("testcase").set("name", format_args!("{} (run {number})", entry.name));
    let case = case.set("classname", &entry.name).set("time", time(entry.seconds.total));
    Tests { element: case.lines([content]), severities: vec![severity] }
}

fn problem(kind: &'static str, word: &str, message: &str, body: &str) -> Element {
    tag(kind).set("message", message).set("type", word).text(body)
}

/// Seconds from a journal, which may have been edited. Impossible ones become zero.
fn time(seconds: f64) -> String {
    format!("{:.3}", Duration::try_from_secs_f64(seconds).unwrap_or_default().as_secs_f64())
}

fn describe(
    entry: &RunEntry,
    finding: &FindingEntry,
    attachments: &Attachments,
    with_notes: bool,
) -> String {
    let novelty = novelty_word(finding).map(|word| format!(" ({word})")).unwrap_or_default();
    let note = |name| {
        (with_notes && !finding.capped).then(|| attachments.head(finding, name, NOTE_BYTES_MAX))?
    };
    let found = note(notes::DIFF).unwrap_or_else(|| finding.summary.clone());
    let error = finding.error.as_ref().filter(|error| !found.contains(*error));
    let error = error.map(|error| format!("the target printed: {error}"));
    let title =
        format!("\n{}{novelty} in {}, such as:", finding.kind, count(finding.count, "state"));
    let lines = [
        Some(title),
        Some(found),
        error,
        note(notes::EXPLANATION),
        cause_line(finding),
        known_line(entry, finding),
        attachments.replay_command(finding),
    ];
    lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
}
