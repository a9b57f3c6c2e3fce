//! When each call becomes durable: rules 1, 2 and 6 of the model.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::blocks::BlockSet;
use super::content::blocks_of;
use super::tree::{Tree, check};
use crate::call::{Action, Call, Entry, Inode, SyncScope};
use crate::timeline::{Position, Timeline};
use crate::words::IoKind;

/// What a volume guarantees beyond fsync(2).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct VolumeRules {
    pub fsync_saves_name: bool,
    /// What is appended to a file survives only from its start, with no gap.
    pub ordered_appends: bool,
}

/// An inode with the number of its volume.
pub type FileId = (usize, Inode);

/// Syncs that the program did not make. Each returns just before the event at its position.
pub type AddedSyncs = Vec<(Position, FileId)>;

/// A call that a crash can undo, with what the calls around it mean for it.
#[derive(Clone, Debug)]
pub struct Change {
    pub at: Position,
    /// The event that made it durable, or else [`Position::END`].
    pub durable_at: Position,
    /// The same for the file's size, which a later sync saves even if it gave up on the bytes.
    pub size_durable_at: Position,
    pub size_before: u64,
    pub size_after: u64,
    /// The blocks of which it makes a new version.
    pub blocks: Range<u64>,
    /// The blocks of a write that syncs of a range have saved before the rest, each with its sync.
    pub saved_parts: Vec<(Position, Range<u64>)>,
    /// For a change of name, mode or time, the indexes of those that cannot be lost while it is kept.
    pub follows: Vec<usize>,
}

impl Change {
    pub fn grows(&self) -> bool {
        self.size_after > self.size_before
    }

