//! The windows of a recording, and the states of one by the number of calls that they lose.
//!
//! A window is a stretch of cuts in which nothing becomes durable. Its last cut allows all the files that
//! its earlier ones do.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use rand::RngExt;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::change::Change;
use super::kinds::Label;
use super::recording::CallRecording;
use super::tears::{TEARS, tear};
use crate::plan::key_of;
use crate::state::CrashState;
use crate::timeline::Position;
use crate::words::UnflushedPolicy;

/// States that lose or keep more calls than this are left to the explorer.
const LOSSES_MAX: u32 = 2;
/// A prime. Stepping by it goes through any shorter list once, in a scattered order.
const STRIDE: u128 = 0xffff_ffff_ffff_ffc5;

/// The cuts of a window.
pub type Cuts = RangeInclusive<Position>;

/// The events that save something of a change.
fn savings(change: &Change) -> impl Iterator<Item = Position> {
    let parts = change.saved_parts.iter().map(|it| it.0);
    let sizes = change.saved_sizes.iter().map(|it| it.0);
    parts
        .chain(sizes)
        .chain(change.new_name.as_ref().map(|it| it.durable_at))
        .chain([change.durable_at])
}

/// Whether an event can leave files which no earlier cut can. That is so if it saves only a part of some
/// change, such as the new name of a moved file, or if it may pass over writes that have been given up.
pub fn saves_part(recording: &CallRecording, event: Position) -> bool {
    recording.changes.iter().any(|it| it.durable_at != event && savings(it).any(|at| at == event))
        || recording.calls().any(|(at, call)| at < event && call.action.abandons_writes())
}

/// The windows in the order of the timeline.
pub fn windows(recording: &CallRecording) -> Vec<Cuts> {
    let ends = recording.changes.iter().flat_map(savings).filter(|&it| recording.may_cut(it));
    let (ends, mut start) = (ends.chain([recording.last_cut()]), recording.first_cut());
    let window = |end: Position| std::mem::replace(&mut start, end.next())..=end;
    BTreeSet::from_iter(ends).into_iter().map(window).collect()
}

/// The cuts at which something is at risk that `other`, which has the same changes, has saved by then.
pub fn cuts_with_more_at_risk(recording: &CallRecording, other: &CallRecording) -> Vec<Cuts> {
    let pairs = recording.changes.iter().zip(other.changes.iter());
    let differing = pairs.filter(|(ours, theirs)| savings(ours).ne(savings(theirs)));
    let first_saving = |it: &Change| savings(it).min().unwrap_or(it.at);
    differing.map(|(ours, theirs)| first_saving(theirs)..=ours.durable_at).collect()
}

/// Sorts windows, by their indexes, into groups whose calls are alike, the smallest group first.
pub fn by_shape(
    windows: impl Iterator<Item = (usize, Cuts)>,
    labels: &[(Position, Label)],
    rng: &mut ChaCha8Rng,
) -> Vec<Vec<usize>> {
    let mut shapes: BTreeMap<u64, Vec<usize>> = BTreeMap::new();
    for (index, cuts) in windows {
        let first = labels.partition_point(|it| it.0.next() < *cuts.start());
        let own = &labels[first..labels.partition_point(|it| it.0 <= *cuts.end())];
        let runs = own.chunk_by(|one, next| one.1 == next.1).map(|it| (it[0].1, it.len().ilog2()));
        shapes.entry(key_of(Vec::from_iter(runs))).or_default().push(index);
    }
    let mut shapes = Vec::from_iter(shapes.into_values());
    shapes.iter_mut().for_each(|it| it.shuffle(rng));
    shapes.shuffle(rng);
    shapes.sort_by_key(Vec::len);
    shapes
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// At each cut, some calls are lost.
    Lose,
    /// At the last cut, all calls but some are.
    Keep,
    Tear,
}

/// The states of one way and one number of calls.
struct Stage {
    way: Way,
    calls: u32,
    taken: u64,
    count: u64,
}

/// The states of a window that lose nothing, then one call, then two, with those that keep as many.
pub struct ByLosses {
    stages: Vec<Stage>,
    offset: u64,
}

impl ByLosses {
    pub fn new(
        recording: &CallRecording,
        cuts: &Cuts,
        allowed: &[UnflushedPolicy],
        rng: &mut ChaCha8Rng,
    ) -> ByLosses {
        let at_risk = recording.at_risk(*cuts.end());
        let (cut_count, risks) = (telling_cuts(&at_risk, cuts).len() as u64, at_risk.len() as u64);
        let stage = |way, calls| {
            let (treatment, each) = match (way, calls) {
                (Way::Lose, 0) => (UnflushedPolicy::Keep, cut_count),
                (Way::Keep, 0) => (UnflushedPolicy::Drop, 1),
                (Way::Lose, _) => (UnflushedPolicy::Reorder, cut_count),
                (Way::Keep, _) => (UnflushedPolicy::Reorder, 1),
                (Way::Tear, _) => (UnflushedPolicy::Tear, TEARS as u64),
            };
            let count = each.saturating_mul(risks.saturating_pow(calls));
            allowed.contains(&treatment).then_some(Stage { way, calls, taken: 0, count })
        };
        let whole = (0..=LOSSES_MAX).flat_map(|it| [stage(Way::Lose, it), stage(Way::Keep, it)]);
        ByLosses {
            stages: whole.chain([stage(Way::Tear, 1)]).flatten().collect(),
            offset: rng.random(),
        }
    }

    /// The most calls of which every loss has been given.
    pub fn losses_given(&self) -> Option<u32> {
        let open = self.stages.iter().filter(|it| it.way == Way::Lose && it.taken < it.count);
        open.map(|it| it.calls).min().map_or(Some(LOSSES_MAX), |calls| calls.checked_sub(1))
    }

    pub fn next(
        &mut self,
        recording: &CallRecording,
        cuts: &Cuts,
        rng: &mut ChaCha8Rng,
    ) -> Option<CrashState> {
        let (end, at_risk) = (*cuts.end(), recording.at_risk(*cuts.end()));
        let telling = telling_cuts(&at_risk, cuts);
        loop {
            let open = self.stages.iter_mut().filter(|it| it.taken < it.count);
            let stage = open.min_by_key(|it| (it.calls, it.taken))?;
            let scattered = u128::from(self.offset) + u128::from(stage.taken) * STRIDE;
            let mut number = (scattered % u128::from(stage.count)) as usize;
            stage.taken += 1;
            let pick = |_| {
                let at = at_risk[number % at_risk.len()];
                number /= at_risk.len();
                at
            };
            let picked = Vec::from_iter((0..stage.calls).map(pick));
            let cut = if stage.way == Way::Lose { telling[number] } else { end };
            if !picked.iter().chain([&cut]).is_sorted_by(|one, next| one < next) {
                continue;
            }
            let torn = picked.first().and_then(|&at| tear(recording.change(at)?, number, rng));
            let risks = || recording.risks(cut);
            return Some(match (stage.way, torn) {
                (Way::Lose, _) => risks().losing_all(|it| picked.contains(&it.change.at)),
                (Way::Keep, _) => risks().losing_all(|it| !picked.contains(&it.change.at)),
                (Way::Tear, Some(loss)) => risks().losing(&[(picked[0], loss)].into()),
                (Way::Tear, None) => continue,
            });
        }
    }
}

/// Of the cuts with the same calls before them, the last.
fn telling_cuts(at_risk: &[Position], cuts: &Cuts) -> Vec<Position> {
    at_risk.iter().copied().filter(|at| cuts.contains(at)).chain([*cuts.end()]).collect()
}
