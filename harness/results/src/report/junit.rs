//! junit.xml: a suite for each scenario, and a case for each seed.
//!
//! It agrees with the exit code. What was not expected is a failure, an inconclusive run is an
//! error, and so are results that are incomplete.

use std::time::Duration;

use crashfarm_core::text;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite, XmlString};

use super::overview::{
    IndexedRun, Overview, Severity, Totals, cause_line, known_line, novelty_word,
};
use super::terminal::{fault_line, headline};
use super::units::count;
use crate::results::{Attachments, FindingEntry, RunEntry};
use crate::stored::notes;

const NOTE_BYTES_MAX: u64 = 4 << 10;

pub fn render(overview: &Overview<'_>, attachments: &Attachments) -> String {
    // A diff and an explanation go with one run of each signature, which keeps the file of a long night small.
    let examples = overview.example_runs();
    let mut report = Report::new("crashfarm");
    report.set_time(duration(Totals::of(&overview.summary.scenarios).seconds));
    for group in &overview.groups {
        let cases =
            group.runs.iter().map(|&run| case(run, attachments, examples.contains(&run.index)));
        let mut suite = TestSuite::new(xml(group.name()));
        suite.set_time(duration(Totals::of(group.entries()).seconds)).add_test_cases(cases);
        report.add_test_suite(suite);
    }
    let mut gaps = overview.gaps();
    if gaps.is_empty() && overview.groups.is_empty() {
        gaps.push("No run has finished.");
    }
    if let Some(first) = gaps.first() {
        let error = problem(NonSuccessKind::Error, "incomplete", first, &gaps.join("\n"));
        let mut case = TestCase::new("all runs finished", error);
        case.set_classname("crashfarm");
        let mut suite = TestSuite::new("crashfarm");
        suite.set_time(Duration::ZERO).add_test_case(case);
        report.add_test_suite(suite);
    }
    report.to_string().expect("writing to a string cannot fail")
}

fn case(run: IndexedRun<'_>, attachments: &Attachments, with_diffs: bool) -> TestCase {
    let entry = run.entry;
    let mut lines = vec![headline(entry)];
    lines.extend(entry.faults.iter().map(fault_line));
    lines.extend(
        entry.findings.iter().map(|finding| describe(entry, finding, attachments, with_diffs)),
    );
    lines.extend(entry.reasons.iter().cloned());
    lines.extend(entry.notes.iter().map(|note| format!("note: {note}")));
    let (body, word) = (lines.join("\n"), run.status().word());
    let (status, output) = match run.status().severity() {
        Severity::Bad => (problem(NonSuccessKind::Failure, word, &run.remark(), &body), None),
        Severity::Unsure => (problem(NonSuccessKind::Error, word, &run.remark(), &body), None),
        Severity::Good => (TestCaseStatus::success(), Some(xml(&body))),
    };
    let mut case = TestCase::new(xml(&format!("{} (seed {})", entry.name, entry.seed)), status);
    case.set_classname(xml(&entry.name)).set_time(duration(entry.seconds.total));
    case.system_out = output;
    case
}

fn problem(kind: NonSuccessKind, word: &str, message: &str, body: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(kind);
    status.set_type(word).set_message(xml(message)).set_description(xml(body));
    status
}

/// Spells out the characters that XML forbids, and those that the library would drop, such as tabs.
fn xml(text: &str) -> XmlString {
    let spell_out = |text: String, it: char| text.replace(it, &it.escape_unicode().to_string());
    ['\t', '\u{fffe}', '\u{ffff}'].into_iter().fold(text::printable(text), spell_out).into()
}

/// Converts seconds from a journal, which may have been edited. Impossible ones become zero.
fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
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
