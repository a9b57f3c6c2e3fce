//! Results as lines for a terminal.

use std::collections::BTreeSet;
use std::path::Path;

use crashfarm_core::text::count;
use crashfarm_core::{
    Cause, Conditions, CrashCase, Event, Expect, Mark, Phase, Verdict, Violation, text,
};
use crashfarm_scenario::RunOutcome;

use super::overview::{cause_words, exceptions, known_line, novelty_word};
use super::rerun::on_real_filesystems;
use super::{coverage, rot_table};
use crate::results::{FaultEntry, FindingEntry, Novelty, RunEntry, Summary};

/// A run that has just been stored.
pub struct EndedRun<'a> {
    pub outcome: &'a RunOutcome,
    pub entry: &'a RunEntry,
    pub folder: &'a Path,
}

/// Describes a run: its verdict in a line, then each finding with its expected and found rows.
pub fn outcome(&EndedRun { outcome, entry, folder }: &EndedRun<'_>) -> String {
    let mut text = format!("{}\n", headline(entry));
    text.extend(extent_lines(entry).map(|line| text::indent(&line, 2)));
    for fault in &entry.faults {
        text += &text::indent(&fault_line(fault), 2);
    }
    let mut findings: Vec<_> = outcome.results.findings.iter().zip(&entry.findings).collect();
    findings.sort_by_key(|(_, listed)| listed.kind);
    for (finding, listed) in findings {
        text += &text::indent(&what_was_found(listed, finding.least_violation()), 2);
        let mut lines = Vec::from_iter(moment_of_crash(&finding.case).map(str::to_owned));
        if finding.case.conditions != Conditions::default() {
            lines.push(format!("recorded with {}", finding.case.conditions));
        }
        if finding.violation.kind != listed.kind {
            let Violation { kind, summary, .. } = &finding.violation;
            lines.push(format!("before it was shrunk, the state showed this: {summary} ({kind})"));
        }
        lines.extend(finding.diagnosis.as_ref().map(|it| it.text.trim_end().to_owned()));
        lines.extend(known_line(entry, listed));
        if !outcome.scenario.known.is_empty() && !listed.is_proven() && !listed.excused {
            lines.push("`known` matches only a cause that is proven".to_owned());
        }
        text += &text::indent(&lines.join("\n"), 4);
        if listed.is_stored() {
            let label = if listed.capped { "a similar finding" } else { "finding" };
            text += &format!("    {label}: {}\n", folder.join(&listed.path).display());
            if outcome.scenario.is_posix() && outcome.scenario.member_faults().is_none() {
                let command = on_real_filesystems(&folder.join(&listed.path));
                text += &format!("    on real filesystems: {command}\n");
            }
        }
    }
    for reason in &entry.reasons {
        text += &text::indent(reason, 2);
    }
    for note in &entry.notes {
        text += &text::indent(&format!("note: {note}"), 2);
    }
    text.extend(entry.syncs.iter().map(|it| text::indent(&coverage::sync_table(it), 2)));
    text
}

/// When the crash of a case comes, unless it is a first one within the workload.
fn moment_of_crash(case: &CrashCase) -> Option<&'static str> {
    let is_after_kill = case.recording.events().any(|it| *it.1 == Event::Mark(Mark::Killed));
    Some(match case.phase {
        Phase::Setup => "the crash is within `setup`, which is then run again",
        Phase::FirstStart => {
            "the crash is within the first start, before any write was acknowledged"
        }
        _ if !case.is_second_crash => return None,
        _ if is_after_kill => "this is a second crash, after a kill and a restart",
        Phase::Recovery { .. } => "this is a second crash, within the recovery from the first",
        Phase::Workload => "this crash follows a start on existing data",
    })
}

/// What is wrong in plain words, then the evidence and the target's own error.
fn what_was_found(listed: &FindingEntry, violation: &Violation) -> String {
    let described = violation.to_string();
    let (summary, evidence) = described.split_once('\n').unwrap_or_default();
    let novelty = novelty_word(listed).map(|word| format!("{word}: ")).unwrap_or_default();
    // The error may join two lines, and come from a run with other times and process ids.
    let shape = |text: &str| text::pattern(&Vec::from_iter(text.split_whitespace()).join(" "));
    let is_new = |error: &&String| !shape(evidence).contains(&shape(error.trim_end_matches('…')));
    let error = listed.error.as_ref().filter(is_new);
    format!(
        "{novelty}{summary} ({} in {})\n{evidence}{}",
        listed.kind,
        count(listed.count, "state"),
        error.map(|error| format!("  the target printed: {error}")).unwrap_or_default()
    )
}

