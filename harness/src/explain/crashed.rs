//! The files of the crash state as a guest saw them, and which writes had got as far as the disk.

use std::collections::BTreeMap;
use std::ops::Range;

use crashfarm_core::{CrashCase, Fate};

use super::aligned::AlignedTrace;
use super::files::Change;
use super::mention::mentioned;
use super::places::{Listing, parts};
use crate::scenario::Scenario;
use crate::settings::Filesystem;

#[derive(Default)]
pub struct CrashedFiles {
    pub files: Listing,
    /// What the logs and the files that the error names had sent to the disk, except on btrfs.
    pub sent: BTreeMap<String, Vec<SentRange>>,
}

/// A part of a file that was sent to the disk before the cut.
pub struct SentRange {
    pub bytes: Range<u64>,
    /// When it was sent, as bounds on the guest's clock.
    pub at: Range<u64>,
    pub fate: Fate,
}

impl CrashedFiles {
    pub fn new(
        files: Listing,
        scenario: &Scenario,
        case: &CrashCase,
        trace: &AlignedTrace,
        error_text: &str,
    ) -> CrashedFiles {
        let (roots, volumes) = (scenario.mount_points(), Vec::from_iter(scenario.volumes.values()));
        let named = mentioned(error_text, &files.keys().map(String::as_str).collect());
        let is_wanted = |path: &str| named.contains(path) || trace.is_log_like(path);
        let sent_of = |path: &String| {
            let volume = roots.iter().position(|root| path.starts_with(&format!("{root}/")))?;
            if volumes[volume].fs == Filesystem::Btrfs || !is_wanted(path) {
                return None;
            }
            let log = &case.recording.as_block()?.volume_logs()[volume];
            let mut sent = Vec::new();
            for (index, write) in log.writes()[..log.issued(case.state.cut)].iter().enumerate() {
                for (_, bytes) in parts(&files[path], &[write.sectors]) {
                    let at = trace.clock.guest_time(case.recording.entries()[write.at.0].micros)?;
                    let fate = case.state.volumes[volume].fate(log, index);
                    sent.push(SentRange { bytes, at, fate });
                }
            }
            Some((path.clone(), sent))
        };
        CrashedFiles { sent: files.keys().filter_map(sent_of).collect(), files }
    }

    /// Whether some bytes of a write have no disk block in the crash state.
    pub fn lacks_blocks(&self, change: &Change) -> bool {
        let extents = self.files.get(&change.path).into_iter().flat_map(|file| &file.extents);
        let placed = extents.map(|extent| {
            let length = extent.disk_bytes.end - extent.disk_bytes.start;
            extent.file_offset..extent.file_offset + length
        });
        matches!(coverage(change, placed), Coverage::None | Coverage::Part)
    }

    /// Whether writeback had sent the disk only a part of a write, which tears it as a crash can.
    pub fn is_half_sent(&self, change: &Change) -> bool {
        let sent = self.since(&change.path, change.during.start).map(|range| range.bytes.clone());
        coverage(change, sent) == Coverage::Part
    }

    /// Whether some of a write is surely not in the crash state.
    pub fn lacks(&self, change: &Change) -> bool {
        let there =
            self.since(&change.path, change.during.start).filter(|it| it.fate != Fate::Dropped);
        self.sent.contains_key(&change.path)
            && coverage(change, there.map(|range| range.bytes.clone())) != Coverage::All
    }

    /// Whether something that the file was sent after `time` may be in the crash state.
    pub fn may_hold_since(&self, path: &str, time: u64) -> bool {
        !self.sent.contains_key(path)
            || self.since(path, time).any(|range| range.fate != Fate::Dropped)
    }

    /// Whether something that it was sent after `time` is surely there, and no write of it is torn.
    pub fn holds_since(&self, path: &str, time: u64) -> bool {
        self.since(path, time).any(|range| range.fate == Fate::Kept && range.at.start >= time)
            && !self.since(path, 0).any(|range| matches!(range.fate, Fate::Torn(_)))
    }

    fn since(&self, path: &str, time: u64) -> impl Iterator<Item = &SentRange> {
        self.sent.get(path).into_iter().flatten().filter(move |range| range.at.end >= time)
    }
}

#[derive(PartialEq)]
enum Coverage {
    None,
    Part,
    All,
}

/// How much of a write the ranges cover.
fn coverage(change: &Change, ranges: impl Iterator<Item = Range<u64>>) -> Coverage {
    let Some(bytes) = change.kind.bytes() else { return Coverage::All };
    let mut ranges: Vec<_> =
        ranges.filter(|it| it.start < bytes.end && bytes.start < it.end).collect();
    ranges.sort_by_key(|range| range.start);
    let extend =
        |end: u64, range: &Range<u64>| if range.start <= end { end.max(range.end) } else { end };
    match ranges.iter().fold(bytes.start, extend) {
        _ if ranges.is_empty() => Coverage::None,
        end if end < bytes.end => Coverage::Part,
        _ => Coverage::All,
    }
}
