//! Results as lines for a terminal.

use std::collections::BTreeSet;
use std::path::Path;

use crashfarm_core::text::count;
use crashfarm_core::{Conditions, Expect, Verdict, Violation, text};

use crate::engine::RunOutcome;
use crate::results::{FaultEntry, FindingEntry, Novelty, RunEntry, Summary};
use crate::triage::Diagnosis;

/// A run that has just been stored.
pub struct EndedRun<'a> {
    pub outcome: &'a RunOutcome,
    pub entry: &'a RunEntry,
    /// For each finding that has a diagnosis, that and the violation of the state that it is of.
    pub diagnoses: &'a [Option<(&'a Violation, &'a Diagnosis)>],
    pub folder: &'a Path,
}

/// Describes a run: its verdict in a line, then each finding with its expected and found rows.
pub fn outcome(&EndedRun { outcome, entry, diagnoses, folder }: &EndedRun<'_>) -> String {
    let mut text = format!("{}\n", headline(entry));
    for fault in &entry.faults {
        text += &text::indent(&fault_line(fault), 2);
    }
    let mut findings: Vec<_> =
        outcome.results.findings.iter().zip(&entry.findings).enumerate().collect();
    findings.sort_by_key(|(_, (_, listed))| listed.kind);
    for (index, (finding, listed)) in findings {
        let diagnosed = diagnoses.get(index).copied().flatten();
        let described = format!(
            "{} in {}, such as: {}",
            listed.kind,
            count(listed.count, "state"),
            diagnosed.map_or(&finding.violation, |(violation, _)| violation)
        );
        text += &text::indent(&described, 2);
        if finding.case.conditions != Conditions::default() {
            text += &format!("    recorded with {}\n", finding.case.conditions);
        }
        if let Some((_, diagnosis)) = diagnosed {
            text += &text::indent(
                &format!("{}:\n{}", cause_line(listed).unwrap_or_default(), diagnosis.text),
                4,
            );
        }
        if listed.is_stored() {
            let label = if listed.capped { "a similar finding" } else { "finding" };
            text += &format!("    {label}: {}\n", folder.join(&listed.path).display());
        }
    }
    for reason in &entry.reasons {
        text += &text::indent(reason, 2);
    }
    for note in &entry.notes {
        text += &text::indent(&format!("note: {note}"), 2);
    }
    text
}

/// The cause of a finding and what it needs, if it has a cause.
pub fn cause_line(finding: &FindingEntry) -> Option<String> {
    let cause = finding.cause.as_ref()?;
    let path = cause.path.as_ref().map(|path| format!(", {path}")).unwrap_or_default();
    let needs = finding.needs.map(|needs| format!(" (needs: {needs})")).unwrap_or_default();
    Some(format!("cause: {}{path}{needs}", cause.kind))
}

pub fn headline(entry: &RunEntry) -> String {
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
    let (states, acks) = (count(entry.states_checked, "state"), count(entry.acks(), "ack"));
    let inferred = match entry.states_inferred {
        0 => String::new(),
        inferred => {
            format!(" ({} recovered, {inferred} inferred)", entry.states_checked - inferred)
        }
    };
    format!(
        "{verdict} {} (seed {}){remark}: {states} and {acks} checked in {:.1} s{inferred}",
        entry.name, entry.seed, entry.seconds.total
    )
}

pub fn fault_line(fault: &FaultEntry) -> String {
    let place = fault.volume.as_ref().map(|volume| format!(" on {volume}")).unwrap_or_default();
    let effect = fault
        .effect
        .map(|effect| format!("; the target {}", effect.name().replace('-', " ")))
        .unwrap_or_default();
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
    let tolerated = match entries.iter().filter(|entry| entry.caught_on_other_seed).count() {
        0 => String::new(),
        tolerated => format!(", and {tolerated} missed what other seeds caught"),
    };
    let unfinished = if summary.finished { "" } else { "UNFINISHED: so far, " };
    lines.push(format!(
        "{unfinished}{expected} of {} ended as expected{tolerated}. Results: {}",
        count(entries.len(), "run"),
        folder.display()
    ));
    lines.join("\n")
}
