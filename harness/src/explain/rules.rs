//! The rules that tie an unsynced change to a violation.
//!
//! At any moment a correct program has files that it has not synced, so such a change alone proves
//! nothing. Each rule makes the tie in one way, and does not apply if another file would fit too.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;
use std::ops::Range;

use super::aligned::{AlignedTrace, OpTimes};
use super::cause::{Cause, CauseFile, CrashFacts, Evidence};
use super::files::{Change, ChangeKind};
use super::mention::mentioned;

type RuleMatch<'a> = Option<(Evidence, Vec<&'a Change>)>;

/// Finds the file to blame: the one whose restoring fixed the state, or else by the first rule.
pub fn cause(trace: &Result<AlignedTrace, String>, facts: &CrashFacts<'_>) -> Cause {
    let rules = trace.as_ref().map(|trace| CauseRules::new(trace, facts));
    match (rules, facts.fixed_by_restoring) {
        (rules, Some(path)) => {
            let changes = rules.map(|rules| rules.changes_of(path)).unwrap_or_default();
            let file = CauseFile { path: path.to_owned(), changes };
            Cause::Found { evidence: Evidence::Restoring, files: vec![file] }
        }
        (Ok(rules), None) => rules.conclude(),
        (Err(why), None) => Cause::CannotTell { why: why.clone(), unsynced: Vec::new() },
    }
}

struct CauseRules<'a> {
    trace: &'a AlignedTrace,
    facts: &'a CrashFacts<'a>,
    /// The changes that were surely unsynced at the cut.
    unsynced: Vec<Change>,
    /// The changes that may have been unsynced at the cut, given the clock's error.
    maybe_unsynced: Vec<Change>,
    lost: Option<&'a OpTimes>,
    named: BTreeSet<&'a str>,
}

impl<'a> CauseRules<'a> {
    fn new(trace: &'a AlignedTrace, facts: &'a CrashFacts<'a>) -> CauseRules<'a> {
        let present = trace.surely.all.iter().map(|file| file.path.as_str());
        let paths = present.chain(trace.surely.moves.iter().filter_map(removed_name)).collect();
        CauseRules {
            trace,
            facts,
            unsynced: trace.surely.unsynced_changes(),
            maybe_unsynced: trace.perhaps.unsynced_changes(),
            lost: facts.lost_op.and_then(|op| trace.op_times.get(&op)),
            named: mentioned(facts.error_text, &paths),
        }
    }

    /// Returns the unsynced changes of a file that is known to be the cause.
    fn changes_of(&self, path: &str) -> Vec<(ChangeKind, u64)> {
        let mut changes = self.unsynced_where(|change| change.path == path);
        let is_for_the_op =
            |change: &&Change| self.lost.is_some_and(|lost| lost.holds(&change.during));
        if changes.iter().any(is_for_the_op) {
            changes.retain(is_for_the_op);
        } else {
            let lost = || self.facts.places.iter().filter(|place| place.path == path);
            let is_lost = |bytes: &Range<u64>| {
                lost().any(|place| place.bytes.start < bytes.end && bytes.start < place.bytes.end)
            };
            changes.retain(|change| change.kind.bytes().is_none_or(is_lost));
        }
        let file = self.cause_files(changes).pop();
        file.map(|file| file.changes).unwrap_or_default()
    }

    fn conclude(&self) -> Cause {
        let all = [
            Self::written_for_the_op,
            Self::log_removed,
            Self::sync_retried,
            Self::short_log_write,
            Self::rename_reordered,
            Self::named_in_error,
            Self::data_before_log,
            Self::only_file,
        ];
        let mut matches = all.iter().filter_map(|rule| rule(self));
        if let Some((evidence, changes)) = matches.find(|(_, changes)| !changes.is_empty()) {
            return Cause::Found { evidence, files: self.cause_files(changes) };
        }
        let unsynced = self.cause_files(self.unsynced_where(|_| true));
        let why = match unsynced[..] {
            [] => "the trace shows no file that was surely unsynced at the cut",
            _ => "nothing ties the violation to one of the files that were unsynced at the cut",
        };
        let unsynced = unsynced.into_iter().map(|file| file.path).collect();
        Cause::CannotTell { why: why.to_owned(), unsynced }
    }

    /// Blames a log that was written for the lost operation, and not synced before its ack.
    fn written_for_the_op(&self) -> RuleMatch<'_> {
        let (trace, lost) = (self.trace, self.lost?);
        // If one file holds the operation durably, another that is unsynced is no bug.
        let mut safe = BTreeSet::new();
        let mut touched = BTreeSet::new();
        for (id, file) in trace.surely.all.iter().enumerate() {
            let writes = file.writes.iter().filter(|write| lost.holds(write)).count();
            if writes > 0 && trace.is_log_like(&file.path) {
                touched.insert(id);
                let waiting = self
                    .unsynced
                    .iter()
                    .filter(|change| change.file == id && change.kind.awaits_sync());
                if waiting.filter(|change| lost.holds(&change.during)).count() < writes {
                    safe.insert(trace.group(&file.path));
                }
            }
        }
        let changes = self.unsynced_where(|change| {
            let is_safe_elsewhere = || safe.iter().any(|group| *group != trace.group(&change.path));
            touched.contains(&change.file)
                && lost.holds(&change.during)
                && !(change.kind.awaits_sync() && is_safe_elsewhere())
        });
        self.is_one_group(&changes).then_some((Evidence::WrittenForTheOp, changes))
    }

