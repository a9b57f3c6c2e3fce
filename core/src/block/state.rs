//! What a crash state means for disks: which writes survive, and whether that is possible.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::image::{Image, Layer};
use super::recording::{DiskRecording, VolumeLog};
use crate::sectors::Sectors;
use crate::state::{CrashState, FateCounts, Survivors};
use crate::timeline::Position;
use crate::words::UnflushedPolicy;

/// What a crash does to one unflushed write.
#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Kept,
    Dropped,
    /// Only these sectors of the write are there.
    Torn(Vec<Sectors>),
}

impl Survivors {
    /// Asks for the fate of each unflushed write, in order.
    pub fn choose(
        log: &VolumeLog,
        cut: Position,
        mut fate_of: impl FnMut(usize) -> Fate,
    ) -> Survivors {
        let unflushed = log.unflushed(cut);
        let mut survivors =
            Survivors { intact_prefix: unflushed.start, kept_after_prefix: BTreeMap::new() };
        for write in unflushed {
            let all = vec![log.writes()[write].sectors];
            let there = match fate_of(write) {
                Fate::Kept => all.clone(),
                Fate::Dropped => continue,
                Fate::Torn(sectors) => Sectors::merged(sectors),
            };
            if there == all && survivors.intact_prefix == write {
                survivors.intact_prefix += 1;
            } else if !there.is_empty() {
                survivors.kept_after_prefix.insert(write, there);
            }
        }
        survivors
    }

    pub fn fate(&self, log: &VolumeLog, write: usize) -> Fate {
        match self.kept_after_prefix.get(&write) {
            _ if write < self.intact_prefix => Fate::Kept,
            None => Fate::Dropped,
            Some(there) if *there == [log.writes()[write].sectors] => Fate::Kept,
            Some(there) => Fate::Torn(there.clone()),
        }
    }

    fn check(&self, log: &VolumeLog, cut: Position) -> Result<()> {
        let unflushed = log.unflushed(cut);
        ensure!(
            self.intact_prefix >= unflushed.start,
            "it loses write {}, which was durable",
            self.intact_prefix
        );
        ensure!(self.intact_prefix <= unflushed.end, "it keeps a write from after the cut");
        for (&index, there) in &self.kept_after_prefix {
            ensure!(
                (self.intact_prefix..unflushed.end).contains(&index),
                "write {index} is not in flight"
            );
            let write = log.writes()[index];
            for &run in there {
                ensure!(
                    write.sectors.overlap(run) == Some(run),
                    "it changes bytes outside write {index}"
                );
                for bound in [run.first, run.end] {
                    let is_edge = bound == write.sectors.first || bound == write.sectors.end;
                    let may_tear = !write.whole && bound.is_multiple_of(log.atomic_sectors);
                    ensure!(is_edge || may_tear, "write {index} cannot tear at sector {bound}");
                }
            }
        }
        Ok(())
    }

    pub(super) fn image(&self, log: &VolumeLog) -> Image {
        let mut layer = Layer::over(log.image(self.intact_prefix), log.layer.store().clone());
        for (&write, there) in &self.kept_after_prefix {
            for &sectors in there {
                layer.push(log.layer.extents()[write].part(sectors));
            }
        }
        layer.into_image()
    }
}

impl CrashState {
    /// The state in which every unflushed write meets the same fate.
    pub fn uniform(recording: &DiskRecording, cut: Position, fate: &Fate) -> CrashState {
        let survivors = |log| Survivors::choose(log, cut, |_| fate.clone());
        CrashState::of_disks(cut, recording.volume_logs().iter().map(survivors).collect())
    }

    /// Fails unless a disk that obeys the fault model could be in this state.
    pub fn check(&self, recording: &DiskRecording) -> Result<()> {
        ensure!(self.cut <= recording.last_cut(), "the cut lies after the recording");
        ensure!(self.lost_calls().is_empty(), "a disk knows no file calls");
        ensure!(
            self.volumes().len() == recording.volume_logs().len(),
            "the number of volumes is wrong"
        );
        let mut volumes = self.volumes().iter().zip(recording.volume_logs());
        volumes.try_for_each(|(survivors, log)| survivors.check(log, self.cut))
    }

    /// The disks. No payload is copied.
    pub fn images(&self, recording: &DiskRecording) -> Result<Vec<Image>> {
        self.check(recording).context("the crash state breaks the fault model")?;
        let volumes = self.volumes().iter().zip(recording.volume_logs());
        Ok(volumes.map(|(survivors, log)| survivors.image(log)).collect())
    }

    /// Every unflushed write as its volume, its index and its fate.
    pub fn fates<'a>(
        &'a self,
        recording: &'a DiskRecording,
    ) -> impl Iterator<Item = (usize, usize, Fate)> + 'a {
        let volumes = self.volumes().iter().zip(recording.volume_logs()).enumerate();
        volumes.flat_map(|(volume, (survivors, log))| {
            log.unflushed(self.cut).map(move |write| (volume, write, survivors.fate(log, write)))
        })
    }

    /// How many unflushed writes met each fate, on the volumes that `includes` picks.
    pub fn count_fates(
        &self,
        recording: &DiskRecording,
        includes: impl Fn(usize) -> bool,
    ) -> FateCounts {
        let mut counts = FateCounts::default();
        for (_, _, fate) in self.fates(recording).filter(|(volume, ..)| includes(*volume)) {
            *match fate {
                Fate::Kept => &mut counts.kept,
                Fate::Dropped => &mut counts.dropped,
                Fate::Torn(_) => &mut counts.torn,
            } += 1;
        }
        counts
    }

    /// The mildest treatment that gives this state. `None` if no write was unflushed.
    pub fn treatment(&self, recording: &DiskRecording) -> Option<UnflushedPolicy> {
        let treatments = self.fates(recording).map(|(_, _, fate)| match fate {
            Fate::Kept => UnflushedPolicy::Keep,
            Fate::Dropped => UnflushedPolicy::Drop,
            Fate::Torn(_) => UnflushedPolicy::Tear,
        });
        treatments.reduce(|so_far, next| match (so_far, next) {
            (UnflushedPolicy::Tear, _) | (_, UnflushedPolicy::Tear) => UnflushedPolicy::Tear,
            _ if so_far == next => so_far,
            _ => UnflushedPolicy::Reorder,
        })
    }
}
