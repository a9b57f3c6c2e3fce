//! The writes that a crash dropped or tore, and the files that they belong to.
//!
//! A guest mounts a state that has kept every write, and says where its files lie. New blocks
//! have no owner there until the journal commits, so later states are asked too: but only about
//! sectors that nothing has written since, as any other may have changed hands.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Result, bail};
use crashfarm_agent::protocol::{Answer, FileLayout, Request, Selection};
use crashfarm_core::{CrashState, DiskRecording, Event, Fate, Position, Sectors, Volumes};

use crate::engine::{Boot, PreparedScenario};
use crate::scenario::Scenario;
use crate::settings::Filesystem;
use crate::target::TargetChoice;

/// A journal commits within this many flushes of a sync's first.
const FLUSHES_PER_COMMIT: usize = 3;
const POSTGRES_BLOCK_BYTES: u64 = 8192;
const POSTGRES_BLOCKS_PER_SEGMENT: u64 = 1 << 17;

/// The regular files of all volumes, by path.
type Listing = BTreeMap<String, FileLayout>;

#[derive(Clone, Debug)]
pub struct LostWrite {
    pub volume: String,
    pub sectors: Sectors,
    pub is_torn: bool,
    /// The files that lost sectors. `None` if no guest looked, and empty if no file owns them.
    pub places: Option<Vec<LostRange>>,
    pub(super) write: (usize, usize),
    pub(super) lost: Vec<Sectors>,
}

/// The part of a write that one file lost.
#[derive(Clone, Debug)]
pub struct LostRange {
    pub path: String,
    /// The range in the file, from the first byte lost to the last.
    pub bytes: Range<u64>,
    /// The torn blocks of a PostgreSQL relation, or if none is torn, the lost ones.
    pub blocks: Vec<u64>,
    pub(super) sectors: Vec<Sectors>,
}

pub fn damage(roots: &[String], disks: &DiskRecording, state: &CrashState) -> Vec<LostWrite> {
    let harmed = state.fates(disks).filter(|(.., fate)| *fate != Fate::Kept);
    let damage = harmed.map(|(volume, write, fate)| {
        let sectors = disks.volume_logs()[volume].writes()[write].sectors;
        let there = if let Fate::Torn(there) = fate { there } else { Vec::new() };
        LostWrite {
            volume: roots[volume].clone(),
            sectors,
            is_torn: !there.is_empty(),
            places: None,
            write: (volume, write),
            lost: without(&[sectors], there),
        }
    });
    damage.collect()
}

pub fn without(runs: &[Sectors], taken: Vec<Sectors>) -> Vec<Sectors> {
    let taken = Sectors::merged(taken);
    let starts = [0].into_iter().chain(taken.iter().map(|run| run.end));
    let ends = taken.iter().map(|run| run.first).chain([u64::MAX]);
    let between = starts.zip(ends).map(|(first, end)| Sectors { first, end });
    between.flat_map(|free| runs.iter().filter_map(move |run| run.overlap(free))).collect()
}

/// Mounts a state in a guest and lists its files. Returns `None` if a volume will not mount.
fn list(
    prepared: &PreparedScenario<'_>,
    recording: &DiskRecording,
    state: &CrashState,
) -> Result<Option<Listing>> {
    let session = prepared.open(Volumes::Disks(state.images(recording)?), Boot::Warm, false)?;
    if session.mount(prepared.mounts())?.is_err() {
        return Ok(None);
    }
    let mut listing = Listing::new();
    for volume in 0..state.volumes.len() {
        let request = Request::Layout { volume, select: Selection::default() };
        match session.call("asking where the files lie", request)? {
            Answer::Layout(files) => {
                listing.extend(files.into_iter().map(|file| (file.path.clone(), file)))
            }
            other => bail!("the agent answered {other:?}"),
        }
    }
    prepared.close(session).map(|()| Some(listing))
}

/// Finds the files that own each lost write. btrfs never overwrites a file's blocks, so it is skipped.
pub fn locate(
    prepared: &PreparedScenario<'_>,
    recording: &DiskRecording,
    cut: Position,
    damage: &mut [LostWrite],
) -> Result<()> {
    let volumes = Vec::from_iter(prepared.scenario.volumes.values());
    let mut open: Vec<&mut LostWrite> = damage.iter_mut().collect();
    open.retain(|damage| volumes[damage.write.0].fs != Filesystem::Btrfs);
    let committed = open.iter().map(|damage| damage.write.0).collect::<BTreeSet<_>>();
    let committed = committed.into_iter().filter_map(|volume| after_commit(recording, volume, cut));
    let mut cuts = BTreeSet::from_iter(committed);
    cuts.extend([cut, recording.last_cut()]);
    for later in cuts {
        let asked = open.iter_mut().map(|damage| (unplaced(recording, damage, cut, later), damage));
        let asked: Vec<_> = asked.filter(|(sectors, _)| !sectors.is_empty()).collect();
        if asked.is_empty() {
            continue;
        }
        let state = CrashState::uniform(recording, later, &Fate::Kept);
        let Some(listing) = list(prepared, recording, &state)? else { continue };
        for (sectors, damage) in asked {
            let root = format!("{}/", damage.volume);
            let files = listing.values().filter(|file| file.path.starts_with(&root));
            let places = files.filter_map(|file| place(prepared.scenario, file, &sectors));
            damage.places.get_or_insert_default().extend(places);
        }
    }
    Ok(())
}

