//! The last events before the cut of a finding, for report.html to draw.
//!
//! It is kept with the finding and not with the run, since shrinking changes the state.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::disk::{Event, Fate, Position};
use crate::judge::Violation;
use crate::run::{Case, Phase};
use crate::scenario::Scenario;

const EVENTS_MAX: usize = 48;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CloseUp {
    pub phase: Phase,
    pub volumes: Vec<String>,
    /// Each with how many microseconds before the last one it happened.
    pub events: Vec<(u64, Moment)>,
    /// Of all unflushed writes, in view or not.
    pub kept: u64,
    pub dropped: u64,
    pub torn: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Moment {
    /// A volume, a size in bytes, and what became of it.
    Write(usize, u64, Survival),
    Flush(usize),
    Error(usize),
    /// Whether the finding names this operation.
    Ack(bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Survival {
    Durable,
    Kept,
    Dropped,
    Torn,
}

impl CloseUp {
    /// Its name in a finding's folder.
    pub const FILE: &str = "close-up.json";

    pub fn new(scenario: &Scenario, case: &Case, violation: &Violation) -> CloseUp {
        let ops: Vec<usize> = violation.differences.iter().flat_map(|row| row.op).collect();
        let recording = &case.recording;
        let survival = |(volume, write, fate): (usize, usize, Fate)| {
            let survival = match fate {
                Fate::Kept => Survival::Kept,
                Fate::Dropped => Survival::Dropped,
                Fate::Torn(_) => Survival::Torn,
            };
            (recording.tracks()[volume].writes()[write].at, survival)
        };
        let unflushed: BTreeMap<Position, Survival> =
            case.state.fates(recording).map(survival).collect();
        let before = recording.entries()[..case.state.cut.0].iter().enumerate().rev();
        let moments = before.filter_map(|(at, entry)| {
            let moment = match entry.event {
                Event::Write { volume, sectors, .. } => {
                    let survival = unflushed.get(&Position(at)).unwrap_or(&Survival::Durable);
                    Moment::Write(volume, sectors.byte_count(), *survival)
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
        let count = |wanted| unflushed.values().filter(|&&found| found == wanted).count() as u64;
        CloseUp {
            phase: case.phase,
            volumes: scenario.volumes.keys().cloned().collect(),
            events: latest.iter().rev().map(earlier_by).collect(),
            kept: count(Survival::Kept),
            dropped: count(Survival::Dropped),
            torn: count(Survival::Torn),
        }
    }
}
