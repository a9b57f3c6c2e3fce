//! Rules 1, 4 and 6: which bytes a crash can leave in a file.

use std::ops::Range;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::Oracle;
use super::files::change_bytes;
use crate::{Action, Inode, SyncScope};

const BLOCK: usize = 4096;

/// A file just after a change.
#[derive(Default)]
struct Version {
    bytes: Vec<u8>,
    is_write: bool,
    /// The part of a write that lies past the former end. A failed sync frees it from its order.
    appended: Range<usize>,
    /// The rest of the former last block, if a write begins after it.
    skipped: Range<usize>,
    /// The whole blocks that a truncation gives back.
    freed: Range<usize>,
    /// The parts of the change that a sync has saved.
    saved: Vec<Range<usize>>,
    has_saved_size: bool,
}

impl Oracle<'_> {
    pub fn allows_bytes(&self, inode: Inode, found: &[u8]) -> bool {
        let versions = self.versions(inode);
        let oldest_size = versions.iter().rposition(|it| it.has_saved_size).unwrap_or(0);
        let has_size_of = |&index: &usize| {
            let (size, before) =
                (versions[index].bytes.len(), versions[index.max(1) - 1].bytes.len());
            let is_on_the_way = index > oldest_size && (before + 1..size).contains(&found.len());
            found.len() == size
                || (versions[index].is_write && is_on_the_way && found.len().is_multiple_of(BLOCK))
        };
        let longest = versions.iter().map(|it| it.bytes.len()).max().unwrap_or(0);
        let has_sectors = |sized: usize| {
            // A bit for each version, which says whether it has freed its blocks.
            let may_free = (0..=sized).filter(|&it| !versions[it].freed.is_empty());
            let subsets = may_free.fold(vec![0], |sets: Vec<u32>, it| {
                sets.iter().flat_map(|set| [*set, set | 1 << it]).collect()
            });
            subsets.into_iter().any(|freeing| {
                let mut starts = (0..longest).step_by(self.sector());
                starts.all(|start| self.allows_sector(&versions, (sized, freeing), start, found))
            })
        };
        found.len() >= least_size(&versions)
            && (oldest_size..versions.len()).filter(has_size_of).any(has_sectors)
    }

    /// Bytes that are made of a file's versions, and that a crash may or may not be able to leave.
    pub fn mix_bytes(&self, inode: Inode, has_last_size: bool, rng: &mut ChaCha8Rng) -> Vec<u8> {
        let versions = self.versions(inode);
        let sized = if has_last_size { versions.last() } else { versions.choose(rng) };
        let mut size = sized.unwrap().bytes.len();
        size -= if !has_last_size && rng.random_bool(0.2) { size % BLOCK } else { 0 };
        let (mut bytes, mut version) = (Vec::new(), versions.choose(rng).unwrap());
        for start in (0..size).step_by(self.sector()) {
            version = if rng.random_bool(0.15) { versions.choose(rng).unwrap() } else { version };
            bytes.extend(version.bytes.iter().skip(start).take(self.sector()));
            bytes.resize(size.min(start + self.sector()), 0);
        }
        bytes
    }

    /// Whether a sync of the whole file has saved the change at this position.
    pub(super) fn is_write_saved(&self, at: usize, inode: Inode) -> bool {
        self.syncs_after(at).any(|sync| {
            sync.covers_all_of(inode) && !self.has_failed_sync(inode, at..sync.span.end)
        })
    }

    fn sector(&self) -> usize {
        self.rules.sector_bytes as usize
    }

    /// `sized` is the version from which the file has its size.
    fn allows_sector(
        &self,
        versions: &[Version],
        (sized, freeing): (usize, u32),
        start: usize,
        file: &[u8],
    ) -> bool {
        let found = &file[start.min(file.len())..file.len().min(start + self.sector())];
        let touches =
            |bytes: &Range<usize>| !common(bytes, &(start..start + self.sector())).is_empty();
        let is_needed = |(index, version): (usize, &Version)| {
            let is_within_size = index <= sized && version.appended.start.max(start) < file.len();
            version.saved.iter().any(touches)
                || (self.rules.ordered_appends && is_within_size && touches(&version.appended))
        };
        let oldest = versions.iter().enumerate().rposition(is_needed).unwrap_or(0);
        (oldest..versions.len()).any(|index| {
            let mut truncations = (0..versions.len()).filter(|&it| touches(&versions[it].freed));
            let bytes = versions[index].bytes.get(start..).unwrap_or_default();
            let (known, zeroes) = found.split_at(bytes.len().min(found.len()));
            truncations.all(|it| (it <= index) == (freeing & 1 << it != 0))
                && bytes.starts_with(known)
                && zeroes.iter().all(|&it| it == 0)
        })
    }

    fn versions(&self, inode: Inode) -> Vec<Version> {
        let mut bytes = self.base.bytes.get(&inode).cloned().unwrap_or_default();
        let first = Version { bytes: bytes.clone(), ..Version::default() };
        let mut versions = vec![first];
        for &(at, call) in self.calls.iter().filter(|(_, call)| call.inode == inode) {
            let former = bytes.len();
            let (changed, is_write) = match &call.action {
                Action::Write { bytes, .. } => (bytes.start as usize..bytes.end as usize, true),
                Action::Resize { size } => (*size as usize..former, false),
                _ => continue,
            };
            change_bytes(&mut bytes, &call.action, self.store);
            let is_abandoned = self.has_failed_sync(inode, at..usize::MAX);
            versions.push(Version {
                is_write,
                appended: if is_abandoned {
                    0..0
                } else {
                    common(&changed, &(former..bytes.len()))
                },
                skipped: Some(former..former.next_multiple_of(BLOCK))
                    .filter(|it| is_write && it.end <= changed.start)
                    .unwrap_or_default(),
                freed: bytes.len().next_multiple_of(BLOCK)..former,
                saved: self.saved_parts((at, is_write), inode, &changed),
                has_saved_size: bytes.len() != former
                    && self.syncs_after(at).any(|sync| sync.covers_all_of(inode)),
                bytes: bytes.clone(),
            });
        }
        versions
    }

    fn saved_parts(
        &self,
        (at, is_write): (usize, bool),
        inode: Inode,
        changed: &Range<usize>,
    ) -> Vec<Range<usize>> {
        let syncs = self.syncs_after(at);
        let syncs = syncs.filter(|it| !is_write || !self.has_failed_sync(inode, at..it.span.end));
        let parts = syncs.filter_map(|sync| match sync.scope {
            SyncScope::Bytes(bytes) if sync.inode == inode => {
                let (start, end) = (bytes.start as usize, bytes.end as usize);
                let sectors = start - start % self.sector()..end.next_multiple_of(self.sector());
                Some(common(changed, &sectors))
            }
            _ => sync.covers_all_of(inode).then(|| changed.clone()),
        });
        let parts = parts.filter(|part| !part.is_empty());
        let block_end = changed.start.next_multiple_of(BLOCK);
        match self.hole_after(at, inode, changed.start).filter(|_| !is_write) {
            Some(hole) if !self.syncs_after(hole).any(|it| it.covers_all_of(inode)) => {
                parts.map(|it| common(&it, &(block_end..usize::MAX))).collect()
            }
            _ => parts.collect(),
        }
    }

    pub fn has_hole_after_synced_truncation(&self, inode: Inode) -> bool {
        self.calls.iter().any(|&(at, call)| match call.action {
            Action::Resize { size } if call.inode == inode => {
                self.hole_after(at, inode, size as usize).is_some()
                    && self.syncs_after(at).count() > 0
            }
            _ => false,
        })
    }

    /// The position at which a file that was cut to `size` may have grown past a last block that no
    /// synced write has zeroed.
    fn hole_after(&self, cut_at: usize, inode: Inode, size: usize) -> Option<usize> {
        let mut later = self.calls.iter().filter(|(at, call)| *at > cut_at && call.inode == inode);
        let is_hole = |action: &Action| match action {
            Action::Resize { .. } => true,
            Action::Write { bytes, .. } => bytes.start as usize >= size.next_multiple_of(BLOCK),
            _ => false,
        };
        later.rfind(|(_, call)| is_hole(&call.action)).map(|it| it.0)
    }
}

/// The file reaches to its last saved byte, unless that was cut off afterwards, or had been skipped.
fn least_size(versions: &[Version]) -> usize {
    let mut least = versions[0].bytes.len();
    for version in versions {
        let saved_ends = version.saved.iter().map(|part| part.end).filter(|_| version.is_write);
        let saved_ends =
            saved_ends.filter(|&end| !versions.iter().any(|it| it.skipped.contains(&(end - 1))));
        least = saved_ends.fold(least, usize::max).min(version.bytes.len());
    }
    least
}

fn common(one: &Range<usize>, other: &Range<usize>) -> Range<usize> {
    one.start.max(other.start)..one.end.min(other.end)
}
