//! The picture of a finding: the last events before the cut, one by one, and the fate of each write.

use crashfarm_core::WriteFate;

use super::parts::{GUTTER, PLOT, caption, lane_name, legend, note, path, picture, rule};
use crate::report::markup::{Element, tag};
use crate::report::units::{bytes, micros, number};
use crate::stored::{EventsBeforeCut, Moment, PhaseV1};

/// Each CSS class of an event, with what the legend calls it.
const KEYS: [(&str, &str); 8] = [
    ("ack", "ack"),
    ("lost", "ack in this finding"),
    ("write", "durable write"),
    ("kept", "unflushed, kept"),
    ("dropped", "dropped"),
    ("torn", "torn"),
    ("flush", "flush"),
    ("error", "injected error"),
];
const LISTED_CALLS: usize = 12;
const PITCH: f64 = 19.0;
const ROW: f64 = 26.0;
const TOP: f64 = 16.0;
const CUT: f64 = GUTTER + PLOT - 24.0;

pub fn render(before_cut: &EventsBeforeCut) -> Element {
    let middle = |lane: usize| TOP + (lane as f64 + 0.5) * ROW;
    let names = before_cut.volumes.iter().map(|name| format!("/{name}"));
    let names: Vec<String> = std::iter::once("acks".to_owned()).chain(names).collect();
    let bottom = TOP + names.len() as f64 * ROW;
    let lanes = names
        .iter()
        .enumerate()
        .flat_map(|(lane, name)| [lane_name(middle(lane) + 4.0, name), rule(middle(lane))]);
    let x = |back: usize| CUT - (back + 1) as f64 * PITCH;
    let events = before_cut.events.iter().rev().enumerate().map(|(back, &(earlier, moment))| {
        let (lane, class, what) = describe(moment);
        let call = before_cut.calls.iter().rev().nth(back).filter(|call| !call.is_empty());
        let what = call.map_or(what, |call| format!("{call} ({})", key_of(class)));
        let when = match back {
            0 => "the last event".to_owned(),
            _ => format!("{} before the last event", micros(earlier)),
        };
        let outline = format!("M{} {}{}", x(back), middle(lane), shape(moment));
        path(class, outline).child(tag("title").text(format!("{what}: {when}")))
    });
    let span =
        before_cut.events.first().filter(|(earlier, _)| *earlier > 0).map(|&(earlier, _)| {
            let left = x(before_cut.events.len() - 1).min(CUT - 90.0);
            caption("middle", left, 11.0, format!("−{}", micros(earlier)))
        });
    let picture = picture("The last events before the crash", bottom + 2.0)
        .class("close-up")
        .children(lanes)
        .children(events)
        .children(span)
        .child(path("cut", format!("M{CUT} {TOP}V{bottom}")))
        .child(caption("middle alarm", CUT, 11.0, "crash"));

    let title = match before_cut.phase {
        PhaseV1::Setup => "Just before the crash, during setup",
        PhaseV1::FirstStart => "Just before the crash, during the first start",
        PhaseV1::Workload => "Just before the crash",
        PhaseV1::Recovery { .. } => "Just before the crash, during a recovery",
    };
    let fates = match [before_cut.kept, before_cut.dropped, before_cut.torn].map(number) {
        none if none == ["0"; 3] => {
            "Every write that had reached the disks was durable.".to_owned()
        }
        [kept, dropped, torn] => {
            format!("Unflushed writes at the crash: {kept} kept, {dropped} dropped, {torn} torn.")
        }
    };
    tag("figure")
        .children([
            tag("figcaption").child(tag("h5").text(title)).child(keys(before_cut)),
            tag("div").class("scroll").child(picture),
            note(fates),
        ])
        .children(last_calls(before_cut))
}

/// Lists the last calls by name, oldest first.
fn last_calls(before_cut: &EventsBeforeCut) -> Option<Element> {
    let line = |(call, (_, moment)): (&String, &(u64, Moment))| match key_of(describe(*moment).1) {
        key if call.is_empty() => format!("{key}\n"),
        key => format!("{call}  ({key})\n"),
    };
    let lines: Vec<String> = before_cut.calls.iter().zip(&before_cut.events).map(line).collect();
    let last = &lines[lines.len().saturating_sub(LISTED_CALLS)..];
    (!last.is_empty()).then(|| tag("pre").text(last.concat()))
}

fn key_of(class: &str) -> &'static str {
    KEYS.iter().find(|(known, _)| *known == class).map_or("", |(_, key)| key)
}

/// Returns the legend, with only the kinds of event that are drawn.
fn keys(before_cut: &EventsBeforeCut) -> Element {
    let mut keys = KEYS.to_vec();
    keys.retain(|(class, _)| before_cut.events.iter().any(|event| describe(event.1).1 == *class));
    legend(&keys)
}

/// Returns an event's lane, its CSS class and its description.
fn describe(moment: Moment) -> (usize, &'static str, String) {
    match moment {
        Moment::Ack(false) => (0, "ack", "an ack".to_owned()),
        Moment::Ack(true) => (0, "lost", "an ack in this finding".to_owned()),
        Moment::Flush(volume) => (volume.saturating_add(1), "flush", "a flush".to_owned()),
        Moment::Error(volume) => (volume.saturating_add(1), "error", "an error".to_owned()),
        Moment::Write(volume, size, write_fate) => {
            let (class, fate) = match write_fate {
                WriteFate::Durable => ("write", "durable"),
                WriteFate::Kept => ("kept", "unflushed, but kept"),
                WriteFate::Dropped => ("dropped", "dropped"),
                WriteFate::Torn => ("torn", "torn"),
            };
            (volume.saturating_add(1), class, format!("a write of {}, {fate}", bytes(size)))
        }
    }
}

/// Returns an event's SVG outline, around the current point.
fn shape(moment: Moment) -> &'static str {
    match moment {
        Moment::Ack(false) => "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
        Moment::Ack(true) => "m-7 0a7 7 0 1 0 14 0a7 7 0 1 0-14 0",
        Moment::Flush(_) => "m-2-11h4v22h-4z",
        Moment::Error(_) => "m0-8l8 8-8 8-8-8z",
        Moment::Write(_, _, WriteFate::Torn) => "m-7-7h14l-9 5 4 4-9 5z",
        Moment::Write(..) => "m-7-7h14v14h-14z",
    }
}
