//! A finished timeline of file calls, and for each call the moment that it became durable.

use std::collections::{HashMap, HashSet};
use std::ops::Deref;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::change::Change;
use super::durability::{self, AddedSyncs, FileId, VolumeRules};
use super::labels::Labels;
use super::tree::Tree;
use crate::call::{Action, Call, Entry, Inode};
use crate::payloads::Payloads;
use crate::timeline::{Event, Mark, Position, TimedEvent, Timeline};

/// Everything that happened to the posix volumes and the clients during one stretch of work.
#[derive(Clone)]
pub struct CallRecording {
    timeline: Arc<Timeline>,
    store: Arc<dyn Payloads>,
    pub(super) rules: Vec<VolumeRules>,
    pub(super) added_syncs: AddedSyncs,
    /// The volumes before the first call, all of which is durable.
    bases: Vec<Tree>,
    ends: Vec<Tree>,
    /// For each file that is moved aside, as to a backup: the name that it had while it was in use.
    names_in_use: Arc<HashMap<FileId, Entry>>,
    pub(super) changes: Arc<Vec<Change>>,
    pub(super) labels: Arc<Labels>,
}

impl Deref for CallRecording {
    type Target = Timeline;

    fn deref(&self) -> &Timeline {
        &self.timeline
    }
}

impl CallRecording {
    /// Refuses a timeline that could not have happened to `bases`. Its writes are in `store`.
    pub fn new(
        rules: Vec<VolumeRules>,
        bases: Vec<Tree>,
        store: Arc<dyn Payloads>,
        entries: Vec<TimedEvent>,
    ) -> Result<CallRecording> {
        ensure!(bases.len() == rules.len(), "{} trees for {} volumes", bases.len(), rules.len());
        for (at, entry) in entries.iter().enumerate() {
            let fits = match entry.event {
                Event::Write { .. } | Event::Flush { .. } => false,
                Event::Failed { volume, .. } | Event::Mark(Mark::OutOfSpace { volume }) => {
                    volume < bases.len()
                }
                _ => true,
            };
            ensure!(fits, "event {at} does not fit the posix volumes");
        }
        let bases: Vec<Tree> = bases.into_iter().map(|it| it.writing_to(store.clone())).collect();
        let (timeline, added_syncs) = (Arc::new(Timeline::new(entries)), Vec::new());
        let (changes, ends) = durability::changes(&timeline, &bases, &rules, &added_syncs)?;
        let (changes, labels) = (Arc::new(changes), Arc::default());
        let names_in_use = Arc::new(names_in_use(&timeline, &ends));
        Ok(CallRecording {
            timeline,
            store,
            rules,
            added_syncs,
            bases,
            ends,
            names_in_use,
            changes,
            labels,
        })
    }

    fn replayed(
        &self,
        timeline: Arc<Timeline>,
        bases: Vec<Tree>,
        rules: Vec<VolumeRules>,
        added_syncs: AddedSyncs,
    ) -> CallRecording {
        let (changes, ends) = durability::changes(&timeline, &bases, &rules, &added_syncs)
            .expect("these calls have been replayed before");
        CallRecording {
            timeline,
            store: self.store.clone(),
            rules,
            added_syncs,
            bases,
            ends,
            names_in_use: self.names_in_use.clone(),
            changes: Arc::new(changes),
            labels: self.labels.clone(),
        }
    }

    /// The part before `end` as a recording of its own, which can be cut anywhere.
    pub fn before(&self, end: Position) -> CallRecording {
        let timeline = Arc::new(self.timeline.before(end));
        self.replayed(timeline, self.bases.clone(), self.rules.clone(), self.added_syncs.clone())
    }

    /// The same calls under other rules, or with other syncs added. No position moves.
    pub(super) fn supposing(&self, rules: Vec<VolumeRules>, added: AddedSyncs) -> CallRecording {
        // Sharing matters: a search for causes holds several of these for a long recording.
        if rules == self.rules && added == self.added_syncs {
            return self.clone();
        }
        let supposed = self.replayed(self.timeline.clone(), self.bases.clone(), rules, added);
        CallRecording { ends: self.ends.clone(), ..supposed }
    }

