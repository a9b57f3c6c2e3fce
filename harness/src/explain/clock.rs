//! Converting a time on the host's clock to bounds on the guest's clock.
//!
//! The bounds come from cause and effect alone. A batch is sent before it arrives; the trace
//! begins after it is asked for; a flush ends in the guest after the controller has answered it.
//! Between such anchors the clocks are taken to drift by at most one part in [`DRIFT`].

use std::ops::Range;

use crashfarm_core::activity::Activity;
use crashfarm_core::{Event, FileTrace, IoKind, TimedEvent};

const DRIFT: u64 = 2000;
/// How many anchors are used for one time. All give correct bounds, and the nearest the tightest.
const ANCHORS_USED: usize = 64;

/// A time on one clock, and a time on the other.
type Anchor = (u64, u64);

pub struct Clock {
    /// Pairs of a host time and a value that the guest's clock had reached by then.
    reached: Vec<Anchor>,
    /// Pairs of a host time and a value that the guest's clock had not yet passed then.
    not_passed: Vec<Anchor>,
}

/// Returns bounds on the other clock at `time`, if the anchor is taken as exact.
fn carry((from, to): Anchor, time: u64) -> Range<u64> {
    let exact = to.saturating_add(time).saturating_sub(from);
    let slack = time.abs_diff(from).div_ceil(DRIFT);
    exact.saturating_sub(slack)..exact.saturating_add(slack)
}

fn nearest(anchors: &[Anchor], time: u64) -> impl Iterator<Item = Range<u64>> {
    let middle = anchors.partition_point(|&(at, _)| at < time);
    let near = anchors[middle.saturating_sub(ANCHORS_USED / 2)..].iter().take(ANCHORS_USED);
    near.map(move |&anchor| carry(anchor, time))
}

impl Clock {
    pub fn new(entries: &[TimedEvent], trace: &FileTrace, volume_count: usize) -> Clock {
        let mut answers = vec![Vec::new(); volume_count];
        for entry in entries {
            if let Event::Flush { volume, .. } | Event::Failed { volume, kind: IoKind::Flush, .. } =
                entry.event
            {
                answers[volume].push(entry.micros);
            }
        }
        let mut not_passed: Vec<Anchor> = Vec::new();
        for call in trace.batches.iter().flat_map(|(_, batch)| &batch.calls) {
            match call.what {
                Activity::Found { .. } => not_passed.push((trace.asked_micros, call.during.start)),
                // Its answer is the first after it was issued, or a later one.
                Activity::Flush => {
                    let known = not_passed.iter().rev().take(ANCHORS_USED);
                    let issued =
                        known.map(|&(host, guest)| carry((guest, host), call.during.start));
                    let issued = issued.map(|bounds| bounds.start).max().unwrap_or(0);
                    let answers = answers.get(call.volume).map_or(&[][..], Vec::as_slice);
                    let answer = answers.get(answers.partition_point(|&at| at < issued));
                    not_passed.extend(answer.map(|&answer| (answer, call.during.end)));
                }
                _ => {}
            }
        }
        not_passed.sort_unstable();
        let reached = trace.batches.iter().map(|(arrived, batch)| (*arrived, batch.sent));
        Clock { reached: reached.collect(), not_passed }
    }

    /// Returns bounds on the guest's clock at a host time, or `None` if the anchors disagree.
    pub fn guest_time(&self, host_micros: u64) -> Option<Range<u64>> {
        let earliest = nearest(&self.reached, host_micros).map(|bounds| bounds.start).max()?;
        let latest = nearest(&self.not_passed, host_micros).map(|bounds| bounds.end).min()?;
        (earliest <= latest).then_some(earliest..latest)
    }
}
