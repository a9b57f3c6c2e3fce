//! The top of the page: the result, a verdict for each scenario, and the findings by signature.

use crashfarm_core::{Needs, text};

use super::parts::{
    badge, cell, figure, filtered, finding_id, label, link, novelty, run_id, scenario_id,
    severity_class, table,
};
use crate::report::markup::{Element, tag};
use crate::report::overview::{
    FindingGroup, IndexedRun, Overview, RunStatus, ScenarioRuns, Totals, acks_cell, cause_words,
};
use crate::report::units::{count, number, seconds};
use crate::results::{GoneBug, GoneFinding};

/// The filter is shown from this many scenarios on.
const FILTER_FROM: usize = 6;

pub fn banner(overview: &Overview<'_>) -> Element {
    let (severity, headline) = overview.headline();
    let totals = Totals::of(&overview.summary.scenarios);
    let mut facts =
        vec![count(overview.groups.len() as u64, "scenario"), count(totals.states, "crash state")];
    facts.extend(totals.acks.map(|acks| count(acks, "ack")));
    facts.push(count(overview.finding_groups.len() as u64, "distinct finding"));
    facts.extend((totals.runs > 0).then(|| seconds(totals.seconds)));
    facts.extend((totals.retries > 0).then(|| count(totals.retries, "failed guest") + " replaced"));
    facts.extend(overview.novelty_counts());
    let notes =
        overview.gaps().into_iter().chain(overview.summary.notes.iter().map(String::as_str));
    tag("header").class(severity_class(severity)).lines([
        tag("p").class("product").text("crashfarm"),
        tag("h1").text(headline),
        tag("p").class("facts").children(facts.iter().map(|fact| tag("span").text(fact))),
        tag("ul").children(notes.map(|note| tag("li").text(note))),
    ])
}

pub fn verdicts(overview: &Overview<'_>) -> Option<Element> {
    let row = |group: &ScenarioRuns<'_>| {
        let totals = Totals::of(group.entries());
        filtered(tag("tr"), group.runs[0]).children([
            tag("td").child(badge(group.status())),
            tag("td").class("name").child(link(&scenario_id(group), group.name())),
            cell(group.remark()),
            figure(number(totals.runs)),
            figure(number(totals.states)),
            figure(acks_cell(totals.acks)),
            figure(seconds(totals.seconds)),
        ])
    };
    let heads = ["Verdict", "Scenario", "Remark", "#Runs", "#States", "#Acks", "#Time"];
    (!overview.groups.is_empty()).then(|| {
        tag("section")
            .set("id", "verdicts")
            .children((overview.groups.len() >= FILTER_FROM).then(filter))
            .child(table(&heads, overview.groups.iter().map(row)))
    })
}

/// Makes the filter's controls, which are hidden until the script runs.
fn filter() -> Element {
    let search = tag("input").set("type", "search").set("id", "search");
    let checkbox = tag("input").set("type", "checkbox").set("id", "surprises");
    tag("p").set("id", "filter").flag("hidden", true).children([
        search.set("placeholder", "Filter scenarios").set("aria-label", "Filter scenarios"),
        tag("label").child(checkbox).text(" only what was not expected"),
    ])
}

/// Makes the table of findings. It is left out for a single run, whose findings follow at once.
pub fn finding_groups(
    overview: &Overview<'_>,
    is_full: impl Fn(IndexedRun<'_>) -> bool,
) -> Option<Element> {
    let row = |&FindingGroup { run, finding, runs, states }: &FindingGroup<'_>| {
        let id = if is_full(run) { finding_id(run, finding) } else { run_id(run) };
        let expected = (run.status() == RunStatus::Caught).then(|| label("expected"));
        filtered(tag("tr"), run).children([
            tag("td")
                .class("kind")
                .child(link(&id, finding.kind))
                .children(novelty(finding))
                .children(expected),
            cell(&run.entry.name).class("name"),
            cell(text::excerpt(&finding.summary)),
            cell(finding.cause.as_ref().map(cause_words).unwrap_or_default()),
            cell(finding.needs.map_or("", Needs::name)).class("kind"),
            figure(number(runs)),
            figure(number(states)),
        ])
    };
    let heads = ["Kind", "Scenario", "Such as", "Cause", "Needs", "#Runs", "#States"];
    (!overview.finding_groups.is_empty() && overview.summary.scenarios.len() > 1).then(|| {
        section("findings", "Findings", table(&heads, overview.finding_groups.iter().map(row)))
    })
}

pub fn gone(overview: &Overview<'_>) -> Option<Element> {
    let row = |gone: &GoneFinding| {
        tag("tr").set("data-name", &gone.name).children([
            cell(gone.kind).class("kind").child(label("gone")),
            cell(&gone.name).class("name"),
            cell(text::excerpt(&gone.summary)),
            cell(gone.cause.as_ref().map(cause_words).unwrap_or_default()),
        ])
    };
    let gone = &overview.summary.gone;
    let rows = table(&["Kind", "Scenario", "Such as", "Cause"], gone.iter().map(row));
    (!gone.is_empty()).then(|| section("gone", "Gone since the baseline", rows))
}

pub fn known_gone(overview: &Overview<'_>) -> Option<Element> {
    let row = |GoneBug { name, known }: &GoneBug| {
        let cells = [cell(name).class("name"), cell(known), cell(&known.why)];
        tag("tr").set("data-name", name).children(cells)
    };
    let gone = &overview.summary.known_gone;
    let rows = table(&["Scenario", "Cause", "Why"], gone.iter().map(row));
    (!gone.is_empty()).then(|| section("known-gone", "Listed as known, and not seen", rows))
}

fn section(id: &str, title: &str, content: Element) -> Element {
    tag("section").set("id", id).child(tag("h2").text(title)).child(content)
}