    /// The same calls, but for those that `picks`, which no other may need. No position moves.
    pub(super) fn without(&self, picks: impl Fn(Position, &Call) -> bool) -> CallRecording {
        let kept = |at, call: &Call| (!picks(at, call)).then(|| call.action.clone());
        self.edited(kept).expect("no other call needs those")
    }

    /// The same recording, in which each call does what `edit` gives, or is left out. No position moves.
    /// It fails if no filesystem would have accepted that.
    pub(super) fn edited(
        &self,
        edit: impl Fn(Position, &Call) -> Option<Action>,
    ) -> Result<CallRecording> {
        let mut entries = self.entries().to_vec();
        for (at, call) in self.calls() {
            let edited = edit(at, call).map(|action| Call { action, ..call.clone() }.into());
            entries[at.0].event = edited.map_or(Event::Mark(Mark::MustCheck), Event::Call);
        }
        let (timeline, added_syncs) = (Arc::new(Timeline::new(entries)), Vec::new());
        let (changes, ends) =
            durability::changes(&timeline, &self.bases, &self.rules, &added_syncs)?;
        Ok(CallRecording { timeline, added_syncs, ends, changes: changes.into(), ..self.clone() })
    }

    /// The same calls on volumes that lack whatever is the same in every state, both of this
    /// recording and of another one of the same volumes.
    pub fn without_untouched(&self, other: Option<&CallRecording>) -> CallRecording {
        let mut smaller = self.clone();
        for (volume, base) in self.bases.iter().enumerate() {
            let calls = self.calls().chain(other.into_iter().flat_map(|it| it.calls()));
            let calls = calls.map(|(_, call)| call).filter(|call| call.volume == volume);
            for entry in untouched(base, calls) {
                smaller.bases[volume].set_entry(&entry, None);
                smaller.ends[volume].set_entry(&entry, None);
            }
        }
        smaller
    }

    pub fn store(&self) -> &Arc<dyn Payloads> {
        &self.store
    }

    pub fn bases(&self) -> &[Tree] {
        &self.bases
    }

    /// The volumes after the last call.
    pub fn ends(&self) -> &[Tree] {
        &self.ends
    }

    /// The call at a position that is known to hold one.
    pub(crate) fn call(&self, at: Position) -> &Call {
        self.entries()[at.0].event.as_call().expect("a call is there")
    }

    pub(super) fn change(&self, at: Position) -> Option<&Change> {
        self.changes.get(self.changes.binary_search_by_key(&at, |change| change.at).ok()?)
    }

    /// Whether a cut lies between two pages of one writeback of mappings. Their stores were made in an
    /// order that nobody has seen, so no kill need leave that.
    pub(super) fn parts_stores(&self, cut: Position) -> bool {
        let is_store =
            |entry: &TimedEvent| entry.event.as_call().is_some_and(|it| it.action.is_store());
        let around = self.entries().get(cut.0.wrapping_sub(1)..cut.0.saturating_add(1));
        around.is_some_and(|two| two.iter().all(is_store))
    }

    /// Whether stores to a mapping follow a call that they may have come before.
    pub fn has_stores_after_call(&self) -> bool {
        let actions = || self.calls().map(|(_, call)| &call.action);
        actions().zip(actions().skip(1)).any(|(call, next)| {
            next.is_store() && !call.is_store() && !matches!(call, Action::Sync { .. })
        })
    }

