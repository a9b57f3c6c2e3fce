//! What report.html draws of one run, kept beside summary.json so that it can be drawn again.
//!
//! Its size depends on the number of volumes, and not on that of events or states: the timeline is
//! summed into [`COLUMNS`] equal spans of time, and the times of states into a few figures.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crashfarm_config::settings::{CrashBy, Filesystem};
use crashfarm_core::StateSort;
use crashfarm_core::{
    Action, CacheMode, CheckedState, CrashCase, Event, Mark, Phase, Promise, StateTimes,
    UnflushedPolicy, text,
};
use crashfarm_scenario as scenario;
use crashfarm_scenario::{Command, RunOutcome};
use serde::{Deserialize, Serialize};

use crate::stored::{MarkV1, Stored as _};

pub const COLUMNS: usize = 240;
const HISTOGRAM_BARS: usize = 32;
const MARKS_MAX: usize = 32;
/// These three keep a detail within what the report reads of one.
const OTHER_TIMELINES_MAX: usize = 4;
const COMMANDS_MAX: usize = 24;
const COMMAND_BYTES_MAX: usize = 4 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Detail {
    pub description: String,
    pub promise: Promise,
    pub crash_by: CrashBy,
    pub volumes: Vec<ChartedVolume>,
    /// The first recording, or that of the last round. `None` if the run ended before it had one.
    pub timeline: Option<TimelineChart>,
    /// The other recordings that findings come from.
    #[serde(default)]
    pub other_timelines: Vec<OtherTimeline>,
    #[serde(default)]
    pub commands: Vec<Command>,
    /// The counts of states by treatment, or by phase for those outside the workload.
    pub states: BTreeMap<String, Score>,
    pub steps: Vec<StepTimes>,
    /// How many recoveries took how long, in equal spans from the shortest to the longest.
    pub recoveries: Vec<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChartedVolume {
    pub name: String,
    pub fs: Filesystem,
    pub cache: CacheMode,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OtherTimeline {
    /// The signatures of the findings that come from it.
    pub signatures: Vec<String>,
    /// What sets the recording apart, in words.
    pub conditions: String,
    pub chart: TimelineChart,
}

/// One recording. Every list of numbers has one for each column.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TimelineChart {
    pub micros: u64,
    /// One for each volume.
    pub lanes: Vec<Lane>,
    pub acks: Vec<u64>,
    /// The highest reading in each column that has one.
    pub dirty_kib: Vec<Option<u64>>,
    /// The states that passed. A crash in recovery counts at the cut that it was recovering from.
    pub passed: Vec<u64>,
    pub failed: Vec<u64>,
    pub marks: Vec<(usize, MarkV1)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lane {
    pub writes: u64,
    pub bytes: Vec<u64>,
    pub flushes: Vec<u64>,
    /// Requests that a fault answered with an error.
    pub errors: Vec<u64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Score {
    pub passed: u64,
    pub failed: u64,
}

/// How long one step of checking a state took, in microseconds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepTimes {
    pub name: String,
    pub least: u64,
    pub median: u64,
    pub p95: u64,
    pub most: u64,
}

impl Detail {
    pub const RECOVERY: &str = "start and recover";

    pub fn new(outcome: &RunOutcome) -> Detail {
        let scenario = &outcome.scenario;
        let mut states: BTreeMap<String, Score> = BTreeMap::new();
        for (sort, count) in &outcome.results.states.counts {
            let score = states.entry(class_of(sort).to_owned()).or_default();
            *if sort.has_failed { &mut score.failed } else { &mut score.passed } += count;
        }
        let volumes = scenario.volumes.iter();
        Detail {
            description: text::excerpt(&crashfarm_config::secrets::mask(&scenario.description)),
            promise: scenario.promise,
            crash_by: scenario.crash.by,
            volumes: volumes
                .map(|(name, volume)| ChartedVolume {
                    name: name.clone(),
                    fs: volume.fs,
                    cache: volume.cache,
                })
                .collect(),
            timeline: outcome.results.recorded.as_ref().map(|it| TimelineChart::new(it, outcome)),
            other_timelines: other_timelines(outcome),
            commands: scenario::commands(scenario)
                .into_iter()
                .take(COMMANDS_MAX)
                .map(clip)
                .collect(),
            states,
            steps: steps(&outcome.results.states.first),
            recoveries: histogram(&sorted_micros(&outcome.results.states.first, |times| {
                times.recover
            })),
        }
    }
}

fn clip(mut command: Command) -> Command {
    if command.text.len() > COMMAND_BYTES_MAX {
        command.text.truncate(command.text.floor_char_boundary(COMMAND_BYTES_MAX));
        command.text.push('…');
    }
    command
}

/// A crash in recovery keeps only the recording of that recovery, which no chart is made of.
fn other_timelines(outcome: &RunOutcome) -> Vec<OtherTimeline> {
    let is_same = |one: &CrashCase, other: &CrashCase| Arc::ptr_eq(&one.history, &other.history);
    let mut others: Vec<(&CrashCase, Vec<String>)> = Vec::new();
    for finding in &outcome.results.findings {
        let case = &finding.case;
        let is_first = outcome.results.recorded.as_ref().is_some_and(|it| is_same(it, case));
        match others.iter_mut().find(|(other, _)| is_same(other, case)) {
            Some((_, signatures)) => signatures.push(finding.signature.clone()),
            None if is_first || matches!(case.phase, Phase::Recovery { .. }) => {}
            None => others.push((case, vec![finding.signature.clone()])),
        }
    }
    let timeline = |(case, signatures): (&CrashCase, _)| {
        let part = match case.phase {
            Phase::Setup => "the setup, with ",
            Phase::FirstStart => "the first start, with ",
            Phase::Workload | Phase::Recovery { .. } => "",
        };
        let conditions = format!("{part}{}", case.conditions);
        OtherTimeline { signatures, conditions, chart: TimelineChart::new(case, outcome) }
    };
    others.into_iter().take(OTHER_TIMELINES_MAX).map(timeline).collect()
}

fn class_of(state: &StateSort) -> &'static str {
    match (state.phase, state.treatment) {
        (Phase::Setup, _) => "crash in setup",
        (Phase::FirstStart, _) => "crash in the first start",
        (Phase::Recovery { .. }, _) => "crash in recovery",
        _ if state.is_second_crash => "crash after a restart",
        (Phase::Workload, None) => "nothing unflushed",
        (Phase::Workload, Some(UnflushedPolicy::Keep)) => "unflushed kept",
        (Phase::Workload, Some(UnflushedPolicy::Drop)) => "unflushed dropped",
        (Phase::Workload, Some(UnflushedPolicy::Reorder)) => "unflushed reordered",
        (Phase::Workload, Some(UnflushedPolicy::Tear)) => "unflushed torn",
    }
}

impl TimelineChart {
    /// Charts the recording of a case, with the run's states that come from it.
    fn new(case: &CrashCase, outcome: &RunOutcome) -> TimelineChart {
        let (recording, volumes) = (&case.recording, outcome.scenario.volumes.len());
        let entries = &recording.entries()[..recording.last_cut().0];
        let began = entries.first().map_or(0, |entry| entry.micros);
        let micros = entries.last().map_or(0, |entry| entry.micros.saturating_sub(began));
        let column = |at: u64| {
            let column = at.saturating_sub(began) * COLUMNS as u64 / (micros + 1);
            (column as usize).min(COLUMNS - 1)
        };
        let zeroes = || vec![0; COLUMNS];
        let lane = Lane { writes: 0, bytes: zeroes(), flushes: zeroes(), errors: zeroes() };
        let mut timeline = TimelineChart {
            micros,
            lanes: vec![lane; volumes],
            acks: zeroes(),
            dirty_kib: vec![None; COLUMNS],
            passed: zeroes(),
            failed: zeroes(),
            marks: Vec::new(),
        };
        for entry in entries {
            timeline.add(column(entry.micros), &entry.event);
        }
        for state in outcome.results.states.first.iter().filter(|state| state.is_of(case)) {
            let cut = match state.phase {
                Phase::Setup | Phase::FirstStart | Phase::Workload => state.cut,
                Phase::Recovery { workload_cut, .. } => workload_cut,
            };
            let before = entries[..cut.0.min(entries.len())].last();
            let cuts =
                if state.kinds.is_empty() { &mut timeline.passed } else { &mut timeline.failed };
            cuts[before.map_or(0, |entry| column(entry.micros))] += 1;
        }
        timeline
    }

    fn add(&mut self, column: usize, event: &Event) {
        match *event {
            Event::Write { volume, sectors, .. } => {
                self.lanes[volume].writes += 1;
                self.lanes[volume].bytes[column] += sectors.byte_count();
            }
            Event::Flush { volume, .. } => self.lanes[volume].flushes[column] += 1,
            Event::Call(ref call) => match &call.action {
                Action::Write { bytes, .. } => {
                    self.lanes[call.volume].writes += 1;
                    self.lanes[call.volume].bytes[column] += bytes.end - bytes.start;
                }
                Action::Sync { .. } => self.lanes[call.volume].flushes[column] += 1,
                _ => {}
            },
            Event::Failed { volume, .. } => self.lanes[volume].errors[column] += 1,
            Event::Ack { .. } => self.acks[column] += 1,
            Event::Dirty { kib } => self.dirty_kib[column] = self.dirty_kib[column].max(Some(kib)),
            Event::Mark(mark @ Mark::Member { .. }) if self.marks.len() < MARKS_MAX => {
                self.marks.push((column, MarkV1::of(&mark)))
            }
            Event::Mark(
                mark @ (Mark::PromiseStarts | Mark::OutOfSpace { .. } | Mark::Killed | Mark::Sync),
            ) => {
                // The last start of the promise counts, and the first time that space ran out.
                let mark = MarkV1::of(&mark);
                self.marks.retain(|(_, known)| *known != mark || mark != MarkV1::PromiseStarts);
                if self.marks.len() < MARKS_MAX && self.marks.iter().all(|known| known.1 != mark) {
                    self.marks.push((column, mark));
                }
            }
            _ => {}
        }
    }
}

fn sorted_micros(states: &[CheckedState], time: fn(&StateTimes) -> Duration) -> Vec<u64> {
    let mut micros: Vec<u64> =
        states.iter().map(|state| time(&state.times).as_micros() as u64).collect();
    micros.sort_unstable();
    micros
}

/// In seconds. A library recovers in its dump, so that counts too.
pub(super) fn median_recovery(states: &[CheckedState]) -> Option<f64> {
    let mut micros = sorted_micros(states, |times| times.recover + times.dump);
    // A state that was inferred took no time.
    micros.retain(|&it| it > 0);
    micros.get(micros.len() / 2).map(|&it| it as f64 / 1e6)
}

fn steps(states: &[CheckedState]) -> Vec<StepTimes> {
    let step = |name: &str, micros: Vec<u64>| {
        let (&least, &most) = micros.first().zip(micros.last())?;
        let percentile = |percent: usize| micros[(micros.len() * percent).div_ceil(100) - 1];
        Some(StepTimes {
            name: name.into(),
            least,
            median: percentile(50),
            p95: percentile(95),
            most,
        })
    };
    let mut writing = sorted_micros(states, |times| times.write_after);
    // Most states get no further writes.
    writing.retain(|&micros| micros > 0);
    let steps = [
        step("get a machine", sorted_micros(states, |times| times.build + times.boot)),
        step("mount", sorted_micros(states, |times| times.mount)),
        step(Detail::RECOVERY, sorted_micros(states, |times| times.recover)),
        step("dump and check", sorted_micros(states, |times| times.dump + times.judge)),
        step("write after recovery", writing),
    ];
    steps.into_iter().flatten().collect()
}

fn histogram(sorted: &[u64]) -> Vec<u64> {
    let Some((least, most)) = sorted.first().zip(sorted.last()) else { return Vec::new() };
    let mut bars = vec![0; HISTOGRAM_BARS];
    for value in sorted {
        bars[((value - least) * HISTOGRAM_BARS as u64 / (most - least + 1)) as usize] += 1;
    }
    bars
}
