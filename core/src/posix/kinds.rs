//! The kinds of window in a recording, each with one state that stands for it.
//!
//! A kind is what is at risk, how that is lost, and the calls around the cut. Calls count as alike if
//! they do the same to files of like names. So a log's many appends are a few kinds, and the one
//! checkpoint whose calls come in another order is a kind of its own.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::groups;
use super::recording::CallRecording;
use super::risk::Risk;
use super::tears::{TEARS, tear};
use crate::call::Action;
use crate::plan::{KindKey, in_turns, key_of};
use crate::state::{CrashState, LostCalls};
use crate::timeline::{Event, Mark, Position};
use crate::words::UnflushedPolicy;

/// Names with no digits have no pattern in common. After this many labels, names are left aside.
const LABELS_MAX: usize = 1000;
/// Of the labels that are at risk at once, only this many of the latest make kinds.
const AT_RISK_MAX: usize = 128;
/// This many faults and marks of a recording are each a kind of their own.
const EDGES_MAX: usize = 3;

/// What calls or answers that are alike have in common.
pub type Label = u64;

const ANSWER: Label = 0;

/// A way to crash. The ways take turns in this order, after those of the edges.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Way {
    /// Where a promise begins or ends, nothing unsynced is kept.
    EdgeDropped,
    EdgeKept,
    /// Calls are lost at an ack.
    Acked,
    /// One call is lost, as late as it can be.
    Late,
    Torn(usize),
    Kill,
    /// A file's calls are lost, and a later call is kept.
    Overtaken,
    Dropped,
    /// All names are kept, and no data but that of the last call's file.
    NamesAhead,
    /// All data is kept, and no name.
    DataAhead,
}

/// One window of a kind.
#[derive(Clone, Copy)]
pub struct Kind {
    pub key: KindKey,
    pub cut: Position,
    way: Way,
    /// The call that the way is about, and its label.
    call: Position,
    label: Label,
    /// The last call or answer before the cut.
    trigger: Position,
    /// Among the kinds of one way and label, the lowest comes first.
    rank: Reverse<u32>,
    /// How many windows of the kind there are.
    count: usize,
}

/// The label of each call and answer, in order.
pub fn labels(recording: &CallRecording) -> Vec<(Position, Label)> {
    let (mut known, mut distinct, mut kills) = (HashMap::new(), HashMap::new(), 0);
    let kills_in_all = recording.events().filter(|it| *it.1 == Event::Mark(Mark::Killed)).count();
    let labelled = recording.events().take(recording.last_cut().0).filter_map(|(at, event)| {
        kills += usize::from(*event == Event::Mark(Mark::Killed));
        let Some(call) = event.as_call() else {
            return matches!(event, Event::Ack { .. } | Event::Nack { .. }).then_some((at, ANSWER));
        };
        let grows = recording.change(at).is_some_and(|it| it.grows());
        let what = (std::mem::discriminant(&call.action), grows, kills < kills_in_all);
        let name = call.action.entries().next_back();
        let label = known.entry((call.volume, call.inode, name, what)).or_insert_with(|| {
            let label = key_of((groups::likeness(recording, call), what));
            let is_room = distinct.len() < LABELS_MAX;
            *distinct.entry(label).or_insert_with(|| if is_room { label } else { key_of(what) })
        });
        (!matches!(call.action, Action::Reserve { .. })).then_some((at, *label))
    });
    labelled.collect()
}

/// The kinds that have been met so far.
struct Census<'a> {
    kinds: BTreeMap<KindKey, Kind>,
    rng: &'a mut ChaCha8Rng,
}

impl Census<'_> {
    /// Counts a window, which stands for its kind with the same chance as any other.
    fn note(&mut self, window: Kind, around: impl std::hash::Hash) {
        let key = key_of((window.way, window.label, around));
        let known = self.kinds.entry(key).or_insert(window);
        let count = known.count + 1;
        let chosen = if self.rng.random_range(0..count) == 0 { window } else { *known };
        *known = Kind { key, count, ..chosen };
    }
}

