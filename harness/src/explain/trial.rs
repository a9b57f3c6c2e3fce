//! Evidence by experiment: giving files their lost writes back, until the state recovers.

use std::collections::BTreeSet;

use crashfarm_core::{CrashCase, Fate, Survivors, Violation};

use super::mention::{complaint, mentioned};
use super::places::{Damage, without};
use crate::engine::{Boot, PreparedScenario};

#[derive(PartialEq)]
pub enum Trial {
    /// A guest failed without this file's lost writes and passed with them, all else the same.
    Convicts(String),
    /// With every file's writes back, the target fails in just the same words.
    Acquits,
    ShowsNothing,
}

pub fn hold(
    prepared: &PreparedScenario<'_>,
    case: &CrashCase,
    damage: &[Damage],
    violation: &Violation,
) -> Trial {
    let places = damage.iter().flat_map(|damage| damage.places.iter().flatten());
    let paths: BTreeSet<&str> = places.map(|place| place.path.as_str()).collect();
    // Those that the target names come last: they may be only victims, and the file that would
    // repair them is then convicted first.
    let named = mentioned(&complaint(violation), &paths);
    let paths: Vec<&str> = paths.difference(&named).chain(&named).copied().collect();
    // A state that cannot be examined has shown nothing.
    let examine = |count: usize| {
        let found = prepared.check_state(&restored(case, damage, &paths[..count])?, Boot::Warm);
        found.ok().map(|found| found.violations)
    };
    match (!paths.is_empty()).then(|| examine(paths.len())).flatten() {
        Some(left) if left.is_empty() => {
            turning_point(paths.len(), |count| Some(examine(count)?.is_empty()))
                .map_or(Trial::ShowsNothing, |file| Trial::Convicts(paths[file].to_owned()))
        }
        Some(left) if left.iter().any(|same| complaint(same) == complaint(violation)) => {
            Trial::Acquits
        }
        _ => Trial::ShowsNothing,
    }
}

/// A count that was seen to fail, while the next was seen to pass.
fn turning_point(mut passing: usize, passes: impl Fn(usize) -> Option<bool>) -> Option<usize> {
    let mut failing = 0;
    while passing - failing > 1 {
        let middle = failing.midpoint(passing);
        *(if passes(middle)? { &mut passing } else { &mut failing }) = middle;
    }
    (failing > 0 || !passes(0)?).then_some(failing)
}

/// `None` if no disk could be in that state.
fn restored(case: &CrashCase, damage: &[Damage], paths: &[&str]) -> Option<CrashCase> {
    let mut case = case.clone();
    for (volume, log) in case.recording.volume_logs().iter().enumerate() {
        case.state.volumes[volume] = Survivors::choose(log, case.state.cut, |write| {
            let Ok(index) = damage.binary_search_by_key(&(volume, write), |damage| damage.write)
            else {
                return Fate::Kept;
            };
            let places = damage[index].places.iter().flatten();
            let back = places.filter(|place| paths.contains(&&*place.path));
            let back = back.flat_map(|place| place.sectors.clone()).collect();
            Fate::Torn(without(&[log.writes()[write].sectors], without(&damage[index].lost, back)))
        });
    }
    case.state.check(&case.recording).is_ok().then_some(case)
}
