//! The parts in which the calls at risk in one window can be lost.
//!
//! A part may need others, and is kept only with them. So the versions of one sector, size, name or set
//! of attributes are a *chain*, of which a state keeps the start.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::call::{Action, FileName, Inode};
use crate::posix::build::build;
use crate::posix::change::Change;
use crate::posix::durability::FileId;
use crate::posix::recording::CallRecording;
use crate::posix::risk::Risk;
use crate::posix::tree::Tree;
use crate::timeline::Position;

/// Once a window has this many sectors and sizes, the calls of its other files are not taken apart. With
/// this many calls at risk, those make no parts at all, and if the rest are as many it is not explored.
const PARTS_MAX: u64 = 16_384;

/// An index into [`Parts::all`].
pub type PartId = usize;

pub struct Parts {
    pub recording: Arc<CallRecording>,
    /// The last cut of the window.
    pub cut: Position,
    /// In the order of the timeline.
    pub all: Vec<Part>,
    /// For each folder, the chain of each of its names.
    pub(super) names: HashMap<FileId, BTreeMap<FileName, Vec<PartId>>>,
    pub(super) files: BTreeMap<FileId, FileParts>,
    /// The files that can have several names.
    pub(super) linked: HashSet<FileId>,
    /// Whether the data of coarse files has no parts, and is kept in every state.
    pub(super) has_gaps: bool,
}

pub struct Part {
    pub at: Position,
    pub(super) what: What,
    pub(super) needs: Vec<PartId>,
    pub(super) needed_by: Vec<PartId>,
}

#[derive(Clone)]
pub(super) enum What {
    Call,
    /// What a call does to some sectors. It changes no byte before `first_changed`.
    Bytes {
        sectors: Range<u64>,
        first_changed: u64,
    },
    Size(u64),
}

#[derive(Default)]
pub(super) struct FileParts {
    pub attributes: Vec<PartId>,
    pub sizes: Vec<PartId>,
    /// Its size if no part of `sizes` is kept.
    pub old_size: u64,
    /// The chain of each sector that is written, by its first byte.
    pub sectors: BTreeMap<u64, Vec<PartId>>,
    pub freed: Vec<Freed>,
    /// Whether it has too many sectors to take apart. `sizes` then has its calls, each whole.
    pub is_coarse: bool,
    /// The part that gives it its only name.
    created: Option<PartId>,
    /// The end of its latest append, on a volume that keeps appends in order.
    appended: Option<PartId>,
    /// The last change whose size is durable, which hides those of earlier ones.
    sized_at: Position,
}

/// The blocks that a truncation frees.
pub(super) struct Freed {
    pub part: PartId,
    pub bytes: Range<u64>,
    /// The place of the truncation's size in its chain.
    pub size: Option<usize>,
}

/// That one part is kept, or that it is lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Choice {
    pub part: u32,
    pub is_kept: bool,
}

/// For each part, whether it is kept, if that is decided.
pub type Decided = Vec<Option<bool>>;

impl Choice {
    pub fn new(part: PartId, is_kept: bool) -> Choice {
        Choice { part: part as u32, is_kept }
    }
}

fn file_of(risk: &Risk<'_>) -> FileId {
    (risk.call.volume, risk.call.inode)
}

/// The sectors of a change that are lost one by one.
fn torn_bytes(change: &Change) -> Range<u64> {
    let freed = change.freed();
    change.bytes.start..if freed.is_empty() { change.bytes.end } else { freed.start }
}

/// The sizes that a change can leave its file with, other than the old one.
fn sizes_on_the_way(change: &Change) -> Vec<u64> {
    let (before, after, block) = (change.size_before, change.size_after, change.block_bytes());
    let blocks = if change.is_write() { before / block + 1..after.div_ceil(block) } else { 0..0 };
    let mut sizes: Vec<u64> = blocks.map(|it| it * block).chain(change.stops.clone()).collect();
    sizes.extend((before != after).then_some(after));
    sizes.sort_unstable();
    sizes
}

impl Parts {
    /// The parts of the window that ends at `cut`. `None` if there would be too many.
    pub fn new(recording: &Arc<CallRecording>, cut: Position) -> io::Result<Option<Parts>> {
        let risks = recording.risks(cut);
        let is_too_many = |calls: usize| calls as u64 > PARTS_MAX;
        if is_too_many(risks.all.iter().filter(|it| !it.call.action.changes_data()).count()) {
            return Ok(None);
        }
        let ((all, names, files, linked), has_gaps) =
            (Default::default(), is_too_many(risks.all.len()));
        let mut parts =
            Parts { recording: recording.clone(), cut, all, names, files, linked, has_gaps };
        parts.survey(&risks.all, &build(recording, &risks.losing_all(|_| true)));
        let is_coarse =
            |it: &Risk<'_>| it.call.action.changes_data() && parts.files[&file_of(it)].is_coarse;
        let risks = Vec::from_iter(risks.all.into_iter().filter(|it| !has_gaps || !is_coarse(it)));
        if is_too_many(risks.len()) {
            return Ok(None);
        }
        let (mut live, mut due) = (recording.bases().to_vec(), risks.iter().peekable());
        for (at, call) in recording.calls().take_while(|(at, _)| *at < cut) {
            let (tree, risk) = (&mut live[call.volume], due.next_if(|it| it.change.at == at));
            let fine = risk
                .filter(|it| it.call.action.changes_data() && !parts.files[&file_of(it)].is_coarse);
            let read = |tree: &Tree| {
                fine.map(|it| read_padded(tree, call.inode, torn_bytes(it.change))).transpose()
            };
            let old = read(tree)?;
            tree.change(call.inode, &call.action, call.unix_nanos);
            match (risk, old.zip(read(tree)?)) {
                (Some(risk), Some((old, new))) => parts.add_data(risk, &old, &new),
                (Some(risk), None) => parts.add_call(risk),
                (None, _) => {}
            }
        }
        Ok(Some(parts))
    }

