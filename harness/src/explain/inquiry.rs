//! The rules that tie a gap to a violation.
//!
//! At any moment a correct program has files that it has not synced, so a gap alone proves
//! nothing. Each rule makes the tie in one way, and stands back when another file would fit too.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;
use std::ops::Range;

use super::cause::{Cause, Clues, Culprit, Evidence};
use super::files::{Gap, Lapse};
use super::mention::mentioned;
use super::story::{Span, Story};

type Finding<'a> = Option<(Evidence, Vec<&'a Gap>)>;

pub fn cause(story: &Result<Story, String>, clues: &Clues<'_>) -> Cause {
    let inquiry = story.as_ref().map(|story| Inquiry::new(story, clues));
    match (inquiry, clues.convicted) {
        (inquiry, Some(path)) => {
            let lapses = inquiry.map(|inquiry| inquiry.lapses_of(path)).unwrap_or_default();
            let culprit = Culprit { path: path.to_owned(), lapses };
            Cause::Found { evidence: Evidence::Trial, files: vec![culprit] }
        }
        (Ok(inquiry), None) => inquiry.conclude(),
        (Err(why), None) => Cause::CannotTell { why: why.clone(), unsynced: Vec::new() },
    }
}

struct Inquiry<'a> {
    story: &'a Story,
    clues: &'a Clues<'a>,
    gaps: Vec<Gap>,
    /// Those, and the gaps of which the clocks leave it open.
    doubtful: Vec<Gap>,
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
            doubtful: story.perhaps.gaps(),
            lost: clues.lost_op.and_then(|op| story.spans.get(&op)),
            named: mentioned(clues.complaint, &paths),
        }
    }

    /// What the trace has to say of a file that is known to be the cause.
    fn lapses_of(&self, path: &str) -> Vec<(Lapse, u64)> {
        let mut gaps = self.live(|gap| gap.path == path);
        let is_for_the_op = |gap: &&Gap| self.lost.is_some_and(|lost| lost.holds(&gap.during));
        if gaps.iter().any(is_for_the_op) {
            gaps.retain(is_for_the_op);
        } else {
            let lost = || self.clues.places.iter().filter(|place| place.path == path);
            let is_lost = |bytes: &Range<u64>| {
                lost().any(|place| place.bytes.start < bytes.end && bytes.start < place.bytes.end)
            };
            gaps.retain(|gap| gap.lapse.bytes().is_none_or(is_lost));
        }
        let culprit = self.culprits(gaps).pop();
        culprit.map(|culprit| culprit.lapses).unwrap_or_default()
    }

    fn conclude(&self) -> Cause {
        let rules = [
            Self::written_for_the_op,
            Self::left_behind,
            Self::sync_retried,
            Self::cut_short,
            Self::overtaken,
            Self::complained_of,
            Self::ahead_of_the_log,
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
                && self.is_synced_since(gap)
                && self.may_matter(gap)
        });
        Some((Evidence::SyncRetried, gaps))
    }

    /// A log is one stream, so the target may name the segment before the one with the hole.
    fn cut_short(&self) -> Finding<'_> {
        let story = self.story;
        let gaps = self.live(|gap| {
            matches!(gap.lapse, Lapse::ShortWrite { .. })
                && self.is_synced_since(gap)
                && story.is_steady(&gap.path)
                && self.named.iter().any(|named| story.family(named) == story.family(&gap.path))
        });
        let is_one_file = gaps.windows(2).all(|pair| pair[0].file == pair[1].file);
        is_one_file.then_some((Evidence::CutShort, gaps))
    }

    fn overtaken(&self) -> Finding<'_> {
        let (crashed, files) = (&self.clues.crashed?.files, &self.story.surely);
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

    /// The writes that may be missing from other files, and of which this one may be the victim.
    fn rivals(&self, path: &str) -> Vec<&Gap> {
        let story = self.story;
        let is_rival = |other: &&Gap| {
            other.lapse.bytes().is_some()
                && story.family(&other.path) != story.family(path)
                && (story.is_steady(&other.path) || !story.knows_habits())
        };
        self.doubtful.iter().filter(is_rival).collect()
    }

    /// When the first write to a path after `time` began.
    fn written_after(&self, path: &str, time: u64) -> Option<u64> {
        let files = self.story.perhaps.all.iter().filter(|file| file.path == path);
        let writes = files.flat_map(|file| &file.writes).filter(|write| write.end >= time);
        writes.map(|write| write.start).min()
    }

    /// A target also complains of a sound file, when that is ahead of the log or was fed from a
    /// damaged one.
    fn complained_of(&self) -> Finding<'_> {
        let is_clear = |gap: &Gap| {
            let rivals = self.rivals(&gap.path);
            let oldest = rivals.iter().map(|rival| rival.during.start).min();
            let is_passed_over = !gap.lapse.awaits_sync() && self.is_synced_since(gap);
            let (Some(oldest), false) = (oldest, is_passed_over) else { return true };
            let Some(crashed) = self.clues.crashed else { return false };
            let later = self.written_after(&gap.path, oldest);
            let may_be_victim = later.is_some_and(|time| crashed.may_hold_since(&gap.path, time))
                || self.clues.has_torn_write
                || rivals.iter().any(|rival| crashed.is_half_sent(rival));
            (crashed.is_hollow(gap) || crashed.is_half_sent(gap))
                && !(self.story.knows_habits() && may_be_victim)
        };
        let gaps = self.live(|gap| {
            gap.lapse.bytes().is_some() && self.named.contains(&*gap.path) && is_clear(gap)
        });
        Some((Evidence::Complaint, gaps))
    }

    fn ahead_of_the_log(&self) -> Finding<'_> {
        let (story, crashed) = (self.story, self.clues.crashed?);
        let [named] = Vec::from_iter(&self.named)[..] else { return None };
        let is_torn = |gap: &Gap| gap.path == *named && crashed.is_half_sent(gap);
        if story.is_steady(named) || self.doubtful.iter().any(is_torn) {
            return None;
        }
        let gaps = self.live(|gap| {
            let later = self.written_after(named, gap.during.end).filter(|&at| at > gap.during.end);
            story.is_steady(&gap.path)
                && crashed.lacks(gap)
                && later.is_some_and(|time| crashed.holds_since(named, time))
        });
        let evidence = Evidence::Outrun { by: named.to_string() };
        self.is_one_family(&gaps).then_some((evidence, gaps))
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

    /// After a failure, that shows that the target took the file to be sound.
    fn is_synced_since(&self, gap: &Gap) -> bool {
        self.story.surely.all[gap.file].synced_at > Some(gap.during.start)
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
            let is_alike = |lapse: &Lapse| discriminant(lapse) == discriminant(&gap.lapse);
            lapses.retain(|(lapse, _)| lapse.bytes().is_some() || !is_alike(lapse));
            if !lapses.iter().any(|(lapse, _)| is_alike(lapse)) {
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
