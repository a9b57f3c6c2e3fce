//! The files of the crash state as a guest saw them, and which writes had got as far as the disk.

use std::collections::BTreeMap;
use std::ops::Range;

use crashfarm_core::{CrashCase, Fate};

use super::files::Gap;
use super::places::{Listing, parts};
use super::story::Story;
use crate::settings::{Filesystem, Volume};

#[derive(Default)]
pub struct Crashed {
    pub files: Listing,
    /// Only for the files that were asked for, and none on btrfs.
    pub landings: BTreeMap<String, Vec<Landing>>,
}

/// A part of a file that was sent to the disk before the cut.
pub struct Landing {
    pub bytes: Range<u64>,
    /// Bounds on the guest's clock.
    pub at: Range<u64>,
    pub fate: Fate,
}

impl Crashed {
    pub fn new(
        files: Listing,
        (roots, volumes): (&[String], &[Volume]),
        case: &CrashCase,
        story: &Story,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Crashed {
        let landings_of = |path: &String| {
            let volume = roots.iter().position(|root| path.starts_with(&format!("{root}/")))?;
            if volumes[volume].fs == Filesystem::Btrfs || !is_wanted(path) {
                return None;
            }
            let log = &case.recording.volume_logs()[volume];
            let mut landings = Vec::new();
            for (index, write) in log.writes()[..log.issued(case.state.cut)].iter().enumerate() {
                for (_, bytes) in parts(&files[path], &[write.sectors]) {
                    let at = story.clock.guest_time(case.recording.entries()[write.at.0].micros)?;
                    let fate = case.state.volumes[volume].fate(log, index);
                    landings.push(Landing { bytes, at, fate });
                }
            }
            Some((path.clone(), landings))
        };
        Crashed { landings: files.keys().filter_map(landings_of).collect(), files }
    }

    /// Whether the crash state has no place at all for some bytes of a write.
    pub fn is_hollow(&self, gap: &Gap) -> bool {
        let extents = self.files.get(&gap.path).into_iter().flat_map(|file| &file.extents);
        let placed = extents.map(|extent| {
            let length = extent.disk_bytes.end - extent.disk_bytes.start;
            extent.file_offset..extent.file_offset + length
        });
        matches!(share(gap, placed), Share::None | Share::Part)
    }

    /// Whether writeback had sent the disk only a part of a write, which tears it as a crash can.
    pub fn is_half_sent(&self, gap: &Gap) -> bool {
        let sent = self.since(&gap.path, gap.during.start).map(|landing| landing.bytes.clone());
        share(gap, sent) == Share::Part
    }

    /// Whether some of a write is surely not in the crash state.
    pub fn lacks(&self, gap: &Gap) -> bool {
        let there = self.since(&gap.path, gap.during.start).filter(|it| it.fate != Fate::Dropped);
        self.landings.contains_key(&gap.path)
            && share(gap, there.map(|landing| landing.bytes.clone())) != Share::All
    }

    /// Whether something that the file was sent after `time` may be in the crash state.
    pub fn may_hold_since(&self, path: &str, time: u64) -> bool {
        !self.landings.contains_key(path)
            || self.since(path, time).any(|landing| landing.fate != Fate::Dropped)
    }

    /// Whether that is surely so, and none of it is torn.
    pub fn holds_since(&self, path: &str, time: u64) -> bool {
        self.since(path, time).any(|landing| landing.fate == Fate::Kept && landing.at.start >= time)
            && !self.since(path, 0).any(|landing| matches!(landing.fate, Fate::Torn(_)))
    }

    fn since(&self, path: &str, time: u64) -> impl Iterator<Item = &Landing> {
        self.landings.get(path).into_iter().flatten().filter(move |landing| landing.at.end >= time)
    }
}

#[derive(PartialEq)]
enum Share {
    None,
    Part,
    All,
}

/// How much of a write the ranges cover.
fn share(gap: &Gap, ranges: impl Iterator<Item = Range<u64>>) -> Share {
    let Some(bytes) = gap.lapse.bytes() else { return Share::All };
    let mut ranges: Vec<_> =
        ranges.filter(|it| it.start < bytes.end && bytes.start < it.end).collect();
    ranges.sort_by_key(|range| range.start);
    let extend =
        |end: u64, range: &Range<u64>| if range.start <= end { end.max(range.end) } else { end };
    match ranges.iter().fold(bytes.start, extend) {
        _ if ranges.is_empty() => Share::None,
        end if end < bytes.end => Share::Part,
        _ => Share::All,
    }
}
