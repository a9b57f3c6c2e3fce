//! The last resort for a cause: restoring the lost writes of one file at a time.
//!
//! A file that makes the state pass is only a suspect, since its writes may just have repaired what
//! another's loss did. It is proven only if a tear is what recovery cannot handle.

use std::collections::BTreeSet;

use crashfarm_core::text::one_line;
use crashfarm_core::{
    Cause, CauseKind, CrashCase, CrashState, Diagnosis, Fate, Finding, Kind, Needs, Sectors,
    Survivors, cause_signature, text,
};

use super::places;
use super::places::{LostWrite, without};
use crate::causes::calls::Traced;
use crate::causes::experiments::Experiments;

/// What restoring files has shown.
#[derive(Default)]
struct Restoring {
    /// The files with whose lost writes, and no others, the state passes.
    cures: Vec<String>,
    /// Whether there is one such file, and the state also passes with its torn writes lost whole.
    is_tear: bool,
}

/// Gives a diagnosis to a finding that no cause has been matched with. `suspects` are the causes
/// on posix volumes, and `why_none` says why there are none.
pub fn try_disks(
    experiments: &Experiments<'_>,
    finding: &mut Finding,
    suspects: &[&Traced],
    why_none: Option<&String>,
) {
    if finding.violation.kind == Kind::Hang {
        return;
    }
    let Restoring { cures, is_tear } =
        restore_files(experiments, &finding.case).unwrap_or_default();
    if let ([path], true) = (&cures[..], is_tear) {
        let cause = Cause { kind: CauseKind::NotAtomic, path: Some(path.clone()), proven: true };
        let text = format!(
            "{cause}\nThe crash tore a write to it. The state passes with that write whole, \
                 and with none of it, so no fsync can help.\nFix: write the data to another place \
                 first, as a log does, so that recovery can repair a torn write."
        );
        let name = &experiments.scenario.name;
        finding.signature = cause_signature(name, cause.kind, &text::pattern(path));
        finding.diagnosis = Some(Diagnosis { cause, needs: Some(Needs::PowerCut), text });
        return;
    }
    let mut lines: Vec<String> = why_none.into_iter().cloned().collect();
    lines.extend(cures.iter().map(|path| {
        format!(
            "Suspect: the state passes once the lost writes of {} are restored.",
            one_line(path)
        )
    }));
    for Traced { found, .. } in suspects.iter().filter(|it| it.found.diagnosis.cause.proven) {
        let cause = Cause { proven: false, ..found.diagnosis.cause.clone() };
        lines.push(format!("{cause} On posix volumes, this fails:\n{}", found.diagnosis.text));
    }
    if finding.violation.needs_more_writes {
        lines.push(
            "The recovery itself passed, so look at what it leaves behind for later writes, \
                 such as a lock or a torn record."
                .to_owned(),
        );
    }
    lines.push("`crashfarm explain --disk` lists the writes that the crash lost.".to_owned());
    finding.diagnosis = Some(Diagnosis::unknown(&lines.join("\n")));
}

/// Whether a failing state has no torn write, or fails with those lost whole too.
pub fn fails_with_no_tear(experiments: &Experiments<'_>, case: &CrashCase) -> bool {
    let Some(disks) = case.recording.as_block() else { return true };
    let damage = places::damage(&experiments.scenario.mount_points(), disks, &case.state);
    let untorn = changed(case, &damage, |write| vec![write.sectors]);
    !damage.iter().any(|write| write.is_torn)
        || experiments.check(&untorn).is_some_and(|it| !it.is_empty())
}

/// The first of some files whose lost writes alone give a finding's violation. Several files of one
/// state can be torn, and then restoring any one of them cures nothing.
pub fn file_whose_losses_suffice(
    experiments: &Experiments<'_>,
    Finding { case, violation, .. }: &Finding,
    is_suspect: impl Fn(&str) -> bool,
) -> Option<String> {
    let damage = located_damage(experiments, case)?;
    let losing_only = |path: Option<&str>| {
        let state = changed(case, &damage, |write| {
            let own = write.places.iter().flatten().filter(|it| Some(&*it.path) == path);
            own.flat_map(|place| place.sectors.clone()).collect()
        });
        experiments.check(&state)
    };
    losing_only(None)?.is_empty().then_some(())?;
    let fails = |path| losing_only(Some(path)).iter().flatten().any(|it| it.kind == violation.kind);
    paths_of(&damage).into_iter().find(|&it| is_suspect(it) && fails(it)).map(str::to_owned)
}

/// The writes that a state has lost, with their files.
fn located_damage(experiments: &Experiments<'_>, case: &CrashCase) -> Option<Vec<LostWrite>> {
    let disks = case.recording.as_block().filter(|_| !experiments.is_over())?;
    let mut damage = places::damage(&experiments.scenario.mount_points(), disks, &case.state);
    let files_on = |disks| experiments.files_on(disks);
    places::locate((experiments.scenario, &files_on), disks, case.state.cut, &mut damage).ok()?;
    Some(damage)
}

fn paths_of(damage: &[LostWrite]) -> BTreeSet<&str> {
    let places = damage.iter().flat_map(|write| write.places.iter().flatten());
    places.map(|place| place.path.as_str()).collect()
}

/// Tries the state as it was found: a shrunk one may have lost the writes that tell.
fn restore_files(experiments: &Experiments<'_>, case: &CrashCase) -> Option<Restoring> {
    let damage = located_damage(experiments, case)?;
    // A state that the fault model forbids, or that cannot be checked, shows nothing.
    let passes = |case: CrashCase| experiments.check(&case).is_some_and(|it| it.is_empty());
    let paths = paths_of(&damage);
    let restored = |path: &str| {
        changed(case, &damage, |write| {
            let back = write.places.iter().flatten().filter(|place| place.path == path);
            without(&write.lost, back.flat_map(|place| place.sectors.clone()).collect())
        })
    };
    let cures = paths.into_iter().filter(|path| passes(restored(path))).map(str::to_owned);
    let cures: Vec<String> = cures.collect();
    let is_torn = |write: &LostWrite| {
        write.is_torn && write.places.iter().flatten().any(|place| cures == [&*place.path])
    };
    let is_tear = damage.iter().any(is_torn)
        && passes(changed(case, &damage, |write| match is_torn(write) {
            true => vec![write.sectors],
            false => write.lost.clone(),
        }));
    Some(Restoring { cures, is_tear })
}

/// The case in which each damaged write loses the sectors that `loses` gives.
fn changed(
    case: &CrashCase,
    damage: &[LostWrite],
    loses: impl Fn(&LostWrite) -> Vec<Sectors>,
) -> CrashCase {
    let logs = case.recording.as_block().into_iter().flat_map(|disks| disks.volume_logs());
    let volumes = logs.enumerate().map(|(volume, log)| {
        Survivors::choose(log, case.state.cut, |write| {
            match damage.binary_search_by_key(&(volume, write), |damage| damage.write) {
                Ok(index) => Fate::Torn(without(&[damage[index].sectors], loses(&damage[index]))),
                Err(_) => Fate::Kept,
            }
        })
    });
    case.with_state(CrashState::of_disks(case.state.cut, volumes.collect()))
}
