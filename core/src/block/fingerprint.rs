//! Telling crash states apart by what is on their disks, without reading the disks in full.
//!
//! A disk's fingerprint is the sum of a hash of each sector, less that of the recording's base.
//! Changing some sectors therefore changes it by an amount that only those sectors decide.

use std::io;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::image::Image;
use super::recording::{DiskRecording, VolumeLog};
use crate::sectors::{SECTOR_BYTES, Sectors};
use crate::state::CrashState;

/// A hash of the sums of all volumes.
pub type Fingerprint = u64;

pub struct Fingerprints {
    recording: Arc<DiskRecording>,
    /// For each volume, the fingerprint after each number of writes.
    after: Vec<Vec<u64>>,
}

impl Fingerprints {
    pub fn new(recording: &Arc<DiskRecording>) -> io::Result<Fingerprints> {
        let after = recording.volume_logs().iter().map(running_sums).collect::<io::Result<_>>()?;
        Ok(Fingerprints { recording: recording.clone(), after })
    }

    pub fn of(&self, state: &CrashState) -> io::Result<Fingerprint> {
        let volumes = state.volumes().iter().zip(self.recording.volume_logs()).zip(&self.after);
        let mut sums = volumes.map(|((survivors, log), after)| {
            let (before, image) = (log.image(survivors.intact_prefix), survivors.image(log));
            let touched =
                Sectors::merged(survivors.kept_after_prefix.values().flatten().copied().collect());
            touched.into_iter().try_fold(after[survivors.intact_prefix], |sum, sectors| {
                Ok(sum.wrapping_add(change(&before, &image, sectors)?))
            })
        });
        sums.try_fold(0, |hash, sum: io::Result<u64>| {
            Ok(xxh3_64_with_seed(&sum?.to_le_bytes(), hash))
        })
    }
}

fn running_sums(log: &VolumeLog) -> io::Result<Vec<u64>> {
    let mut sums = vec![0_u64];
    for (index, write) in log.writes().iter().enumerate() {
        let step = change(&log.image(index), &log.image(index + 1), write.sectors)?;
        sums.push(sums[index].wrapping_add(step));
    }
    Ok(sums)
}

fn change(before: &Image, after: &Image, sectors: Sectors) -> io::Result<u64> {
    Ok(sum(after, sectors)?.wrapping_sub(sum(before, sectors)?))
}

fn sum(image: &Image, sectors: Sectors) -> io::Result<u64> {
    let mut total = 0_u64;
    for part in image.occupied(sectors) {
        for (bytes, sector) in image.read(part)?.chunks(SECTOR_BYTES as usize).zip(part.first..) {
            // Zeroes count as nothing, so that written and unwritten ones are alike.
            if bytes != [0; SECTOR_BYTES as usize] {
                total = total.wrapping_add(xxh3_64_with_seed(bytes, sector));
            }
        }
    }
    Ok(total)
}