    /// Notes that the sync at `at` has saved some of its blocks. Returns whether that is all of it.
    fn save_part(&mut self, blocks: &Range<u64>, at: Position) -> bool {
        let part = self.blocks.start.max(blocks.start)..self.blocks.end.min(blocks.end);
        // A truncation is whole or absent.
        if part == self.blocks || self.size_after < self.size_before {
            return true;
        }
        self.saved_parts.push((at, part));
        self.size_durable_at = self.size_durable_at.min(at);
        let saved = BlockSet::of(self.saved_parts.iter().map(|(_, part)| part.clone()));
        saved.gaps_in(&self.blocks).is_empty()
    }
}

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
    /// What a sync of each file or folder would save, oldest first.
    unsynced: HashMap<FileId, Vec<usize>>,
    /// The same for changes of mode and time, which only a full sync saves.
    unsynced_attributes: HashMap<FileId, Vec<usize>>,
    /// The writes of each file that a failed sync gave up on, until its next sync.
    abandoned: HashMap<FileId, Vec<usize>>,
    /// The latest change of each name. `None` stands for any move of a folder to another folder:
    /// out of order, two of those could leave each folder inside the other.
    latest: HashMap<(usize, Option<Entry>), usize>,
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
        let (blocks, follows) = match &call.action {
            Action::Write { bytes, .. } => (blocks_of(bytes), Vec::new()),
            Action::Resize { .. } => (blocks_of(&(size_after..size_before)), Vec::new()),
            Action::Sync { scope, events_meanwhile } => {
                ensure!(*events_meanwhile <= at.0, "it began before the timeline");
                self.sync(file, scope, Position(at.0 - events_meanwhile), at);
                return Ok(());
            }
            Action::Fail { kind: IoKind::Flush } => {
                self.abandon_writes(file);
                return Ok(());
            }
            Action::SetAttributes { .. } => {
                let unsynced = self.unsynced_attributes.entry(file).or_default();
                let follows = Vec::from_iter(unsynced.last().copied());
                unsynced.push(self.changes.len());
                (0..0, follows)
            }
            action if action.changes_name() => (0..0, self.note_names(call, had_name, removed)),
            _ => return Ok(()),
        };
        if call.action.changes_data() {
            self.unsynced.entry(file).or_default().push(self.changes.len());
        }
        let (durable_at, size_durable_at) = (Position::END, Position::END);
        self.changes.push(Change {
            at,
            durable_at,
            size_durable_at,
            size_before,
            size_after,
            blocks,
            saved_parts: Vec::new(),
            follows,
        });
        Ok(())
    }

    /// Notes the next change as one of names, and returns the changes that it follows.
    fn note_names(&mut self, call: &Call, had_name: bool, removed: Option<Inode>) -> Vec<usize> {
        let (volume, index) = (call.volume, self.changes.len());
        for Entry { folder, .. } in call.action.entries() {
            self.unsynced.entry((volume, *folder)).or_default().push(index);
            if !had_name && self.rules[volume].fsync_saves_name {
                let is_link = matches!(call.action, Action::Link { .. });
                let first = FirstName { change: index, folder: *folder, is_link };
                self.first_names.insert((volume, call.inode), first);
            }
        }
        let is_folder = |inode| self.trees[volume].node(inode).is_folder();
        let moves_folder = matches!(&call.action, Action::Rename { from, to, swapped }
            if from.folder != to.folder && (is_folder(call.inode) || swapped.is_some_and(is_folder)));
        let names = call.action.entries().cloned().map(Some).chain(moves_folder.then_some(None));
        let earlier = names.filter_map(|name| self.latest.insert((volume, name), index));
        // Only an empty folder can go. Otherwise it would take along what had been moved out of it.
        let emptying = removed.filter(|&it| is_folder(it));
        let emptying = emptying.and_then(|folder| self.unsynced.get(&(volume, folder)));
        let all = earlier.chain(emptying.into_iter().flatten().copied());
        all.filter(|&it| it < index && self.changes[it].durable_at == Position::END).collect()
    }

    fn sync(&mut self, file: FileId, scope: &SyncScope, began: Position, at: Position) {
        let mut files = vec![file];
        if *scope == SyncScope::Volume {
            let known = self
                .unsynced
                .keys()
                .chain(self.abandoned.keys())
                .chain(self.unsynced_attributes.keys());
            files = known.copied().filter(|other| other.0 == file.0).collect();
        }
        let blocks =
            if let SyncScope::Bytes(bytes) = scope { Some(blocks_of(bytes)) } else { None };
        let covers = |change: &Change| {
            let overlaps =
                |it: &Range<u64>| it.start < change.blocks.end && change.blocks.start < it.end;
            change.at < began && blocks.as_ref().is_none_or(overlaps)
        };
        // Ordered appends leave no gap before the bytes that are saved.
        let is_ordered = self.rules[file.0].ordered_appends;
        let is_in_order = |it: &Change| is_ordered && it.grows() && it.at < began;
        let is_full = matches!(scope, SyncScope::Inode | SyncScope::Volume);
        let mut saved = Vec::new();
        for file in files {
            saved.extend(take_from(&mut self.unsynced, file, |it| {
                let change = &mut self.changes[it];
                let is_whole = |change: &mut Change| {
                    blocks.as_ref().is_none_or(|blocks| change.save_part(blocks, at))
                };
                is_in_order(change) || covers(change) && is_whole(change)
            }));
            let is_due = |it: usize| is_full && self.changes[it].at < began;
            saved.extend(take_from(&mut self.unsynced_attributes, file, is_due));
            for write in take_from(&mut self.abandoned, file, |it| covers(&self.changes[it])) {
                let size_durable_at = &mut self.changes[write].size_durable_at;
                *size_durable_at = at.min(*size_durable_at);
            }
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
        while let Some(index) = saved.pop() {
            let change = &mut self.changes[index];
            if change.durable_at == Position::END {
                (change.durable_at, change.size_durable_at) = (at, change.size_durable_at.min(at));
                saved.extend(&change.follows);
            }
        }
    }

    fn abandon_writes(&mut self, file: FileId) {
        let is_write =
            |change: &Change| !change.blocks.is_empty() && change.size_after >= change.size_before;
        let writes = take_from(&mut self.unsynced, file, |it| is_write(&self.changes[it]));
        self.abandoned.entry(file).or_default().extend(writes);
    }
}

/// Takes the changes that `picks` out of a file's list.
fn take_from(
    lists: &mut HashMap<FileId, Vec<usize>>,
    file: FileId,
    mut picks: impl FnMut(usize) -> bool,
) -> Vec<usize> {
    let list = lists.remove(&file).unwrap_or_default();
    let (taken, left): (Vec<usize>, Vec<usize>) = list.into_iter().partition(|&it| picks(it));
    lists.extend((!left.is_empty()).then_some((file, left)));
    taken
}
