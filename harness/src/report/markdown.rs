//! summary.md: the verdicts and findings, short enough for a CI job's page or a pull request.

use crashfarm_core::text;

use super::overview::{FindingGroup, Overview, ScenarioRuns, Severity, Totals, novelty_word};
use super::units::{count, number, seconds};
use crate::results::GoneFinding;

/// The most rows of a table. Lines are cut short too, so the file stays under GitHub's 1 MiB.
const ROWS_MAX: usize = 100;

pub fn render(overview: &Overview<'_>) -> String {
    let (severity, headline) = overview.headline();
    let totals = Totals::of(&overview.summary.scenarios);
    let mut blocks = vec![
        format!("## {} crashfarm: {headline}", sign(severity)),
        format!(
            "{} and {} checked in {}.",
            count(totals.states, "crash state"),
            count(totals.acks, "ack"),
            seconds(totals.seconds)
        ),
    ];
    blocks.extend(
        overview.against_baseline().map(|counts| format!("Against the baseline: {counts}.")),
    );
    let notes =
        overview.gaps().into_iter().chain(overview.summary.notes.iter().map(String::as_str));
    blocks.extend(listed("", notes.map(|note| format!("- {}", code(note)))));
    blocks.extend(listed(
        "| Verdict | Scenario | Runs | States | Acks | Time | Remark |\n|-|-|-:|-:|-:|-:|-|\n",
        overview.groups.iter().map(group_row),
    ));
    blocks.extend(listed(
        "### Findings\n\n| Kind | Scenario | Runs | States | Such as | Folder |\n|-|-|-:|-:|-|-|\n",
        overview.finding_groups.iter().map(finding_row),
    ));
    blocks.extend(listed(
        "### Gone since the baseline\n\n| Kind | Scenario | Such as |\n|-|-|-|\n",
        overview.summary.gone.iter().map(gone_row),
    ));
    blocks.join("\n\n") + "\n"
}

fn sign(severity: Severity) -> char {
    match severity {
        Severity::Bad => '❌',
        Severity::Unsure => '❔',
        Severity::Good => '✅',
    }
}

/// Puts the first rows under `head`. Returns `None` if there are none.
fn listed(head: &str, mut rows: impl Iterator<Item = String>) -> Option<String> {
    let shown: Vec<String> = rows.by_ref().take(ROWS_MAX).collect();
    let more = match rows.count() {
        0 => String::new(),
        more => format!("\n\nAnd {more} more, in report.html."),
    };
    (!shown.is_empty()).then(|| format!("{head}{}{more}", shown.join("\n")))
}

fn row(cells: &[String]) -> String {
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
        number(totals.acks),
        seconds(totals.seconds),
        // Only the reason for an inconclusive run can quote a guest.
        if status.severity() == Severity::Unsure { code(&group.remark()) } else { group.remark() },
    ])
}

fn finding_row(&FindingGroup { run, finding, runs, states }: &FindingGroup<'_>) -> String {
    let novelty = novelty_word(finding).map(|word| format!("**{word}** ")).unwrap_or_default();
    let expected = if run.entry.as_expected { " (expected)" } else { "" };
    row(&[
        format!("{novelty}{}{expected}", finding.kind),
        code(&run.entry.name),
        number(runs),
        number(states),
        code(&finding.summary),
        code(&finding.path),
    ])
}

fn gone_row(gone: &GoneFinding) -> String {
    row(&[gone.kind.to_string(), code(&gone.name), code(&gone.summary)])
}

/// Sets untrusted text as a code span, where no markup, link or @mention takes effect.
fn code(text: &str) -> String {
    // Renderers disagree on whether `\\|` ends a cell, so no backslash may stand before a bar.
    let line = text::excerpt(&text::printable(text)).replace('\n', " ").replace("\\|", "\\ |");
    let longest = line.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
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
    }
}
