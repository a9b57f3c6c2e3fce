//! history.md, for a CI job's page.

use super::{History, latest_coverage, recovery_trend};
use crate::report::markdown::{code, listed, row, sign};

/// A scenario shows the verdicts of so many nights.
const NIGHTS_SHOWN: usize = 14;
const PAGE: &str = "history.html";

pub fn render(history: &History) -> String {
    let ((severity, headline), nights) = (history.headline(), &history.nights);
    let findings = history.trails.iter().map(|trail| {
        let what =
            [format!("**{}**", trail.course.word()), code(&trail.scenario), code(&trail.what())];
        row(&[&what[..], &trail.landmarks(nights).map(code), &[trail.rate(nights)]].concat())
    });
    let scenarios = history.scenarios().map(|(name, runs)| {
        let latest = runs[runs.len().saturating_sub(NIGHTS_SHOWN)..].iter();
        let verdicts = latest.map(|it| it.map_or('➖', |it| sign(it.status.severity()))).collect();
        row(&[code(name), verdicts, latest_coverage(&runs), recovery_trend(&runs)])
    });
    let blocks = [
        Some(format!("## {} crashfarm over {headline}", sign(severity))),
        listed(
            "| Finding | Scenario | What | Not yet at | First at | Last at | Not since | Shown in |\n|-|-|-|-|-|-|-|-|\n",
            findings,
            PAGE,
        ),
        listed(
            "| Scenario | Latest nights, the newest last | Coverage | Time to recover |\n|-|-|-|-|\n",
            scenarios,
            PAGE,
        ),
    ];
    Vec::from_iter(blocks.into_iter().flatten()).join("\n\n") + "\n"
}
