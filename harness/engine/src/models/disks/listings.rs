//! Bringing the files of a state out of its disks. A guest mounts those, which replays their journals,
//! and lists what it finds. If one file cannot be brought out as it is, none is.
//!
//! A guest is slow to look at a file. So it lists them all at both ends of a recording, and for each
//! state only those that the recording has touched.

use std::sync::{Arc, Weak};
use std::time::Instant;

use anyhow::Result;
use crashfarm_core::{CrashCase, DiskRecording, Image, Phase, StateTimes, Volumes};
use crashfarm_machine::Listings;
use crashfarm_machine::disk::listed::{SentBytes, Untouched};
use parking_lot::Mutex;

use crate::models::interface::{Copying, StateFiles};
use crate::prepared::{Boot, PreparedScenario};

/// It is filled by the first worker that needs it, while the others wait.
type Slot<T> = Arc<Mutex<Option<T>>>;
type Slots<K, T> = Mutex<Vec<(K, Slot<T>)>>;

#[derive(Default)]
pub struct FileLister {
    /// What each recording leaves untouched of each volume.
    recordings: Slots<Weak<DiskRecording>, Arc<[Untouched]>>,
    /// Several recordings start from the same disks.
    starts: Slots<Vec<Image>, Arc<Listings>>,
    /// Where the bytes that guests send of their files are kept.
    sent: Slot<Arc<SentBytes>>,
}

impl FileLister {
    pub fn files_of(&self, prepared: &PreparedScenario<'_>, case: &CrashCase) -> Result<Copying> {
        let began = Instant::now();
        let (images, build) = (case.volumes()?.into_disks(), began.elapsed());
        let untouched = match (case.recording.as_block(), case.phase) {
            // The recording of a recovery has too few states to pay for its two ends.
            (None, _) | (_, Phase::Recovery { .. }) => nothing_untouched(images.len()),
            (Some(recording), _) => self.untouched(prepared, recording)?,
        };
        let skipped = untouched.iter().map(|it| it.tops.clone()).collect();
        let (listings, replayed) = match list(prepared, &images, skipped, true)? {
            (Ok(listings), replayed) => (listings, replayed),
            (Err(why), _) => return Ok(Copying::Refused(why)),
        };
        let scratch = prepared.machines.engine.cache.dir();
        let sent = fill(self.sent.clone(), || Ok(Arc::new(SentBytes::new(scratch)?)))?;
        let (mut trees, mut volumes) =
            (Vec::new(), Vec::from_iter(prepared.scenario.volumes.values().cloned()));
        for (index, volume) in volumes.iter_mut().enumerate() {
            match untouched[index].tree(&listings[index], &replayed[index], &sent) {
                Ok((tree, size_bytes)) => {
                    volume.size.0 = size_bytes;
                    trees.push(tree);
                }
                Err(why) => return Ok(Copying::Refused(format!("{why:#}"))),
            }
        }
        let times = StateTimes { build, mount: began.elapsed() - build, ..StateTimes::default() };
        Ok(Copying::Done(StateFiles { trees, volumes, times }))
    }

    fn untouched(
        &self,
        prepared: &PreparedScenario<'_>,
        recording: &Arc<DiskRecording>,
    ) -> Result<Arc<[Untouched]>> {
        let (key, bases) = (Arc::downgrade(recording), recording.bases());
        let list_all = |images: &[Image], with_content| {
            anyhow::Ok(list(prepared, images, vec![Vec::new(); images.len()], with_content)?.0)
        };
        fill(slot(&self.recordings, &key, Weak::ptr_eq), || {
            let are_same = |one: &Vec<Image>, other: &Vec<Image>| {
                one.iter().zip(other).all(|(one, other)| one.is_same(other))
            };
            let start = fill(slot(&self.starts, &bases, are_same), || {
                list_all(&bases, true).map(Arc::new)
            })?;
            let Ok(start) = &*start else { return Ok(nothing_untouched(bases.len())) };
            Ok(match list_all(&recording.final_images(), false)? {
                Ok(end) => start.iter().zip(&end).map(|(a, b)| Untouched::between(a, b)).collect(),
                Err(_) => nothing_untouched(bases.len()),
            })
        })
    }
}

/// Has a guest mount these disks and list their files. Also returns the disks as it left them.
fn list(
    prepared: &PreparedScenario<'_>,
    images: &[Image],
    skipped: Vec<Vec<u64>>,
    with_content: bool,
) -> Result<(Listings, Vec<Image>)> {
    let session = prepared.machines.open(Volumes::Disks(images.to_vec()), Boot::Warm, false)?;
    let listings = match prepared.machines.mount(&session)? {
        Some(refusal) => Err(refusal.to_string()),
        None => session.list_files(skipped, with_content)?,
    };
    let recorder = session.recorder().clone();
    prepared.machines.close(session)?;
    Ok((listings, recorder.take()?.volumes_at_end().into_disks()))
}

/// With this, each state is listed whole.
fn nothing_untouched(volumes: usize) -> Arc<[Untouched]> {
    (0..volumes).map(|_| Untouched::default()).collect()
}

fn slot<K: Clone, T>(slots: &Slots<K, T>, key: &K, are_same: impl Fn(&K, &K) -> bool) -> Slot<T> {
    let mut slots = slots.lock();
    let index = slots.iter().position(|(known, _)| are_same(known, key)).unwrap_or_else(|| {
        slots.push((key.clone(), Slot::default()));
        slots.len() - 1
    });
    slots[index].1.clone()
}

fn fill<T: Clone>(slot: Slot<T>, make: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut slot = slot.lock();
    match &*slot {
        Some(made) => Ok(made.clone()),
        None => Ok(slot.insert(make()?).clone()),
    }
}
