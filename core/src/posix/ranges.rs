//! Sets of a file's bytes, or of its blocks.

use std::ops::Range;

/// Numbers, as runs that are in order and do not touch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RangeSet(Vec<Range<u64>>);

impl RangeSet {
    pub fn of(runs: impl IntoIterator<Item = Range<u64>>) -> RangeSet {
        let mut set = RangeSet::default();
        runs.into_iter().for_each(|run| set.insert(run));
        set
    }

    pub fn runs(&self) -> &[Range<u64>] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|run| run.end - run.start).sum()
    }

    pub fn insert(&mut self, mut run: Range<u64>) {
        if run.is_empty() {
            return;
        }
        let first = self.0.partition_point(|other| other.end < run.start);
        let end = self.0.partition_point(|other| other.start <= run.end);
        if first < end {
            run = run.start.min(self.0[first].start)..run.end.max(self.0[end - 1].end);
        }
        self.0.splice(first..end, [run]);
    }

    pub fn extend(&mut self, other: &RangeSet) {
        other.0.iter().for_each(|run| self.insert(run.clone()));
    }

    /// The parts of `run` that are in the set.
    pub fn within(&self, run: &Range<u64>) -> RangeSet {
        let later = &self.0[self.0.partition_point(|other| other.end <= run.start)..];
        let touched = later.iter().take_while(|other| other.start < run.end);
        RangeSet::of(touched.map(|other| other.start.max(run.start)..other.end.min(run.end)))
    }

    /// The parts of `run` that are not in the set.
    pub fn gaps_in(&self, run: &Range<u64>) -> RangeSet {
        let within = self.within(run).0;
        let starts = std::iter::once(run.start).chain(within.iter().map(|it| it.end));
        let ends = within.iter().map(|it| it.start).chain([run.end]);
        RangeSet::of(starts.zip(ends).map(|(start, end)| start..end))
    }

    pub fn touches(&self, run: &Range<u64>) -> bool {
        !self.within(run).is_empty()
    }

    pub fn intersection(&self, other: &RangeSet) -> RangeSet {
        RangeSet::of(other.0.iter().flat_map(|run| self.within(run).0))
    }
}
