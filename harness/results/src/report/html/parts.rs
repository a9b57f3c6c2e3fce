//! The small pieces that the whole page is made of.

use std::fmt::{Display, Write};

use crate::report::markup::{Element, tag};
use crate::report::overview::{IndexedRun, RunStatus, ScenarioRuns, Severity, novelty_word};
use crate::results::FindingEntry;

/// The pictures share these measures, so that their lanes line up.
pub const GUTTER: f64 = 130.0;
pub const PLOT: f64 = 960.0;
const RIGHT_MARGIN: f64 = 10.0;

pub fn run_id(run: IndexedRun<'_>) -> String {
    format!("run-{}", run.index + 1)
}

pub fn finding_id(run: IndexedRun<'_>, finding: &FindingEntry) -> String {
    format!("{}-{}", run_id(run), finding.signature)
}

pub fn scenario_id(group: &ScenarioRuns<'_>) -> String {
    format!("scenario-{}", group.runs[0].index + 1)
}

pub fn link(id: &str, text: impl Display) -> Element {
    tag("a").set("href", format!("#{id}")).text(text)
}

pub fn severity_class(severity: Severity) -> &'static str {
    match severity {
        Severity::Bad => "bad",
        Severity::Unsure => "unsure",
        Severity::Good => "good",
    }
}

/// Lets the script's filter hide an element, by the name and the severity of a run.
pub fn filtered(element: Element, run: IndexedRun<'_>) -> Element {
    element
        .set("data-name", &run.entry.name)
        .set("data-tone", severity_class(run.status().severity()))
}

pub fn label(word: &str) -> Element {
    tag("span").class(format!("badge {word}")).text(word)
}

pub fn badge(status: RunStatus) -> Element {
    label(status.word())
}

pub fn novelty(finding: &FindingEntry) -> Option<Element> {
    novelty_word(finding).map(label)
}

pub fn note(text: impl Display) -> Element {
    tag("p").class("note").text(text)
}

pub fn cell(text: impl Display) -> Element {
    tag("td").text(text)
}

pub fn figure(text: impl Display) -> Element {
    tag("td").class("n").text(text)
}

/// Makes a table. A heading that starts with `#` marks a column of numbers.
pub fn table(heads: &[&str], rows: impl IntoIterator<Item = Element>) -> Element {
    let heads = heads.iter().map(|head| match head.strip_prefix('#') {
        Some(head) => tag("th").class("n").text(head),
        None => tag("th").text(head),
    });
    let head = tag("thead").child(tag("tr").children(heads));
    tag("div").class("scroll").child(tag("table").child(head).child(tag("tbody").lines(rows)))
}

/// Makes a legend from pairs of a CSS class and its meaning.
pub fn legend(keys: &[(&str, &str)]) -> Element {
    let key =
        |(class, meaning): &(&str, &str)| tag("span").child(tag("i").class(class)).text(meaning);
    tag("p").class("legend").children(keys.iter().map(key))
}

pub fn picture(description: &str, height: f64) -> Element {
    tag("svg")
        .set("viewBox", format!("0 0 {} {height}", GUTTER + PLOT + RIGHT_MARGIN))
        .set("role", "img")
        .set("aria-label", description)
}

pub fn caption(class: &str, x: f64, y: f64, text: impl Display) -> Element {
    tag("text").class(class).set("x", format!("{x:.0}")).set("y", format!("{y:.0}")).text(text)
}

/// The name of a lane, short enough for the gutter.
pub fn lane_name(y: f64, name: &str) -> Element {
    let ellipsis = if name.chars().count() > 15 { "…" } else { "" };
    caption("lane", 0.0, y, format!("{name:.15}{ellipsis}"))
}

pub fn path(class: &str, outline: impl Display) -> Element {
    tag("path").class(class).set("d", outline)
}

pub fn rule(y: f64) -> Element {
    path("rule", format!("M{GUTTER} {y}h{PLOT}"))
}

/// Returns the outline of bars side by side from `left`, on `base`. Negative ones point down.
pub fn bars(left: f64, base: f64, pitch: f64, heights: impl Iterator<Item = f64>) -> String {
    // Bars are most of a report's bytes, and relative moves are shorter.
    let (mut outline, mut previous) = (format!("M{left} {base}"), 0);
    for (index, height) in heights.enumerate().filter(|&(_, height)| height != 0.0) {
        let step = (index - previous) as f64 * pitch;
        let _ = write!(outline, "m{step} 0v{:.0}h{}v{height:.0}z", -height, pitch - 1.0);
        previous = index;
    }
    outline
}

/// Scales values to at most `tallest`, by square roots, so that the smallest still show.
pub fn heights(values: &[u64], most: u64, tallest: f64) -> impl Iterator<Item = f64> {
    values.iter().map(move |&value| match value {
        0 => 0.0,
        _ => ((value as f64 / most as f64).sqrt() * tallest).max(2.0),
    })
}

pub fn most(values: &[u64]) -> u64 {
    values.iter().copied().max().unwrap_or(0)
}

pub fn sum(values: &[u64]) -> u64 {
    values.iter().fold(0, |sum, &value| sum.saturating_add(value))
}