/// The kinds of a recording that these treatments can bring about, in the order in which to check
/// them. With `is_each_cut_own`, each cut is a kind.
pub fn kinds(
    recording: &CallRecording,
    labels: &[(Position, Label)],
    (allowed, is_each_cut_own): (&[UnflushedPolicy], bool),
    rng: &mut ChaCha8Rng,
) -> Vec<Kind> {
    let mut census = Census { kinds: BTreeMap::new(), rng };
    let end = Some(recording.closing_sync()).filter(|&it| recording.may_cut(it));
    let end = end.unwrap_or(recording.last_cut());
    // For each label: its latest call, and until when one of its calls is at risk.
    let mut at_risk: Vec<(Label, Position, Position)> = Vec::new();
    for (index, &(at, label)) in labels.iter().enumerate() {
        let change = recording.change(at);
        if change.is_none() && label != ANSWER {
            continue;
        }
        // Up to the next call, a later cut only adds acks to honour.
        let next = labels[index + 1..].iter().find(|it| it.1 != ANSWER);
        let cut = next.map_or(recording.last_cut(), |it| it.0);
        let window = |way| Kind::new(way, cut, at, label);
        at_risk.retain(|&(.., until)| until >= cut);
        if recording.may_cut(cut) {
            let (breadth, own) = (at_risk.len().checked_ilog2(), is_each_cut_own.then_some(cut));
            for &(lost, call, _) in &at_risk {
                let way = if change.is_some() { Way::Overtaken } else { Way::Acked };
                census.note(Kind { call, label: lost, ..window(way) }, label);
            }
            let ahead = [Way::Dropped, Way::NamesAhead, Way::DataAhead];
            for way in ahead.into_iter().filter(|_| breadth.is_some()) {
                census.note(window(way), (breadth, own));
            }
            if change.is_some() && !recording.parts_stores(cut) {
                let previous = index.checked_sub(1).map(|it| labels[it].1);
                census.note(window(Way::Kill), (previous, next.map(|it| it.1), own));
            }
        }
        let Some(change) = change else { continue };
        let size = (change.bytes.end - change.bytes.start).checked_ilog(8);
        for way in (0..TEARS).filter(|_| recording.may_cut(cut)) {
            if tear(change, way, census.rng).is_some() {
                let rank = Reverse((TEARS - way) as u32);
                census.note(Kind { rank, ..window(Way::Torn(way)) }, size);
            }
        }
        let cut = change.durable_at.min(end.max(cut));
        let followers = labels.partition_point(|it| it.0 < cut).saturating_sub(index + 1);
        if let Some(span) = followers.checked_ilog(4).filter(|_| recording.may_cut(cut)) {
            census.note(Kind { cut, rank: Reverse(span), ..window(Way::Late) }, span);
        }
        let earlier = at_risk.iter().position(|it| it.0 == label).map(|it| at_risk.remove(it));
        at_risk.push((label, at, earlier.map_or(at, |it| it.2).max(change.durable_at)));
        at_risk.drain(..at_risk.len().saturating_sub(AT_RISK_MAX));
    }
    let ordered = in_order(census.kinds.into_values().collect(), rng);
    edges(recording, end).chain(ordered).filter(|it| it.way.is_among(allowed)).collect()
}

/// The ways take turns, and within each the labels do, the rarest first.
fn in_order(kinds: Vec<Kind>, rng: &mut ChaCha8Rng) -> impl Iterator<Item = Kind> + use<> {
    let mut ways: BTreeMap<Way, BTreeMap<Label, Vec<Kind>>> = BTreeMap::new();
    for kind in kinds {
        let way = if let Way::Torn(_) = kind.way { Way::Torn(0) } else { kind.way };
        ways.entry(way).or_default().entry(kind.label).or_default().push(kind);
    }
    let of_way = |labels: BTreeMap<Label, Vec<Kind>>| {
        let mut labels = Vec::from_iter(labels.into_values());
        for kinds in &mut labels {
            kinds.sort_by_cached_key(|it| (it.rank, it.count, rng.random::<u32>()));
        }
        labels.sort_by_cached_key(|it| it.iter().map(|kind| kind.count).sum::<usize>());
        Vec::from_iter(in_turns(labels))
    };
    in_turns(ways.into_values().map(of_way).collect())
}

