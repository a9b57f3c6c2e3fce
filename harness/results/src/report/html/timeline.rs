//! The picture of a whole recording: lanes over one axis of time.
//!
//! Each series is a single path, so a picture has a few dozen elements whatever it shows. A series
//! also carries its numbers, which the script reads out under the pointer.

use std::fmt::Write;

use crashfarm_config::settings::CrashBy;

use super::parts::{
    GUTTER, PLOT, bars, caption, heights, lane_name, legend, most, path, picture, rule, sum,
};
use crate::report::markup::{Element, tag};
use crate::report::units::{bytes, count, micros, number};
use crate::results::FindingEntry;
use crate::results::detail::{COLUMNS, ChartedVolume, Detail, Lane, TimelineChart};
use crate::stored::{MarkV1, MemberChangeV1};

const PITCH: f64 = PLOT / COLUMNS as f64;
/// Room above the lanes, for the names of marks.
const TOP: f64 = 18.0;
const BAR: f64 = 32.0;
const TICK: f64 = 8.0;
const GAP: f64 = 12.0;

/// A picture that grows downwards, lane by lane.
struct Canvas {
    bottom: f64,
    elements: Vec<Element>,
}

pub fn of_run(detail: &Detail) -> Option<Element> {
    let title = match detail.crash_by {
        CrashBy::PowerCut => "Timeline",
        CrashBy::Kill | CrashBy::Sysrq | CrashBy::Process => "Timeline of the last round",
    };
    Some(render(detail, detail.timeline.as_ref()?, title))
}

/// Draws the recording that a finding comes from, if that is not the one drawn for its run.
pub fn of_finding(detail: &Detail, finding: &FindingEntry) -> Option<Element> {
    let other =
        detail.other_timelines.iter().find(|it| it.signatures.contains(&finding.signature))?;
    let title = format!("Timeline of its own recording: {}", other.conditions);
    Some(render(detail, &other.chart, &title))
}

fn render(detail: &Detail, timeline: &TimelineChart, title: &str) -> Element {
    let mut canvas = Canvas { bottom: TOP, elements: Vec::new() };
    canvas.cuts(timeline);
    canvas.acks(timeline);
    let busiest = timeline.lanes.iter().map(|lane| most(&lane.bytes)).max().unwrap_or(0);
    for (disk, lane) in detail.volumes.iter().zip(&timeline.lanes) {
        canvas.volume(disk, lane, busiest);
    }
    canvas.dirty(timeline);
    let Canvas { bottom, elements } = canvas;

    let failing = timeline.failed.iter().map(|&failed| if failed > 0 { bottom - TOP } else { 0.0 });
    let picture = picture("The timeline of the recording", bottom + 20.0)
        .class("timeline")
        .set("data-plot", format!("{GUTTER} {PITCH} {COLUMNS} {}", timeline.micros))
        .child(path("band", bars(GUTTER, bottom, PITCH, failing)))
        .children(axis(timeline.micros, bottom))
        .children(elements)
        .children(marks(detail, timeline, bottom))
        .child(path("pointer", format!("M0 {TOP}V{bottom}")));
    let mut keys = vec![
        ("passed", "passed"),
        ("failed", "failed"),
        ("write", "bytes written"),
        ("flush", "flush"),
    ];
    if timeline.lanes.iter().any(|lane| most(&lane.errors) > 0) {
        keys.push(("error", "injected error"));
    }
    tag("figure").children([
        tag("figcaption").child(tag("h5").text(title)).child(legend(&keys)),
        tag("div").class("scroll").child(picture),
        tag("output").class("note"),
    ])
}

impl Canvas {
    /// Names a new lane, and returns its baseline.
    fn lane(&mut self, name: &str, remark: String, above: f64, below: f64) -> f64 {
        let base = self.bottom + above;
        let middle = self.bottom + (above + below) / 2.0;
        self.elements.extend([
            lane_name(middle, name),
            caption("start", 0.0, middle + 15.0, remark),
            rule(base),
        ]);
        self.bottom = base + below + GAP;
        base
    }

    fn series(&mut self, class: &str, name: &str, values: &[u64], outline: String) {
        let values: Vec<String> = values.iter().map(u64::to_string).collect();
        let series = path(class, outline).set("data-series", name);
        self.elements.push(series.set("data-values", values.join(" ")));
    }

    /// Draws the cuts. Passes point up and failures down, so that they differ in more than colour.
    fn cuts(&mut self, TimelineChart { passed, failed, .. }: &TimelineChart) {
        let states = sum(passed).saturating_add(sum(failed));
        let remark = format!("{} of {} failed", number(sum(failed)), number(states));
        let (tallest, scale) = (BAR * 0.6, most(passed).max(most(failed)));
        let base = self.lane("cuts", remark, tallest, tallest);
        let hanging = heights(failed, scale, tallest).map(|height| -height);
        let rising = heights(passed, scale, tallest);
        self.series("passed", "passed", passed, bars(GUTTER, base, PITCH, rising));
        self.series("failed", "failed", failed, bars(GUTTER, base, PITCH, hanging));
    }