fn after_commit(recording: &DiskRecording, of: usize, cut: Position) -> Option<Position> {
    let events = recording.events().take(recording.last_cut().0).skip(cut.0);
    let flushes =
        events.filter(|(_, event)| matches!(event, Event::Flush { volume, .. } if *volume == of));
    flushes.map(|(at, _)| at.next()).nth(FLUSHES_PER_COMMIT - 1)
}

/// The lost sectors that have no file yet, and that nothing writes between the two cuts.
fn unplaced(
    recording: &DiskRecording,
    damage: &LostWrite,
    cut: Position,
    later: Position,
) -> Vec<Sectors> {
    let log = &recording.volume_logs()[damage.write.0];
    let since = log.writes()[log.issued(cut)..log.issued(later)].iter();
    let placed = damage.places.iter().flatten().flat_map(|place| &place.sectors);
    let rewritten =
        since.map(|write| write.sectors).filter(|run| run.overlap(damage.sectors).is_some());
    without(&damage.lost, rewritten.chain(placed.copied()).collect())
}

/// The sectors that belong to a file, each run with its bytes in that file.
fn parts(file: &FileLayout, runs: &[Sectors]) -> Vec<(Sectors, Range<u64>)> {
    let mut parts = Vec::new();
    for extent in &file.extents {
        let Range { start, end } = extent.disk_bytes;
        let Some(on_disk) = Sectors::from_bytes(start, end - start) else { continue };
        for run in runs.iter().filter_map(|run| run.overlap(on_disk)) {
            let offset = extent.file_offset + (run.bytes().start - start);
            parts.push((run, offset..offset + run.byte_count()));
        }
    }
    parts
}

fn place(scenario: &Scenario, file: &FileLayout, lost: &[Sectors]) -> Option<LostRange> {
    let (sectors, ranges): (Vec<_>, Vec<_>) = parts(file, lost).into_iter().unzip();
    let starts = ranges.iter().map(|range| range.start);
    let bytes = starts.min()?..ranges.iter().map(|range| range.end).max()?;
    let is_postgres = matches!(scenario.target, TargetChoice::Postgres(_));
    let blocks = is_postgres.then(|| postgres_blocks(&file.path, &ranges)).flatten();
    Some(LostRange { path: file.path.clone(), bytes, blocks: blocks.unwrap_or_default(), sectors })
}

/// Returns the damaged blocks, if the path is a relation's, such as `base/5/16384_fsm`.
fn postgres_blocks(path: &str, lost: &[Range<u64>]) -> Option<Vec<u64>> {
    let (dir, name) = path.rsplit_once('/')?;
    let (fork, segment) = name.split_once('.').unwrap_or((name, "0"));
    fork.split('_').next()?.parse::<u32>().ok()?;
    if !dir.contains("/base/") && !dir.ends_with("/global") {
        return None;
    }
    let first = u64::from(segment.parse::<u32>().ok()?) * POSTGRES_BLOCKS_PER_SEGMENT;
    let mut lost_bytes: BTreeMap<u64, u64> = BTreeMap::new();
    for range in lost {
        for block in range.start / POSTGRES_BLOCK_BYTES..range.end.div_ceil(POSTGRES_BLOCK_BYTES) {
            let start = block * POSTGRES_BLOCK_BYTES;
            *lost_bytes.entry(first + block).or_default() +=
                range.end.min(start + POSTGRES_BLOCK_BYTES) - range.start.max(start);
        }
    }
    if lost_bytes.values().any(|&count| count < POSTGRES_BLOCK_BYTES) {
        lost_bytes.retain(|_, count| *count < POSTGRES_BLOCK_BYTES);
    }
    Some(lost_bytes.into_keys().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_relation_names_the_blocks_that_are_half_there() {
        let lost = [4096..3 * 8192, 5 * 8192..5 * 8192 + 512];
        assert_eq!(postgres_blocks("/data/pg/base/5/16384", &lost), Some(vec![0, 5]));
        let whole = [0..8192, 8192..16384];
        let blocks = postgres_blocks("/data/pg/global/1262_vm.1", &whole);
        assert_eq!(blocks, Some(vec![131_072, 131_073]));
        assert_eq!(postgres_blocks("/data/pg/pg_xact/0000", &lost), None);
        assert_eq!(postgres_blocks("/data/pg/global/pg_control", &lost), None);
    }

    #[test]
    fn the_lost_sectors_are_those_between_the_kept() {
        let run = |first, end| Sectors { first, end };
        let lost = without(&[run(8, 24)], vec![run(16, 20), run(0, 10)]);
        assert_eq!(lost, [run(10, 16), run(20, 24)]);
    }
}
