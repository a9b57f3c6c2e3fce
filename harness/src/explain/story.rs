//! A trace laid beside the timeline: the files at the cut, and the operations in the guest's time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crashfarm_core::activity::{Activity, FileCall};
use crashfarm_core::{Event, History, OpOutcome, Position, TimedEvent};

use super::clock::Clock;
use super::files::{File, Files, Lapse};

/// With fewer operations than this, to be written for each of them says nothing of a file.
const OPS_FOR_A_HABIT_MIN: usize = 5;
const CLOCKS_DISAGREE: &str = "the guest's clock did not keep pace with the host's";

pub struct Story {
    pub clock: Clock,
    /// The earliest that the guest's clock can have shown at the cut.
    pub cut: u64,
    /// What was surely done before the cut, and surely not synced by then.
    pub surely: Files,
    /// What may have been done before the cut, and may not have been synced by then.
    pub perhaps: Files,
    /// At the end of the recording.
    pub in_the_end: Files,
    /// For each acknowledged operation, by index.
    pub spans: BTreeMap<usize, Span>,
    /// The families that are written for every operation, as a log is.
    steady: BTreeSet<String>,
    /// The families that only lead to another by a rename, as `state.tmp` does to `state`.
    drafts: BTreeMap<String, String>,
}

/// The guest's clock at an operation's try, at the earliest, and the bounds on it at the ack.
#[derive(Clone)]
pub struct Span {
    pub tried: u64,
    pub acked: Range<u64>,
}

impl Span {
    /// Whether a call began surely before the ack, and was not surely over before the try.
    pub fn holds(&self, call: &Range<u64>) -> bool {
        self.tried <= call.end && call.start <= self.acked.start
    }
}

/// Files whose paths differ only in their numbers have the same job.
pub fn pattern(path: &str) -> String {
    path.chars().filter(|letter| !matches!(letter, '0'..='9' | 'A'..='F')).collect()
}

impl Story {
    /// `history` is `None` if its operations are not on this timeline. The error says why the
    /// trace cannot be used.
    pub fn new(
        roots: &[String],
        entries: &[TimedEvent],
        history: Option<&History>,
        cut: Position,
    ) -> Result<Story, String> {
        let Some(TimedEvent { event: Event::Files(trace), .. }) = entries.last() else {
            return Err("the recording has no trace of the files".to_owned());
        };
        let all = trace.batches.iter().flat_map(|(_, batch)| &batch.calls);
        let mut calls: Vec<&FileCall> = all.collect();
        calls.sort_by_key(|call| call.during.start);
        for call in &calls {
            if let Activity::Incomplete(reason) = &call.what {
                return Err(format!("the trace of the files is incomplete: {reason}"));
            }
        }
        let clock = Clock::new(entries, trace, roots.len());
        let guest_time = |at: Position| {
            entries
                .get(at.0)
                .and_then(|entry| clock.guest_time(entry.micros))
                .ok_or(CLOCKS_DISAGREE)
        };
        let reported_by_guest = history.is_some_and(|history| history.reported_by_guest);
        let mut spans = BTreeMap::new();
        for (index, op) in history.iter().flat_map(|history| &history.ops).enumerate() {
            if let Some(end) = op.end.filter(|end| end.outcome == OpOutcome::Acked) {
                // A guest's own line may arrive any time after the writes that it announces.
                let tried = if reported_by_guest { 0 } else { guest_time(op.tried)?.start };
                spans.insert(index, Span { tried, acked: guest_time(end.at)? });
            }
        }
        let cut = guest_time(cut)?;
        let in_the_end = Files::at(roots, &calls, u64::MAX, u64::MAX);
        let renames = in_the_end.moves.iter().filter_map(|change| match &change.lapse {
            Lapse::Renamed { from } => Some((pattern(from), pattern(&change.path))),
            _ => None,
        });
        let mut story = Story {
            cut: cut.start,
            surely: Files::at(roots, &calls, cut.start, cut.end),
            perhaps: Files::at(roots, &calls, cut.end, cut.start),
            drafts: renames.filter(|(from, to)| from != to).collect(),
            clock,
            in_the_end,
            spans,
            steady: BTreeSet::new(),
        };
        story.steady = story.find_steady();
        Ok(story)
    }

    pub fn family(&self, path: &str) -> String {
        let own = pattern(path);
        self.drafts.get(&own).cloned().unwrap_or(own)
    }

    pub fn is_draft(&self, path: &str) -> bool {
        self.drafts.contains_key(&pattern(path))
    }

    pub fn is_steady(&self, path: &str) -> bool {
        self.steady.contains(&self.family(path))
    }

    pub fn knows_habits(&self) -> bool {
        !self.steady.is_empty()
    }

    /// The families of the files of which `test` holds at the end of the recording.
    pub fn families(&self, test: impl Fn(&File) -> bool) -> BTreeSet<String> {
        let chosen = self.in_the_end.all.iter().filter(|file| test(file));
        chosen.map(|file| self.family(&file.path)).collect()
    }

    fn find_steady(&self) -> BTreeSet<String> {
        let mut writes: BTreeMap<String, Vec<&Range<u64>>> = BTreeMap::new();
        for file in &self.in_the_end.all {
            writes.entry(self.family(&file.path)).or_default().extend(&file.writes);
        }
        writes.retain(|_, writes| {
            writes.sort_by_key(|write| write.end);
            let is_written_for = |span: &Span| {
                let later = &writes[writes.partition_point(|write| write.end < span.tried)..];
                later.iter().any(|write| write.start <= span.acked.end)
            };
            // Where the spans say little, there must at least be writes enough to go round.
            let is_vague = self.spans.values().all(|span| span.tried == 0);
            self.spans.len() >= OPS_FOR_A_HABIT_MIN
                && !(is_vague && writes.len() < self.spans.len())
                && self.spans.values().all(is_written_for)
        });
        writes.into_keys().collect()
    }
}
