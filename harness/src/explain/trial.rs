//! Evidence by experiment: giving files their lost writes back, until the state recovers.

use std::collections::BTreeSet;

use super::cause::mentioned;
use super::places::{Damage, without};
use crate::disk::{Fate, Survivors};
use crate::run::{Boot, Case, Rig};

/// A file without whose lost writes a guest failed, and with which it passed, all else the same.
pub fn convict(rig: &Rig<'_>, case: &Case, damage: &[Damage], complaint: &str) -> Option<String> {
    let places = damage.iter().flat_map(|damage| damage.places.iter().flatten());
    let paths: BTreeSet<&str> = places.map(|place| place.path.as_str()).collect();
    // Those that the target names come last: they may be only victims, and the file that would
    // repair them is then convicted first.
    let named = mentioned(complaint, &paths);
    let paths: Vec<&str> = paths.difference(&named).chain(&named).copied().collect();
    // A state that cannot be examined has shown nothing.
    let passes = |count: usize| {
        let found = rig.examine(&restored(case, damage, &paths[..count])?, Boot::Warm);
        found.ok().map(|found| found.violations.is_empty())
    };
    let (mut failing, mut passing) = (0, paths.len());
    if paths.is_empty() || !passes(passing)? {
        return None;
    }
    while passing - failing > 1 {
        let middle = failing.midpoint(passing);
        *(if passes(middle)? { &mut passing } else { &mut failing }) = middle;
    }
    (failing > 0 || !passes(0)?).then(|| paths[failing].to_owned())
}

/// `None` if no disk could be in that state.
fn restored(case: &Case, damage: &[Damage], paths: &[&str]) -> Option<Case> {
    let mut case = case.clone();
    for (volume, track) in case.recording.tracks().iter().enumerate() {
        case.state.volumes[volume] = Survivors::choose(track, case.state.cut, |write| {
            let Ok(index) = damage.binary_search_by_key(&(volume, write), |damage| damage.write)
            else {
                return Fate::Kept;
            };
            let places = damage[index].places.iter().flatten();
            let back = places.filter(|place| paths.contains(&&*place.path));
            let back = back.flat_map(|place| place.sectors.clone()).collect();
            Fate::Torn(without(
                &[track.writes()[write].sectors],
                without(&damage[index].lost, back),
            ))
        });
    }
    case.state.check(&case.recording).is_ok().then_some(case)
}
