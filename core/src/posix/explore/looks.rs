//! What a recovery looks at, and the parts on which the answers depend.

use std::collections::BTreeMap;
use std::ops::Range;

use super::parts::{Choice, FileParts, PartId, Parts, What};
use crate::call::{Entry, Inode};
use crate::history::Dump;
use crate::plan::key_of;
use crate::posix::durability::FileId;
use crate::posix::ranges::RangeSet;
use crate::posix::tree::Tree;

/// Something that a recovery has asked of a volume, which is given by its number.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Look {
    /// What a name leads to.
    Name(usize, Entry),
    /// All names in a folder.
    Listing(usize, Inode),
    /// The size, the number of links and the attributes of a file or a folder.
    Status(usize, Inode),
    /// Bytes that it has not written itself.
    Bytes(usize, Inode, Range<u64>),
    /// Every name and every attribute, and no size or byte.
    AllNames,
    Everything,
}

/// A hash that is the same for two recoveries which read the same bytes and show the same dump.
pub fn digest(looks: &[Look], dump: Option<&Dump>) -> u64 {
    let mut reads: BTreeMap<FileId, RangeSet> = BTreeMap::new();
    for look in looks {
        if let Look::Bytes(volume, inode, bytes) = look {
            reads.entry((*volume, *inode)).or_default().insert(bytes.clone());
        }
    }
    key_of((dump, Vec::from_iter(reads.iter().map(|(file, bytes)| (file, bytes.runs())))))
}

/// What the answers to some looks rest on, in the state that keeps the parts `kept`.
pub struct Answers<'a> {
    parts: &'a Parts,
    kept: &'a [bool],
    /// In the order of the looks. Any state that agrees with these gives the same answers.
    pub choices: Vec<Choice>,
    /// For each part, whether its chain has been looked at.
    pub is_looked_at: Vec<bool>,
    /// Whether no file was looked at that is too large to take apart.
    pub is_exact: bool,
}

impl<'a> Answers<'a> {
    /// `trees` are the volumes of that state.
    pub fn to(looks: &[Look], parts: &'a Parts, kept: &'a [bool], trees: &[Tree]) -> Answers<'a> {
        let is_looked_at = vec![false; kept.len()];
        let mut answers =
            Answers { parts, kept, choices: Vec::new(), is_looked_at, is_exact: true };
        for look in looks {
            match look {
                Look::Name(volume, Entry { folder, name }) => {
                    let chain = parts.names.get(&(*volume, *folder)).and_then(|it| it.get(name));
                    chain.into_iter().for_each(|chain| answers.pin(chain, |_| true));
                }
                &Look::Listing(volume, folder) => answers.list((volume, folder)),
                &Look::Status(volume, inode) => answers.stat((volume, inode), &trees[volume]),
                Look::Bytes(volume, inode, bytes) => answers.read((*volume, *inode), bytes),
                Look::AllNames | Look::Everything => answers.walk(trees, *look == Look::Everything),
            }
        }
        answers
    }

    /// Notes how much of a chain is kept, as far as the parts that are `telling` show that.
    fn pin(&mut self, chain: &[PartId], is_telling: impl Fn(&What) -> bool) {
        let (kept, lost) = chain.split_at(chain.partition_point(|&it| self.kept[it]));
        let is_telling = |&&id: &&PartId| is_telling(&self.parts.all[id].what);
        self.choices.extend(kept.iter().rfind(is_telling).map(|&it| Choice::new(it, true)));
        self.choices.extend(lost.iter().find(is_telling).map(|&it| Choice::new(it, false)));
        chain.iter().for_each(|&it| self.is_looked_at[it] = true);
    }

    fn list(&mut self, folder: FileId) {
        let chains = self.parts.names.get(&folder).into_iter().flat_map(|it| it.values());
        chains.for_each(|chain| self.pin(chain, |_| true));
    }

    fn stat(&mut self, file: FileId, tree: &Tree) {
        let (parts, (volume, inode)) = (self.parts, file);
        if let Some(own) = parts.files.get(&file) {
            self.pin(&own.attributes, |_| true);
            self.size(own);
        }
        let has_links =
            |tree: &Tree| inode < tree.next_inode() && tree.node(inode).names().len() > 1;
        // Its number of links depends on names that may be anywhere.
        if parts.linked.contains(&file)
            || has_links(tree)
            || has_links(&parts.recording.bases()[volume])
        {
            let mut folders = Vec::from_iter(parts.names.keys().filter(|it| it.0 == volume));
            folders.sort_unstable();
            folders.into_iter().for_each(|&folder| self.list(folder));
        }
    }

    fn size(&mut self, file: &FileParts) -> u64 {
        self.pin(&file.sizes, |_| true);
        self.is_exact &= !file.is_coarse;
        match file.sizes.iter().rfind(|&&it| self.kept[it]).map(|&it| &self.parts.all[it].what) {
            Some(&What::Size(size)) => size,
            _ => file.old_size,
        }
    }

    fn read(&mut self, file: FileId, bytes: &Range<u64>) {
        let (parts, sector_bytes) = (self.parts, self.parts.recording.rules[file.0].sector_bytes);
        let Some(own) = parts.files.get(&file) else { return };
        let (start, end) =
            (bytes.start - bytes.start % sector_bytes, bytes.end.min(self.size(own)));
        if start >= end {
            return;
        }
        let is_seen =
            |what: &What| matches!(*what, What::Bytes { first_changed, .. } if first_changed < end);
        own.sectors.range(start..end).for_each(|(_, chain)| self.pin(chain, is_seen));
        let freed = own.freed.iter().filter(|it| start < it.bytes.end);
        freed.for_each(|it| self.pin(&[it.part], is_seen));
    }

    /// Looks at all that has a path.
    fn walk(&mut self, trees: &[Tree], with_data: bool) {
        for (volume, tree) in trees.iter().enumerate() {
            let mut pending = vec![Inode::ROOT];
            while let Some(inode) = pending.pop() {
                self.list((volume, inode));
                let own = self.parts.files.get(&(volume, inode));
                own.into_iter().for_each(|it| self.pin(&it.attributes, |_| true));
                if with_data {
                    self.read((volume, inode), &(0..u64::MAX));
                }
                pending.extend(tree.node(inode).children().map(|(_, child)| child));
            }
        }
    }
}