    /// Blames a file with unsynced writes that are older than a removed log: a checkpoint skipped
    /// it.
    fn log_removed(&self) -> RuleMatch<'_> {
        let trace = self.trace;
        let removed_logs = trace.surely.moves.iter().filter_map(|change| {
            let log = removed_name(change)
                .filter(|log| trace.is_log_like(log) && !trace.is_temp_file(log))?;
            let writes = &trace.surely.all[change.file].writes;
            Some((writes.iter().rfind(|write| write.start < change.during.start)?.start, log))
        });
        let (last_log_write, log) = removed_logs.max()?;
        // A kind of file that is never synced, such as a lock file, is not meant to last.
        let ever_synced = trace.groups(|file| file.synced_at.is_some());
        let changes = self.unsynced_where(|change| {
            let group = trace.group(&change.path);
            change.kind.bytes().is_some()
                && change.during.end < last_log_write
                && ever_synced.contains(&group)
                && group != trace.group(log)
                && self.may_matter(change)
        });
        Some((Evidence::LogRemoved { log: log.to_owned() }, changes))
    }

    /// Blames a file whose sync failed and was repeated, though its bytes were not written again.
    fn sync_retried(&self) -> RuleMatch<'_> {
        let changes = self.unsynced_where(|change| {
            matches!(change.kind, ChangeKind::SyncFailed { .. })
                && self.is_synced_since(change)
                && self.may_matter(change)
        });
        Some((Evidence::SyncRetried, changes))
    }

    /// Blames a log that was synced after a short write. A log is one stream, so the error may name
    /// the segment before the one with the hole.
    fn short_log_write(&self) -> RuleMatch<'_> {
        let trace = self.trace;
        let changes = self.unsynced_where(|change| {
            matches!(change.kind, ChangeKind::ShortWrite { .. })
                && self.is_synced_since(change)
                && trace.is_log_like(&change.path)
                && self.named.iter().any(|named| trace.group(named) == trace.group(&change.path))
        });
        let is_one_file = changes.windows(2).all(|pair| pair[0].file == pair[1].file);
        is_one_file.then_some((Evidence::ShortLogWrite, changes))
    }

    /// Blames a rename or unlink that the crash undid, while it kept the later removal of a file
    /// that the error names. An old control file then points to a log that is gone.
    fn rename_reordered(&self) -> RuleMatch<'_> {
        let (crashed, files) = (&self.facts.crashed?.files, &self.trace.surely);
        let (removed_at, missing) = files.moves.iter().rev().find_map(|change| {
            let path = removed_name(change).filter(|path| self.named.contains(path))?;
            crashed.get(path).is_none().then_some((change.during.start, path))
        })?;
        let changes = self.unsynced_where(|change| {
            let there = crashed.get(&change.path).map(|file| file.inode);
            let is_there = there == Some(files.all[change.file].inode);
            let is_undone = match &change.kind {
                // A listing has no directories, so it is the old file that proves the point.
                ChangeKind::Renamed { from } => {
                    !is_there && (there.is_some() || crashed.contains_key(from))
                }
                ChangeKind::Unlinked => is_there,
                _ => false,
            };
            let is_outdated = |later: &Change| {
                later.path == change.path && later.during.start > change.during.start
            };
            is_undone
                && change.during.start < removed_at
                && !self.trace.perhaps.moves.iter().any(is_outdated)
        });
        (changes.len() == 1)
            .then(|| (Evidence::RenameReordered { missing: missing.to_owned() }, changes))
    }

    /// Returns the writes that other files may lack, and whose loss could have damaged this one.
    fn other_missing_writes(&self, path: &str) -> Vec<&Change> {
        let trace = self.trace;
        let is_other = |other: &&Change| {
            other.kind.bytes().is_some()
                && trace.group(&other.path) != trace.group(path)
                && (trace.is_log_like(&other.path) || !trace.has_log_files())
        };
        self.maybe_unsynced.iter().filter(is_other).collect()
    }

    /// Returns when the first write to a path after `time` began.
    fn written_after(&self, path: &str, time: u64) -> Option<u64> {
        let files = self.trace.perhaps.all.iter().filter(|file| file.path == path);
        let writes = files.flat_map(|file| &file.writes).filter(|write| write.end >= time);
        writes.map(|write| write.start).min()
    }

    /// Blames an unsynced file that the error names. An error can also name an intact file, if that
    /// is ahead of the log or was recovered from a damaged one, so those cases are ruled out.
    fn named_in_error(&self) -> RuleMatch<'_> {
        let is_clear = |change: &Change| {
            let others = self.other_missing_writes(&change.path);
            let oldest = others.iter().map(|other| other.during.start).min();
            let is_error_ignored = !change.kind.awaits_sync() && self.is_synced_since(change);
            let (Some(oldest), false) = (oldest, is_error_ignored) else { return true };
            let Some(crashed) = self.facts.crashed else { return false };
            let later = self.written_after(&change.path, oldest);
            let may_be_side_effect = later
                .is_some_and(|time| crashed.may_hold_since(&change.path, time))
                || self.facts.has_torn_write
                || others.iter().any(|other| crashed.is_half_sent(other));
            (crashed.lacks_blocks(change) || crashed.is_half_sent(change))
                && !(self.trace.has_log_files() && may_be_side_effect)
        };
        let changes = self.unsynced_where(|change| {
            change.kind.bytes().is_some() && self.named.contains(&*change.path) && is_clear(change)
        });
        Some((Evidence::NamedInError, changes))
    }

    /// Blames a log that lacks a write, while the file in the error holds a later one.
    fn data_before_log(&self) -> RuleMatch<'_> {
        let (trace, crashed) = (self.trace, self.facts.crashed?);
        let [named] = Vec::from_iter(&self.named)[..] else { return None };
        let is_torn = |change: &Change| change.path == *named && crashed.is_half_sent(change);
        if trace.is_log_like(named) || self.maybe_unsynced.iter().any(is_torn) {
            return None;
        }
        let changes = self.unsynced_where(|change| {
            let later =
                self.written_after(named, change.during.end).filter(|&at| at > change.during.end);
            trace.is_log_like(&change.path)
                && crashed.lacks(change)
                && later.is_some_and(|time| crashed.holds_since(named, time))
        });
        let evidence = Evidence::DataBeforeLog { by: named.to_string() };
        self.is_one_group(&changes).then_some((evidence, changes))
    }

    /// Blames the only group of files that the target ever changes.
    fn only_file(&self) -> RuleMatch<'_> {
        let changes = self.unsynced_where(|change| {
            self.lost.is_none_or(|lost| change.during.start <= lost.acked.start)
        });
        let mut changed = self.trace.groups(|file| !file.writes.is_empty());
        let moves = &self.trace.in_the_end.moves;
        changed.extend(moves.iter().map(|change| self.trace.group(&change.path)));
        (changed.len() == 1).then_some((Evidence::OnlyFile, changes))
    }

    /// Returns the chosen unsynced changes, less the writes to files that had been removed. What
    /// was written for the lost operation counts as long as the file outlived the ack.
    fn unsynced_where(&self, is_chosen: impl Fn(&Change) -> bool) -> Vec<&Change> {
        let still_counts = |change: &&Change| match self.trace.surely.all[change.file].gone_at {
            Some(gone) if change.kind.bytes().is_some() => self.lost.is_some_and(|lost| {
                gone > lost.acked.start
                    && lost.holds(&change.during)
                    && self.trace.is_log_like(&change.path)
            }),
            _ => true,
        };
        self.unsynced.iter().filter(still_counts).filter(|change| is_chosen(change)).collect()
    }

    /// Whether a change is not older than the lost operation, and the error names its file or none.
    fn may_matter(&self, change: &Change) -> bool {
        self.lost.is_none_or(|lost| lost.tried <= change.during.end)
            && (self.named.is_empty() || self.named.contains(&*change.path))
    }

    /// Whether the file was synced after the change, which shows that the target ignored a failure.
    fn is_synced_since(&self, change: &Change) -> bool {
        self.trace.surely.all[change.file].synced_at > Some(change.during.start)
    }

    fn is_one_group(&self, changes: &[&Change]) -> bool {
        changes.iter().map(|change| self.trace.group(&change.path)).collect::<BTreeSet<_>>().len()
            == 1
    }

    fn cause_files(&self, mut changes: Vec<&Change>) -> Vec<CauseFile> {
        // Temporary files are left out if a file under its final name is listed too.
        if changes.iter().any(|change| !self.trace.is_temp_file(&change.path)) {
            changes.retain(|change| !self.trace.is_temp_file(&change.path));
        }
        changes.sort_by_key(|change| change.during.start);
        let mut by_path: BTreeMap<&str, Vec<(ChangeKind, u64)>> = BTreeMap::new();
        for change in changes {
            let changes = by_path.entry(&change.path).or_default();
            let is_alike = |kind: &ChangeKind| discriminant(kind) == discriminant(&change.kind);
            changes.retain(|(kind, _)| kind.bytes().is_some() || !is_alike(kind));
            if !changes.iter().any(|(kind, _)| is_alike(kind)) {
                changes.push((
                    change.kind.clone(),
                    self.trace.cut.saturating_sub(change.during.start),
                ));
            }
        }
        by_path
            .into_iter()
            .map(|(path, changes)| CauseFile { path: path.to_owned(), changes })
            .collect()
    }
}

/// Returns the name that a rename or an unlink took away.
fn removed_name(change: &Change) -> Option<&str> {
    match &change.kind {
        ChangeKind::Renamed { from } => Some(from),
        ChangeKind::Unlinked => Some(&change.path),
        _ => None,
    }
}
