//! How long the states took to check.

use super::parts::{bars, caption, cell, figure, heights, most, path, table};
use crate::report::markup::{Element, tag};
use crate::report::units::{count, micros};
use crate::results::detail::{Detail, StepTimes};

const WIDTH: f64 = 512.0;
const BASE: f64 = 112.0;

pub fn steps(detail: &Detail) -> Option<(&'static str, Element)> {
    let row = |step: &StepTimes| {
        let times = [step.median, step.p95, step.most].map(|time| figure(micros(time)));
        tag("tr").child(cell(&step.name)).children(times)
    };
    let heads = ["Step", "#Median", "#95th percentile", "#Longest"];
    (!detail.steps.is_empty())
        .then(|| ("Time per state", table(&heads, detail.steps.iter().map(row))))
}

/// Draws the recovery times. A target with no server to start has none: it recovers in its dump.
pub fn recoveries(detail: &Detail) -> Option<(&'static str, Element)> {
    let step = detail.steps.iter().find(|step| step.name == Detail::RECOVERY)?;
    let (counts, tallest) = (&detail.recoveries, most(&detail.recoveries));
    if step.most < 1000 || step.least == step.most || tallest == 0 {
        return None;
    }
    let pitch = WIDTH / counts.len() as f64;
    let picture = tag("svg")
        .set("viewBox", format!("0 0 {WIDTH} {}", BASE + 20.0))
        .set("role", "img")
        .set("aria-label", "A histogram of recovery times")
        .children([
            path("write", bars(0.0, BASE, pitch, heights(counts, tallest, BASE - 20.0))),
            path("rule", format!("M0 {BASE}h{WIDTH}")),
            caption("end", WIDTH, 12.0, format!("tallest bar: {}", count(tallest, "state"))),
            caption("start", 0.0, BASE + 16.0, micros(step.least)),
            caption("middle", WIDTH / 2.0, BASE + 16.0, micros(step.least.midpoint(step.most))),
            caption("end", WIDTH, BASE + 16.0, micros(step.most)),
        ]);
    Some(("Recovery times", picture))
}
