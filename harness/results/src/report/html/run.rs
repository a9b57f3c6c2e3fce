//! One run in full: its timeline, its findings, and its figures.

use std::cmp::Reverse;

use crashfarm_config::settings::CrashBy;
use crashfarm_core::text;
use crashfarm_scenario::Command;

use super::parts::{badge, cell, figure, finding_id, note, novelty, run_id, sum, table};
use super::{before_cut, timeline, times};
use crate::report::coverage;
use crate::report::markup::{Element, tag};
use crate::report::overview::{IndexedRun, RunStatus, cause_line, known_line};
use crate::report::terminal::fault_line;
use crate::report::units::{bytes, count, number, seconds};
use crate::results::detail::{ChartedVolume, Detail, Lane, Score};
use crate::results::{Attachments, FindingEntry};
use crate::stored::notes;

const TEXT_BYTES_MAX: u64 = 16 << 10;

pub fn render(run: IndexedRun<'_>, attachments: &Attachments) -> Element {
    let entry = run.entry;
    let detail = attachments.detail(entry);
    let detail = detail.as_ref();
    let facts = format!(
        "seed {}{} · {}{} · {}",
        entry.seed,
        entry.machine.map(|machine| format!(" · {machine}")).unwrap_or_default(),
        count(entry.states_checked, "state"),
        entry.acks().map(|acks| format!(" · {}", count(acks, "ack"))).unwrap_or_default(),
        seconds(entry.seconds.total)
    );
    let title =
        [badge(run.status()), tag("h3").text(&entry.name), tag("span").class("note").text(facts)];
    let mut findings: Vec<&FindingEntry> = entry.findings.iter().collect();
    findings.sort_by_key(|finding| (finding.kind, Reverse(finding.count)));
    let unfold_first =
        |(index, listed)| finding(run, listed, detail, attachments).flag("open", index == 0);
    let is_missed = matches!(run.status(), RunStatus::Missed | RunStatus::MissedOnce);
    let covered = entry.coverage.map(|it| format!("Checked: {}.", coverage::words(&it, "crash.")));
    let syncs = entry.syncs.as_deref().map(|it| tag("pre").text(coverage::sync_table(it)));
    let faults = entry.faults.iter().map(|fault| tag("pre").text(fault_line(fault)));
    tag("details")
        .class("run")
        .set("id", run_id(run))
        .child(tag("summary").children(title))
        .child(detail.map_or_else(|| note("The pictures of this run were not kept."), about))
        .children(is_missed.then(|| tag("pre").class("reason").text(run.remark())))
        .children(entry.reasons.iter().map(|reason| tag("pre").class("reason").text(reason)))
        .children(covered.into_iter().chain(coverage::untried_line(&entry.untried)).map(note))
        .children(entry.notes.iter().map(note))
        .children(syncs)
        .children(faults)
        .children(detail.and_then(commands))
        .children(detail.and_then(timeline::of_run))
        .lines(findings.into_iter().enumerate().map(unfold_first))
        .children(detail.map(figures))
}

fn about(detail: &Detail) -> Element {
    let terms = format!("Promise: {}. Crash by: {}.", detail.promise, detail.crash_by);
    tag("p").text(&detail.description).text(" ").child(tag("span").class("note").text(terms))
}

fn commands(detail: &Detail) -> Option<Element> {
    let row = |command: &Command| {
        [tag("dt").text(&command.role), tag("dd").child(tag("pre").text(&command.text))]
    };
    let list = tag("dl").class("commands").children(detail.commands.iter().flat_map(row));
    (!detail.commands.is_empty()).then(|| tag("div").child(tag("h5").text("What ran")).child(list))
}

