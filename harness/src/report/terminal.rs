//! Results on standard output. Progress goes to standard error: a bar on a terminal, and
//! elsewhere plain lines.

use std::collections::BTreeSet;
use std::io::{ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::summary::{Entry, Novelty, Summary};
use crate::run::{FaultReport, Outcome, Progress, Verdict};
use crate::scenario::Expect;
use crate::text::{self, count};

/// One bar for each run that is under way.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static OUTPUT_ERROR: OnceLock<std::io::Error> = OnceLock::new();

/// Prints text that may come from a guest. A closed pipe does not end the run.
pub fn say(text: &str) {
    let line = text::printable(text.trim_end());
    note_output(BARS.suspend(|| writeln!(std::io::stdout(), "{line}")));
}

/// Keeps the first failure to write standard output. A reader that has left, such as `head`, is none.
pub fn note_output(written: std::io::Result<()>) {
    if let Some(error) = written.err().filter(|error| error.kind() != ErrorKind::BrokenPipe) {
        OUTPUT_ERROR.get_or_init(|| error);
    }
}

pub fn output_error() -> Option<anyhow::Error> {
    OUTPUT_ERROR.get().map(|error| anyhow::anyhow!("writing to standard output: {error}"))
}

/// The progress of one run.
pub struct Meter {
    title: String,
    bar: Option<ProgressBar>,
}

impl Meter {
    pub fn new(name: &str, seed: u64) -> Meter {
        let title = text::printable(&format!("{name} (seed {seed})"));
        let bar = std::io::stderr().is_terminal().then(|| {
            let bar = BARS
                .add(ProgressBar::no_length())
                .with_prefix(title.clone())
                .with_style(style("{spinner} {prefix}: {msg}"));
            bar.enable_steady_tick(Duration::from_millis(150));
            bar
        });
        Meter { title, bar }
    }

    pub fn show(&self, progress: Progress<'_>) {
        let line = |what: &str| drop(writeln!(std::io::stderr(), "{}: {what}", self.title));
        match (&self.bar, progress) {
            (None, Progress::Doing(what)) => line(what),
            (None, Progress::Planned(states)) => {
                line(&format!("checking {}", count(states, "crash state")))
            }
            (None, Progress::Checked(_)) => {}
            (Some(bar), Progress::Doing(what)) => bar.set_message(what.to_owned()),
            (Some(bar), Progress::Planned(states)) => {
                bar.set_style(style("{prefix} [{bar:30}] {pos}/{len} states {msg}"));
                bar.set_length(states);
                bar.set_message("");
            }
            (Some(bar), Progress::Checked(state)) => {
                bar.inc(1);
                if let Some(kind) = state.kinds.first() {
                    bar.set_message(format!("found {kind}"));
                }
            }
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
            BARS.remove(bar);
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is ours").progress_chars("=> ")
}

/// The verdict in a line, then each finding with its expected and found rows.
pub fn outcome(outcome: &Outcome, entry: &Entry, folder: &Path) -> String {
    let mut text = format!("{}\n", headline(entry));
    for fault in &entry.faults {
        text += &text::indent(&fault_line(fault), 2);
    }
    let mut findings: Vec<_> = outcome.findings.iter().zip(&entry.findings).collect();
    findings.sort_by_key(|(_, listed)| listed.kind);
    for (finding, listed) in findings {
        let described = format!(
            "{} in {}, such as: {}",
            listed.kind,
            count(listed.count, "state"),
            finding.violation
        );
        text += &text::indent(&described, 2);
        if listed.is_stored() {
            let label = if listed.capped { "a like finding" } else { "finding" };
            text += &format!("    {label}: {}\n", folder.join(&listed.path).display());
        }
    }
    for reason in &entry.reasons {
        text += &text::indent(reason, 2);
    }
    text
}

pub fn headline(entry: &Entry) -> String {
    let (verdict, remark) = match (entry.verdict, entry.as_expected) {
        (Verdict::Pass, true) => ("PASS", String::new()),
        (Verdict::Pass, false) => ("MISSED", ": a violation was expected".to_owned()),
        (Verdict::Violation, true) => ("CAUGHT", ", as expected".to_owned()),
        (Verdict::Violation, false) => match &entry.expect {
            Expect::Kinds(kinds) => {
                let kinds: Vec<String> = kinds.iter().map(ToString::to_string).collect();
                ("VIOLATION", format!(", but not the expected {}", kinds.join(" or ")))
            }
            Expect::Pass | Expect::Violation => ("VIOLATION", String::new()),
        },
        (Verdict::Inconclusive, _) => ("INCONCLUSIVE", String::new()),
    };
    let (states, acks) = (count(entry.states_checked, "state"), count(entry.acks_checked, "ack"));
    format!(
        "{verdict} {} (seed {}){remark}: {states} and {acks} checked in {:.1} s",
        entry.name, entry.seed, entry.seconds.total
    )
}

pub fn fault_line(fault: &FaultReport) -> String {
    let place = fault.volume.as_ref().map(|volume| format!(" on {volume}")).unwrap_or_default();
    let effect = fault.effect.map(|effect| format!("; the target {effect}")).unwrap_or_default();
    let evidence = fault.evidence.as_ref().map(|line| format!("\n  {line}")).unwrap_or_default();
    format!("{}{place} fired {}{effect}{evidence}", fault.fault, count(fault.fired, "time"))
}

pub fn totals(summary: &Summary, folder: &Path) -> String {
    let entries = &summary.scenarios;
    let expected = entries.iter().filter(|entry| entry.as_expected).count();
    let mut lines = [&summary.notes[..], &summary.gaps].concat();
    let mut seen = BTreeSet::new();
    for (entry, finding) in entries.iter().flat_map(|it| std::iter::repeat(it).zip(&it.findings)) {
        if finding.novelty == Some(Novelty::New) && seen.insert(&finding.signature) {
            lines.push(format!("new: {} in {} (seed {})", finding.kind, entry.name, entry.seed));
        }
    }
    lines.extend(summary.gone.iter().map(|old| format!("gone: {} in {}", old.kind, old.name)));
    let rates = summary.catch_rates.iter().filter(|rate| rate.runs > 1);
    lines.extend(rates.map(|rate| format!("{} was {rate}", rate.name)));
    let excused = match entries.iter().filter(|entry| entry.caught_on_other_seed).count() {
        0 => String::new(),
        excused => format!(", and {excused} missed what other seeds caught"),
    };
    let unfinished = if summary.finished { "" } else { "UNFINISHED: so far, " };
    lines.push(format!(
        "{unfinished}{expected} of {} ended as expected{excused}. Results: {}",
        count(entries.len(), "run"),
        folder.display()
    ));
    lines.join("\n")
}
