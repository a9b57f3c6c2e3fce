//! When each call becomes durable: rules 1, 2 and 6 of the model.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use thin_vec::ThinVec;

use super::change::{Change, NewName, Piece, sectors_of};
use super::tree::{Tree, check};
use crate::call::{Action, Call, Entry, Inode, SyncScope};
use crate::sectors::SECTOR_BYTES;
use crate::timeline::{Position, Timeline};

/// What a volume guarantees beyond fsync(2).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct VolumeRules {
    pub fsync_saves_name: bool,
    /// What is appended to a file survives only from its start, with no gap and no zeroes after it.
    pub ordered_appends: bool,
    /// The unit in which a write tears.
    pub sector_bytes: u64,
}

impl Default for VolumeRules {
    fn default() -> VolumeRules {
        VolumeRules { fsync_saves_name: false, ordered_appends: false, sector_bytes: SECTOR_BYTES }
    }
}

/// An inode with the number of its volume.
pub type FileId = (usize, Inode);

/// Syncs that the program did not make. Each returns just before the event at its position.
pub type AddedSyncs = Vec<(Position, FileId)>;

/// Replays a timeline. Returns its changes, and the trees at its end.
pub fn changes(
    timeline: &Timeline,
    bases: &[Tree],
    rules: &[VolumeRules],
    added: &AddedSyncs,
) -> Result<(Vec<Change>, Vec<Tree>)> {
    let mut replay = Replay { trees: bases.to_vec(), rules, ..Replay::default() };
    let mut added = added.iter().peekable();
    for (at, event) in timeline.events() {
        while let Some(&(_, file)) = added.next_if(|(before, _)| *before <= at) {
            replay.sync(file, &SyncScope::Inode, at, at);
        }
        if let Some(call) = event.as_call() {
            replay
                .take(at, call)
                .with_context(|| format!("event {} is an impossible call", at.0))?;
        }
    }
    Ok((replay.changes, replay.trees))
}

/// Changes are named by their index.
#[derive(Default)]
struct Replay<'a> {
    rules: &'a [VolumeRules],
    trees: Vec<Tree>,
    changes: Vec<Change>,
    /// What a sync of each folder would save, oldest first.
    unsynced_names: HashMap<FileId, Vec<Piece>>,
    /// The same for each file.
    unsynced: HashMap<FileId, Vec<usize>>,
    /// The same for changes of attributes, which only a full sync saves.
    unsynced_attributes: HashMap<FileId, Vec<usize>>,
    /// The writes by which each file has grown to its size, in order.
    appends: HashMap<FileId, Vec<usize>>,
    /// The truncations into the block in which each file ends, with the writes to that block since.
    last_blocks: HashMap<FileId, Vec<usize>>,
    /// The writes of each file that a failed sync gave up on, until its next sync.
    abandoned: HashMap<FileId, Vec<usize>>,
    /// The latest change of each name. `None` stands for any move of a folder to another folder:
    /// out of order, two of those could leave each folder inside the other.
    latest: HashMap<(usize, Option<Entry>), Piece>,
    first_names: HashMap<FileId, FirstName>,
}

/// The change that gave a new file or folder its first name.
#[derive(Clone, Copy)]
struct FirstName {
    change: usize,
    folder: Inode,
    /// Whether the file had existed with no name, as after `O_TMPFILE`.
    is_link: bool,
}

