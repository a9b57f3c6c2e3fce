//! Which file is to blame. A pure function.
//!
//! At any moment a correct program has files that it has not synced, so a gap alone proves
//! nothing. Each rule here ties a gap to the violation in one way, and stands back when another
//! file would fit as well.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;

use serde::Serialize;

use super::files::{Gap, Lapse};
use super::places::Listing;
use super::story::{Span, Story};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "verdict", rename_all = "kebab-case")]
pub enum Cause {
    Found {
        evidence: Evidence,
        files: Vec<Culprit>,
    },
    /// The unsynced files may all be harmless.
    CannotTell {
        why: String,
        unsynced: Vec<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Evidence {
    /// A guest failed without the file's lost writes, and passed with them.
    Trial,
    /// The target writes the file for every operation, and did for the lost one.
    WrittenForTheOp,
    /// The target gave up a log that is newer than the file's unsynced writes.
    LeftBehind { log: String },
    /// A sync of the file failed, and the target went on to sync it as if it had not.
    SyncRetried,
    /// The target complains of the file.
    Complaint,
    /// The crash undid a change of name, and kept a later one of which the target complains.
    Overtaken { missing: String },
    /// The target changes no other file.
    OnlyFile,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Culprit {
    pub path: String,
    /// The earliest of each sort, with how many microseconds before the cut it began, at least.
    pub lapses: Vec<(Lapse, u64)>,
}

/// What is known of a crash besides its story.
#[derive(Default)]
pub struct Clues<'a> {
    pub lost_op: Option<usize>,
    /// What the target said.
    pub complaint: &'a str,
    pub has_torn_write: bool,
    /// The files of the crash state, if a guest has looked.
    pub crashed: Option<&'a Listing>,
    /// The file that a trial has convicted.
    pub convicted: Option<&'a str>,
}

pub fn cause(story: &Result<Story, String>, clues: &Clues<'_>) -> Cause {
    let inquiry = story.as_ref().map(|story| Inquiry::new(story, clues));
    match (inquiry, clues.convicted) {
        (inquiry, Some(path)) => {
            let of_it =
                |inquiry: Inquiry<'_>| inquiry.culprits(inquiry.live(|gap| gap.path == path));
            let traced = inquiry.ok().and_then(|inquiry| of_it(inquiry).pop());
            let culprit = traced.unwrap_or(Culprit { path: path.to_owned(), lapses: Vec::new() });
            Cause::Found { evidence: Evidence::Trial, files: vec![culprit] }
        }
        (Ok(inquiry), None) => inquiry.conclude(),
        (Err(why), None) => Cause::CannotTell { why: why.clone(), unsynced: Vec::new() },
    }
}

/// Those of the paths that a text speaks of: whole, or by an ending that no other one shares.
pub fn mentioned<'a>(text: &str, paths: &BTreeSet<&'a str>) -> BTreeSet<&'a str> {
    let words = text.split(|letter: char| letter.is_whitespace() || "\"'`():,;".contains(letter));
    let words = words.map(|word| word.trim_end_matches('.').trim_start_matches("./"));
    let named = words.filter(|word| word.contains(['/', '.'])).filter_map(|word| {
        let ending = format!("/{word}");
        let mut fitting = paths.iter().filter(|path| **path == word || path.ends_with(&ending));
        fitting.next().filter(|_| fitting.next().is_none())
    });
    named.copied().collect()
}

type Finding<'a> = Option<(Evidence, Vec<&'a Gap>)>;

struct Inquiry<'a> {
    story: &'a Story,
    clues: &'a Clues<'a>,
    gaps: Vec<Gap>,
    lost: Option<&'a Span>,
    named: BTreeSet<&'a str>,
}

