//! How the operations of a run's recordings went, and whether their acks can be believed.

use std::collections::HashMap;

use super::reason::Reason;
use crate::history::{History, OpOutcome};
use crate::timeline::{Event, Mark, Position, Timeline};
use crate::words::Promise;

/// With no fault, a run in which one operation in this many fails is no pass.
const FAILED_SHARE: u64 = 3;
/// A script's lines are held back if they come in bursts of more than about this many operations.
const BURST_OPS: u64 = 32;

/// Counts over all recordings of a run.
#[derive(Clone, Debug, Default)]
pub struct Operations {
    pub tried: u64,
    /// Those that were answered with an error. A rollback is not one.
    pub failed: u64,
    /// Those that got no answer, and that no crash or kill of ours cut off.
    pub unanswered: u64,
    /// The first answer that reported an error.
    pub first_refusal: Option<String>,
    /// How many had ended before any fault, and how many of those went wrong.
    before_faults: (u64, u64),
    /// Whether a script's acks came in bursts in every recording. `None` before the first.
    has_late_acks: Option<bool>,
}

impl Operations {
    /// `is_cut_off` says that a real crash ended the recording, with operations in flight.
    pub fn add(&mut self, recording: &Timeline, history: &History, is_cut_off: bool) {
        let first_fault = earliest_fault(recording, history);
        let last_kill = recording.events().rfind(|(_, event)| **event == Event::Mark(Mark::Killed));
        let last_kill = last_kill.map(|(at, _)| at);
        for op in &history.ops {
            let is_failed = op
                .end
                .is_some_and(|end| matches!(end.outcome, OpOutcome::Failed | OpOutcome::InDoubt));
            let is_unanswered = op.end.is_none() && !is_cut_off && Some(op.tried) > last_kill;
            self.tried += 1;
            self.failed += u64::from(is_failed);
            self.unanswered += u64::from(is_unanswered);
            // One that was still open when a fault fired may have died of it.
            if first_fault.is_none_or(|fault| op.end.is_some_and(|end| end.at < fault)) {
                self.before_faults.0 += 1;
                self.before_faults.1 += u64::from(is_failed || is_unanswered);
            }
        }
        // What need only outlive its process need not reach a disk.
        let needs_disk =
            !is_cut_off || recording.events().any(|(_, event)| *event == Event::Mark(Mark::Frozen));
        let is_late = history.reported_by_guest && needs_disk && acks_come_in_bursts(recording);
        self.has_late_acks = Some(is_late && self.has_late_acks.unwrap_or(true));
    }

    /// Why a run with these operations and no finding would still be no pass.
    pub fn doubts(&self, promise: Promise) -> impl Iterator<Item = Reason> + use<> {
        let (tried, failed) = self.before_faults;
        let example = self.first_refusal.as_ref().map(|line| format!(", such as with {line:?}"));
        let many_failed = (failed > 1 && failed * FAILED_SHARE >= tried)
            .then(|| Reason::ManyFailed { failed, tried, example: example.unwrap_or_default() });
        let is_late = promise == Promise::Durable && self.has_late_acks == Some(true);
        many_failed.into_iter().chain(is_late.then_some(Reason::AcksArriveLate))
    }
}

/// The earliest moment at which the first fault may have struck. A guest reports a full disk only some
/// time after the target has met it, so there that is the try of the last operation that succeeded.
fn earliest_fault(recording: &Timeline, history: &History) -> Option<Position> {
    let fault = recording.first_fault()?;
    let is_reported = recording.events().all(|(at, event)| match at == fault {
        true => matches!(event, Event::Mark(Mark::OutOfSpace { .. })),
        false => event.as_call().is_none(),
    });
    let succeeded = history.ops.iter().filter(|op| {
        is_reported && op.end.is_some_and(|end| end.outcome == OpOutcome::Acked && end.at < fault)
    });
    succeeded.map(|op| op.tried).max().or(Some(fault))
}

/// A durable operation needs a write to the disk, so one must come between its ack and either its
/// try or the ack before. If that holds for next to none, the lines were printed long before.
fn acks_come_in_bursts(recording: &Timeline) -> bool {
    let (mut acks, mut timely) = (0, 0);
    let (mut tries, mut last_write, mut last_ack) = (HashMap::new(), None, None);
    for (at, event) in recording.events() {
        match *event {
            Event::Write { .. } | Event::Call(_) => last_write = Some(at),
            Event::Try { op } => drop(tries.insert(op, at)),
            Event::Ack { op } => {
                acks += 1;
                timely += u64::from(last_write > tries.remove(&op).min(last_ack));
                last_ack = Some(at);
            }
            _ => {}
        }
    }
    acks > 1 && timely <= (acks / BURST_OPS).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Op, OpEnd};
    use crate::timeline::TimedEvent;

    /// Whether operations that succeed (`+`) or fail (`-`), and a report of a full disk (`!`), raise a doubt.
    fn is_doubted(story: &str) -> bool {
        let (mut events, mut history) = (Vec::new(), History::default());
        for sign in story.chars() {
            let (op, tried) = (history.ops.len(), Position(events.len()));
            let (answer, outcome) = match sign {
                '+' => (Event::Ack { op }, OpOutcome::Acked),
                '-' => (Event::Nack { op }, OpOutcome::Failed),
                _ => {
                    events.push(Event::Mark(Mark::OutOfSpace { volume: 0 }));
                    continue;
                }
            };
            events.extend([Event::Try { op }, answer]);
            let end = Some(OpEnd { at: tried.next(), outcome });
            history.ops.push(Op { end, ..Op::new("client", Default::default(), tried) });
        }
        let entries = events.into_iter().map(|event| TimedEvent { micros: 0, event });
        let mut operations = Operations::default();
        operations.add(&Timeline::new(entries.collect()), &history, false);
        operations.doubts(Promise::Durable).next().is_some()
    }

    #[test]
    fn a_full_disk_that_is_reported_late_excuses_only_the_failures_just_before() {
        assert!(!is_doubted("++++---!--++"));
        for story in ["+-+-+-+!--++", "---!--++", "++++---"] {
            assert!(is_doubted(story), "{story}");
        }
    }
}
