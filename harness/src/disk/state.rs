//! A crash state: a cut in the timeline, and the writes that survive it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::image::Layer;
use super::{Image, Position, Recording, Sectors, Track};
use crate::scenario::Treatment;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CrashState {
    pub cut: Position,
    /// One for each volume.
    pub volumes: Vec<Survivors>,
}

/// The writes of one volume that are on its disk after the crash. All others are not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Survivors {
    /// This many writes, from the first, are there in full.
    pub leading: usize,
    /// Of later writes, by index, the sectors that are there.
    pub later: BTreeMap<usize, Vec<Sectors>>,
}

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
        track: &Track,
        cut: Position,
        mut fate_of: impl FnMut(usize) -> Fate,
    ) -> Survivors {
        let unflushed = track.unflushed(cut);
        let mut survivors = Survivors { leading: unflushed.start, later: BTreeMap::new() };
        for write in unflushed {
            let all = vec![track.writes()[write].sectors];
            let there = match fate_of(write) {
                Fate::Kept => all.clone(),
                Fate::Dropped => continue,
                Fate::Torn(sectors) => Sectors::merged(sectors),
            };
            if there == all && survivors.leading == write {
                survivors.leading += 1;
            } else if !there.is_empty() {
                survivors.later.insert(write, there);
            }
        }
        survivors
    }

    pub fn fate(&self, track: &Track, write: usize) -> Fate {
        match self.later.get(&write) {
            _ if write < self.leading => Fate::Kept,
            None => Fate::Dropped,
            Some(there) if *there == [track.writes()[write].sectors] => Fate::Kept,
            Some(there) => Fate::Torn(there.clone()),
        }
    }

    fn check(&self, track: &Track, cut: Position) -> Result<()> {
        let unflushed = track.unflushed(cut);
        ensure!(
            self.leading >= unflushed.start,
            "it loses write {}, which was durable",
            self.leading
        );
        ensure!(self.leading <= unflushed.end, "it keeps a write from after the cut");
        for (&index, there) in &self.later {
            ensure!(
                (self.leading..unflushed.end).contains(&index),
                "write {index} is not in flight"
            );
            let write = track.writes()[index];
            for &run in there {
                ensure!(
                    write.sectors.overlap(run) == Some(run),
                    "it changes bytes outside write {index}"
                );
                for bound in [run.first, run.end] {
                    let is_edge = bound == write.sectors.first || bound == write.sectors.end;
                    let may_tear = !write.whole && bound.is_multiple_of(track.grain);
                    ensure!(is_edge || may_tear, "write {index} cannot tear at sector {bound}");
                }
            }
        }
        Ok(())
    }

    pub(super) fn image(&self, track: &Track) -> Image {
        let mut layer = Layer::over(track.image(self.leading), track.layer.store().clone());
        for (&write, there) in &self.later {
            for &sectors in there {
                layer.push(track.layer.extents()[write].part(sectors));
            }
        }
        layer.into_image()
    }
}

impl CrashState {
    /// The state in which every unflushed write meets the same fate.
    pub fn uniform(recording: &Recording, cut: Position, fate: &Fate) -> CrashState {
        let survivors = |track| Survivors::choose(track, cut, |_| fate.clone());
        CrashState { cut, volumes: recording.tracks().iter().map(survivors).collect() }
    }

    /// Fails unless a disk that obeys the fault model could be in this state.
    pub fn check(&self, recording: &Recording) -> Result<()> {
        ensure!(self.cut <= recording.last_cut(), "the cut lies after the recording");
        ensure!(self.volumes.len() == recording.tracks().len(), "the number of volumes is wrong");
        let mut volumes = self.volumes.iter().zip(recording.tracks());
        volumes.try_for_each(|(survivors, track)| survivors.check(track, self.cut))
    }

    /// The disks. No payload is copied.
    pub fn images(&self, recording: &Recording) -> Result<Vec<Image>> {
        self.check(recording).context("the crash state breaks the fault model")?;
        let volumes = self.volumes.iter().zip(recording.tracks());
        Ok(volumes.map(|(survivors, track)| survivors.image(track)).collect())
    }

    /// Every unflushed write as its volume, its index and its fate.
    pub fn fates<'a>(
        &'a self,
        recording: &'a Recording,
    ) -> impl Iterator<Item = (usize, usize, Fate)> + 'a {
        let volumes = self.volumes.iter().zip(recording.tracks()).enumerate();
        volumes.flat_map(|(volume, (survivors, track))| {
            track
                .unflushed(self.cut)
                .map(move |write| (volume, write, survivors.fate(track, write)))
        })
    }

    /// The mildest treatment that gives this state. `None` if no write was unflushed.
    pub fn treatment(&self, recording: &Recording) -> Option<Treatment> {
        let treatments = self.fates(recording).map(|(_, _, fate)| match fate {
            Fate::Kept => Treatment::Keep,
            Fate::Dropped => Treatment::Drop,
            Fate::Torn(_) => Treatment::Tear,
        });
        treatments.reduce(|so_far, next| match (so_far, next) {
            (Treatment::Tear, _) | (_, Treatment::Tear) => Treatment::Tear,
            _ if so_far == next => so_far,
            _ => Treatment::Reorder,
        })
    }
}
