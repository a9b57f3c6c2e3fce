//! Rules 1, 4 and 6: which bytes a crash can leave in a file.

use std::ops::Range;

use super::Oracle;
use super::files::change_bytes;
use crate::{Action, Inode, SyncScope};

const BLOCK: usize = 4096;

/// A file just after a change.
#[derive(Default)]
struct Version {
    bytes: Vec<u8>,
    /// What the change wrote, or cut off.
    changed: Range<usize>,
    /// The part of a write that lies past the former end. A failed sync frees it from its order.
    appended: Range<usize>,
    /// The parts of the change that a sync has saved.
    saved: Vec<Range<usize>>,
    has_saved_size: bool,
}

impl Oracle<'_> {
    pub(super) fn allows_bytes(&self, inode: Inode, found: &[u8]) -> bool {
        let versions = self.versions(inode);
        let oldest_size = versions.iter().rposition(|it| it.has_saved_size).unwrap_or(0);
        let has_size_of = |&index: &usize| {
            let size = versions[index].bytes.len();
            let before = versions[index.saturating_sub(1).max(oldest_size)].bytes.len();
            let is_on_the_way = (before.min(size)..before.max(size)).contains(&found.len());
            found.len() == size || (is_on_the_way && found.len().is_multiple_of(BLOCK))
        };
        let has_blocks = |sized: usize| {
            let mut blocks = (0..).step_by(BLOCK).zip(found.chunks(BLOCK));
            blocks.all(|(start, block)| self.allows_block(&versions, sized, start, block))
        };
        found.len() >= least_size(&versions)
            && (oldest_size..versions.len()).filter(has_size_of).any(has_blocks)
    }

    /// Whether a sync of the whole file has saved the change at this position.
    pub(super) fn is_write_saved(&self, at: usize, inode: Inode) -> bool {
        self.syncs_after(at).any(|sync| {
            sync.covers_all_of(inode) && !self.has_failed_sync(inode, at..sync.span.end)
        })
    }

    /// `sized` is the version from which the file has its size.
    fn allows_block(&self, versions: &[Version], sized: usize, start: usize, found: &[u8]) -> bool {
        let touches = |bytes: &Range<usize>| !common(bytes, &(start..start + BLOCK)).is_empty();
        let is_needed = |(index, version): (usize, &Version)| {
            let is_within_size = index <= sized && version.appended.start < start + found.len();
            version.saved.iter().any(touches)
                || (self.rules.ordered_appends && is_within_size && touches(&version.appended))
        };
        let oldest = versions.iter().enumerate().rposition(is_needed).unwrap_or(0);
        versions[oldest..].iter().any(|version| {
            let mut block = version.bytes.get(start..).unwrap_or_default().to_vec();
            block.resize(found.len(), 0);
            block == found
        })
    }

    fn versions(&self, inode: Inode) -> Vec<Version> {
        let mut bytes = self.base.bytes.get(&inode).cloned().unwrap_or_default();
        let first = Version { bytes: bytes.clone(), ..Version::default() };
        let mut versions = vec![first];
        for &(at, call) in self.calls.iter().filter(|(_, call)| call.inode == inode) {
            let former = bytes.len();
            let changed = match &call.action {
                Action::Write { bytes, .. } => bytes.start as usize..bytes.end as usize,
                Action::Resize { size } => *size as usize..former,
                _ => continue,
            };
            change_bytes(&mut bytes, &call.action, self.store);
            let is_abandoned = self.has_failed_sync(inode, at..usize::MAX);
            versions.push(Version {
                bytes: bytes.clone(),
                appended: if is_abandoned {
                    0..0
                } else {
                    common(&changed, &(former..bytes.len()))
                },
                saved: self.saved_parts(at, inode, &changed),
                has_saved_size: bytes.len() != former && self.is_write_saved(at, inode),
                changed,
            });
        }
        versions
    }

    fn saved_parts(&self, at: usize, inode: Inode, changed: &Range<usize>) -> Vec<Range<usize>> {
        let syncs = self.syncs_after(at).filter(|it| !self.has_failed_sync(inode, at..it.span.end));
        let parts = syncs.filter_map(|sync| match sync.scope {
            SyncScope::Bytes(bytes) if sync.inode == inode => {
                Some(common(changed, &(bytes.start as usize..bytes.end as usize)))
            }
            _ => sync.covers_all_of(inode).then(|| changed.clone()),
        });
        parts.filter(|part| !part.is_empty()).collect()
    }
}

/// The file reaches to its last saved byte, unless that was cut off afterwards.
fn least_size(versions: &[Version]) -> usize {
    let mut least = versions[0].bytes.len();
    for version in versions {
        let saved_ends = version.saved.iter().map(|part| part.end);
        let is_write = version.changed.end <= version.bytes.len();
        least = saved_ends.filter(|_| is_write).fold(least, usize::max).min(version.bytes.len());
    }
    least
}

fn common(one: &Range<usize>, other: &Range<usize>) -> Range<usize> {
    one.start.max(other.start)..one.end.min(other.end)
}
