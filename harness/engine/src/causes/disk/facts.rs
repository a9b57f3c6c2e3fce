//! What the disks' timeline alone says of a crash: the lost operation, and the flushes.

use crashfarm_core::{
    CacheMode, CrashCase, CrashState, DiskRecording, Event, FateCounts, Kind, Phase, Position,
    Timeline, Violation,
};
use crashfarm_scenario::Scenario;

#[derive(Clone, Debug)]
pub struct LostOp {
    /// The operation's index in the history.
    pub op: usize,
    pub key: String,
    /// The time from its ack to the cut. `None` if the ack is not on this timeline before the cut.
    pub micros_before_cut: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct VolumeAtCut {
    pub path: String,
    pub cache: CacheMode,
    /// The time from its last flush to the cut. `None` if the recording has no such flush.
    pub last_flush_micros_before_cut: Option<u64>,
    pub unflushed: u64,
    pub dropped: u64,
    pub torn: u64,
}

/// Returns the time from an event to the cut. A cut at the end has the time of the last event.
fn micros_before(recording: &Timeline, at: Position, cut: Position) -> Option<u64> {
    let entries = recording.entries();
    let power_went = entries.get(cut.0).or(entries.last())?.micros;
    Some(power_went.saturating_sub(entries.get(at.0).filter(|_| at < cut)?.micros))
}

pub fn lost_op(case: &CrashCase, violation: &Violation) -> Option<LostOp> {
    let rows = violation.differences.iter().filter(|_| violation.kind == Kind::LostAck);
    let acks = rows.filter_map(|row| Some((case.history.ops.get(row.op?)?.end?.at, row.op?, row)));
    let (acked, op, row) = acks.min_by_key(|(acked, ..)| *acked)?;
    Some(LostOp {
        op,
        key: row.key.clone(),
        micros_before_cut: micros_before(&case.recording, acked, case.state.cut)
            .filter(|_| case.phase == Phase::Workload),
    })
}

pub fn volumes(
    scenario: &Scenario,
    recording: &DiskRecording,
    state: &CrashState,
) -> Vec<VolumeAtCut> {
    let cut = state.cut;
    let volumes = scenario.volumes.values().zip(scenario.mount_points()).enumerate().map(
        |(index, (volume, path))| {
            let last_flush = recording.events().rfind(|(at, event)| {
                *at < cut && matches!(event, Event::Flush { volume, .. } if *volume == index)
            });
            let FateCounts { kept, dropped, torn } = state.count_fates(recording, |it| it == index);
            VolumeAtCut {
                path,
                cache: volume.cache,
                last_flush_micros_before_cut: last_flush
                    .and_then(|(at, _)| micros_before(recording, at, cut)),
                unflushed: kept + dropped + torn,
                dropped,
                torn,
            }
        },
    );
    volumes.collect()
}