    /// Learns what must be known of each file before its parts are made. `least` is the state that
    /// loses all.
    fn survey(&mut self, risks: &[Risk<'_>], least: &[Tree]) {
        let (recording, cut) = (self.recording.clone(), self.cut);
        let mut costs: BTreeMap<FileId, u64> = BTreeMap::new();
        for risk @ Risk { change, call, .. } in risks {
            let (torn, node) = (torn_bytes(change), least[call.volume].node(call.inode));
            self.files.entry(file_of(risk)).or_default().old_size = node.size();
            let growth = change.size_after.saturating_sub(change.size_before);
            *costs.entry(file_of(risk)).or_default() += (torn.end - torn.start)
                / change.sector_bytes
                + if change.is_write() { growth / change.block_bytes() } else { 0 };
        }
        let (mut cheapest, mut total) = (Vec::from_iter(costs), 0);
        cheapest.sort_by_key(|&(_, cost)| cost);
        for (file, cost) in cheapest {
            total += cost;
            self.file(file).is_coarse = total > PARTS_MAX;
        }
        for change in recording.changes.iter().take_while(|it| it.at < cut) {
            let call = recording.call(change.at);
            let file = (call.volume, call.inode);
            if matches!(call.action, Action::Link { .. }) || change.has_new_name(cut) {
                self.linked.insert(file);
            }
            let risk = risks.binary_search_by_key(&change.at, |it| it.change.at).ok();
            let is_saved = risk.is_none_or(|it| {
                change.saved_size(cut).is_some() || risks[it].saved.touches(&change.freed())
            });
            if is_saved && change.size_before != change.size_after {
                self.files.entry(file).and_modify(|it| it.sized_at = change.at);
            }
        }
    }

    fn file(&mut self, file: FileId) -> &mut FileParts {
        self.files.get_mut(&file).expect("the survey has met it")
    }

    /// Adds a part. One that follows no other is of no use without its file's name.
    fn add(&mut self, risk: &Risk<'_>, what: What, mut needs: Vec<PartId>) -> PartId {
        if needs.is_empty() && !risk.call.action.changes_name() {
            needs.extend(self.file(file_of(risk)).created);
        }
        needs.sort_unstable();
        needs.dedup();
        let id = self.all.len();
        needs.iter().for_each(|&other| self.all[other].needed_by.push(id));
        self.all.push(Part { at: risk.change.at, what, needs, needed_by: Vec::new() });
        id
    }

    /// Adds a call that is kept or lost as a whole.
    fn add_call(&mut self, risk: &Risk<'_>) {
        let (Risk { change, call, .. }, file) = (risk, file_of(risk));
        let earlier = change.follows.iter().filter_map(|piece| {
            let earlier = &self.recording.changes[piece.change];
            let is_saved = piece.is_new_name && earlier.has_new_name(self.cut);
            self.all.binary_search_by_key(&earlier.at, |it| it.at).ok().filter(|_| !is_saved)
        });
        let mut needs: Vec<PartId> = earlier.collect();
        needs.extend(self.file(file).sizes.last().filter(|_| call.action.changes_data()));
        let part = self.add(risk, What::Call, needs);
        let is_only_name =
            matches!(call.action, Action::Create { .. }) && !self.linked.contains(&file);
        let own = self.file(file);
        own.created = is_only_name.then_some(part).or(own.created);
        own.sizes.extend(call.action.changes_data().then_some(part));
        own.attributes.extend(call.action.changes_attributes().then_some(part));
        // The new name comes last, and may be durable already.
        let entries = call.action.entries().take(if change.has_new_name(self.cut) { 1 } else { 2 });
        for entry in entries {
            let folder = self.names.entry((call.volume, entry.folder)).or_default();
            folder.entry(entry.name.clone()).or_default().push(part);
        }
    }

    /// Adds a write or a change of size, which turns the sectors `old` into `new`. One that stays as
    /// it is makes no part.
    fn add_data(&mut self, risk: &Risk<'_>, old: &[u8], new: &[u8]) {
        let (Risk { change, call, saved }, file) = (risk, file_of(risk));
        let is_ordered = self.recording.rules[call.volume].ordered_appends;
        let in_order = if is_ordered { change.appended() } else { 0..0 };
        let mut last_appended = self.file(file).appended;
        let resize_needs = last_appended.filter(|_| !change.is_write());
        let starts = torn_bytes(change).step_by(change.sector_bytes as usize);
        let pairs =
            old.chunks(change.sector_bytes as usize).zip(new.chunks(change.sector_bytes as usize));
        for (start, (old, new)) in starts.zip(pairs) {
            let sector = start..start + change.sector_bytes;
            if old != new && !saved.touches(&sector) && !in_order.contains(&start) {
                let same = old.iter().zip(new).take_while(|(one, other)| one == other).count();
                self.add_bytes(risk, sector, start + same as u64, resize_needs);
            }
        }
        let mut blocks = Vec::new();
        for run in saved.gaps_in(&in_order).runs() {
            let size = change.block_bytes();
            for block in run.start / size..run.end.div_ceil(size) {
                let sectors = run.start.max(block * size)..run.end.min((block + 1) * size);
                let start = sectors.start;
                last_appended = Some(self.add_bytes(risk, sectors, start, last_appended));
                blocks.extend(last_appended.map(|part| (start, part)));
            }
        }
        let is_freed_at_risk = !change.freed().is_empty() && !saved.touches(&change.freed());
        let is_size_at_risk = change.at >= self.file(file).sized_at
            && (is_freed_at_risk || change.freed().is_empty());
        let (saved_size, mut own_size) = (change.saved_size(self.cut), None);
        for size in sizes_on_the_way(change) {
            if is_size_at_risk && Some(size) > saved_size {
                let block = blocks.iter().rfind(|(start, _)| *start < size).or(blocks.first());
                let earlier = self.file(file).sizes.last().copied();
                let needs =
                    [earlier, block.map(|it| it.1), resize_needs].into_iter().flatten().collect();
                let part = self.add(risk, What::Size(size), needs);
                own_size = Some(self.file(file).sizes.len());
                self.file(file).sizes.push(part);
                last_appended = if in_order.is_empty() { last_appended } else { Some(part) };
            }
        }
        self.file(file).appended = last_appended;
        if is_freed_at_risk {
            let size_part = own_size.map(|place| self.file(file).sizes[place]);
            self.add_freed(risk, own_size, size_part.or(resize_needs));
        }
    }

    fn add_bytes(
        &mut self,
        risk: &Risk<'_>,
        sectors: Range<u64>,
        first_changed: u64,
        other_need: Option<PartId>,
    ) -> PartId {
        let (id, mut needs) = (self.all.len(), Vec::from_iter(other_need));
        let FileParts { sectors: chains, freed, .. } = self.file(file_of(risk));
        for start in sectors.clone().step_by(risk.change.sector_bytes as usize) {
            let freeing = freed.iter().filter(|it| it.bytes.contains(&start)).map(|it| it.part);
            let chain = chains.entry(start).or_insert_with(|| freeing.collect());
            needs.extend(chain.last());
            chain.push(id);
        }
        self.add(risk, What::Bytes { sectors, first_changed }, needs)
    }

    fn add_freed(&mut self, risk: &Risk<'_>, size: Option<usize>, other_need: Option<PartId>) {
        let (part, bytes, mut needs) =
            (self.all.len(), risk.change.freed(), Vec::from_iter(other_need));
        let FileParts { sectors: chains, freed, .. } = self.file(file_of(risk));
        for (_, chain) in chains.range_mut(bytes.clone()) {
            needs.extend(chain.last());
            chain.push(part);
        }
        let overlaps = |it: &&Freed| it.bytes.start < bytes.end && bytes.start < it.bytes.end;
        needs.extend(freed.iter().filter(overlaps).map(|it| it.part));
        freed.push(Freed { part, bytes: bytes.clone(), size });
        self.add(risk, What::Bytes { first_changed: bytes.start, sectors: bytes }, needs);
    }

    /// Makes a choice of an open part, with all that follows. Returns the parts that this decides.
    pub(super) fn decide(&self, decided: &mut Decided, choice: Choice) -> Vec<PartId> {
        let (mut pending, mut done) = (vec![choice.part as usize], Vec::new());
        while let Some(id) = pending.pop() {
            if decided[id].is_none() {
                decided[id] = Some(choice.is_kept);
                let Part { needs, needed_by, .. } = &self.all[id];
                pending.extend(if choice.is_kept { needs } else { needed_by });
                done.push(id);
            }
        }
        done
    }
}

/// Some bytes of a file, with zeroes beyond its end.
fn read_padded(tree: &Tree, inode: Inode, bytes: Range<u64>) -> io::Result<Vec<u8>> {
    let length = (bytes.end - bytes.start) as usize;
    let mut read = tree.read(inode, bytes.start, length)?;
    read.resize(length, 0);
    Ok(read)
}
