//! The last events before the cut of a finding, for report.html to draw.
//!
//! It is kept with the finding and not with the run, since shrinking changes the state.

use std::collections::BTreeMap;

use crashfarm_core::posix::{Story, ToldCall};
use crashfarm_core::{
    Action, CrashCase, Event, Fate, FateCounts, Loss, Position, Recording, Violation,
};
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
        let unflushed = fates(case);
        let before = recording.entries()[..case.state.cut.0].iter().enumerate().rev();
        let moments = before.filter_map(|(at, entry)| {
            let moment = match entry.event {
                Event::Write { volume, sectors, .. } => {
                    let write_fate = unflushed.get(&Position(at)).unwrap_or(&WriteFate::Durable);
                    Moment::Write(volume, sectors.byte_count(), *write_fate)
                }
                Event::Call(ref call) => match &call.action {
                    Action::SetAttributes { .. }
                        if !case.state.lost_calls().contains_key(&Position(at)) =>
                    {
                        return None;
                    }
                    Action::Sync { .. } => Moment::Flush(call.volume),
                    Action::Fail { .. } => Moment::Error(call.volume),
                    action => {
                        let size = if let Action::Write { bytes, .. } = action {
                            bytes.end - bytes.start
                        } else {
                            0
                        };
                        Moment::Write(
                            call.volume,
                            size,
                            *unflushed.get(&Position(at)).unwrap_or(&WriteFate::Durable),
                        )
                    }
                },
                Event::Flush { volume, .. } => Moment::Flush(volume),
                Event::Failed { volume, .. } if !scenario.is_posix() => Moment::Error(volume),
                Event::Ack { op } => Moment::Ack(ops.contains(&op)),
                _ => return None,
            };
            Some((Position(at), entry.micros, moment))
        });
        let latest: Vec<_> = moments.take(EVENTS_MAX).collect();
        let earlier_by =
            |&(_, micros, moment): &(_, u64, Moment)| (latest[0].1.saturating_sub(micros), moment);
        let roots = scenario.shown_roots();
        let calls = recording.as_posix().map(|recording| {
            let story = Story { recording, state: &case.state, roots: &roots, ack: "" };
            let told = story.tell(&latest.iter().map(|(at, ..)| *at).collect());
            let words =
                |at| told.get(at).map(|call: &ToldCall| format!("{} {}", call.verb, call.object));
            latest.iter().rev().map(|(at, ..)| words(at).unwrap_or_default()).collect()
        });
        let FateCounts { kept, dropped, torn } = recording.count_fates(&case.state);
        EventsBeforeCut {
            phase: PhaseV1::of(&case.phase),
            volumes: scenario.volumes.keys().cloned().collect(),
            events: latest.iter().rev().map(earlier_by).collect(),
            calls: calls.unwrap_or_default(),
            kept,
            dropped,
            torn,
        }
    }
}

/// What became of each write or call that was at risk.
fn fates(CrashCase { recording, state, .. }: &CrashCase) -> BTreeMap<Position, WriteFate> {
    match recording {
        Recording::Block(disks) => {
            let of_write = |(volume, write, fate): (usize, usize, Fate)| {
                let fate = match fate {
                    Fate::Kept => WriteFate::Kept,
                    Fate::Dropped => WriteFate::Dropped,
                    Fate::Torn(_) => WriteFate::Torn,
                };
                (disks.volume_logs()[volume].writes()[write].at, fate)
            };
            state.fates(disks).map(of_write).collect()
        }
        Recording::Posix(calls) => {
            let of_call = |at| match state.lost_calls().get(&at) {
                None => (at, WriteFate::Kept),
                Some(Loss::Whole) => (at, WriteFate::Dropped),
                Some(Loss::Blocks(_)) => (at, WriteFate::Torn),
            };
            calls.at_risk(state.cut).into_iter().map(of_call).collect()
        }
    }
}
