//! Finding the cause by experiment: restoring the lost writes of files until the state passes.

use std::collections::BTreeSet;

use crashfarm_core::{CrashCase, Fate, Survivors, Violation};

use super::mention::{error_text, mentioned};
use super::places::{LostWrite, without};
use crate::engine::{Boot, PreparedScenario};

#[derive(PartialEq)]
pub enum Restoring {
    /// A guest failed without this file's lost writes and passed with them, all else the same.
    Fixes(String),
    /// With the writes of every file restored, the target fails with the same error.
    ChangesNothing,
    ShowsNothing,
}

pub fn try_restoring(
    prepared: &PreparedScenario<'_>,
    case: &CrashCase,
    damage: &[LostWrite],
    violation: &Violation,
) -> Restoring {
    let places = damage.iter().flat_map(|damage| damage.places.iter().flatten());
    let paths: BTreeSet<&str> = places.map(|place| place.path.as_str()).collect();
    // The files that the error names come last. They may only show the damage, and the file from
    // which recovery would repair them should be found first.
    let named = mentioned(&error_text(violation), &paths);
    let paths: Vec<&str> = paths.difference(&named).chain(&named).copied().collect();
    // A state that cannot be checked shows nothing.
    let check = |count: usize| {
        let found = prepared.check_state(&restored(case, damage, &paths[..count])?, Boot::Warm);
        found.ok().map(|found| found.violations)
    };
    match (!paths.is_empty()).then(|| check(paths.len())).flatten() {
        Some(left) if left.is_empty() => {
            bisect(paths.len(), |count| Some(check(count)?.is_empty()))
                .map_or(Restoring::ShowsNothing, |file| Restoring::Fixes(paths[file].to_owned()))
        }
        Some(left) if left.iter().any(|same| error_text(same) == error_text(violation)) => {
            Restoring::ChangesNothing
        }
        _ => Restoring::ShowsNothing,
    }
}

/// Returns a number of restored files with which the state fails, while it passes with one more.
fn bisect(mut passing: usize, passes: impl Fn(usize) -> Option<bool>) -> Option<usize> {
    let mut failing = 0;
    while passing - failing > 1 {
        let middle = failing.midpoint(passing);
        *(if passes(middle)? { &mut passing } else { &mut failing }) = middle;
    }
    (failing > 0 || !passes(0)?).then_some(failing)
}

/// Returns the case with the lost writes of `paths` restored, unless that breaks the fault model.
fn restored(case: &CrashCase, damage: &[LostWrite], paths: &[&str]) -> Option<CrashCase> {
    let (disks, mut case) = (case.recording.as_block()?, case.clone());
    for (volume, log) in disks.volume_logs().iter().enumerate() {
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
    case.state.check(disks).is_ok().then_some(case)
}
