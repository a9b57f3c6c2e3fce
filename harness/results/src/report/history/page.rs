//! history.html. Each plot has a bar for each night, the oldest on the left.

use crashfarm_core::Level;

use super::trail::Trail;
use super::{History, Night, Runs, latest_coverage, recovery_trend};
use crate::report::html::page;
use crate::report::html::parts::{bars, cell, label, legend, note, path, severity_class, table};
use crate::report::markup::{Element, tag};
use crate::report::overview::Severity;
use crate::report::units::{count, seconds};

const PITCH: f64 = 6.0;
const HEIGHT: f64 = 32.0;
/// The bar of a night that ran, and has nothing to show.
const HEIGHT_MIN: f64 = 2.0;
/// A table of more findings is too long to be read, and slow to open.
const FINDINGS_MAX: usize = 500;

pub fn render(history: &History) -> String {
    let ((severity, headline), nights) = (history.headline(), &history.nights);
    let span = nights.first().zip(nights.last());
    let span = span.map(|(first, last)| format!("From {} to {}", first.title(), last.title()));
    let header = tag("header").class(severity_class(severity)).lines([
        tag("p").class("product").text("crashfarm history"),
        tag("h1").text(&headline),
        tag("p").class("facts").text(span.unwrap_or_default()),
    ]);
    let section = |id: &str, title: &str, parts: [Element; 2]| {
        tag("section").set("id", id).child(tag("h2").text(title)).children(parts)
    };
    let findings = table(
        &["", "Scenario", "What", "Not yet at", "First at", "Last at", "Not since", "Shown in"],
        history.trails.iter().take(FINDINGS_MAX).map(|it| finding(it, nights)),
    );
    let scenarios = table(
        &["Scenario", "Verdicts", "Coverage: states checked", "Time to recover"],
        history.scenarios().map(|(name, runs)| scenario(name, &runs)),
    );
    let keys = [
        ("passed", "as expected"),
        ("failed", "not as expected"),
        ("error", "inconclusive"),
        ("write", "a sample"),
        ("ack", "bounded"),
        ("flush", "every state"),
    ];
    let shown = format!(
        "{} of {}. A bar is the share of a night's runs that showed it.",
        history.trails.len().min(FINDINGS_MAX),
        history.trails.len()
    );
    let all_nights = table(&["", "Results", "Labels"], nights.iter().rev().map(night));
    let main = tag("main").lines([
        section("findings", "Findings", [note(shown), findings]),
        section("scenarios", "Scenarios", [legend(&keys), scenarios]),
        section("nights", "Nights", [note("The newest first."), all_nights]),
    ]);
    page(&headline, [header, main])
}

fn finding(trail: &Trail, nights: &[Night]) -> Element {
    let share = |(night, &shown): (&Night, &Option<u64>)| {
        let class = if shown? > 0 { "failed" } else { "passed" };
        Some((class, shown? as f64 / night.scenarios[&trail.scenario].judged.max(1) as f64))
    };
    let shares = Vec::from_iter(nights.iter().zip(&trail.shown).map(share));
    tag("tr")
        .child(tag("td").child(label(trail.course.word())))
        .children([cell(&trail.scenario), cell(trail.what())])
        .children(trail.landmarks(nights).map(|it| tag("td").child(tag("code").text(it))))
        .child(plot(&shares, 1.0, trail.rate(nights)))
}

fn scenario(name: &str, nights: &[Option<&Runs>]) -> Element {
    let series = |bar: fn(&Runs) -> Option<(&'static str, f64)>| {
        let series = Vec::from_iter(nights.iter().map(|it| it.and_then(bar)));
        (series.iter().flatten().map(|it| it.1).fold(0.0, f64::max), series)
    };
    let (_, verdicts) = series(|it| match it.status.severity() {
        Severity::Good => Some(("passed", 0.5)),
        Severity::Unsure => Some(("error", 0.75)),
        Severity::Bad => Some(("failed", 1.0)),
    });
    let (most_states, states) = series(|it| match it.level {
        Some(Level::All) => Some(("flush", it.states as f64)),
        Some(Level::Bounded) => Some(("ack", it.states as f64)),
        _ => Some(("write", it.states as f64)),
    });
    let (longest, times) = series(|it| Some(("dirty", it.recovery?)));
    let latest = nights.iter().flatten().last().map_or("", |it| it.status.word());
    let (coverage, most) = (latest_coverage(nights), count(most_states as u64, "state"));
    let time = match recovery_trend(nights) {
        trend if trend.is_empty() => "not recorded".to_owned(),
        trend => format!("latest: {trend}; top: {}", seconds(longest)),
    };
    tag("tr").children([
        tag("td").class("name").text(name),
        plot(&verdicts, 1.0, format!("latest: {latest}")),
        plot(&states, most_states, format!("latest: {coverage}; top: {most}")),
        plot(&times, longest, time),
    ])
}

/// A cell with a bar for each night that has a CSS class and a value. `top` fills its height.
fn plot(nights: &[Option<(&str, f64)>], top: f64, caption: String) -> Element {
    let classes = std::collections::BTreeSet::from_iter(nights.iter().flatten().map(|it| it.0));
    let layer = |class| {
        let height = |(_, value): (&str, f64)| (value / top * HEIGHT).max(HEIGHT_MIN);
        let own = nights.iter().map(|it| it.filter(|it| it.0 == class).map_or(0.0, height));
        path(class, bars(0.0, HEIGHT, PITCH, own.map(f64::round)))
    };
    let picture = tag("svg")
        .set("viewBox", format!("0 0 {} {HEIGHT}", nights.len() as f64 * PITCH))
        .set("preserveAspectRatio", "none")
        .set("role", "img")
        .set("aria-label", &caption);
    tag("td")
        .class("plot")
        .child(picture.children(classes.into_iter().map(layer)))
        .child(note(caption))
}

fn night(night: &Night) -> Element {
    let word = match night.severity() {
        Severity::Good => "pass",
        Severity::Unsure => "inconclusive",
        Severity::Bad => "failed",
    };
    let badge = tag("span").class(format!("badge {}", severity_class(night.severity()))).text(word);
    let labels = night.labels.iter().map(|(key, value)| format!("{key}={value}"));
    tag("tr").children([
        tag("td").class("kind").child(badge),
        cell(&night.name),
        cell(Vec::from_iter(labels).join(", ")),
    ])
}
