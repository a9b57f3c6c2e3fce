//! What a stored case must satisfy before the judge or an explanation may index into it.

use anyhow::{Context, Result, ensure};
use crashfarm_core::{
    CrashCase, Event, Phase, Position, SECTOR_BYTES, Sectors, TimedEvent, Violation,
};

/// A bound on positions that no recording comes near, and below which nothing overflows.
const POSITION_MAX: Position = Position(u32::MAX as usize);

/// Checks a timeline before it is indexed, which takes memory in proportion to its writes.
pub fn timeline(entries: &[TimedEvent], payload_bytes: u64) -> Result<()> {
    ensure!(entries.is_sorted_by_key(|entry| entry.micros), "its timeline runs backwards");
    let is_sane = |run: Sectors| run.first <= run.end && run.end <= u64::MAX / SECTOR_BYTES;
    let mut unclaimed_bytes = payload_bytes;
    for (at, entry) in entries.iter().enumerate() {
        if let Event::Write { sectors, .. } | Event::Failed { sectors: Some(sectors), .. } =
            entry.event
        {
            ensure!(is_sane(sectors), "event {at} names impossible sectors");
        }
        if let Event::Write { sectors, payload: Some(_), .. } = entry.event {
            unclaimed_bytes = (unclaimed_bytes.checked_sub(sectors.byte_count()))
                .with_context(|| format!("the bytes of event {at} are missing"))?;
        }
    }
    Ok(())
}

pub fn case(case: &CrashCase, violation: &Violation) -> Result<()> {
    let CrashCase { recording, state, history, phase, .. } = case;
    recording.check(state).context("its crash state breaks the fault model")?;
    ensure!(state.cut >= recording.first_cut(), "its cut lies before the promise starts");

    // The history of a crash in recovery belongs to an earlier recording, which is not kept.
    let end = match phase {
        Phase::Recovery { .. } => POSITION_MAX,
        Phase::Setup | Phase::FirstStart | Phase::Workload => Position(recording.entries().len()),
    };
    ensure!(case.history_cut() <= end, "its cut lies after its history");
    ensure!(history.ops.is_sorted_by_key(|op| op.tried), "its history is out of order");
    for (index, op) in history.ops.iter().enumerate() {
        let ended = op.end.map_or(op.tried, |end| end.at);
        ensure!(
            op.tried <= ended && op.last_event() < end,
            "operation {index} lies outside the timeline"
        );
    }

    let on_timeline = recording.events().filter_map(|(_, event)| match event {
        Event::Try { op } | Event::Ack { op } | Event::Nack { op } => Some(*op),
        _ => None,
    });
    for op in on_timeline.chain(violation.differences.iter().filter_map(|row| row.op)) {
        ensure!(op < history.ops.len(), "it names operation {op}, which its history lacks");
    }
    ensure!(
        violation.differences.len() <= violation.difference_count,
        "its violation lists more rows than it counts"
    );
    Ok(())
}
