//! The file trace, aligned with the timeline: the files at the cut, and the times of operations.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crashfarm_core::activity::{Activity, FileCall};
use crashfarm_core::{Event, History, OpOutcome, Position, TimedEvent};

use super::clock::Clock;
use super::files::{ChangeKind, File, FileTree};

/// A file counts as a log only if it is written for every one of at least this many operations.
const LOG_OPS_MIN: usize = 5;
const CLOCKS_DISAGREE: &str = "the guest's clock did not keep pace with the host's";

pub struct AlignedTrace {
    pub clock: Clock,
    /// The earliest that the guest's clock can have shown at the cut.
    pub cut: u64,
    /// What was surely done before the cut, and surely not synced by then.
    pub surely: FileTree,
    /// What may have been done before the cut, and may not have been synced by then.
    pub perhaps: FileTree,
    /// The files at the end of the recording.
    pub in_the_end: FileTree,
    /// The times of each acknowledged operation, by its index.
    pub op_times: BTreeMap<usize, OpTimes>,
    /// The file groups that are written for every operation, as a log is.
    log_groups: BTreeSet<String>,
    /// The groups of temporary files, each with the group that it is renamed to: `state.tmp`,
    /// `state`.
    temp_groups: BTreeMap<String, String>,
}

/// An operation on the guest's clock: the earliest time of its try, and bounds on that of its ack.
#[derive(Clone)]
pub struct OpTimes {
    pub tried: u64,
    pub acked: Range<u64>,
}

impl OpTimes {
    /// Whether a call began surely before the ack, and was not surely over before the try.
    pub fn holds(&self, call: &Range<u64>) -> bool {
        self.tried <= call.end && call.start <= self.acked.start
    }
}

/// Returns a path less its digits. Files whose paths differ only in those form one group.
pub fn pattern(path: &str) -> String {
    path.chars().filter(|letter| !matches!(letter, '0'..='9' | 'A'..='F')).collect()
}

impl AlignedTrace {
    /// Aligns the trace at the end of `entries`, or says why it cannot be used. `history` is `None`
    /// if its operations are not on this timeline.
    pub fn new(
        roots: &[String],
        entries: &[TimedEvent],
        history: Option<&History>,
        cut: Position,
    ) -> Result<AlignedTrace, String> {
        let Some(TimedEvent { event: Event::Files(trace), .. }) = entries.last() else {
            return Err("the recording has no trace of the files".to_owned());
        };
        let all = trace.batches.iter().flat_map(|(_, batch)| &batch.calls);
        let mut calls: Vec<&FileCall> = all.collect();
        calls.sort_by_key(|call| call.during.start);
        for call in &calls {
            if let Activity::Incomplete(reason) = &call.what {
                return Err(format!("the trace of the files is incomplete: {reason}"));
            }
        }
        let clock = Clock::new(entries, trace, roots.len());
        let guest_time = |at: Position| {
            entries
                .get(at.0)
                .and_then(|entry| clock.guest_time(entry.micros))
                .ok_or(CLOCKS_DISAGREE)
        };
        let reported_by_guest = history.is_some_and(|history| history.reported_by_guest);
        let mut op_times = BTreeMap::new();
        for (index, op) in history.iter().flat_map(|history| &history.ops).enumerate() {
            if let Some(end) = op.end.filter(|end| end.outcome == OpOutcome::Acked) {
                // A guest's own line may arrive any time after the writes that it announces.
                let tried = if reported_by_guest { 0 } else { guest_time(op.tried)?.start };
                op_times.insert(index, OpTimes { tried, acked: guest_time(end.at)? });
            }
        }
        let cut = guest_time(cut)?;
        let in_the_end = FileTree::at(roots, &calls, u64::MAX, u64::MAX);
        let renames = in_the_end.moves.iter().filter_map(|change| match &change.kind {
            ChangeKind::Renamed { from } => Some((pattern(from), pattern(&change.path))),
            _ => None,
        });
        let mut aligned = AlignedTrace {
            cut: cut.start,
            surely: FileTree::at(roots, &calls, cut.start, cut.end),
            perhaps: FileTree::at(roots, &calls, cut.end, cut.start),
            temp_groups: renames.filter(|(from, to)| from != to).collect(),
            clock,
            in_the_end,
            op_times,
            log_groups: BTreeSet::new(),
        };
        aligned.log_groups = aligned.find_log_groups();
        Ok(aligned)
    }

    pub fn group(&self, path: &str) -> String {
        let own = pattern(path);
        self.temp_groups.get(&own).cloned().unwrap_or(own)
    }

    pub fn is_temp_file(&self, path: &str) -> bool {
        self.temp_groups.contains_key(&pattern(path))
    }

    pub fn is_log_like(&self, path: &str) -> bool {
        self.log_groups.contains(&self.group(path))
    }

    pub fn has_log_files(&self) -> bool {
        !self.log_groups.is_empty()
    }

    /// Returns the groups of the files that pass `test` at the end of the recording.
    pub fn groups(&self, test: impl Fn(&File) -> bool) -> BTreeSet<String> {
        let chosen = self.in_the_end.all.iter().filter(|file| test(file));
        chosen.map(|file| self.group(&file.path)).collect()
    }

    fn find_log_groups(&self) -> BTreeSet<String> {
        let mut writes: BTreeMap<String, Vec<&Range<u64>>> = BTreeMap::new();
        for file in &self.in_the_end.all {
            writes.entry(self.group(&file.path)).or_default().extend(&file.writes);
        }
        writes.retain(|_, writes| {
            writes.sort_by_key(|write| write.end);
            let is_written_for = |span: &OpTimes| {
                let later = &writes[writes.partition_point(|write| write.end < span.tried)..];
                later.iter().any(|write| write.start <= span.acked.end)
            };
            // Without the times of tries, require at least as many writes as operations.
            let has_no_try_times = self.op_times.values().all(|span| span.tried == 0);
            self.op_times.len() >= LOG_OPS_MIN
                && !(has_no_try_times && writes.len() < self.op_times.len())
                && self.op_times.values().all(is_written_for)
        });
        writes.into_keys().collect()
    }
}