impl Replay<'_> {
    fn take(&mut self, at: Position, call: &Call) -> Result<()> {
        let file = (call.volume, call.inode);
        let tree = self.trees.get_mut(call.volume).context("its volume does not exist")?;
        let before = (call.inode < tree.next_inode()).then(|| tree.node(call.inode));
        let size_before = before.map_or(0, |node| node.size());
        let had_name = before.is_some_and(|node| !node.names().is_empty());
        let removed = check::removed_by(tree, &call.action);
        tree.apply(call)?;
        let size_after = tree.node(call.inode).size();
        let mut new_name = None;
        let (bytes, follows) = match &call.action {
            Action::Write { bytes, .. } => {
                if size_after > size_before {
                    self.appends.entry(file).or_default().push(self.changes.len());
                } else if bytes.end.is_multiple_of(SECTOR_BYTES) {
                    // It may be a direct one.
                    self.note_stop(file, bytes.end);
                }
                (bytes.clone(), Vec::new())
            }
            Action::Resize { .. } => {
                let appends = self.appends.entry(file).or_default();
                appends.truncate(
                    appends.partition_point(|&it| self.changes[it].size_before < size_after),
                );
                (size_after..size_before, Vec::new())
            }
            Action::Sync { scope, events_meanwhile } => {
                ensure!(*events_meanwhile <= at.0, "it began before the timeline");
                self.sync(file, scope, Position(at.0 - events_meanwhile), at);
                return Ok(());
            }
            &Action::Reserve { size } => {
                self.note_stop(file, size);
                return Ok(());
            }
            action if action.abandons_writes() => {
                self.abandon_writes(file);
                return Ok(());
            }
            action if action.changes_attributes() => {
                let unsynced = self.unsynced_attributes.entry(file).or_default();
                let follows = Vec::from_iter(unsynced.last().copied().map(Piece::whole));
                unsynced.push(self.changes.len());
                (0..0, follows)
            }
            action if action.changes_name() => {
                let follows;
                (follows, new_name) = self.note_names(call, had_name, removed);
                (0..0, follows)
            }
            _ => return Ok(()),
        };
        if call.action.changes_data() {
            self.unsynced.entry(file).or_default().push(self.changes.len());
        }
        let sector_bytes = self.rules[call.volume].sector_bytes;
        self.changes.push(Change {
            at,
            durable_at: Position::END,
            size_before,
            size_after,
            bytes: sectors_of(&bytes, sector_bytes),
            sector_bytes,
            saved_parts: ThinVec::new(),
            saved_sizes: ThinVec::new(),
            stops: ThinVec::new(),
            follows: follows.into(),
            new_name: new_name.map(Box::new),
        });
        if call.action.changes_data() {
            self.note_last_block(file);
        }
        Ok(())
    }

    /// Notes what the latest change does to the block in which its file ends. btrfs zeroes the rest of
    /// that only when the file grows. So if it grows by a hole, what a synced truncation has cut off there
    /// is at risk again, unless a write to the block has been synced since.
    fn note_last_block(&mut self, file: FileId) {
        let index = self.changes.len() - 1;
        let (new, earlier) = (&self.changes[index], self.last_blocks.entry(file).or_default());
        if new.shrinks() {
            let last_block = |it: &Change| it.size_after.div_ceil(it.block_bytes());
            earlier.retain(|&it| {
                self.changes[it].shrinks() && last_block(&self.changes[it]) == last_block(new)
            });
            return earlier.extend((new.freed() != new.bytes).then_some(index));
        }
        let Some(&first) = earlier.first() else { return };
        let block_end = self.changes[first].size_after.next_multiple_of(new.block_bytes());
        let block_start = block_end - new.block_bytes();
        if new.is_write() && new.bytes.start < block_end && block_start < new.bytes.end {
            return earlier.push(index);
        } else if !new.grows() {
            return;
        }
        let is_hole = !new.is_write() || new.bytes.start > new.size_before;
        let earlier = std::mem::take(earlier);
        let durable = earlier.into_iter().filter(|&it| self.changes[it].durable_at < new.at);
        let durable = Vec::from_iter(durable.filter(|_| is_hole));
        if durable.iter().all(|&it| self.changes[it].shrinks()) {
            for index in durable {
                let change = &mut self.changes[index];
                let saved_at = std::mem::replace(&mut change.durable_at, Position::END);
                change.saved_parts = [(saved_at, change.freed())].into();
                change.saved_sizes.push((saved_at, change.size_after));
                self.unsynced.entry(file).or_default().push(index);
            }
        }
    }

    /// Notes a size with the write that has passed it.
    fn note_stop(&mut self, file: FileId, size: u64) {
        let appends = self.appends.get(&file).map_or(&[][..], Vec::as_slice);
        let earlier =
            &appends[..appends.partition_point(|&it| self.changes[it].size_before < size)];
        if let Some(write) = earlier.last().map(|&it| &mut self.changes[it])
            && write.durable_at == Position::END
            && size < write.size_after
            && !size.is_multiple_of(write.block_bytes())
            && !write.stops.contains(&size)
        {
            write.stops.push(size);
        }
    }

    /// Notes the next change as one of names. Returns the changes that it follows, and its first half
    /// if it has one.
    fn note_names(
        &mut self,
        call: &Call,
        had_name: bool,
        removed: Option<Inode>,
    ) -> (Vec<Piece>, Option<NewName>) {
        let (volume, index) = (call.volume, self.changes.len());
        let is_folder = |inode| self.trees[volume].node(inode).is_folder();
        let (moves_folder, new_entry) = match &call.action {
            Action::Rename { from, to, swapped } if from.folder != to.folder => {
                let moves_folder = is_folder(call.inode) || swapped.is_some_and(is_folder);
                (moves_folder, Some(to).filter(|_| !moves_folder && swapped.is_none()))
            }
            _ => (false, None),
        };
        // Only an empty folder can go. Otherwise it would take along what had been moved out of it.
        let emptied = removed.filter(|&it| is_folder(it));
        let emptying = emptied.and_then(|folder| self.unsynced_names.get(&(volume, folder)));
        let (mut follows, mut new_name) = (emptying.cloned().unwrap_or_default(), None);
        for entry in call.action.entries() {
            let piece = Piece { change: index, is_new_name: Some(entry) == new_entry };
            self.unsynced_names.entry((volume, entry.folder)).or_default().push(piece);
            let earlier = self.latest.insert((volume, Some(entry.clone())), piece);
            follows.extend(earlier);
            if piece.is_new_name {
                new_name =
                    Some(NewName { durable_at: Position::END, follows: Vec::from_iter(earlier) });
            }
            if !had_name && self.rules[volume].fsync_saves_name {
                let is_link = matches!(call.action, Action::Link { .. });
                let first = FirstName { change: index, folder: entry.folder, is_link };
                self.first_names.insert((volume, call.inode), first);
            }
        }
        follows.extend(
            moves_folder.then(|| self.latest.insert((volume, None), Piece::whole(index))).flatten(),
        );
        follows
            .retain(|it| it.change < index && self.changes[it.change].durable_at == Position::END);
        (follows, new_name)
    }

    fn sync(&mut self, file: FileId, scope: &SyncScope, began: Position, at: Position) {
        let mut files = vec![file];
        if *scope == SyncScope::Volume {
            let known = self
                .unsynced
                .keys()
                .chain(self.unsynced_names.keys())
                .chain(self.abandoned.keys())
                .chain(self.unsynced_attributes.keys());
            files = known.copied().filter(|other| other.0 == file.0).collect();
        }
        let is_full = !matches!(scope, SyncScope::Data | SyncScope::Bytes(_));
        let (mut saved, mut pieces) = (Vec::new(), Vec::new());
        for file in files {
            let is_earlier = |it: Piece| self.changes[it.change].at < began;
            pieces.extend(take_from(&mut self.unsynced_names, file, is_earlier));
            saved.extend(match scope {
                SyncScope::Bytes(bytes) | SyncScope::BytesAndAttributes(bytes) => {
                    self.sync_range(file, bytes, began, at)
                }
                _ => self.sync_whole(file, began, at),
            });
            let is_due = |it: usize| is_full && self.changes[it].at < began;
            saved.extend(take_from(&mut self.unsynced_attributes, file, is_due));
        }
        // A name is of no use without those of the new folders above it.
        let mut named = file;
        while let Some(FirstName { change, folder, is_link }) =
            self.first_names.get(&named).copied()
            && self.changes[change].at < began
            && (is_full || !is_link)
        {
            self.first_names.remove(&named);
            saved.push(change);
            named.1 = folder;
        }
        pieces.extend(saved.into_iter().map(Piece::whole));
        self.save(pieces, at);
    }

    /// Makes these durable, and with them the whole of each change that they follow.
    fn save(&mut self, pieces: Vec<Piece>, at: Position) {
        let mut due = Vec::new();
        for Piece { change, is_new_name } in pieces {
            match self.changes[change].new_name.as_mut().filter(|_| is_new_name) {
                Some(new_name) => {
                    new_name.durable_at = new_name.durable_at.min(at);
                    due.extend(&new_name.follows);
                }
                None => due.push(Piece::whole(change)),
            }
        }
        while let Some(piece) = due.pop() {
            let change = &mut self.changes[piece.change];
            if change.durable_at == Position::END
                && !(piece.is_new_name && change.has_new_name(at.next()))
            {
                change.durable_at = at;
                due.extend(&change.follows);
            }
        }
    }

    /// Returns the changes that a sync of a whole file or folder saves.
    fn sync_whole(&mut self, file: FileId, began: Position, at: Position) -> Vec<usize> {
        for write in take_from(&mut self.abandoned, file, |it| self.changes[it].at < began) {
            self.changes[write].save_size(u64::MAX, at);
        }
        take_from(&mut self.unsynced, file, |it| self.changes[it].at < began)
    }

    /// Saves what was written to a range, and a size that reaches it. Returns the changes that are
    /// whole then.
    fn sync_range(
        &mut self,
        file: FileId,
        bytes: &Range<u64>,
        began: Position,
        at: Position,
    ) -> Vec<usize> {
        let VolumeRules { ordered_appends, sector_bytes, .. } = self.rules[file.0];
        let (bytes, mut written_end) = (sectors_of(bytes, sector_bytes), 0);
        let mut whole = take_from(&mut self.unsynced, file, |it| {
            let change = &mut self.changes[it];
            let part = change.bytes.start.max(bytes.start)..change.bytes.end.min(bytes.end);
            let is_covered = change.at < began && !part.is_empty();
            if is_covered && change.is_write() {
                written_end = written_end.max(part.end);
            }
            // Ordered appends leave no gap before the bytes that are saved.
            ordered_appends && change.grows() && change.at < began
                || is_covered && change.save_part(part, at)
        });
        whole.extend(take_from(&mut self.unsynced, file, |it| {
            let change = &mut self.changes[it];
            if change.at < began {
                change.save_size(written_end, at);
            }
            change.bytes.is_empty() && !change.saved_sizes.is_empty()
        }));
        let abandoned = self.abandoned.get(&file).into_iter().flatten();
        abandoned.for_each(|&write| self.changes[write].save_size(written_end, at));
        whole
    }

    fn abandon_writes(&mut self, file: FileId) {
        let writes = take_from(&mut self.unsynced, file, |it| self.changes[it].is_write());
        self.abandoned.entry(file).or_default().extend(writes);
    }
}

/// Takes the changes that `picks` out of a file's list.
fn take_from<T: Copy>(
    lists: &mut HashMap<FileId, Vec<T>>,
    file: FileId,
    mut picks: impl FnMut(T) -> bool,
) -> Vec<T> {
    let list = lists.remove(&file).unwrap_or_default();
    let (taken, left): (Vec<T>, Vec<T>) = list.into_iter().partition(|&it| picks(it));
    lists.extend((!left.is_empty()).then_some((file, left)));
    taken
}
