//! junit.xml: a suite for each scenario, and a case for each seed.
//!
//! It agrees with the exit code. What was not expected is a failure, an inconclusive run is an
//! error, and so are results that are incomplete.

use std::collections::BTreeSet;

use super::digest::{Digest, Run, Standing, Tone, Totals, novelty_word};
use super::markup::{Element, tag};
use super::stored::Stored;
use super::summary::FindingEntry;
use super::terminal::{fault_line, headline};
use super::units::count;

const DIFF_BYTES_MAX: u64 = 4 << 10;

pub fn render(digest: &Digest<'_>, stored: &Stored) -> String {
    // A diff goes with one run of each cause, which keeps the file of a long night small.
    let examples: BTreeSet<usize> = digest.causes.iter().map(|cause| cause.run.index).collect();
    let mut suites = Vec::new();
    let mut all = Vec::new();
    for group in &digest.groups {
        let tones: Vec<Tone> = group.runs.iter().map(|run| run.standing().tone()).collect();
        let cases = group.runs.iter().map(|&run| case(run, stored, examples.contains(&run.index)));
        let seconds = Totals::of(group.entries()).seconds;
        suites.push(counted("testsuite", group.name(), &tones, seconds).lines(cases));
        all.extend(tones);
    }
    let mut gaps = digest.gaps();
    if gaps.is_empty() && all.is_empty() {
        gaps.push("No run has finished.");
    }
    if let Some(first) = gaps.first() {
        let error = tag("error").set("type", "incomplete").set("message", first);
        let case = tag("testcase").set("classname", "crashfarm").set("name", "all runs finished");
        let case = case.child(error.text(gaps.join("\n")));
        suites.push(counted("testsuite", "crashfarm", &[Tone::Unsure], 0.0).lines([case]));
        all.push(Tone::Unsure);
    }
    let seconds = Totals::of(&digest.summary.scenarios).seconds;
    let root = counted("testsuites", "crashfarm", &all, seconds).lines(suites);
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{root}\n")
}

fn counted(element: &'static str, name: &str, tones: &[Tone], seconds: f64) -> Element {
    let with = |wanted| tones.iter().filter(|&&tone| tone == wanted).count();
    tag(element)
        .set("name", name)
        .set("tests", tones.len())
        .set("failures", with(Tone::Bad))
        .set("errors", with(Tone::Unsure))
        .set("time", format!("{seconds:.3}"))
}

fn case(run: Run<'_>, stored: &Stored, with_diffs: bool) -> Element {
    let entry = run.entry;
    let mut lines = vec![headline(entry)];
    lines.extend(entry.faults.iter().map(fault_line));
    lines.extend(entry.findings.iter().map(|finding| describe(finding, stored, with_diffs)));
    lines.extend(entry.reasons.iter().cloned());
    let problem = |name| tag(name).set("type", run.standing().word()).set("message", run.remark());
    let body = match run.standing() {
        Standing::Violation | Standing::Missed => problem("failure"),
        Standing::Inconclusive => problem("error"),
        Standing::Caught | Standing::MissedOnce | Standing::Pass => tag("system-out"),
    };
    tag("testcase")
        .set("classname", &entry.name)
        .set("name", format!("{} (seed {})", entry.name, entry.seed))
        .set("time", format!("{:.3}", entry.seconds.total))
        .child(body.text(lines.join("\n")))
}

fn describe(finding: &FindingEntry, stored: &Stored, with_diff: bool) -> String {
    let novelty = novelty_word(finding).map(|word| format!(" ({word})")).unwrap_or_default();
    let diff = (with_diff && !finding.capped)
        .then(|| stored.head(finding, "diff.txt", DIFF_BYTES_MAX))
        .flatten();
    format!(
        "\n{}{novelty} in {}, such as:\n{}\n{}",
        finding.kind,
        count(finding.count, "state"),
        diff.as_ref().unwrap_or(&finding.summary),
        stored.replay_command(finding).unwrap_or_default()
    )
}