pub fn headline(entry: &RunEntry) -> String {
    let (verdict, remark) = match (entry.verdict, entry.as_expected) {
        (Verdict::Pass, true) => ("PASS", String::new()),
        (Verdict::Pass, false) => ("MISSED", ": a violation was expected".to_owned()),
        (Verdict::Violation, true) if entry.expect == Expect::Pass => {
            ("KNOWN", ", with nothing new".to_owned())
        }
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
    let extent = covered(entry).filter(|_| entry.verdict == Verdict::Pass);
    let extent = extent.unwrap_or_else(|| counted(entry));
    format!("{verdict} {} (seed {}){remark}: {extent}", entry.name, entry.seed)
}

/// What a run has checked, as far as its headline does not say that.
pub fn extent_lines(entry: &RunEntry) -> impl Iterator<Item = String> {
    let other = covered(entry).and_then(|words| match entry.verdict {
        Verdict::Pass => Some(counted(entry)),
        Verdict::Violation => Some(format!("covered: {words}")),
        Verdict::Inconclusive => None,
    });
    other.into_iter().chain(coverage::untried_line(&entry.untried))
}

fn covered(entry: &RunEntry) -> Option<String> {
    entry.coverage.as_ref().map(|it| coverage::words(it, "crash."))
}

fn counted(entry: &RunEntry) -> String {
    let states = count(entry.states_checked, "state");
    let acks = entry.acks().map(|acks| format!(" and {}", count(acks, "ack"))).unwrap_or_default();
    let inferred = match entry.states_inferred {
        0 => String::new(),
        inferred => {
            format!(" ({} recovered, {inferred} inferred)", entry.states_checked - inferred)
        }
    };
    format!("{states}{acks} checked in {:.1} s{inferred}", entry.seconds.total)
}

pub fn fault_line(fault: &FaultEntry) -> String {
    let place = fault.volume.as_ref().map(|volume| format!(" on {volume}")).unwrap_or_default();
    let effect = fault
        .effect
        .map(|effect| format!("; the target {}", effect.name().replace('-', " ")))
        .unwrap_or_default();
    let evidence = fault.evidence.as_ref().map(|line| format!("\n  {line}")).unwrap_or_default();
    let (times, table) = (count(fault.fired, "time"), rot_table::lines(&fault.files));
    format!("{}{place} fired {times}{effect}{evidence}{table}", fault.fault)
}

pub fn totals(summary: &Summary, folder: &Path) -> String {
    let entries = &summary.scenarios;
    let expected = entries.iter().filter(|entry| entry.as_expected).count();
    let mut lines = [&summary.notes[..], &summary.gaps].concat();
    lines.extend(novelty_lines(summary));
    let rates = summary.catch_rates.iter().filter(|rate| rate.runs > 1);
    lines.extend(rates.map(|rate| format!("{} was {rate}", rate.name)));
    let exceptions = exceptions(entries);
    let unfinished = if summary.finished { "" } else { "UNFINISHED: so far, " };
    lines.push(format!(
        "{unfinished}{expected} of {} ended as expected{exceptions}. Results: {}",
        count(entries.len(), "run"),
        folder.display()
    ));
    lines.join("\n")
}

/// A line for each distinct finding that is known, new or gone, in that order.
fn novelty_lines(summary: &Summary) -> Vec<String> {
    let with = |cause: &Option<Cause>| {
        let named = cause.as_ref().filter(|cause| cause.path.is_some());
        named.map(|cause| format!(": {}", cause_words(cause))).unwrap_or_default()
    };
    let (mut lines, mut seen) = (Vec::new(), BTreeSet::new());
    for (novelty, word) in [(Novelty::Known, "known"), (Novelty::New, "new")] {
        for RunEntry { name, seed, findings, .. } in &summary.scenarios {
            let marked = findings.iter().filter(|it| it.novelty == Some(novelty));
            let distinct =
                marked.filter(|it| seen.insert((novelty == Novelty::New, name, &it.signature)));
            lines.extend(distinct.map(|it| {
                format!("{word}: {} in {name} (seed {seed}){}", it.kind, with(&it.cause))
            }));
        }
    }
    let gone = summary.gone.iter();
    lines.extend(gone.map(|old| format!("gone: {} in {}{}", old.kind, old.name, with(&old.cause))));
    lines.extend(summary.known_gone.iter().map(|old| {
        format!("gone: {} in {}; if it is fixed, take it out of `known`", old.known, old.name)
    }));
    lines
}