fn finding(
    run: IndexedRun<'_>,
    finding: &FindingEntry,
    detail: Option<&Detail>,
    attachments: &Attachments,
) -> Element {
    let extent = format!(
        "in {} of {}, first in state {}",
        number(finding.count),
        count(run.entry.states_checked, "state"),
        number(finding.first_at)
    );
    let title = tag("summary")
        .child(tag("h4").text(finding.kind))
        .children(novelty(finding))
        .child(tag("span").class("note").text(extent))
        .child(tag("span").class("gist").text(text::excerpt(&finding.summary)));
    let capped_note =
        "Enough findings like this one were stored. What follows is from one of those.";
    let text = |title: &str, class: &str, text: String| {
        tag("div").child(tag("h5").text(title)).child(tag("pre").class(class).text(text))
    };
    let diff = attachments.head(finding, notes::DIFF, TEXT_BYTES_MAX);
    let diff = diff.unwrap_or_else(|| finding.summary.clone());
    let error = finding.error.clone().filter(|error| !diff.contains(error));
    let cause = cause_line(finding).map(|line| tag("p").class("cause").text(line));
    let explanation = attachments.head(finding, notes::EXPLANATION, TEXT_BYTES_MAX);
    let logs = [("The target's log", notes::TARGET_LOG), ("The kernel's log", notes::KERNEL_LOG)];
    let logs = logs.into_iter().filter_map(|(title, name)| {
        let log = tag("pre").class("log").text(attachments.tail(finding, name, TEXT_BYTES_MAX)?);
        Some(tag("details").child(tag("summary").text(title)).child(log))
    });
    let replay = attachments.replay_command(finding).map(|command| {
        let command = tag("p").class("command").child(tag("code").text(command));
        tag("div").child(tag("h5").text("See it again")).child(command)
    });
    tag("details")
        .class("finding")
        .set("id", finding_id(run, finding))
        .child(title)
        .children(finding.capped.then(|| note(capped_note)))
        .children(cause)
        .children(known_line(run.entry, finding).map(note))
        .child(text("What was found", "diff", diff))
        .children(error.map(|error| text("The target printed", "printed", error)))
        .children(explanation.map(|explanation| text("Why", "explanation", explanation)))
        .children(detail.and_then(|detail| timeline::of_finding(detail, finding)))
        .children(attachments.before_cut(finding).as_ref().map(before_cut::render))
        .children(replay)
        .children(logs)
}

fn figures(detail: &Detail) -> Element {
    let panels = [volumes(detail), states(detail), times::steps(detail), times::recoveries(detail)];
    let panels = panels.into_iter().flatten();
    let panel = |(title, content)| tag("div").child(tag("h5").text(title)).child(content);
    tag("div").class("figures").children(panels.map(panel))
}

fn volumes(detail: &Detail) -> Option<(&'static str, Element)> {
    let row = |(disk, lane): (&ChartedVolume, &Lane)| {
        tag("tr").children([
            cell(format!("/{}", disk.name)),
            cell(format!("{}, {}", disk.fs, disk.cache)),
            figure(number(lane.writes)),
            figure(bytes(sum(&lane.bytes))),
            figure(number(sum(&lane.flushes))),
        ])
    };
    let rows = detail.volumes.iter().zip(&detail.timeline.as_ref()?.lanes).map(row);
    let title = match detail.crash_by {
        CrashBy::PowerCut => "Disk traffic",
        CrashBy::Kill | CrashBy::Sysrq | CrashBy::Process => "Disk traffic of the last round",
    };
    Some((
        title,
        table(&["Volume", "Disk", "#Writes", "#Bytes", "#Flushes"], rows)
            .set("data-table", "volumes"),
    ))
}

fn states(detail: &Detail) -> Option<(&'static str, Element)> {
    let row = |(class, score): (&String, &Score)| {
        let failed = tag("td").class(if score.failed > 0 { "n alarm" } else { "n" });
        tag("tr").children([
            cell(class),
            figure(number(score.passed)),
            failed.text(number(score.failed)),
        ])
    };
    let rows = table(&["State", "#Passed", "#Failed"], detail.states.iter().map(row));
    (!detail.states.is_empty()).then(|| ("Crash states", rows.set("data-table", "states")))
}