/// The windows in which a promise is weakest, of which each recording has its own. `end` is where its
/// work ends.
fn edges(recording: &CallRecording, end: Position) -> impl Iterator<Item = Kind> {
    let acks = groups::cuts_after_acks(recording);
    let faults = recording.events().filter(|(_, event)| event.is_fault()).take(EDGES_MAX);
    let after_faults = faults.filter_map(|(at, _)| acks.iter().find(|&&ack| ack > at));
    let marks = recording.events().filter(|(_, event)| **event == Event::Mark(Mark::MustCheck));
    let marks = marks.map(|it| it.0).filter(|&cut| recording.may_cut(cut)).take(EDGES_MAX);
    let mut edges = vec![
        (Way::EdgeDropped, acks.last().copied().unwrap_or(end)),
        (Way::EdgeKept, recording.last_cut()),
    ];
    edges.extend(acks.first().into_iter().chain(after_faults).map(|&it| (Way::EdgeDropped, it)));
    edges.extend(marks.map(|cut| (Way::EdgeKept, cut)));
    edges.into_iter().map(|(way, cut)| Kind::new(way, cut, cut, ANSWER))
}

impl Way {
    fn is_among(self, allowed: &[UnflushedPolicy]) -> bool {
        allowed.contains(&match self {
            // At the end nothing is at risk, so any treatment gives that state.
            Way::EdgeKept => return true,
            Way::Kill => UnflushedPolicy::Keep,
            Way::EdgeDropped | Way::Dropped => UnflushedPolicy::Drop,
            Way::Torn(_) => UnflushedPolicy::Tear,
            // Where no other call is at risk, losing one is losing all.
            Way::Acked if allowed.contains(&UnflushedPolicy::Drop) => return true,
            _ => UnflushedPolicy::Reorder,
        })
    }
}

impl Kind {
    fn new(way: Way, cut: Position, call: Position, label: Label) -> Kind {
        Kind { key: 0, cut, way, call, label, trigger: call, rank: Reverse(0), count: 0 }
    }

    /// Whether no other recording has it.
    pub fn is_edge(&self) -> bool {
        matches!(self.way, Way::EdgeDropped | Way::EdgeKept)
    }

    pub fn state(
        &self,
        recording: &CallRecording,
        labels: &[(Position, Label)],
        rng: &mut ChaCha8Rng,
    ) -> CrashState {
        let risks = recording.risks(self.cut);
        let is_alike =
            |risk: &Risk<'_>| labels.binary_search(&(risk.change.at, self.label)).is_ok();
        let is_of_file = |Risk { call, .. }: &Risk<'_>| {
            let own = recording.call(self.call);
            call.is_of_same_file(own)
        };
        match self.way {
            Way::EdgeKept | Way::Kill => CrashState::of_calls(self.cut, LostCalls::new()),
            Way::EdgeDropped | Way::Dropped => risks.losing_all(|_| true),
            Way::Acked => risks.losing_all(is_alike),
            Way::Late => risks.losing_all(|it| it.change.at == self.call),
            Way::Torn(way) => {
                risks.choose(|it| (it.change.at == self.call).then(|| tear(it.change, way, rng))?)
            }
            Way::Overtaken => {
                risks.losing_all(|it| it.change.at < self.trigger && is_alike(it) && is_of_file(it))
            }
            Way::NamesAhead => {
                let last = recording.entries()[self.call.0].event.as_call();
                let is_write = last.is_some_and(|it| it.action.changes_data());
                risks
                    .losing_all(|it| it.call.action.changes_data() && !(is_write && is_of_file(it)))
            }
            Way::DataAhead => risks.losing_all(|it| it.call.action.changes_name()),
        }
    }
}