impl<'a> Inquiry<'a> {
    fn new(story: &'a Story, clues: &'a Clues<'a>) -> Inquiry<'a> {
        let present = story.surely.all.iter().map(|file| file.path.as_str());
        let paths = present.chain(story.surely.moves.iter().filter_map(vacated)).collect();
        Inquiry {
            story,
            clues,
            gaps: story.surely.gaps(),
            lost: clues.lost_op.and_then(|op| story.spans.get(&op)),
            named: mentioned(clues.complaint, &paths),
        }
    }

    fn conclude(&self) -> Cause {
        let rules = [
            Self::written_for_the_op,
            Self::left_behind,
            Self::sync_retried,
            Self::overtaken,
            Self::complained_of,
            Self::only_file,
        ];
        let mut findings = rules.iter().filter_map(|rule| rule(self));
        if let Some((evidence, gaps)) = findings.find(|(_, gaps)| !gaps.is_empty()) {
            return Cause::Found { evidence, files: self.culprits(gaps) };
        }
        let unsynced = self.culprits(self.live(|_| true));
        let why = match unsynced[..] {
            [] => "the trace shows no file that was surely unsynced at the cut",
            _ => "nothing ties the violation to one of the files that were unsynced at the cut",
        };
        let unsynced = unsynced.into_iter().map(|file| file.path).collect();
        Cause::CannotTell { why: why.to_owned(), unsynced }
    }

    fn written_for_the_op(&self) -> Finding<'_> {
        let (story, lost) = (self.story, self.lost?);
        // If one file has the operation safely, that another is not synced is no fault.
        let mut safe = BTreeSet::new();
        let mut touched = BTreeSet::new();
        for (id, file) in story.surely.all.iter().enumerate() {
            let writes = file.writes.iter().filter(|write| lost.holds(write)).count();
            if writes > 0 && story.is_steady(&file.path) {
                touched.insert(id);
                let waiting =
                    self.gaps.iter().filter(|gap| gap.file == id && gap.lapse.awaits_sync());
                if waiting.filter(|gap| lost.holds(&gap.during)).count() < writes {
                    safe.insert(story.family(&file.path));
                }
            }
        }
        let gaps = self.live(|gap| {
            let is_excused = || safe.iter().any(|family| *family != story.family(&gap.path));
            touched.contains(&gap.file)
                && lost.holds(&gap.during)
                && !(gap.lapse.awaits_sync() && is_excused())
        });
        self.is_one_family(&gaps).then_some((Evidence::WrittenForTheOp, gaps))
    }

