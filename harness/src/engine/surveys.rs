//! Which files each recording of disks leaves untouched. A guest is slow to look at a file, so it
//! lists them all at both ends of a recording, and for each state only the rest.

use std::sync::{Arc, Weak};

use anyhow::Result;
use crashfarm_agent::listing::Listing;
use crashfarm_core::{DiskRecording, Image};
use parking_lot::Mutex;

use crate::disk::listed::Untouched;

/// One for each volume.
pub type Survey = Arc<[Untouched]>;
/// One for each volume, or why the files cannot be listed.
pub type Listings = Result<Vec<Listing>, String>;

/// It is filled by the first worker that needs it, while the others wait.
type Slot<T> = Arc<Mutex<Option<T>>>;
type Slots<K, T> = Mutex<Vec<(K, Slot<T>)>>;

#[derive(Default)]
pub struct Surveys {
    recordings: Slots<Weak<DiskRecording>, Survey>,
    /// Several recordings start from the same disks.
    starts: Slots<Vec<Image>, Arc<Listings>>,
}

impl Surveys {
    /// `list` has a guest list all files of these disks, with their content or without.
    pub fn of(
        &self,
        recording: &Arc<DiskRecording>,
        list: impl Fn(&[Image], bool) -> Result<Listings>,
    ) -> Result<Survey> {
        let (key, bases) = (Arc::downgrade(recording), recording.bases());
        fill(slot(&self.recordings, &key, Weak::ptr_eq), || {
            let are_same = |one: &Vec<Image>, other: &Vec<Image>| {
                one.iter().zip(other).all(|(one, other)| one.is_same(other))
            };
            let start =
                fill(slot(&self.starts, &bases, are_same), || list(&bases, true).map(Arc::new))?;
            let Ok(start) = &*start else { return Ok(nothing_untouched(bases.len())) };
            Ok(match list(&recording.final_images(), false)? {
                Ok(end) => start.iter().zip(&end).map(|(a, b)| Untouched::between(a, b)).collect(),
                Err(_) => nothing_untouched(bases.len()),
            })
        })
    }
}

/// With this, each state is listed whole.
pub fn nothing_untouched(volumes: usize) -> Survey {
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
