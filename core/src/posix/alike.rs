//! Finding again, in a new recording of a program, a state that has failed in an old one.

use std::collections::HashMap;

use super::groups::{self, CallPattern, Moment};
use super::recording::CallRecording;
use crate::state::{CrashState, Loss, LostCalls};
use crate::timeline::Position;

/// At so many moments, each of which gives two states.
const MOMENTS_MAX: usize = 8;

/// A call at risk: its kind, and how many more of that kind come before the cut.
type Place = (CallPattern, usize);

fn places(recording: &CallRecording, cut: Position) -> Vec<(Place, Position)> {
    let mut later = HashMap::new();
    let places = recording.at_risk(cut).into_iter().rev().map(|at| {
        let kind = groups::likeness(recording, recording.call(at));
        ((kind.clone(), *later.entry(kind).and_modify(|it| *it += 1).or_insert(0)), at)
    });
    places.collect()
}

/// The positions of the events that are like this one.
fn moments(recording: &CallRecording, wanted: &Moment) -> Vec<Position> {
    let events = recording.events().filter(|(at, _)| recording.may_cut(at.next()));
    let alike = events.filter(|(_, it)| groups::moment(recording, it).as_ref() == Some(wanted));
    alike.map(|(at, _)| at).collect()
}

/// The same loss, of a call that begins at another byte of its file.
fn moved(loss: &Loss, from: u64, to: u64) -> Loss {
    let moved = |byte: u64| byte.saturating_add(to).saturating_sub(from);
    match loss {
        Loss::Whole => Loss::Whole,
        Loss::Part { bytes, size } => Loss::Part {
            bytes: bytes.iter().map(|it| moved(it.start)..moved(it.end)).collect(),
            size: size.map(moved),
        },
    }
}

/// The states of `new` that lose the same calls at the same kind of moment as `state` does in `old`,
/// the nearest first.
pub fn states_like(
    new: &CallRecording,
    old: &CallRecording,
    state: &CrashState,
) -> Vec<CrashState> {
    let Some(trigger) = groups::trigger(old, state) else { return Vec::new() };
    let wanted = groups::moment(old, &old.entries()[trigger.0].event).unwrap_or(Moment::Promise);
    let rank = moments(old, &wanted).partition_point(|&at| at < trigger);
    let mut cuts = Vec::from_iter(moments(new, &wanted).into_iter().enumerate());
    cuts.sort_by_key(|(own, _)| own.abs_diff(rank));

    let start = |calls: &CallRecording, at| calls.change(at).map_or(0, |it| it.bytes.start);
    let roots = old.root_losses(state);
    let lost = places(old, state.cut).into_iter().filter(|(_, at)| roots.contains_key(at));
    let lost: HashMap<Place, Position> = lost.collect();
    let mut states = Vec::new();
    for cut in cuts.into_iter().take(MOMENTS_MAX).map(|(_, at)| at.next()) {
        let (mut same, mut all_alike) = (LostCalls::new(), LostCalls::new());
        for (place, at) in places(new, cut) {
            let loss = |&of: &Position| moved(&roots[&of], start(old, of), start(new, at));
            same.extend(lost.get(&place).map(|of| (at, loss(of))));
            all_alike.extend(lost.keys().any(|it| it.0 == place.0).then_some((at, Loss::Whole)));
        }
        states.extend([same, all_alike].map(|it| new.losing(cut, &it)));
    }
    states.dedup();
    states
}