    /// The cuts before `end` that can differ from the one before them: the first, and each that
    /// follows a change, a sync or an answer.
    pub(super) fn telling_cuts(&self, end: Position) -> Vec<Position> {
        let matters = |&(at, event): &(Position, &Event)| match event {
            Event::Call(call) => {
                matches!(call.action, Action::Sync { .. }) || self.change(at).is_some()
            }
            other => matches!(other, Event::Ack { .. } | Event::Nack { .. }),
        };
        let later = self.events().skip(self.first_cut().0).filter(matters).map(|(at, _)| at.next());
        let cuts = std::iter::once(self.first_cut()).chain(later);
        cuts.filter(|&cut| cut < end && self.may_cut(cut) && !self.parts_stores(cut)).collect()
    }

    /// The path, within its volume, that a call's file had just after it.
    pub(super) fn path_then(&self, at: Position) -> String {
        self.path_at(self.call(at), at.next())
    }

    /// The same at a cut after the call.
    pub(super) fn path_at(&self, &Call { volume, inode, .. }: &Call, cut: Position) -> String {
        let mut tree = self.bases[volume].clone();
        let earlier = self.calls().take_while(|(at, _)| *at < cut).map(|(_, call)| call);
        for call in earlier.filter(|call| call.volume == volume) {
            tree.change(call.inode, &call.action, call.unix_nanos);
        }
        tree.path(inode)
    }

    /// The path, within its volume, by which the user knows what a call changed. A temporary file
    /// goes by the name that it is given, and a backup by the one that it had.
    pub fn known_path(&self, call: &Call) -> String {
        let end = &self.ends[call.volume];
        match &call.action {
            Action::Unlink { at } | Action::Rename { to: at, .. } => end.path_of_entry(at),
            Action::Link { at } if end.lookup(at.folder, &at.name).is_some() => {
                end.path_of_entry(at)
            }
            _ => match self.names_in_use.get(&(call.volume, call.inode)) {
                Some(name) => end.path_of_entry(name),
                None => end.path(call.inode),
            },
        }
    }
}

/// For each file that gives up a name which lasts to the end, the first such name. That under which it
/// was made counts only if an ack has come meanwhile, since a temporary file may be left at the end.
fn names_in_use(timeline: &Timeline, ends: &[Tree]) -> HashMap<FileId, Entry> {
    let (mut names, mut new_files) = (HashMap::new(), HashSet::new());
    for (_, event) in timeline.events() {
        match event.as_call().map(|it| ((it.volume, it.inode), &it.action)) {
            Some((file, Action::Create { .. })) => _ = new_files.insert(file),
            Some((file, Action::Rename { from, swapped: None, .. }))
                if !new_files.remove(&file)
                    && ends[file.0].lookup(from.folder, &from.name).is_some() =>
            {
                names.entry(file).or_insert_with(|| from.clone());
            }
            None if matches!(event, Event::Ack { .. }) => new_files.clear(),
            _ => {}
        }
    }
    names
}

/// The entries of all but what the calls act on, the folders above that, and what is in folders
/// that move.
fn untouched<'a>(base: &Tree, calls: impl Iterator<Item = &'a Call>) -> Vec<Entry> {
    let (mut touched, mut moved) = (HashSet::new(), HashSet::new());
    for call in calls {
        touched.insert(call.inode);
        for entry in call.action.entries().filter(|it| it.folder < base.next_inode()) {
            touched.insert(entry.folder);
            touched.extend(base.lookup(entry.folder, &entry.name));
        }
        if let Action::Rename { swapped, .. } = call.action {
            moved.extend(swapped.into_iter().chain([call.inode]));
        }
    }
    let old = touched.iter().filter(|&&inode| inode < base.next_inode());
    let above = old.flat_map(|&it| base.node(it).names()).flat_map(|entry| base.way_up(entry));
    touched.extend(above.map(|entry| entry.folder).collect::<Vec<_>>());

    let (mut entries, mut folders) = (Vec::new(), vec![Inode::ROOT]);
    while let Some(folder) = folders.pop() {
        for (name, child) in base.node(folder).children() {
            if !touched.contains(&child) {
                entries.push(Entry { folder, name: name.clone() });
            } else if !moved.contains(&child) {
                folders.push(child);
            }
        }
    }
    entries
}