    fn left_behind(&self) -> Finding<'_> {
        let story = self.story;
        let given_up = story.surely.moves.iter().filter_map(|change| {
            let log = vacated(change).filter(|log| story.is_steady(log) && !story.is_draft(log))?;
            let writes = &story.surely.all[change.file].writes;
            Some((writes.iter().rfind(|write| write.start < change.during.start)?.start, log))
        });
        let (horizon, log) = given_up.max()?;
        // A file of a sort that is never synced, such as a lock file, is not meant to last.
        let cared_for = story.families(|file| file.synced_at.is_some());
        let gaps = self.live(|gap| {
            let family = story.family(&gap.path);
            gap.lapse.bytes().is_some()
                && gap.during.end < horizon
                && cared_for.contains(&family)
                && family != story.family(log)
                && self.may_matter(gap)
        });
        Some((Evidence::LeftBehind { log: log.to_owned() }, gaps))
    }

    fn sync_retried(&self) -> Finding<'_> {
        let gaps = self.live(|gap| {
            matches!(gap.lapse, Lapse::SyncFailed { .. })
                && self.story.surely.all[gap.file].synced_at > Some(gap.during.start)
                && self.may_matter(gap)
        });
        Some((Evidence::SyncRetried, gaps))
    }

    fn overtaken(&self) -> Finding<'_> {
        let (crashed, files) = (self.clues.crashed?, &self.story.surely);
        let (removed_at, missing) = files.moves.iter().rev().find_map(|change| {
            let path = vacated(change).filter(|path| self.named.contains(path))?;
            crashed.get(path).is_none().then_some((change.during.start, path))
        })?;
        let gaps = self.live(|gap| {
            let there = crashed.get(&gap.path).map(|file| file.inode);
            let is_there = there == Some(files.all[gap.file].inode);
            let is_undone = match &gap.lapse {
                // A listing has no directories, so it is the old file that proves the point.
                Lapse::Renamed { from } => {
                    !is_there && (there.is_some() || crashed.contains_key(from))
                }
                Lapse::Unlinked => is_there,
                _ => false,
            };
            let is_outdated =
                |later: &Gap| later.path == gap.path && later.during.start > gap.during.start;
            is_undone
                && gap.during.start < removed_at
                && !self.story.perhaps.moves.iter().any(is_outdated)
        });
        (gaps.len() == 1).then(|| (Evidence::Overtaken { missing: missing.to_owned() }, gaps))
    }

    /// A target also complains of a sound file, when that is ahead of the log or was fed from a
    /// damaged one.
    fn complained_of(&self) -> Finding<'_> {
        let (story, doubtful) = (self.story, self.story.perhaps.gaps());
        let is_clear = |gap: &Gap| {
            let is_rival = |other: &&Gap| {
                other.lapse.bytes().is_some()
                    && story.family(&other.path) != story.family(&gap.path)
                    && (story.is_steady(&other.path) || !story.knows_habits())
            };
            let rivals = doubtful.iter().filter(is_rival).map(|other| other.during.start);
            let Some(oldest) = rivals.min() else { return true };
            let same = story.perhaps.all.iter().filter(|file| file.path == gap.path);
            let is_ahead = same.flat_map(|file| &file.writes).any(|write| write.end >= oldest);
            let may_be_misled = story.knows_habits() && (is_ahead || self.clues.has_torn_write);
            self.is_hollow(gap) && !may_be_misled
        };
        let gaps = self.live(|gap| {
            gap.lapse.bytes().is_some() && self.named.contains(&*gap.path) && is_clear(gap)
        });
        Some((Evidence::Complaint, gaps))
    }

    fn only_file(&self) -> Finding<'_> {
        let gaps =
            self.live(|gap| self.lost.is_none_or(|lost| gap.during.start <= lost.acked.start));
        let mut changed = self.story.families(|file| !file.writes.is_empty());
        let moves = &self.story.in_the_end.moves;
        changed.extend(moves.iter().map(|change| self.story.family(&change.path)));
        (changed.len() == 1).then_some((Evidence::OnlyFile, gaps))
    }

    /// The chosen gaps, less those in the content of a file that had been removed. What was
    /// written for the lost operation counts as long as the file outlived the ack.
    fn live(&self, is_chosen: impl Fn(&Gap) -> bool) -> Vec<&Gap> {
        let is_live = |gap: &&Gap| match self.story.surely.all[gap.file].gone_at {
            Some(gone) if gap.lapse.bytes().is_some() => self.lost.is_some_and(|lost| {
                gone > lost.acked.start
                    && lost.holds(&gap.during)
                    && self.story.is_steady(&gap.path)
            }),
            _ => true,
        };
        self.gaps.iter().filter(is_live).filter(|gap| is_chosen(gap)).collect()
    }

    /// Not if it is older than the lost operation, or the target complains of other files.
    fn may_matter(&self, gap: &Gap) -> bool {
        self.lost.is_none_or(|lost| lost.tried <= gap.during.end)
            && (self.named.is_empty() || self.named.contains(&*gap.path))
    }

    /// Whether the crash state has no place at all for some of the bytes.
    fn is_hollow(&self, gap: &Gap) -> bool {
        let Some((crashed, bytes)) = self.clues.crashed.zip(gap.lapse.bytes()) else {
            return false;
        };
        let extents = crashed.get(&gap.path).into_iter().flat_map(|file| &file.extents);
        let placed = extents.map(|extent| {
            let end = extent.file_offset + (extent.disk_bytes.end - extent.disk_bytes.start);
            end.min(bytes.end).saturating_sub(extent.file_offset.max(bytes.start))
        });
        placed.sum::<u64>() < bytes.end - bytes.start
    }

    fn is_one_family(&self, gaps: &[&Gap]) -> bool {
        gaps.iter().map(|gap| self.story.family(&gap.path)).collect::<BTreeSet<_>>().len() == 1
    }

    fn culprits(&self, mut gaps: Vec<&Gap>) -> Vec<Culprit> {
        // A draft's gaps are told under the name that it was to have, if they are there too.
        if gaps.iter().any(|gap| !self.story.is_draft(&gap.path)) {
            gaps.retain(|gap| !self.story.is_draft(&gap.path));
        }
        gaps.sort_by_key(|gap| gap.during.start);
        let mut by_path: BTreeMap<&str, Vec<(Lapse, u64)>> = BTreeMap::new();
        for gap in gaps {
            let lapses = by_path.entry(&gap.path).or_default();
            if lapses.iter().all(|(lapse, _)| discriminant(lapse) != discriminant(&gap.lapse)) {
                lapses.push((gap.lapse.clone(), self.story.cut.saturating_sub(gap.during.start)));
            }
        }
        by_path
            .into_iter()
            .map(|(path, lapses)| Culprit { path: path.to_owned(), lapses })
            .collect()
    }
}

/// The name that a change took away.
fn vacated(change: &Gap) -> Option<&str> {
    match &change.lapse {
        Lapse::Renamed { from } => Some(from),
        Lapse::Unlinked => Some(&change.path),
        _ => None,
    }
}