    fn acks(&mut self, TimelineChart { acks, .. }: &TimelineChart) {
        let base = self.lane("acks", number(sum(acks)), BAR * 0.75, 0.0);
        let outline = bars(GUTTER, base, PITCH, heights(acks, most(acks), BAR * 0.75));
        self.series("ack", "acks", acks, outline);
    }

    fn volume(&mut self, disk: &ChartedVolume, lane: &Lane, busiest: u64) {
        let name = format!("/{}", disk.name);
        let base = self.lane(&name, count(lane.writes, "write"), BAR, TICK + 2.0);
        let ticks = |values: &[u64], base, height| {
            let heights = values.iter().map(|&value| if value > 0 { height } else { 0.0 });
            bars(GUTTER, base, PITCH, heights)
        };
        let written = bars(GUTTER, base, PITCH, heights(&lane.bytes, busiest, BAR));
        self.series("write", &format!("{name} written"), &lane.bytes, written);
        let flushed = ticks(&lane.flushes, base + 2.0, -TICK);
        self.series("flush", &format!("{name} flushes"), &lane.flushes, flushed);
        self.series(
            "error",
            &format!("{name} errors"),
            &lane.errors,
            ticks(&lane.errors, base, BAR),
        );
    }

    /// Draws the dirty memory. A reading holds until the next one.
    fn dirty(&mut self, timeline: &TimelineChart) {
        let Some(first) = timeline.dirty_kib.iter().position(Option::is_some) else { return };
        let held = timeline.dirty_kib.iter().scan(0, |held, reading| {
            *held = reading.map_or(*held, |kib| kib.saturating_mul(1024));
            Some(*held)
        });
        let held: Vec<u64> = held.collect();
        let peak = most(&held);
        let base = self.lane("dirty memory", format!("peak {}", bytes(peak)), BAR, 0.0);
        let mut outline = format!("M{} {base}", GUTTER + first as f64 * PITCH);
        for level in held[first..].chunk_by(u64::eq) {
            let y = base - level[0] as f64 / peak.max(1) as f64 * BAR;
            let _ = write!(outline, "V{y:.1}h{}", level.len() as f64 * PITCH);
        }
        self.series("dirty", "dirty", &held, format!("{outline}V{base}z"));
    }
}

/// Draws the time axis, with at most ten round times.
fn axis(span: u64, bottom: f64) -> impl Iterator<Item = Element> {
    let mut steps = (0..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
    let step = steps.find(|&step| span / step < 10).unwrap_or(u64::MAX);
    (0..=span / step).flat_map(move |index| {
        let x = GUTTER + (index * step) as f64 / (span as f64 + 1.0) * PLOT;
        let anchor = if x > GUTTER + PLOT - 20.0 { "end" } else { "middle" };
        [
            path("grid", format!("M{x:.0} {TOP}V{bottom}")),
            caption(anchor, x, bottom + 14.0, micros(index * step)),
        ]
    })
}

fn marks(detail: &Detail, timeline: &TimelineChart, bottom: f64) -> Vec<Element> {
    const LETTER: f64 = 6.5;
    let mut elements = Vec::new();
    // From the right, each name ending where its mark or the next name begins.
    let mut free_to = f64::MAX;
    for (column, mark) in timeline.marks.iter().rev() {
        let name = match *mark {
            MarkV1::PromiseStarts => "promise starts".to_owned(),
            MarkV1::OutOfSpace { volume } => {
                format!("/{} full", detail.volumes.get(volume).map_or("", |disk| &disk.name))
            }
            MarkV1::Sync => "closing sync".to_owned(),
            MarkV1::Killed => "first kill".to_owned(),
            MarkV1::Member { member, ref change } => {
                let word = match change {
                    MemberChangeV1::Cut => "off",
                    MemberChangeV1::Paused => "paused",
                    MemberChangeV1::Started | MemberChangeV1::Resumed => "back",
                };
                format!("{} {word}", member + 1)
            }
            MarkV1::JournalCommit { .. } | MarkV1::MustCheck | MarkV1::End | MarkV1::Frozen => {
                continue;
            }
        };
        let x = GUTTER + *column as f64 * PITCH;
        let end = (x - 4.0).min(free_to);
        free_to = end - (name.len() + 2) as f64 * LETTER;
        elements
            .extend([path("mark", format!("M{x} 2V{bottom}")), caption("end", end, 11.0, name)]);
    }
    elements
}
