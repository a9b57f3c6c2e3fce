//! summary.md: the verdicts and findings, short enough for a CI job's page or a pull request.

use std::collections::BTreeSet;

use crashfarm_core::text;

use super::overview::{
    FindingGroup, Overview, RunStatus, ScenarioRuns, Severity, Totals, acks_cell, cause_words,
    novelty_word,
};
use super::units::{count, number, seconds};
use crate::results::{GoneBug, GoneFinding, Summary};

/// The most rows of a table. Lines are cut short too, so the file stays under GitHub's 1 MiB.
const ROWS_MAX: usize = 100;
const PAGE: &str = "report.html";

pub fn render(overview: &Overview<'_>) -> String {
    let (severity, headline) = overview.headline();
    let totals = Totals::of(&overview.summary.scenarios);
    let mut blocks = vec![
        format!("## {} crashfarm: {headline}", sign(severity)),
        format!(
            "{}{} checked in {}.",
            count(totals.states, "crash state"),
            totals.acks.map(|acks| format!(" and {}", count(acks, "ack"))).unwrap_or_default(),
            seconds(totals.seconds)
        ),
    ];
    blocks.extend(overview.novelty_counts().map(|counts| format!("Findings: {counts}.")));
    let notes =
        overview.gaps().into_iter().chain(overview.summary.notes.iter().map(String::as_str));
    blocks.extend(listed("", notes.map(|note| format!("- {}", code(note))), PAGE));
    blocks.extend(listed(
        "| Verdict | Scenario | Runs | States | Acks | Time | Remark |\n|-|-|-:|-:|-:|-:|-|\n",
        overview.groups.iter().map(group_row),
        PAGE,
    ));
    blocks.extend(listed(
        "### Findings\n\n| Kind | Scenario | Runs | States | Such as | Cause | Needs | Folder |\n|-|-|-:|-:|-|-|-|-|\n",
        overview.finding_groups.iter().map(finding_row), PAGE));
    blocks.extend(listed(
        "### Gone since the baseline\n\n| Kind | Scenario | Such as | Cause |\n|-|-|-|-|\n",
        overview.summary.gone.iter().map(gone_row),
        PAGE,
    ));
    blocks.extend(listed(
        "### Listed under `known`, and not seen\n\n| Scenario | Cause | Why |\n|-|-|-|\n",
        overview.summary.known_gone.iter().map(gone_bug_row),
        PAGE,
    ));
    blocks.extend(listed("### Notes\n\n", notes_of_runs(overview.summary), PAGE));
    blocks.join("\n\n") + "\n"
}

/// Lists what the runs noted. Of notes that differ only in their numbers, a scenario shows one.
fn notes_of_runs(summary: &Summary) -> impl Iterator<Item = String> {
    let mut seen = BTreeSet::new();
    let all =
        summary.scenarios.iter().flat_map(|run| run.notes.iter().map(move |note| (run, note)));
    all.filter(move |(run, note)| seen.insert((&run.name, note.replace(char::is_numeric, ""))))
        .map(|(run, note)| format!("- {}, seed {}: {}", code(&run.name), run.seed, code(note)))
}

pub(super) fn sign(severity: Severity) -> char {
    match severity {
        Severity::Bad => '❌',
        Severity::Unsure => '❔',
        Severity::Good => '✅',
    }
}

/// Puts the first rows under `head`. `page` has them all. Returns `None` if there are none.
pub(super) fn listed(
    head: &str,
    mut rows: impl Iterator<Item = String>,
    page: &str,
) -> Option<String> {
    let shown: Vec<String> = rows.by_ref().take(ROWS_MAX).collect();
    let more = match rows.count() {
        0 => String::new(),
        more => format!("\n\nAnd {more} more, in {page}."),
    };
    (!shown.is_empty()).then(|| format!("{head}{}{more}", shown.join("\n")))
}

pub(super) fn row(cells: &[String]) -> String {
    let cells: Vec<String> = cells.iter().map(|cell| cell.replace('|', "\\|")).collect();
    format!("| {} |", cells.join(" | "))
}

fn group_row(group: &ScenarioRuns<'_>) -> String {
    let (status, totals) = (group.status(), Totals::of(group.entries()));
    row(&[
        format!("{} {}", sign(status.severity()), status.word()),
        code(group.name()),
        number(totals.runs),
        number(totals.states),
        acks_cell(totals.acks),
        seconds(totals.seconds),
        // Only the reason for an inconclusive run can quote a guest.
        if status.severity() == Severity::Unsure { code(&group.remark()) } else { group.remark() },
    ])
}

fn finding_row(&FindingGroup { run, finding, runs, states }: &FindingGroup<'_>) -> String {
    let novelty = novelty_word(finding).map(|word| format!("**{word}** ")).unwrap_or_default();
    let expected = if run.status() == RunStatus::Caught { " (expected)" } else { "" };
    let error = finding.error.as_ref().map(|error| format!(": {}", code(error)));
    let cause = finding.cause.as_ref().map(|cause| code(&cause_words(cause)));
    let why = finding.known.as_ref().map(|bug| code(&bug.why)).filter(|why| !why.is_empty());
    row(&[
        format!("{novelty}{}{expected}", finding.kind),
        code(&run.entry.name),
        number(runs),
        number(states),
        code(&finding.summary) + &error.unwrap_or_default(),
        cause.into_iter().chain(why).collect::<Vec<_>>().join(": "),
        finding.needs.map(|needs| needs.to_string()).unwrap_or_default(),
        code(&finding.path),
    ])
}

fn gone_row(gone: &GoneFinding) -> String {
    let cause = gone.cause.as_ref().map(cause_words).unwrap_or_default();
    row(&[gone.kind.to_string(), code(&gone.name), code(&gone.summary), code(&cause)])
}

fn gone_bug_row(GoneBug { name, known }: &GoneBug) -> String {
    row(&[code(name), code(&known.to_string()), code(&known.why)])
}

/// Sets untrusted text of any length as a code block, which nothing in it can end.
pub(super) fn code_block(text: &str) -> String {
    let text = text::printable(text.trim_end());
    let fence = "`".repeat((longest_fence_in(&text) + 1).max(3));
    format!("{fence}text\n{text}\n{fence}")
}

fn longest_fence_in(text: &str) -> usize {
    text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0)
}

/// Sets untrusted text as a code span, where no markup, link or @mention takes effect.
pub(super) fn code(text: &str) -> String {
    // Renderers disagree on whether `\\|` ends a cell, so no backslash may stand before a bar.
    let line = text::excerpt(&text::printable(text)).replace('\n', " ").replace("\\|", "\\ |");
    let longest = longest_fence_in(&line);
    let (fence, gap) = ("`".repeat(longest + 1), if longest > 0 { " " } else { "" });
    if line.trim().is_empty() { String::new() } else { format!("{fence}{gap}{line}{gap}{fence}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_stays_in_its_span_and_its_cell() {
        assert_eq!(row(&[code("a|b\\|c\n# d\r")]), r"| `a\|b\ \|c # d\u{d}` |");
        assert_eq!(code("`` <img> @all `"), "``` `` <img> @all ` ```");
        assert_eq!(code_block("a\n```\r# b\n"), "````text\na\n```\\u{d}# b\n````");
    }
}
