//! report.html: one file that loads nothing, and reads the same without its script.
//!
//! Every run has at least a row. Pictures and logs go to the runs that show something new, the
//! worst first, until the page has reached its size.

mod before_cut;
pub(super) mod parts;
mod run;
mod timeline;
mod times;
mod top;

use std::collections::{BTreeMap, BTreeSet};

use parts::{badge, cell, figure, table};

use super::markup::{Element, tag};
use super::overview::{IndexedRun, Overview, ScenarioRuns, Severity, acks_cell};
use super::units::{count, number, seconds};
use crate::results::Attachments;

/// Up to this many runs, all are shown in full, new or not.
const FEW_RUNS: usize = 40;
const FULL_RUNS_BYTES_MAX: usize = 6 << 20;
/// So many of the first runs are unfolded.
const OPEN_RUNS: usize = 3;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

pub fn render(overview: &Overview<'_>, attachments: &Attachments) -> String {
    let mut full = full_runs(overview, attachments);
    let finding_groups = top::finding_groups(overview, |run| full.contains_key(&run.index));
    let gone = top::gone(overview).into_iter().chain(top::known_gone(overview));
    let main = tag("main")
        .lines(top::verdicts(overview).into_iter().chain(finding_groups).chain(gone))
        .children((!overview.groups.is_empty()).then(|| tag("h2").text("Runs")))
        .lines(overview.groups.iter().map(|group| scenario(group, &mut full)));
    let body = [
        top::banner(overview),
        main,
        tag("footer").text(overview.summary.plan.as_ref().map_or(String::new(), |plan| {
            let guests = plan.kernel.as_ref().map(|it| format!(", with Linux {it} in the guests"));
            format!("crashfarm {}{}", plan.version, guests.unwrap_or_default())
        })),
        tag("script").raw(include_str!("script.js")),
    ];
    page(&overview.headline().1, body)
}

/// A whole page, with the style sheet.
pub(super) fn page(title: &str, body: impl IntoIterator<Item = Element>) -> String {
    let head = tag("head").lines([
        tag("meta").set("charset", "utf-8"),
        tag("meta").set("http-equiv", "Content-Security-Policy").set("content", POLICY),
        tag("meta").set("name", "viewport").set("content", "width=device-width, initial-scale=1"),
        tag("title").text(format!("crashfarm: {title}")),
        tag("style").raw(include_str!("style.css")),
    ]);
    let body = tag("body").lines(body);
    format!("<!doctype html>\n{}\n", tag("html").set("lang", "en").lines([head, body]))
}

/// The runs that are shown in full, by their index in the summary.
fn full_runs(overview: &Overview<'_>, attachments: &Attachments) -> BTreeMap<usize, Element> {
    let is_few = overview.summary.scenarios.len() <= FEW_RUNS;
    let examples = overview.example_runs();
    let mut runs: Vec<IndexedRun<'_>> =
        overview.groups.iter().flat_map(|group| group.runs.clone()).collect();
    runs.sort_by_key(|run| run.status());
    let mut seen = BTreeSet::new();
    runs.retain(|run| {
        let remark = run.remark().replace(|letter: char| letter.is_ascii_digit(), "");
        seen.insert((&run.entry.name, remark)) || examples.contains(&run.index) || is_few
    });

    let (mut full, mut bytes) = (BTreeMap::new(), 0);
    for (rank, &run) in runs.iter().enumerate() {
        let is_open = rank < OPEN_RUNS && (run.status().severity() != Severity::Good || rank == 0);
        let element = run::render(run, attachments).flag("open", is_open);
        bytes += element.content_bytes();
        full.insert(run.index, element);
        if bytes > FULL_RUNS_BYTES_MAX {
            break;
        }
    }
    full
}

fn scenario(group: &ScenarioRuns<'_>, full: &mut BTreeMap<usize, Element>) -> Element {
    let brief: Vec<&IndexedRun<'_>> =
        group.runs.iter().filter(|run| !full.contains_key(&run.index)).collect();
    let further = if brief.len() < group.runs.len() { "further run" } else { "run" };
    let others = (!brief.is_empty()).then(|| {
        let title = format!("{} of {}", count(brief.len() as u64, further), group.name());
        let heads = ["Verdict", "#Seed", "#States", "#Acks", "#Time", "Remark", "Findings"];
        tag("details")
            .class("others")
            .child(tag("summary").text(title))
            .child(table(&heads, brief.iter().map(|run| brief_row(**run))))
    });
    parts::filtered(tag("section"), group.runs[0])
        .set("id", parts::scenario_id(group))
        .lines(group.runs.iter().filter_map(|run| full.remove(&run.index)))
        .children(others)
}

fn brief_row(run: IndexedRun<'_>) -> Element {
    let entry = run.entry;
    let paths = entry.findings.iter().map(|finding| tag("code").text(&finding.path));
    tag("tr").set("id", parts::run_id(run)).children([
        tag("td").child(badge(run.status())),
        figure(entry.seed),
        figure(number(entry.states_checked)),
        figure(acks_cell(entry.acks())),
        figure(seconds(entry.seconds.total)),
        cell(run.remark()),
        tag("td").class("paths").children(paths),
    ])
}
