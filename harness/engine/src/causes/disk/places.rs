//! The writes that a crash dropped or tore, and the files that they belong to.
//!
//! A guest mounts a state that has kept every write, and says where its files lie. New blocks
//! have no owner there until the journal commits, so later states are asked too: but only about
//! sectors that nothing has written since, as any other may have changed hands.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;
use crashfarm_agent::protocol::FileLayout;
use crashfarm_config::settings::Filesystem;
use crashfarm_core::{CrashState, DiskRecording, Event, Fate, Image, Position, Sectors};
use crashfarm_scenario::Scenario;

/// A journal commits within this many flushes of a sync's first.
const FLUSHES_PER_COMMIT: usize = 3;

/// It tells the regular files on some disks, by path. `None` if one of those will not mount.
type FilesOn<'a> = &'a dyn Fn(Vec<Image>) -> Result<Option<BTreeMap<String, FileLayout>>>;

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
    /// The damaged blocks, if the target has numbers of its own for those of this file.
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

/// Finds the files that own each lost write. btrfs never overwrites a file's blocks, so it is skipped.
pub fn locate(
    (scenario, files_on): (&Scenario, FilesOn<'_>),
    recording: &DiskRecording,
    cut: Position,
    damage: &mut [LostWrite],
) -> Result<()> {
    let volumes = Vec::from_iter(scenario.volumes.values());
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
        let Some(listing) = files_on(state.images(recording)?)? else { continue };
        for (sectors, damage) in asked {
            let root = format!("{}/", damage.volume);
            let files = listing.values().filter(|file| file.path.starts_with(&root));
            let places = files.filter_map(|file| place(scenario, file, &sectors));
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
    let blocks = scenario.target.damaged_blocks(&file.path, &ranges);
    Some(LostRange { path: file.path.clone(), bytes, blocks: blocks.unwrap_or_default(), sectors })
}

#[test]
fn the_lost_sectors_are_those_between_the_kept() {
    let run = |first, end| Sectors { first, end };
    let lost = without(&[run(8, 24)], vec![run(16, 20), run(0, 10)]);
    assert_eq!(lost, [run(10, 16), run(20, 24)]);
}
