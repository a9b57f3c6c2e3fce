//! The last events before the cut of a finding, for report.html to draw.
//!
//! It is kept with the finding and not with the run, since shrinking changes the state.

use std::collections::BTreeMap;

use crashfarm_core::{CrashCase, Event, Fate, FateCounts, Position, Violation};
use serde::{Deserialize, Serialize};

use super::format::{PhaseV1, Stored as _};
use crate::scenario::Scenario;

const EVENTS_MAX: usize = 48;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventsBeforeCut {
    pub phase: PhaseV1,
    pub volumes: Vec<String>,
    /// The events, each with how many microseconds before the last one it happened.
    pub events: Vec<(u64, Moment)>,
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WriteFate {
    Durable,
    Kept,
    Dropped,
    Torn,
}

impl EventsBeforeCut {
    pub fn new(scenario: &Scenario, case: &CrashCase, violation: &Violation) -> EventsBeforeCut {
        let ops: Vec<usize> = violation.differences.iter().flat_map(|row| row.op).collect();
        let recording = &case.recording;
        let write_fate = |(volume, write, fate): (usize, usize, Fate)| {
            let write_fate = match fate {
                Fate::Kept => WriteFate::Kept,
                Fate::Dropped => WriteFate::Dropped,
                Fate::Torn(_) => WriteFate::Torn,
            };
            (recording.volume_logs()[volume].writes()[write].at, write_fate)
        };
        let unflushed: BTreeMap<Position, WriteFate> =
            case.state.fates(recording).map(write_fate).collect();
        let before = recording.entries()[..case.state.cut.0].iter().enumerate().rev();
        let moments = before.filter_map(|(at, entry)| {
            let moment = match entry.event {
                Event::Write { volume, sectors, .. } => {
                    let write_fate = unflushed.get(&Position(at)).unwrap_or(&WriteFate::Durable);
                    Moment::Write(volume, sectors.byte_count(), *write_fate)
                }
                Event::Flush { volume, .. } => Moment::Flush(volume),
                Event::Failed { volume, .. } => Moment::Error(volume),
                Event::Ack { op } => Moment::Ack(ops.contains(&op)),
                _ => return None,
            };
            Some((entry.micros, moment))
        });
        let latest: Vec<_> = moments.take(EVENTS_MAX).collect();
        let earlier_by = |&(at, moment): &(u64, Moment)| (latest[0].0.saturating_sub(at), moment);
        let FateCounts { kept, dropped, torn } = case.state.count_fates(recording, |_| true);
        EventsBeforeCut {
            phase: PhaseV1::of(&case.phase),
            volumes: scenario.volumes.keys().cloned().collect(),
            events: latest.iter().rev().map(earlier_by).collect(),
            kept,
            dropped,
            torn,
        }
    }
}
