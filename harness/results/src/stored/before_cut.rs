//! The last events before the cut of a finding, for report.html to draw.
//!
//! It is kept with the finding and not with the run, since shrinking changes the state.

use crashfarm_core::posix::ToldCall;
use crashfarm_core::{Action, CrashCase, Event, FateCounts, Position, Violation, WriteFate};
use crashfarm_scenario::Scenario;
use serde::{Deserialize, Serialize};

use super::format::{PhaseV1, Stored as _};

const EVENTS_MAX: usize = 48;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventsBeforeCut {
    pub phase: PhaseV1,
    pub volumes: Vec<String>,
    /// The events, each with how many microseconds before the last one it happened.
    pub events: Vec<(u64, Moment)>,
    /// On posix volumes, each of those events in words, with its file's name. An ack has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<String>,
    /// These three count all unflushed writes, drawn or not.
    pub kept: u64,
    pub dropped: u64,
    pub torn: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Moment {
    /// A volume, a size in bytes, and what became of it.
    Write(usize, u64, WriteFate),
    Flush(usize),
    Error(usize),
    /// Whether the finding names this operation.
    Ack(bool),
}

impl EventsBeforeCut {
    pub fn new(scenario: &Scenario, case: &CrashCase, violation: &Violation) -> EventsBeforeCut {
        let ops: Vec<usize> = violation.differences.iter().flat_map(|row| row.op).collect();
        let recording = &case.recording;
        let unflushed = recording.fates(&case.state);
        let before = recording.entries()[..case.state.cut.0].iter().enumerate().rev();
        let moments = before.filter_map(|(at, entry)| {
            let fate = *unflushed.get(&Position(at)).unwrap_or(&WriteFate::Durable);
            let moment = match entry.event {
                Event::Write { volume, sectors, .. } => {
                    Moment::Write(volume, sectors.byte_count(), fate)
                }
                Event::Call(ref call) => match &call.action {
                    Action::SetAttributes { .. } | Action::SetExtended { .. }
                        if fate != WriteFate::Dropped =>
                    {
                        return None;
                    }
                    Action::Sync { .. } => Moment::Flush(call.volume),
                    Action::Fail { .. } => Moment::Error(call.volume),
                    Action::Write { bytes, .. } => {
                        Moment::Write(call.volume, bytes.end - bytes.start, fate)
                    }
                    _ => Moment::Write(call.volume, 0, fate),
                },
                Event::Flush { volume, .. } => Moment::Flush(volume),
                Event::Failed { volume, .. } => Moment::Error(volume),
                Event::Ack { op } => Moment::Ack(ops.contains(&op)),
                _ => return None,
            };
            Some((Position(at), entry.micros, moment))
        });
        let mut latest: Vec<_> = moments.take(EVENTS_MAX).collect();
        // A fault that fails a call is on the timeline too, just before it.
        latest
            .dedup_by(|earlier, later| matches!(later.2, Moment::Error(_)) && earlier.2 == later.2);
        let earlier_by =
            |&(_, micros, moment): &(_, u64, Moment)| (latest[0].1.saturating_sub(micros), moment);
        let drawn = latest.iter().map(|(at, ..)| *at).collect();
        let told = recording.tell(&case.state, &scenario.shown_roots(), &drawn);
        let words = |at| told.get(at).map(|it: &ToldCall| format!("{} {}", it.verb, it.object));
        let calls =
            drawn.iter().filter(|_| !told.is_empty()).map(|at| words(at).unwrap_or_default());
        let FateCounts { kept, dropped, torn } = recording.count_fates(&case.state);
        EventsBeforeCut {
            phase: PhaseV1::of(&case.phase),
            volumes: scenario.volumes.keys().cloned().collect(),
            events: latest.iter().rev().map(earlier_by).collect(),
            calls: calls.collect(),
            kept,
            dropped,
            torn,
        }
    }
}
